//! The rest of the server: its state, databases, clocks and log.

use super::calls::ask;
use super::io::Io;
use crate::context::{Context, MaybeContext, new_string};
use crate::ffi::{Buffer, Opaque, Text, exports, ok_if};
use crate::interface::{Call, Link, host};
use crate::module::{self, HANDLES_ASYNC_LOAD, HANDLES_IO_ERRORS, Module, TAKES_NESTED_EVENTS};
use crate::scope::{with_db, with_server};
use crate::stage::Stage;
use crate::string::Str;
use minium_base::log::{self, Level};
use minium_base::{REDIS_VERSION, Targets, latency_monitor, memory};
use minium_keyspace::Table;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant, SystemTime};

const ALL_CONTEXT_FLAGS: c_int = (1 << 25) - 1;
const YIELD_TO_CLIENTS: c_int = 2;

/// Functions that modules offer each other.
static SHARED: Mutex<BTreeMap<Vec<u8>, (&Module, Opaque)>> = Mutex::new(BTreeMap::new());
/// What clients are told while a module keeps the server busy.
pub static BUSY_TEXT: Mutex<Option<String>> = Mutex::new(None);

pub fn forget(module: &Module) {
    SHARED.lock().unwrap().retain(|_, (own, _)| *own != module);
}

extern "C" fn SetModuleAttribs(context: &Context<'_>, name: Text, version: c_int, _: c_int) {
    if let Some(module) = context.loading() {
        module.name.get_or_init(|| name.string());
        module.version.store(version, SeqCst);
        let is_named = host().config().shard_safe_modules.iter().any(|it| it == module.name());
        module.is_shard_safe.fetch_or(is_named, SeqCst);
    }
}

extern "C" fn IsModuleNameBusy(name: Text) -> c_int {
    module::find(name.bytes()).is_some().into()
}

extern "C" fn SetModuleOptions(context: &Context<'_>, options: c_int) {
    context.module.inspect(|module| module.options.store(options, SeqCst));
}

extern "C" fn GetModuleOptionsAll() -> c_int {
    HANDLES_IO_ERRORS | module::SIGNALS_CHANGES_ITSELF | HANDLES_ASYNC_LOAD | TAKES_NESTED_EVENTS
}

extern "C" fn ExportSharedAPI(context: &Context<'_>, name: Text, function: Opaque) -> c_int {
    let shared = &mut *SHARED.lock().unwrap();
    let module = context.module.filter(|_| !shared.contains_key(name.bytes()));
    ok_if(module.map(|module| shared.insert(name.bytes().into(), (module, function))).is_some())
}

extern "C" fn GetSharedAPI(context: &Context<'_>, name: Text) -> Opaque {
    let Some(&(owner, function)) = SHARED.lock().unwrap().get(name.bytes()) else {
        return Opaque::NULL;
    };
    if let Some(mut uses) = context.module.map(|module| module.uses.lock().unwrap())
        && !uses.contains(&owner)
    {
        uses.push(owner);
    }
    function
}

extern "C" fn GetServerVersion() -> c_int {
    REDIS_VERSION.split('.').fold(0, |version, part| version << 8 | part.parse().unwrap_or(0))
}

extern "C" fn GetContextFlagsAll() -> c_int {
    ALL_CONTEXT_FLAGS
}

extern "C" fn GetContextFlags(context: MaybeContext<'_>) -> c_int {
    let (config, standing) = (host().config(), host().standing());
    let (nesting, link) =
        (with_server(|server| server.nesting()).unwrap_or_default(), standing.link);
    let is_loading = standing.is_loading || Stage::Loading.is_now();
    let is_limited = config.maxmemory > 0 && config.obeys_maxmemory();
    let flags = [
        (0, nesting.is_in_script),
        (1, nesting.is_in_transaction),
        (2, link.is_none()),
        (3, link.is_some()),
        (4, link.is_some() && config.replica_read_only),
        (5, config.cluster_enabled),
        (6, config.appendonly),
        (7, !config.save.is_empty()),
        (8, is_limited),
        (9, is_limited && config.may_evict()),
        (10, standing.is_full),
        (11, is_limited && GetUsedMemoryRatio() > 0.75),
        (12, nesting.is_replayed && !is_loading),
        (13, is_loading),
        (14, matches!(link, Some(Link::Connecting | Link::Transferring))),
        (15, matches!(link, Some(Link::Connecting))),
        (16, matches!(link, Some(Link::Transferring))),
        (17, matches!(link, Some(Link::Online))),
        (18, standing.is_saving),
        (21, context.is_some_and(|context| !context.may_block)),
        (22, context.is_some_and(|it| it.client != 0 && it.write(|output| output.reply.resp3))),
        (24, Stage::Starting.is_now()),
    ];
    flags.into_iter().map(|(bit, is_set)| c_int::from(is_set) << bit).sum()
}

extern "C" fn MustObeyClient(_: Opaque) -> c_int {
    with_server(|server| server.nesting().is_replayed).unwrap_or(false).into()
}

extern "C" fn AvoidReplicaTraffic() -> c_int {
    host().standing().is_paused.into()
}

extern "C" fn GetUsedMemoryRatio() -> f32 {
    match host().config().maxmemory {
        0 => 0.0,
        limit => memory::used() as f32 / limit as f32,
    }
}

extern "C" fn GetSelectedDb(context: &Context<'_>) -> c_int {
    context.db.get() as c_int
}

