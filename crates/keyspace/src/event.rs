//! The things that happen to keys, and which of them anybody is listening for.

use minium_base::config::KeyspaceEvents;

/// The classes of `notify-keyspace-events`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Generic,
    String,
    List,
    Set,
    Hash,
    SortedSet,
    Array,
    Stream,
    /// A change to a stream's groups or counters, which WATCH and caching clients pass over.
    StreamState,
    Module,
    Expired,
    Evicted,
    New,
    Miss,
    Overwritten,
    TypeChanged,
    /// A change that Redis does not announce.
    Unannounced,
    /// Like `Unannounced`, but modules hear of it as `Generic`.
    ForModules,
    /// Like `StreamState`, and not announced, such as XACK.
    Bookkeeping,
}

impl Class {
    /// The `module_flag` of each class that a plain SET or GET can raise, expiry aside.
    pub(crate) const OF_SET_AND_GET: u16 = Self::String.module_flag()
        | Self::Miss.module_flag()
        | Self::New.module_flag()
        | Self::Overwritten.module_flag();

    /// Its bit among a module's flags, or 0 if modules cannot subscribe to it.
    pub const fn module_flag(self) -> u16 {
        match self {
            Self::Generic | Self::ForModules => 1 << 2,
            Self::String => 1 << 3,
            Self::List => 1 << 4,
            Self::Set => 1 << 5,
            Self::Hash => 1 << 6,
            Self::SortedSet => 1 << 7,
            Self::Expired => 1 << 8,
            Self::Evicted => 1 << 9,
            Self::Stream | Self::StreamState => 1 << 10,
            Self::Miss => 1 << 11,
            Self::Module => 1 << 13,
            Self::New => 1 << 14,
            Self::Overwritten => 1 << 15,
            _ => 0,
        }
    }

    /// The class of an event that a module announces.
    pub fn of_module_flags(flags: u16) -> Self {
        use Class::*;
        let classes = [Generic, String, List, Set, Hash, SortedSet, Expired, Evicted, Stream, Miss];
        classes.into_iter().find(|class| flags & class.module_flag() != 0).unwrap_or(Module)
    }
}

/// A change to a key, under the name that Redis's keyspace notifications give it.
#[derive(Clone, Copy)]
pub struct Event(pub Class, pub &'static str);

impl Event {
    pub const DEL: Event = Event(Class::Generic, "del");
    pub const EXPIRE: Event = Event(Class::Generic, "expire");
    pub const PERSIST: Event = Event(Class::Generic, "persist");
    pub const EXPIRED: Event = Event(Class::Expired, "expired");
    pub const FIELDS_EXPIRED: Event = Event(Class::Hash, "hexpired");
    pub const FIELDS_EXPIRE: Event = Event(Class::Hash, "hexpire");
    pub const RESTORE: Event = Event(Class::Generic, "restore");
    pub const RENAME_TO: Event = Event(Class::Generic, "rename_to");
    pub const COPY_TO: Event = Event(Class::Generic, "copy_to");
    pub const MOVE_TO: Event = Event(Class::Generic, "move_to");
    pub const EVICTED: Event = Event(Class::Evicted, "evicted");
    pub const NEW: Event = Event(Class::New, "new");
    pub const MISS: Event = Event(Class::Miss, "keymiss");
    pub const OVERWRITTEN: Event = Event(Class::Overwritten, "overwritten");
    pub const TYPE_CHANGED: Event = Event(Class::TypeChanged, "type_changed");
    pub const UNANNOUNCED: Event = Event(Class::Unannounced, "");
    /// A key has gone with its slot.
    pub const LOST_WITH_SLOT: Event = Event(Class::ForModules, "del");
    pub const BOOKKEEPING: Event = Event(Class::Bookkeeping, "");

    /// Whether it breaks a WATCH, and makes cached copies stale.
    pub fn changes_value(self) -> bool {
        use Class::{Bookkeeping, Miss, New, Overwritten, StreamState, TypeChanged};
        !matches!(self.0, StreamState | Bookkeeping | New | Miss | Overwritten | TypeChanged)
    }

    /// Whether the key has just been given another's value, with all its deadlines.
    pub fn brings_whole_key(self) -> bool {
        [Self::RESTORE, Self::RENAME_TO, Self::COPY_TO, Self::MOVE_TO]
            .iter()
            .any(|it| it.1 == self.1)
    }

    pub fn is_servers_doing(self) -> bool {
        matches!(self.0, Class::Expired | Class::Evicted) || self.1 == Self::FIELDS_EXPIRED.1
    }

    fn letter(self) -> Option<u8> {
        Some(match self.0 {
            Class::Generic => b'g',
            Class::String => b'$',
            Class::List => b'l',
            Class::Set => b's',
            Class::Hash => b'h',
            Class::SortedSet => b'z',
            Class::Stream | Class::StreamState => b't',
            Class::Array => b'a',
            Class::Module => b'd',
            Class::Expired => b'x',
            Class::Evicted => b'e',
            Class::New => b'n',
            Class::Miss => b'm',
            Class::Overwritten => b'o',
            Class::TypeChanged => b'c',
            Class::Unannounced | Class::ForModules | Class::Bookkeeping => return None,
        })
    }
}

/// What clients have asked to be told of.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Interest {
    /// Empty while nobody is subscribed to anything.
    pub events: KeyspaceEvents,
    /// Some client caches keys.
    pub tracks: bool,
    /// Some client caches keys by prefix, whether or not it has read them.
    pub broadcasts: bool,
    /// The `Class::module_flag` of each class that loaded modules must hear of.
    pub modules: u16,
}

impl Interest {
    pub fn wants(self, event: Event) -> bool {
        self.publishes(event) || self.modules != 0 && self.modules & event.0.module_flag() != 0
    }

    pub fn publishes(self, event: Event) -> bool {
        event.letter().is_some_and(|letter| self.events.has(letter))
    }

    /// Whether the names of the hash fields that it concerns are announced too.
    pub fn wants_fields(self, event: Event) -> bool {
        self.publishes(event) && b"STIV".iter().any(|&letter| self.events.has(letter))
    }
}
