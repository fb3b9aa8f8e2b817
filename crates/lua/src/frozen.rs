//! Read-only tables. Lua 5.1 has none, so a script is given an empty view that forwards reads to the
//! real table, and the standard functions that bypass metatables are taught about views.

use super::lua::{Lua, REGISTRY, Returns, Type, native, upvalue};

/// The registry's table from each view to its real table.
const REAL_TABLES: &str = "real tables";
/// The registry's view of an empty table, which `getmetatable` gives for any view.
const NO_METATABLE: &str = "no metatable";
const READ_ONLY: &str = "Attempt to modify a readonly table";

pub fn prepare(lua: Lua<'_>) {
    lua.push_table(0, 0);
    lua.set_field(REGISTRY, REAL_TABLES);
    lua.push_table(0, 0);
    freeze(lua);
    lua.push_metatable(-1);
    lua.push_copy(-2);
    lua.set_field(-2, "__metatable");
    lua.pop(1);
    lua.set_field(REGISTRY, NO_METATABLE);
}

/// Replaces the table on top with a view of it.
pub fn freeze(lua: Lua<'_>) {
    lua.push_table(0, 0);
    lua.push_table(0, 4);
    lua.define(&[("__newindex", native(|lua| Err(lua.raise(READ_ONLY))))]);
    lua.push_field(REGISTRY, NO_METATABLE);
    lua.set_field(-2, "__metatable");
    lua.set_metatable(-2);
    lua.insert(-2);
    redirect(lua, lua.top() - 1);
}

/// Pops a table, which `view` shows from now on.
pub fn redirect(lua: Lua<'_>, view: i32) {
    lua.push_field(REGISTRY, REAL_TABLES);
    lua.push_copy(view);
    lua.push_copy(-3);
    lua.set(-3);
    lua.pop(1);
    lua.push_metatable(view);
    lua.insert(-2);
    lua.set_field(-2, "__index");
    lua.pop(1);
}

/// Pushes the real table, if the first argument is a view.
#[inline]
fn push_real_table(lua: Lua<'_>) -> bool {
    if !lua.has_metatable(1) {
        return false;
    }
    lua.push_field(REGISTRY, REAL_TABLES);
    lua.push_copy(1);
    lua.get(-2);
    lua.replace(-2);
    let is_view = lua.type_of(-1) == Type::Table;
    if !is_view {
        lua.pop(1);
    }
    is_view
}

/// Stands in for a standard function that writes to its first argument.
#[inline]
pub fn writing(lua: Lua<'_>) -> Returns {
    if push_real_table(lua) {
        return Err(lua.raise_bare(READ_ONLY));
    }
    lua.delegate()
}

/// Stands in for a standard function that reads its first argument, and does not pass it on.
pub fn reading(lua: Lua<'_>) -> Returns {
    if push_real_table(lua) {
        lua.replace(1);
    }
    lua.delegate()
}

/// Its upvalues are the standard `next`, and the one that knows views.
pub fn pairs(lua: Lua<'_>) -> Returns {
    lua.expect(1, Type::Table)?;
    lua.push_copy(upvalue(if lua.has_metatable(1) { 2 } else { 1 }));
    lua.push_copy(1);
    lua.push_nil();
    Ok(3)
}
