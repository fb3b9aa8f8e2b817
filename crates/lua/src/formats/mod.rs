//! The formats that scripts read and write. Nothing here knows Lua, so bytes alone can drive it.

pub mod json;
pub mod layout;
pub mod msgpack;
pub(super) mod numbers;
pub mod pattern;

/// The deepest nesting that any decoder follows, whatever its builder has room for.
const DEEPEST: usize = 8000;

/// Where a decoder puts values: a stack, on which a table is followed by what goes into it.
pub trait Builder {
    /// Whether three more values fit.
    fn has_room(&mut self) -> bool;
    fn nil(&mut self);
    /// JSON's null, which unlike nil keeps its place in a table.
    fn null(&mut self);
    fn boolean(&mut self, flag: bool);
    fn number(&mut self, number: f64);
    fn string(&mut self, bytes: &[u8]);
    fn table(&mut self);
    /// Marks the last table as an array, so that it stays one even when it is empty.
    fn mark_array(&mut self) {}
    /// Moves the last value into the table before it, at `position`, counted from 1.
    fn end_element(&mut self, position: usize);
    /// Moves the last key and value into the table before them, unless no table can have that key.
    fn end_entry(&mut self) -> Result<(), &'static str>;
    /// Takes back the last value, if it is a number.
    fn take_number(&mut self) -> Option<f64>;
}

/// As much of a string as C code sees.
pub(super) fn before_nul(string: &[u8]) -> &[u8] {
    &string[..memchr::memchr(0, string).unwrap_or(string.len())]
}
