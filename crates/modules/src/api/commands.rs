//! Making commands, and running them.

use crate::context::{Context, Purpose};
use crate::definition::{ANY_USE, Begin, CommandFn, Definition, Details, Find, KeySpec};
use crate::definition::{NOT_KEY, VARIABLE_FLAGS};
use crate::ffi::{
    Array, Opaque, Out, Text, attempt, c_string, exports, ok_if, put, require, status,
};
use crate::interface::{Failure, Server, host};
use crate::module::Module;
use crate::string::{Held, Str};
use crate::{memory, missing, scope};
use minium_base::resp::Reply;
use smallvec::SmallVec;
use std::ffi::c_int;
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;

/// A module's word for each flag, and COMMAND INFO's, if it has one.
const FLAGS: &[(&str, &str)] = &[
    ("write", "write"),
    ("readonly", "readonly"),
    ("admin", "admin"),
    ("deny-oom", "denyoom"),
    ("deny-script", "noscript"),
    ("allow-loading", "loading"),
    ("pubsub", "pubsub"),
    ("allow-stale", "stale"),
    ("no-monitor", "skip_monitor"),
    ("no-slowlog", "skip_slowlog"),
    ("no-commandlog", "skip_slowlog"),
    ("fast", "fast"),
    ("no-auth", "no_auth"),
    ("blocking", "blocking"),
    ("allow-busy", "allow_busy"),
    ("no-mandatory-keys", "no_mandatory_keys"),
    ("random", ""),
    ("may-replicate", ""),
    ("getkeys-api", ""),
    ("getchannels-api", ""),
    ("no-cluster", ""),
    ("touches-arbitrary-keys", ""),
    ("all-dbs", ""),
];

static DEFINITIONS: Mutex<Vec<&'static Definition>> = Mutex::new(Vec::new());
/// Each with the last module that added it.
static CATEGORIES: Mutex<Vec<(&str, &Module)>> = Mutex::new(Vec::new());

/// The top-level commands of every module.
pub fn definitions() -> Vec<&'static Definition> {
    DEFINITIONS.lock().unwrap().clone()
}

/// The ACL categories that modules have added, in order. They outlast their modules, since rules
/// may name them.
pub fn categories() -> Vec<&'static str> {
    CATEGORIES.lock().unwrap().iter().map(|(name, _)| *name).collect()
}

pub fn forget(module: &Module) {
    DEFINITIONS.lock().unwrap().retain(|definition| definition.module != module);
}

/// After a load that has failed.
pub fn keep_categories(count: usize) {
    CATEGORIES.lock().unwrap().truncate(count);
}

pub enum Ran {
    /// Its reply, which may be an error, is written.
    Replied(Option<Failure>),
    /// With the block's id.
    Blocked(u64),
    /// It has run, and given no reply.
    Silent,
    Failed(String),
}

impl Definition {
    fn context<'a>(&'static self, words: &'a [Held], db: usize, purpose: Purpose) -> Context<'a> {
        let mut context = Context::new(Some(self.module), db);
        (context.command, context.words, context.purpose) = (Some(self), words, purpose);
        context
    }

    #[inline]
    fn invoke(&self, context: &Context<'_>) -> Option<c_int> {
        let (words, count) = (Array::of(context.words).opaque(), context.words.len() as c_int);
        self.handler.and_then(|handler| context.run(|context| handler(context, words, count)))
    }

    /// Without `server`, it can reach no key.
    pub fn run(
        &'static self,
        server: Option<&mut dyn Server>,
        (client, db): (u64, usize),
        words: &[&[u8]],
        may_block: bool,
        reply: &mut Reply,
    ) -> Ran {
        let words = SmallVec::<[_; 8]>::from_iter(words.iter().map(|word| Held::new(word)));
        let (mut context, start) = (self.context(&words, db, Purpose::Command), reply.bytes.len());
        (context.client, context.may_block) = (client, may_block);
        std::mem::swap(&mut context.output.get_mut().reply, reply);
        let (has_run, lacked) = missing::watch(|| match server {
            Some(server) => scope::enter(server, || self.invoke(&context)),
            None => scope::exclusively(|| self.invoke(&context)),
        });
        let output = context.output.get_mut();
        std::mem::swap(&mut output.reply, reply);
        if let Some(block) = context.block.get_mut() {
            let state = &mut *block.state();
            state.output.reply.bytes.splice(..0, reply.bytes.drain(start..));
            return Ran::Blocked(block.id);
        }
        let fault = if has_run.is_none() {
            "has been unloaded".into()
        } else if let Some(name) = lacked {
            format!("called {name}, which minium lacks")
        } else if !output.postponed.is_empty() {
            "left a reply without its length".into()
        } else if reply.bytes.len() == start {
            return Ran::Silent;
        } else {
            return Ran::Replied(output.failure.take());
        };
        Ran::Failed(format!("ERR The module '{}' {fault}", self.module.name()))
    }

