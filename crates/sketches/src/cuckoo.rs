//! A cuckoo filter (Fan et al.) that grows by layers, each `expansion` times as large as the last.
//!
//! An item is one byte, its fingerprint, in either of two buckets of some layer. The fingerprint and
//! one bucket give the other, so it can be moved. Each layer mistakes a new item for a known one with a
//! chance of at most `2 * bucket_size / 255`.
//!
//! ```text
//! stored   | layers | buckets | items | deletions | bucket size | moves | expansion | layer ... |
//! layer    | buckets | fingerprints, 0 for none |
//! header   | items u64 | buckets u64 | deletions u64 | layers u64 |       for CF.SCANDUMP, little-endian
//!          | bucket size u16 | moves u16 | expansion u16 |
//! ```

use crate::cells::{Cells, Part, Tabular, module_value};
use crate::murmur::MULTIPLIER;
use minium_base::memory::footprint;
use minium_types::encoding::murmur;
use minium_types::module::{ModuleType, Reader};
use std::ops::Range;

pub static TYPE: ModuleType = ModuleType {
    name: "MBbloomCF",
    versions: 4..=4,
    load: |input, _| Ok(Box::new(load(input).ok_or("a cuckoo filter is damaged")?)),
    logged_errors: &[],
};

/// A filter with this many layers takes no more commands that insert.
pub const MAX_LAYERS: usize = 32;
/// One such command may go on to this many. Each item visits every layer, so more would be a stall.
const MAX_GROWN_LAYERS: usize = 256;
pub const HEADER_BYTES: usize = 38;

#[derive(Clone, Copy)]
pub struct Shape {
    pub bucket_size: u8,
    /// How many fingerprints an insertion may move to make room.
    pub max_moves: u16,
    /// 0 for a filter that does not grow. It is rounded up to a power of two.
    pub expansion: u16,
}

impl Default for Shape {
    fn default() -> Self {
        Self { bucket_size: 2, max_moves: 20, expansion: 1 }
    }
}

#[derive(Clone)]
pub struct Cuckoo {
    shape: Shape,
    /// Oldest first. Never empty.
    layers: Vec<Layer>,
    items: u64,
    /// Since it was last compacted.
    deletions: u64,
    /// The layers, end to end.
    slots: Cells,
}

#[derive(Clone, Copy)]
struct Layer {
    start: usize,
    /// A power of two.
    buckets: usize,
}

#[derive(Clone, Copy)]
struct Item {
    /// Its low bits are one of its buckets.
    hash: usize,
    fingerprint: u8,
}

impl Item {
    fn of(bytes: &[u8]) -> Self {
        let hash = murmur::hash(bytes, 0);
        Self { hash: hash as usize, fingerprint: (hash % 255) as u8 + 1 }
    }

    fn other_hash(self) -> usize {
        self.hash ^ (usize::from(self.fingerprint) * MULTIPLIER as usize)
    }
}

/// Why a filter cannot take an item.
#[derive(Debug, PartialEq, Eq)]
pub enum Full {
    NotScalable,
    TooLarge,
}

/// No layer may be larger than `byte_limit`, nor a filter than four times that.
impl Cuckoo {
    pub fn new(capacity: u64, mut shape: Shape, byte_limit: usize) -> Option<Self> {
        if shape.expansion > 0 {
            shape.expansion = shape.expansion.checked_next_power_of_two()?;
        }
        let buckets =
            capacity.checked_div(shape.bucket_size.into())?.checked_next_power_of_two()?;
        Self::with_layers(shape, buckets, 1, byte_limit)
    }

    fn with_layers(shape: Shape, buckets: u64, count: u64, byte_limit: usize) -> Option<Self> {
        let mut filter = Self::without_layers(shape)?;
        let mut buckets = buckets as usize;
        for _ in 0..count {
            filter.add_layer(buckets, byte_limit)?;
            buckets = buckets.saturating_mul(shape.expansion.into());
        }
        filter.slots = Cells::new(vec![0; filter.len()]);
        Some(filter)
    }

    fn without_layers(shape: Shape) -> Option<Self> {
        let is_sound =
            shape.bucket_size > 0 && shape.max_moves > 0 && shape.expansion.count_ones() <= 1;
        is_sound.then(|| Self {
            shape,
            layers: Vec::new(),
            items: 0,
            deletions: 0,
            slots: Cells::default(),
        })
    }

    /// Leaves making its slots to the caller.
    fn add_layer(&mut self, buckets: usize, byte_limit: usize) -> Option<()> {
        let (start, len) = (self.len(), buckets.checked_mul(self.shape.bucket_size.into())?);
        let fits = len <= byte_limit && start.checked_add(len)? / 4 <= byte_limit;
        (fits && buckets.is_power_of_two()).then(|| self.layers.push(Layer { start, buckets }))
    }

