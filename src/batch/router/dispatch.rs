//! Sends an admitted command to where it runs, by the kind of its handler.

use super::Router;
use crate::batch::merge::Action;
use crate::batch::{CallMode, Op, nothing};
use crate::engine::session::Replies;
use crate::engine::table::{self, Command, Loaded, Preparer, Property, Route, Run, ScriptFn};
use crate::engine::transaction::Job;
use crate::engine::{Args, Client, Error, Outcome, command_timer, modules};
use minium_base::resp::Reply;
use minium_keyspace::Key;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;

impl Router<'_, '_> {
    #[inline(always)]
    pub(super) fn dispatch(&mut self, command: &'static Command, range: Range<usize>) {
        match (command.run, command.route) {
            (Run::Data(handler), Route::FirstKey) if !self.is_gathering && !command.may_block() => {
                let key = Key::new(self.words(&range)[1]);
                let (hash, shard) = (key.hash, key.shard(self.shards));
                self.push(shard, self.op(command, handler, range, hash, shard), Some(Action::Copy));
            }
            _ => self.dispatch_otherwise(command, range),
        }
    }

    #[inline(never)]
    fn dispatch_otherwise(&mut self, command: &'static Command, range: Range<usize>) {
        // A command that may be refused for want of memory stays whole, so that one place decides.
        self.is_gathering |= self.client.config.maxmemory > 0
            && matches!(command.route, Route::Split { .. })
            && command.needs_memory()
            && self.client.host.server_state().keyspace.memory_limit.is_full(self.client.config);
        match (command.run, command.route) {
            (Run::Data(_), Route::Split { step, each, combine })
                if !self.is_gathering && !self.client.config.cluster_enabled =>
            {
                return self.split(command, range, step, each, combine);
            }
            (Run::Data(_), Route::Summed(each)) if self.may_spare_groups() => {
                return self.sum_over_shards(command, range, each);
            }
            (Run::Data(handler), Route::ToShard(choose))
                if self.may_spare_groups()
                    && let Some(shard) =
                        choose(self.words(&range)).filter(|&it| it < self.shards) =>
            {
                let op = self.op(command, handler, range, 0, shard);
                return self.push(shard, op, Some(Action::Copy));
            }
            (Run::Data(handler), _) => {
                if command.may_block() && self.shards > 1 {
                    self.batch.blockers.push((command, range.clone()));
                }
                self.route_by_keys(self.whole(command, handler, range));
                self.is_barrier = command.may_block();
            }
            (Run::Client(_), _)
                if command.has(Property::ChangesUser)
                    && minium_modules::authentication::has_judges()
                    && !self.restrictions.is_busy() =>
            {
                self.needs_client_info = true;
                self.route_to_server(command, range)
            }
            (Run::Client(handler), _) => self.run_here(command, range, handler),
            (Run::Loaded(loaded), _) => self.route_loaded(command, loaded, range),
            (Run::Container, _) => self.refuse(Some(command), Error::Arity),
            (Run::Hosted(_) | Run::Script(_), _) => self.route_hosted(command, range),
            (Run::Prepared(prepare), _) => self.route_job(command, prepare, range),
            (Run::Server(_), _) => self.route_to_server(command, range),
        }
        self.needs_client_info |= !matches!(command.run, Run::Data(_) | Run::Client(_));
        self.is_interrupted = true;
    }

    /// Whether a command on a whole database can do better than to hold every shard.
    fn may_spare_groups(&self) -> bool {
        !self.is_gathering && self.batch.grouping.count() > 1
    }

