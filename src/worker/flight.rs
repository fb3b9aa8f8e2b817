//! A batch's trip: out through the mesh, through its section, and back to its connections.

use super::Worker;
use super::buffered_clients::NOTABLE_OUTPUT;
use super::connection::{Connection, Gate, PushMode};
use super::delivery::Ordered;
use super::shared::{Delivery, Message};
use crate::batch::{Batch, LARGE_OUTPUT, Stage, Work, execute};
use crate::engine::clock::time_of;
use crate::engine::command_timer;
use crate::engine::output_limits;
use crate::engine::stats::Counter;
use crate::pubsub::Pushes;
use minium_base::memory::budget;
use minium_base::resp::Loan;
use minium_keyspace::{Shard, ShardSet};
use minium_mesh::{MAX_IN_FLIGHT, Ticket};
use minium_net::Token;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Waking a core costs a few microseconds on each side, which is worth it for a part this long.
const HEAVY: Duration = Duration::from_micros(100);

impl Worker<'_> {
    /// Runs a batch's part on a shard that this core has taken.
    fn run_part(&mut self, work: &Work, shard: &mut Box<Shard>, ticket: Ticket) {
        if let Some(part) = work.parts[shard.index].lock().unwrap().as_mut() {
            let common = work.common.read().unwrap();
            let now = time_of(ticket, common.clock_step);
            execute(part, &common, std::slice::from_mut(shard), now, self.shared, self);
            self.shared.publish_next_sweep(shard, self.port.core());
        }
    }

    pub(super) fn can_submit(&self) -> bool {
        let ordered = self.ordered_now();
        let may_push =
            ordered == Ordered::All || ordered == Ordered::Publishers && self.filling.may_push;
        // A batch sent before more had to be ordered may need a late turn, which none may overtake.
        let has_room = || {
            self.in_flight.len() < MAX_IN_FLIGHT && ordered <= self.ordered && !budget::is_spent()
        };
        (self.in_flight.is_empty() || has_room())
            && !(may_push && self.shared.sequencer.is_backed_up())
    }

    /// Submits the batch being filled if there is room, drains this core's shard, and answers
    /// whatever is finished.
    pub(super) fn dispatch(&mut self) {
        self.refresh_config();
        if !self.filling.is_empty() && self.can_submit() {
            let next = self.spare_batch();
            let mut batch = std::mem::replace(&mut self.filling, next);
            batch.number = self.batch_number;
            self.batch_number += 1;
            self.ordered = self.ordered_now();
            batch.must_order |= match self.ordered {
                Ordered::Listeners => false,
                Ordered::Publishers => batch.may_push,
                Ordered::All => !batch.shards().is_empty(),
            };
            let shards = self.submit_first(&mut batch);
            self.in_flight.push_back(batch);
            self.set_going(shards);
        } else {
            // The beginnings of long requests can fill a batch without giving it anything to run.
            if self.filling.is_empty() && self.filling.is_full() {
                self.filling.clear();
            }
            self.visit(self.port.core());
        }
        self.advance();
    }

    /// Makes way for more requests in the middle of a turn. With the budget for working memory spent,
    /// a turn has only one batch, so that its replies are sent before more are made.
    #[inline]
    pub(super) fn dispatch_if_full(&mut self) {
        if self.filling.is_full() && self.busy.is_none() && !self.is_over_budget() {
            self.dispatch();
        }
    }

    fn visit(&mut self, shard: usize) {
        let port = self.port;
        port.visit(shard, &mut |work, shard, ticket| self.run_part(work, shard, ticket));
    }

    /// `submit`, for the trip in which a batch's commands run.
    fn submit_first(&mut self, batch: &mut Batch) -> ShardSet {
        let graph = &self.shared.wait_graph;
        batch.declare_waits(graph);
        let _gate = (self.config.shards > 1).then(|| graph.enter_gate(self.port.core()));
        if let Some(lookup) = graph.lookup() {
            batch.reserve_for_waiters(lookup);
        }
        self.submit(batch)
    }

    /// Queues a batch, and returns its shards for `set_going`.
    fn submit(&mut self, batch: &mut Batch) -> ShardSet {
        self.time = self.shared.clock.read();
        if !batch.common.config.as_ref().is_some_and(|config| Arc::ptr_eq(config, &self.config)) {
            batch.common.config = Some(Arc::clone(&self.config));
        }
        batch.common.clock_step = self.time.step;
        // The journal may have been turned on since `dispatch` looked.
        batch.must_order |= self.shared.server_state.is_ordering() && !batch.reserved.is_empty();
        if batch.must_order {
            batch.part(0).wants_turn = true;
        }
        batch.depart(&mut self.stops);
        if !self.stops.is_empty() {
            self.port.submit(&batch.shared, &self.stops, self.time.floor());
        }
        batch.shards()
    }

    /// Has shards look at their queues, and runs as much of that as this core should.
    fn set_going(&mut self, shards: ShardSet) {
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
        if self.in_flight.is_empty() || self.is_work_heavy {
            return false;
        }
        let (mut shards, own) = (ShardSet::default(), self.port.core());
        let away = self.in_flight.iter().filter(|batch| batch.stage == Stage::Away);
        away.for_each(|batch| shards.add_all(batch.shards()));
        shards.iter().filter(|&shard| shard != own).for_each(|shard| self.visit(shard));
        self.advance();
        true
    }

    /// Finishes the batches that have arrived, and answers those whose turn it is.
    pub(super) fn advance(&mut self) {
        let is_busy = self.busy.is_some();
        let can_finish = |batch: &Batch| {
            batch.stage == Stage::Away
                && batch.shared.has_arrived()
                && (!is_busy || batch.reserved.is_empty())
        };
        while let Some(index) = self.in_flight.iter().position(|batch| can_finish(batch)) {
            let mut batch = self.in_flight.remove(index).expect("it was just found");
            batch.come_back();
            batch.record_splits(&self.shared.server_state);
            let has_section = !std::mem::take(&mut batch.reserved).is_empty();
            if has_section {
                self.run_section(&mut batch);
            }
            let next_trip = self.conclude(&mut batch).then(|| self.submit(&mut batch));
            // A busy script's turns may have answered some before it.
            let index = self.in_flight.partition_point(|other| other.number < batch.number);
            self.in_flight.insert(index, batch);
            if has_section {
                let port = self.port;
                port.resume(&mut |work, shard, ticket| self.run_part(work, shard, ticket));
            }
            if let Some(shards) = next_trip {
                self.set_going(shards);
            }
        }
        if self.in_flight.iter().any(|batch| batch.stage == Stage::Held) {
            self.read_mail();
        }
        // What has run since the last snapshot must not be acknowledged.
        if self.shared.is_stopping() {
            return;
        }
        let in_section = self.in_section.map_or(u64::MAX, |(number, _)| number);
        let is_due =
            |batch: &mut Box<Batch>| batch.stage == Stage::Done && batch.number < in_section;
        while let Some(mut batch) = self.in_flight.pop_front_if(is_due) {
            self.answer(&mut batch);
            self.note_answered(batch.number);
            batch.clear();
            self.keep_spare(batch);
        }
    }

    fn run_section(&mut self, batch: &mut Batch) {
        let (shared, port) = (self.shared, self.port);
        self.in_section =
            Some((batch.number, batch.common.runs.first().map(|run| run.owner.token)));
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
        self.in_section = None;
        self.refresh_config();
    }

    /// Acts on what the parts did, and says whether the batch must make another trip before it is
    /// answered, to get a turn for unforeseen pushes.
    fn conclude(&mut self, batch: &mut Batch) -> bool {
        if let Some(turn) = self.collect_effects(batch) {
            self.hand_in(batch, turn);
        } else if !batch.pushes.is_empty() {
            batch.must_order = true;
            return true;
        }
        for owner in batch.served.drain(..) {
            self.shared.post(owner.core, Message::Deliver(Delivery::Served(owner)));
        }
        false
    }

    /// Returns the turn that the batch drew.
    fn collect_effects(&mut self, batch: &mut Batch) -> Option<u64> {
        let mut turn = None;
        let (mut pushes, mut served) = (Pushes::default(), Vec::new());
        batch.for_each_part(|part| {
            self.stats.absorb(&mut part.effects.tally);
            turn = turn.or(part.turn.take());
            if !part.effects.served.is_empty() || !part.pushes.is_empty() {
                served.extend(part.effects.served.drain(..).map(|waiter| waiter.owner));
                pushes.append(&mut part.pushes);
                part.effects.still_queued.drain(..).for_each(|waiter| self.forget_waiter(&waiter));
            }
        });
        if !served.is_empty() || !pushes.is_empty() {
            pushes.list.sort_by_key(|push| (push.cause.is_in_section, push.cause.position));
            batch.pushes.append(&mut pushes);
            batch.served.append(&mut served);
        }
        turn
    }

    pub(super) fn answer(&mut self, batch: &mut Batch) {
        command_timer::flush();
        let (mut blocked, mut has_loans, mut is_charged) = (Vec::new(), false, false);
        batch.for_each_part(|part| {
            blocked.append(&mut part.blocked);
            has_loans |= part.has_loans();
            is_charged |= part.is_charged();
        });
        if is_charged {
            self.end_charges(batch);
        }
        blocked.into_iter().for_each(|waiter| self.begin_wait(waiter));
        if batch.is_sweep {
            self.timers.is_sweeping = false;
        }
        let mut sent = 0;
        for index in 0..batch.common.runs.len() {
            if batch.withdrawn.contains(&index) {
                batch.take_replies(index, &mut Vec::new());
                continue;
            }
            let run = &batch.common.runs[index];
            let (token, is_barrier) = (run.owner.token, run.is_barrier);
            let connection = &mut self.connections[token];
            connection.session.client_info.set_last_active(self.time.unix());
            if matches!(connection.gate, Gate::Dropped) {
                batch.take_replies(index, &mut Vec::new());
            } else if has_loans {
                sent += self.send_with_loans(token, batch.take_replies_and_loans(index));
            } else {
                let output = self.driver.output(token);
                let before = output.len();
                batch.take_replies(index, output);
                sent += output.len() - before;
                let Connection { session, listing, .. } = connection;
                let has_state = !session.is_plain() || session.watch.is_some() || listing.has_state;
                if output.len() > NOTABLE_OUTPUT || has_state {
                    self.note_growth(token);
                }
                self.enforce_output_limit(token);
            }
            let connection = &mut self.connections[token];
            connection.runs -= 1;
            if connection.runs == 0 {
                connection.push_mode = PushMode::of(&connection.session);
            }
            match connection.gate {
                Gate::Barrier if is_barrier && connection.session.awaits_every_core => {
                    self.begin_worker_barrier(token)
                }
                Gate::Barrier if is_barrier && connection.session.is_replica => {
                    self.begin_feeding(token)
                }
                Gate::Barrier if is_barrier && connection.session.is_unauthenticated => {
                    self.go_on_unauthenticated(token)
                }
                Gate::Barrier if is_barrier => {
                    (connection.gate, connection.session.is_reply_dropped) = (Gate::Open, false);
                    self.regulate(token);
                }
                // A later batch may have served it already, with a write that is not yet logged.
                Gate::Blocked(_) if is_barrier => {
                    match std::mem::take(&mut connection.is_served_early) {
                        true => self.finish_wait(token),
                        false => self.regulate(token),
                    }
                }
                _ => self.close_if_over(token),
            }
        }
        self.has_large_replies = sent > LARGE_OUTPUT * batch.common.runs.len();
        self.stats.add(Counter::BytesOut, sent as u64);
    }

    /// Drops the connections whose replies were cut short for being over a limit.
    #[cold]
    fn end_charges(&mut self, batch: &Batch) {
        for token in batch.common.runs.iter().map(|run| run.owner.token) {
            if !output_limits::end_charges(
                self.shared,
                &self.connections[token].session.client_info,
            ) {
                self.drop_connection(token);
            }
        }
    }

    /// Returns how many of the bytes were not lent. It counts the others itself.
    #[inline(never)]
    fn send_with_loans(&mut self, token: Token, (replies, loans): (Vec<u8>, Vec<Loan>)) -> usize {
        let (copied, mut from) = (replies.len() - loans.len(), 0);
        for Loan { at, bulk } in loans {
            if at > from {
                self.driver.output(token).extend_from_slice(&replies[from..at]);
            }
            self.stats.add(Counter::BytesOut, bulk.framed().len() as u64);
            self.driver.lend(token, bulk);
            from = at + 1;
        }
        if replies.len() > from {
            self.driver.output(token).extend_from_slice(&replies[from..]);
        }
        self.note_growth(token);
        self.enforce_output_limit(token);
        copied
    }
}
