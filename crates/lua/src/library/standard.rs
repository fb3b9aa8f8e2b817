//! Changes to Lua's standard library: where Redis's differs, and where the stock one would let a
//! script load bytecode, outlive a kill, or crash or stall the server.

use super::{patterns, random};
use crate::frozen;
use crate::lua::{ALL_RESULTS, Lua, Native, Raised, Returns, Type, native, upvalue};
use rustix::time::{ClockId, clock_gettime};

/// `table.insert` visits every position from the one given to the table's end.
const MIN_INSERT_POSITION: i32 = -1_000_000;

/// Changes the globals, which are on top of the stack.
pub fn amend(lua: Lua<'_>) {
    lua.define(&[
        ("load", native(load)),
        ("loadstring", native(loadstring)),
        ("pcall", native(pcall)),
        ("unpack", native(unpack)),
        ("xpcall", native(xpcall)),
    ]);
    lua.push_field(-1, "next");
    lua.push_copy(-1);
    lua.push_closure(native(frozen::reading), 1);
    lua.push_copy(-1);
    lua.set_field(-4, "next");
    lua.push_closure(native(frozen::pairs), 2);
    lua.set_field(-2, "pairs");
    wrap(lua, "rawget", native(frozen::reading));
    wrap(lua, "rawset", native(frozen::writing));
    wrap(lua, "setmetatable", native(frozen::writing));
    wrap(lua, "collectgarbage", native(collectgarbage));

    lua.push_field(-1, "table");
    wrap(lua, "insert", native(insert));
    lua.push_field(-2, "string");
    lua.define(&[("rep", native(rep))]);
    patterns::define(lua);
    lua.push_field(-3, "math");
    lua.define(&[("random", native(random::random)), ("randomseed", native(random::seed))]);
    lua.push_field(-4, "coroutine");
    wrap(lua, "create", native(new_coroutine));
    wrap(lua, "wrap", native(new_coroutine));
    lua.pop(4);

    lua.push_table(0, 1);
    lua.define(&[("clock", native(clock))]);
    lua.set_field(-2, "os");
}

/// Puts `wrapper` in the place of a function of the table on top, to which it can delegate.
fn wrap(lua: Lua<'_>, name: &str, wrapper: Native) {
    lua.push_field(-1, name);
    lua.push_closure(wrapper, 1);
    lua.set_field(-2, name);
}

fn compile(lua: Lua<'_>, source: &[u8], default_name: &[u8]) -> Returns {
    let name = if lua.is_omitted(2) { default_name } else { lua.bytes_argument(2)? };
    lua.spend(source.len())?;
    Ok(lua.compile(source, name).map_or_else(|Raised| nil_and_complaint(lua), |()| 1))
}

fn nil_and_complaint(lua: Lua<'_>) -> i32 {
    lua.push_nil();
    lua.insert(-2);
    2
}

fn loadstring(lua: Lua<'_>) -> Returns {
    let source = lua.bytes_argument(1)?;
    compile(lua, source, source)
}

fn load(lua: Lua<'_>) -> Returns {
    lua.expect(1, Type::Function)?;
    let mut source = lua.buffer();
    loop {
        lua.spend(10)?;
        lua.push_copy(1);
        if lua.call(0, 1, 0).is_err() {
            return Ok(nil_and_complaint(lua));
        }
        match lua.bytes(-1) {
            Some([]) => break,
            Some(piece) => source.extend(piece)?,
            None if lua.is_omitted(-1) => break,
            None => {
                lua.raise("reader function must return a string");
                return Ok(nil_and_complaint(lua));
            }
        }
        lua.pop(1);
    }
    lua.pop(1);
    compile(lua, &source, b"=(load)")
}

/// Gives a failed command's error as its text, which is what scripts older than Redis 7 expect.
fn pcall(lua: Lua<'_>) -> Returns {
    lua.expect_any(1)?;
    let has_returned = lua.call(lua.top() - 1, ALL_RESULTS, 0).is_ok();
    if !has_returned && lua.type_of(1) == Type::Table {
        match lua.push_field(1, "err") {
            Type::String | Type::Number => lua.replace(1),
            _ => lua.pop(1),
        }
    }
    prepend_status(lua, has_returned)
}

fn prepend_status(lua: Lua<'_>, has_returned: bool) -> Returns {
    if !lua.reserve(1) {
        return Err(lua.raise("stack overflow"));
    }
    lua.push_boolean(has_returned);
    lua.insert(1);
    Ok(lua.top())
}

fn xpcall(lua: Lua<'_>) -> Returns {
    /// A kill is raised inside the hook, where no hook runs, so a handler could loop for ever.
    fn handle_unless_stopped(lua: Lua<'_>) -> Returns {
        if lua.context().stopped.get().is_none() {
            lua.push_copy(upvalue(1));
            lua.insert(1);
            if lua.call(1, 1, 0).is_err() {
                lua.push_bytes("error in error handling");
            }
        }
        Ok(1)
    }
    lua.expect_any(2)?;
    lua.set_top(2);
    lua.push_closure(native(handle_unless_stopped), 1);
    lua.insert(1);
    let has_returned = lua.call(0, ALL_RESULTS, 1).is_ok();
    lua.remove(1);
    prepend_status(lua, has_returned)
}

/// The stock one overflows in counting its results.
fn unpack(lua: Lua<'_>) -> Returns {
    lua.expect(1, Type::Table)?;
    let first = lua.integer_argument_or(2, 1)? as i32;
    let last = if lua.is_omitted(3) { lua.len(1) as i32 } else { lua.integer_argument(3)? as i32 };
    let count = i32::try_from((i64::from(last) - i64::from(first) + 1).max(0));
    let count = count.ok().filter(|&count| lua.reserve(count));
    let count = count.ok_or_else(|| lua.raise("too many results to unpack"))?;
    (first..=last).for_each(|position| lua.push_element(1, position));
    Ok(count)
}

/// Each coroutine counts its own instructions, so a tree of short ones would never reach the hook.
fn new_coroutine(lua: Lua<'_>) -> Returns {
    lua.spend(500)?;
    lua.delegate()
}

fn collectgarbage(lua: Lua<'_>) -> Returns {
    if matches!(lua.bytes(1), Some([b's', ..])) {
        lua.context().has_tuned_collector.set(true);
    }
    lua.spend(1000)?;
    lua.delegate()
}

fn insert(lua: Lua<'_>) -> Returns {
    if lua.top() == 3 && (lua.integer_argument(2)? as i32) < MIN_INSERT_POSITION {
        return Err(lua.bad_argument(2, "position out of bounds"));
    }
    frozen::writing(lua)
}

fn rep(lua: Lua<'_>) -> Returns {
    let (piece, count) = (lua.bytes_argument(1)?, (lua.integer_argument(2)? as i32).max(0));
    let len = piece.len().saturating_mul(count as usize);
    lua.spend(len / 16)?;
    let mut buffer = lua.buffer();
    let text = buffer.room(len)?;
    text.extend(&piece[..piece.len().min(len)]);
    while text.len() < len {
        text.extend_from_within(..text.len().min(len - text.len()));
    }
    lua.push_bytes(text);
    Ok(1)
}

/// The thread's own time, since the process's would run faster than the clock on several cores.
fn clock(lua: Lua<'_>) -> Returns {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    lua.push_number(time.tv_sec as f64 + (time.tv_nsec / 1000) as f64 / 1e6);
    Ok(1)
}
