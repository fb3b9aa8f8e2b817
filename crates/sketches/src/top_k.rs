//! The most frequent items, by HeavyKeeper (Gong et al.).
//!
//! An item has a bucket in each row. One that finds another's fingerprint there lowers its count with a
//! chance of `decay ^ count`, and takes the bucket at 0. So a count is too high only if two items share a
//! fingerprint of 32 bits. The `k` items with the highest counts are in a heap, the least first.
//!
//! ```text
//! stored   | k | width | depth | decay | buckets | places | each place's item, and a 0 byte ... |
//! bucket   | fingerprint u32 | count u32 |
//! place    | fingerprint u32 | length u32 | unused u64 | count u32 | padding u32 |
//! ```
//!
//! The first place's padding, which RedisBloom ignores, holds the state of the random numbers.

use crate::cells::{Cells, Part, Tabular, module_value};
use crate::murmur::{self, cells_of};
use minium_base::memory::footprint;
use minium_types::module::{ModuleType, Reader};
use std::cmp::Reverse;

pub static TYPE: ModuleType = ModuleType {
    name: "TopK-TYPE",
    versions: 0..=0,
    load: |input, _| Ok(Box::new(load(input).ok_or("a top-k list is damaged")?)),
    logged_errors: &[],
};

const FINGERPRINT_SEED: u32 = 1919;
const STORED_PLACE_BYTES: usize = 24;

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub k: u32,
    pub width: u32,
    pub depth: u32,
    /// Above 0, and at most 1.
    pub decay: f64,
}

impl Shape {
    /// `None` for a shape that makes no sense.
    fn bucket_bytes(self) -> Option<usize> {
        let is_sound = self.k > 0 && self.decay > 0.0 && self.decay <= 1.0;
        (self.width as usize * self.depth as usize)
            .checked_mul(8)
            .filter(|&len| len > 0 && is_sound)
    }
}

#[derive(Clone)]
pub struct TopK {
    shape: Shape,
    buckets: Cells,
    heap: Box<[Place]>,
    item_bytes: usize,
    /// How many random numbers it has drawn.
    draws: u32,
}

#[derive(Clone, Default)]
struct Place {
    fingerprint: u32,
    count: u32,
    item: Option<Box<[u8]>>,
}

impl Place {
    fn item_bytes(&self) -> usize {
        self.item.as_ref().map_or(0, |item| footprint(item.len()))
    }
}

/// By squaring, which gives the same on every machine.
fn power(mut base: f64, mut exponent: u32) -> f64 {
    let mut result = 1.0;
    // Below this, a chance is never met, and arithmetic gets slow.
    while exponent > 0 && base > 1e-30 {
        result *= if exponent & 1 == 1 { base } else { 1.0 };
        (base, exponent) = (base * base, exponent >> 1);
    }
    if exponent == 0 { result } else { 0.0 }
}

impl TopK {
    /// `None` if it would be larger than `byte_limit`.
    pub fn new(shape: Shape, byte_limit: usize) -> Option<Self> {
        let len = shape.bucket_bytes()?;
        (len.checked_add(shape.k as usize * size_of::<Place>())? <= byte_limit).then(|| Self {
            shape,
            buckets: Cells::new(vec![0; len]),
            heap: vec![Place::default(); shape.k as usize].into(),
            item_bytes: 0,
            draws: 0,
        })
    }

    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// Returns the item that this one has pushed out of the list, if any.
    pub fn add(&mut self, item: &[u8], times: u32) -> Option<Box<[u8]>> {
        let fingerprint = murmur::hash(item, FINGERPRINT_SEED);
        let buckets = cells_of(item, self.shape.width, self.shape.depth);
        let count = buckets.fold(0, |most, bucket| most.max(self.hit(bucket, fingerprint, times)));
        if count < self.heap[0].count {
            return None;
        }
        if let Some(index) = self.place_of(item, fingerprint) {
            self.heap[index].count = count;
            self.sink(index);
            return None;
        }
        let new = Place { fingerprint, count, item: Some(item.into()) };
        self.item_bytes += new.item_bytes();
        let old = std::mem::replace(&mut self.heap[0], new);
        self.item_bytes -= old.item_bytes();
        self.sink(0);
        old.item
    }

    /// Returns the item's count in the bucket, or 0 if that stays another's.
    fn hit(&mut self, bucket: usize, fingerprint: u32, mut times: u32) -> u32 {
        let (owner, mut count) = (self.buckets.word(2 * bucket), self.buckets.word(2 * bucket + 1));
        if count > 0 && owner != fingerprint {
            while count > 0 {
                let Some(misses) = self.misses_before_decay(count, times) else {
                    self.buckets.set_word(2 * bucket + 1, count);
                    return 0;
                };
                // The hit that empties the bucket also counts for its new owner.
                count -= 1;
                times -= misses + u32::from(count > 0);
            }
        }
        count = count.saturating_add(times);
        self.buckets.set_word(2 * bucket, fingerprint);
        self.buckets.set_word(2 * bucket + 1, count);
        count
    }

