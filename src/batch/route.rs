//! Parses one connection's requests into a batch, and sends each to the part where it will run.

use super::merge::{Action, Source};
use super::timing::Split;
use super::{Batch, CallMode, NO_COMMAND, Names, Op, Run, nothing};
use crate::acl::User;
use crate::engine::Host;
use crate::engine::admission;
use crate::engine::command_timer;
use crate::engine::mode::Mode;
use crate::engine::restrictions::Restrictions;
use crate::engine::session::Replies;
use crate::engine::table::Property;
use crate::engine::table::{self, Combine, Command, DataHandler, Route};
use crate::engine::{Args, Client, Error, Outcome, Word};
use arrayvec::ArrayVec;
use minium_base::log;
use minium_base::resp::{ProtocolError, Reply};
use minium_keyspace::{Key, ShardSet, eviction};
use std::ops::Range;
use std::sync::Arc;

/// How many keys after its first a command or a transaction has prefetched.
const MAX_KEYS_WARMED: usize = 8;

/// What came of routing a connection's requests.
pub struct Routed {
    pub last_command: Option<&'static Command>,
    /// Whether there is a run to answer.
    pub has_run: bool,
    pub is_barrier: bool,
}

pub(super) struct Router<'a, 'c> {
    pub batch: &'a mut Batch,
    pub client: &'a mut Client<'c>,
    pub mode: &'a Mode,
    pub restrictions: Restrictions,
    pub shards: usize,
    pub home: usize,
    /// Of the command being routed.
    pub call_mode: CallMode,
    /// Once a connection has a command in the section, its later ones must follow it there.
    pub is_gathering: bool,
    pub is_barrier: bool,
    pub is_held_back: bool,
    /// Parsing the run again would do no harm.
    pub is_repeatable: bool,
    pub has_changed_session: bool,
    /// Something has happened that the fast path does not look for.
    pub is_interrupted: bool,
    pub needs_client_info: bool,
    pub user: Option<Arc<User>>,
}

/// The shards that a command needs, and the keys to prefetch for it.
pub(super) struct Place {
    pub shards: ShardSet,
    shard_count: usize,
    /// The shard of the key that the operation itself prefetches.
    first: Option<usize>,
    others: ArrayVec<(u64, usize), MAX_KEYS_WARMED>,
}

impl Place {
    /// `is_own` if these are the operation's own words.
    #[inline]
    pub fn add(&mut self, host: &dyn Host, command: &Command, args: &Args<'_>, is_own: bool) {
        if command.holds_every_shard(host, args) {
            self.shards = ShardSet::all(self.shard_count);
        }
        command.for_each_key(args, |position| {
            let key = args.key(position);
            let shard = key.shard(self.shard_count);
            self.shards.insert(shard);
            if position == 1 && is_own {
                self.first = Some(shard)
            } else {
                _ = self.others.try_push((key.hash, shard))
            }
        });
    }
}

impl Batch {
    /// Routes the requests that were just loaded, until they run out or the connection must stop.
    /// `is_gathering` says whether the connection already has a command in this batch's section.
    pub fn route(
        &mut self,
        client: &mut Client<'_>,
        mode: &Mode,
        restrictions: Restrictions,
        names: &mut Names,
        is_gathering: &mut bool,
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
            home: owner.core,
            call_mode: CallMode::Plain,
            is_gathering: *is_gathering,
            is_barrier: false,
            is_held_back: false,
            is_repeatable: true,
            has_changed_session: false,
            is_interrupted: false,
            needs_client_info: false,
            user: None,
        };
        let (commands, last_command) = router.route_all(names);
        let Router { is_barrier, is_repeatable, needs_client_info, has_changed_session, .. } =
            router;
        *is_gathering = router.is_gathering;
        let user = router.user;
        if has_changed_session {
            client.session.update_profile();
        }
        if commands > 0 {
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
        }
        Routed { last_command, has_run: commands > 0, is_barrier }
    }
}

