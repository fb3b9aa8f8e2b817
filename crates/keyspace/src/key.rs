//! Keys, and which shard each belongs to.

use minium_base::hash::hash;
use minium_base::slots::hash_tag;

pub const MAX_SHARDS: usize = 256;

/// A key's name, with its hash.
#[derive(Clone, Copy)]
pub struct Key<'a> {
    pub bytes: &'a [u8],
    pub hash: u64,
}

impl<'a> Key<'a> {
    #[inline(always)]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, hash: hash(bytes) }
    }

    /// Keys that share a `{hash tag}` share a shard.
    #[inline(always)]
    pub fn shard(self, shards: usize) -> usize {
        if shards == 1 {
            return 0;
        }
        let hash = if may_have_tag(self.bytes) { self.tag_hash() } else { self.hash };
        // Mixed again, so that the keys of one shard still differ in every bit that its table uses.
        let mixed = hash.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32;
        ((mixed * shards as u64) >> 32) as usize
    }

    #[inline(never)]
    fn tag_hash(self) -> u64 {
        hash_tag(self.bytes).map_or(self.hash, hash)
    }
}

/// A key's name and database, kept past the command that named it.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct OwnedKey {
    pub db: usize,
    pub name: Box<[u8]>,
}

/// Rules out most keys in a few instructions, by looking for `{` eight bytes at a time.
#[inline(always)]
fn may_have_tag(key: &[u8]) -> bool {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    let braces = |chunk: &[u8; 8]| {
        let word = u64::from_ne_bytes(*chunk) ^ (ONES * u64::from(b'{'));
        word.wrapping_sub(ONES) & !word & (ONES << 7)
    };
    match key.last_chunk() {
        Some(last) => key.as_chunks().0.iter().any(|chunk| braces(chunk) != 0) || braces(last) != 0,
        None => key.contains(&b'{'),
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct ShardSet([u64; MAX_SHARDS / 64]);

impl ShardSet {
    /// The shards below `count`.
    #[inline]
    pub fn all(count: usize) -> Self {
        Self(std::array::from_fn(|word| {
            !u64::MAX.unbounded_shl(count.saturating_sub(64 * word) as u32)
        }))
    }

    #[inline]
    pub fn insert(&mut self, shard: usize) {
        self.0[shard / 64] |= 1 << (shard % 64);
    }

    pub fn add_all(&mut self, other: Self) {
        self.0 = std::array::from_fn(|word| self.0[word] | other.0[word]);
    }

    pub fn contains(&self, shard: usize) -> bool {
        self.0[shard / 64] & 1 << (shard % 64) != 0
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    #[inline]
    pub fn first(&self) -> Option<usize> {
        let index = self.0.iter().position(|&word| word != 0)?;
        Some(index * 64 + self.0[index].trailing_zeros() as usize)
    }

    #[inline]
    pub fn has_other_than(mut self, shard: usize) -> bool {
        self.0[shard / 64] &= !(1 << (shard % 64));
        !self.is_empty()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.iter().fold(0, |all, word| all | word) == 0
    }

    pub fn iter(mut self) -> impl Iterator<Item = usize> {
        std::iter::from_fn(move || {
            let (index, word) = self.0.iter_mut().enumerate().find(|(_, word)| **word != 0)?;
            let bit = word.trailing_zeros() as usize;
            *word &= *word - 1;
            Some(index * 64 + bit)
        })
    }
}

impl FromIterator<usize> for ShardSet {
    fn from_iter<I: IntoIterator<Item = usize>>(shards: I) -> Self {
        let mut set = Self::default();
        shards.into_iter().for_each(|shard| set.insert(shard));
        set
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hash_tag_alone_picks_the_shard_wherever_it_stands() {
        let shard = |key: &str| Key::new(key.as_bytes()).shard(MAX_SHARDS);
        for before in 0..20 {
            for after in 0..20 {
                let key = format!("{}{{tag}}{}", "a".repeat(before), "b".repeat(after));
                assert_eq!(shard(&key), shard("tag"), "{key}");
            }
        }
        let untagged: ShardSet = (0..100).map(|n| shard(&format!("{{}}{{tag}}{n}"))).collect();
        assert!(untagged.iter().count() > 1);
    }
}
