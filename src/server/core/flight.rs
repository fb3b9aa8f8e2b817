//! A batch's trip: out through the mesh, through its section, and back to its connections.

use super::Core;
use super::connection::Gate;
use crate::commands::Client;
use crate::commands::status::Counter;
use crate::keyspace::{Effects, Shard, ShardSet};
use crate::mesh::{MOST_IN_FLIGHT, Ticket};
use crate::server::batch::{Batch, Stage, Work, execute};
use crate::server::clock::time_of;
use crate::server::shared::{Message, Shared};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Waking a core costs a few microseconds on each side, which is worth it for a part this long.
const HEAVY: Duration = Duration::from_micros(100);

/// Runs a batch's part on a shard that `holder` has taken.
fn part_runner(shared: &Shared, holder: usize) -> impl FnMut(&Work, &mut Box<Shard>, Ticket) {
    move |work, shard, ticket| {
        if let Some(part) = work.parts[shard.index].lock().unwrap().as_mut() {
            let common = work.common.read().unwrap();
            let now = time_of(ticket, common.clock_step);
            execute(part, &common, std::slice::from_mut(shard), now, &mut |_, _, _, _, _| {
                unreachable!("such commands are gathered")
            });
            shared.publish_next_sweep(shard, holder);
        }
    }
}

