//! The `redis` table.

use super::budget::Charge;
use super::context::recycle;
use super::convert;
use super::digest::digest;
use super::formats::{before_nul, numbers};
use super::frozen;
use super::interface::Purpose;
use super::lua::{Lua, Raised, Returns, Type, native};
use minium_base::Targets;
use minium_base::log::{self, Level};
use minium_base::memory::Account;
use minium_base::{REDIS_VERSION, VALKEY_VERSION, float};
use smallvec::SmallVec;

/// What a command costs, in Lua instructions. It is generous, since some commands are slow.
const COMMAND_WORK: usize = 500;
const LOG_LEVELS: [(&str, Level); 4] = [
    ("LOG_DEBUG", Level::Debug),
    ("LOG_VERBOSE", Level::Verbose),
    ("LOG_NOTICE", Level::Notice),
    ("LOG_WARNING", Level::Warning),
];
const TO_FILE: i32 = 1;
const TO_REPLICAS: i32 = 2;

/// Gives the table on top a read-only `redis`, which `push` builds, and the same as Valkey's `server`.
pub fn define_globals(lua: Lua<'_>, push: impl Fn(Lua<'_>)) {
    push(lua);
    frozen::freeze(lua);
    lua.set_field(-2, "redis");
    push(lua);
    lua.define_text("SERVER_NAME", "valkey");
    define_version(lua, "VALKEY_VERSION", VALKEY_VERSION);
    frozen::freeze(lua);
    lua.set_field(-2, "server");
}

pub fn push(lua: Lua<'_>, purpose: Purpose) {
    push_log_and_version(lua);
    lua.define(&[
        ("acl_check_cmd", native(acl_check_cmd)),
        ("error_reply", native(error_reply)),
        ("set_repl", native(set_repl)),
        ("setresp", native(setresp)),
        ("sha1hex", native(sha1hex)),
        ("status_reply", native(status_reply)),
        ("pcall", native(pcall)),
        ("call", native(call)),
    ]);
    for (name, targets) in [
        ("REPL_NONE", 0),
        ("REPL_AOF", TO_FILE),
        ("REPL_REPLICA", TO_REPLICAS),
        ("REPL_SLAVE", TO_REPLICAS),
        ("REPL_ALL", TO_FILE | TO_REPLICAS),
    ] {
        lua.push_number(targets);
        lua.set_field(-2, name);
    }
    if purpose == Purpose::Scripts {
        // Scripts always replicate as their effects, and never run under a debugger.
        lua.define(&[
            ("replicate_commands", native(|lua| give(lua, true))),
            ("breakpoint", native(|lua| give(lua, false))),
            ("debug", native(|_| Ok(0))),
        ]);
    }
}

/// Pushes a table of the part that a library may use while it is loaded.
pub fn push_log_and_version(lua: Lua<'_>) {
    lua.push_table(0, 32);
    lua.define(&[("log", native(write_log))]);
    for (number, (name, _)) in (0..).zip(LOG_LEVELS) {
        lua.push_number(number);
        lua.set_field(-2, name);
    }
    define_version(lua, "REDIS_VERSION", REDIS_VERSION);
}

fn define_version(lua: Lua<'_>, name: &str, version: &str) {
    lua.define_text(name, version);
    let parts = version.split('.').flat_map(str::parse::<u32>);
    lua.push_number(parts.fold(0, |number, part| number << 8 | part));
    lua.set_field(-2, &format!("{name}_NUM"));
}

fn give(lua: Lua<'_>, flag: bool) -> Returns {
    lua.push_boolean(flag);
    Ok(1)
}

/// Passes on the arguments, as the words of a command.
#[inline]
fn with_words<T>(lua: Lua<'_>, act: impl FnOnce(&[&[u8]]) -> T) -> Result<T, Raised> {
    let mut numbers = SmallVec::<[_; 8]>::new();
    let mut words = SmallVec::<[&[u8]; 16]>::new();
    for position in 1..=lua.top() {
        words.push(match lua.type_of(position) {
            Type::String => lua.bytes(position).unwrap_or_default(),
            Type::Number => {
                // Lua's own text would keep only 14 digits. The sum turns -0 into 0.
                let number = lua.number(position).unwrap_or_default() + 0.0;
                numbers.push((words.len(), float::format(number)));
                &[]
            }
            _ => {
                let complaint = "ERR Lua redis lib command arguments must be strings or integers";
                return Err(lua.raise_reply(complaint));
            }
        });
    }
    if words.is_empty() {
        let complaint = "ERR Please specify at least one argument for this redis lib call";
        return Err(lua.raise_reply(complaint));
    }
    let mut words: SmallVec<[&[u8]; 16]> = words;
    for (index, text) in &numbers {
        words[*index] = text;
    }
    Ok(act(&words))
}

