//! Arrays.
//!
//! ```text
//! array     | count | 0, or 1 and the index before the cursor | element ... |
//! element   | index | kind | a string, or 8 bytes of integer or double |
//! ```

use super::{Fault, Input, Output, Result, Text, ensure};
use crate::encoding::array_slice::POSITIONS;
use crate::value::array::{Array, LAST_INDEX, spell_double};

const STRING: u64 = 0;
const INTEGER: u64 = 1;
const DOUBLE: u64 = 2;
const SHORT_STRING: u64 = 3;

const UNKNOWN_KIND: Fault = Fault::Damaged("an array has an element of no known kind");

pub fn encode(out: &mut Output, array: &Array) {
    out.count(array.count());
    encode_cursor(out, array.cursor());
    array.range(0..=LAST_INDEX).for_each(|(index, value)| encode_element(out, index, value));
}

pub fn encode_cursor(out: &mut Output, cursor: u64) {
    out.length(cursor.min(1));
    cursor.checked_sub(1).inspect(|&index| out.length(index));
}

#[inline]
pub fn encode_element(out: &mut Output, index: u64, value: &[u8]) {
    out.length(index);
    out.byte(STRING as u8);
    out.string(value);
}

fn index(input: &mut Input<'_>) -> Result<u64> {
    let index = input.length()?;
    ensure(index <= LAST_INDEX, "an array's index is out of range").map(|()| index)
}

fn cursor(input: &mut Input<'_>) -> Result<u64> {
    match input.length()? {
        0 => Ok(0),
        // The greatest number also stands for no index.
        1 => Ok(input.length()?.wrapping_add(1)),
        _ => Err(Fault::Damaged("an array's cursor is damaged")),
    }
}

pub fn decode(input: &mut Input<'_>) -> Result<Array> {
    let (count, mut array) = (input.count()?, Array::default());
    array.set_cursor(cursor(input)?);
    // Neighbours are stored together, a slice at a time.
    let (mut run, mut first) = (Vec::with_capacity(count.min(POSITIONS as usize)), 0);
    for _ in 0..count {
        let index = index(input)?;
        if index != first + run.len() as u64 || index.is_multiple_of(POSITIONS) {
            array.set(first, &run);
            run.clear();
            first = index;
        }
        run.push(match input.length()? {
            STRING | SHORT_STRING => input.string()?,
            INTEGER => Text::of_integer(input.signed(8)?),
            DOUBLE => Text::Expanded(spell_double(input.double()?).as_ref().into()),
            _ => return Err(UNKNOWN_KIND),
        });
    }
    array.set(first, &run);
    ensure(array.count() == count, "an array has an index twice").map(|()| array)
}

pub fn skip(input: &mut Input<'_>) -> Result<()> {
    let (count, _) = (input.count()?, cursor(input)?);
    (0..count).try_for_each(|_| match input.length().and(input.length())? {
        STRING | SHORT_STRING => input.skip_string(),
        INTEGER | DOUBLE => input.take(8).map(drop),
        _ => Err(UNKNOWN_KIND),
    })
}
