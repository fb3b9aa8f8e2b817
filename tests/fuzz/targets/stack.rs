//! Stands in for Lua's stack, and panics where a decoder would have misused it.

use minium_lua::formats::Builder;

/// As many as Lua gives a C function.
const ROOM: usize = 8000;

#[derive(Debug, PartialEq)]
pub enum Value {
    Nil,
    Number(f64),
    String(Vec<u8>),
    Table,
    Other,
}

#[derive(Default)]
pub struct Stack {
    pub values: Vec<Value>,
    /// How many values the decoder has made sure of.
    granted: usize,
}

impl Stack {
    fn push(&mut self, value: Value) {
        // A C function starts with room for twenty.
        assert!(self.values.len() < self.granted.max(20), "pushed without asking for room");
        self.values.push(value);
    }

    fn pop_into_table<const N: usize>(&mut self) -> [Value; N] {
        let popped = self.values.split_off(self.values.len() - N);
        assert_eq!(self.values.last(), Some(&Value::Table));
        popped.try_into().unwrap()
    }
}

impl Builder for Stack {
    fn has_room(&mut self) -> bool {
        self.granted = self.granted.max(self.values.len() + 3).min(ROOM);
        self.values.len() + 3 <= ROOM
    }

    fn nil(&mut self) {
        self.push(Value::Nil);
    }

    fn null(&mut self) {
        self.push(Value::Other);
    }

    fn boolean(&mut self, _: bool) {
        self.push(Value::Other);
    }

    fn number(&mut self, number: f64) {
        self.push(Value::Number(number));
    }

    fn string(&mut self, bytes: &[u8]) {
        self.push(Value::String(bytes.into()));
    }

    fn table(&mut self) {
        self.push(Value::Table);
    }

    fn end_element(&mut self, position: usize) {
        assert!(position > 0);
        self.pop_into_table::<1>();
    }

    fn end_entry(&mut self) -> Result<(), &'static str> {
        match self.pop_into_table() {
            [Value::Nil, _] => Err("nil"),
            [Value::Number(number), _] if number.is_nan() => Err("NaN"),
            _ => Ok(()),
        }
    }

    fn take_number(&mut self) -> Option<f64> {
        let &Value::Number(number) = self.values.last().expect("a value to take") else {
            return None;
        };
        self.values.pop().map(|_| number)
    }
}