    pub fn insert(&mut self, item: &[u8], byte_limit: usize) -> Result<(), Full> {
        let item = Item::of(item);
        let free = self.layers.iter().rev().find_map(|&layer| self.find(layer, item, 0));
        match free {
            Some(slot) => self.put(slot, item.fingerprint),
            None if self.displace(item) => {}
            None if self.shape.expansion == 0 => return Err(Full::NotScalable),
            None if self.layers.len() >= MAX_GROWN_LAYERS => return Err(Full::TooLarge),
            None => {
                let buckets = self.newest().buckets.saturating_mul(self.shape.expansion.into());
                self.add_layer(buckets, byte_limit).ok_or(Full::TooLarge)?;
                self.slots.resize(self.len());
                self.put(self.bucket(self.newest(), item.hash).start, item.fingerprint);
            }
        }
        self.items = self.items.wrapping_add(1);
        Ok(())
    }

    /// An empty filter of the shape that CF.SCANDUMP's first piece gives.
    pub fn from_header(header: &[u8; HEADER_BYTES], byte_limit: usize) -> Option<Self> {
        let long = |index: usize| u64::from_le_bytes(header.as_chunks().0[index]);
        let short = |index: usize| u16::from_le_bytes(header[32..].as_chunks().0[index]);
        let shape = Shape {
            bucket_size: short(0).try_into().ok()?,
            max_moves: short(1),
            expansion: short(2),
        };
        let mut filter = Self::with_layers(
            shape,
            long(1),
            Some(long(3)).filter(|it| (1..=MAX_GROWN_LAYERS as u64).contains(it))?,
            byte_limit,
        )?;
        (filter.items, filter.deletions) = (long(0), long(2));
        Some(filter)
    }
}

impl Cuckoo {
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// In the first layer.
    pub fn buckets(&self) -> usize {
        self.layers[0].buckets
    }

    pub fn layers(&self) -> usize {
        self.layers.len()
    }

    pub fn items(&self) -> u64 {
        self.items
    }

    pub fn deletions(&self) -> u64 {
        self.deletions
    }

    /// The size that RedisBloom reports: the slots, 16 bytes for each layer and 40 for the filter.
    pub fn nominal_size(&self) -> usize {
        40 + 16 * self.layers.len() + self.len()
    }

    fn len(&self) -> usize {
        self.layers.last().map_or(0, |&layer| self.slots_of(layer).end)
    }

    fn newest(&self) -> Layer {
        *self.layers.last().expect("a layer")
    }

    fn slots_of(&self, layer: Layer) -> Range<usize> {
        layer.start..layer.start + layer.buckets * usize::from(self.shape.bucket_size)
    }

    #[inline]
    fn bucket(&self, layer: Layer, hash: usize) -> Range<usize> {
        let size = usize::from(self.shape.bucket_size);
        let start = layer.start + (hash & (layer.buckets - 1)) * size;
        start..start + size
    }

    /// The first slot that holds `content` in the item's buckets.
    #[inline]
    fn find(&self, layer: Layer, item: Item, content: u8) -> Option<usize> {
        let find_in = |hash| self.bucket(layer, hash).find(|&slot| self.slots[slot] == content);
        find_in(item.hash).or_else(|| find_in(item.other_hash()))
    }

    fn put(&mut self, slot: usize, fingerprint: u8) {
        self.slots.edit(slot..slot + 1)[0] = fingerprint;
    }

    /// Makes room in the newest layer by moving a chain of others, or else leaves it as it was.
    fn displace(&mut self, mut homeless: Item) -> bool {
        let (layer, size) = (self.newest(), usize::from(self.shape.bucket_size));
        let moves = 0..usize::from(self.shape.max_moves);
        let exchange = |filter: &mut Self, homeless: &mut Item, number: usize| {
            let slot = filter.bucket(layer, homeless.hash).start + number % size;
            std::mem::swap(&mut filter.slots.edit(slot..slot + 1)[0], &mut homeless.fingerprint);
        };
        for number in moves.clone() {
            exchange(self, &mut homeless, number);
            homeless.hash = homeless.other_hash();
            if let Some(slot) = self.bucket(layer, homeless.hash).find(|&it| self.slots[it] == 0) {
                self.put(slot, homeless.fingerprint);
                return true;
            }
        }
        for number in moves.rev() {
            homeless.hash = homeless.other_hash();
            exchange(self, &mut homeless, number);
        }
        false
    }

    pub fn contains(&self, item: &[u8]) -> bool {
        let item = Item::of(item);
        self.layers.iter().any(|&layer| self.find(layer, item, item.fingerprint).is_some())
    }

    /// At least how many times it was inserted and not removed.
    pub fn count(&self, item: &[u8]) -> usize {
        let item = Item::of(item);
        let slots =
            |&layer| self.bucket(layer, item.hash).chain(self.bucket(layer, item.other_hash()));
        self.layers
            .iter()
            .flat_map(slots)
            .filter(|&slot| self.slots[slot] == item.fingerprint)
            .count()
    }

