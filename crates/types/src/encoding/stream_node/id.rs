//! The ID of a stream entry.

/// IDs are ordered by time, and then by sequence number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    pub ms: u64,
    pub seq: u64,
}

impl Id {
    /// No entry has this ID, so it also stands for "none".
    pub const ZERO: Id = Id { ms: 0, seq: 0 };
    pub const MAX: Id = Id { ms: u64::MAX, seq: u64::MAX };

    #[inline]
    pub fn next(self) -> Option<Id> {
        self.number().checked_add(1).map(Self::from_number)
    }

    #[inline]
    pub fn previous(self) -> Option<Id> {
        self.number().checked_sub(1).map(Self::from_number)
    }

    #[inline]
    pub(super) fn number(self) -> u128 {
        u128::from(self.ms) << 64 | u128::from(self.seq)
    }

    #[inline]
    fn from_number(number: u128) -> Id {
        Id { ms: (number >> 64) as u64, seq: number as u64 }
    }
}