impl Router<'_, '_> {
    /// Returns how many requests it routed, and the last command among them.
    #[inline(always)]
    fn route_all(&mut self, names: &mut Names) -> (u64, Option<&'static Command>) {
        let longest_bulk = self.client.config.proto_max_bulk_len;
        let (mut commands, mut last_command) = (0, None);
        while self.may_go_on() {
            if !self.client.session.is_free() {
                let mut last_checked = last_command;
                commands += self.route_acl_checked(names, &mut last_checked);
                last_command = last_checked;
                if !self.client.session.is_free() {
                    break;
                }
                continue;
            }
            let is_plain = self.client.session.is_plain() && self.restrictions.is_empty();
            self.is_interrupted = false;
            while !self.is_interrupted {
                match self.batch.common.requests.next(longest_bulk) {
                    Ok(Some(words)) if is_plain => last_command = self.route(words, names),
                    Ok(Some(words)) => {
                        self.has_changed_session |= self.client.session.transaction.is_some();
                        last_command = self.route_under_reply_mode(words, names);
                        self.is_interrupted = true;
                    }
                    Ok(None) => return (commands, last_command),
                    Err(error) => self.end_on(&error),
                }
                commands += 1;
            }
        }
        (commands - u64::from(self.is_held_back), last_command)
    }

    #[inline(always)]
    pub fn may_go_on(&self) -> bool {
        !(self.is_barrier || self.is_held_back || self.client.session.is_closing)
    }

    #[cold]
    pub fn end_on(&mut self, error: &ProtocolError) {
        command_timer::rejected(None, &error.text());
        self.reply_now(|reply| reply.error(&error.text()));
        (self.client.session.is_closing, self.is_interrupted) = (true, true);
    }

    #[inline(always)]
    fn words(&self, range: &Range<usize>) -> &[&[u8]] {
        self.batch.common.requests.words(range.clone())
    }

