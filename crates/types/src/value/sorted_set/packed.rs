//! A small sorted set: one listpack, in order, with two elements for each member.
//!
//! ```text
//! | member | score | member | score | ...
//! ```
//!
//! A score is its 64 bits as 7-bit digits, most significant first, without the zeros at the end.
//! Whole numbers up to 1024 then take at most three bytes, and none is ever parsed from text. Every
//! digit is ASCII, which lets the listpack find a member without walking to it.

use super::Entry;
use crate::encoding::listpack::Listpack;
use std::ops::Range;

#[derive(Clone, Default)]
pub struct Packed(Listpack);

/// Eight digits hold the high 56 bits, and two more the last eight.
struct PackedScore {
    digits: [u8; 16],
    len: usize,
}

/// Spreading 56 bits over eight bytes takes three steps, each of which moves some bits up.
const SPREAD: [(u64, u32); 3] =
    [(0x00FF_FFFF_F000_0000, 4), (0x0FFF_C000_0FFF_C000, 2), (0x3F80_3F80_3F80_3F80, 1)];

impl PackedScore {
    /// Negative zero becomes zero, as it does in Redis's listpacks.
    #[inline]
    fn new(score: f64) -> Self {
        let bits = (score + 0.0).to_bits();
        let spread = |word: u64, &(moved, by): &(u64, u32)| word & !moved | (word & moved) << by;
        let high = SPREAD.iter().fold(bits >> 8, spread);
        let low = (bits & 0xFE) << 55 | (bits & 1) << 48;
        let digits = u128::from(high) << 64 | u128::from(low);
        Self { digits: digits.to_be_bytes(), len: 16 - digits.trailing_zeros() as usize / 8 }
    }

    #[inline]
    fn bytes(&self) -> &[u8] {
        &self.digits[..self.len]
    }
}

#[inline(always)]
fn unpack(digits: &[u8]) -> f64 {
    let (high, low) = match digits.split_first_chunk() {
        Some((high, rest)) => {
            let digit = |at| rest.get(at).copied().unwrap_or(0);
            (u64::from_be_bytes(*high), digit(0) << 1 | digit(1))
        }
        None => (short_word(digits), 0),
    };
    let gather = |word: u64, &(moved, by): &(u64, u32)| word & !(moved << by) | word >> by & moved;
    f64::from_bits(SPREAD.iter().rfold(high, gather) << 8 | u64::from(low))
}

/// Reads pieces that may overlap, since a loop over the bytes would mispredict its end.
#[inline(always)]
fn short_word(bytes: &[u8]) -> u64 {
    let len = bytes.len();
    let byte = |at: usize| u64::from(bytes[at]) << (56 - 8 * at);
    let word = |chunk: &[u8; 4]| u64::from(u32::from_be_bytes(*chunk));
    match (bytes.first_chunk(), bytes.last_chunk()) {
        (Some(first), Some(last)) => word(first) << 32 | word(last) << (64 - 8 * len),
        _ if len == 0 => 0,
        _ => byte(0) | byte(len / 2) | byte(len - 1),
    }
}

/// A member that was found: the bytes that it and its score take, and the score.
pub struct Found {
    offsets: Range<usize>,
    pub score: f64,
}

impl Packed {
    /// `entries` are in order, and their members are distinct.
    pub fn from_sorted(entries: &[Entry<'_>]) -> Self {
        let scores = Vec::from_iter(entries.iter().map(|entry| PackedScore::new(entry.1)));
        let pairs = entries.iter().zip(&scores).map(|(entry, score)| [entry.0, score.bytes()]);
        let mut listpack = Listpack::default();
        listpack.push(Vec::from_iter(pairs).as_flattened());
        Self(listpack)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.0.len() / 2
    }

    #[inline]
    pub fn listpack(&self) -> &Listpack {
        &self.0
    }

    #[inline]
    pub fn iter(&self) -> Iter<'_> {
        Iter { listpack: &self.0, offsets: 0..self.0.end() }
    }

    #[inline]
    pub fn range(&self, ranks: Range<usize>) -> Iter<'_> {
        let skip = |offset, entries| (0..entries * 2).fold(offset, |at, _| self.0.get(at).1);
        let start = skip(0, ranks.start);
        let end = if ranks.end == self.len() { self.0.end() } else { skip(start, ranks.len()) };
        Iter { listpack: &self.0, offsets: start..end }
    }

    #[inline]
    pub fn find(&self, member: &[u8]) -> Option<Found> {
        let start = self.0.find(member, 2)?;
        let (score, end) = self.0.get(self.0.get(start).1);
        Some(Found { offsets: start..end, score: unpack(score) })
    }

    pub fn rank(&self, found: &Found) -> usize {
        Iter { listpack: &self.0, offsets: 0..found.offsets.start }.count()
    }

    /// Adds a member, or moves it from where it was found.
    #[inline]
    pub fn put(&mut self, member: &[u8], score: f64, found: Option<Found>) {
        let packed = PackedScore::new(score);
        let elements = [member, packed.bytes()];
        let Some(Found { offsets: old, score: old_score }) = found else {
            let place = self.place_for(member, score, 0..self.0.end());
            return self.0.splice(place..place, 0, &elements);
        };
        let searched = if score > old_score { old.end..self.0.end() } else { 0..old.start };
        let place = self.place_for(member, score, searched);
        if place == old.start || place == old.end {
            return self.0.splice(old, 2, &elements);
        }
        let place = if place > old.end { place - old.len() } else { place };
        self.0.splice(old, 2, &[]);
        self.0.splice(place..place, 0, &elements);
    }

    /// The offset of the first entry among `offsets` that belongs after this one, or their end.
    #[inline]
    fn place_for(&self, member: &[u8], score: f64, offsets: Range<usize>) -> usize {
        let mut rest = Iter { listpack: &self.0, offsets };
        loop {
            let place = rest.offsets.start;
            match rest.next() {
                Some(other) if other.1 < score || (other.1 == score && other.0 < member) => {}
                _ => return place,
            }
        }
    }

    pub fn remove(&mut self, found: Found) {
        self.0.splice(found.offsets, 2, &[]);
    }

    pub fn remove_range(&mut self, ranks: Range<usize>) {
        let (elements, offsets) = (ranks.len() * 2, self.range(ranks).offsets);
        self.0.splice(offsets, elements, &[]);
    }
}

#[derive(Clone)]
pub struct Iter<'a> {
    listpack: &'a Listpack,
    offsets: Range<usize>,
}

impl<'a> Iterator for Iter<'a> {
    type Item = Entry<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Entry<'a>> {
        if self.offsets.is_empty() {
            return None;
        }
        let (member, middle) = self.listpack.get(self.offsets.start);
        let (score, end) = self.listpack.get(middle);
        self.offsets.start = end;
        Some((member, unpack(score)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scores_of_every_packed_length_come_back_whole() {
        let mut random = fastrand::Rng::with_seed(1);
        for kept in 0..=64 {
            for _ in 0..100 {
                let score = f64::from_bits(random.u64(..) & (!0u128 << (64 - kept)) as u64);
                let packed = PackedScore::new(score);
                assert!(packed.bytes().is_ascii() && packed.len <= usize::div_ceil(kept, 7));
                assert!(score.is_nan() || unpack(packed.bytes()) == score, "{score:?}");
            }
        }
    }
}