/// Pushes the command's reply, or raises its error.
#[inline]
fn dispatch(lua: Lua<'_>) -> Returns {
    let reply = &mut *lua.context().reply.borrow_mut();
    if reply.bytes.capacity() == 0 {
        // The buffer keeps its account as commands make it grow.
        let _account = Account::Scripts.enter();
        reply.bytes.reserve(1 << 10);
    }
    with_words(lua, |words| lua.with_dispatcher(|dispatcher| dispatcher.call(words, reply)))?;
    lua.set_top(0);
    let charge = Charge::for_buffer();
    let outcome = lua.hold(&charge, reply.bytes.len()).and_then(|()| {
        match convert::push_reply(lua, &reply.bytes, reply.resp3) {
            None => Err(lua.raise_reply("ERR The command's reply is too large")),
            Some(_) if reply.bytes.starts_with(b"-") => Err(Raised),
            Some(_) => Ok(1),
        }
    });
    recycle(&mut reply.bytes);
    outcome
}

fn call(lua: Lua<'_>) -> Returns {
    lua.spend(COMMAND_WORK)?;
    dispatch(lua)
}

fn pcall(lua: Lua<'_>) -> Returns {
    lua.spend(COMMAND_WORK)?;
    // Only the command's error is a result. Running out of memory is the script's own.
    dispatch(lua).or_else(|raised| if lua.type_of(-1) == Type::Table { Ok(1) } else { Err(raised) })
}

fn acl_check_cmd(lua: Lua<'_>) -> Returns {
    let verdict = with_words(lua, |words| lua.with_dispatcher(|server| server.permits(words)))?;
    give(lua, verdict.map_err(|error| lua.raise_reply(error))?)
}

/// Pushes the table for a reply that is the one argument, or else for the complaint.
fn wrap_argument(lua: Lua<'_>, wrap: impl FnOnce(&[u8])) -> Returns {
    match (lua.top(), lua.type_of(1)) {
        (1, Type::String) => wrap(lua.bytes_argument(1)?),
        _ => lua.push_wrapped("err", b"ERR wrong number or type of arguments"),
    }
    Ok(1)
}

fn status_reply(lua: Lua<'_>) -> Returns {
    wrap_argument(lua, |text| lua.push_wrapped("ok", text))
}

fn error_reply(lua: Lua<'_>) -> Returns {
    wrap_argument(lua, |text| {
        let text = before_nul(text.strip_prefix(b"-").unwrap_or(text));
        let (code, message) = match memchr::memchr(b' ', text) {
            Some(space) => (&text[..space], &text[space + 1..]),
            None => (&b"ERR"[..], text),
        };
        lua.push_wrapped("err", &[code, b" ", convert::trim_line_breaks(message)].concat());
    })
}

fn sha1hex(lua: Lua<'_>) -> Returns {
    if lua.top() != 1 {
        return Err(lua.raise_reply("ERR wrong number of arguments"));
    }
    let text = lua.bytes(1).unwrap_or_default();
    lua.spend(text.len())?;
    lua.push_bytes(digest(text));
    Ok(1)
}

/// The first argument as C would have it, which is 0 if it is no number.
fn small_integer(lua: Lua<'_>) -> i32 {
    numbers::truncate(lua.number(1).unwrap_or_default()) as i32
}

fn setresp(lua: Lua<'_>) -> Returns {
    if lua.top() != 1 {
        return Err(lua.raise_reply("ERR redis.setresp() requires one argument."));
    }
    let version @ 2..=3 = small_integer(lua) else {
        return Err(lua.raise_reply("ERR RESP version must be 2 or 3."));
    };
    lua.context().reply.borrow_mut().resp3 = version == 3;
    Ok(0)
}

fn set_repl(lua: Lua<'_>) -> Returns {
    if lua.top() != 1 {
        return Err(lua.raise_reply("ERR redis.set_repl() requires one argument."));
    }
    let flags = small_integer(lua);
    if flags & !(TO_FILE | TO_REPLICAS) != 0 {
        return Err(lua.raise_reply(
            "ERR Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE.",
        ));
    }
    let targets = Targets::default()
        .with(Targets::FILE, flags & TO_FILE != 0)
        .with(Targets::REPLICAS, flags & TO_REPLICAS != 0);
    lua.with_dispatcher(|dispatcher| dispatcher.propagate_to(targets));
    Ok(0)
}

fn write_log(lua: Lua<'_>) -> Returns {
    if lua.top() < 2 {
        return Err(lua.raise_reply("ERR redis.log() requires two arguments or more."));
    }
    if lua.number(1).is_none() {
        return Err(lua.raise_reply("ERR First argument must be a number (log level)."));
    }
    let level = LOG_LEVELS.get(small_integer(lua) as usize);
    let &(_, level) = level.ok_or_else(|| lua.raise_reply("ERR Invalid log level."))?;
    lua.spend(COMMAND_WORK)?;
    let pieces: Vec<_> = (2..=lua.top()).filter_map(|position| lua.bytes(position)).collect();
    // The line is joined, made text, and copied again as it is logged.
    let charge = Charge::for_buffer();
    lua.hold(&charge, 8 * pieces.iter().map(|piece| piece.len()).sum::<usize>())?;
    log::at(level, format_args!("{}", String::from_utf8_lossy(&pieces.join(&b' '))));
    Ok(0)
}
