//! The packed forms that minium reads but never writes: ziplists, zipmaps and intsets.

use super::input::within;
use super::{Fault, Input, Result, Text, ensure};

const END: u8 = 0xFF;
/// Four more bytes hold the length.
const LONG: u8 = 0xFE;

/// ```text
/// | size u32 | last entry's offset u32 | count u16 | entry ... | 0xFF |
///
/// entry   size of the one before, then   00LLLLLL | 01LLLLLL L | 0x80 u32 BE, and the bytes
///         or   0xFE i8 | 0xC0 i16 | 0xF0 i24 | 0xD0 i32 | 0xE0 i64 | 0xF1 to 0xFD for 0 to 12
/// ```
pub fn ziplist(bytes: &[u8]) -> Result<Vec<Text<'_>>> {
    within(bytes, |input| {
        let size = u32::from_le_bytes(input.array()?);
        input.take(4)?;
        let count = u16::from_le_bytes(input.array()?);
        let (mut elements, mut previous_size) = (Vec::new(), 0);
        loop {
            let before = input.0.len();
            let Some(claimed) = short_length(input)? else { break };
            ensure(claimed == previous_size, "a ziplist's entries do not link up")?;
            elements.push(ziplist_entry(input)?);
            previous_size = (before - input.0.len()) as u64;
        }
        let is_counted = count == u16::MAX || usize::from(count) == elements.len();
        ensure(size as usize == bytes.len() && is_counted, "a ziplist has a wrong header")?;
        Ok(elements)
    })
}

fn ziplist_entry<'a>(input: &mut Input<'a>) -> Result<Text<'a>> {
    if let Some(..=0x80) = input.0.first() {
        let len = input.length()?;
        return input.take(len).map(Text::Borrowed);
    }
    let width = match input.byte()? {
        0xFE => 1,
        0xC0 => 2,
        0xF0 => 3,
        0xD0 => 4,
        0xE0 => 8,
        small @ 0xF1..=0xFD => return Ok(Text::of_integer((small - 0xF1).into())),
        _ => return Err(Fault::Damaged("a ziplist entry has an unknown form")),
    };
    input.signed(width).map(Text::of_integer)
}

/// `None` at the end.
fn short_length(input: &mut Input<'_>) -> Result<Option<u64>> {
    Ok(match input.byte()? {
        END => None,
        LONG => Some(u32::from_le_bytes(input.array()?).into()),
        len => Some(len.into()),
    })
}

/// ```text
/// | count u8 | length, name, length, padding's length u8, value, padding | ... | 0xFF |
/// ```
pub fn zipmap(bytes: &[u8]) -> Result<Vec<Text<'_>>> {
    within(bytes, |input| {
        input.byte()?;
        let mut elements = Vec::new();
        while let Some(len) = short_length(input)? {
            elements.push(Text::Borrowed(input.take(len)?));
            let (len, padding) = (short_length(input)?.ok_or(Fault::Truncated)?, input.byte()?);
            elements.push(Text::Borrowed(input.take(len)?));
            input.take(padding.into())?;
        }
        Ok(elements)
    })
}

/// ```text
/// | width u32 | count u32 | integer ... |      ascending
/// ```
pub fn intset(bytes: &[u8]) -> Result<Vec<i64>> {
    within(bytes, |input| {
        let (width, count) =
            (u32::from_le_bytes(input.array()?), u32::from_le_bytes(input.array()?));
        ensure(matches!(width, 2 | 4 | 8), "an intset has an unknown width")?;
        let body = input.take(u64::from(count) * u64::from(width))?;
        Ok(match width {
            2 => body.as_chunks().0.iter().map(|it| i16::from_le_bytes(*it).into()).collect(),
            4 => body.as_chunks().0.iter().map(|it| i32::from_le_bytes(*it).into()).collect(),
            _ => body.as_chunks().0.iter().map(|it| i64::from_le_bytes(*it)).collect(),
        })
    })
}
