//! Reads a large value as it was at one instant, a slice at a time, while commands go on changing it.
//!
//! Freezing copies nothing. A cursor walks the value, and behind it anything may change. Ahead of it,
//! an element that is about to change or go is first kept for the walk, and one that is newer than
//! the instant is listed so that the walk passes over it. So a write pays for the elements that it
//! touches, and never for the size of the value.
//!
//! Snapshots read values so, and so do commands with very long replies.
//!
//! Each encoding does this in its own `frozen.rs`, by its own order. They share the `Tracker`.

mod long_read;
mod patches;
#[cfg(test)]
mod tests;

pub use crate::tracker::{Freezable, Tracker, View};
pub use patches::Patches;

use crate::encoding::members::Members;
use crate::encoding::quicklist::Quicklist;
use crate::encoding::skiplist::Skiplist;
use crate::encoding::stream_node::Node;
use crate::value::Value;
use crate::value::array::FrozenArray;
use crate::value::hash::Field;
use crate::value::stream::Log;
use std::ops::Range;

/// About how much of a value's memory one slice covers: a tenth of a millisecond's work or two.
pub(crate) const SLICE_BYTES: usize = 32 << 10;
/// Copying and compressing a string is quicker than that.
const STRING_SLICE_BYTES: usize = 64 << 10;

pub enum Part<'a> {
    /// The next bytes of a string.
    Bytes(&'a [u8]),
    /// Of a list, in order, or of a set.
    Element(&'a [u8]),
    /// Of a sorted set, from the top down, which is the order that loads fastest.
    Scored(&'a [u8], f64),
    Field(Field<'a>),
    /// Of a stream, in order. It is not empty.
    Node(&'a Node),
    /// Of an array, in order of index.
    Indexed(u64, &'a [u8]),
}

pub struct Frozen {
    form: Form,
    /// Bytes of a string, nodes of a stream, and otherwise elements.
    len: usize,
    unread: usize,
    per_slice: usize,
}

enum Form {
    String(Patches),
    List(View<Quicklist>),
    Set(View<Members>),
    Hash(View<Members>),
    SortedSet(View<Skiplist>),
    Stream(View<Log>),
    Array(FrozenArray),
}

impl Frozen {
    /// `None` for a form that cannot be frozen, such as a listpack. Call `thaw` when it is over.
    pub fn of(value: &mut Value) -> Option<Self> {
        let slices = value.heap_bytes().div_ceil(SLICE_BYTES).max(1);
        let (len, form) = match value {
            Value::List(list) => (list.len(), Form::List(list.large_mut()?.freeze())),
            Value::Set(set) => (set.len(), Form::Set(set.large_mut()?.freeze())),
            Value::Hash(hash) => (hash.len(), Form::Hash(hash.large_mut()?.freeze())),
            Value::SortedSet(set) => (set.len(), Form::SortedSet(set.large_mut()?.freeze())),
            Value::Stream(stream) => {
                (stream.log().filled_node_count(), Form::Stream(stream.log_mut().freeze()))
            }
            Value::Array(array) => (array.count(), Form::Array(array.freeze())),
            other => {
                let len = other.string()?.len();
                (len, Form::String(Patches::new(len)))
            }
        };
        Some(Self { form, len, unread: len, per_slice: len.div_ceil(slices).max(1) })
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// A string cannot tell the walk itself. Call this before the bytes at `changed` change.
    pub fn before_edit(&mut self, string: &[u8], changed: Range<usize>) {
        if let Form::String(patches) = &mut self.form {
            patches.keep(string, changed);
        }
    }

    /// Shows `visit` the next slice of `value`, and says whether that was the last.
    pub fn read(&mut self, value: &Value, mut visit: impl FnMut(Part<'_>)) -> bool {
        let (count, unread) = (self.per_slice, &mut self.unread);
        let mut visit = |part: Part<'_>| {
            let len = if let Part::Bytes(bytes) = &part { bytes.len() } else { 1 };
            *unread = unread.checked_sub(len).expect("no more than the value had");
            visit(part);
        };
        let is_done = match (&mut self.form, value) {
            (Form::String(patches), value) => {
                let string = value.string().expect("a value keeps its type");
                visit(Part::Bytes(&patches.read(string, STRING_SLICE_BYTES)));
                patches.is_done()
            }
            (Form::List(view), Value::List(list)) => view.read(list.large(), |walk, list| {
                walk.read(list, count, |element| visit(Part::Element(element)))
            }),
            (Form::Set(view), Value::Set(set)) => view.read(set.large(), |walk, members| {
                walk.read(members, count, |member| visit(Part::Element(member.name())))
            }),
            (Form::Hash(view), Value::Hash(hash)) => view.read(hash.large(), |walk, members| {
                walk.read(members, count, |member| visit(Part::Field(member.into())))
            }),
            (Form::SortedSet(view), Value::SortedSet(set)) => {
                view.read(set.large(), |walk, set| {
                    walk.read(set, count, |member, score| visit(Part::Scored(member, score)))
                })
            }
            (Form::Stream(view), Value::Stream(stream)) => view
                .read(Some(stream.log()), |walk, log| {
                    walk.read(log, count, |node| visit(Part::Node(node)))
                }),
            (Form::Array(frozen), Value::Array(array)) => {
                frozen.read(array, count, |index, value| visit(Part::Indexed(index, value)))
            }
            _ => unreachable!("a value keeps its type"),
        };
        assert!(!is_done || self.unread == 0, "all that the value had has been read");
        is_done
    }
}

impl Value {
    /// Stops it from keeping what changes.
    pub fn thaw(&mut self) {
        match self {
            Value::List(list) => list.large_mut().into_iter().for_each(Freezable::thaw),
            Value::Set(set) => set.large_mut().into_iter().for_each(Freezable::thaw),
            Value::Hash(hash) => hash.large_mut().into_iter().for_each(Freezable::thaw),
            Value::SortedSet(set) => set.large_mut().into_iter().for_each(Freezable::thaw),
            Value::Stream(stream) => stream.thaw(),
            Value::Array(array) => array.thaw(),
            Value::Module(module) => module.0.thaw(),
            _ => {}
        }
    }
}
