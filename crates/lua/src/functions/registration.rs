//! `redis.register_function`.

use crate::budget::Charge;
use crate::context::{Function, Registrations};
use crate::header::{self, Flags};
use crate::lua::{Lua, Raised, Returns, Type, upvalue};
use std::collections::btree_map::Entry;
use std::sync::Arc;

#[derive(Default)]
struct Declaration {
    name: Option<Vec<u8>>,
    description: Option<Vec<u8>>,
    flags: Flags,
}

/// Where the callback is left on the stack, in both forms of the call.
const CALLBACK: i32 = 2;

/// Its upvalue is the interpreter's table of callables.
pub fn register(lua: Lua<'_>) -> Returns {
    let refuse = |complaint: &str| -> Raised { lua.raise_reply(format!("ERR {complaint}")) };
    let mut registrations = lua.context().registrations.borrow_mut();
    let Some(Registrations { functions, slot, origin, text_bytes }) = &mut *registrations else {
        return Err(refuse("redis.register_function can only be called on FUNCTION LOAD command"));
    };
    let declaration = match lua.top() {
        1 => by_name(lua),
        2 => by_position(lua),
        _ => Err("wrong number of arguments to redis.register_function"),
    };
    let Declaration { name, description, flags } = declaration.map_err(refuse)?;
    let name =
        name.ok_or_else(|| refuse("redis.register_function must get a function name argument"))?;
    if lua.type_of(CALLBACK) != Type::Function {
        return Err(refuse("redis.register_function must get a callback argument"));
    }
    // A name is kept as it is, and twice in lower case.
    *text_bytes += 3 * name.len() + description.as_ref().map_or(0, Vec::len);
    lua.hold(&Charge::for_buffer(), *text_bytes)?;
    let name = header::valid_name(&name).map_err(|error| lua.raise_reply(error))?;
    let position = functions.len() as i32 + 1;
    let Entry::Vacant(entry) = functions.entry(name.to_ascii_lowercase()) else {
        return Err(refuse("Function already exists in the library"));
    };
    let (library_slot, origin) = (*slot, Arc::clone(origin));
    entry.insert(Arc::new(Function { name, description, flags, library_slot, position, origin }));
    lua.push_element(upvalue(1), *slot);
    lua.push_copy(CALLBACK);
    lua.set_element(-2, position);
    Ok(0)
}

fn by_position(lua: Lua<'_>) -> Result<Declaration, &'static str> {
    let name = lua.bytes(1).ok_or("first argument to redis.register_function must be a string")?;
    if lua.type_of(CALLBACK) != Type::Function {
        return Err("second argument to redis.register_function must be a function");
    }
    Ok(Declaration { name: Some(name.into()), ..Declaration::default() })
}

fn by_name(lua: Lua<'_>) -> Result<Declaration, &'static str> {
    if lua.type_of(1) != Type::Table {
        return Err("calling redis.register_function with a single argument is only applicable \
                    to Lua table (representing named arguments).");
    }
    let mut declaration = Declaration::default();
    let text = |complaint| lua.bytes(-1).map(Vec::from).ok_or(complaint).map(Some);
    lua.set_top(CALLBACK);
    lua.push_nil();
    while lua.next(1) {
        lua.push_copy(-2);
        let key = lua.bytes(-1).map(<[u8]>::to_ascii_lowercase);
        lua.pop(1);
        match &*key.ok_or("named argument key given to redis.register_function is not a string")? {
            b"function_name" => {
                declaration.name = text(
                    "function_name argument given to redis.register_function must be a string",
                )?;
            }
            b"description" => {
                declaration.description =
                    text("description argument given to redis.register_function must be a string")?;
            }
            b"callback" if lua.type_of(-1) == Type::Function => {
                lua.push_copy(-1);
                lua.replace(CALLBACK);
            }
            b"callback" => {
                return Err(
                    "callback argument given to redis.register_function must be a function",
                );
            }
            b"flags" => declaration.flags = flags(lua)?,
            _ => return Err("unknown argument given to redis.register_function"),
        }
        lua.pop(1);
    }
    Ok(declaration)
}

/// The flags that the value on top lists.
fn flags(lua: Lua<'_>) -> Result<Flags, &'static str> {
    if lua.type_of(-1) != Type::Table {
        return Err("flags argument to redis.register_function must be a table \
                    representing function flags");
    }
    let mut flags = Flags::default();
    for position in 1.. {
        lua.push_element(-1, position);
        if lua.is_omitted(-1) {
            break;
        }
        let with_next = lua.bytes(-1).and_then(|name| flags.with(&name.to_ascii_lowercase()));
        flags = with_next.ok_or("unknown flag given")?;
        lua.pop(1);
    }
    lua.pop(1);
    Ok(flags)
}
