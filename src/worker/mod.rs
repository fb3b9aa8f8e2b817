//! One core's loop. Each turn it reads what has arrived, sends it through the mesh as batches,
//! answers the batches that are finished, and sleeps if there is nothing more to do.
//!
//! A `Worker` is made of parts that own their state and know nothing of it. Its own methods, a file
//! for each step of a turn, join them.

// What all workers share.
pub mod front_end;
mod homes;
pub mod mailbox;
mod sequencer;
pub mod shared;
mod turns;

// The parts.
mod buffered_clients;
mod coalescing;
mod connections;
mod deliveries;
mod load;
mod maintenance;
mod pacing;
mod paused;
mod pipeline;
mod replica_feeds;
mod spares;
mod timers;

// The steps.
mod access_rules;
mod busy;
mod direct;
mod dispatch;
mod intake;
mod lifecycle;
mod moves;
mod packing;
mod pushes;
mod replies;
mod timeouts;
mod waits;
mod writers;

use crate::batch::Port;
use crate::engine::clock::Reading;
use crate::engine::command_timer;
use crate::engine::mode::Mode;
use crate::engine::restrictions::Restrictions;
use crate::engine::stats::rates;
use crate::engine::stats::{Counter, TurnTimer, WorkerStats};
use buffered_clients::BufferedClients;
use busy::BUSY_POLL;
use coalescing::Coalescing;
use connections::Connections;
use deliveries::{DeferredAction, Deliveries};
use load::LoadMeter;
use mailbox::Message;
use maintenance::Maintenance;
use minium_base::config::Config;
use minium_base::heap;
use minium_base::stopwatch::{self, Tick};
use minium_keyspace::Shard;
use pacing::Pacing;
use packing::Packing;
use paused::Paused;
use pipeline::Pipeline;
use replica_feeds::ReplicaFeeds;
use shared::Shared;
use spares::Spares;

use minium_net::{Driver, Sleep, Token};

use std::sync::Arc;
use timers::Timers;

pub struct Worker<'a> {
    shared: &'a Shared,
    stats: &'a WorkerStats,
    port: &'a Port,
    driver: Driver,
    config: Arc<Config>,
    /// A snapshot, like `config`. Both are as of `config_version`.
    mode: Arc<Mode>,
    config_version: u64,
    /// As of the last time that it was needed.
    time: Reading,
    last_sample: Tick,
    turn: u64,
    /// Set during a turn that a busy script calls for.
    busy: Option<Restrictions>,
    /// Whether this core's shards lately took so long that others' are worth waking their owners for.
    is_work_heavy: bool,
    /// A connection has got past a command that its later requests had to wait for.
    has_lifted_barrier: bool,
    is_watching_listeners: bool,
    /// The connections that are on their way to other cores. Some may have closed since.
    moving: Vec<Token>,
    /// Kept for its capacity, which is for the shards of a section.
    #[expect(clippy::vec_box, reason = "shards move in and out")]
    joined: Vec<Box<Shard>>,

    connections: Connections,
    pipeline: Pipeline<'a>,
    timers: Timers,
    maintenance: Maintenance<'a>,
    deliveries: Deliveries,
    pacing: Pacing,
    paused: Paused,
    replica_feeds: ReplicaFeeds,
    buffered_clients: BufferedClients,
    spares: Spares,
    load: LoadMeter,
    packing: Packing,
    coalescing: Coalescing,
}

impl<'a> Worker<'a> {
    pub fn new(shared: &'a Shared, port: &'a Port, driver: Driver) -> Self {
        let (config_version, config) = (shared.config_version(), shared.config());
        Self {
            shared,
            stats: &shared.server_state.cores[port.core()],

            port,
            driver,
            packing: Packing::new(port.core(), config.shards),
            config,
            mode: shared.server_state.mode(),
            config_version,
            time: shared.clock.read(),
            last_sample: Tick::ZERO,
            turn: 0,
            busy: None,
            is_work_heavy: false,
            has_lifted_barrier: false,
            is_watching_listeners: false,
            moving: Vec::new(),
            joined: Vec::new(),
            connections: Connections::default(),
            pipeline: Pipeline::new(shared, port),
            timers: Timers::default(),
            maintenance: Maintenance::new(&shared.server_state.keyspace),
            deliveries: Deliveries::default(),
            pacing: Pacing::default(),
            paused: Paused::default(),
            replica_feeds: ReplicaFeeds::default(),
            buffered_clients: BufferedClients::default(),
            spares: Spares::default(),
            load: LoadMeter::of_this_thread(),
            coalescing: Coalescing::new(),
        }
    }

