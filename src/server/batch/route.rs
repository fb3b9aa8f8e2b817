//! Parses one connection's requests into a batch, and sends each to the part where it will run.

use super::merge::{Action, Source};
use super::{Batch, Names, Op, Run};
use crate::base::log;
use crate::commands::table::{self, Combine, Command, DataHandler, Route};
use crate::commands::{Args, Client, Error, Outcome, Word};
use crate::keyspace::waiters::Owner;
use crate::keyspace::{Db, Key, ShardSet};
use crate::resp::Reply;
use std::ops::Range;

/// How many keys after its first a command has prefetched.
const MOST_KEYS_WARMED: usize = 4;

fn nothing(_: &mut Db<'_>, _: &Args<'_>, _: &mut Reply) -> Outcome {
    Ok(())
}

/// What came of routing a connection's requests.
pub struct Routed {
    pub last_command: Option<&'static Command>,
    /// Whether there is a run to answer.
    pub has_run: bool,
    pub is_barrier: bool,
}

struct Router<'a, 'c> {
    batch: &'a mut Batch,
    client: &'a mut Client<'c>,
    shards: usize,
    home: usize,
    /// Once a connection has a command in the section, its later ones must follow it there.
    is_gathering: bool,
    is_barrier: bool,
}

impl Batch {
    /// Routes the requests that were just loaded, until they run out or the connection must stop.
    /// `is_gathering` says whether the connection already has a command in this batch's section.
    pub fn route(
        &mut self,
        owner: Owner,
        client: &mut Client<'_>,
        names: &mut Names,
        is_gathering: &mut bool,
    ) -> Routed {
        let longest_bulk = client.config.proto_max_bulk_len;
        let (shards, home) = (self.parts.len(), owner.core);
        let mut router = Router {
            batch: self,
            client,
            shards,
            home,
            is_gathering: *is_gathering,
            is_barrier: false,
        };
        let (mut commands, mut last_command) = (0, None);
        while !router.is_barrier && !router.client.session.is_closing {
            match router.batch.common.requests.next(longest_bulk) {
                Ok(Some(words)) => last_command = router.route(words, names),
                Ok(None) => break,
                Err(error) => {
                    router.reply_now(|reply| reply.error(&error.text()));
                    router.client.session.is_closing = true;
                }
            }
            commands += 1;
        }
        let is_barrier = router.is_barrier;
        *is_gathering = router.is_gathering;
        if commands > 0 {
            self.common.runs.push(Run { owner, is_barrier, end_step: self.plan.end_run() });
        }
        self.commands += commands;
        Routed { last_command, has_run: commands > 0, is_barrier }
    }
}

impl Router<'_, '_> {
    #[inline(always)]
    fn words(&self, range: &Range<usize>) -> &[&[u8]] {
        self.batch.common.requests.words(range.clone())
    }

