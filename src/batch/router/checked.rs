//! The router's checked path: access rules, transactions, CLIENT REPLY, CLIENT PAUSE, MONITOR, and
//! whatever else restricts a session or the server.

use super::Router;
use crate::batch::CallMode;
use crate::engine::name_cache::NameCache;
use crate::engine::restrictions::Restrictions;
use crate::engine::session::Replies;
use crate::engine::stats::Counter;
use crate::engine::table::{Command, Property, Run};
use crate::engine::{Client, admission, pause};
use crate::pubsub::Cause;
use std::ops::Range;

impl Router<'_, '_> {
    #[inline]
    pub(super) fn route_checked(
        &mut self,
        range: Range<usize>,
        names: &mut NameCache,
    ) -> Option<&'static Command> {
        match self.client.session.replies {
            Replies::On => self.check_and_dispatch(range, names),
            mode => self.route_silently(mode, range, names),
        }
    }

    #[cold]
    fn route_silently(
        &mut self,
        mode: Replies,
        range: Range<usize>,
        names: &mut NameCache,
    ) -> Option<&'static Command> {
        let mark = self.batch.plan.mark();
        let turns_on =
            |words: &[&[u8]]| words.get(2).is_some_and(|mode| mode.eq_ignore_ascii_case(b"on"));
        let may_turn_on = turns_on(self.batch.common.requests.words(range.clone()))
            && self.client.session.transaction.is_none();
        if mode == Replies::SkipNext {
            self.client.session.replies = Replies::On;
        }
        let command = self.check_and_dispatch(range.clone(), names);
        let is_sent = command.is_some_and(|command| {
            command.has(Property::AlwaysReplies)
                || command.has(Property::SetsReplyMode) && may_turn_on
        });
        if self.is_held_back {
            self.client.session.replies = mode;
        } else if !is_sent {
            self.batch.plan.drop_replies_since(mark);
            self.batch.common.silent.push(range);
            self.client.session.is_reply_dropped =
                self.is_barrier && command.is_some_and(Command::may_wait);
            // Its replies can no longer be had without the plan, nor can it be parsed again.
            self.batch.op_count += 1;
            self.is_repeatable = false;
        }
        command
    }

    #[inline(never)]
    fn check_and_dispatch(
        &mut self,
        range: Range<usize>,
        names: &mut NameCache,
    ) -> Option<&'static Command> {
        let is_filtered = self.restrictions.has(Restrictions::FILTERED);
        let range = if is_filtered { self.filter(range) } else { range };
        let command = self.find(&range, names)?;
        let large = self.may_be_large().then(|| range.clone());
        let words = self.batch.common.requests.words(range.clone());
        let was_in_transaction = self.client.session.transaction.is_some();
        self.is_repeatable &= !was_in_transaction && self.client.session.tracking.is_none();
        if let Err(error) =
            admission::check(self.client, self.mode, self.restrictions, command, words)
        {
            self.refuse(Some(command), error);
        } else if self.is_paused(command, words) {
            self.client.session.is_postponed = true;
            self.hold_back();
        } else if was_in_transaction && !command.has(Property::NotQueued) {
            self.queue(command, range);
        } else {
            self.call_mode = match &self.client.session {
                session if session.is_tracked() => CallMode::Tracked,
                session if session.is_no_touch || session.is_import_source => CallMode::Hosted,
                _ => CallMode::Plain,
            };
            self.needs_client_info |= self.call_mode != CallMode::Plain;
            self.dispatch(command, range.clone());
            if matches!(command.run, Run::Data(_) | Run::Client(_)) {
                self.show_monitors(command, range);
            }
            self.batch.must_order |= self.restrictions.has(Restrictions::MONITORED);
            self.call_mode = CallMode::Plain;
            if !self.is_held_back {
                self.client.session.note_done(command);
            }
            // A listener's pushes must change protocol just where its replies do.
            self.is_barrier |=
                self.client.session.is_listening() && command.has(Property::ChoosesProtocol);
        }
        if let Some(range) = large.filter(|_| !self.is_held_back) {
            let Client { host, config, session } = &*self.client;
            host.server_state().offer_request(config, self.words(&range), &session.client_info);
        }
        let session = &mut *self.client.session;
        if session.transaction.is_none()
            && !self.is_held_back
            && !command.has(Property::KeepsAsking)
        {
            self.is_barrier |= std::mem::take(&mut session.cluster_flags.is_asking);
        }
        Some(command)
    }

    /// Lets modules rewrite a request, and returns where its words now are.
    #[cold]
    fn filter(&mut self, range: Range<usize>) -> Range<usize> {
        let client = self.client.session.client_info.owner.id;
        let filtered = minium_modules::filter(self.words(&range), client);
        filtered.map_or(range, |words| self.batch.common.requests.add_words(&words))
    }

    fn queue(&mut self, command: &'static Command, range: Range<usize>) {
        let session = &mut *self.client.session;
        let transaction = session.transaction.as_mut().expect("MULTI came first");
        if !transaction.is_doomed {
            transaction.push(command, self.batch.common.requests.words(range.clone()));
        }
        if transaction.size() > self.client.config.client_query_buffer_limit {
            session.is_closing = true;
            let core = &self.client.host.server_state().cores[0];
            return core.add(Counter::QueryLimitDisconnections, 1);
        }
        // A queued WAIT must find the end of the writes before it, which is noted as they are answered.
        self.is_barrier |= command.start_wait.is_some() || self.counts_acks(command, &range);
        self.reply_now(|reply| reply.raw(b"+QUEUED\r\n"));
    }

    #[inline]
    fn is_paused(&self, command: &Command, words: &[&[u8]]) -> bool {
        // The worker's own snapshot of the mode may be from before the pause.
        self.restrictions.has(Restrictions::PAUSED)
            && pause::holds_back(
                self.client.host,
                &self.client.host.server_state().mode(),
                self.client.session,
                command,
                words,
            )
    }

    /// For a command that has just been routed, and that no `Caller` will show.
    #[inline]
    pub(super) fn show_monitors(&mut self, command: &Command, range: Range<usize>) {
        if !self.restrictions.has(Restrictions::MONITORED) || self.restrictions.is_busy() {
            return;
        }
        let (session, pushes) = (&*self.client.session, &mut self.batch.section.pushes);
        let cause = Cause {
            is_in_section: self.is_gathering,
            position: range.start as u32,
            client: session.client_info.owner.id,
        };
        let own_cause = std::mem::replace(&mut pushes.cause, cause);
        let (words, place) =
            (self.batch.common.requests.words(range), (session.db, Some(&*session.client_info)));
        self.client.host.server_state().show_monitors(command, words, place, pushes);
        pushes.cause = own_cause;
    }
}
