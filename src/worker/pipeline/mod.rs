//! A worker's batches: the one being filled, those in flight, and the spares.

mod exclusive_jobs;
mod ordering;
mod submit;

use super::connections::Connection;
use super::mailbox::ExclusiveJob;
use super::shared::Shared;
use super::turns::Ordered;
use crate::batch::{Batch, LARGE_OUTPUT, Port, Routed, ShardTask, Stage, Withdrawn};
use crate::engine::Client;
use crate::engine::mode::Mode;
use crate::engine::name_cache::NameCache;
use crate::engine::restrictions::Restrictions;
use hashbrown::HashSet;
use minium_base::config::Config;
use minium_base::memory::budget;
use minium_keyspace::wait_graph::Declaration;
use minium_keyspace::waiters::Waiter;
use minium_keyspace::watch::Watch;
use minium_keyspace::{GroupSet, Grouping, ShardSet};
use minium_mesh::{MAX_IN_FLIGHT, Stop};
use minium_net::Token;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Weak};

pub struct Pipeline<'a> {
    shared: &'a Shared,
    port: &'a Port,
    names: NameCache,
    /// What new batches are routed by.
    grouping: Grouping,
    /// A shard of its own group, or of another if it has none.
    home: usize,
    own_shards: Range<usize>,
    filling: Box<Batch>,
    /// The number that `filling` will have.
    next_number: u64,
    /// Submitted batches, oldest first, which is the order in which they are answered.
    in_flight: VecDeque<Box<Batch>>,
    /// The batch whose section is running, which is not among `in_flight`, and its first connection.
    in_section: Option<(u64, Option<Token>)>,
    #[expect(clippy::vec_box, reason = "batches move in and out")]
    spares: Vec<Box<Batch>>,
    exclusive_jobs: VecDeque<ExclusiveJob>,
    stops: Vec<Stop>,
    latest_declaration: Weak<Declaration>,
    /// The last batch's replies were so large that each connection is best given a batch of its own.
    has_large_replies: bool,
    /// As of the last batch submitted.
    ordered: Ordered,
}

impl<'a> Pipeline<'a> {
    pub fn new(shared: &'a Shared, port: &'a Port) -> Self {
        let grouping = shared.server_state.grouping();
        let mut pipeline = Self {
            shared,
            port,
            names: NameCache::EMPTY,
            grouping,
            home: 0,
            own_shards: 0..0,
            filling: Batch::new(port, shared.mailboxes.len()),
            next_number: 1,
            in_flight: VecDeque::new(),
            in_section: None,
            spares: Vec::new(),
            exclusive_jobs: VecDeque::new(),
            stops: Vec::new(),
            latest_declaration: Weak::new(),
            has_large_replies: false,
            ordered: Ordered::default(),
        };
        pipeline.set_grouping(grouping);
        pipeline
    }

    #[inline]
    pub fn grouping(&self) -> Grouping {
        self.grouping
    }

    /// Empty unless the core is active.
    #[inline]
    pub fn own_shards(&self) -> Range<usize> {
        self.own_shards.clone()
    }

    /// Takes up the latest grouping, for the batches that have yet to be begun.
    #[inline]
    pub fn refresh_grouping(&mut self) {
        if self.shared.server_state.active_cores() != self.grouping.count() {
            self.set_grouping(self.shared.server_state.grouping());
        }
    }

    #[cold]
    fn set_grouping(&mut self, grouping: Grouping) {
        (self.grouping, self.own_shards) = (grouping, grouping.shards_of(self.port.core()));
        self.home = grouping.shards_of(self.port.core() % grouping.count()).start;
        if self.filling.is_empty() {
            self.filling.set_grouping(grouping);
        }
    }

    #[inline]
    pub fn filling(&self) -> &Batch {
        &self.filling
    }

    #[inline]
    pub fn filling_mut(&mut self) -> &mut Batch {
        &mut self.filling
    }

