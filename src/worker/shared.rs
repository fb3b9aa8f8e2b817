//! What every thread of the server can reach.

use super::ExclusiveJob;
use super::sequencer::{Bundle, Sequencer};
use crate::acl::Users;
use crate::batch::{Mesh, Port};
use crate::engine::clock::Clock;
use crate::engine::membership::Membership;
use crate::engine::role;
use crate::engine::server_state::ServerState;
use crate::engine::{Busy, Host, Origin, Task};
use crate::pubsub::Subscriptions;
use crate::worker::front_end::FrontEnd;
use minium_base::config::{Config, set_failure};
use minium_base::memory::{Account, budget};
use minium_base::process;
use minium_base::title::Title;
use minium_base::{UnixMs, log};
use minium_keyspace::Shard;
use minium_keyspace::wait_graph::WaitGraph;
use minium_keyspace::waiters::{ClientHandle, Waiter};
use minium_keyspace::watch::Watch;
use minium_net::Stream;
use rustix::event::{EventfdFlags, eventfd};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Mutex, OnceLock, mpsc};

pub enum Message {
    Adopt(Stream, Origin),
    Deliver(Delivery),
    /// The sequencer has let out the replies of the batch with this number.
    Answer(u64),
    /// In place of `Answer`, for a batch whose writes could not be logged.
    Disown(u64),
    Disconnect(ClientHandle),
    ForgetWatch(Arc<Watch>),
    ExclusiveJob(ExclusiveJob),
    /// The frame that ends its subscription to a sharded channel.
    Unsubscribed(ClientHandle, Vec<u8>),
    ReleaseSpares,
    /// Let go of the heap pages that other threads have emptied.
    ReleasePages,
    NewRules,
    /// The connection waits for every core to let go of this.
    WorkerBarrier(Arc<ClientHandle>),
    WorkerBarrierPassed(ClientHandle),
}

/// Output for connections that did not just ask for it.
pub enum Delivery {
    /// The connection's blocked command has its reply.
    Served(ClientHandle),
    /// Those that come before their batch's replies, or else those that come after.
    Pushes { bundle: Arc<Bundle>, is_late: bool },
}

/// How other threads reach one core, apart from through its shard.
#[repr(align(128))]
pub struct Mailbox {
    pub waker: BorrowedFd<'static>,
    mail: Mutex<Vec<Message>>,
    has_mail: AtomicBool,
    /// When its shard next has expired keys to sweep. Whoever holds the shard keeps it current.
    next_sweep: AtomicI64,
}

impl Mailbox {
    /// For the mailbox's own core, which needs no waking.
    pub fn put(&self, message: Message) {
        self.mail.lock().unwrap().push(message);
        self.has_mail.store(true, SeqCst);
    }

    #[inline]
    pub fn take_mail(&self) -> Vec<Message> {
        if self.has_mail.load(SeqCst) && self.has_mail.swap(false, SeqCst) {
            std::mem::take(&mut self.mail.lock().unwrap())
        } else {
            Vec::new()
        }
    }

    #[inline]
    pub fn next_sweep(&self) -> UnixMs {
        self.next_sweep.load(SeqCst)
    }
}

pub struct Shared {
    pub mesh: Arc<Mesh>,
    pub mailboxes: Box<[Mailbox]>,
    pub server_state: ServerState,
    pub front_end: FrontEnd,
    pub subscriptions: Subscriptions,
    pub sequencer: Sequencer,
    pub wait_graph: Arc<WaitGraph>,
    pub clock: Clock,
    title: Title,
    config: Mutex<Arc<Config>>,
    config_version: AtomicU64,
    is_stopping: AtomicBool,
    /// Why the server is stopping, if nobody asked it to.
    pub failure: OnceLock<String>,
    stopped: Barrier,
    /// Wakes the main thread.
    pub main_waker: BorrowedFd<'static>,
    pub bus_waker: BorrowedFd<'static>,
    /// Takes the waiters of MIGRATE.
    pub migrator: mpsc::Sender<Arc<Waiter>>,
}