    fn run_here(
        &mut self,
        command: &'static Command,
        range: Range<usize>,
        handler: impl FnOnce(&mut Client<'_>, &Args<'_>, &mut Reply) -> Outcome,
    ) {
        let (words, reply) = (self.batch.common.requests.words(range), &mut self.batch.local.reply);
        reply.resp3 = self.client.session.resp3;
        let (start, start_len) = (reply.mark(), reply.bytes.len());
        self.is_repeatable &= command.has(Property::Repeatable);
        self.has_changed_session |= command.has(Property::BeginsTransaction);
        // A run's scripts and transactions all have one user.
        self.is_barrier |= self.needs_client_info && command.has(Property::ChangesUser);
        let before = (self.client.session.is_no_touch, self.client.session.cluster_flags);
        let (outcome, nanos) =
            command_timer::time(|| handler(self.client, &Args::new(words), reply));
        // Those are properties of a whole run.
        self.is_barrier |=
            (self.client.session.is_no_touch, self.client.session.cluster_flags) != before;
        let sender = (self.client.host.server_state(), self.client.session.client_info.owner.id);
        command_timer::record(command, nanos, words, sender);
        if let Err(error) = outcome {
            reply.rewind(start);
            error.report(command, reply);
        } else if self.client.session.replies != Replies::On && command.has(Property::SetsReplyMode)
        {
            reply.rewind(start);
        } else if reply.bytes.len() - start_len >= self.client.config.large_reply() {
            sender.0.log_large_reply(words, reply.bytes.len() - start_len, sender.1);
        }
        self.reply_now(|_| {});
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

    /// Before a command is placed.
    #[inline]
    fn note_functions(&mut self, command: &Command) {
        self.batch.changes_functions |= command.has(Property::ChangesFunctions);
        if command.has(Property::CallsFunction) && self.batch.functions_seen.is_none() {
            let done = self.client.host.server_state().scripting.changes_done.load(SeqCst);
            // A primary's stream may change them at any time, and is not counted.
            self.batch.functions_seen = Some(if self.mode.is_replica() { u64::MAX } else { done });
        }
    }

    fn hosted_call_mode(&mut self) -> CallMode {
        self.batch.may_push = true;
        self.user = self.user.take().or_else(|| self.client.session.restricted_user());
        // Its own messages follow its replies, and must not follow those of its later commands.
        self.is_barrier |= self.client.session.is_subscribed;
        if self.call_mode == CallMode::Plain { CallMode::Hosted } else { self.call_mode }
    }

    /// Whether it is a script that needs the end of the connection's writes, which is noted as they are answered.
    #[inline]
    pub(super) fn counts_acks(&self, command: &Command, range: &Range<usize>) -> bool {
        let host = self.client.host;
        command.may_count_acks.is_some_and(|test| {
            host.server_state().replication.is_ordering() && test(host, self.words(range))
        })
    }

    fn route_hosted(&mut self, command: &'static Command, range: Range<usize>) {
        if self.batch.op_count != self.idle_op_count && self.counts_acks(command, &range) {
            self.is_barrier = true;
            return self.hold_back();
        }
        // A closed batch with no run yet is this connection's already.
        let is_claimed = self.batch.is_closed && self.batch.common.runs.is_empty();
        let may_loop = |test: ScriptFn<bool>| test(self.client.host, self.words(&range));
        if is_claimed || !command.may_loop.is_some_and(may_loop) || self.claim_batch() {
            self.note_functions(command);
            let call_mode = self.hosted_call_mode();
            self.route_by_keys(Op { call_mode, ..self.whole(command, nothing, range) });
            self.is_barrier |= command.may_wait() || command.has(Property::ChangesCommands);
        }
    }

    /// Any such command may block, so it ends its connection's run. Only more of its kind may follow
    /// it there, since those can be handed back unrun.
    #[inline(never)]
    fn route_loaded(
        &mut self,
        mut command: &'static Command,
        loaded: &'static Loaded,
        mut range: Range<usize>,
    ) {
        if self.restrictions.is_busy() {
            return self.run_here(command, range, |client, args, reply| {
                modules::run_while_busy(client, command, loaded, args, reply)
            });
        }
        let (call_mode, may_wait) = (self.hosted_call_mode(), command.may_wait());
        let Client { session, config, .. } = &*self.client;
        let (longest_bulk, is_limited) = (config.proto_max_bulk_len, config.maxmemory > 0);
        let may_go_on = may_wait
            && session.is_plain()
            && session.is_free()
            && self.restrictions.is_empty()
            && !(config.cluster_enabled || self.may_be_large());
        self.is_barrier |= may_wait;
        loop {
            self.route_by_keys(Op { call_mode, ..self.whole(command, nothing, range.clone()) });
            let next = may_go_on.then(|| self.batch.common.requests.next(longest_bulk));
            let Some(Ok(Some(next))) = next else { return };
            let words = self.words(&next);
            let is_same = words[0] == self.words(&range)[0] && !command.name.contains('|');
            let found = if is_same { Some(command) } else { table::loaded::find(words[0]) };
            // A refusal would be sent before the reply that it must follow.
            match found
                .filter(|it| it.loaded().is_some() && it.may_wait() && it.subcommands.is_empty())
            {
                Some(it) if it.accepts(words.len()) && !(is_limited && it.needs_memory()) => {
                    (command, range) = (it, next)
                }
                _ => return self.batch.common.requests.unread(),
            }
        }
    }

    fn route_to_server(&mut self, command: &'static Command, range: Range<usize>) {
        if self.restrictions.is_busy() {
            let handler = command.while_busy.expect("admission has refused every other command");
            return self.run_here(command, range, handler);
        }
        self.note_functions(command);
        let op = Op { call_mode: self.hosted_call_mode(), ..self.whole(command, nothing, range) };
        self.gather(op, self.batch.grouping.all());
        (self.is_barrier, self.batch.must_order) = (true, true);
    }

    fn route_job(&mut self, command: &'static Command, prepare: Preparer, range: Range<usize>) {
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
                let mut footprint = self.new_footprint();
                transaction.for_each(|command, words| {
                    self.note_functions(command);
                    footprint.add(self.client.host, command, &Args::new(words), false)
                });
                watch.iter().for_each(|watch| footprint.placement.add_shards(watch.keys().shards));
                if job.needs_session() {
                    (self.is_gathering, self.is_barrier, self.batch.must_order) =
                        (true, true, true);
                }
                self.send(op, &footprint);
            }
        }
        self.batch.common.jobs.push((position, job));
    }
}
