//! A value as one run of bytes, which is a little shorter than its text.
//!
//! ```text
//! 00-7f | bytes |                        a string of that length
//! 80-9f                                  an integer from 0 to 31
//! a0-a7 | 1 to 8 bytes |                 a signed integer, little-endian like all numbers here
//! b0-d7 | 1 to 4 bytes |                 a float that is this integer, with 0 to 9 decimal places
//! e0-e2                                  null, false, true
//! e3-e4 | 8 bytes |                      an integer above `i64::MAX`, any other float
//! e5    | size | bytes |                 a longer string
//! e6    | size | count | value ... |     an array; `size` covers all that follows it
//! e7    | size | count | name, value ... |   an object
//! ```
//!
//! Sizes and counts are varints. A reader passes over any value in one step, and an edit rewrites
//! only the headers around it. Strings are UTF-8, and an object's names are distinct.

use minium_base::bytes::equal;
use minium_base::memory::footprint;
use smallvec::SmallVec;
use std::ops::Range;

const SMALL_INTEGER: u8 = 0x80;
const INTEGER: u8 = 0xa0;
const DECIMAL: u8 = 0xb0;
pub const NULL: u8 = 0xe0;
pub const FALSE: u8 = 0xe1;
pub const TRUE: u8 = 0xe2;
const UNSIGNED: u8 = 0xe3;
const FLOAT: u8 = 0xe4;
pub const LONG_STRING: u8 = 0xe5;
pub const ARRAY: u8 = 0xe6;
pub const OBJECT: u8 = 0xe7;

/// An edit moves up to this many bytes, and a lookup passes over as many.
pub const MAX_PACKED: usize = 4096;

const POWERS: [f64; 10] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9];

/// Packed values that are being written. A short one takes no allocation.
pub type Tape = SmallVec<[u8; 128]>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Integer(i64),
    /// Above `i64::MAX`. It is kept exactly, and otherwise acts as a float.
    Unsigned(u64),
    /// Finite.
    Float(f64),
}

impl Number {
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Integer(number) => number as f64,
            Self::Unsigned(number) => number as f64,
            Self::Float(number) => number,
        }
    }
}

impl From<u64> for Number {
    fn from(number: u64) -> Self {
        i64::try_from(number).map_or(Self::Unsigned(number), Self::Integer)
    }
}

/// A value's size by its tag, or 0 if that follows the tag.
static SIZES: [u8; 256] = {
    let (mut sizes, mut tag) = ([0; 256], 0);
    while tag < LONG_STRING {
        sizes[tag as usize] = 1 + match tag {
            ..SMALL_INTEGER => tag,
            INTEGER..DECIMAL => tag - INTEGER + 1,
            DECIMAL..NULL => (tag - DECIMAL) % 4 + 1,
            UNSIGNED | FLOAT => 8,
            _ => 0,
        };
        tag += 1;
    }
    sizes
};

/// The number at `at`, and where it ends.
#[inline(always)]
fn varint(bytes: &[u8], mut at: usize) -> (usize, usize) {
    let (mut number, mut shift) = (0, 0);
    loop {
        let byte = bytes[at];
        (number, shift, at) = (number | usize::from(byte & 0x7f) << shift, shift + 7, at + 1);
        if byte < 0x80 {
            return (number, at);
        }
    }
}

/// Where the value at `at` ends.
#[inline(always)]
pub fn end_of(bytes: &[u8], at: usize) -> usize {
    match SIZES[usize::from(bytes[at])] {
        0 => {
            let (size, start) = varint(bytes, at + 1);
            start + size
        }
        size => at + usize::from(size),
    }
}

/// Where the entry ends that is `count` entries on from `at`. An object's entry is a name and a value.
#[inline]
pub fn skip(bytes: &[u8], at: usize, count: usize, is_object: bool) -> usize {
    (0..count << usize::from(is_object)).fold(at, |at, _| end_of(bytes, at))
}

/// `value` is exactly one string.
#[inline(always)]
pub fn string(value: &[u8]) -> &[u8] {
    &value[if value[0] == LONG_STRING { varint(value, 1).1 } else { 1 }..]
}

/// `value` is exactly one number.
#[inline]
pub fn number(value: &[u8]) -> Number {
    let bits = value[1..].iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
    let signed = || (bits as i64) << (72 - 8 * value.len()) >> (72 - 8 * value.len());
    match value[0] {
        tag @ ..INTEGER => Number::Integer((tag - SMALL_INTEGER).into()),
        INTEGER..DECIMAL => Number::Integer(signed()),
        UNSIGNED => Number::Unsigned(bits),
        FLOAT => Number::Float(f64::from_bits(bits)),
        tag => Number::Float(signed() as f64 / POWERS[usize::from(tag - DECIMAL) / 4]),
    }
}

/// The number of entries in the container at `at`, and where they lie.
#[inline(always)]
pub fn contents(bytes: &[u8], at: usize) -> (usize, Range<usize>) {
    let (size, after_size) = varint(bytes, at + 1);
    let (count, start) = varint(bytes, after_size);
    (count, start..after_size + size)
}

