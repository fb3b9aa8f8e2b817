//! One core's loop. Each turn it reads what has arrived, sends it through the mesh as batches,
//! answers the batches that are finished, and sleeps if there is nothing more to do.

pub mod background_host;
mod buffered_clients;
mod busy;
mod connection;
mod delivery;
mod direct;
mod exclusive_job;
mod flight;
pub mod front_end;
mod intake;
mod journal;
mod memory;
mod pause;
mod replicas;
mod rules;
pub mod sequencer;
pub mod shared;
mod spares;
mod timers;

pub use exclusive_job::ExclusiveJob;

use crate::batch::{Batch, Names, Port, ShardTask};
use crate::engine::clock::Reading;
use crate::engine::command_timer;
use crate::engine::restrictions::Restrictions;
use crate::engine::stats::rates;
use crate::engine::stats::{Counter, WorkerStats};
use crate::worker::shared::{Message, Shared};
use busy::BUSY_POLL;
use connection::Connections;
use delivery::{Ordered, Postponed};
use minium_base::config::Config;
use minium_base::heap;
use minium_base::stopwatch::{self, Tick};
use minium_mesh::Stop;
use minium_net::{Driver, Token};
use rules::DeferredAction;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;
use timers::Timers;

pub struct Worker<'a> {
    shared: &'a Shared,
    stats: &'a WorkerStats,
    port: &'a Port,
    driver: Driver,
    config: Arc<Config>,
    config_version: u64,
    /// As of the last time that it was needed.
    time: Reading,
    last_sample: Tick,
    turn: u64,
    names: Names,
    connections: Connections,
    /// Connections with requests waiting in their inboxes.
    runnable: VecDeque<Token>,
    /// Connections to close once their output is sent.
    draining: Vec<Token>,
    timers: Timers,
    buffered_clients: buffered_clients::BufferedClients,
    paused: pause::Paused,
    replicas: Vec<replicas::Fed>,
    exclusive_jobs: VecDeque<ExclusiveJob>,

    /// The batch being filled, and how many came before it.
    filling: Box<Batch>,
    batch_number: u64,
    /// Submitted batches, oldest first, which is the order in which they are answered.
    in_flight: VecDeque<Box<Batch>>,
    spares: spares::Spares,
    stops: Vec<Stop>,
    /// Whether this core's shard lately took so long that others' are worth waking their owners for.
    is_work_heavy: bool,
    /// The last batch's replies were so large that each connection is best given a batch of its own.
    has_large_replies: bool,
    /// As of the last batch submitted.
    ordered: Ordered,
    postponed: Postponed,
    /// Each with the number of the batch that must be answered first.
    deferred_actions: VecDeque<(u64, DeferredAction)>,
    /// Set during a turn that a busy script calls for.
    busy: Option<Restrictions>,
    /// The batch whose section is running, which is not among `in_flight`, and its first connection.
    in_section: Option<(u64, Option<Token>)>,
}

impl<'a> Worker<'a> {
    pub fn new(shared: &'a Shared, port: &'a Port, driver: Driver) -> Self {
        let (config_version, config) = (shared.config_version(), shared.config());
        Self {
            shared,
            stats: &shared.server_state.cores[port.core()],
            filling: Batch::new(port, config.shards),
            port,
            driver,
            config,
            config_version,
            time: shared.clock.read(),
            last_sample: Tick::ZERO,
            turn: 0,
            names: Names::default(),
            connections: Connections::default(),
            runnable: VecDeque::new(),
            draining: Vec::new(),
            timers: Timers::default(),
            buffered_clients: Default::default(),
            paused: Default::default(),
            replicas: Vec::new(),
            exclusive_jobs: VecDeque::new(),
            batch_number: 1,
            in_flight: VecDeque::new(),
            spares: Default::default(),
            stops: Vec::new(),
            is_work_heavy: false,
            has_large_replies: false,
            ordered: Ordered::default(),
            postponed: Postponed::default(),
            deferred_actions: VecDeque::new(),
            busy: None,
            in_section: None,
        }
    }

