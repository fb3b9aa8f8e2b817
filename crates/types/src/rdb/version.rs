//! Which version of the format a value needs. minium writes the oldest that holds the data, so that
//! as many other servers as possible can load it.
//!
//! | Version | First written by | Adds |
//! |---|---|---|
//! | 11 | Redis 7.2, and Valkey before 9 | |
//! | 12 | Redis 7.4 | Fields with deadlines |
//! | 13 | Redis 8.6 | What a stream remembers of its producers |
//! | 14 | Redis 8.8 | Arrays, and pending entries that have no consumer |
//! | 15 | Redis 8.10 | Hashes that share their field names; only read |
//! | 80 | Valkey 9 | Fields with deadlines, in a form of its own |

use super::tag;
use minium_base::config::Config;

/// The oldest that minium writes.
pub const VERSION: u16 = 11;
pub const VERSION_WITH_FIELD_DEADLINES: u16 = 12;
/// The newest of Redis's that minium writes.
pub const NEWEST_VERSION: u16 = 14;
pub(super) const VALKEY_VERSION: u16 = 80;

/// The least of Redis's versions that has `tag`, among those that minium writes.
#[inline]
pub fn version_for(tag: u8) -> u16 {
    match tag {
        ..tag::HASH_WITH_DEADLINES => VERSION,
        tag::HASH_WITH_DEADLINES | tag::HASH_TIMED_LISTPACK => VERSION_WITH_FIELD_DEADLINES,
        tag::STREAM_4 => 13,
        _ => NEWEST_VERSION,
    }
}

/// Redis and Valkey went separate ways after version 11, and give some tags different meanings.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub enum Dialect {
    #[default]
    Redis,
    Valkey,
}

impl Dialect {
    /// A later version may be tried, since whatever is new in it has a tag that is refused.
    pub(super) fn of(version: u16, config: &Config) -> Option<Self> {
        let is_relaxed = config.rdb_version_check == "relaxed";
        match version {
            1..=15 => Some(Self::Redis),
            VALKEY_VERSION => Some(Self::Valkey),
            16..VALKEY_VERSION if is_relaxed => Some(Self::Redis),
            VALKEY_VERSION.. if is_relaxed => Some(Self::Valkey),
            _ => None,
        }
    }

    /// For data that needs Redis's `version`. Valkey has no form for what came after deadlines.
    pub fn to_write(version: u16, config: &Config) -> Self {
        let is_valkeys = config.rdb_dialect == "valkey" && version == VERSION_WITH_FIELD_DEADLINES;
        if is_valkeys { Self::Valkey } else { Self::Redis }
    }

    /// Its own number for Redis's `version`.
    pub fn version(self, version: u16) -> u16 {
        if self == Self::Valkey && version > VERSION { VALKEY_VERSION } else { version }
    }

    /// Its own tag for the values that have Redis's `tag`.
    #[inline]
    pub(super) fn tag(self, tag: u8) -> u8 {
        match (tag, self) {
            (tag::HASH_WITH_DEADLINES, Self::Valkey) => tag::HASH_WITH_PLAIN_DEADLINES,
            _ => tag,
        }
    }
}
