//! A blocked client's wait, from the batch that begins it to its reply.

use super::Worker;
use super::buffered_clients::NOTABLE_OUTPUT;
use super::connections::Gate;
use crate::engine::Command;
use crate::engine::stats::Counter;

use minium_keyspace::waiters::Waiter;
use minium_net::Token;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

impl Worker<'_> {
    /// The waiter's command has just blocked.
    pub(super) fn begin_wait(&mut self, waiter: Arc<Waiter>) {
        let token = waiter.owner.token;
        if let Some(module) = &waiter.wait.module {
            let connection = &mut self.connections[token];
            match connection.gate {
                Gate::Blocked(_) => return,
                Gate::Dropped => {}
                _ => connection.inbox.push_front(&module.unrun.lock().unwrap()),
            }
        }
        let gate = &mut self.connections[token].gate;
        if matches!(gate, Gate::Dropped) {
            return self.abandon_wait(&waiter, Vec::new);
        }
        self.timers.add_wait(&waiter);
        if let Some(start) = Command::of(&waiter).start_wait {
            start(self.shared, &waiter);
        }
        *gate = Gate::Blocked(waiter);
        let peer = &self.connections[token].session.cluster_peer;
        if peer.as_ref().is_some_and(|peer| peer.wanted_by.is_some()) {
            self.begin_move_to_migration(token);
        }
    }

    /// Ends a wait with `reply`, unless one of its keys has already served it.
    pub(super) fn abandon_wait(&mut self, waiter: &Arc<Waiter>, reply: impl FnOnce() -> Vec<u8>) {
        self.timers.cancel_wait(waiter);
        if let Some(claim) = waiter.claim() {
            claim.serve(reply(), &self.shared.server_state.keyspace.blocked);
            self.pipeline.forget_waiter(waiter);
            waiter.wait.module.iter().for_each(|it| minium_modules::blocks::abandon(it.block));
        }
    }

    /// Like `abandon_wait`, and sends the reply. One that a key gave waits for its write to be logged.
    pub(super) fn interrupt_wait(&mut self, waiter: &Arc<Waiter>, reply: impl FnOnce() -> Vec<u8>) {
        let mut is_interrupted = false;
        self.abandon_wait(waiter, || {
            is_interrupted = true;
            reply()
        });
        if is_interrupted {
            self.finish_wait(waiter.owner.token);
        }
    }

    /// Sends a blocked connection its reply, if it has one by now, and lets it go on.
    pub(super) fn finish_wait(&mut self, token: Token) {
        let connection = &mut self.connections[token];
        if let Gate::Blocked(waiter) = &connection.gate
            && let Some(reply) = waiter.take_reply()
        {
            let waiter = Arc::clone(waiter);
            connection.gate = Gate::Open;
            if waiter.wait.module.is_some() {
                // WAIT must cover what the module has written for it meanwhile.
                let end = self.shared.server_state.journal_end();
                connection.session.client_info.set_last_write(end);
            }
            connection.session.is_closing |= waiter.is_last.load(Relaxed);
            let is_dropped = std::mem::take(&mut connection.session.is_reply_dropped);
            let reply = if is_dropped { Vec::new() } else { reply };
            connection.session.client_info.set_last_active(self.shared.clock.read().unix());
            self.timers.cancel_wait(&waiter);
            let output = self.driver.output(token);
            output.extend_from_slice(&reply);
            let has_grown = output.len() > NOTABLE_OUTPUT;
            self.stats.add(Counter::BytesOut, reply.len() as u64);
            if has_grown {
                self.note_growth(token);
            }
            self.enforce_output_limit(token);
        }
        if self.connections.get_mut(token).is_some() {
            self.regulate(token);
        }
    }
}
