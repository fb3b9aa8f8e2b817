//! Where writes are recorded: the append-only file, the replicas, both or neither.

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Targets(u8);

impl Targets {
    pub const FILE: Self = Self(1);
    pub const REPLICAS: Self = Self(2);
    /// The nodes that slots are moving to. They get every write, whatever a script asks for.
    pub const EXPORTS: Self = Self(4);
    pub const ALL: Self = Self(Self::FILE.0 | Self::REPLICAS.0);

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[inline(always)]
    pub fn has(self, target: Self) -> bool {
        self.0 & target.0 != 0
    }

    #[inline(always)]
    pub fn with(self, targets: Self, is_on: bool) -> Self {
        Self(if is_on { self.0 | targets.0 } else { self.0 & !targets.0 })
    }
}