    pub fn run(mut self) {
        command_timer::attach(&self.shared.server_state);
        loop {
            self.sample_if_due();
            let timeout = self.turn();
            self.stats.add(Counter::Commands, command_timer::take_count());
            if self.shared.is_stopping() {
                self.driver.wait(Some(Duration::ZERO));
                self.shared.meet_to_stop();
                // The process is about to end, which frees everything faster than dropping it would.
                return std::mem::forget(self);
            }
            self.driver.wait(timeout);
        }
    }

    /// Returns how long the core may sleep.
    fn turn(&mut self) -> Option<Duration> {
        self.port.answer();
        self.turn += 1;
        self.refresh_config();
        let restrictions = self.shared.server_state.restrictions.get();
        if restrictions.is_busy() {
            self.busy_turn(restrictions);
            return Some(BUSY_POLL);
        }
        self.take_events();
        self.read_mail();
        self.fire_timers();
        self.resume_runnable();
        self.dispatch();
        self.dispatch_exclusive_jobs();
        self.feed_replicas();
        let mut has_output = self.driver.flush();
        if !has_output && self.help_own_batches() {
            has_output = self.driver.flush();
        }
        self.close_drained();
        self.tend_memory();
        self.resume_postponed();
        let is_idle =
            self.runnable.is_empty() && self.filling.is_empty() && self.exclusive_jobs.is_empty();
        let has_input = !is_idle && self.can_submit() || self.can_feed_more();
        let timeout =
            if has_output || has_input { Some(Duration::ZERO) } else { self.time_to_next_timer() };
        if timeout != Some(Duration::ZERO) && self.port.try_sleep() {
            timeout
        } else {
            Some(Duration::ZERO)
        }
    }

    #[inline]
    fn sample_if_due(&mut self) {
        let now = stopwatch::now();
        if self.turn == 0 || now.nanos_since(self.last_sample) >= rates::INTERVAL_NANOS {
            self.last_sample = now;
            stopwatch::calibrate();
            self.stats.take_sample();
        }
    }

    #[inline]
    fn refresh_config(&mut self) {
        let version = self.shared.config_version();
        if version != self.config_version {
            (self.config_version, self.config) = (version, self.shared.config());
        }
    }

    fn read_mail(&mut self) {
        for message in self.shared.mailboxes[self.port.core()].take_mail() {
            match message {
                Message::Adopt(stream, origin) => self.adopt(stream, origin),
                Message::Deliver(delivery) => self.deliver_in_order(delivery),
                Message::Answer(number) => self.let_out(number),
                Message::Disown(number) => self.disown(number),
                Message::ForgetWatch(watch) => {
                    let shards = watch.keys().shards;
                    for shard in shards.iter() {
                        self.filling
                            .part(shard)
                            .shard_tasks
                            .push(ShardTask::ForgetWatch(Arc::clone(&watch)));
                    }
                }
                Message::ExclusiveJob(exclusive_job) => {
                    self.exclusive_jobs.push_back(exclusive_job)
                }
                Message::Disconnect(owner) if self.connections.has(owner) => {
                    self.drop_connection(owner.token)
                }
                Message::Unsubscribed(owner, frame) => self.unsubscribe(owner, frame),
                Message::ReleaseSpares => self.release_spares(),
                Message::ReleasePages => heap::release_own_pages(),
                Message::NewRules => self.follow_new_rules(),
                Message::WorkerBarrier(call) => self.defer(DeferredAction::PassWorkerBarrier(call)),
                Message::WorkerBarrierPassed(owner) if self.connections.has(owner) => {
                    self.end_worker_barrier(owner.token)
                }
                Message::Disconnect(_) | Message::WorkerBarrierPassed(_) => {}
            }
        }
    }
}