    fn ask(&'static self, words: &[&[u8]], purpose: Purpose) -> Vec<(usize, u64)> {
        let words = Vec::from_iter(words.iter().map(|word| Held::new(word)));
        let context = self.context(&words, 0, purpose);
        scope::exclusively(|| self.invoke(&context));
        context.positions.take()
    }

    /// The position and the flags of each key.
    pub fn keys(&'static self, words: &[&[u8]]) -> Vec<(usize, u64)> {
        if self.finds_keys {
            return self.ask(words, Purpose::KeyPositions);
        }
        let details = self.details();
        let specs = details.key_specs.iter().filter(|spec| spec.flags & NOT_KEY == 0);
        let keys = |spec: &KeySpec| {
            let flags = spec.flags;
            spec.positions(words).into_iter().flatten().map(move |at| (at, flags))
        };
        specs.flat_map(keys).collect()
    }

    /// The position of each channel that takes a permission, and whether it is a pattern.
    pub fn channels(&'static self, words: &[&[u8]]) -> Vec<(usize, bool)> {
        const PATTERN: u64 = 1;
        const PUBLISH_OR_SUBSCRIBE: u64 = 0b110;
        let found = self.finds_channels.then(|| self.ask(words, Purpose::ChannelPositions));
        let used =
            found.into_iter().flatten().filter(|(_, flags)| flags & PUBLISH_OR_SUBSCRIBE != 0);
        used.map(|(at, flags)| (at, flags & PATTERN != 0)).collect()
    }
}

fn define(
    module: &'static Module,
    (container, name): (Option<&str>, Text),
    handler: Option<CommandFn>,
    flags: Text,
    [first, last, step]: [c_int; 3],
) -> Option<&'static Definition> {
    let (name, given) = (name.string(), flags.string().to_ascii_lowercase());
    let given = Vec::from_iter(given.split_whitespace());
    let mut flags = String::from("module");
    for word in &given {
        flags.extend([" ", FLAGS.iter().find(|(own, _)| own == word)?.1]);
    }
    if name.is_empty()
        || name.contains(|letter: char| letter.is_whitespace() || "|@=,".contains(letter))
        || given.contains(&"no-cluster") && host().config().cluster_enabled
    {
        return None;
    }
    let name = container.map_or(name.clone(), |container| format!("{container}|{name}"));
    let finds_keys = given.contains(&"getkeys-api");
    let spec = (first > 0).then(|| KeySpec {
        notes: None,
        flags: ANY_USE | if finds_keys { VARIABLE_FLAGS } else { 0 },
        begin: Begin::Index(first as isize),
        find: Find::Range {
            last: if last < 0 { last } else { (last - first).max(0) } as isize,
            step: step as isize,
            limit: 0,
        },
    });
    let (arity, key_specs) = (if handler.is_some() { -1 } else { -2 }, Vec::from_iter(spec));
    let arity = if container.is_some() { -2 } else { arity };
    Some(Box::leak(Box::new(Definition {
        name: name.to_ascii_lowercase().leak(),
        module,
        flags,
        may_replicate: given.contains(&"may-replicate"),
        finds_keys,
        finds_channels: given.contains(&"getchannels-api"),
        c_name: c_string(name.as_bytes()),
        handler,
        details: Mutex::new(Details { arity, key_specs, ..Details::default() }),
        secrets: 0.into(),
    })))
}

fn find(name: &[u8]) -> Option<&'static Definition> {
    let with_subcommands = |it: &'static Definition| [vec![it], it.details().subcommands.clone()];
    let mut all = definitions().into_iter().flat_map(with_subcommands).flatten();
    all.find(|definition| name.eq_ignore_ascii_case(definition.name.as_bytes()))
}

extern "C" fn CreateCommand(
    context: &Context<'_>,
    name: Text,
    handler: Option<CommandFn>,
    flags: Text,
    first: c_int,
    last: c_int,
    step: c_int,
) -> c_int {
    let is_free = || find(name.bytes()).is_none() && !host().has_command(name.bytes());
    let module = context.loading().filter(|_| is_free());
    if module.is_none() && context.loading().is_some() {
        context.warn(&format!("There is a command '{}' already", name.bytes().escape_ascii()));
    }
    let definition =
        module.and_then(|it| define(it, (None, name), handler, flags, [first, last, step]));
    ok_if(definition.map(|definition| DEFINITIONS.lock().unwrap().push(definition)).is_some())
}

extern "C" fn CreateSubcommand(
    parent: &'static Definition,
    name: Text,
    handler: Option<CommandFn>,
    flags: Text,
    first: c_int,
    last: c_int,
    step: c_int,
) -> c_int {
    let is_container = parent.handler.is_none() && !parent.name.contains('|');
    let definition = (is_container && parent.module.is_loading()).then(|| {
        define(parent.module, (Some(parent.name), name), handler, flags, [first, last, step])
    });
    let definition = definition.flatten().filter(|it| find(it.name.as_bytes()).is_none());
    ok_if(definition.map(|definition| parent.details().subcommands.push(definition)).is_some())
}

