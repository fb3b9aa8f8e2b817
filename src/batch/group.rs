//! The shards that one active core has. The mesh orders and hands over a group as a whole.

use minium_base::UnixMs;
use minium_keyspace::{Grouping, Shard};

pub struct ShardGroup {
    /// That of its core.
    pub index: usize,
    /// In order of index. A core that is not active has none.
    pub shards: Vec<Box<Shard>>,
    /// How many it gets back from a section.
    len: usize,
}

impl ShardGroup {
    /// One for each core.
    pub fn divide(shards: Vec<Box<Shard>>, grouping: Grouping) -> Vec<Self> {
        let (cores, mut shards) = (shards.len(), shards.into_iter());
        let group = |index| {
            let len = grouping.shards_of(index).len();
            Self { index, shards: shards.by_ref().take(len).collect(), len }
        };
        (0..cores).map(group).collect()
    }

    #[inline]
    pub fn next_sweep(&self) -> UnixMs {
        self.shards.iter().map(|shard| shard.next_sweep()).min().unwrap_or(UnixMs::MAX)
    }

    /// Runs `work` on the shards of all `groups`, which then have them back, or have those of
    /// `new_grouping`. `scratch` is kept only for its capacity.
    pub fn join(
        groups: &mut [Self],
        new_grouping: Option<Grouping>,
        scratch: &mut Vec<Box<Shard>>,
        work: impl FnOnce(&mut [Box<Shard>]),
    ) {
        if let ([only], None) = (&mut *groups, new_grouping) {
            return work(&mut only.shards);
        }
        groups.iter_mut().for_each(|group| scratch.append(&mut group.shards));
        work(scratch);
        let mut shards = scratch.drain(..);
        for group in groups {
            group.len = new_grouping.map_or(group.len, |new| new.shards_of(group.index).len());
            group.shards.extend(shards.by_ref().take(group.len));
        }
        assert!(shards.next().is_none(), "a regrouping holds every group");
    }
}
