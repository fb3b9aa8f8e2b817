//! What CLIENT REPLY, CLIENT PAUSE and MONITOR add to the router's slower path.

use super::Names;
use super::route::Router;
use crate::engine::restrictions::Restrictions;
use crate::engine::session::Replies;
use crate::engine::table::Property;
use crate::engine::{Command, pause};
use crate::pubsub::Cause;
use std::ops::Range;

impl Router<'_, '_> {
    #[inline]
    pub(super) fn route_under_reply_mode(
        &mut self,
        range: Range<usize>,
        names: &mut Names,
    ) -> Option<&'static Command> {
        match self.client.session.replies {
            Replies::On => self.route_checked(range, names),
            mode => self.route_silently(mode, range, names),
        }
    }

    #[cold]
    fn route_silently(
        &mut self,
        mode: Replies,
        range: Range<usize>,
        names: &mut Names,
    ) -> Option<&'static Command> {
        let mark = self.batch.plan.mark();
        let turns_on =
            |words: &[&[u8]]| words.get(2).is_some_and(|mode| mode.eq_ignore_ascii_case(b"on"));
        let may_turn_on = turns_on(self.batch.common.requests.words(range.clone()))
            && self.client.session.transaction.is_none();
        if mode == Replies::SkipNext {
            self.client.session.replies = Replies::On;
        }
        let command = self.route_checked(range, names);
        let is_sent = command.is_some_and(|command| {
            command.has(Property::AlwaysReplies)
                || command.has(Property::SetsReplyMode) && may_turn_on
        });
        if self.is_held_back {
            self.client.session.replies = mode;
        } else if !is_sent {
            self.batch.plan.drop_replies_since(mark);
            self.client.session.is_reply_dropped =
                self.is_barrier && command.is_some_and(Command::may_block);
            // Its replies can no longer be had without the plan, nor can it be parsed again.
            self.batch.op_count += 1;
            self.is_repeatable = false;
        }
        command
    }

    #[inline]
    pub(super) fn is_paused(&self, command: &Command, words: &[&[u8]]) -> bool {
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
