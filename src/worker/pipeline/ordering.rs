//! A finished batch's way through the sequencer, with its pushes and its writes for the journal.

use super::Pipeline;
use crate::batch::{Batch, Stage};
use crate::engine::clock::Reading;
use crate::engine::stats::WorkerStats;
use crate::engine::{durability, table};
use crate::pubsub::Pushes;
use crate::worker::mailbox::{Bundle, Delivery, Message};
use crate::worker::sequencer::{Mail, Writes};
use minium_base::config::Config;
use minium_base::memory::Account;
use minium_keyspace::ShardSet;
use minium_keyspace::journal::Targets;
use minium_keyspace::waiters::ClientHandle;
use std::sync::Arc;

/// Which batches must pass through the sequencer.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub enum Ordered {
    /// Those with a listener's commands, or that may make a listener.
    #[default]
    Listeners,
    /// Also those that may publish.
    Publishers,
    /// Any command may cause a push, or be journaled.
    All,
}

impl Ordered {
    #[inline]
    pub fn covers(self, batch: &Batch) -> bool {
        match self {
            Self::Listeners => false,
            Self::Publishers => batch.may_push,
            Self::All => !batch.shards().is_empty(),
        }
    }
}

impl Pipeline<'_> {
    #[inline]
    pub(super) fn ordered_now(&self, config: &Config) -> Ordered {
        let subscriptions = &self.shared.subscriptions;
        let has_journal = self.shared.server_state.is_ordering();
        if has_journal || subscriptions.interest(config) != Default::default() {
            Ordered::All
        } else if subscriptions.has_subscribers() {
            Ordered::Publishers
        } else {
            Ordered::Listeners
        }
    }

    /// Acts on what the parts did, and says whether the batch must make another trip before it is
    /// answered, to get a turn for unforeseen pushes.
    #[inline]
    pub fn conclude(
        &mut self,
        batch: &mut Batch,
        stats: &WorkerStats,
        config: &Config,
        time: &Reading,
    ) -> bool {
        if let Some(turn) = self.collect_effects(batch, stats) {
            self.hand_in(batch, turn, config, time);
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
    fn collect_effects(&mut self, batch: &mut Batch, stats: &WorkerStats) -> Option<u64> {
        let mut turn = None;
        let (mut pushes, mut served) = (Pushes::default(), Vec::new());
        batch.for_each_part(|part| {
            stats.absorb(&mut part.effects.tally);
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

    /// Hands in the mail of a batch that drew `turn`.
    #[cold]
    fn hand_in(&self, batch: &mut Batch, turn: u64, config: &Config, time: &Reading) {
        let (shared, own) = (self.shared, self.port.core());
        let served = |owner: ClientHandle| (owner.core, Message::Deliver(Delivery::Served(owner)));
        let mut mail: Mail = batch.served.drain(..).map(served).collect();
        let mut late = None;
        if !batch.pushes.broadcast.is_empty() {
            shared.subscriptions.trackers().broadcast(&mut batch.pushes);
        }
        if !batch.pushes.list.is_empty() {
            let pushes = std::mem::take(&mut batch.pushes.list);
            let late_from = batch.first_late_pushes(&pushes);
            let cores: ShardSet = pushes.iter().flat_map(|push| push.to.cores()).collect();
            let bundle = Arc::new(Bundle { pushes, late_from });
            shared.sequencer.note_sent(&bundle);
            let deliver = |is_late| {
                Message::Deliver(Delivery::Pushes { bundle: Arc::clone(&bundle), is_late })
            };
            mail.extend(cores.iter().map(|core| (core, deliver(false))));
            late = (!bundle.late_from.is_empty()).then(|| (own, deliver(true)));
        }
        mail.push((own, Message::Answer(batch.number)));
        mail.extend(late);
        batch.stage = Stage::Held;
        let _account = Account::Journal.enter();
        let (log, writes) =
            (&shared.server_state.persistence.aof.log, self.take_writes(batch, config, time));
        shared.sequencer.hand_in(turn, (mail, writes), &shared.server_state, |core, message| {
            if log.has_failed() {
                durability::restrict_writes(shared);
            }
            if core == own {
                shared.mailboxes[own].put(message)
            } else {
                shared.post(core, message)
            }
        });
    }

    /// Takes what the batch's parts have recorded.
    fn take_writes(&self, batch: &mut Batch, config: &Config, time: &Reading) -> Option<Writes> {
        let persistence = &self.shared.server_state.persistence;
        let syncs_always = persistence.sync_policy(config) == "always";
        let stamp = config.aof_timestamp_enabled.then(|| time.unix());
        let (mut taken, id) = (None, (self.port.core(), batch.number));
        batch.for_each_part(|part| {
            let journal = &mut part.effects.journal;
            if !journal.is_blank() {
                let writes = taken.get_or_insert(Writes { stamp, batch: id, ..Writes::default() });
                let entry = match journal.rotates_aof {
                    true => writes.after_rotation.insert(Default::default()),
                    false => &mut writes.entry,
                };
                entry.add(journal, Targets::FILE, table::aliases());
                writes.for_replicas.add(journal, Targets::REPLICAS, table::aliases());
                writes.at_turn = writes.at_turn.take().or(journal.at_turn.take());
                writes.must_write |= journal.has_clients_writes && journal.on.has(Targets::FILE);
                writes.must_sync |=
                    journal.wants_sync || syncs_always && journal.has_clients_writes;
                journal.clear();
            }
        });
        taken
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