/// Among an object's `entries`: the position of the member called `name`, and where its value starts.
#[inline(always)]
pub fn find_name(bytes: &[u8], entries: Range<usize>, name: &[u8]) -> Option<(usize, usize)> {
    let tag = if name.len() < SMALL_INTEGER.into() { name.len() as u8 } else { LONG_STRING };
    let (bytes, mut at, mut position) = (&bytes[..entries.end], entries.start, 0);
    // Testing the last byte first spares most names of the same length a comparison.
    let last = name.last().copied().unwrap_or(tag);
    while let Some(&found) = bytes.get(at) {
        let value =
            if found < SMALL_INTEGER { at + 1 + usize::from(found) } else { end_of(bytes, at) };
        if found == tag && bytes[value - 1] == last && equal(string(&bytes[at..value]), name) {
            return Some((position, value));
        }
        (at, position) = (end_of(bytes, value), position + 1);
    }
    None
}

fn put_varint(tape: &mut impl Extend<u8>, mut number: usize) {
    while number >= 0x80 {
        tape.extend([number as u8 | 0x80]);
        number >>= 7;
    }
    tape.extend([number as u8]);
}

type Header = SmallVec<[u8; 24]>;

fn string_header(len: usize) -> Header {
    if len < SMALL_INTEGER.into() {
        return Header::from_slice(&[len as u8]);
    }
    let mut header = Header::from_slice(&[LONG_STRING]);
    put_varint(&mut header, len);
    header
}

/// Of a container whose entries take `len` bytes.
fn header(tag: u8, count: usize, len: usize) -> Header {
    let mut header = Header::from_slice(&[tag]);
    put_varint(&mut header, len + count.max(1).ilog2() as usize / 7 + 1);
    put_varint(&mut header, count);
    header
}

#[inline]
pub fn put_string(tape: &mut Tape, string: &[u8]) {
    match string.len() {
        len @ ..0x80 => tape.push(len as u8),
        len => tape.extend_from_slice(&string_header(len)),
    }
    tape.extend_from_slice(string);
}

#[inline]
pub fn put_number(tape: &mut Tape, number: Number) {
    let width = |number: i64| (72 - (number ^ number >> 63).leading_zeros() as usize) / 8;
    let (tag, bits, width) = match number {
        Number::Integer(number @ 0..32) => return tape.push(SMALL_INTEGER + number as u8),
        Number::Integer(number) => {
            (INTEGER + width(number) as u8 - 1, number as u64, width(number))
        }
        Number::Unsigned(number) => (UNSIGNED, number, 8),
        Number::Float(number) => match decimal(number) {
            Some((digits, places)) => {
                (DECIMAL + 4 * places + width(digits) as u8 - 1, digits as u64, width(digits))
            }
            None => (FLOAT, number.to_bits(), 8),
        },
    };
    tape.push(tag);
    tape.extend_from_slice(&bits.to_le_bytes()[..width]);
}

/// The digits and the decimal places from which one division gives exactly `number`, if they are few.
fn decimal(number: f64) -> Option<(i64, u8)> {
    let (mut digits, mut places) = ((number * 1e9 + 0.5f64.copysign(number)) as i64, 9);
    while places > 0 && digits % 10 == 0 {
        (digits, places) = (digits / 10, places - 1);
    }
    let is_exact = (digits as f64 / POWERS[usize::from(places)]).to_bits() == number.to_bits();
    (is_exact && i32::try_from(digits).is_ok()).then_some((digits, places))
}

/// Starts a container, with room for the shortest header, and returns where its entries start.
#[inline]
pub fn open(tape: &mut Tape, tag: u8) -> usize {
    tape.extend_from_slice(&[tag, 0, 0]);
    tape.len()
}

pub fn close(tape: &mut Tape, start: usize, count: usize) {
    let header = header(tape[start - 3], count, tape.len() - start);
    tape[start - 3..start].copy_from_slice(&header[..3]);
    if header.len() > 3 {
        tape.insert_from_slice(start, &header[3..]);
    }
}

/// One level of the way to a value.
#[derive(Clone, Copy)]
pub enum Step<'a> {
    Name(&'a [u8]),
    /// In an array.
    Index(usize),
    /// Among the entries of an array or an object.
    Position(usize),
    /// It leads to no value.
    Nowhere,
}

impl Step<'_> {
    /// For all but a name.
    #[inline(always)]
    pub fn position(self, is_object: bool, len: usize) -> Option<usize> {
        match self {
            Self::Index(position) if !is_object && position < len => Some(position),
            Self::Position(position) if position < len => Some(position),
            _ => None,
        }
    }
}

/// The position of the entry that `step` leads to from the value at `at`, and where its value starts.
#[inline(always)]
pub fn find(bytes: &[u8], at: usize, step: Step<'_>) -> Option<(usize, usize)> {
    let is_object = bytes[at] == OBJECT;
    if !is_object && bytes[at] != ARRAY {
        return None;
    }
    let (count, entries) = contents(bytes, at);
    match step {
        Step::Name(name) if is_object => find_name(bytes, entries, name),
        _ => {
            let position = step.position(is_object, count)?;
            Some((position, value_at(bytes, entries.start, position, is_object)))
        }
    }
}

