//! What a literal or a field can be, and how one kind is taken for another.

use minium_base::float;
use std::borrow::Cow;

/// A longer string is never taken for a number.
const MAX_NUMBER_LEN: usize = 255;

#[derive(Clone)]
pub enum Value<'a> {
    Null,
    /// JSON's `true` and `false` are 1 and 0.
    Number(f64),
    Text(Cow<'a, [u8]>),
    /// A list inside a list is empty, since no operator looks into it.
    List(Vec<Value<'a>>),
}

#[derive(Clone, Copy)]
pub enum Operand<'a> {
    Null,
    Number(f64),
    Text(&'a [u8]),
    List(&'a [Value<'a>]),
}

impl Value<'_> {
    pub fn operand(&self) -> Operand<'_> {
        match self {
            Self::Null => Operand::Null,
            Self::Number(number) => Operand::Number(*number),
            Self::Text(text) => Operand::Text(text),
            Self::List(items) => Operand::List(items),
        }
    }
}

impl Operand<'_> {
    pub fn is_true(self) -> bool {
        match self {
            Self::Null => false,
            Self::Number(number) => number != 0.0,
            Self::Text(text) => !text.is_empty(),
            Self::List(_) => true,
        }
    }

    /// 0 for whatever spells no number.
    pub fn number(self) -> f64 {
        match self {
            Self::Number(number) => number,
            Self::Text(text) => parse_number(text).unwrap_or(0.0),
            Self::Null | Self::List(_) => 0.0,
        }
    }

    pub fn equals(self, other: Self) -> bool {
        match (self, other) {
            (Self::Text(a), Self::Text(b)) => a == b,
            (Self::Null, Self::Null) => true,
            (Self::Null, _) | (_, Self::Null) => false,
            _ => self.number() == other.number(),
        }
    }
}

/// In C's grammar.
pub fn parse_number(text: &[u8]) -> Option<f64> {
    if text.is_empty() || text.len() > MAX_NUMBER_LEN {
        return None;
    }
    float::parse(text).or_else(|| {
        let (number, len) = float::c::parse_prefix(text);
        (len == text.len()).then_some(number)
    })
}

/// The length of the string at the start of `text`, with the quotes at both its ends.
pub fn quoted_len(text: &[u8]) -> Option<usize> {
    let (quote, mut at) = (*text.first()?, 1);
    loop {
        at += memchr::memchr2(quote, b'\\', text.get(at..)?)?;
        if text[at] == quote {
            return Some(at + 1);
        }
        at += 2;
    }
}
