//! The router's path for a connection that has yet to log in, or whose user may not do everything.

use super::Names;
use super::route::Router;
use crate::engine::Command;
use minium_base::resp::check_unauthenticated;
use std::ops::Range;

impl Router<'_, '_> {
    /// Like `route_all`, until the connection becomes free of the access rules.
    #[inline(never)]
    pub(super) fn route_acl_checked(
        &mut self,
        names: &mut Names,
        last_command: &mut Option<&'static Command>,
    ) -> u64 {
        let (longest_bulk, mut commands) = (self.client.config.proto_max_bulk_len, 0);
        while self.may_go_on() && !self.client.session.is_free() {
            let is_out = self.client.session.must_authenticate();
            if is_out
                && let Err(error) = check_unauthenticated(self.batch.common.requests.unparsed())
            {
                self.end_on(&error);
                return commands + 1;
            }
            let is_plain =
                !is_out && self.client.session.is_plain() && self.restrictions.is_empty();
            self.is_interrupted = false;
            while !self.is_interrupted {
                match self.batch.common.requests.next(longest_bulk) {
                    Ok(Some(words))
                        if is_plain && let Some(command) = self.plainly_allowed(&words, names) =>
                    {
                        *last_command = Some(command);
                        self.dispatch(command, words);
                    }
                    Ok(Some(words)) => {
                        self.has_changed_session |= self.client.session.transaction.is_some();
                        *last_command = self.route_under_reply_mode(words, names);
                        self.is_interrupted = true;
                    }
                    Ok(None) => return commands,
                    Err(error) => self.end_on(&error),
                }
                commands += 1;
            }
            // A stranger gets one reply at a time, so that a few bytes cannot ask for many.
            self.is_barrier |= self.client.session.is_unauthenticated && !self.is_held_back;
        }
        commands
    }

    #[inline(always)]
    fn plainly_allowed(&self, range: &Range<usize>, names: &mut Names) -> Option<&'static Command> {
        let words @ [name, key, ..] = self.batch.common.requests.words(range.clone()) else {
            return None;
        };
        let (command, simple) = names.find_simple(name)?;
        let user = self.client.session.login().user();
        (command.accepts(words.len()) && user.plainly_may(simple.number.into(), key, simple.access))
            .then_some(command)
    }
}
