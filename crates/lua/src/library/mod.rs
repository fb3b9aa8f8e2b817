//! The libraries that scripts have besides `redis`.

pub mod bit;
pub mod cjson;
pub mod cmsgpack;
mod patterns;
mod random;
pub mod standard;
pub mod structs;

use super::formats::Builder;
use super::lua::{Lua, Type};

/// The field of a metatable that has `cjson` write its table as an array.
const ARRAY_MARK: &str = "__is_cjson_array";
const NIL_KEY: &str = "table index is nil";
const NAN_KEY: &str = "table index is NaN";

/// Leaves each decoded value on the stack.
impl Builder for Lua<'_> {
    #[inline]
    fn has_room(&mut self) -> bool {
        // One more is for `add_element`.
        self.reserve(4) && !self.is_exhausted()
    }

    fn nil(&mut self) {
        self.push_nil();
    }

    fn null(&mut self) {
        self.push_null();
    }

    fn boolean(&mut self, flag: bool) {
        self.push_boolean(flag);
    }

    #[inline]
    fn number(&mut self, number: f64) {
        self.push_number(number);
    }

    #[inline]
    fn string(&mut self, bytes: &[u8]) {
        self.push_bytes(bytes);
    }

    /// It is not sized in advance, which would change the order of `pairs` and what `#` makes of nils.
    #[inline]
    fn table(&mut self) {
        self.push_table(0, 0);
    }

    fn mark_array(&mut self) {
        self.push_table(0, 1);
        self.push_boolean(true);
        self.set_field(-2, ARRAY_MARK);
        self.set_metatable(-2);
    }

    #[inline]
    fn end_element(&mut self, position: usize) {
        self.add_element(-2, position as i32);
    }

    #[inline]
    fn end_entry(&mut self) -> Result<(), &'static str> {
        match self.type_of(-2) {
            Type::Nil => return Err(NIL_KEY),
            Type::Number if Lua::number(*self, -2).is_some_and(f64::is_nan) => {
                return Err(NAN_KEY);
            }
            _ => self.add(-3),
        }
        Ok(())
    }

    fn take_number(&mut self) -> Option<f64> {
        Lua::number(*self, -1).inspect(|_| self.pop(1))
    }
}

/// How many keys the table on top has, and the greatest, if all are positive integers.
fn positions(lua: Lua<'_>) -> Option<(usize, usize)> {
    let (mut count, mut greatest) = (0, 0);
    lua.push_nil();
    while lua.next(-2) {
        lua.pop(1);
        let key = if lua.type_of(-1) == Type::Number { lua.number(-1) } else { None };
        let Some(position) = key.filter(|key| *key >= 1.0 && key.fract() == 0.0) else {
            lua.pop(1);
            return None;
        };
        (count, greatest) = (count + 1, greatest.max(position as usize));
    }
    Some((count, greatest))
}
