//! Redis's RDB format, for files and for DUMP payloads. It does no I/O, and trusts no input: every
//! count and length is checked against the bytes that are there before anything is allocated for it.

mod array;
mod decode;
mod encode;
pub mod file;
mod frozen;
mod input;
mod legacy;
mod listpack;
pub mod module;
mod output;
pub mod payload;
mod skip;
mod stream;
mod template;
mod version;

pub use decode::Decoded;
pub use encode::{Slices, encode, tag_of};
pub use frozen::FrozenSlices;
pub use input::{Input, Text};
pub use output::Output;
pub use version::{Dialect, NEWEST_VERSION, VERSION, VERSION_WITH_FIELD_DEADLINES, version_for};

use crate::encoding::lzf;
use std::fmt;

/// The byte that says how a value is laid out.
mod tag {
    pub const STRING: u8 = 0;
    pub const LIST: u8 = 1;
    pub const SET: u8 = 2;
    pub const ZSET_WITH_TEXT_SCORES: u8 = 3;
    pub const HASH: u8 = 4;
    pub const ZSET: u8 = 5;
    pub const MODULE: u8 = 7;
    pub const HASH_ZIPMAP: u8 = 9;
    pub const LIST_ZIPLIST: u8 = 10;
    pub const SET_INTSET: u8 = 11;
    pub const ZSET_ZIPLIST: u8 = 12;
    pub const HASH_ZIPLIST: u8 = 13;
    pub const LIST_OF_ZIPLISTS: u8 = 14;
    pub const STREAM_1: u8 = 15;
    pub const HASH_LISTPACK: u8 = 16;
    pub const ZSET_LISTPACK: u8 = 17;
    pub const LIST_OF_LISTPACKS: u8 = 18;
    pub const STREAM_2: u8 = 19;
    pub const SET_LISTPACK: u8 = 20;
    pub const STREAM_3: u8 = 21;
    /// Valkey's, and with another layout that of Redis 7.4's release candidates.
    pub const HASH_WITH_PLAIN_DEADLINES: u8 = 22;
    pub const HASH_TIMED_LISTPACK_ALONE: u8 = 23;
    pub const HASH_WITH_DEADLINES: u8 = 24;
    pub const HASH_TIMED_LISTPACK: u8 = 25;
    pub const STREAM_4: u8 = 26;
    pub const STREAM_5: u8 = 27;
    pub const ARRAY: u8 = 28;

    pub const COMPACT_HASH_LISTPACK: u8 = 29;
    pub const COMPACT_HASH_LISTPACK_BY_ID: u8 = 30;
    pub const COMPACT_HASH: u8 = 31;
    pub const COMPACT_HASH_BY_ID: u8 = 32;
}

/// Why bytes cannot be read.
#[derive(Debug, PartialEq, Eq, Clone, Copy)]
pub enum Fault {
    Truncated,
    Damaged(&'static str),
    UnknownVersion(u16),
    UnknownType(u8),
    /// Something that minium knows by this name, and cannot keep.
    Unsupported(&'static str),
    /// A value of the module type with this ID.
    UnknownModule(u64),
}

pub type Result<T> = std::result::Result<T, Fault>;

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Truncated => f.write_str("unexpected end of file"),
            Self::Damaged(cause) => f.write_str(cause),
            Self::UnknownVersion(version) => write!(f, "minium cannot read RDB version {version}"),
            Self::UnknownType(tag) => write!(f, "minium has no RDB type {tag}"),
            Self::Unsupported(what) => write!(f, "minium cannot load {what}"),
            Self::UnknownModule(id) => {
                let (name, version) = crate::module::name_and_version(id);
                write!(f, "minium has no module type '{name}', version {version}")
            }
        }
    }
}

fn ensure(condition: bool, cause: &'static str) -> Result<()> {
    if condition { Ok(()) } else { Err(Fault::Damaged(cause)) }
}

/// The CRC-64 that ends a file or a payload, over bytes that come in pieces.
pub struct Checksum(crc_fast::Digest);

impl Default for Checksum {
    fn default() -> Self {
        Self(crc_fast::Digest::new(crc_fast::CrcAlgorithm::Crc64Redis))
    }
}

impl Checksum {
    pub fn of(bytes: &[u8]) -> u64 {
        crc_fast::checksum(crc_fast::CrcAlgorithm::Crc64Redis, bytes)
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn value(&self) -> u64 {
        self.0.finalize()
    }

    /// The value that it would have if `head` had come first.
    pub fn value_after(&self, head: &[u8]) -> u64 {
        let algorithm = crc_fast::CrcAlgorithm::Crc64Redis;
        crc_fast::checksum_combine(algorithm, Self::of(head), self.value(), self.0.get_amount())
    }
}
