//! What every thread of the server can reach.

mod acceptor;
mod background_host;
mod host;
mod post;
mod reconfigure;

use super::front_end::FrontEnd;
use super::homes::Homes;
use super::load::Loads;
use super::mailbox::Mailbox;
use super::sequencer::Sequencer;
use super::turns::Turns;
use crate::batch::{Mesh, Port, ShardGroup};
use crate::engine::clock::Clock;
use crate::engine::membership::Membership;
use crate::engine::mode::Mode;
use crate::engine::server_state::ServerState;
use crate::engine::{Host, role};
use crate::pubsub::Subscriptions;
use acceptor::Acceptor;
use minium_base::config::Config;
use minium_base::memory::{Account, budget};
use minium_base::title::Title;
use minium_keyspace::wait_graph::WaitGraph;
use minium_keyspace::waiters::Waiter;
use minium_keyspace::{Grouping, KeyspaceState, Shard};
use rustix::event::{EventfdFlags, eventfd};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Mutex, OnceLock, Weak, mpsc};

pub struct Shared {
    /// For work that is left to another thread.
    this: Weak<Self>,
    pub mesh: Arc<Mesh>,
    pub mailboxes: Box<[Mailbox]>,
    pub homes: Arc<Homes>,
    pub loads: Loads,
    pub acceptor: Acceptor,
    pub server_state: ServerState,
    pub front_end: FrontEnd,
    pub subscriptions: Subscriptions,
    pub turns: Turns,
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
        mode: Mode,
        cluster: Option<Membership>,
        title: Title,
    ) -> io::Result<(Arc<Self>, Vec<Port>)> {
        let wakers = (0..config.shards).map(|_| new_waker()).collect::<io::Result<Vec<_>>>()?;

        let mailboxes = wakers.iter().copied().map(Mailbox::new).collect();
        let keyspace = KeyspaceState::start(&config)?;
        let new_shard = |index| {
            let _account = Account::Data.enter();
            let mut shard = Shard::new(index, config.databases, &keyspace);
            shard.keeps_expired = mode.is_importing;
            shard
        };
        let shards = (0..config.shards).map(new_shard).collect();
        let grouping = Grouping::new(config.cores_at_start(), config.shards);
        let groups = ShardGroup::divide(shards, grouping);
        let ports = Port::connect(groups, move |core| wake(wakers[core]));
        let clock = Clock::start();
        budget::configure(config.maxmemory);
        let (config, mesh) = (Arc::new(config), Arc::clone(ports[0].mesh()));
        let homes = Arc::<Homes>::default();
        let own_homes = Arc::clone(&homes);
        let server_state = ServerState::new(
            &config,
            keyspace,
            mode,
            cluster,
            clock.read().unix(),
            Box::new(move |owner| mesh.ring(own_homes.lock().core_of(owner))),
        );
        let (migrator, migrations) = mpsc::channel();
        role::restrict(&server_state, clock.read().unix());
        let shared = Self {
            this: Weak::new(),
            mesh: Arc::clone(ports[0].mesh()),
            mailboxes,
            homes,
            loads: Loads::new(config.shards),
            acceptor: Acceptor::default(),
            front_end,
            server_state,
            subscriptions: Subscriptions::default(),
            turns: Turns::default(),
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
        let shared = Arc::new_cyclic(|this| Self { this: this.clone(), ..shared });
        let (own, thread) =
            (Arc::clone(&shared), std::thread::Builder::new().name("migrator".into()));
        thread.spawn(move || crate::cluster::migrate::run(&*own, &migrations))?;
        Ok((shared, ports))
    }

    pub fn config(&self) -> Arc<Config> {
        Arc::clone(&self.config.lock().unwrap())
    }

    /// Changes whenever the settings or the mode do.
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

    pub fn wake_main(&self) {
        wake(self.main_waker);
    }

    /// Called by `holder` when it has run something on `group`, whose owner may be asleep.
    #[inline]
    pub fn publish_next_sweep(&self, group: &ShardGroup, holder: usize) {
        if self.mailboxes[group.index].set_next_sweep(group.next_sweep()) && holder != group.index {
            self.mesh.ring(group.index);
        }
    }

    pub fn ring_all(&self) {
        (0..self.mailboxes.len()).for_each(|core| self.mesh.ring(core));
    }
}
