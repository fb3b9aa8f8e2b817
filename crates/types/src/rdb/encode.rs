//! Writes a value, at once or a slice at a time.
//!
//! An intset is written packed. Other lists, sets, hashes and sorted sets go element by element, which
//! every Redis loads into its own compact encodings. minium's listpack is not Redis's, so its elements
//! must be framed again either way, and that form has no inner sizes, so it can be cut anywhere.

use super::{Dialect, Output, array, module, stream, tag};
use crate::encoding::intset::IntSet;
use crate::module::{Cursor, SLICE_BYTES};
use crate::value::Value;
use crate::value::hash::Field;
use crate::value::set::Set;
use minium_base::UnixMs;

/// `None` stands for a string that is packed into its record.
#[inline]
pub fn tag_of(value: Option<&Value>) -> u8 {
    match value {
        None | Some(Value::String(_) | Value::Bulk(_)) => tag::STRING,
        Some(Value::List(_)) => tag::LIST,
        Some(Value::Set(set)) if packed_integers(set).is_some() => tag::SET_INTSET,
        Some(Value::Set(_)) => tag::SET,
        Some(Value::SortedSet(_)) => tag::ZSET,
        Some(Value::Hash(hash)) if hash.next_deadline().is_some() => tag::HASH_WITH_DEADLINES,
        Some(Value::Hash(_)) => tag::HASH,
        Some(Value::Stream(value)) => stream::tag_of(value),
        Some(Value::Array(_)) => tag::ARRAY,
        Some(Value::Module(_)) => tag::MODULE,
    }
}

fn packed_integers(set: &Set) -> Option<&IntSet> {
    // Redis's form has 32 bits for its size.
    set.as_intset().filter(|numbers| (1..1 << 28).contains(&numbers.len()))
}

fn write_intset(out: &mut Output, numbers: &IntSet) {
    fn write<const WIDTH: usize>(out: &mut Output, numbers: &IntSet) {
        out.count(8 + WIDTH * numbers.len());
        out.raw([WIDTH as u32, numbers.len() as u32].map(u32::to_le_bytes).as_flattened());
        numbers.iter().for_each(|number| out.raw(&number.to_le_bytes()[..WIDTH]));
    }
    // The complement of a negative number needs as many bits as it does.
    match (!numbers.get(0)).max(numbers.get(numbers.len() - 1)) {
        ..0x8000 => write::<2>(out, numbers),
        0x8000..0x8000_0000 => write::<4>(out, numbers),
        _ => write::<8>(out, numbers),
    }
}

/// Writes a collection, or else `string`, without its tag.
#[inline]
pub fn encode(out: &mut Output, value: Option<&Value>, string: &[u8]) {
    match value {
        None | Some(Value::String(_) | Value::Bulk(_)) => out.string(string),
        Some(value) => {
            let mut whole = Slices { count: 1, ..Slices::default() };
            while !whole.write_next(out, value) {}
        }
    }
}

/// What a hash has before its length. `earliest` is the earliest of its fields' deadlines.
pub(super) fn write_earliest_deadline(out: &mut Output, earliest: Option<UnixMs>) {
    if let Some(earliest) = earliest.filter(|_| out.dialect == Dialect::Redis) {
        out.raw(&earliest.to_le_bytes());
    }
}

#[inline]
pub(super) fn write_field(out: &mut Output, field: Field<'_>, earliest: Option<UnixMs>) {
    if let Some(earliest) = earliest.filter(|_| out.dialect == Dialect::Redis) {
        out.length(field.deadline.map_or(0, |time| (time - earliest + 1) as u64));
    }
    out.string(field.name);
    out.string(field.value);
    if earliest.is_some() && out.dialect == Dialect::Valkey {
        out.raw(&field.deadline.unwrap_or(-1).to_le_bytes());
    }
}

/// How far the writing of one value has come. The value must not change until it is done; one that
/// may needs `FrozenSlices`.
#[derive(Default)]
pub struct Slices {
    count: usize,
    has_started: bool,
    /// An index, an offset or a scan cursor.
    cursor: u64,
    module_cursor: Cursor,
}

impl Slices {
    pub fn of(value: &Value) -> Self {
        Self { count: value.heap_bytes().div_ceil(SLICE_BYTES).max(1), ..Self::default() }
    }

    /// Says whether that was the last.
    pub fn write_next(&mut self, out: &mut Output, value: &Value) -> bool {
        let is_first = !std::mem::replace(&mut self.has_started, true);
        let slices = self.count;
        let share = |out: &mut Output, len: usize| {
            if is_first {
                out.count(len);
            }
            if slices == 1 { usize::MAX } else { len.div_ceil(slices) }
        };
        let done = self.cursor as usize;
        match value {
            Value::String(_) | Value::Bulk(_) => {
                out.string(value.string().unwrap_or_default());
                true
            }
            Value::List(list) => {
                let count = share(out, list.len()).min(list.len() - done);
                list.visit(done..done + count, |element| out.string(element));
                self.advance(count, list.len())
            }
            Value::SortedSet(set) => {
                // From the top down, which is the order that Redis's skiplist loads fastest.
                let (end, count) = (set.len() - done, share(out, set.len()).min(set.len() - done));
                set.visit(end - count..end, !set.is_small() || slices > 1, |(member, score)| {
                    out.string(member);
                    out.raw(&score.to_le_bytes());
                });
                self.advance(count, set.len())
            }
            Value::Set(set) if let Some(numbers) = packed_integers(set) => {
                write_intset(out, numbers);
                true
            }
            Value::Set(set) => {
                self.cursor = set.scan(self.cursor, share(out, set.len()), |one| out.string(one));
                self.cursor == 0
            }
            Value::Hash(hash) => {
                let earliest = hash.next_deadline();
                if is_first {
                    write_earliest_deadline(out, earliest);
                }
                let count = share(out, hash.len());
                self.cursor = hash.scan(self.cursor, count, |it| write_field(out, it, earliest));
                self.cursor == 0
            }
            Value::Stream(value) => {
                stream::encode(out, value);
                true
            }
            Value::Array(value) => {
                array::encode(out, value);
                true
            }
            Value::Module(value) => {
                module::encode(out, &*value.0, &mut self.module_cursor, is_first)
            }
        }
    }

    fn advance(&mut self, count: usize, len: usize) -> bool {
        self.cursor += count as u64;
        self.cursor == len as u64
    }
}
