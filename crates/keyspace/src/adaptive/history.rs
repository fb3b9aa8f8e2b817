//! The counts of uses that one shard's evicted keys had.
//!
//! Without them a key would have to be used twice within one short stay to be worth keeping.
//!
//! ```text
//! bucket | entry | entry | entry | entry |     a queue: the newest is in the low bits
//! entry  | fingerprint: 11 bits | weight: 5 |
//! ```

use crate::access::USE;
use minium_base::prefetch;

const ENTRY_BITS: u32 = 16;
const WEIGHT_BITS: u32 = 5;
const WEIGHT: u16 = (1 << WEIGHT_BITS) - 1;
const WAYS: usize = 4;
const PAGE_BUCKETS: usize = 128;
type Page = [u64; PAGE_BUCKETS];

/// It takes this share of the keys' memory, but has no more than `MAX_ENTRIES_PER_KEY`.
const SHARE: usize = 64;
const MAX_ENTRIES_PER_KEY: usize = 4;
/// Pages are added one at a time, so that evictions free more than they allocate.
const EVICTIONS_PER_PAGE: usize = 64;

const _: () = assert!(WEIGHT >= 4 * USE as u16);

#[derive(Default)]
pub struct History {
    #[expect(clippy::vec_box, reason = "growing must not copy the pages")]
    pages: Vec<Box<Page>>,
    /// How many there will be.
    planned_pages: usize,
    evictions: usize,
}

fn fingerprint(identity: u64) -> u16 {
    (identity as u16 >> WEIGHT_BITS).max(1)
}

impl History {
    pub fn bytes(&self) -> usize {
        self.pages.len() * size_of::<Page>()
    }

    /// Fits it to so many keys, of about `key_bytes` each. That forgets all, so a small change is not made.
    pub fn fit(&mut self, keys: usize, key_bytes: usize) {
        let bytes = keys * key_bytes.min(SHARE * MAX_ENTRIES_PER_KEY * size_of::<u16>()) / SHARE;
        let pages = bytes / size_of::<Page>();
        if !(self.planned_pages * 2 / 3..=(self.planned_pages * 3).div_ceil(2)).contains(&pages) {
            *self = Self { planned_pages: pages, ..Self::default() };
        }
    }

    #[inline]
    fn bucket(&mut self, identity: u64) -> Option<&mut u64> {
        let buckets = (self.planned_pages * PAGE_BUCKETS) as u128;
        let index = ((u128::from(identity.rotate_left(16)) * buckets) >> 64) as usize;
        Some(&mut self.pages.get_mut(index / PAGE_BUCKETS)?[index % PAGE_BUCKETS])
    }

    #[inline]
    pub fn prefetch(&mut self, identity: u64) {
        if let Some(bucket) = self.bucket(identity) {
            prefetch(std::ptr::from_ref(bucket).cast::<u8>());
        }
    }

    pub fn remember(&mut self, identity: u64, weight: u8) {
        self.evictions += 1;
        if self.evictions.is_multiple_of(EVICTIONS_PER_PAGE)
            && self.pages.len() < self.planned_pages
        {
            self.pages.push(Box::new([0; PAGE_BUCKETS]));
        }
        if let Some(bucket) = self.bucket(identity) {
            let entry = fingerprint(identity) << WEIGHT_BITS | u16::from(weight).min(WEIGHT);
            *bucket = *bucket << ENTRY_BITS | u64::from(entry);
        }
    }

    /// The weight that the key had, if it is remembered. It then no longer is.
    #[inline]
    pub fn take(&mut self, identity: u64) -> Option<u8> {
        let bucket = self.bucket(identity)?;
        let shift = (0..WAYS as u32)
            .map(|way| way * ENTRY_BITS)
            .find(|shift| (*bucket >> shift) as u16 >> WEIGHT_BITS == fingerprint(identity))?;
        let (weight, newer) = ((*bucket >> shift) as u16 & WEIGHT, (1 << shift) - 1);
        *bucket = *bucket & newer | *bucket >> ENTRY_BITS & !newer;
        Some(weight as u8)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recent_victims_are_given_back_once_and_few_others_are() {
        let (mut history, mut random) = (History::default(), fastrand::Rng::with_seed(1));
        history.fit(10_000, 1000);
        let victims = Vec::from_iter((0..100_000).map(|_| (random.u64(..), random.u8(1..32))));
        victims.iter().for_each(|&(identity, weight)| history.remember(identity, weight));
        assert!((70_000..=80_000).contains(&history.bytes()));
        let mut found = |victims: &[(u64, u8)]| {
            victims.iter().filter(|&&(key, weight)| history.take(key) == Some(weight)).count()
        };
        assert!(found(&victims[95_000..]) > 4950);
        assert!(found(&victims[95_000..]) < 5 && found(&victims[..5000]) < 100);
        assert!((0..5000).filter_map(|_| history.take(random.u64(..))).count() < 25);

        history.fit(11_000, 1000);
        assert!(history.bytes() > 0);
        history.fit(0, 1000);
        assert_eq!(history.bytes(), 0);
    }
}