    pub fn run(mut self) {
        command_timer::attach(&self.shared.server_state);
        let mut turn_timer = TurnTimer::of_this_thread();
        loop {
            let start = stopwatch::now();
            self.sample_if_due(start);
            let sleep = self.turn(start);
            turn_timer.end_turn(start, self.stats);
            self.stats.add(Counter::Commands, command_timer::take_count());
            if self.shared.is_stopping() {
                self.driver.wait(Sleep::NONE);
                self.shared.meet_to_stop();
                // The process is about to end, which frees everything faster than dropping it would.
                return std::mem::forget(self);
            }
            self.wait_at_writers_pace(sleep);
        }
    }

    /// Returns how long the core may sleep.
    fn turn(&mut self, now: Tick) -> Sleep {
        self.port.answer();
        self.turn += 1;
        self.refresh_config();
        self.coalescing.begin_turn(now);
        let restrictions = self.shared.server_state.restrictions.get();
        if restrictions.is_busy() {
            self.busy_turn(restrictions);
            return Sleep::until_event(Some(BUSY_POLL));
        }
        if self.config.shards > 1 {
            self.follow_load(now);
        }
        self.take_events();
        self.read_mail();
        self.fire_timers();
        self.resume_runnable();
        self.dispatch();
        self.dispatch_exclusive_jobs();
        if self.has_lifted_barrier {
            self.dispatch_past_barriers();
        }
        self.free_readers();
        let is_moving = !self.moving.is_empty() && self.advance_moves();
        self.feed_replicas();
        self.watch_listeners();
        let mut has_output = self.driver.flush();
        if !has_output && !self.driver.has_sends() && self.help_own_batches() {
            has_output = self.driver.flush();
        }
        self.close_drained();
        self.check_memory();
        self.resume_postponed();
        let is_idle = self.connections.runnable_count() == 0 && self.pipeline.is_idle();
        let has_input = !is_idle && self.pipeline.can_submit(&self.config)
            || self.replica_feeds.can_feed_more(&self.driver);
        // A send that reports nothing is known to be over only in the next turn.
        let awaits_sends = self.driver.has_sends()
            && (self.pipeline.has_in_flight() || self.connections.has_draining());
        let has_mail = self.shared.mailboxes[self.port.core()].has_mail();
        if has_output || has_input || awaits_sends || has_mail || is_moving {
            return Sleep::NONE;
        }
        match self.choose_sleep() {
            sleep if sleep != Sleep::NONE && self.port.try_sleep() => sleep,
            _ => Sleep::NONE,
        }
    }

    #[inline]
    fn choose_sleep(&self) -> Sleep {
        let timeout = self.time_to_next_timer();
        let coalescing = self.coalescing.sleep(self.config.io_batch_delay);
        // The end of a batch must not wait for requests.
        let is_fit = |sleep: &Sleep| {
            !self.pipeline.has_in_flight() && timeout.is_none_or(|it| Some(it) > sleep.timeout)
        };
        coalescing.filter(is_fit).unwrap_or(Sleep::until_event(timeout))
    }

    #[inline]
    fn sample_if_due(&mut self, now: Tick) {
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
            self.mode = self.shared.server_state.mode();
        }
    }

    #[inline]
    fn feed_replicas(&mut self) {
        if !self.replica_feeds.is_empty() {
            for token in self.replica_feeds.feed(&self.connections, &mut self.driver, self.shared) {
                self.drop_connection(token);
            }
        }
    }

    #[inline]
    fn check_memory(&mut self) {
        if self.spares.has_tally_moved()
            && self.spares.are_too_many(&self.pipeline, &self.driver, self.config.shards)
        {
            self.release_spares();
        }
        if !self.buffered_clients.is_empty() {
            self.buffered_clients.measure_all(
                &mut self.connections,
                &self.driver,
                self.shared,
                &self.config,
            );
        }
        self.maintenance.order_eviction(&mut self.pipeline, &self.config, &self.mode, &self.time);
    }

    fn release_spares(&mut self) {
        self.spares.release(&mut self.pipeline, &mut self.driver, &mut self.connections);
    }

    fn read_mail(&mut self) {
        for message in self.shared.mailboxes[self.port.core()].take_mail() {
            match message {
                Message::Adopt(stream, origin) => self.adopt(stream, origin),
                Message::Arrive(arrival) => self.receive(*arrival),
                Message::Deliver(delivery) => self.deliver_in_order(delivery),
                Message::Answer(number) => self.let_out(number),
                Message::Disown(number) => self.disown(number),
                Message::Withhold(number, keys) => self.withhold(number, &keys),
                Message::AwaitLog(owner) => self.await_log(owner),
                Message::Logged(owner) => self.note_logged(owner),
                Message::ReplyGrew(owner) => self.send_late_replies(owner),
                Message::ForgetWatch(_, watch) => self.pipeline.forget_watch(&watch),
                Message::ExclusiveJob(job) => self.pipeline.queue_exclusive_job(job),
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
