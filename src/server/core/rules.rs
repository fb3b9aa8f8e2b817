//! Brings a change of access rules to a core's connections, and holds back the reply to the change
//! until every core has done so.
//!
//! A request is checked when it is parsed, which may be some time before it runs. A core therefore
//! answers the roll call only when all that it parsed under the old rules has been answered.

use super::Core;
use super::connection::Gate;
use crate::commands::acl::permission::{self, Source};
use crate::commands::stats::meter;
use crate::commands::table;
use crate::keyspace::waiters::{Owner, Waiter};
use crate::net::Token;
use crate::pubsub::Scope;
use crate::resp::Reply;
use crate::server::shared::Message;
use std::sync::Arc;

/// What a core must do once the batches that it has begun are answered.
pub enum Errand {
    /// Ends the subscriptions and waits that the rules no longer allow.
    Review,
    /// The last core to let go of this releases the connection.
    AnswerRollCall(Arc<Owner>),
}

impl Core<'_> {
    pub(super) fn follow_new_rules(&mut self) {
        for token in self.connections.tokens() {
            let session = &mut self.connections[token].session;
            if session.login().user().is_outdated() && !session.is_closing {
                match session.login().renewed(&self.shared.entrance.users) {
                    Some(login) => session.set_login(login),
                    None => self.dismiss(token),
                }
            }
        }
        self.add_errand(Errand::Review);
    }

    /// The connection has just been given replies, which now stay in its buffer for a while.
    #[cold]
    pub(super) fn begin_roll_call(&mut self, token: Token) {
        let connection = &mut self.connections[token];
        (connection.gate, connection.session.awaits_every_core) = (Gate::RollCall, false);
        self.driver.set_corked(token, true);
        let cores = self.shared.desks.len();
        let calls = std::iter::repeat_n(Arc::new(connection.session.card.owner), cores);
        calls.enumerate().for_each(|(core, call)| self.shared.post(core, Message::RollCall(call)));
    }

    pub(super) fn end_roll_call(&mut self, token: Token) {
        if let gate @ Gate::RollCall = &mut self.connections[token].gate {
            *gate = Gate::Open;
            self.driver.set_corked(token, false);
            self.regulate(token);
        }
    }

    pub(super) fn add_errand(&mut self, errand: Errand) {
        let last_begun = self.batch_number - u64::from(self.filling.is_empty());
        self.errands.push_back((last_begun, errand));
        self.run_errands();
    }

    #[cold]
    pub(super) fn run_errands(&mut self) {
        let answered = self.postponed.answered_through;
        while let Some((_, errand)) = self.errands.pop_front_if(|(after, _)| *after <= answered) {
            match errand {
                Errand::Review => {
                    self.connections.tokens().into_iter().for_each(|it| self.review(it))
                }
                Errand::AnswerRollCall(call) => {
                    if let Some(owner) = Arc::into_inner(call) {
                        self.shared.post(owner.core, Message::RollCalled(owner));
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
            (&self.connections[token].session, self.shared.audience.channels());
        [Scope::Channel, Scope::Pattern, Scope::Sharded].into_iter().all(|scope| {
            channels.names_of(session.card.owner.id, scope).all(|name| {
                session.login().user().selectors().any(|selector| match scope {
                    Scope::Pattern => selector.channels.allow_pattern(name),
                    _ => selector.channels.allow(name),
                })
            })
        })
    }

    fn review_wait(&mut self, waiter: &Arc<Waiter>) {
        let session = &self.connections[waiter.owner.token].session;
        let words: Vec<&[u8]> = waiter.words.iter().map(Vec::as_slice).collect();
        let command = table::find(words[0]).expect("it was found before it blocked");
        let user = session.login().user();
        if let Err(error) =
            permission::enforce(self.shared, &session.card, user, Source::Client, command, &words)
        {
            self.interrupt_wait(waiter, || {
                let mut reply = Reply::default();
                meter::rejected(Some(command), &error.text(command.name));
                error.write(command.name, &mut reply);
                reply.bytes
            });
        }
    }

    /// Closes a connection at once, unless it made the change and has yet to hear so.
    fn dismiss(&mut self, token: Token) {
        let connection = &mut self.connections[token];
        self.shared.audience.part_with(connection.session.card.owner.id);
        if connection.session.awaits_every_core || matches!(connection.gate, Gate::RollCall) {
            connection.session.is_closing = true;
        } else {
            self.drop_connection(token);
        }
    }
}