fn new_waker() -> io::Result<BorrowedFd<'static>> {
    let waker: &'static OwnedFd =
        Box::leak(Box::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?));
    Ok(waker.as_fd())
}

fn wake(waker: BorrowedFd<'_>) {
    rustix::io::write(waker, &1u64.to_ne_bytes()).expect("an eventfd takes 2^64 writes");
}

impl Shared {
    /// Makes the shards and the mesh, and returns each core's port with it.
    pub fn new(
        config: Config,
        front_end: FrontEnd,
        cluster: Option<Membership>,
        title: Title,
    ) -> io::Result<(Arc<Self>, Vec<Port>)> {
        let wakers = (0..config.shards).map(|_| new_waker()).collect::<io::Result<Vec<_>>>()?;
        let mailbox = |&waker| Mailbox {
            waker,
            mail: Mutex::default(),
            has_mail: false.into(),
            next_sweep: UnixMs::MAX.into(),
        };
        let mailboxes = wakers.iter().map(mailbox).collect();
        let new_shard = |index| {
            let _account = Account::Data.enter();
            Shard::new(index, config.databases)
        };
        let shards = (0..config.shards).map(new_shard).collect();
        let ports = Port::connect(shards, move |core| wake(wakers[core]));
        let clock = Clock::new();
        budget::configure(config.maxmemory);
        let (config, mesh) = (Arc::new(config), Arc::clone(ports[0].mesh()));
        let server_state =
            ServerState::new(&config, clock.read().unix(), Box::new(move |core| mesh.ring(core)));
        let (server_state, (migrator, migrations)) =
            (ServerState { cluster, ..server_state }, mpsc::channel());
        role::restrict(&server_state, clock.read().unix());
        let shared = Self {
            mesh: Arc::clone(ports[0].mesh()),
            mailboxes,
            front_end,
            server_state,
            subscriptions: Subscriptions::default(),
            sequencer: Sequencer::default(),
            wait_graph: WaitGraph::new(config.shards),
            stopped: Barrier::new(config.shards + 1),
            clock,
            title,
            config: Mutex::new(config),
            config_version: 0.into(),
            is_stopping: false.into(),
            failure: OnceLock::new(),
            main_waker: new_waker()?,
            bus_waker: new_waker()?,
            migrator,
        };
        let shared = Arc::new(shared);
        let (own, thread) =
            (Arc::clone(&shared), std::thread::Builder::new().name("migrator".into()));
        thread.spawn(move || crate::cluster::migrate::run(&*own, &migrations))?;
        Ok((shared, ports))
    }

    pub fn config(&self) -> Arc<Config> {
        Arc::clone(&self.config.lock().unwrap())
    }

    /// Changes whenever the settings do.
    #[inline]
    pub fn config_version(&self) -> u64 {
        self.config_version.load(SeqCst)
    }

    #[inline]
    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(SeqCst)
    }

    /// Stops the server, which then exits with a failure.
    pub fn fail(&self, cause: String) {
        self.failure.get_or_init(|| cause);
        self.shut_down();
    }

    /// Returns when the main thread and every core have called it. Cores are not joined, since one
    /// may be inside a script that never ends.
    pub fn meet_to_stop(&self) {
        self.stopped.wait();
    }

    pub fn post(&self, core: usize, message: Message) {
        self.mailboxes[core].put(message);
        self.mesh.ring(core);
    }

    pub fn post_to_all(&self, message: impl Fn() -> Message) {
        (0..self.mailboxes.len()).for_each(|core| self.post(core, message()));
    }

    /// Called by `holder` when it has run something on `shard`, whose owner may be asleep.
    #[inline]
    pub fn publish_next_sweep(&self, shard: &Shard, holder: usize) {
        let (mailbox, due) = (&self.mailboxes[shard.index], shard.next_sweep());
        if due != mailbox.next_sweep()
            && due < mailbox.next_sweep.swap(due, SeqCst)
            && holder != shard.index
        {
            self.mesh.ring(shard.index);
        }
    }

    pub fn ring_all(&self) {
        (0..self.mailboxes.len()).for_each(|core| self.mesh.ring(core));
    }
}

