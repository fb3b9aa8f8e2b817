//! Pushes: from a finished batch to the sequencer, and from the mail to their connections.

use super::Worker;
use super::connection::{Connection, Gate, PushMode};
use super::sequencer::{Bundle, Mail};
use super::shared::{Delivery, Message};
use crate::batch::{Batch, Stage};
use crate::engine::durability;
use crate::engine::stats::Counter;
use crate::pubsub::{Kind, Push, Recipients};
use minium_base::memory::Account;
use minium_keyspace::ShardSet;
use minium_keyspace::waiters::ClientHandle;
use std::collections::VecDeque;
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

/// Deliveries that would overtake replies which were let out before them.
#[derive(Default)]
pub struct Postponed {
    /// Each with the number of the batch that must be answered first.
    deliveries: VecDeque<(u64, Delivery)>,
    let_out_through: u64,
    pub answered_through: u64,
}

impl Worker<'_> {
    #[inline]
    pub(super) fn ordered_now(&self) -> Ordered {
        let subscriptions = &self.shared.subscriptions;
        let has_journal = self.shared.server_state.is_ordering();
        if has_journal || subscriptions.interest(&self.config) != Default::default() {
            Ordered::All
        } else if subscriptions.has_subscribers() {
            Ordered::Publishers
        } else {
            Ordered::Listeners
        }
    }

    /// Hands in the mail of a batch that drew `turn`.
    #[cold]
    pub(super) fn hand_in(&mut self, batch: &mut Batch, turn: u64) {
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
        let (log, writes) = (&shared.server_state.persistence.aof.log, self.take_writes(batch));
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

    /// The sequencer has let a batch's replies out.
    pub(super) fn let_out(&mut self, number: u64) {
        let batch = self.in_flight.iter_mut().find(|batch| batch.number == number);
        batch.expect("a held batch is in flight").stage = Stage::Done;
        self.postponed.let_out_through = self.postponed.let_out_through.max(number);
    }

    pub(super) fn deliver_in_order(&mut self, delivery: Delivery) {
        let Postponed { deliveries, let_out_through, answered_through } = &mut self.postponed;
        if answered_through < let_out_through {
            deliveries.push_back((*let_out_through, delivery));
        } else {
            self.deliver(delivery);
        }
    }

    #[inline]
    pub(super) fn note_answered(&mut self, number: u64) {
        self.postponed.answered_through = number;
        if !self.deferred_actions.is_empty() {
            self.run_deferred_actions();
        }
        while let Some((_, delivery)) =
            self.postponed.deliveries.pop_front_if(|(after, _)| *after <= number)
        {
            self.deliver(delivery);
        }
    }

    fn deliver(&mut self, delivery: Delivery) {
        match delivery {
            Delivery::Served(owner)
                if self.connections.has(owner) && !self.shared.is_stopping() =>
            {
                match &mut self.connections[owner.token] {
                    Connection { gate: Gate::Blocked(_), .. } => self.finish_wait(owner.token),
                    connection => connection.is_served_early = true,
                }
            }
            Delivery::Served(_) => {}
            Delivery::Pushes { bundle, is_late } => {
                self.deliver_pushes(&bundle, is_late);
                if Arc::into_inner(bundle)
                    .is_some_and(|last| self.shared.sequencer.note_delivered(&last))
                {
                    self.shared.ring_all();
                }
            }
        }
    }

    fn deliver_pushes(&mut self, bundle: &Bundle, is_late: bool) {
        self.time = self.shared.clock.read();
        let mut sent = 0;
        for (index, push) in bundle.pushes.iter().enumerate() {
            for &owner in push.to.on_core(self.port.core()) {
                let found = bundle.late_from.binary_search_by_key(&owner.id, |(late, _)| late.id);
                let follows_replies = found.is_ok_and(|at| index >= bundle.late_from[at].1);
                if follows_replies == is_late && self.connections.has(owner) {
                    sent += self.write_push(owner, push);
                }
            }
        }
        self.stats.add(Counter::BytesOut, sent as u64);
    }

    /// The subscription is over already, and the connection has yet to hear so.
    pub(super) fn unsubscribe(&mut self, owner: ClientHandle, frame: Vec<u8>) {
        if self.connections.has(owner) {
            let (cause, to) = (Default::default(), Recipients::One(owner));
            self.write_push(owner, &Push { cause, kind: Kind::Message, frame, to });
        }
        if self.connections.has(owner) {
            let connection = &mut self.connections[owner.token];
            connection.session.is_subscribed =
                self.shared.subscriptions.channels().counts_of(owner.id) != [0; 3];
            if connection.runs == 0 {
                connection.push_mode = PushMode::of(&connection.session);
            }
        }
    }

    /// Returns how many bytes it wrote.
    fn write_push(&mut self, owner: ClientHandle, push: &Push) -> usize {
        let connection = &self.connections[owner.token];
        let is_resp3 = connection.push_mode == PushMode::Resp3;
        let opening: &[u8] = match (push.kind, connection.push_mode) {
            _ if connection.is_draining || matches!(connection.gate, Gate::Dropped) => return 0,
            (Kind::Message, _) => {
                if is_resp3 {
                    b">"
                } else {
                    b"*"
                }
            }
            (Kind::Invalidation | Kind::Redirected, PushMode::Resp3) => {
                b">2\r\n$10\r\ninvalidate\r\n"
            }
            (Kind::Redirected, PushMode::Subscribed) => {
                b"*3\r\n$7\r\nmessage\r\n$20\r\n__redis__:invalidate\r\n"
            }
            (Kind::Resp3, PushMode::Resp3) => b"",
            (Kind::Monitor, _) if connection.session.is_monitor => b"",
            _ => return 0,
        };
        let null: &[u8] = if is_resp3 { b"_\r\n" } else { b"$-1\r\n" };
        let rest = if push.frame.is_empty() { null } else { &push.frame };
        let output = self.driver.output(owner.token);
        minium_base::bytes::append(output, [opening, rest]);
        if output.len() > super::buffered_clients::NOTABLE_OUTPUT {
            self.note_growth(owner.token);
        }
        self.enforce_output_limit(owner.token);
        opening.len() + rest.len()
    }
}
