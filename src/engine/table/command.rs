//! A command's entry in the table: every fact that dispatch, routing and COMMAND need, stated once.

use super::flags::{COMMAND_FLAGS, KEY_FLAGS, with_implied_categories};
use super::key_spec::{Begin, Find, KeySpec};
use crate::commands::transactions::Job;
use crate::engine::{Args, Caller, Client, Error, Outcome, Word};
use minium_base::resp::Reply;
use minium_keyspace::Db;
use minium_types::value::Value;

pub type DataHandler = fn(&mut Db<'_>, &Args<'_>, &mut Reply) -> Outcome;
pub type ClientHandler = fn(&mut Client<'_>, &Args<'_>, &mut Reply) -> Outcome;
pub type ServerHandler = fn(&mut Client<'_>, &mut Db<'_>, &Args<'_>, &mut Reply) -> Outcome;
pub type HostedHandler = fn(&mut Caller<'_>, &mut Db<'_>, &Args<'_>, &mut Reply) -> Outcome;
pub type Preparer = fn(&mut Client<'_>, &Args<'_>) -> Result<Job, Error>;
/// Reports the position of each key, as the handler will read the words.
pub type KeyFinder = fn(&[&[u8]], &mut dyn FnMut(usize));
/// Starts loading what the command will touch inside the value of its first key. It is called with
/// round 0 and then round 1, each a few commands ahead of the next step. Other commands run in
/// between, the words are not validated yet, and now and then the value is another key's.
pub type Prefetcher = fn(&Value, &[&[u8]], u8);

#[derive(Clone, Copy)]
pub enum Run {
    /// On the shards of its keys.
    Data(DataHandler),
    /// Like `Data`, and it can reach the server and send pushes.
    Hosted(HostedHandler),
    /// Like `Hosted`, and it may run for long, so no other connection shares its batch.
    Script(HostedHandler),
    /// In two steps: on its connection's core as soon as it is parsed, and then on its shards.
    Prepared(Preparer),
    /// On its connection's core, as soon as it is parsed.
    Client(ClientHandler),
    /// On its connection's core, holding every shard. Later commands of the connection wait for it.
    Server(ServerHandler),
    /// Only its subcommands run.
    Container,
}

#[derive(Clone, Copy)]
pub enum Route {
    /// The word after the name is the only key.
    FirstKey,
    /// To the shards of its keys, gathered if there are several.
    Keys,
    /// Each key goes to its own shard, with the `step - 1` words after it, and `each` runs there.
    Split { step: usize, each: DataHandler, combine: Combine },
    /// It holds every shard.
    Everywhere,
    /// It holds every shard if this says so, and otherwise goes by its keys.
    EverywhereIf(fn(&[&[u8]]) -> bool),
}

/// How the pieces of a split command make its reply.
#[derive(Clone, Copy)]
pub enum Combine {
    /// Each writes one element.
    Array,
    /// Each writes one byte to be counted, or nothing.
    Count,
    /// None writes anything.
    Ok,
}

#[derive(Clone, Copy)]
pub struct Command {
    /// In lower case. A subcommand's is `container|name`.
    pub name: &'static str,
    /// The number of words, the name included; negative for "at least".
    pub arity: i32,
    pub flags: u64,
    pub run: Run,
    pub route: Route,
    pub keys: &'static [KeySpec],
    pub key_finder: Option<KeyFinder>,
    pub prefetcher: Option<Prefetcher>,
    pub subcommands: &'static [Command],
    /// Hints for cluster clients, which spaces separate.
    pub tips: &'static str,
    /// The version of Redis that introduced it.
    pub since: &'static str,
    pub summary: &'static str,
}

impl Command {
    /// `flags` has the command's flags and its `@categories`, less those that the flags imply.
    const fn with(name: &'static str, arity: i32, flags: &str, run: Run) -> Self {
        Self {
            name,
            arity,
            flags: with_implied_categories(COMMAND_FLAGS.parse(flags)),
            run,
            route: Route::Keys,
            keys: &[],
            key_finder: None,
            prefetcher: None,
            subcommands: &[],
            tips: "",
            since: "",
            summary: "",
        }
    }

    pub const fn new(name: &'static str, arity: i32, flags: &str, run: DataHandler) -> Self {
        Self::with(name, arity, flags, Run::Data(run))
    }

    pub const fn on_client(
        name: &'static str,
        arity: i32,
        flags: &str,
        run: ClientHandler,
    ) -> Self {
        Self::with(name, arity, flags, Run::Client(run))
    }

    pub const fn on_server(
        name: &'static str,
        arity: i32,
        flags: &str,
        run: ServerHandler,
    ) -> Self {
        Self::with(name, arity, flags, Run::Server(run))
    }

    pub const fn on_host(name: &'static str, arity: i32, flags: &str, run: HostedHandler) -> Self {
        Self::with(name, arity, flags, Run::Hosted(run))
    }

    pub const fn script(name: &'static str, arity: i32, flags: &str, run: HostedHandler) -> Self {
        Self::with(name, arity, flags, Run::Script(run))
    }

    pub const fn prepared(name: &'static str, arity: i32, flags: &str, run: Preparer) -> Self {
        Self::with(name, arity, flags, Run::Prepared(run))
    }

    pub const fn container(name: &'static str, subcommands: &'static [Command]) -> Self {
        Self::with(name, -2, "", Run::Container).subcommands(subcommands)
    }

    /// The HELP of a container, such as `object|help`, which lists its subcommands' summaries.
    pub const fn help(name: &'static str, flags: &str, since: &'static str) -> Self {
        Self::on_client(name, 2, flags, crate::commands::introspection::help)
            .about(since, "Lists the subcommands.")
    }

    pub const fn subcommands(self, subcommands: &'static [Command]) -> Self {
        Self { subcommands, ..self }
    }

    pub const fn keys(mut self, keys: &'static [KeySpec]) -> Self {
        if let [KeySpec { begin: Begin::Index(1), find: Find::Range { last: 0, .. }, .. }] = keys {
            self.route = Route::FirstKey;
        }
        let mut index = 0;
        while index < keys.len() {
            if !matches!(
                keys[index],
                KeySpec { begin: Begin::Index(_), find: Find::Range { .. }, .. }
            ) {
                self.flags |= const { COMMAND_FLAGS.parse("movablekeys") };
            }
            index += 1;
        }
        Self { keys, ..self }
    }

    /// Needed wherever the key specs could miss a key that the handler uses.
    pub const fn find_keys_with(self, finder: KeyFinder) -> Self {
        Self { key_finder: Some(finder), ..self }
    }

    /// Call after `keys`.
    pub const fn route(self, route: Route) -> Self {
        Self { route, ..self }
    }

    pub const fn prefetch(self, prefetcher: Prefetcher) -> Self {
        Self { prefetcher: Some(prefetcher), ..self }
    }

    pub const fn tips(self, tips: &'static str) -> Self {
        Self { tips, ..self }
    }

    pub const fn about(self, since: &'static str, summary: &'static str) -> Self {
        Self { since, summary, ..self }
    }

    #[inline(always)]
    pub fn may_block(&self) -> bool {
        self.flags & const { COMMAND_FLAGS.parse("blocking") } != 0
    }

    #[inline(always)]
    pub fn is_read_only(&self) -> bool {
        self.flags & const { COMMAND_FLAGS.parse("readonly") } != 0
            && matches!(self.run, Run::Data(_))
    }

    #[inline]
    pub fn needs_memory(&self) -> bool {
        self.flags & const { COMMAND_FLAGS.parse("denyoom") } != 0
    }

    #[inline(always)]
    pub fn accepts(&self, words: usize) -> bool {
        if self.arity < 0 {
            words >= self.arity.unsigned_abs() as usize
        } else {
            words == self.arity as usize
        }
    }

    #[inline]
    pub fn holds_every_shard(&self, words: &[&[u8]]) -> bool {
        match (self.run, self.route) {
            (Run::Server(_), _) | (_, Route::Everywhere) => true,
            (_, Route::EverywhereIf(test)) => test(words),
            _ => false,
        }
    }

    /// Whether the words that its key specs find are keys, and not sharded channels.
    #[inline]
    pub fn has_keys(&self) -> bool {
        self.keys.first().is_some_and(|spec| spec.flags & const { KEY_FLAGS.parse("not_key") } == 0)
    }

    /// What the command may do to the key at `position`, as `KEY_FLAGS`.
    pub fn key_flags(&self, words: &[&[u8]], position: usize) -> u64 {
        let has = |option: &str| words.iter().skip(position + 1).any(|word| word.is(option));
        let spec = self.keys.iter().find(|spec| spec.covers(words, position)).or(self.keys.last());
        match self.name {
            "set" if words[3..].iter().any(|word| word.is("get")) => {
                KEY_FLAGS.parse("RW access update")
            }
            "set" => KEY_FLAGS.parse("OW update"),
            "bitfield" if has("set") || has("incrby") => KEY_FLAGS.parse("RW access update"),
            "bitfield" => KEY_FLAGS.parse("RO access"),
            _ => spec.map_or(0, |spec| spec.flags),
        }
    }

    pub fn for_each_key(&self, words: &[&[u8]], mut visit: impl FnMut(usize)) {
        match self.key_finder {
            Some(finder) => finder(words, &mut visit),
            None if !self.has_keys() => {}
            None => self.keys.iter().for_each(|spec| spec.positions(words).for_each(&mut visit)),
        }
    }
}
