//! `struct`: Lua values to and from C structures.

use crate::formats::layout::{self, Fault, Fields, Kind};
use crate::lua::{Lua, Raised, Returns, native};

pub fn push(lua: Lua<'_>) {
    lua.push_table(0, 3);
    lua.define(&[("pack", native(pack)), ("unpack", native(unpack)), ("size", native(size))]);
}

fn raise(lua: Lua<'_>, fault: Fault) -> Raised {
    match fault {
        Fault::Argument(position, complaint) => lua.bad_argument(position, &complaint),
        Fault::Other(complaint) => lua.raise(complaint),
    }
}

fn pack(lua: Lua<'_>) -> Returns {
    let mut fields = Fields::new(lua.bytes_argument(1)?);
    // A missing value is reported as nil.
    lua.push_nil();
    let mut packed = lua.buffer();
    let mut position = 2;
    while let Some(field) = fields.next(packed.len()).map_err(|fault| raise(lua, fault))? {
        packed.room(field.padding)?.extend(std::iter::repeat_n(0, field.padding));
        match field.kind {
            Kind::Filler => {
                packed.extend(&[0])?;
                continue;
            }
            Kind::Signed | Kind::Unsigned | Kind::Float => {
                field.write_number(lua.number_argument(position)?, packed.room(field.size.max(8))?);
            }
            Kind::Characters | Kind::Terminated => {
                let string = lua.bytes_argument(position)?;
                let len = if field.size == 0 { string.len() } else { field.size };
                let too_short = || lua.bad_argument(position + 1, "string too short");
                packed.extend(string.get(..len).ok_or_else(too_short)?)?;
                if field.kind == Kind::Terminated {
                    packed.extend(&[0])?;
                }
            }
        }
        position += 1;
    }
    lua.push_bytes(&*packed);
    Ok(1)
}

fn unpack(mut lua: Lua<'_>) -> Returns {
    let (format, data) = (lua.bytes_argument(1)?, lua.bytes_argument(2)?);
    let Some(start) = (lua.integer_argument_or(3, 1)? as usize).checked_sub(1) else {
        return Err(lua.bad_argument(3, "offset must be 1 or greater"));
    };
    let arguments = lua.top();
    let end = layout::decode(format, data, start, &mut lua).map_err(|fault| raise(lua, fault))?;
    lua.push_number(end as f64 + 1.0);
    Ok(lua.top() - arguments)
}

fn size(lua: Lua<'_>) -> Returns {
    let (mut fields, mut size) = (Fields::new(lua.bytes_argument(1)?), 0);
    while let Some(field) = fields.next(size).map_err(|fault| raise(lua, fault))? {
        match (field.kind, field.size) {
            (Kind::Terminated, _) => {
                return Err(lua.bad_argument(1, "option 's' has no fixed size"));
            }
            (Kind::Characters, 0) => {
                return Err(lua.bad_argument(1, "option 'c0' has no fixed size"));
            }
            _ => size += field.padding + field.size,
        }
    }
    lua.push_number(size as f64);
    Ok(1)
}