extern "C" fn SelectDb(context: &Context<'_>, index: c_int) -> c_int {
    let count = with_db(0, |db| db.config().databases).unwrap_or_else(|| host().config().databases);
    ok_if(
        usize::try_from(index).ok().filter(|&it| it < count).map(|it| context.db.set(it)).is_some(),
    )
}

extern "C" fn DbSize(context: &Context<'_>) -> u64 {
    with_db(context.db.get(), |db| db.tables().map(Table::len).sum::<usize>()).unwrap_or(0) as u64
}

extern "C" fn RandomKey(context: &Context<'_>) -> Option<Str> {
    Some(new_string(Some(context), ask(&Call::plain(&[b"RANDOMKEY"], context.db.get()))?.string()?))
}

/// Unless it asks for the append-only file to be started again, the file is not told.
extern "C" fn ResetDataset(restarts_aof: c_int, is_async: c_int) {
    let words: [&[u8]; _] = [b"FLUSHALL", if is_async != 0 { b"ASYNC" } else { b"SYNC" }];
    ask(&Call {
        targets: Targets::default().with(Targets::FILE, restarts_aof != 0),
        ..Call::plain(&words, 0)
    });
}

fn publish(name: &[u8], channel: Str, message: Str) -> c_int {
    ask(&Call::plain(&[name, &channel, &message], 0)).map_or(0, |reply| reply.integer() as c_int)
}

extern "C" fn PublishMessage(_: Opaque, channel: Str, message: Str) -> c_int {
    publish(b"PUBLISH", channel, message)
}

extern "C" fn PublishMessageShard(_: Opaque, channel: Str, message: Str) -> c_int {
    publish(b"SPUBLISH", channel, message)
}

extern "C" fn Yield(context: &Context<'_>, flags: c_int, text: Text) {
    let threshold = Duration::from_millis(host().config().busy_reply_threshold as u64);
    let since = context.yielding_since.get().unwrap_or_else(Instant::now);
    context.yielding_since.set(Some(since));
    if flags & YIELD_TO_CLIENTS != 0 && !threshold.is_zero() && since.elapsed() >= threshold {
        let text =
            text.get().map_or("Redis is busy running a module command.".into(), |_| text.string());
        *BUSY_TEXT.lock().unwrap() = Some(text);
        with_server(|server| server.serve_while_busy());
    }
}

extern "C" fn Milliseconds() -> i64 {
    Microseconds() / 1000
}

extern "C" fn Microseconds() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64
}

extern "C" fn CachedMicroseconds() -> i64 {
    with_db(0, |db| db.wall_clock() * 1000).unwrap_or_else(|| Microseconds())
}

extern "C" fn MonotonicMicroseconds() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_micros() as u64 + 1
}

extern "C" fn GetRandomBytes(buffer: Buffer, len: usize) {
    let mut source = Vec::new();
    buffer.fill(len, || {
        while source.is_empty() {
            source.resize(256, 0);
            // SAFETY: the buffer has that many bytes.
            let filled = unsafe { libc::getrandom(source.as_mut_ptr().cast(), source.len(), 0) };
            source.truncate(filled.max(0) as usize);
        }
        source.pop().expect("it is not empty")
    });
}

extern "C" fn GetRandomHexChars(buffer: Buffer, len: usize) {
    GetRandomBytes(buffer, len);
    let mut bytes = buffer.take(len).to_vec().into_iter();
    buffer.fill(len, || b"0123456789abcdef"[usize::from(bytes.next().unwrap_or(0) & 15)]);
}

extern "C" fn LatencyAddSample(event: Text, millis: i64) {
    latency_monitor::note(
        super::notifications::lasting(event.string()),
        Duration::from_millis(millis.max(0) as u64),
    );
}

#[unsafe(no_mangle)]
extern "C" fn minium_log(
    context: MaybeContext<'_>,
    level: Text,
    text: Buffer,
    len: usize,
) -> Opaque {
    let level = match &level.bytes().to_ascii_lowercase()[..] {
        b"debug" => Level::Debug,
        b"notice" => Level::Notice,
        b"warning" => Level::Warning,
        _ => Level::Verbose,
    };
    let name = context.and_then(|context| context.module).map_or("module", Module::name);
    log::at(level, format_args!("<{name}> {}", String::from_utf8_lossy(text.take(len))));
    Opaque::NULL
}

#[unsafe(no_mangle)]
extern "C" fn minium_log_io(io: &Io<'_>, level: Text, text: Buffer, len: usize) -> Opaque {
    minium_log(Some(&io.context), level, text, len)
}

extern "C" fn _Assert(condition: Text, file: Text, line: c_int) {
    let (condition, file) = (condition.string(), file.string());
    log::warning(format_args!(
        "Stopping on a module's failed assertion, at {file}:{line}: {condition}"
    ));
    std::process::abort();
}

exports![
    SetModuleAttribs,
    IsModuleNameBusy,
    SetModuleOptions,
    GetModuleOptionsAll,
    ExportSharedAPI,
    GetSharedAPI,
    GetServerVersion,
    GetContextFlagsAll,
    GetContextFlags,
    MustObeyClient,
    AvoidReplicaTraffic,
    GetUsedMemoryRatio,
    GetSelectedDb,
    SelectDb,
    DbSize,
    RandomKey,
    ResetDataset,
    PublishMessage,
    PublishMessageShard,
    Yield,
    Milliseconds,
    Microseconds,
    CachedMicroseconds,
    MonotonicMicroseconds,
    GetRandomBytes,
    GetRandomHexChars,
    LatencyAddSample,
    _Assert,
];