    /// How many of so many `hits` go by before one lowers `count`, or `None` if all do. It takes one
    /// random number, however many they are.
    fn misses_before_decay(&mut self, count: u32, hits: u32) -> Option<u32> {
        let chance = power(self.shape.decay, count);
        self.draws = self.draws.wrapping_add(1);
        let state = u64::from(self.draws) << 32 | u64::from(count);
        let bits = minium_types::encoding::murmur::hash(&state.to_le_bytes(), 0);
        let uniform = ((bits >> 11) as f64 + 0.5) / (1u64 << 53) as f64;
        let misses = match hits {
            _ if uniform <= chance => 0,
            ..=1 => return None,
            _ => ((-uniform).ln_1p() / (-chance).ln_1p()).abs() as u32,
        };
        (misses < hits).then_some(misses)
    }

    /// As in RedisBloom, a place first changes with a child of the same count, and later ones do not.
    /// That decides which of several equals leaves the list.
    fn sink(&mut self, start: usize) {
        let mut at = start;
        while let Some(child) =
            (2 * at + 1..(2 * at + 3).min(self.heap.len())).min_by_key(|&it| self.heap[it].count)
        {
            let (own, lesser) = (self.heap[at].count, self.heap[child].count);
            if lesser > own || lesser == own && at != start {
                break;
            }
            self.heap.swap(at, child);
            at = child;
        }
    }

    fn place_of(&self, item: &[u8], fingerprint: u32) -> Option<usize> {
        self.heap
            .iter()
            .rposition(|it| it.fingerprint == fingerprint && it.item.as_deref() == Some(item))
    }

    pub fn is_listed(&self, item: &[u8]) -> bool {
        self.place_of(item, murmur::hash(item, FINGERPRINT_SEED)).is_some()
    }

    /// For a listed item, a bucket counts only if it is as high as the least in the list.
    pub fn estimate(&self, item: &[u8]) -> u32 {
        let fingerprint = murmur::hash(item, FINGERPRINT_SEED);
        let least = self.place_of(item, fingerprint).map_or(0, |_| self.heap[0].count);
        let buckets = cells_of(item, self.shape.width, self.shape.depth);
        let own = buckets.filter(|bucket| self.buckets.word(2 * bucket) == fingerprint);
        own.map(|bucket| self.buckets.word(2 * bucket + 1))
            .max()
            .filter(|&it| it >= least)
            .unwrap_or(0)
    }

    /// The items and their counts, highest first.
    pub fn list(&self) -> Vec<(&[u8], u32)> {
        let counted = self.heap.iter().filter(|place| place.count > 0);
        let mut list =
            Vec::from_iter(counted.filter_map(|it| Some((it.item.as_deref()?, it.count))));
        list.sort_by_key(|&(_, count)| Reverse(count));
        list
    }

    fn other_memory(&self) -> (usize, usize) {
        (footprint(size_of_val(&*self.heap)) + self.item_bytes, 1 + self.heap.len())
    }
}

impl Tabular for TopK {
    fn cells(&self) -> &Cells {
        &self.buckets
    }

    fn cells_mut(&mut self) -> &mut Cells {
        &mut self.buckets
    }

    fn parts(&self) -> Vec<Part> {
        let Shape { k, width, depth, decay } = self.shape;
        let items = self.heap.iter().map(|place| place.item.as_deref().unwrap_or_default());
        let fields =
            |(it, item): (&Place, &[u8])| [it.fingerprint, item.len() as u32, 0, 0, it.count, 0];
        let fields = self.heap.iter().zip(items.clone()).flat_map(fields);
        let mut places = Vec::from_iter(fields.flat_map(u32::to_le_bytes));
        places[20..24].copy_from_slice(&self.draws.to_le_bytes());
        let mut parts = Vec::from([k, width, depth].map(|it| Part::Unsigned(it.into())));
        parts.extend([Part::Double(decay), Part::Cells(self.buckets.len()), Part::String(places)]);
        parts.extend(items.map(|item| Part::String([item, &[0]].concat())));
        parts
    }
}

module_value!(TopK);

fn load(input: &mut dyn Reader) -> Option<TopK> {
    let [k, width, depth] = [(); 3].map(|()| u32::try_from(input.unsigned()?).ok());
    let shape = Shape { k: k?, width: width?, depth: depth?, decay: input.double()? };
    let buckets = Cells::new(input.string().filter(|it| Some(it.len()) == shape.bucket_bytes())?);
    let places = input.string().filter(|it| it.len() == shape.k as usize * STORED_PLACE_BYTES)?;
    let word = |place: &[u8], index: usize| u32::from_le_bytes(place.as_chunks().0[index]);
    let load_place = |place: &[u8]| {
        let (fingerprint, count, mut item) = (word(place, 0), word(place, 4), input.string()?);
        item.pop()?;
        // An empty place and an empty item are stored alike.
        let is_taken = fingerprint != 0 || !item.is_empty();
        Some(Place { fingerprint, count, item: is_taken.then(|| item.into()) })
    };
    let heap: Box<[Place]> =
        places.chunks(STORED_PLACE_BYTES).map(load_place).collect::<Option<_>>()?;
    let item_bytes = heap.iter().map(Place::item_bytes).sum();
    Some(TopK { shape, buckets, heap, item_bytes, draws: word(&places, 5) })
}
