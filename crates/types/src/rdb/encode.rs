//! Writes a value, at once or a slice at a time.
//!
//! Lists, sets, hashes and sorted sets are written element by element, which every Redis loads into
//! its own compact encodings. That form has no inner sizes, so it can be cut anywhere.

use super::{Dialect, Output, lzf, module, stream, tag};
use crate::encoding::stream_node::Id;
use crate::module::{Cursor, SLICE_BYTES};
use crate::value::Value;

/// `None` stands for a string that is packed into its record.
#[inline]
pub fn tag_of(value: Option<&Value>) -> u8 {
    match value {
        None | Some(Value::String(_) | Value::Bulk(_)) => tag::STRING,
        Some(Value::List(_)) => tag::LIST,
        Some(Value::Set(_)) => tag::SET,
        Some(Value::SortedSet(_)) => tag::ZSET,
        Some(Value::Hash(hash)) if hash.next_deadline().is_some() => tag::HASH_WITH_DEADLINES,
        Some(Value::Hash(_)) => tag::HASH,
        Some(Value::Stream(_)) => tag::STREAM_3,
        Some(Value::Module(_)) => tag::MODULE,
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

/// How far the writing of one value has come. The value must not change until it is done.
#[derive(Default)]
pub struct Slices {
    count: usize,
    has_started: bool,
    /// An index, an offset or a scan cursor.
    cursor: u64,
    next_node: Id,
    module_cursor: Cursor,
    /// How long a string's slices have come to, if they are compressed.
    compressed_len: Option<usize>,
}

impl Slices {
    /// `None` for a value that is small enough to be written at once.
    #[inline]
    pub fn of(value: &Value) -> Option<Self> {
        let count = value.heap_bytes().div_ceil(SLICE_BYTES);
        (count > 1).then(|| Self { count, ..Self::default() })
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
                let string = value.string().unwrap_or_default();
                let slice = &string[done..string.len().min(done + SLICE_BYTES)];
                self.write_string_slice(out, slice, is_first);
                self.advance(slice.len(), string.len())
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
            Value::Set(set) => {
                self.cursor = set.scan(self.cursor, share(out, set.len()), |one| out.string(one));
                self.cursor == 0
            }
            Value::Hash(hash)
                if out.dialect == Dialect::Valkey && hash.next_deadline().is_some() =>
            {
                self.cursor = hash.scan(self.cursor, share(out, hash.len()), |field| {
                    out.string(field.name);
                    out.string(field.value);
                    out.raw(&field.deadline.unwrap_or(-1).to_le_bytes());
                });
                self.cursor == 0
            }
            Value::Hash(hash) => {
                let earliest = hash.next_deadline();
                if let Some(earliest) = earliest.filter(|_| is_first) {
                    out.raw(&earliest.to_le_bytes());
                }
                self.cursor = hash.scan(self.cursor, share(out, hash.len()), |field| {
                    if let Some(earliest) = earliest {
                        out.length(field.deadline.map_or(0, |time| (time - earliest + 1) as u64));
                    }
                    out.string(field.name);
                    out.string(field.value);
                });
                self.cursor == 0
            }
            Value::Stream(value) => {
                if is_first {
                    out.count(value.log().nodes().count());
                }
                let count = value.log().node_count().div_ceil(slices);
                let next = stream::encode_nodes(out, value.log(), self.next_node, count);
                match next {
                    Some(next) => self.next_node = next,
                    None => stream::encode_rest(out, value),
                }
                next.is_none()
            }
            Value::Module(value) => {
                module::encode(out, &*value.0, &mut self.module_cursor, is_first)
            }
        }
    }

    /// Writes what belongs before the first slice, but is known only after the last.
    pub fn write_head(&self, out: &mut Output, value: &Value) {
        match (value.string(), self.compressed_len) {
            (Some(string), Some(stored)) => out.compressed_head(stored, string.len()),
            (Some(string), None) => out.count(string.len()),
            _ => {}
        }
    }

    /// The first slice decides whether all are compressed.
    fn write_string_slice(&mut self, out: &mut Output, slice: &[u8], is_first: bool) {
        let start = out.bytes.len();
        if self.compressed_len.is_some() || is_first && out.compresses {
            lzf::compress(slice, &mut out.bytes);
            let stored = out.bytes.len() - start;
            if !is_first || stored < slice.len() {
                *self.compressed_len.get_or_insert(0) += stored;
                return;
            }
            out.bytes.truncate(start);
        }
        out.raw(slice);
    }

    fn advance(&mut self, count: usize, len: usize) -> bool {
        self.cursor += count as u64;
        self.cursor == len as u64
    }
}