    #[inline(always)]
    fn route(&mut self, range: Range<usize>, names: &mut Names) -> Option<&'static Command> {
        let words = self.words(&range);
        let command = match names.find(words[0]) {
            Some(command) => command,
            None => self.resolve(&range)?,
        };
        let words = self.words(&range);
        match (command.run, command.route) {
            _ if !command.accepts(words.len()) => self.fail(command.name, &Error::Arity),
            (table::Run::Data(handler), Route::FirstKey) if !self.is_gathering => {
                let key = Key::new(words[1]);
                let (hash, shard) = (key.hash, key.shard(self.shards));
                self.push(shard, self.op(command, handler, range, hash, shard), Some(Action::Copy));
                self.is_barrier = command.may_block();
            }
            _ => self.route_otherwise(command, range),
        }
        Some(command)
    }

    #[inline(never)]
    fn resolve(&mut self, range: &Range<usize>) -> Option<&'static Command> {
        let words = self.words(range);
        // A web page can make a browser post to this port, with commands in the request's body.
        if words[0].is("post") || words[0].is("host:") {
            log::warning(format_args!("Closed a connection that sent an HTTP request"));
            self.client.session.is_closing = true;
            return None;
        }
        table::resolve(words).map_err(|error| self.fail("", &error)).ok()
    }

    #[inline(never)]
    fn route_otherwise(&mut self, command: &'static Command, range: Range<usize>) {
        match (command.run, command.route) {
            (table::Run::Container, _) => self.fail(command.name, &Error::Arity),
            (table::Run::Client(handler), _) => {
                let (words, reply) =
                    (self.batch.common.requests.words(range), &mut self.batch.local.reply);
                reply.resp3 = self.client.session.resp3;
                let start = reply.mark();
                match handler(self.client, &Args::new(words), reply) {
                    Ok(()) => self.reply_now(|_| {}),
                    Err(error) => {
                        reply.rewind(start);
                        self.fail(command.name, &error);
                    }
                }
            }
            (table::Run::Server(_), _) => {
                let op = Op { needs_client: true, ..self.whole(command, nothing, range) };
                self.gather(op, ShardSet::all(self.shards));
                self.is_barrier = true;
            }
            (table::Run::Data(_), Route::Split { step, each, combine }) if !self.is_gathering => {
                self.split(command, range, step, each, combine);
            }
            (table::Run::Data(handler), route) => {
                let is_everywhere = match route {
                    Route::Everywhere => true,
                    Route::EverywhereIf(test) => test(self.words(&range)),
                    _ => false,
                };
                self.route_by_keys(command, handler, range, is_everywhere);
                self.is_barrier = command.may_block();
            }
        }
    }

    fn route_by_keys(
        &mut self,
        command: &'static Command,
        handler: DataHandler,
        range: Range<usize>,
        is_everywhere: bool,
    ) {
        let mut shards =
            if is_everywhere { ShardSet::all(self.shards) } else { ShardSet::default() };
        let mut op = self.whole(command, handler, range.clone());
        let mut others = arrayvec::ArrayVec::<_, MOST_KEYS_WARMED>::new();
        let words = self.words(&range);
        let args = Args::hashed(words, op.hash);
        command.for_each_key(words, |position| {
            let key = args.key(position);
            let shard = key.shard(self.shards);
            shards.insert(shard);
            if position == 1 {
                op.shard = shard as u8
            } else {
                _ = others.try_push((key.hash, shard))
            }
        });
        let first = shards.iter().next().unwrap_or(self.home);
        shards.insert(first);
        let is_gathered = self.is_gathering || shards.len() > 1;
        // An operation that does nothing still has its key prefetched.
        for (hash, shard) in others {
            let warm = self.op(command, nothing, range.start..range.start + 1, hash, shard);
            if is_gathered {
                self.batch.section.ops.push(warm)
            } else {
                self.push(shard, warm, None)
            }
        }
        if is_gathered { self.gather(op, shards) } else { self.push(first, op, Some(Action::Copy)) }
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
            return self.fail(command.name, &Error::Arity);
        }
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
            needs_client: false,
        }
    }

    fn whole(&self, command: &'static Command, handler: DataHandler, range: Range<usize>) -> Op {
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

    fn gather(&mut self, op: Op, shards: ShardSet) {
        let Batch { section, reserved, plan, op_count, .. } = self.batch;
        plan.push(Action::Copy, plan.section(), section.ops.len());
        section.has_prefetchers |= op.command.prefetcher.is_some();
        section.ops.push(op);
        reserved.add_all(shards);
        *op_count += 1;
        self.is_gathering = true;
    }

    #[inline]
    fn reply_now(&mut self, write: impl FnOnce(&mut Reply)) {
        let Batch { local, plan, .. } = self.batch;
        write(&mut local.reply);
        plan.push(Action::Copy, plan.local(), local.ends.len());
        local.ends.push(local.reply.bytes.len());
    }

    #[cold]
    fn fail(&mut self, command: &str, error: &Error) {
        self.batch.section.effects.tally.errors += 1;
        self.reply_now(|reply| error.write(command, reply));
    }
}
