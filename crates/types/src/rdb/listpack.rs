//! Redis's listpack, which is not minium's own: it holds integers in binary, and sizes at both ends.
//!
//! ```text
//! | size u32 | count u16 | element ... | 0xFF |        a count of 65535 means "count them"
//!
//! element   0xxxxxxx | 110xxxxx x | 0xF1 i16 | 0xF2 i24 | 0xF3 i32 | 0xF4 i64      integers
//!           10LLLLLL | 1110LLLL L | 0xF0 u32, and then the bytes                   strings
//!           followed by its own size, in 7-bit digits
//! ```

use super::input::within;
use super::{Fault, Input, Result, Text, ensure};
use minium_base::integer;

/// A stream's nodes are about this long by default.
const USUAL_LEN: usize = 4096;
const HEADER: usize = 6;
const END: u8 = 0xFF;

pub fn elements(bytes: &[u8]) -> Result<Vec<Text<'_>>> {
    within(bytes, |input| {
        let (size, count) =
            (u32::from_le_bytes(input.array()?), u16::from_le_bytes(input.array()?));
        let mut elements = Vec::with_capacity(usize::from(count).min(bytes.len() / 2));
        while input.0 != [END] {
            let before = input.0.len();
            elements.push(element(input)?);
            input.take(size_digits(before - input.0.len()) as u64)?;
        }
        input.byte()?;
        let is_counted = count == u16::MAX || usize::from(count) == elements.len();
        ensure(size as usize == bytes.len() && is_counted, "a listpack has a wrong header")?;
        Ok(elements)
    })
}

#[inline]
fn element<'a>(input: &mut Input<'a>) -> Result<Text<'a>> {
    let first = input.byte()?;
    let len = match first {
        0..0x80 => return Ok(Text::of_integer(first.into())),
        0x80..0xC0 => (first & 0x3F).into(),
        0xC0..0xE0 => {
            let number = i16::from_be_bytes([first, input.byte()?]) << 3 >> 3;
            return Ok(Text::of_integer(number.into()));
        }
        0xE0..0xF0 => u16::from_be_bytes([first & 0x0F, input.byte()?]).into(),
        0xF0 => u32::from_le_bytes(input.array()?).into(),
        0xF1..=0xF3 => return input.signed(usize::from(first - 0xEF)).map(Text::of_integer),
        0xF4 => return input.signed(8).map(Text::of_integer),
        _ => return Err(Fault::Damaged("a listpack element has an unknown form")),
    };
    input.take(len).map(Text::Borrowed)
}

/// Past the first, each step comes one sooner than seven bits a digit would need.
#[inline]
fn size_digits(size: usize) -> usize {
    match size {
        0..128 => 1,
        128..16_383 => 2,
        16_383..2_097_151 => 3,
        2_097_151..268_435_455 => 4,
        _ => 5,
    }
}

#[derive(Default)]
pub struct Builder {
    bytes: Vec<u8>,
    count: usize,
}

impl Builder {
    pub fn start(&mut self) {
        self.bytes.reserve(USUAL_LEN.saturating_sub(self.bytes.len()));
        self.bytes.clear();
        self.bytes.resize(HEADER, 0);
        self.count = 0;
    }

    pub fn integer(&mut self, number: i64) {
        let bytes = number.to_le_bytes();
        match number {
            0..0x80 => self.push(&bytes[..1], &[]),
            -0x1000..0x1000 => self.push(&[0xC0 | bytes[1] & 0x1F], &bytes[..1]),
            -0x8000..0x8000 => self.push(&[0xF1], &bytes[..2]),
            -0x80_0000..0x80_0000 => self.push(&[0xF2], &bytes[..3]),
            -0x8000_0000..0x8000_0000 => self.push(&[0xF3], &bytes[..4]),
            _ => self.push(&[0xF4], &bytes),
        }
    }

    pub fn string(&mut self, string: &[u8]) {
        let [a, b, c, d] = (string.len() as u32).to_le_bytes();
        match (integer::parse(string), string.len()) {
            (Some(number), _) => self.integer(number),
            (_, 0..0x40) => self.push(&[0x80 | a], string),
            (_, 0x40..0x1000) => self.push(&[0xE0 | b, a], string),
            _ => self.push(&[0xF0, a, b, c, d], string),
        }
    }

    #[inline(always)]
    fn push(&mut self, head: &[u8], body: &[u8]) {
        let size = head.len() + body.len();
        let digits = size_digits(size);
        self.count += 1;
        if digits == 1 {
            return minium_base::bytes::append(&mut self.bytes, [head, body, &[size as u8]]);
        }
        minium_base::bytes::append(&mut self.bytes, [head, body]);
        for digit in (0..digits).rev() {
            let has_more = digit + 1 < digits;
            self.bytes.push((size >> (7 * digit)) as u8 & 0x7F | u8::from(has_more) << 7);
        }
    }

    pub fn finish(&mut self) -> &[u8] {
        self.bytes.push(END);
        let (size, count) =
            (self.bytes.len() as u32, u16::try_from(self.count).unwrap_or(u16::MAX));
        self.bytes[..4].copy_from_slice(&size.to_le_bytes());
        self.bytes[4..HEADER].copy_from_slice(&count.to_le_bytes());
        &self.bytes
    }
}
