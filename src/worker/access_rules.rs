//! Brings a change of access rules to a core's connections, and holds back the reply to the change
//! until every core has done so.
//!
//! A request is checked when it is parsed, which may be some time before it runs. A core therefore
//! answers the worker barrier only when all that it parsed under the old rules has been answered.

use super::Worker;
use super::connections::Gate;
use super::deliveries::DeferredAction;
use super::mailbox::Message;
use crate::engine::Command;
use crate::engine::command_timer;
use crate::engine::context::Source;
use crate::engine::permission;
use crate::pubsub::Scope;
use minium_base::resp::Reply;
use minium_keyspace::ShardSet;
use minium_keyspace::waiters::Waiter;
use minium_net::Token;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

impl Worker<'_> {
    pub(super) fn follow_new_rules(&mut self) {
        self.connections.tokens().into_iter().for_each(|token| self.renew_login(token));
        self.defer(DeferredAction::Review);
    }

    /// For a connection that was between two cores, and so may have missed a change.
    pub(super) fn catch_up_with_rules(&mut self, token: Token) {
        self.renew_login(token);
        if self.connections.get_mut(token).is_some() {
            self.review(token);
        }
    }

    fn renew_login(&mut self, token: Token) {
        let session = &mut self.connections[token].session;
        if session.client_info.is_dismissed.load(SeqCst) && !session.is_closing {
            session.is_closing = true;
            self.shared.subscriptions.part_with(session.client_info.owner.id);
            return self.regulate(token);
        }
        // A module may have logged it in as another.
        let shared = session.client_info.login.lock().unwrap().clone();
        if !shared.is_same(session.login()) {
            session.set_login(shared);
        }
        if session.login().user().is_outdated() && !session.is_closing {
            match session.login().renewed(&self.shared.front_end.users) {
                Some(login) => session.set_login(login),
                None => self.dismiss(token),
            }
        }
    }

    /// The connection has just been given replies, which stay in its buffer until the cores that it
    /// must wait for have passed the barrier.
    #[cold]
    pub(super) fn begin_worker_barrier(&mut self, token: Token) {
        let (mailboxes, ordered) =
            (&self.shared.mailboxes, self.pipeline.ordered_now(&self.config));
        let connection = &mut self.connections[token];
        let awaits_all = std::mem::take(&mut connection.session.awaits_every_core);
        let is_awaited = |&core: &usize| awaits_all || mailboxes[core].ordered.is_below(ordered);
        let cores: ShardSet = (0..mailboxes.len()).filter(is_awaited).collect();
        connection.session.is_new_listener = false;
        if cores.is_empty() {
            connection.gate = Gate::Open;
            return self.regulate(token);
        }
        connection.gate = Gate::WorkerBarrier;
        self.driver.set_corked(token, true);
        let call = Arc::new(connection.session.client_info.owner);
        for (core, call) in cores.iter().zip(std::iter::repeat_n(call, cores.len())) {
            self.shared.post(core, Message::WorkerBarrier(call));
        }
    }

    pub(super) fn end_worker_barrier(&mut self, token: Token) {
        if let gate @ Gate::WorkerBarrier = &mut self.connections[token].gate {
            *gate = Gate::Open;
            self.driver.set_corked(token, self.connections[token].unlogged > 0);
            self.regulate(token);
        }
    }

    pub(super) fn defer(&mut self, action: DeferredAction) {
        self.deliveries.defer(self.pipeline.last_begun(), action);
        self.run_deferred_actions();
    }

    #[cold]
    pub(super) fn run_deferred_actions(&mut self) {
        while let Some(action) = self.deliveries.take_due_action() {
            match action {
                DeferredAction::Review => {
                    self.connections.tokens().into_iter().for_each(|it| self.review(it))
                }
                DeferredAction::PassWorkerBarrier(call) => {
                    if let Some(owner) = Arc::into_inner(call) {
                        self.shared.post(0, Message::WorkerBarrierPassed(owner));
                    }
                }
            }
        }
    }

    fn review(&mut self, token: Token) {
        let connection = &self.connections[token];
        if connection.session.login().user().is_unrestricted() {
            return;
        }
        if connection.session.is_subscribed && !self.may_stay_subscribed(token) {
            self.dismiss(token);
        } else if let Gate::Blocked(waiter) = &connection.gate {
            self.review_wait(&Arc::clone(waiter));
        }
    }

    fn may_stay_subscribed(&self, token: Token) -> bool {
        let (session, channels) =
            (&self.connections[token].session, self.shared.subscriptions.channels());
        [Scope::Channel, Scope::Pattern, Scope::Sharded].into_iter().all(|scope| {
            channels.names_of(session.client_info.owner.id, scope).all(|name| {
                session.login().user().selectors().any(|selector| match scope {
                    Scope::Pattern => selector.channels.allow_pattern(name),
                    _ => selector.channels.allow(name),
                })
            })
        })
    }

    fn review_wait(&mut self, waiter: &Arc<Waiter>) {
        let session = &self.connections[waiter.owner.token].session;
        let words: Vec<&[u8]> = waiter.words.iter().collect();
        let command = Command::of(waiter);
        let user = session.login().user();
        if let Err(error) = permission::enforce(
            self.shared,
            &session.client_info,
            user,
            (Source::Client, session.db),
            command,
            &words,
        ) {
            self.interrupt_wait(waiter, || {
                let mut reply = Reply::default();
                command_timer::rejected(Some(command), &error.text(command.name));
                error.write(command.name, &mut reply);
                reply.bytes
            });
        }
    }

    /// Closes a connection at once, unless it made the change and has yet to hear so.
    fn dismiss(&mut self, token: Token) {
        let connection = &mut self.connections[token];
        self.shared.subscriptions.part_with(connection.session.client_info.owner.id);
        if connection.session.awaits_every_core || matches!(connection.gate, Gate::WorkerBarrier) {
            connection.session.is_closing = true;
        } else {
            self.drop_connection(token);
        }
    }
}
