//! A batch's trip: out through the mesh, through its section, and back to be answered.

use super::Worker;
use crate::batch::{Batch, ShardGroup, Work, execute};
use crate::engine::clock::time_of;
use crate::engine::stats::Counter;
use minium_base::stopwatch;
use minium_keyspace::GroupSet;
use minium_mesh::Ticket;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

/// Waking a core costs a few microseconds on each side, which is worth it for a part this long.
const HEAVY_NANOS: u64 = 100_000;
/// How long a turn's replies may wait for the requests behind a barrier.
const PAST_BARRIERS_NANOS: u64 = 200_000;

impl Worker<'_> {
    /// Runs a batch's part on a group that this core has taken.
    fn run_part(&mut self, work: &Work, group: &mut ShardGroup, ticket: Ticket) {
        if let Some(part) = work.parts[group.index].lock().unwrap().as_mut() {
            let common = work.common.read().unwrap();
            if !common.is_outdated {
                let now = time_of(ticket, common.clock_step);
                execute(part, &common, &mut group.shards, now, self.shared, self);
                self.shared.publish_next_sweep(group, self.port.core());
            }
        }
    }

    /// Submits the batch being filled if there is room, drains this core's group, and answers
    /// whatever is finished.
    pub(super) fn dispatch(&mut self) {
        self.refresh_config();
        if !self.pipeline.filling().is_empty() && self.pipeline.can_submit(&self.config) {
            let [stops, fetched] = self.pipeline.submit_filling(&self.config, &mut self.time);
            self.start_groups(stops, fetched);
        } else {
            // The beginnings of long requests can fill a batch without giving it anything to run.
            if self.pipeline.filling().is_empty() && self.pipeline.filling().is_full() {
                self.pipeline.filling_mut().clear();
            }
            self.visit(self.port.core());
        }
        self.advance();
    }

    /// Makes way for more requests in the middle of a turn. With the budget for working memory spent,
    /// a turn has only one batch, so that its replies are sent before more are made.
    #[inline]
    pub(super) fn dispatch_if_full(&mut self) {
        if self.pipeline.filling().is_full() && self.busy.is_none() && !self.spares.is_over_budget()
        {
            self.dispatch();
        }
    }

    /// Those that arrive meanwhile wait for the next turn. A thread that sends each job as soon as its
    /// last has run would otherwise keep this core from its sockets.
    #[inline]
    pub(super) fn dispatch_exclusive_jobs(&mut self) {
        for _ in 0..self.pipeline.exclusive_job_count() {
            if !self.pipeline.can_start_exclusive_job(&self.config) {
                return;
            }
            self.pipeline.load_exclusive_job(&self.config);
            self.dispatch();
        }
    }

    /// Goes on with pipelines of commands such as BLPOP and INFO, each of which ends its connection's
    /// part in a batch. A turn for each would send each reply in a packet of its own.
    #[inline(never)]
    pub(super) fn dispatch_past_barriers(&mut self) {
        let start = stopwatch::now();
        while std::mem::take(&mut self.has_lifted_barrier)
            && self.connections.runnable_count() > 0
            && stopwatch::now().nanos_since(start) < PAST_BARRIERS_NANOS
            && !self.spares.is_over_budget()
            && !self.shared.server_state.restrictions.get().is_busy()
        {
            self.refresh_config();
            self.resume_runnable();
            self.dispatch();
            self.dispatch_exclusive_jobs();
        }
    }

    fn visit(&mut self, group: usize) {
        let port = self.port;
        port.visit(group, &mut |work, group, ticket| self.run_part(work, group, ticket));
    }

    /// Has groups look at their queues, and runs as much of that as this core should. It drains
    /// `fetched` even if their owners are awake, since they stand still until the last has come.
    fn start_groups(&mut self, groups: GroupSet, fetched: GroupSet) {
        let (port, own) = (self.port, self.port.core());
        if self.busy.is_some() {
            return groups.iter().for_each(|group| self.shared.mesh.ring(group));
        }
        if !groups.has_other_than(own) {
            return self.visit(own);
        }
        let mut borrowed = GroupSet::default();
        for group in groups.iter().filter(|&group| group != own) {
            if !self.is_work_heavy && (fetched.contains(group) || port.is_asleep(group)) {
                borrowed.insert(group)
            } else {
                self.shared.mesh.ring(group)
            }
        }
        let start = stopwatch::now();
        self.visit(own);
        self.is_work_heavy = stopwatch::now().nanos_since(start) > HEAVY_NANOS;
        for group in borrowed.iter() {
            if fetched.contains(group) {
                self.visit(group);
            } else {
                port.wake_or_borrow(group, &mut |work, group, ticket| {
                    self.run_part(work, group, ticket)
                });
            }
        }
    }

    /// With nothing else to do, runs this core's unfinished batches on groups whose owners have not
    /// got to them. Says whether there were any.
    pub(super) fn help_own_batches(&mut self) -> bool {
        if !self.pipeline.has_in_flight() || self.is_work_heavy {
            return false;
        }
        let (groups, own) = (self.pipeline.stops_ahead(), self.port.core());
        groups.iter().filter(|&group| group != own).for_each(|group| self.visit(group));
        self.advance();
        true
    }

    /// Finishes the batches that have arrived, and answers those whose turn it is.
    pub(super) fn advance(&mut self) {
        let is_busy = self.busy.is_some();
        while let Some(mut batch) = self.pipeline.take_arrived(is_busy) {
            let has_section = !std::mem::take(&mut batch.reserved).is_empty();
            if has_section {
                self.run_section(&mut batch);
            }
            batch.record_splits(&self.shared.server_state);
            self.pipeline.conclude(&mut batch, self.stats, &self.config, &self.time);
            self.pipeline.put_back(batch);
            if has_section {
                let port = self.port;
                port.resume(&mut |work, group, ticket| self.run_part(work, group, ticket));
            }
        }
        self.read_mail();
        // What has run since the last snapshot must not be acknowledged.
        if self.shared.is_stopping() {
            return;
        }
        while let Some(mut batch) = self.pipeline.take_done() {
            self.answer(&mut batch);
            self.note_answered(batch.number);
            self.pipeline.recycle(batch);
        }
    }

    fn run_section(&mut self, batch: &mut Batch) {
        let (shared, port) = (self.shared, self.port);
        self.pipeline.begin_section(batch);
        // INFO counts the commands before it in its pipeline.
        if !batch.common.is_outdated {
            batch.record_splits(&shared.server_state);
        }
        batch.for_each_part(|part| self.stats.absorb(&mut part.effects.tally));
        let (meshed, mut scratch) = (Arc::clone(&batch.shared), std::mem::take(&mut self.joined));
        port.run_section(&meshed, |groups, ticket| {
            let now = time_of(ticket, batch.common.clock_step);
            let start = (batch.grouping().count() > 1).then(stopwatch::now);
            ShardGroup::join(groups, batch.new_grouping, &mut scratch, |shards| {
                batch.run_section(|part, common| execute(part, common, shards, now, shared, self))
            });
            groups.iter().for_each(|group| shared.publish_next_sweep(group, port.core()));
            if let Some(start) = start {
                let (held, nanos) = (groups.len() as u64, stopwatch::now().nanos_since(start));
                self.stats.add(Counter::Sections, 1);
                self.stats.add(Counter::ReservedGroups, held);
                self.stats.add(Counter::ReservedNanos, held * nanos);
            }
        });
        self.joined = scratch;
        self.pipeline.end_section();
        if batch.changes_functions {
            shared.server_state.scripting.changes_done.fetch_add(1, SeqCst);
        }
        self.refresh_config();
        if batch.new_grouping.is_some() {
            batch.away_at.iter().for_each(|core| shared.mesh.ring(core));
        }
    }
}
