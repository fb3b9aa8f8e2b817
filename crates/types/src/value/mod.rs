//! What a key can hold.
//!
//! Each collection type is at most 16 bytes, and lives inside its key's record. Each has
//! `encoding`, `heap_bytes` and `allocations`, with the meanings given on `Value`.

pub mod array;
mod boxed;
pub mod hash;
pub mod list;
pub mod set;
pub mod sorted_set;
pub mod stream;

pub use boxed::Module;

use array::Array;
use hash::Hash;
use list::List;
use minium_base::bulk::Bulk;
use minium_base::{UnixMs, memory};
use set::Set;
use sorted_set::SortedSet;
use stream::Stream;

const _: () = assert!(size_of::<Value>() == 24 && align_of::<Value>() == 8);

/// A type that a command can ask a key for.
pub trait Collection: Sized + Into<Value> {
    fn of(value: &Value) -> Option<&Self>;
    fn of_mut(value: &mut Value) -> Option<&mut Self>;
}

macro_rules! collections {
    ($($type:ident),*) => {
        #[derive(Clone)]
        pub enum Value {
            /// A string that is long, or edited in place. Others are packed into their record.
            String(Vec<u8>),
            /// A long string that has not been edited since it was stored.
            Bulk(Bulk),
            $($type($type),)*
        }

        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Kind {
            String,
            $($type,)*
        }

        impl Value {
            pub fn kind(&self) -> Kind {
                match self {
                    Value::String(_) | Value::Bulk(_) => Kind::String,
                    $(Value::$type(_) => Kind::$type,)*
                }
            }

            /// The name that OBJECT ENCODING gives.
            pub fn encoding(&self) -> &'static str {
                match self {
                    Value::String(_) | Value::Bulk(_) => "raw",
                    $(Value::$type(value) => value.encoding(),)*
                }
            }

            /// The memory that the value owns, as the allocator counts it. It must be quick.
            pub fn heap_bytes(&self) -> usize {
                match self {
                    Value::String(bytes) => memory::footprint(bytes.capacity()),
                    Value::Bulk(bulk) => bulk.heap_bytes(),
                    $(Value::$type(value) => value.heap_bytes(),)*
                }
            }

            /// About how many allocations dropping the value would free.
            pub fn allocations(&self) -> usize {
                match self {
                    Value::String(_) | Value::Bulk(_) => 1,
                    $(Value::$type(value) => value.allocations(),)*
                }
            }
        }

        $(
            impl Collection for $type {
                #[inline(always)]
                fn of(value: &Value) -> Option<&Self> {
                    if let Value::$type(value) = value { Some(value) } else { None }
                }

                #[inline(always)]
                fn of_mut(value: &mut Value) -> Option<&mut Self> {
                    if let Value::$type(value) = value { Some(value) } else { None }
                }
            }

            impl From<$type> for Value {
                fn from(value: $type) -> Self {
                    Value::$type(value)
                }
            }
        )*
    };
}

collections!(List, Hash, Set, SortedSet, Stream, Array, Module);

/// The name that TYPE gives. `None` stands for a string that is packed into its record.
#[inline]
pub fn type_name(value: Option<&Value>) -> &'static str {
    match value {
        None | Some(Value::String(_) | Value::Bulk(_)) => "string",
        Some(Value::List(_)) => "list",
        Some(Value::Hash(_)) => "hash",
        Some(Value::Set(_)) => "set",
        Some(Value::SortedSet(_)) => "zset",
        Some(Value::Stream(_)) => "stream",
        Some(Value::Array(_)) => "array",
        Some(Value::Module(module)) => module.0.module_type().name,
    }
}

impl Value {
    #[inline]
    pub fn string(&self) -> Option<&[u8]> {
        match self {
            Value::String(string) => Some(string),
            Value::Bulk(bulk) => Some(bulk),
            _ => None,
        }
    }

    /// See `ModuleValue::is_opaque`.
    #[inline]
    pub fn is_opaque(&self) -> bool {
        matches!(self, Value::Module(module) if module.0.is_opaque())
    }

    /// For defragmenting a value that is too large to copy at one go. Moves the piece at `cursor`,
    /// which starts at 0, to fresh memory, and returns the bytes copied, or `None` after the last.
    pub fn relocate_piece(&mut self, cursor: &mut u64) -> Option<usize> {
        match self {
            Value::List(list) => list.relocate_piece(cursor),
            Value::Hash(hash) => hash.relocate_piece(cursor),
            Value::Set(set) => set.relocate_piece(cursor),
            Value::SortedSet(set) => set.relocate_piece(cursor),
            Value::Array(array) => array.relocate_piece(cursor),
            Value::Module(module) => module.0.relocate_piece(cursor),
            // These are a few long blocks, or blocks that are freed in the order that they were made.
            Value::String(_) | Value::Bulk(_) | Value::Stream(_) => None,
        }
    }

    /// The earliest deadline of any part of the value.
    #[inline]
    pub fn next_field_deadline(&self) -> Option<UnixMs> {
        match self {
            Value::Hash(hash) => hash.next_deadline(),
            Value::Stream(stream) => stream.producers()?.next_deadline(),
            _ => None,
        }
    }
}

/// Lengthens a string with zeros to at least `len`, leaving room for it to go on growing.
pub fn lengthen(string: &mut Vec<u8>, len: usize) {
    if len > string.len() {
        reserve(string, len);
        string.resize(len, 0);
    }
}

/// Makes room for `len` bytes in all. A large string grows by an eighth, where a `Vec` would double.
pub fn reserve(string: &mut Vec<u8>, len: usize) {
    let capacity = string.capacity();
    if len > capacity {
        let roomy = capacity + if capacity < 1 << 20 { capacity } else { capacity / 8 };
        string.reserve_exact(len.max(roomy) - string.len());
    }
}