    /// Says whether it found the item. It compacts the filter once a tenth of the items have gone.
    pub fn remove(&mut self, item: &[u8]) -> bool {
        let item = Item::of(item);
        let found = self.layers.iter().rev().find_map(|&it| self.find(it, item, item.fingerprint));
        let Some(slot) = found else { return false };
        self.put(slot, 0);
        (self.items, self.deletions) = (self.items.wrapping_sub(1), self.deletions.wrapping_add(1));
        if self.layers.len() > 1 && self.deletions as f64 > self.items as f64 * 0.1 {
            self.compact(false);
        }
        true
    }

    /// Moves fingerprints to older layers, and drops the newest while they are empty. Unless it
    /// `is_thorough`, it stops after a layer that it could not empty.
    pub fn compact(&mut self, is_thorough: bool) {
        for index in (1..self.layers.len()).rev() {
            let is_emptied = self.move_down(index);
            if is_emptied && index + 1 == self.layers.len() {
                self.layers.pop();
            } else if !is_emptied && !is_thorough {
                break;
            }
        }
        self.slots.resize(self.len());
        self.deletions = 0;
    }

    fn move_down(&mut self, index: usize) -> bool {
        let (slots, mut is_emptied) = (self.slots_of(self.layers[index]), true);
        for slot in slots.clone() {
            let fingerprint @ 1.. = self.slots[slot] else { continue };
            let hash = (slot - slots.start) / usize::from(self.shape.bucket_size);
            let older = &self.layers[..index];
            match older.iter().find_map(|&layer| self.find(layer, Item { hash, fingerprint }, 0)) {
                Some(free) => {
                    [(free, fingerprint), (slot, 0)].into_iter().for_each(|it| self.put(it.0, it.1))
                }
                None => is_emptied = false,
            }
        }
        is_emptied
    }

    pub fn header(&self) -> Vec<u8> {
        let Shape { bucket_size, max_moves, expansion } = self.shape;
        let longs = [self.items, self.buckets() as u64, self.deletions, self.layers() as u64];
        let shorts = [bucket_size.into(), max_moves, expansion];
        [longs.map(u64::to_le_bytes).concat(), shorts.map(u16::to_le_bytes).concat()].concat()
    }

    /// From `offset` in all the slots to the end of that layer. `None` past the last.
    pub fn rest_of_layer(&self, offset: usize) -> Option<&[u8]> {
        let layer = self.layers[self.layers.partition_point(|layer| layer.start <= offset) - 1];
        self.slots.get(offset..self.slots_of(layer).end).filter(|rest| !rest.is_empty())
    }

    /// Replaces part of a layer. `None` if it does not fit.
    pub fn overwrite(&mut self, offset: usize, piece: &[u8]) -> Option<()> {
        let fits = self.rest_of_layer(offset)?.len() >= piece.len();
        fits.then(|| self.slots.edit(offset..offset + piece.len()).copy_from_slice(piece))
    }

    fn other_memory(&self) -> (usize, usize) {
        (footprint(self.layers.capacity() * size_of::<Layer>()), 1)
    }
}

impl Tabular for Cuckoo {
    fn cells(&self) -> &Cells {
        &self.slots
    }

    fn cells_mut(&mut self) -> &mut Cells {
        &mut self.slots
    }

    fn parts(&self) -> Vec<Part> {
        let Shape { bucket_size, max_moves, expansion } = self.shape;
        let counts = [self.layers() as u64, self.buckets() as u64, self.items, self.deletions];
        let head =
            counts.into_iter().chain([bucket_size.into(), max_moves.into(), expansion.into()]);
        let layer =
            |&it: &Layer| [Part::Unsigned(it.buckets as u64), Part::Cells(self.slots_of(it).len())];
        head.map(Part::Unsigned).chain(self.layers.iter().flat_map(layer)).collect()
    }
}

module_value!(Cuckoo);

fn load(input: &mut dyn Reader) -> Option<Cuckoo> {
    let [layers, _, items, deletions, bucket_size, max_moves, expansion] =
        [(); 7].map(|()| input.unsigned());
    let mut filter = Cuckoo::without_layers(Shape {
        bucket_size: bucket_size?.try_into().ok()?,
        max_moves: max_moves?.try_into().ok()?,
        expansion: expansion?.try_into().ok()?,
    })?;
    let mut slots = Vec::new();
    for _ in 0..layers.filter(|&layers| layers > 0)? {
        filter.add_layer(input.unsigned()? as usize, usize::MAX)?;
        slots.append(&mut input.string()?);
        if slots.len() != filter.len() {
            return None;
        }
    }
    slots.shrink_to_fit();
    (filter.items, filter.deletions, filter.slots) = (items?, deletions?, Cells::new(slots));
    Some(filter)
}
