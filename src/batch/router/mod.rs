//! Parses one connection's requests into a batch, and sends each to the part where it will run.
//!
//! One loop serves two paths. A plain session on an unrestricted server takes the fast one, which
//! looks a command up and dispatches it. So do its reads on a replica. Every other request takes the one in `checked`.

mod checked;
mod dispatch;
mod ops;

use super::merge::Action;
use super::{Batch, CallMode, Run};
use crate::acl::User;
use crate::engine::mode::Mode;
use crate::engine::name_cache::NameCache;
use crate::engine::restrictions::Restrictions;
use crate::engine::table::{self, Command};
use crate::engine::{Client, Error, Word, admission, command_timer};
use minium_base::log;
use minium_base::resp::{ProtocolError, Reply, check_unauthenticated};
use std::ops::Range;
use std::sync::Arc;

/// What came of routing a connection's requests.
pub struct Routed {
    pub last_command: Option<&'static Command>,
    /// Whether there is a run to answer.
    pub has_run: bool,
    pub is_barrier: bool,
}

#[derive(Clone, Copy, Default)]
struct Progress {
    requests: u64,
    last_command: Option<&'static Command>,
}

struct Router<'a, 'c> {
    batch: &'a mut Batch,
    client: &'a mut Client<'c>,
    mode: &'a Mode,
    restrictions: Restrictions,
    shards: usize,
    /// The shard on which a command without keys runs.
    home: usize,
    /// Of the command being routed.
    call_mode: CallMode,
    /// Once a connection has a command in the section, its later ones must follow it there.
    is_gathering: bool,
    /// The batch's count of operations, if and for as long as the connection has none unanswered.
    idle_op_count: usize,
    is_barrier: bool,
    is_held_back: bool,
    /// Parsing the run again would do no harm.
    is_repeatable: bool,
    has_changed_session: bool,
    /// Something has happened that the fast path does not look for.
    is_interrupted: bool,
    needs_client_info: bool,
    user: Option<Arc<User>>,
}

impl Batch {
    /// Routes the requests that were just loaded, until they run out or the connection must stop.
    /// `is_gathering` says whether the connection already has a command in this batch's section,
    /// and `has_runs` whether it has any that are unanswered.
    pub fn route(
        &mut self,
        client: &mut Client<'_>,
        mode: &Mode,
        restrictions: Restrictions,
        names: &mut NameCache,
        home: usize,
        (is_gathering, has_runs): (&mut bool, bool),
    ) -> Routed {
        let (owner, is_listening) =
            (client.session.client_info.owner, client.session.is_listening());
        let (is_no_touch, cluster_flags) =
            (client.session.is_no_touch, client.session.cluster_flags);
        let (shards, ops_before, local_start) =
            (self.parts.len(), self.op_count, self.local.reply.bytes.len());
        let mut router = Router {
            batch: self,
            client,
            mode,
            restrictions,
            shards,
            home,
            call_mode: CallMode::Plain,
            is_gathering: *is_gathering,
            idle_op_count: if has_runs { usize::MAX } else { ops_before },
            is_barrier: false,
            is_held_back: false,
            is_repeatable: true,
            has_changed_session: false,
            is_interrupted: false,
            needs_client_info: false,
            user: None,
        };
        let Progress { requests, last_command } = router.route_all(names);
        let Router { is_barrier, is_repeatable, needs_client_info, has_changed_session, .. } =
            router;
        *is_gathering = router.is_gathering;
        let user = router.user;
        if has_changed_session {
            client.session.update_profile();
        }
        // A barrier before the first request makes a run with nothing in it.
        let has_run = requests > 0 || is_barrier;
        if has_run {
            self.common.requests.end_run();
            self.common.runs.push(Run {
                owner,
                client_info: needs_client_info.then(|| Arc::clone(&client.session.client_info)),
                user,
                is_barrier,
                is_listening,
                is_no_touch,
                cluster_flags,
                is_repeatable: is_repeatable && !client.session.is_closing,
                has_ops: self.op_count > ops_before,
                local_bytes: local_start..self.local.reply.bytes.len(),
                end_step: self.plan.end_run(),
            });
            self.must_order |= is_listening;
            self.common.has_listener |= is_listening;
        }
        Routed { last_command, has_run, is_barrier }
    }
}

impl Router<'_, '_> {
    /// Routes requests until they run out or the connection must stop.
    #[inline(always)]
    fn route_all(&mut self, names: &mut NameCache) -> Progress {
        let mut progress = Progress::default();
        while self.route_while::<false>(names, &mut progress) {
            // The copy lets the loop above keep its own in registers.
            let mut copy = progress;
            let may_go_on = self.route_acl_checked(names, &mut copy);
            progress = copy;
            if !may_go_on {
                break;
            }
        }
        progress
    }

    #[inline(never)]
    fn route_acl_checked(&mut self, names: &mut NameCache, progress: &mut Progress) -> bool {
        self.route_while::<true>(names, progress)
    }

