//! A command's entry in the table: every fact that dispatch, routing and COMMAND need, stated once.

use super::flags::{COMMAND_FLAGS, KEY_FLAGS, with_implied_categories};
use super::key_spec::{Begin, Find, KeySpec};
use super::property::Property;
use crate::engine::transaction::Job;
use crate::engine::{Args, Caller, Client, Error, Host, Outcome};
use minium_base::resp::Reply;
use minium_keyspace::waiters::Waiter;
use minium_keyspace::{AllShards, Db, Key};
use minium_lua::Flags;
use minium_modules::definition::Definition;
use minium_types::value::Value;
use std::sync::Arc;

pub type DataHandler = fn(&mut Db<'_>, &Args<'_>, &mut Reply) -> Outcome;
pub type ClientHandler = fn(&mut Client<'_>, &Args<'_>, &mut Reply) -> Outcome;
pub type ServerHandler = fn(&mut Client<'_>, &mut AllShards<'_>, &Args<'_>, &mut Reply) -> Outcome;
pub type HostedHandler = fn(&mut Caller<'_>, &mut Db<'_>, &Args<'_>, &mut Reply) -> Outcome;
pub type Preparer = fn(&mut Client<'_>, &Args<'_>) -> Result<Job, Error>;
/// Reports the position of each key, as the handler will read the words.
pub type KeyFinder = fn(&[&[u8]], &mut dyn FnMut(usize));
/// Starts loading what the command will touch inside the value of its first key. It is called with
/// round 0 and then round 1, each a few commands ahead of the next step. Other commands run in
/// between, the words are not validated yet, and now and then the value is another key's.
pub type Prefetcher = fn(&Value, &[&[u8]], u8);
/// Tells something about a request from its words.
pub type WordsFn<T> = fn(&[&[u8]]) -> T;
/// Likewise, for a request that names a script which the server may know.
pub type ScriptFn<T> = fn(&dyn Host, &[&[u8]]) -> T;
/// Tells something about the word at a position.
pub type WordFn<T> = fn(&[&[u8]], usize) -> T;
/// Sets off whatever will end a wait with no keys, once its batch's writes are in the stream.
pub type WaitStarter = fn(&dyn Host, &Arc<Waiter>);
/// Where running a waiter again would only make it wait again, may do as much more quickly, and say so.
pub type Recheck = fn(&mut Db<'_>, Key<'_>, &Waiter) -> bool;
pub type TimeoutReply = fn(&dyn Host, &Waiter, &mut Reply);

/// How a command that has changed something is recorded for files and replicas.
#[derive(Clone, Copy)]
pub enum Journaled {
    /// The default for a command with the `write` flag.
    AsSent,
    /// This records what would have the same effect, from what the command left behind.
    After(fn(&mut Db<'_>, &Command, &[&[u8]])),
    /// The handler records whatever needs to be.
    ByHandler,
}

/// Which words after a command's name the access rules must allow as channels.
#[derive(Clone, Copy)]
pub enum Channels {
    None,
    First,
    All,
    Patterns,
}

#[derive(Clone, Copy)]
pub enum Run {
    /// On the shards of its keys.
    Data(DataHandler),
    /// Like `Data`, and it can reach the server and send pushes.
    Hosted(HostedHandler),
    /// Like `Hosted`. If it may loop, no other connection shares its batch.
    Script(HostedHandler),
    /// In two steps: on its connection's core as soon as it is parsed, and then on its shards.
    Prepared(Preparer),
    /// On its connection's core, as soon as it is parsed.
    Client(ClientHandler),
    /// On its connection's core, holding every shard. Later commands of the connection wait for it.
    Server(ServerHandler),
    /// Only its subcommands run.
    Container,
    /// In a loaded module. It holds every shard, unless that is safe for shards.
    Loaded(&'static Loaded),
}

pub struct Loaded {
    pub definition: &'static Definition,
    /// In the catalogue.
    pub number: usize,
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
    EverywhereIf(WordsFn<bool>),
    /// Likewise, where that depends on the script that it runs.
    ByScript(ScriptFn<bool>),
    /// It goes to the shard that this names, and makes do with those that are held there. If this
    /// names none, and in a script or a transaction, it holds every shard.
    ToShard(WordsFn<Option<usize>>),
    /// This runs on each shard and writes a `usize`'s bytes, and the reply is their sum. In a script
    /// or a transaction it holds every shard.
    Summed(DataHandler),
}

impl Route {
    /// Whether the command never needs a shard but those of its keys.
    #[inline]
    pub fn goes_by_keys(self) -> bool {
        matches!(self, Self::FirstKey | Self::Keys | Self::Split { .. })
    }

    /// What runs in place of the command's handler, if it can go to its shards in pieces.
    #[inline]
    pub fn piece(self) -> Option<DataHandler> {
        match self {
            Self::Split { each, .. } | Self::Summed(each) => Some(each),
            _ => None,
        }
    }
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
    properties: u64,
    pub run: Run,
    pub route: Route,
    pub keys: &'static [KeySpec],
    pub key_finder: Option<KeyFinder>,
    pub prefetcher: Option<Prefetcher>,
    pub journaled: Journaled,
    pub channels: Channels,
    variable_key_flags: Option<WordFn<u64>>,
    /// Gives a refusal if the request takes the right to read every key, for users who lack that.
    pub reads_any_key: Option<WordsFn<Option<Error>>>,
    /// The positions of the words that are databases' numbers, for the access rules.
    pub named_databases: Option<WordsFn<Vec<usize>>>,
    /// Whether a word may be a credential. The request need not be well formed.
    pub is_secret: Option<WordFn<bool>>,
    /// Narrows the `allow_busy` flag to some requests.
    pub allow_busy_if: Option<WordsFn<bool>>,
    /// Runs in place of a `Run::Server` handler with `allow_busy`, while a script has some shards.
    pub while_busy: Option<ClientHandler>,
    script_flags: Option<ScriptFn<Option<Flags>>>,
    /// For a script: false if it is known to end by itself.
    pub may_loop: Option<ScriptFn<bool>>,
    /// For a script: whether it may ask how far its connection's writes have come, as WAIT does.
    pub may_count_acks: Option<ScriptFn<bool>>,
    pub start_wait: Option<WaitStarter>,
    pub waits_on: Option<Recheck>,
    /// Without one, a wait that times out gets a null array.
    pub timeout_reply: Option<TimeoutReply>,
    pub subcommands: &'static [Command],
    /// Its arguments, in the notation that [`super::usage`] describes.
    pub usage: &'static str,
    /// Hints for cluster clients, which spaces separate.
    pub tips: &'static str,
    /// The version of Redis that introduced it.
    pub since: &'static str,
    pub summary: &'static str,
}

impl Command {
    /// `flags` has the command's flags and its `@categories`, less those that the flags imply.
    pub(super) const fn bare(name: &'static str, arity: i32, flags: &str, run: Run) -> Self {
        let flags = with_implied_categories(COMMAND_FLAGS.parse(flags));
        let writes = flags & const { COMMAND_FLAGS.parse("write") } != 0;
        Self {
            name,
            arity,
            flags,
            properties: 0,
            run,
            route: Route::Keys,
            keys: &[],
            key_finder: None,
            prefetcher: None,
            journaled: if writes { Journaled::AsSent } else { Journaled::ByHandler },
            channels: Channels::None,
            variable_key_flags: None,
            reads_any_key: None,
            named_databases: None,
            is_secret: None,
            allow_busy_if: None,
            while_busy: None,
            script_flags: None,
            may_loop: None,
            may_count_acks: None,
            start_wait: None,
            waits_on: None,
            timeout_reply: None,
            subcommands: &[],
            usage: "",
            tips: "",
            since: "",
            summary: "",
        }
    }

    pub const fn new(name: &'static str, arity: i32, flags: &str, run: DataHandler) -> Self {
        Self::bare(name, arity, flags, Run::Data(run))
    }

    pub const fn on_client(
        name: &'static str,
        arity: i32,
        flags: &str,
        run: ClientHandler,
    ) -> Self {
        Self::bare(name, arity, flags, Run::Client(run))
    }

    pub const fn on_server(
        name: &'static str,
        arity: i32,
        flags: &str,
        run: ServerHandler,
    ) -> Self {
        Self::bare(name, arity, flags, Run::Server(run))
    }

    pub const fn on_host(name: &'static str, arity: i32, flags: &str, run: HostedHandler) -> Self {
        Self::bare(name, arity, flags, Run::Hosted(run))
    }

    pub const fn script(name: &'static str, arity: i32, flags: &str, run: HostedHandler) -> Self {
        Self::bare(name, arity, flags, Run::Script(run))
    }

    pub const fn prepared(name: &'static str, arity: i32, flags: &str, run: Preparer) -> Self {
        Self::bare(name, arity, flags, Run::Prepared(run))
    }

    pub const fn container(name: &'static str, subcommands: &'static [Command]) -> Self {
        Self::bare(name, -2, "", Run::Container).subcommands(subcommands)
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

    pub const fn with(mut self, mut properties: &[Property]) -> Self {
        while let [property, rest @ ..] = properties {
            self.properties |= property.bit();
            properties = rest;
        }
        self
    }

    pub const fn journaled(self, journaled: Journaled) -> Self {
        Self { journaled, ..self }
    }

    pub const fn channels(self, channels: Channels) -> Self {
        Self { channels, ..self }
    }

    /// For a key spec with `variable_flags`: gives the `KEY_FLAGS` that the options come to.
    pub const fn key_flags_from(self, find: WordFn<u64>) -> Self {
        Self { variable_key_flags: Some(find), ..self }
    }

    pub const fn reads_any_key(self, refusal: WordsFn<Option<Error>>) -> Self {
        Self { reads_any_key: Some(refusal), ..self }
    }

    pub const fn named_databases(self, find: WordsFn<Vec<usize>>) -> Self {
        Self { named_databases: Some(find), ..self }
    }

    pub const fn secrets(self, is_secret: WordFn<bool>) -> Self {
        Self { is_secret: Some(is_secret), ..self }
    }

    pub const fn allow_busy_if(self, test: WordsFn<bool>) -> Self {
        Self { allow_busy_if: Some(test), ..self }
    }

    pub const fn while_busy(self, handler: ClientHandler) -> Self {
        Self { while_busy: Some(handler), ..self }
    }

    /// Finds the flags that the script declares, if it is known and has any.
    pub const fn script_flags(self, find: ScriptFn<Option<Flags>>) -> Self {
        Self { script_flags: Some(find), ..self }
    }

    pub const fn loops_if(self, test: ScriptFn<bool>) -> Self {
        Self { may_loop: Some(test), ..self }
    }

    pub const fn counts_acks_if(self, test: ScriptFn<bool>) -> Self {
        Self { may_count_acks: Some(test), ..self }
    }

    pub const fn on_wait(self, start: WaitStarter) -> Self {
        Self { start_wait: Some(start), ..self }
    }

    pub const fn waits_on_if(self, recheck: Recheck) -> Self {
        Self { waits_on: Some(recheck), ..self }
    }

    pub const fn on_timeout(self, reply: TimeoutReply) -> Self {
        Self { timeout_reply: Some(reply), ..self }
    }

    pub const fn usage(self, usage: &'static str) -> Self {
        Self { usage, ..self }
    }

    pub const fn tips(self, tips: &'static str) -> Self {
        Self { tips, ..self }
    }

    pub const fn about(self, since: &'static str, summary: &'static str) -> Self {
        Self { since, summary, ..self }
    }

    #[inline]
    pub fn loaded(&self) -> Option<&'static Loaded> {
        if let Run::Loaded(loaded) = self.run { Some(loaded) } else { None }
    }

    pub fn of(waiter: &Waiter) -> &'static Self {
        waiter.command.downcast_ref().expect("a waiter is given its table entry")
    }

    #[inline(always)]
    pub fn has(&self, property: Property) -> bool {
        self.properties & property.bit() != 0
    }

    /// `None` unless it runs a script that is known and declares flags.
    #[inline]
    pub fn declared_flags(&self, host: &dyn Host, words: &[&[u8]]) -> Option<Flags> {
        self.script_flags?(host, words)
    }

    /// Whether it runs a script whose flags say that it writes.
    #[inline]
    pub fn declares_writes(&self, host: &dyn Host, words: &[&[u8]]) -> bool {
        self.script_may_write()
            && self.declared_flags(host, words).is_some_and(|flags| !flags.has(Flags::NO_WRITES))
    }

    #[inline]
    fn script_may_write(&self) -> bool {
        matches!(self.run, Run::Script(_))
            && self.flags & const { COMMAND_FLAGS.parse("readonly") } == 0
    }

    /// Whether a replica could hear of it.
    pub fn may_replicate(&self, host: &dyn Host, words: &[&[u8]]) -> bool {
        self.flags & const { COMMAND_FLAGS.parse("write") } != 0
            || self.has(Property::MayReplicate)
            || self.script_may_write()
                && self.declared_flags(host, words).is_none_or(|flags| !flags.has(Flags::NO_WRITES))
    }

    #[inline(always)]
    pub fn may_block(&self) -> bool {
        self.flags & const { COMMAND_FLAGS.parse("blocking") } != 0
    }

    /// Whether its reply may have to wait, even if COMMAND does not call it `blocking`.
    pub fn may_wait(&self) -> bool {
        self.may_block()
            || self.start_wait.is_some()
            || self.loaded().is_some_and(|it| !it.definition.module.is_shard_safe())
    }

    #[inline(always)]
    pub fn is_read_only(&self) -> bool {
        self.flags & const { COMMAND_FLAGS.parse("readonly") } != 0
            && matches!(self.run, Run::Data(_))
    }

    /// Whether it may allocate much, as SUNION does, and stores none of it.
    #[inline(always)]
    pub fn uses_scratch_memory(&self) -> bool {
        self.flags & const { COMMAND_FLAGS.parse("readonly fast") }
            == const { COMMAND_FLAGS.parse("readonly") }
            && matches!(self.run, Run::Data(_))
            && !self.has(Property::MayReplicate)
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
    pub fn holds_every_shard(&self, host: &dyn Host, words: &[&[u8]]) -> bool {
        match (self.run, self.route) {
            (Run::Server(_), _) => true,
            (_, Route::Everywhere | Route::ToShard(_) | Route::Summed(_)) => true,
            (_, Route::EverywhereIf(test)) => test(words),
            (_, Route::ByScript(test)) => test(host, words),
            _ => false,
        }
    }

    /// Like `holds_every_shard`, but it takes any script to need them all.
    #[inline]
    pub fn may_hold_every_shard(&self, words: &[&[u8]]) -> bool {
        match (self.run, self.route) {
            (Run::Server(_) | Run::Script(_), _) => true,
            (_, Route::EverywhereIf(test)) => test(words),
            (_, route) => !route.goes_by_keys(),
        }
    }

    /// Whether the words that its key specs find are keys, and not sharded channels.
    #[inline]
    pub fn has_keys(&self) -> bool {
        self.keys.first().is_some_and(|spec| spec.flags & const { KEY_FLAGS.parse("not_key") } == 0)
    }

    /// What the command may do to the key at `position`, as `KEY_FLAGS`.
    pub fn key_flags(&self, words: &[&[u8]], position: usize) -> u64 {
        if let Some(find) = self.variable_key_flags {
            return find(words, position);
        }
        let spec = self.keys.iter().find(|spec| spec.covers(words, position)).or(self.keys.last());
        spec.map_or(0, |spec| spec.flags)
    }

    pub fn for_each_key(&self, words: &[&[u8]], mut visit: impl FnMut(usize)) {
        match self.key_finder {
            Some(finder) => finder(words, &mut visit),
            None if !self.has_keys() => {}
            None => self.keys.iter().for_each(|spec| spec.positions(words).for_each(&mut visit)),
        }
    }
}
