//! The router's slower path, for a session that is not plain or a server under some restriction,
//! and for the commands that need more than their keys.

use super::route::Router;
use super::{CallMode, Names, Op, nothing};
use crate::engine::Args;
use crate::engine::admission;
use crate::engine::restrictions::Restrictions;
use crate::engine::stats::Counter;
use crate::engine::table::{Command, Preparer, Property, Run};
use crate::engine::transaction::Job;
use minium_base::resp::Reply;
use minium_keyspace::ShardSet;
use std::ops::Range;

impl Router<'_, '_> {
    #[inline(never)]
    pub(super) fn route_checked(
        &mut self,
        range: Range<usize>,
        names: &mut Names,
    ) -> Option<&'static Command> {
        let command = self.find(&range, names)?;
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
                session if session.is_no_touch => CallMode::Hosted,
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
        let session = &mut *self.client.session;
        if session.transaction.is_none()
            && !self.is_held_back
            && !command.has(Property::KeepsAsking)
        {
            self.is_barrier |= std::mem::take(&mut session.cluster_flags.is_asking);
        }
        Some(command)
    }

    fn queue(&mut self, command: &'static Command, range: Range<usize>) {
        let session = &mut *self.client.session;
        let transaction = session.transaction.as_mut().expect("MULTI came first");
        if !transaction.is_doomed {
            transaction.push(command, self.batch.common.requests.words(range));
        }
        if transaction.size() > self.client.config.client_query_buffer_limit {
            session.is_closing = true;
            let core = &self.client.host.server_state().cores[self.home];
            return core.add(Counter::QueryLimitDisconnections, 1);
        }
        self.reply_now(|reply| reply.raw(b"+QUEUED\r\n"));
    }

    /// Leaves the request just parsed, and those after it, in the connection's inbox.
    fn hold_back(&mut self) {
        self.batch.common.requests.unread();
        self.is_held_back = true;
    }

    /// Keeps other connections out of the batch, since their replies could not be sent while a
    /// script in it was busy. Fails, and holds the request back, if it is too late for that.
    fn claim_batch(&mut self) -> bool {
        let id = self.client.session.client_info.owner.id;
        let is_alone = self.batch.common.runs.iter().all(|run| run.owner.id == id);
        self.batch.is_closed = true;
        if !is_alone {
            self.hold_back();
        }
        is_alone
    }

    fn hosted_call_mode(&mut self) -> CallMode {
        self.batch.may_push = true;
        self.user = self.user.take().or_else(|| self.client.session.restricted_user());
        // Its own messages follow its replies, and must not follow those of its later commands.
        self.is_barrier |= self.client.session.is_subscribed;
        if self.call_mode == CallMode::Plain { CallMode::Hosted } else { self.call_mode }
    }

    pub(super) fn route_hosted(&mut self, command: &'static Command, range: Range<usize>) {
        if !matches!(command.run, Run::Script(_)) || self.claim_batch() {
            let call_mode = self.hosted_call_mode();
            self.route_by_keys(Op { call_mode, ..self.whole(command, nothing, range) });
            self.is_barrier |= command.may_block();
        }
    }

    pub(super) fn route_to_server(&mut self, command: &'static Command, range: Range<usize>) {
        if self.restrictions.is_busy() {
            let handler = command.while_busy.expect("admission has refused every other command");
            return self.run_here(command, range, handler);
        }
        let op = Op { call_mode: self.hosted_call_mode(), ..self.whole(command, nothing, range) };
        self.gather(op, ShardSet::all(self.shards));
        (self.is_barrier, self.batch.must_order) = (true, true);
    }

    pub(super) fn route_job(
        &mut self,
        command: &'static Command,
        prepare: Preparer,
        range: Range<usize>,
    ) {
        let transaction = self
            .client
            .session
            .transaction
            .as_ref()
            .filter(|_| command.has(Property::RunsTransaction));
        let has_script = transaction.is_some_and(|queued| queued.has_script);
        if has_script && !self.claim_batch() {
            return;
        }
        (self.is_repeatable, self.has_changed_session) = (false, true);
        let job =
            match prepare(self.client, &Args::new(self.batch.common.requests.words(range.clone())))
            {
                Ok(job) => job,
                Err(error) => {
                    self.show_monitors(command, range.clone());
                    return self.fail(command, range, &error);
                }
            };
        let op = Op { call_mode: self.hosted_call_mode(), ..self.whole(command, nothing, range) };
        let position = op.first_word;
        match &job {
            Job::Watch(watch) if self.restrictions.is_busy() => {
                // The script may be changing the keys.
                watch.set_broken();
                return self.reply_now(Reply::ok);
            }
            Job::Watch(_) => self.route_by_keys(op),
            Job::Exec(transaction, watch) => {
                let mut place = self.place();
                transaction.for_each(|command, words| {
                    place.add(self.client.host, command, &Args::new(words), false)
                });
                watch.iter().for_each(|watch| place.shards.add_all(watch.keys().shards));
                if job.needs_session() {
                    (self.is_gathering, self.is_barrier, self.batch.must_order) =
                        (true, true, true);
                }
                self.send(op, place);
            }
        }
        self.batch.common.jobs.push((position, job));
    }
}