    /// Whether nothing waits to be submitted.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.filling.is_empty() && self.exclusive_jobs.is_empty()
    }

    #[inline]
    pub fn has_in_flight(&self) -> bool {
        !self.in_flight.is_empty()
    }

    /// The number of the last batch that has anything in it.
    pub fn last_begun(&self) -> u64 {
        self.next_number - u64::from(self.filling.is_empty())
    }

    #[inline]
    pub fn next_number(&self) -> u64 {
        self.next_number
    }

    #[inline]
    pub fn is_answered(&self, number: u64) -> bool {
        number + (self.in_flight.len() as u64) < self.next_number
    }

    /// Routes the connection's requests, which were just loaded into the batch being filled.
    #[inline]
    pub fn route(
        &mut self,
        connection: &mut Connection,
        config: &Config,
        mode: &Mode,
        restrictions: Restrictions,
    ) -> Routed {
        let mut client = Client { session: &mut connection.session, config, host: self.shared };
        let mut is_gathering = connection.gathered_in == self.next_number;
        let routed = self.filling.route(
            &mut client,
            mode,
            restrictions,
            &mut self.names,
            self.home,
            (&mut is_gathering, connection.runs > 0),
        );
        if is_gathering {
            connection.gathered_in = self.next_number;
        }
        if self.has_large_replies && routed.has_run {
            self.filling.close();
        }
        routed
    }

    pub fn add_task(&mut self, shard: usize, task: ShardTask) {
        self.filling.part(shard).shard_tasks.push(task);
    }

    /// Adds a task for each group that has any of `shards`.
    pub fn add_tasks(&mut self, shards: ShardSet, task: impl Fn() -> ShardTask) {
        let grouping = self.filling.grouping();
        for group in grouping.groups_of(shards).iter() {
            self.add_task(grouping.shards_of(group).start, task());
        }
    }

    /// Has a waiter whose wait is over taken off its keys.
    pub fn forget_waiter(&mut self, waiter: &Arc<Waiter>) {
        self.add_tasks(waiter.shards, || ShardTask::ForgetWaiter(Arc::clone(waiter)));
    }

    pub fn forget_watch(&mut self, watch: &Arc<Watch>) {
        let shards = watch.keys().shards;
        self.add_tasks(shards, || ShardTask::ForgetWatch(Arc::clone(watch)));
    }

    pub fn can_submit(&self, config: &Config) -> bool {
        let ordered = self.ordered_now(config);
        let may_push =
            ordered == Ordered::All || ordered == Ordered::Publishers && self.filling.may_push;
        // A batch sent before more had to be ordered may need a late turn, which none may overtake.
        let has_room = || {
            self.in_flight.len() < MAX_IN_FLIGHT && ordered <= self.ordered && !self.is_throttled()
        };
        (self.in_flight.is_empty() || has_room())
            && !(may_push && self.shared.sequencer.is_backed_up())
    }

    /// Clients' batches go one at a time while the budget is spent, but hold up no exclusive job.
    fn is_throttled(&self) -> bool {
        budget::is_spent() && !self.filling.common.runs.is_empty() && self.exclusive_jobs.is_empty()
    }

    /// The stops of the batches that are with the mesh.
    #[inline]
    pub fn stops_ahead(&self) -> GroupSet {
        let mut groups = GroupSet::default();
        let away = self.in_flight.iter().filter(|batch| batch.stage == Stage::Away);
        away.for_each(|batch| groups.add_all(batch.away_at));
        groups
    }

    /// Takes out a batch that has arrived at all its shards. No section can run while a script is busy.
    #[inline]
    pub fn take_arrived(&mut self, is_busy: bool) -> Option<Box<Batch>> {
        let index = self.in_flight.iter().position(|batch| {
            batch.stage == Stage::Away
                && batch.shared.has_arrived()
                && (!is_busy || batch.reserved.is_empty())
        })?;
        let mut batch = self.in_flight.remove(index).expect("it was just found");
        batch.come_back();
        Some(batch)
    }

    #[inline]
    pub fn put_back(&mut self, batch: Box<Batch>) {
        // A busy script's turns may have answered some before it.
        let index = self.in_flight.partition_point(|other| other.number < batch.number);
        self.in_flight.insert(index, batch);
    }

    #[inline]
    pub fn begin_section(&mut self, batch: &Batch) {
        self.in_section =
            Some((batch.number, batch.common.runs.first().map(|run| run.owner.token)));
    }

    #[inline]
    pub fn end_section(&mut self) {
        self.in_section = None;
    }

    /// Takes out the oldest batch, if only its replies are left to send.
    #[inline]
    pub fn take_done(&mut self) -> Option<Box<Batch>> {
        let done = self.in_flight.pop_front_if(|batch| {
            batch.stage == Stage::Done
                && self.in_section.is_none_or(|(number, _)| batch.number < number)
        })?;
        if self.in_flight.is_empty() && self.in_section.is_none() {
            self.shared.mailboxes[self.port.core()].ordered.clear();
        }
        Some(done)
    }

    #[inline]
    pub fn note_replies(&mut self, bytes: usize, runs: usize) {
        self.has_large_replies = bytes > LARGE_OUTPUT * runs;
    }

    /// Offers every unanswered run to `take`, newest first, so that a connection's requests go back in
    /// their order. Once it has refused one, it is offered no more of that connection's.
    pub fn withdraw(&mut self, mut take: impl FnMut(Token, Withdrawn<'_>) -> bool) {
        let mut must_wait: HashSet<Token> =
            self.in_section.iter().filter_map(|held| held.1).collect();
        for batch in [&mut self.filling].into_iter().chain(self.in_flight.iter_mut().rev()) {
            batch.withdraw(|token, run| {
                let is_taken = !must_wait.contains(&token) && take(token, run);
                if !is_taken {
                    must_wait.insert(token);
                }
                is_taken
            });
        }
    }

    /// Returns the batch being filled, and begins an empty one.
    #[inline]
    pub fn set_filling_aside(&mut self) -> Box<Batch> {
        let mut empty = self.spares.pop().unwrap_or_else(|| self.new_batch());
        empty.set_grouping(self.grouping);
        self.replace_filling(empty)
    }

    #[inline]
    pub fn replace_filling(&mut self, batch: Box<Batch>) -> Box<Batch> {
        std::mem::replace(&mut self.filling, batch)
    }

    fn new_batch(&self) -> Box<Batch> {
        Batch::new(self.port, self.shared.mailboxes.len())
    }

    /// Keeps an answered batch as a spare.
    #[inline]
    pub fn recycle(&mut self, mut batch: Box<Batch>) {
        batch.clear();
        self.spares.push(batch);
    }

    pub fn spare_bytes(&self) -> usize {
        let unused = self.filling.is_empty().then_some(&self.filling);
        self.spares.iter().chain(unused).map(|batch| batch.capacity()).sum()
    }

    pub fn release_spares(&mut self) {
        self.spares.clear();
        if self.filling.is_empty() {
            self.set_filling_aside();
        }
    }
}
