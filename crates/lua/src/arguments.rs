//! How natives read their arguments and raise errors, in the words of Lua's own library.

use super::formats::numbers;
use super::lua::{Lua, Native, Raised, Type};

impl<'a> Lua<'a> {
    /// An error that is a string, which starts with the caller's file and line.
    #[cold]
    pub fn raise(self, message: impl AsRef<[u8]>) -> Raised {
        let site = self.frame(1).filter(|caller| caller.line > 0).map(|caller| {
            [caller.short_source, format!(":{}: ", caller.line).into_bytes()].concat()
        });
        self.make_room_for_error();
        self.push_bytes([&site.unwrap_or_default(), message.as_ref()].concat());
        Raised
    }

    /// An error that is a table, as a failed command's is. `text` starts with its code.
    #[cold]
    pub fn raise_reply(self, text: impl AsRef<[u8]>) -> Raised {
        self.make_room_for_error();
        self.push_wrapped("err", text.as_ref());
        Raised
    }

    /// Pushes `{[field] = text}`.
    #[inline]
    pub fn push_wrapped(self, field: &str, text: &[u8]) {
        self.push_table(0, 1);
        self.push_bytes(field);
        self.push_bytes(text);
        self.set(-3);
    }

    #[cold]
    pub fn bad_argument(self, position: i32, complaint: &str) -> Raised {
        let frame = self.frame(0).expect("a native is running");
        let name = String::from_utf8_lossy(frame.name.as_deref().unwrap_or(b"?"));
        match position - i32::from(frame.is_method) {
            0 if frame.is_method => {
                self.raise(format!("calling '{name}' on bad self ({complaint})"))
            }
            position => self.raise(format!("bad argument #{position} to '{name}' ({complaint})")),
        }
    }

    #[cold]
    fn wrong_type(self, position: i32, expected: Type) -> Raised {
        let (expected, got) = (expected.name(), self.type_of(position).name());
        self.bad_argument(position, &format!("{expected} expected, got {got}"))
    }

    #[inline]
    pub fn expect(self, position: i32, expected: Type) -> Result<(), Raised> {
        if self.type_of(position) == expected {
            Ok(())
        } else {
            Err(self.wrong_type(position, expected))
        }
    }

    pub fn expect_any(self, position: i32) -> Result<(), Raised> {
        match self.type_of(position) {
            Type::Absent => Err(self.bad_argument(position, "value expected")),
            _ => Ok(()),
        }
    }

    #[inline]
    pub fn is_omitted(self, position: i32) -> bool {
        matches!(self.type_of(position), Type::Absent | Type::Nil)
    }

    #[inline]
    pub fn bytes_argument(self, position: i32) -> Result<&'a [u8], Raised> {
        self.bytes(position).ok_or_else(|| self.wrong_type(position, Type::String))
    }

    #[inline]
    pub fn number_argument(self, position: i32) -> Result<f64, Raised> {
        self.number(position).ok_or_else(|| self.wrong_type(position, Type::Number))
    }

    #[inline]
    pub fn integer_argument(self, position: i32) -> Result<i64, Raised> {
        self.number_argument(position).map(numbers::truncate)
    }

    #[inline]
    pub fn integer_argument_or(self, position: i32, default: i64) -> Result<i64, Raised> {
        if self.is_omitted(position) { Ok(default) } else { self.integer_argument(position) }
    }

    /// Adds functions to the table on top.
    pub fn define(self, functions: &[(&str, Native)]) {
        for &(name, function) in functions {
            self.push_native(function);
            self.set_field(-2, name);
        }
    }

    /// Adds a string to the table on top.
    pub fn define_text(self, name: &str, text: &str) {
        self.push_bytes(text);
        self.set_field(-2, name);
    }
}
