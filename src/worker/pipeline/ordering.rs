//! A finished batch's way through the sequencer, with its pushes and its writes for the journal.

use super::Pipeline;
use crate::batch::{Batch, Stage};
use crate::engine::clock::Reading;
use crate::engine::stats::WorkerStats;
use crate::engine::{durability, table};
use crate::pubsub::Pushes;
use crate::worker::mailbox::{Bundle, Delivery, Message};
use crate::worker::sequencer::{Mail, Writes};
use crate::worker::turns::Ordered;
use minium_base::config::Config;
use minium_base::memory::Account;
use minium_keyspace::journal::{Entry, Targets};
use minium_keyspace::waiters::ClientHandle;
use std::sync::Arc;

impl Pipeline<'_> {
    #[inline]
    pub fn ordered_now(&self, config: &Config) -> Ordered {
        let subscriptions = &self.shared.subscriptions;
        let has_journal = self.shared.server_state.is_ordering();
        if has_journal || subscriptions.clients_interest(config) != Default::default() {
            Ordered::All
        } else if subscriptions.has_subscribers() {
            Ordered::Publishers
        } else {
            Ordered::Listeners
        }
    }

    /// `ordered_now`, for a batch about to be submitted. Either it counts a listener that is just
    /// coming, or that listener's core finds the batch and waits for it.
    #[inline]
    pub(super) fn publish_ordered(&self, config: &Config) -> Ordered {
        let ordered = self.ordered_now(config);
        self.shared.mailboxes[self.port.core()].ordered.set(ordered);
        ordered.max(self.ordered_now(config))
    }

    /// Acts on what the parts did. Unforeseen pushes get a late turn.
    #[inline]
    pub fn conclude(
        &mut self,
        batch: &mut Batch,
        stats: &WorkerStats,
        config: &Config,
        time: &Reading,
    ) {
        self.collect_effects(batch, stats);
        let late_turn = || (!batch.pushes.is_empty()).then(|| self.shared.turns.lock().draw());
        if let Some(turn) = batch.turn.take().or_else(late_turn) {
            self.hand_in(batch, turn, config, time);
        }
        let own = self.port.core();
        for owner in batch.served.drain(..) {
            self.shared.post_from(own, own, Message::Deliver(Delivery::Served(owner)));
        }
    }

    fn collect_effects(&mut self, batch: &mut Batch, stats: &WorkerStats) {
        let (mut pushes, mut served) = (Pushes::default(), Vec::new());
        batch.for_each_part(|part| {
            stats.absorb(&mut part.effects.tally);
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
    }

    /// Hands in the mail of a batch that drew `turn`.
    #[cold]
    fn hand_in(&self, batch: &mut Batch, turn: u64, config: &Config, time: &Reading) {
        let (shared, own) = (self.shared, self.port.core());
        let served = |owner: ClientHandle| (own, Message::Deliver(Delivery::Served(owner)));
        let writes = self.take_writes(batch, config, time);
        let mut mail: Mail = batch.served.drain(..).map(served).collect();
        let mut late = None;
        if !batch.pushes.broadcast.is_empty() {
            shared.subscriptions.trackers().broadcast(&mut batch.pushes);
        }
        if !batch.pushes.list.is_empty() {
            let pushes = std::mem::take(&mut batch.pushes.list);
            let late_from = batch.first_late_pushes(&pushes);
            let may_have_data =
                config.appendonly && config.appendfsync == "always" && batch.may_push_data();
            let bundle = Arc::new(Bundle { pushes, late_from, may_have_data });
            shared.sequencer.note_sent(&bundle);
            let deliver = |is_late| {
                Message::Deliver(Delivery::Pushes {
                    bundle: Arc::clone(&bundle),
                    is_late,
                    moves: 0,
                })
            };
            mail.push((own, deliver(false)));
            late = (!bundle.late_from.is_empty()).then(|| (own, deliver(true)));
        }
        mail.push((own, Message::Answer(batch.number)));
        mail.extend(late);
        batch.stage = Stage::Held;
        let _account = Account::Journal.enter();
        let log = &shared.server_state.persistence.aof.log;
        shared.sequencer.hand_in(turn, (mail, writes), &shared.server_state, |core, message| {
            if log.has_failed() {
                durability::restrict_writes(shared);
            }
            shared.post_from(own, core, message)
        });
    }

    /// Takes what the batch's parts have recorded, and lists its writers.
    fn take_writes(&self, batch: &mut Batch, config: &Config, time: &Reading) -> Option<Writes> {
        let _account = Account::Journal.enter();
        let persistence = &self.shared.server_state.persistence;
        let stamp = config.aof_timestamp_enabled.then(|| time.unix());
        let (mut taken, mut runs) = (None, std::mem::take(&mut batch.writing_runs));
        batch.for_each_part(|part| {
            let journal = &mut part.effects.journal;
            if !journal.is_blank() {
                let writes = taken.get_or_insert_with(|| Writes {
                    entry: Entry::new(table::aliases()),
                    stamp,
                    ..Writes::default()
                });
                writes.at_turn = writes.at_turn.take().or(journal.at_turn.take());
                writes.must_write |= journal.has_clients_writes && journal.on.has(Targets::FILE);
                writes.must_sync |= journal.wants_sync;
                runs.extend_from_slice(&journal.writers);
                journal.move_to(&mut writes.entry);
            }
        });
        runs.sort_unstable();
        runs.dedup();
        batch.writing_runs = runs;
        if let Some(writes) = taken.as_mut().filter(|writes| writes.must_write) {
            writes.is_hidden = persistence.sync_policy(config) == "always";
            writes.must_sync |= writes.is_hidden;
            writes.writers = batch.writers().chain(batch.served.iter().copied()).collect();
        }
        if config.appendonly && persistence.sync_policy(config) != "always" {
            let idle = batch.idle_writers();
            if !idle.is_empty() {
                taken.get_or_insert_default().writers.extend(idle);
            }
        }
        taken
    }

    /// Whether a batch that waits for the sequencer keeps others than writers waiting.
    #[inline]
    pub fn holds_up_readers(&self) -> bool {
        let has_readers = |batch: &Batch| batch.common.runs.len() > batch.writing_runs.len();
        self.has_held() && (!self.is_idle() || self.in_flight.iter().any(|it| has_readers(it)))
    }

    pub fn writers_in_flight(&self) -> usize {
        self.in_flight.iter().map(|batch| batch.writing_runs.len()).sum()
    }

    /// Whether any batch waits for the sequencer.
    #[inline]
    pub fn has_held(&self) -> bool {
        self.in_flight.iter().any(|batch| batch.stage == Stage::Held)
    }

    pub fn held(&mut self, number: u64) -> &mut Batch {
        let batch = self.in_flight.iter_mut().find(|batch| batch.number == number);
        batch.expect("a held batch is in flight")
    }
}