impl Core<'_> {
    pub(super) fn can_submit(&self) -> bool {
        self.flights.len() < MOST_IN_FLIGHT
    }

    /// Submits the batch being filled if there is room, drains this core's shard, and answers
    /// whatever is finished.
    pub(super) fn dispatch(&mut self) {
        if !self.filling.is_empty() && self.can_submit() {
            let next = self
                .spare_batches
                .pop()
                .unwrap_or_else(|| Batch::new(&self.port, self.config.shards));
            let mut batch = std::mem::replace(&mut self.filling, next);
            self.batch_number += 1;
            self.submit(&mut batch);
            self.flights.push_back(batch);
        } else {
            self.visit(self.port.core());
        }
        self.advance();
    }

    fn visit(&self, shard: usize) {
        self.port.visit(shard, &mut part_runner(self.shared, self.port.core()));
    }

    /// Sends a batch out, and runs as much of it as this core should.
    fn submit(&mut self, batch: &mut Batch) {
        self.refresh_config();
        self.time = self.shared.clock.read();
        if !batch.common.config.as_ref().is_some_and(|config| Arc::ptr_eq(config, &self.config)) {
            batch.common.config = Some(Arc::clone(&self.config));
        }
        batch.common.clock_step = self.time.step;
        batch.depart(&mut self.stops);
        if !self.stops.is_empty() {
            self.port.submit(&batch.shared, &self.stops, self.time.floor());
        }
        let own = self.port.core();
        let mut others =
            self.stops.iter().map(|stop| stop.shard).filter(|&shard| shard != own).peekable();
        if others.peek().is_none() {
            return self.visit(own);
        }
        let mut asleep = ShardSet::default();
        for shard in others {
            if !self.is_work_heavy && self.port.is_asleep(shard) {
                asleep.insert(shard)
            } else {
                self.shared.mesh.ring(shard)
            }
        }
        let start = Instant::now();
        self.visit(own);
        self.is_work_heavy = start.elapsed() > HEAVY;
        asleep
            .iter()
            .for_each(|shard| self.port.wake_or_borrow(shard, &mut part_runner(self.shared, own)));
    }

    /// With nothing else to do, runs this core's unfinished batches on shards whose owners have not
    /// got to them. Says whether there were any.
    pub(super) fn help_own_batches(&mut self) -> bool {
        if self.flights.is_empty() || self.is_work_heavy {
            return false;
        }
        let mut shards = ShardSet::default();
        self.flights.iter().for_each(|batch| shards.add_all(batch.shards()));
        shards
            .iter()
            .filter(|&shard| shard != self.port.core())
            .for_each(|shard| self.visit(shard));
        self.advance();
        true
    }

    fn advance(&mut self) {
        let has_arrived = |batch: &Batch| batch.stage == Stage::Away && batch.shared.has_arrived();
        while let Some(index) = self.flights.iter().position(|batch| has_arrived(batch)) {
            let mut batch = self.flights.remove(index).expect("it was just found");
            batch.come_back();
            if !std::mem::take(&mut batch.reserved).is_empty() {
                self.run_section(&mut batch);
            }
            self.apply_effects(&mut batch);
            if !batch.reserved.is_empty() {
                self.submit(&mut batch);
            }
            self.flights.insert(index, batch);
        }
        while let Some(mut batch) = self.flights.pop_front_if(|batch| batch.stage == Stage::Done) {
            self.answer(&mut batch);
            batch.clear();
            self.spare_batches.push(batch);
        }
    }

    fn run_section(&mut self, batch: &mut Batch) {
        let (shared, own, connections) = (self.shared, self.port.core(), &mut self.connections);
        let section = |shards: &mut [Box<Shard>], ticket| {
            let now = time_of(ticket, batch.common.clock_step);
            execute(
                &mut batch.section,
                &batch.common,
                shards,
                now,
                &mut |owner, handler, db, args, reply| {
                    // Not the batch's settings, which an earlier CONFIG SET in this section may have replaced.
                    let config = &shared.config();
                    handler(
                        &mut Client {
                            session: &mut connections[owner.token].session,
                            config,
                            host: shared,
                        },
                        db,
                        args,
                        reply,
                    )
                },
            );
            shards.iter().for_each(|shard| shared.publish_next_sweep(shard, own));
        };
        self.port.run_section(&batch.shared, section, &mut part_runner(shared, own));
        self.refresh_config();
    }

    /// Acts on what the parts did. If they fed a waiter whose keys span shards, the batch is given
    /// a new section that serves it, and so is not answered until that has run.
    fn apply_effects(&mut self, batch: &mut Batch) {
        let (mut deferred, mut wanted) = (Vec::new(), ShardSet::default());
        batch.for_each_part(|part| {
            let Effects { tally, served, .. } = &mut part.effects;
            let tally = std::mem::take(tally);
            self.status.add(Counter::Hits, tally.hits.get());
            self.status.add(Counter::Misses, tally.misses.get());
            self.status.add(Counter::Changes, tally.changes);
            self.status.add(Counter::Errors, tally.errors);
            self.status.add(Counter::ExpiredKeys, tally.expired_keys);
            self.status.add(Counter::ExpiredFields, tally.expired_fields);
            served.drain(..).for_each(|waiter| {
                self.shared.post(waiter.owner.core, Message::Served(waiter.owner))
            });
            if !part.effects.deferred.is_empty() {
                deferred.append(&mut part.effects.deferred);
                wanted.add_all(std::mem::take(&mut part.effects.wanted));
            }
        });
        if !deferred.is_empty() {
            batch.section.effects.ready.extend(deferred);
            batch.section.effects.unsettled.set(true);
            batch.reserved = wanted;
        }
    }

    fn answer(&mut self, batch: &mut Batch) {
        let mut blocked = Vec::new();
        batch.for_each_part(|part| blocked.append(&mut part.blocked));
        blocked.into_iter().for_each(|waiter| self.begin_wait(waiter));
        if batch.is_sweep {
            self.timers.is_sweeping = false;
        }
        let mut sent = 0;
        for index in 0..batch.common.runs.len() {
            let run = &batch.common.runs[index];
            let (token, is_barrier) = (run.owner.token, run.is_barrier);
            let connection = &mut self.connections[token];
            connection.session.card.set_last_active(self.time.unix());
            if matches!(connection.gate, Gate::Dropped) {
                batch.take_replies(index, &mut Vec::new());
            } else {
                let output = self.driver.output(token);
                let before = output.len();
                batch.take_replies(index, output);
                sent += output.len() - before;
                self.enforce_output_limit(token);
            }
            let connection = &mut self.connections[token];
            connection.runs -= 1;
            match connection.gate {
                Gate::Barrier if is_barrier => {
                    connection.gate = Gate::Open;
                    self.regulate(token);
                }
                Gate::Blocked(_) if is_barrier => self.finish_wait(token),
                _ => self.close_if_over(token),
            }
        }
        self.status.add(Counter::Commands, batch.commands);
        self.status.add(Counter::BytesOut, sent as u64);
    }
}
