//! `cmsgpack`: Lua values to and from MessagePack.

use super::{NAN_KEY, NIL_KEY, positions};
use crate::buffer::Buffer;
use crate::formats::msgpack;
use crate::lua::{Lua, Raised, Returns, Type, native};

/// Tables nested deeper are packed as nil, which is also what ends a cycle.
const DEEPEST: usize = 16;
/// No number, and no header of a string or table, is written longer.
const MAX_HEADER: usize = 9;

pub fn push(lua: Lua<'_>) {
    lua.push_table(0, 6);
    lua.define(&[
        ("pack", native(pack)),
        ("unpack", native(|lua| unpack(lua, 0, 0))),
        ("unpack_one", native(|lua| unpack(lua, 1, lua.integer_argument_or(2, 0)? as i32))),
        ("unpack_limit", native(unpack_limit)),
    ]);
    lua.define_text("_NAME", "cmsgpack");
    lua.define_text("_VERSION", "lua-cmsgpack 0.4.0");
}

fn pack(lua: Lua<'_>) -> Returns {
    if lua.top() == 0 {
        return Err(lua.bad_argument(0, "MessagePack pack needs input."));
    }
    if !lua.reserve(3 * DEEPEST as i32 + 1) {
        return Err(lua.bad_argument(0, "Too many arguments for MessagePack pack."));
    }
    let mut packed = lua.buffer();
    for position in 1..=lua.top() {
        lua.push_copy(position);
        pack_value(lua, &mut packed, 0)?;
    }
    lua.push_bytes(&*packed);
    Ok(1)
}

/// Writes the value on top, and pops it.
fn pack_value(lua: Lua<'_>, packed: &mut Buffer<'_>, depth: usize) -> Result<(), Raised> {
    match lua.type_of(-1) {
        Type::String => {
            let string = lua.bytes(-1).unwrap_or_default();
            msgpack::write_string(string, packed.room(MAX_HEADER + string.len())?);
        }
        Type::Number => {
            msgpack::write_number(lua.number(-1).unwrap_or_default(), packed.room(MAX_HEADER)?)
        }
        Type::Boolean => {
            packed.extend(&[if lua.is_true(-1) { msgpack::TRUE } else { msgpack::FALSE }])?
        }
        Type::Table if depth < DEEPEST => pack_table(lua, packed, depth + 1)?,
        _ => packed.extend(&[msgpack::NIL])?,
    }
    lua.pop(1);
    Ok(())
}

fn pack_table(lua: Lua<'_>, packed: &mut Buffer<'_>, depth: usize) -> Result<(), Raised> {
    if let Some((len, _)) = positions(lua).filter(|(count, greatest)| count == greatest) {
        msgpack::write_array_header(len, packed.room(MAX_HEADER)?);
        for position in 1..=len {
            lua.push_element(-1, position as i32);
            pack_value(lua, packed, depth)?;
        }
        return lua.spend(10 * len);
    }
    let mut len = 0;
    lua.push_nil();
    while lua.next(-2) {
        lua.pop(1);
        len += 1;
    }
    msgpack::write_map_header(len, packed.room(MAX_HEADER)?);
    lua.push_nil();
    while lua.next(-2) {
        lua.push_copy(-2);
        pack_value(lua, packed, depth)?;
        pack_value(lua, packed, depth)?;
    }
    lua.spend(20 * len)
}

fn unpack_limit(lua: Lua<'_>) -> Returns {
    unpack(lua, lua.integer_argument(2)? as i32, lua.integer_argument_or(3, 0)? as i32)
}

/// With neither a limit nor an offset it gives every value. Otherwise the values follow the offset
/// at which to go on, which is -1 at the end.
fn unpack(mut lua: Lua<'_>, limit: i32, offset: i32) -> Returns {
    let packed = lua.bytes_argument(1)?;
    let len = packed.len();
    if limit < 0 || offset < 0 {
        let complaint = format!("Invalid request to unpack with offset of {offset} and limit of");
        return Err(lua.raise(format!("{complaint} {len}.")));
    }
    let beyond = || lua.raise(format!("Start offset {offset} greater than input length {len}."));
    let mut rest = packed.get(offset as usize..).ok_or_else(beyond)?;
    let takes_all = limit == 0 && offset == 0;
    lua.set_top(1);
    lua.push_nil();
    let (mut count, available) = (0, rest.len());
    while !rest.is_empty() && (takes_all || count < limit) {
        rest = msgpack::decode(rest, &mut lua).map_err(|complaint| raise(lua, complaint))?;
        count += 1;
    }
    lua.spend(available - rest.len())?;
    lua.push_number(if rest.is_empty() { -1.0 } else { (len - rest.len()) as f64 });
    lua.replace(2);
    Ok(count + i32::from(!takes_all))
}

fn raise(lua: Lua<'_>, complaint: &str) -> Raised {
    // These are the interpreter's own, and it names no line while a native is running.
    if [NIL_KEY, NAN_KEY].contains(&complaint) {
        return lua.raise_bare(complaint);
    }
    lua.raise(complaint)
}
