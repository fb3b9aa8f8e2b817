//! A member as a set holds it, so that integers pass between intsets without becoming text.

use minium_base::integer;

/// Members of one set are never equal. `Text` may spell an integer.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Element<'a> {
    Integer(i64),
    Text(&'a [u8]),
}

impl<'a> From<&'a [u8]> for Element<'a> {
    #[inline(always)]
    fn from(text: &'a [u8]) -> Self {
        Self::Text(text)
    }
}

impl Element<'_> {
    #[inline(always)]
    pub fn integer(self) -> Option<i64> {
        match self {
            Self::Integer(number) => Some(number),
            Self::Text(text) => integer::parse(text),
        }
    }

    /// Lends `read` the member's bytes.
    #[inline(always)]
    pub fn spell<T>(self, read: impl FnOnce(&[u8]) -> T) -> T {
        let mut digits = itoa::Buffer::new();
        read(match self {
            Self::Integer(number) => digits.format(number).as_bytes(),
            Self::Text(text) => text,
        })
    }
}