extern "C" fn GetCommand(context: &Context<'_>, name: Text) -> Option<&'static Definition> {
    find(name.bytes()).filter(|definition| Some(definition.module) == context.module)
}

fn is_category(name: &str) -> bool {
    host().categories().0.into_iter().chain(categories()).any(|it| it.eq_ignore_ascii_case(name))
}

extern "C" fn AddACLCategory(context: &Context<'_>, name: Text) -> c_int {
    status(|| {
        let name = name.string().to_ascii_lowercase();
        let is_valid = name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it));
        let module = context.loading().filter(|_| is_valid && !name.is_empty());
        let (module, (built_in, room)) = (module.ok_or(libc::EINVAL)?, host().categories());
        require(!built_in.contains(&&*name), libc::EBUSY)?;
        let added = &mut *CATEGORIES.lock().unwrap();
        if let Some((_, owner)) = added.iter_mut().find(|(own, _)| *own == name) {
            return require(owner.is_gone(), libc::EBUSY).map(|()| *owner = module);
        }
        require(added.len() < room, libc::ENOMEM).map(|()| added.push((name.leak(), module)))
    })
}

extern "C" fn SetCommandACLCategories(command: Option<&Definition>, names: Text) -> c_int {
    let names = Vec::from_iter(names.string().split_whitespace().map(str::to_ascii_lowercase));
    let command =
        command.filter(|it| it.module.is_loading() && names.iter().all(|it| is_category(it)));
    ok_if(command.map(|command| command.details().categories = names).is_some())
}

/// minium's own: what `shard-safe-modules` says, said by the module's author.
extern "C" fn DeclareShardSafe(context: &Context<'_>) -> c_int {
    ok_if(context.loading().map(|module| module.is_shard_safe.store(true, SeqCst)).is_some())
}

extern "C" fn IsKeysPositionRequest(context: &Context<'_>) -> c_int {
    (context.purpose == Purpose::KeyPositions).into()
}

extern "C" fn IsChannelsPositionRequest(context: &Context<'_>) -> c_int {
    (context.purpose == Purpose::ChannelPositions).into()
}

fn note_position(context: &Context<'_>, purpose: Purpose, at: c_int, flags: c_int) {
    if context.purpose == purpose && (1..context.words.len() as c_int).contains(&at) {
        context.positions.borrow_mut().push((at as usize, flags as u64));
    }
}

extern "C" fn KeyAtPos(context: &Context<'_>, at: c_int) {
    KeyAtPosWithFlags(context, at, ANY_USE as c_int);
}

extern "C" fn KeyAtPosWithFlags(context: &Context<'_>, at: c_int, flags: c_int) {
    note_position(context, Purpose::KeyPositions, at, flags);
}

extern "C" fn ChannelAtPosWithFlags(context: &Context<'_>, at: c_int, flags: c_int) {
    note_position(context, Purpose::ChannelPositions, at, flags);
}

extern "C" fn GetCurrentCommandName(context: Option<&Context<'_>>) -> Text {
    context.and_then(|it| it.command).map_or(Text::NULL, |command| Text::of(&command.c_name))
}

extern "C" fn RedactClientCommandArgument(context: Option<&Context<'_>>, at: c_int) -> c_int {
    let context = context.filter(|it| (1..it.words.len() as c_int).contains(&at));
    ok_if(context.and_then(|it| it.command).map(|it| it.make_secret(at as usize)).is_some())
}

extern "C" fn GetCommandKeys(
    _: Opaque,
    words: Array<Str>,
    count: c_int,
    found: Out<'_, c_int>,
) -> Opaque {
    GetCommandKeysWithFlags(Opaque::NULL, words, count, found, None)
}

extern "C" fn GetCommandKeysWithFlags(
    _: Opaque,
    words: Array<Str>,
    count: c_int,
    found: Out<'_, c_int>,
    flags: Out<'_, Opaque>,
) -> Opaque {
    let words = Vec::from_iter(words.take(count).iter().map(|word| word.bytes()));
    let keys = attempt(|| host().keys_of(&words)).unwrap_or_default();
    put(found, keys.len() as c_int);
    if keys.is_empty() {
        return Opaque::NULL;
    }
    let (positions, uses): (Vec<_>, Vec<_>) =
        keys.into_iter().map(|(at, flags)| (at as c_int, flags as c_int)).unzip();
    if let Some(flags) = flags {
        flags.write(memory::copy_of(&uses));
    }
    memory::copy_of(&positions)
}

exports![
    CreateCommand,
    CreateSubcommand,
    GetCommand,
    AddACLCategory,
    SetCommandACLCategories,
    DeclareShardSafe,
    IsKeysPositionRequest,
    IsChannelsPositionRequest,
    KeyAtPos,
    KeyAtPosWithFlags,
    ChannelAtPosWithFlags,
    GetCurrentCommandName,
    RedactClientCommandArgument,
    GetCommandKeys,
    GetCommandKeysWithFlags,
];