    #[inline(always)]
    fn route(&mut self, range: Range<usize>, names: &mut Names) -> Option<&'static Command> {
        let command = self.find(&range, names)?;
        if command.accepts(range.len()) {
            self.dispatch(command, range);
        } else {
            self.refuse(Some(command), Error::Arity);
        }
        Some(command)
    }

    /// Refuses the request if it names no command.
    #[inline(always)]
    pub fn find(&mut self, range: &Range<usize>, names: &mut Names) -> Option<&'static Command> {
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

    /// Sends a command that has been admitted to where it runs.
    #[inline(always)]
    pub fn dispatch(&mut self, command: &'static Command, range: Range<usize>) {
        match (command.run, command.route) {
            (table::Run::Data(handler), Route::FirstKey)
                if !self.is_gathering && !command.may_block() =>
            {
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
            && eviction::is_full(self.client.config);
        match (command.run, command.route) {
            (table::Run::Data(_), Route::Split { step, each, combine })
                if !self.is_gathering && !self.client.config.cluster_enabled =>
            {
                return self.split(command, range, step, each, combine);
            }
            (table::Run::Data(handler), _) => {
                if command.may_block() && self.shards > 1 {
                    self.batch.blockers.push((command, range.clone()));
                }
                self.route_by_keys(self.whole(command, handler, range));
                self.is_barrier = command.may_block();
            }
            (table::Run::Client(handler), _) => self.run_here(command, range, handler),
            (table::Run::Container, _) => self.refuse(Some(command), Error::Arity),
            (table::Run::Hosted(_) | table::Run::Script(_), _) => self.route_hosted(command, range),
            (table::Run::Prepared(prepare), _) => self.route_job(command, prepare, range),
            (table::Run::Server(_), _) => self.route_to_server(command, range),
        }
        self.needs_client_info |=
            !matches!(command.run, table::Run::Data(_) | table::Run::Client(_));
        self.is_interrupted = true;
    }

    pub fn run_here(
        &mut self,
        command: &'static Command,
        range: Range<usize>,
        handler: impl FnOnce(&mut Client<'_>, &Args<'_>, &mut Reply) -> Outcome,
    ) {
        let (words, reply) = (self.batch.common.requests.words(range), &mut self.batch.local.reply);
        reply.resp3 = self.client.session.resp3;
        let start = reply.mark();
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
        }
        self.reply_now(|_| {});
    }

    pub fn place(&self) -> Place {
        Place {
            shards: ShardSet::default(),
            shard_count: self.shards,
            first: None,
            others: ArrayVec::new(),
        }
    }

    pub fn route_by_keys(&mut self, op: Op) {
        let mut place = self.place();
        let words = self.words(&(op.first_word as usize..op.end_word as usize));
        place.add(self.client.host, op.command, &Args::hashed(words, op.hash), true);
        self.send(op, place);
    }

    pub fn send(&mut self, mut op: Op, Place { mut shards, first, others, .. }: Place) {
        let only = shards.iter().next().unwrap_or(self.home);
        shards.insert(only);
        op.shard = first.unwrap_or(only) as u8;
        let is_gathered = self.is_gathering || shards.len() > 1;
        // An operation that does nothing still has its key prefetched.
        for (hash, shard) in others {
            let name = op.first_word as usize..op.first_word as usize + 1;
            let warm = Op {
                call_mode: CallMode::Plain,
                ..self.op(&NO_COMMAND, nothing, name, hash, shard)
            };
            if is_gathered {
                self.batch.section.ops.push(warm)
            } else {
                self.push(shard, warm, None)
            }
        }
        if is_gathered { self.gather(op, shards) } else { self.push(only, op, Some(Action::Copy)) }
    }

    fn split(
        &mut self,
        command: &'static Command,
        range: Range<usize>,
        step: usize,
        each: DataHandler,
        combine: Combine,
    ) {
        let keys = range.len() - 1;
        if !keys.is_multiple_of(step) {
            return self.fail(command, range, &Error::Arity);
        }
        let run = self.batch.common.runs.len();
        self.batch.splits.push(Split { command, words: range.clone(), keys: keys / step, run });
        let action = match combine {
            Combine::Array => {
                self.reply_now(|reply| reply.array(keys));
                Some(Action::Copy)
            }
            Combine::Count => Some(Action::Count),
            Combine::Ok => None,
        };
        // Each piece is given the word before its key too, so that its key is the second word.
        let mut before = range.start;
        while before + 1 < range.end {
            let words = before..before + 1 + step;
            let key = Key::new(self.words(&words)[1]);
            let (hash, shard) = (key.hash, key.shard(self.shards));
            self.push(shard, self.op(command, each, words, hash, shard), action);
            before += step;
        }
        match combine {
            Combine::Array => {}
            Combine::Count => self.batch.plan.push(Action::Total, 0, 0),
            Combine::Ok => self.reply_now(Reply::ok),
        }
    }

    #[inline(always)]
    fn op(
        &self,
        command: &'static Command,
        handler: DataHandler,
        words: Range<usize>,
        hash: u64,
        shard: usize,
    ) -> Op {
        Op {
            handler,
            command,
            hash,
            first_word: words.start as u32,
            end_word: words.end as u32,
            db: self.client.session.db as u16,
            run: self.batch.common.runs.len() as u16,
            shard: shard as u8,
            resp3: self.client.session.resp3,
            call_mode: self.call_mode,
        }
    }

    pub fn whole(
        &self,
        command: &'static Command,
        handler: DataHandler,
        range: Range<usize>,
    ) -> Op {
        let hash = self.words(&range).get(1).map_or(0, |word| Key::new(word).hash);
        self.op(command, handler, range, hash, self.home)
    }

    /// `action` is what to do with the operation's reply, if it makes one.
    #[inline(always)]
    fn push(&mut self, shard: usize, op: Op, action: Option<Action>) {
        self.batch.op_count += 1;
        let part = self.batch.part(shard);
        let index = part.ops.len();
        part.has_prefetchers |= op.command.prefetcher.is_some();
        part.ops.push(op);
        if let Some(action) = action {
            self.batch.plan.push(action, shard as Source, index);
        }
    }

    pub fn gather(&mut self, op: Op, shards: ShardSet) {
        let Batch { section, reserved, plan, op_count, .. } = self.batch;
        plan.push(Action::Copy, plan.section(), section.ops.len());
        section.has_prefetchers |= op.command.prefetcher.is_some();
        section.ops.push(op);
        reserved.add_all(shards);
        *op_count += 1;
        self.is_gathering = true;
    }

    #[inline]
    pub fn reply_now(&mut self, write: impl FnOnce(&mut Reply)) {
        let Batch { local, plan, .. } = self.batch;
        write(&mut local.reply);
        plan.push(Action::Copy, plan.local(), local.ends.len());
        local.ends.push(local.reply.bytes.len());
    }

    /// Fails a command that was never begun.
    #[cold]
    pub fn refuse(&mut self, command: Option<&'static Command>, error: Error) {
        let error = admission::refuse(self.client, command, error);
        let name = command.map_or("", |command| command.name);
        command_timer::rejected(command, &error.text(name));
        self.reply_now(|reply| error.write(name, reply));
        self.is_interrupted = true;
    }

    /// Fails a command that counts as having run, though it got no further than here.
    #[cold]
    pub fn fail(&mut self, command: &'static Command, range: Range<usize>, error: &Error) {
        let sender = (self.client.host.server_state(), self.client.session.client_info.owner.id);
        command_timer::record(command, 0, self.words(&range), sender);
        self.reply_now(|reply| error.report(command, reply));
    }
}