    /// The loop. With `CHECKS_ACL` it is for a connection that has yet to log in, or whose user may
    /// not do everything. Returns true if it stopped because the connection needs the other kind.
    #[inline(always)]
    fn route_while<const CHECKS_ACL: bool>(
        &mut self,
        names: &mut NameCache,
        progress: &mut Progress,
    ) -> bool {
        let longest_bulk = self.client.config.proto_max_bulk_len;
        while !(self.is_barrier || self.is_held_back || self.client.session.is_closing) {
            if self.client.session.is_free() == CHECKS_ACL {
                return true;
            }
            let must_log_in = CHECKS_ACL && self.client.session.must_authenticate();
            if must_log_in
                && let Err(error) = check_unauthenticated(self.batch.common.requests.unparsed())
            {
                self.end_on(&error);
                progress.requests += 1;
                return false;
            }
            let may_read = !must_log_in
                && self.client.session.is_plain()
                && self.restrictions.allow_reads()
                && !self.may_be_large();
            let is_plain = may_read && self.restrictions.is_empty();
            self.is_interrupted = false;
            while !self.is_interrupted {
                match self.batch.common.requests.next(longest_bulk) {
                    Ok(Some(words)) if is_plain && !CHECKS_ACL => {
                        progress.last_command = self.route_fast(words, names)
                    }
                    Ok(Some(words))
                        if may_read
                            && let Some(command) =
                                self.plainly_allowed::<CHECKS_ACL>(&words, names)
                            && (is_plain || command.is_read_only()) =>
                    {
                        progress.last_command = Some(command);
                        self.dispatch(command, words);
                    }
                    Ok(Some(words)) => {
                        self.has_changed_session |= self.client.session.transaction.is_some();
                        progress.last_command = self.route_checked(words, names);
                        self.is_interrupted = true;
                    }
                    Ok(None) => return false,
                    Err(error) => self.end_on(&error),
                }
                progress.requests += 1;
            }
            // Until it logs in it gets one reply at a time, so that a few bytes cannot ask for many.
            self.is_barrier |=
                CHECKS_ACL && self.client.session.is_unauthenticated && !self.is_held_back;
        }
        progress.requests -= u64::from(self.is_held_back);
        false
    }

    /// Whether COMMANDLOG may want one of the requests at hand.
    #[inline(always)]
    fn may_be_large(&self) -> bool {
        self.batch.common.requests.loaded() >= self.client.config.large_request()
    }

    #[cold]
    fn end_on(&mut self, error: &ProtocolError) {
        command_timer::rejected(None, &error.text());
        self.reply_now(|reply| reply.error(&error.text()));
        (self.client.session.is_closing, self.is_interrupted) = (true, true);
    }

    #[inline(always)]
    fn words(&self, range: &Range<usize>) -> &[&[u8]] {
        self.batch.common.requests.words(range.clone())
    }

    #[inline(always)]
    fn route_fast(
        &mut self,
        range: Range<usize>,
        names: &mut NameCache,
    ) -> Option<&'static Command> {
        let command = self.find(&range, names)?;
        if command.accepts(range.len()) {
            self.dispatch(command, range);
        } else {
            self.refuse(Some(command), Error::Arity);
        }
        Some(command)
    }

    /// The command, if a quick look at the access rules is enough to allow it.
    #[inline(always)]
    fn plainly_allowed<const CHECKS_ACL: bool>(
        &self,
        range: &Range<usize>,
        names: &mut NameCache,
    ) -> Option<&'static Command> {
        let words @ [name, key, ..] = self.batch.common.requests.words(range.clone()) else {
            return None;
        };
        if !CHECKS_ACL {
            return names.find(name).filter(|command| command.accepts(words.len()));
        }
        let (command, simple) = names.find_simple(name)?;
        let user = self.client.session.login().user();
        (command.accepts(words.len()) && user.plainly_may(simple.number.into(), key, simple.access))
            .then_some(command)
    }

    /// Refuses the request if it names no command.
    #[inline(always)]
    fn find(&mut self, range: &Range<usize>, names: &mut NameCache) -> Option<&'static Command> {
        names.find(self.words(range)[0]).or_else(|| self.resolve(range))
    }

    #[inline(never)]
    fn resolve(&mut self, range: &Range<usize>) -> Option<&'static Command> {
        let words = self.words(range);
        // A web page can make a browser post to this port, with commands in the request's body.
        if words[0].is("post") || words[0].is("host:") {
            log::warning(format_args!("Closed a connection that sent an HTTP request"));
            (self.client.session.is_closing, self.is_interrupted) = (true, true);
            return None;
        }
        table::resolve(words).map_err(|error| self.refuse(None, error)).ok()
    }

    #[inline]
    fn reply_now(&mut self, write: impl FnOnce(&mut Reply)) {
        let Batch { local, plan, .. } = self.batch;
        write(&mut local.reply);
        plan.push(Action::Copy, plan.local(), local.ends.len());
        local.ends.push(local.reply.bytes.len());
    }

    /// Fails a command that was never begun.
    #[cold]
    fn refuse(&mut self, command: Option<&'static Command>, error: Error) {
        let error = admission::refuse(self.client, command, error);
        let name = command.map_or("", |command| command.name);
        command_timer::rejected(command, &error.text(name));
        self.reply_now(|reply| error.write(name, reply));
        self.is_interrupted = true;
    }

    /// Fails a command that counts as having run, though it got no further than here.
    #[cold]
    fn fail(&mut self, command: &'static Command, range: Range<usize>, error: &Error) {
        let sender = (self.client.host.server_state(), self.client.session.client_info.owner.id);
        command_timer::record(command, 0, self.words(&range), sender);
        self.reply_now(|reply| error.report(command, reply));
    }

    /// Leaves the request just parsed, and those after it, in the connection's inbox.
    fn hold_back(&mut self) {
        self.batch.common.requests.unread();
        self.is_held_back = true;
    }
}
