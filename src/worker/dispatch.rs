//! A batch's trip: out through the mesh, through its section, and back to be answered.

use super::Worker;
use crate::batch::{Batch, Work, execute};
use crate::engine::clock::time_of;
use minium_keyspace::{Shard, ShardSet};
use minium_mesh::Ticket;
use std::time::{Duration, Instant};

/// Waking a core costs a few microseconds on each side, which is worth it for a part this long.
const HEAVY: Duration = Duration::from_micros(100);

impl Worker<'_> {
    /// Runs a batch's part on a shard that this core has taken.
    fn run_part(&mut self, work: &Work, shard: &mut Box<Shard>, ticket: Ticket) {
        if let Some(part) = work.parts[shard.index].lock().unwrap().as_mut() {
            if std::mem::take(&mut part.wants_turn) {
                part.turn = Some(self.shared.sequencer.draw_turn());
            }
            let common = work.common.read().unwrap();
            let now = time_of(ticket, common.clock_step);
            execute(part, &common, std::slice::from_mut(shard), now, self.shared, self);
            self.shared.publish_next_sweep(shard, self.port.core());
        }
    }

    /// Submits the batch being filled if there is room, drains this core's shard, and answers
    /// whatever is finished.
    pub(super) fn dispatch(&mut self) {
        self.refresh_config();
        if !self.pipeline.filling().is_empty() && self.pipeline.can_submit(&self.config) {
            let shards = self.pipeline.submit_filling(&self.config, &mut self.time);
            self.start_shards(shards);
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

    #[inline]
    pub(super) fn dispatch_exclusive_jobs(&mut self) {
        while self.pipeline.can_start_exclusive_job(&self.config) {
            self.pipeline.load_exclusive_job(&self.config);
            self.dispatch();
        }
    }

    fn visit(&mut self, shard: usize) {
        let port = self.port;
        port.visit(shard, &mut |work, shard, ticket| self.run_part(work, shard, ticket));
    }

    /// Has shards look at their queues, and runs as much of that as this core should.
    fn start_shards(&mut self, shards: ShardSet) {
        let (port, own) = (self.port, self.port.core());
        if self.busy.is_some() {
            return shards.iter().for_each(|shard| self.shared.mesh.ring(shard));
        }
        let mut others = shards.iter().filter(|&shard| shard != own).peekable();
        if others.peek().is_none() {
            return self.visit(own);
        }
        let mut asleep = ShardSet::default();
        for shard in others {
            if !self.is_work_heavy && port.is_asleep(shard) {
                asleep.insert(shard)
            } else {
                self.shared.mesh.ring(shard)
            }
        }
        let start = Instant::now();
        self.visit(own);
        self.is_work_heavy = start.elapsed() > HEAVY;
        for shard in asleep.iter() {
            port.wake_or_borrow(shard, &mut |work, shard, ticket| {
                self.run_part(work, shard, ticket)
            });
        }
    }

    /// With nothing else to do, runs this core's unfinished batches on shards whose owners have not
    /// got to them. Says whether there were any.
    pub(super) fn help_own_batches(&mut self) -> bool {
        if !self.pipeline.has_in_flight() || self.is_work_heavy {
            return false;
        }
        let (shards, own) = (self.pipeline.shards_away(), self.port.core());
        shards.iter().filter(|&shard| shard != own).for_each(|shard| self.visit(shard));
        self.advance();
        true
    }

    /// Finishes the batches that have arrived, and answers those whose turn it is.
    pub(super) fn advance(&mut self) {
        let is_busy = self.busy.is_some();
        while let Some(mut batch) = self.pipeline.take_arrived(is_busy) {
            batch.record_splits(&self.shared.server_state);
            let has_section = !std::mem::take(&mut batch.reserved).is_empty();
            if has_section {
                self.run_section(&mut batch);
            }
            let must_go_again =
                self.pipeline.conclude(&mut batch, self.stats, &self.config, &self.time);
            let next_trip = must_go_again
                .then(|| self.pipeline.submit(&mut batch, &self.config, &mut self.time));
            self.pipeline.put_back(batch);
            if has_section {
                let port = self.port;
                port.resume(&mut |work, shard, ticket| self.run_part(work, shard, ticket));
            }
            if let Some(shards) = next_trip {
                self.start_shards(shards);
            }
        }
        if self.pipeline.has_held() {
            self.read_mail();
        }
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
        batch.section.pushes.cause.is_in_section = true;
        if batch.common.runs.is_empty() {
            batch.pass_on_fed_keys();
        }
        // INFO counts the commands before it in its pipeline.
        batch.for_each_part(|part| self.stats.absorb(&mut part.effects.tally));
        port.run_section(&batch.shared, |shards, ticket| {
            let now = time_of(ticket, batch.common.clock_step);
            execute(&mut batch.section, &batch.common, shards, now, shared, self);
            shards.iter().for_each(|shard| shared.publish_next_sweep(shard, port.core()));
        });
        self.pipeline.end_section();
        self.refresh_config();
    }
}
