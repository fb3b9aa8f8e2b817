//! A cluster's hash slots, and who serves each.

use arrayvec::ArrayVec;
use std::collections::BTreeMap;
use std::ops::{BitAnd, BitOrAssign, RangeInclusive, Sub};
use std::sync::LazyLock;

pub const SLOTS: usize = 16384;

pub type Slot = u16;

/// What stands between a key's first `{` and the next `}`, if anything does.
pub fn hash_tag(key: &[u8]) -> Option<&[u8]> {
    let rest = &key[memchr::memchr(b'{', key)? + 1..];
    Some(&rest[..memchr::memchr(b'}', rest)?]).filter(|tag| !tag.is_empty())
}

/// CRC-16/XMODEM.
#[inline]
pub fn slot_of(key: &[u8]) -> Slot {
    static TABLE: [u16; 256] = {
        let (mut table, mut step) = ([0; 256], 0);
        while step < 256 * 8 {
            let crc = if step % 8 == 0 { (step as u16 / 8) << 8 } else { table[step / 8] };
            table[step / 8] = crc << 1 ^ if crc >> 15 == 1 { 0x1021 } else { 0 };
            step += 1;
        }
        table
    };
    let add = |crc: u16, byte: &u8| crc << 8 ^ TABLE[usize::from((crc >> 8) as u8 ^ byte)];
    hash_tag(key).unwrap_or(key).iter().fold(0, add) % SLOTS as Slot
}

/// The shortest hash tag of letters and digits that is in `slot`.
pub fn tag_for(slot: Slot) -> &'static [u8] {
    const ALPHABET: &[u8] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    static TAGS: LazyLock<Vec<ArrayVec<u8, 3>>> = LazyLock::new(|| {
        let mut tags = vec![ArrayVec::new(); SLOTS];
        for len in 1..=3 {
            for number in 0..ALPHABET.len().pow(len) {
                let letter = |at| ALPHABET[number / ALPHABET.len().pow(at) % ALPHABET.len()];
                let tag = ArrayVec::from_iter((0..len).rev().map(letter));
                let known = &mut tags[usize::from(slot_of(&tag))];
                if known.is_empty() {
                    *known = tag;
                }
            }
        }
        tags
    });
    &TAGS[usize::from(slot)]
}

#[derive(Clone, PartialEq, Debug)]
pub struct SlotSet(Box<[u64; SLOTS / 64]>);

impl Default for SlotSet {
    fn default() -> Self {
        Self(Box::new([0; _]))
    }
}

impl SlotSet {
    /// The lowest bit of the first byte is slot 0.
    pub fn from_bytes(bytes: &[u8; SLOTS / 8]) -> Self {
        Self(Box::new(std::array::from_fn(|word| u64::from_le_bytes(bytes.as_chunks().0[word]))))
    }

    pub fn bytes(&self) -> impl Iterator<Item = u8> {
        self.0.iter().flat_map(|word| word.to_le_bytes())
    }

    pub fn contains(&self, slot: Slot) -> bool {
        self.0[usize::from(slot / 64)] >> (slot % 64) & 1 == 1
    }

    pub fn insert(&mut self, slot: Slot) {
        self.0[usize::from(slot / 64)] |= 1 << (slot % 64);
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().zip(other.0.iter()).any(|(own, other)| own & other != 0)
    }

    pub fn is_within(&self, other: &Self) -> bool {
        self.0.iter().zip(other.0.iter()).all(|(own, other)| own & !other == 0)
    }

    pub fn unless_empty(self) -> Option<Self> {
        (!self.is_empty()).then_some(self)
    }

    /// Ranges such as `0-5` and `9-9`, with `separator` between them.
    pub fn to_text(&self, separator: &str) -> String {
        let ranges = self.ranges().into_iter().map(|it| format!("{}-{}", it.start(), it.end()));
        Vec::from_iter(ranges).join(separator)
    }

    /// Reads what `to_text` gives.
    pub fn from_text(text: &str, separator: &str) -> Option<Self> {
        let slot = |word: &str| word.parse().ok().filter(|&slot: &Slot| usize::from(slot) < SLOTS);
        let mut slots = Self::default();
        for range in text.split(separator) {
            let (first, last) = range.split_once('-')?;
            (slot(first)?..=slot(last)?).for_each(|slot| slots.insert(slot));
        }
        Some(slots)
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn is_empty(&self) -> bool {
        *self.0 == [0; _]
    }

    pub fn iter(&self) -> impl Iterator<Item = Slot> {
        let words = (0..).zip(self.0.iter()).filter(|(_, word)| **word != 0);
        words.flat_map(|(at, _)| at * 64..(at + 1) * 64).filter(|&slot| self.contains(slot))
    }

    pub fn ranges(&self) -> Vec<RangeInclusive<Slot>> {
        let slots = Vec::from_iter(self.iter());
        slots
            .chunk_by(|low, high| low + 1 == *high)
            .map(|run| run[0]..=run[run.len() - 1])
            .collect()
    }
}

impl FromIterator<Slot> for SlotSet {
    fn from_iter<I: IntoIterator<Item = Slot>>(slots: I) -> Self {
        let mut set = Self::default();
        slots.into_iter().for_each(|slot| set.insert(slot));
        set
    }
}

impl BitAnd for &SlotSet {
    type Output = SlotSet;

    fn bitand(self, other: Self) -> SlotSet {
        SlotSet(Box::new(std::array::from_fn(|word| self.0[word] & other.0[word])))
    }
}

impl Sub for &SlotSet {
    type Output = SlotSet;

    fn sub(self, other: Self) -> SlotSet {
        SlotSet(Box::new(std::array::from_fn(|word| self.0[word] & !other.0[word])))
    }
}

impl BitOrAssign<&Self> for SlotSet {
    fn bitor_assign(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0.iter()).for_each(|(own, other)| *own |= other);
    }
}

/// Where clients are sent.
#[derive(PartialEq)]
pub struct Endpoint {
    /// For a client that came over IPv4, and over IPv6.
    pub hosts: [String; 2],
    pub port: u16,
    pub tls_port: u16,
}

/// What commands need to know of the cluster. Nodes go by their index in `endpoints`.
#[derive(PartialEq)]
pub struct SlotMap {
    pub owners: Vec<Option<u16>>,
    pub endpoints: Vec<Endpoint>,
    pub myself: u16,
    pub my_primary: Option<u16>,
    /// Each with its destination.
    pub migrating: BTreeMap<Slot, u16>,
    pub importing: SlotSet,
    /// Other nodes' slots, whose keys are here only on their way in or out. No command finds them.
    pub hidden: Option<SlotSet>,
    /// Slots that are about to change hands, to which writes must wait.
    pub frozen: Option<SlotSet>,
    pub is_up: bool,
}

impl SlotMap {
    /// Whether the slot is this node's, or its primary's.
    pub fn serves(&self, slot: Slot) -> bool {
        self.owners[usize::from(slot)] == Some(self.my_primary.unwrap_or(self.myself))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_is_the_checksum_of_the_tag_or_else_of_the_key() {
        assert_eq!(slot_of(b"123456789"), 0x31C3);
        assert_eq!(slot_of(b"a{123456789}{b}"), 0x31C3);
        assert!((0..SLOTS as Slot).all(|slot| slot_of(tag_for(slot)) == slot));
        assert_ne!(slot_of(b"{}{123456789}"), 0x31C3);
        assert_eq!(
            SlotSet::from_iter([0, 1, 63, 64, 16383]).ranges(),
            [0..=1, 63..=64, 16383..=16383]
        );
    }
}
