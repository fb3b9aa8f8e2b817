//! Acts on what the sequencer lets out: a batch's replies, pushes, and the ends of waits.

use super::Worker;
use super::buffered_clients::NOTABLE_OUTPUT;
use super::connections::{Connection, Gate, PushMode};
use super::mailbox::{Bundle, Delivery};
use crate::batch::Stage;
use crate::engine::stats::Counter;
use crate::engine::unlogged_keys::UnloggedKeys;
use crate::pubsub::{Kind, Push, Recipients};
use minium_keyspace::waiters::ClientHandle;
use std::sync::Arc;

impl Worker<'_> {
    /// The sequencer has let a batch's replies out.
    pub(super) fn let_out(&mut self, number: u64) {
        self.pipeline.held(number).stage = Stage::Done;
        self.note_writers(number);
        self.deliveries.note_let_out(number);
    }

    /// The batch's writes were made, and could not be logged, so each gets an error for a reply.
    ///
    /// A connection is closed instead, as it would be by a crash, if it may have been changed by such
    /// a command, or is promised that all it reads is on disk.
    pub(super) fn disown(&mut self, number: u64) {
        let cause = self.shared.server_state.persistence.aof.log.error().unwrap_or_default();
        let error = format!(
            "MISCONF Errors writing to the AOF file: {cause}. The command may have run, but is not logged."
        );
        let batch = self.pipeline.held(number);
        batch.fail_writes(error.as_bytes());
        let syncs_always = self.config.appendfsync == "always";
        let closed = batch.common.runs.iter().filter(|run| syncs_always || run.is_barrier);
        let closed = Vec::from_iter(closed.map(|run| run.owner));
        self.drop_all(closed);
        self.let_out(number);
    }

    /// The batch ran after writes that a crash would lose. Each read that may show them gets an error.
    pub(super) fn withhold(&mut self, number: u64, keys: &UnloggedKeys) {
        if self.config.appendfsync == "always" {
            let cause = self.shared.server_state.persistence.aof.log.error();
            let error = format!(
                "MISCONF Errors writing to the AOF file: {}. The reply could show a write that is not on disk.",
                cause.as_deref().unwrap_or("it has yet to be synced")
            );
            let closed = self.pipeline.held(number).withhold(keys, self.shared, error.as_bytes());
            self.drop_all(closed);
        }
        self.let_out(number);
    }

    fn drop_all(&mut self, owners: Vec<ClientHandle>) {
        for owner in owners {
            if self.connections.has(owner) {
                self.drop_connection(owner.token);
            }
        }
    }

    pub(super) fn deliver_in_order(&mut self, delivery: Delivery) {
        if let Some(delivery) = self.deliveries.admit(delivery) {
            self.deliver(delivery);
        }
    }

    #[inline]
    pub(super) fn note_answered(&mut self, number: u64) {
        self.deliveries.note_answered(number);
        if self.deliveries.has_actions() {
            self.run_deferred_actions();
        }
        while let Some(delivery) = self.deliveries.take_due() {
            self.deliver(delivery);
        }
    }

    fn deliver(&mut self, delivery: Delivery) {
        match delivery {
            Delivery::Served(owner)
                if self.connections.has(owner) && !self.shared.is_stopping() =>
            {
                self.note_served(owner.token);
                match &mut self.connections[owner.token] {
                    Connection { gate: Gate::Blocked(_), .. } => self.finish_wait(owner.token),
                    connection => connection.is_served_early = true,
                }
            }
            Delivery::Served(_) => {}
            Delivery::Pushes { bundle, is_late, moves } => {
                self.deliver_pushes(&bundle, is_late, moves);
                if Arc::into_inner(bundle)
                    .is_some_and(|last| self.shared.sequencer.note_delivered(&last))
                {
                    self.shared.ring_all();
                }
            }
        }
    }

    fn deliver_pushes(&mut self, bundle: &Bundle, is_late: bool, moves: u64) {
        self.time = self.shared.clock.read();
        let mut sent = 0;
        for (index, push) in bundle.pushes.iter().enumerate() {
            for &owner in push.to.iter() {
                if !self.connections.has(owner)
                    || self.connections[owner.token].moves_at_arrival > moves
                {
                    continue;
                }
                let found = bundle.late_from.binary_search_by_key(&owner.id, |(late, _)| late.id);
                let follows_replies = found.is_ok_and(|at| index >= bundle.late_from[at].1);
                if follows_replies == is_late {
                    self.load.note_work(owner.token, push.frame.len());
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
            _ if connection.is_draining() || matches!(connection.gate, Gate::Dropped) => return 0,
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
        if output.len() > NOTABLE_OUTPUT {
            self.note_growth(owner.token);
        }
        self.enforce_output_limit(owner.token);
        opening.len() + rest.len()
    }
}
