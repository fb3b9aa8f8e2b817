//! How the shards are divided among the cores that are active.

use crate::ShardSet;
use std::ops::Range;

/// Numbers of groups.
pub type GroupSet = ShardSet;

/// Divides the shards into groups of neighbours, whose sizes differ by one at most.
#[derive(Clone, Copy, PartialEq, Debug)]
pub struct Grouping {
    groups: u16,
    shards: u16,
    /// Groups per shard, rounded up, with 16 bits of fraction.
    scale: u32,
}

impl Grouping {
    pub fn new(groups: usize, shards: usize) -> Self {
        assert!((1..=shards).contains(&groups));
        let scale = (groups << 16).div_ceil(shards) as u32;
        Self { groups: groups as u16, shards: shards as u16, scale }
    }

    #[inline(always)]
    pub fn count(self) -> usize {
        self.groups.into()
    }

    pub fn all(self) -> GroupSet {
        GroupSet::all(self.count())
    }

    #[inline(always)]
    pub fn group_of(self, shard: usize) -> usize {
        (shard * self.scale as usize) >> 16
    }

    #[inline]
    pub fn groups_of(self, shards: ShardSet) -> GroupSet {
        match self.groups {
            1 => GroupSet::all((!shards.is_empty()).into()),
            groups if groups == self.shards => shards,
            _ => shards.iter().map(|shard| self.group_of(shard)).collect(),
        }
    }

    /// Empty for a group past the last.
    pub fn shards_of(self, group: usize) -> Range<usize> {
        let start = |group: usize| {
            (group.min(self.count()) * usize::from(self.shards)).div_ceil(self.count())
        };
        start(group)..start(group + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::MAX_SHARDS;

    #[test]
    fn each_shard_is_in_the_range_of_its_group_and_no_group_is_empty() {
        for shards in 1..=MAX_SHARDS {
            for groups in (1..=shards).filter(|groups| groups % 7 < 2 || shards - groups < 2) {
                let grouping = Grouping::new(groups, shards);
                let ranges = (0..=groups).map(|group| (group, grouping.shards_of(group)));
                let mut next = 0;
                for (group, range) in ranges {
                    assert_eq!((range.start, range.is_empty()), (next, group == groups));
                    assert!(range.clone().all(|shard| grouping.group_of(shard) == group));
                    next = range.end;
                }
                assert_eq!(next, shards);
            }
        }
    }
}