/// Where the value starts of the entry that is `count` entries on from `at`.
#[inline]
pub fn value_at(bytes: &[u8], at: usize, count: usize, is_object: bool) -> usize {
    let entry = skip(bytes, at, count, is_object);
    if is_object { end_of(bytes, entry) } else { entry }
}

/// What is done to a value, which must be of the right type. All bytes but a suffix's are packed.
pub enum Change<'a> {
    Replace(&'a [u8]),
    AppendToString(&'a [u8]),
    /// Puts `count` entries in place of those at some positions. An object only gains them, at its end.
    Splice {
        positions: Range<usize>,
        entries: &'a [u8],
        count: usize,
    },
    /// Removes an object's member. The last takes its position, as it does in RedisJSON.
    SwapRemove(usize),
}

/// Changes the value that `steps` lead to from the one at `at`. `None` if there is no such value.
#[inline]
pub fn apply<'a>(
    bytes: &mut Vec<u8>,
    at: usize,
    steps: &mut impl Iterator<Item = Step<'a>>,
    change: &Change<'_>,
) -> Option<()> {
    let (mut at, mut outer, old_len) = (at, SmallVec::<[usize; 8]>::new(), bytes.len());
    for step in steps {
        outer.push(at);
        at = find(bytes, at, step)?.1;
    }
    match *change {
        Change::Replace(value) => {
            let end = end_of(bytes, at);
            splice(bytes, at..end, value);
        }
        _ => change_inside(bytes, at, change),
    }
    if bytes.len() != old_len {
        outer.iter().rev().for_each(|&at| resize(bytes, at, old_len, 0));
    }
    Some(())
}

fn change_inside(bytes: &mut Vec<u8>, at: usize, change: &Change<'_>) {
    let (old_len, is_object) = (bytes.len(), bytes[at] == OBJECT);
    match *change {
        Change::Replace(_) => unreachable!("it changes the whole value"),
        Change::AppendToString(suffix) => {
            let end = end_of(bytes, at);
            let len = string(&bytes[at..end]).len();
            splice(bytes, end..end, suffix);
            splice(bytes, at..end - len, &string_header(len + suffix.len()));
        }
        Change::Splice { ref positions, entries, count } => {
            let start = match contents(bytes, at) {
                (len, old) if positions.start == len => old.end,
                (_, old) => skip(bytes, old.start, positions.start, is_object),
            };
            let end = skip(bytes, start, positions.len(), is_object);
            splice(bytes, start..end, entries);
            resize(bytes, at, old_len, count as isize - positions.len() as isize);
        }
        Change::SwapRemove(position) => {
            let (count, entries) = contents(bytes, at);
            let start = skip(bytes, entries.start, position, true);
            let last = skip(bytes, start, count - 1 - position, true);
            let (len, moved) = (skip(bytes, start, 1, true) - start, entries.end - last);
            bytes[start..entries.end].rotate_right(moved);
            let start = if start == last { start } else { start + moved };
            splice(bytes, start..start + len, &[]);
            resize(bytes, at, old_len, -1);
        }
    }
}

/// Corrects the header at `at`, for changes inside its container since `bytes` had `old_len`.
fn resize(bytes: &mut Vec<u8>, at: usize, old_len: usize, new_entries: isize) {
    let (count, entries) = contents(bytes, at);
    let len = entries.len() + bytes.len() - old_len;
    let header = header(bytes[at], count.wrapping_add_signed(new_entries), len);
    splice(bytes, at..entries.start, &header);
}

/// Keeps the allocation close to the length, with room for a long string to go on growing.
#[inline]
pub fn splice(bytes: &mut Vec<u8>, range: Range<usize>, new: &[u8]) {
    if range.len() == new.len() {
        return minium_base::bytes::copy(new, &mut bytes[range]);
    }
    let (old_len, len) = (bytes.len(), bytes.len() - range.len() + new.len());
    if len > bytes.capacity() || len < bytes.capacity() / 3 * 2 {
        let room = if len > 2 * MAX_PACKED && new.len() < len / 8 { len / 8 } else { 0 };
        let mut fresh = Vec::with_capacity(footprint(len + room));
        for part in [&bytes[..range.start], new, &bytes[range.end..]] {
            fresh.extend_from_slice(part);
        }
        return *bytes = fresh;
    }
    bytes.resize(len.max(old_len), 0);
    bytes.copy_within(range.end..old_len, range.start + new.len());
    bytes[range.start..][..new.len()].copy_from_slice(new);
    bytes.truncate(len);
}

/// A copy that can use all that the allocator gives it.
pub fn owned(bytes: &[u8]) -> Vec<u8> {
    let mut copy = Vec::with_capacity(footprint(bytes.len()));
    copy.extend_from_slice(bytes);
    copy
}

/// Whether `value`, which is exactly one, is a container that is too large to stay packed.
#[inline]
pub fn is_oversize(value: &[u8]) -> bool {
    value.len() > MAX_PACKED && value[0] >= ARRAY
}