impl Host for Shared {
    fn server_state(&self) -> &ServerState {
        &self.server_state
    }

    fn subscriptions(&self) -> &Subscriptions {
        &self.subscriptions
    }

    fn config(&self) -> Arc<Config> {
        Shared::config(self)
    }

    fn forget_watch(&self, core: usize, watch: Arc<Watch>) {
        self.post(core, Message::ForgetWatch(watch));
    }

    fn run_everywhere(&self, task: Task) {
        self.post(0, Message::ExclusiveJob(ExclusiveJob::Task(task)));
    }

    fn set_busy(&self, busy: Busy, has_begun: bool) {
        self.server_state.restrictions.count_busy(busy, has_begun);
        self.ring_all();
    }

    fn users(&self) -> &Users {
        &self.front_end.users
    }

    fn spread_new_rules(&self) {
        self.post_to_all(|| Message::NewRules);
    }

    fn now(&self) -> UnixMs {
        self.clock.read().unix()
    }

    fn reconfigure(&self, mut config: Config) -> Result<(), String> {
        let current = &mut *self.config.lock().unwrap();
        let most_clients = process::make_room_for_clients(&config);
        if config.maxclients != current.maxclients && most_clients < config.maxclients {
            let cause = "The operating system is not able to handle the specified number of clients, try with";
            return Err(set_failure("maxclients", &format!("{cause} {most_clients}")));
        }
        if config.dir != current.dir {
            std::env::set_current_dir(&config.dir)
                .map_err(|error| set_failure("dir", &error.to_string()))?;
        }
        let followed = self.front_end.reconfigure(current, &config);
        followed.inspect_err(|_| _ = std::env::set_current_dir(&current.dir))?;
        if config.requirepass != current.requirepass {
            self.front_end.users.follow_requirepass(&config);
            self.spread_new_rules();
        }
        log::set_level(config.loglevel);
        self.title.follow(&config);
        budget::configure(config.maxmemory);
        minium_keyspace::reclaim::configure(&config);
        minium_lua::set_maxmemory(config.maxmemory);
        self.server_state.configure_stats(&config);
        crate::replication::promotion::record(current, &config);
        config.runtime.just_set.clear();
        *current = Arc::new(config);
        self.server_state.replication.configure(Arc::clone(current));
        role::restrict(&self.server_state, self.now());
        self.config_version.fetch_add(1, SeqCst);
        self.ring_all();
        Ok(())
    }

    fn disconnect(&self, owner: ClientHandle) {
        self.server_state.clients.lock().unwrap().remove(&owner.id);
        self.subscriptions.part_with(owner.id);
        match &mut self.server_state.replication.state().link {
            link if link.connection.as_ref().is_some_and(|(_, id)| *id == owner.id) => link.cut(),
            _ => self.post(owner.core, Message::Disconnect(owner)),
        }
    }

    fn tell_served(&self, owner: ClientHandle) {
        self.post(owner.core, Message::Deliver(Delivery::Served(owner)));
    }

    fn end_sharded_channels(&self, ended: Vec<(ClientHandle, Vec<u8>)>) {
        ended
            .into_iter()
            .for_each(|(owner, frame)| self.post(owner.core, Message::Unsubscribed(owner, frame)));
    }

    fn wake_bus(&self) {
        wake(self.bus_waker);
    }

    fn shut_down(&self) {
        self.is_stopping.store(true, SeqCst);
        self.ring_all();
        wake(self.main_waker);
    }
}
