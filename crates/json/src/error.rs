//! What can go wrong, in RedisJSON's words, and the limit on a command's work.

use std::borrow::Cow;

#[derive(Debug, PartialEq)]
pub enum Error {
    /// The parser's message about a value that was to be stored.
    Syntax(Box<str>),
    /// Likewise for an operand, such as an increment.
    Operand(Box<str>),
    Path(Box<str>),
    NotStatic,
    IndexOutOfRange,
    IndexOutOfBounds,
    TooDeep,
    Overflow,
    NotFinite,
    NotNumber,
    NotString,
    TooMuchWork,
    TooLong,
}

impl Error {
    pub fn text(&self) -> Cow<'_, str> {
        Cow::Borrowed(match self {
            Self::Syntax(text) | Self::Path(text) => text,
            Self::Operand(text) => return format!("ERR {text}").into(),
            Self::NotStatic => "Err wrong static path",
            Self::IndexOutOfRange => "ERR array index out of range",
            Self::IndexOutOfBounds => "ERR index out of bounds",
            Self::TooDeep => "ERR recursion limit exceeded",
            Self::Overflow => "ERR numeric overflow",
            Self::NotFinite => "ERR result is not a number",
            Self::NotNumber => "bad input number",
            Self::NotString => "WRONGTYPE wrong type of path value - expected string",
            Self::TooMuchWork => "ERR the path takes more work than one command may do",
            Self::TooLong => "ERR the reply would be longer than proto-max-bulk-len",
        })
    }
}

/// The steps that a command may still take. A step is about the work of visiting one value.
///
/// Charges depend on a document's content and never on its layout, so that a replica does not refuse
/// what its primary allowed.
pub struct Budget(usize);

impl Default for Budget {
    fn default() -> Self {
        Self(1 << 26)
    }
}

impl Budget {
    pub fn of(steps: usize) -> Self {
        Self(steps)
    }

    #[inline]
    pub fn charge(&mut self, steps: usize) -> Result<(), Error> {
        self.0 = self.0.saturating_sub(steps);
        if self.is_spent() { Err(Error::TooMuchWork) } else { Ok(()) }
    }

    #[inline]
    pub fn is_spent(&self) -> bool {
        self.0 == 0
    }

    /// For finding one of `len` entries, which may mean passing over all of a packed value's.
    #[inline]
    pub(crate) fn charge_lookup(&mut self, len: usize) -> Result<(), Error> {
        self.charge(1 + len.min(2048) / 4)
    }
}
