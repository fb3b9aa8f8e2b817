//! The globals that scripts see: nothing that reaches outside, and nothing that they can change.

use super::formats::before_nul;
use super::interface::Purpose;
use super::library::{bit, cjson, cmsgpack, standard, structs};
use super::lua::{GLOBALS, Lua, REGISTRY, Returns, Type, native};
use super::{api, frozen};

const REMOVED: [&str; 6] = ["dofile", "getfenv", "loadfile", "newproxy", "print", "setfenv"];
const LIBRARIES: [&str; 9] =
    ["bit", "cjson", "cmsgpack", "coroutine", "math", "os", "string", "struct", "table"];

/// Makes the state's globals a view, and pushes the real table.
pub fn build(lua: Lua<'_>, purpose: Purpose) {
    frozen::prepare(lua);
    lua.push_copy(GLOBALS);
    let globals = lua.top();
    for name in REMOVED {
        lua.push_nil();
        lua.set_field(globals, name);
    }
    standard::amend(lua);
    bit::push(lua);
    lua.set_field(globals, "bit");
    cjson::push(lua);
    lua.set_field(globals, "cjson");
    cmsgpack::push(lua);
    lua.set_field(globals, "cmsgpack");
    structs::push(lua);
    lua.set_field(globals, "struct");
    api::define_globals(lua, |lua| api::push(lua, purpose));
    for name in LIBRARIES {
        lua.push_field(globals, name);
        frozen::freeze(lua);
        lua.set_field(globals, name);
    }
    hide_metatable_of_strings(lua, globals);
    lua.push_nil();
    lua.set_field(REGISTRY, "_LOADED");

    refuse_unknown_names(lua);
    lua.push_copy(globals);
    frozen::freeze(lua);
    lua.push_copy(-1);
    lua.set_field(globals, "_G");
    lua.replace(GLOBALS);
}

fn hide_metatable_of_strings(lua: Lua<'_>, globals: i32) {
    lua.push_bytes("");
    lua.push_metatable(-1);
    lua.push_table(0, 1);
    lua.push_field(globals, "string");
    lua.set_field(-2, "__index");
    frozen::freeze(lua);
    lua.set_field(-2, "__metatable");
    lua.pop(2);
}

/// Makes it an error to read a field that the table on top lacks.
pub fn refuse_unknown_names(lua: Lua<'_>) {
    fn refuse(lua: Lua<'_>) -> Returns {
        let (Type::String | Type::Number, Some(name)) = (lua.type_of(2), lua.bytes(2)) else {
            return Err(lua.raise("The name of a global variable must be a string or number"));
        };
        let opening = b"Script attempted to access nonexistent global variable '";
        Err(lua.raise([opening, before_nul(name), b"'"].concat()))
    }
    lua.push_table(0, 1);
    lua.define(&[("__index", native(refuse))]);
    lua.set_metatable(-2);
}
