//! Reads the numbers and strings that everything else is made of.
//!
//! ```text
//! length   00xxxxxx | 01xxxxxx xxxxxxxx | 0x80 u32 | 0x81 u64             big-endian
//! string   length, bytes | 0xC0 i8 | 0xC1 i16 | 0xC2 i32                  little-endian
//!          | 0xC3, compressed length, length, LZF bytes
//! ```

use super::{Fault, Result, lzf};
use crate::encoding::stream_node::Id;
use arrayvec::ArrayVec;
use minium_base::integer;
use std::ops::Deref;

pub(super) const INT_8: u8 = 0xC0;
pub(super) const INT_16: u8 = 0xC1;
pub(super) const INT_32: u8 = 0xC2;
pub(super) const COMPRESSED: u8 = 0xC3;

/// A string, however it was stored.
pub enum Text<'a> {
    Borrowed(&'a [u8]),
    Digits(ArrayVec<u8, 20>),
    Expanded(Vec<u8>),
}

impl Text<'_> {
    #[inline]
    pub(super) fn of_integer(number: i64) -> Self {
        if integer::SHORT.contains(&number) {
            let ((word, len), mut bytes) = (integer::short_digits(number as u64), [0; 20]);
            bytes[..8].copy_from_slice(&word.to_le_bytes());
            let mut digits = ArrayVec::from(bytes);
            digits.truncate(len);
            return Self::Digits(digits);
        }
        let mut digits = itoa::Buffer::new();
        Self::Digits(digits.format(number).as_bytes().try_into().expect("at most 20 digits"))
    }

    pub(super) fn integer(&self) -> Result<i64> {
        integer::parse(self).ok_or(Fault::Damaged("text stands where a number should"))
    }

    pub fn into_vec(self) -> Vec<u8> {
        if let Self::Expanded(bytes) = self { bytes } else { self.to_vec() }
    }
}

impl Deref for Text<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Borrowed(bytes) => bytes,
            Self::Digits(digits) => digits,
            Self::Expanded(bytes) => bytes,
        }
    }
}

impl AsRef<[u8]> for Text<'_> {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

/// The bytes that are still to be read.
#[derive(Clone, Copy)]
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    #[inline]
    pub(super) fn take(&mut self, len: u64) -> Result<&'a [u8]> {
        self.0.split_off(..len as usize).ok_or(Fault::Truncated)
    }

    #[inline]
    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (array, rest) = self.0.split_first_chunk().ok_or(Fault::Truncated)?;
        self.0 = rest;
        Ok(*array)
    }

    #[inline]
    pub(super) fn byte(&mut self) -> Result<u8> {
        self.array().map(|[byte]| byte)
    }

    /// A signed little-endian integer of one to eight bytes.
    #[inline]
    pub(super) fn signed(&mut self, width: usize) -> Result<i64> {
        let bytes = self.take(width as u64)?;
        let word = bytes.iter().fold(0, |word, &byte| word >> 8 | u64::from(byte) << 56);
        Ok(word as i64 >> (64 - 8 * width))
    }

    pub(super) fn double(&mut self) -> Result<f64> {
        self.array().map(f64::from_le_bytes)
    }

    #[inline]
    pub(super) fn length(&mut self) -> Result<u64> {
        let first = self.byte()?;
        self.length_from(first)
    }

    #[inline]
    fn length_from(&mut self, first: u8) -> Result<u64> {
        match first {
            0..0x40 => Ok(first.into()),
            0x40..0x80 => Ok(u64::from(first & 0x3F) << 8 | u64::from(self.byte()?)),
            0x80 => self.array().map(|bytes| u32::from_be_bytes(bytes).into()),
            0x81 => self.array().map(u64::from_be_bytes),
            _ => Err(Fault::Damaged("a length has an unknown form")),
        }
    }

    /// How many items follow. Each takes a byte at least, so the count is safe to make room for.
    #[inline]
    pub(super) fn count(&mut self) -> Result<usize> {
        let count = self.length()? as usize;
        if count > self.0.len() { Err(Fault::Truncated) } else { Ok(count) }
    }

    /// Takes the next string only if it is in the commonest form.
    #[inline(always)]
    pub(super) fn short_string(&mut self) -> Option<&'a [u8]> {
        let [len @ 0..0x40, rest @ ..] = self.0 else { return None };
        let string;
        (string, self.0) = rest.split_at_checked(usize::from(*len))?;
        Some(string)
    }

    #[inline(always)]
    pub(super) fn string(&mut self) -> Result<Text<'a>> {
        self.short_string().map_or_else(|| self.other_string(), |short| Ok(Text::Borrowed(short)))
    }

    fn other_string(&mut self) -> Result<Text<'a>> {
        match self.byte()? {
            first @ INT_8..=INT_32 => self.signed(1 << (first - INT_8)).map(Text::of_integer),
            COMPRESSED => {
                let (stored, len) = (self.length()?, self.length()?);
                let bytes = lzf::expand(self.take(stored)?, len as usize);
                bytes.map(Text::Expanded).ok_or(Fault::Damaged("a compressed string is damaged"))
            }
            first => {
                let len = self.length_from(first)?;
                self.take(len).map(Text::Borrowed)
            }
        }
    }

    #[inline]
    pub(super) fn skip_string(&mut self) -> Result<()> {
        let stored = match self.byte()? {
            first @ INT_8..=INT_32 => 1 << (first - INT_8),
            COMPRESSED => (self.length()?, self.length()?).0,
            first => self.length_from(first)?,
        };
        self.take(stored).map(drop)
    }

    #[inline]
    pub(super) fn skip_pair(&mut self) -> Result<()> {
        self.skip_string()?;
        self.skip_string()
    }

    /// Passes over a count, and that many items.
    pub(super) fn skip_each<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<()> {
        (0..self.count()?).try_for_each(|_| item(self).map(drop))
    }

    /// A stream ID as two lengths.
    pub(super) fn id(&mut self) -> Result<Id> {
        Ok(Id { ms: self.length()?, seq: self.length()? })
    }

    /// A stream ID as sixteen big-endian bytes.
    pub(super) fn raw_id(&mut self) -> Result<Id> {
        Ok(Id { ms: u64::from_be_bytes(self.array()?), seq: u64::from_be_bytes(self.array()?) })
    }
}

/// Reads a string that has a format of its own. Running off its end is damage, not the file's end.
pub(super) fn within<'a, T>(
    bytes: &'a [u8],
    read: impl FnOnce(&mut Input<'a>) -> Result<T>,
) -> Result<T> {
    let mut input = Input(bytes);
    match read(&mut input) {
        Err(Fault::Truncated) => Err(Fault::Damaged("a packed value is shorter than it says")),
        Ok(_) if !input.0.is_empty() => {
            Err(Fault::Damaged("a packed value is longer than it says"))
        }
        outcome => outcome,
    }
}
