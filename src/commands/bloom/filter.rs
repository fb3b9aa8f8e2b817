//! A scalable Bloom filter: a chain of layers, of which only the newest takes items.
//!
//! Each layer has half the error rate of the one before, and the first has half the rate asked
//! for, so that the whole chain stays within it however long it grows.

use super::layer::{Fingerprint, Layer};
use minium_types::frozen::Tracker;
use std::num::NonZeroU16;

#[derive(Clone, Default)]
pub struct Bloom {
    /// Oldest first, and never empty while a key holds the filter.
    layers: Vec<Layer>,
    expansion: Option<NonZeroU16>,
    /// Told of every change.
    pub(super) tracker: Tracker<Self>,
}

/// What a new filter is to be like.
#[derive(Clone, Copy)]
pub struct Shape {
    pub capacity: u64,
    /// Between 0 and 1.
    pub error_rate: f64,
    /// How many times larger each layer is than the last. Without it, a filter keeps to one.
    pub expansion: Option<NonZeroU16>,
}

impl Default for Shape {
    fn default() -> Self {
        Self { capacity: 100, error_rate: 0.01, expansion: NonZeroU16::new(2) }
    }
}

/// Why a filter cannot take another item.
#[derive(Debug, PartialEq, Eq)]
pub enum Full {
    NotScalable,
    NextLayerTooLarge,
}

/// No layer may be larger than `byte_limit`.
impl Bloom {
    pub fn new(shape: Shape, byte_limit: usize) -> Option<Self> {
        let Shape { capacity, error_rate, expansion } = shape;
        let error_rate = if expansion.is_some() { error_rate / 2.0 } else { error_rate };
        let layers = vec![Layer::new(capacity, error_rate, byte_limit)?];
        Some(Self { layers, expansion, tracker: Tracker::default() })
    }

    /// Says whether the item seemed new. One that did not changes nothing.
    pub fn insert(&mut self, item: &[u8], byte_limit: usize) -> Result<bool, Full> {
        let item = Fingerprint::of(item);
        if self.has(item) {
            return Ok(false);
        }
        let Self { layers, expansion, tracker } = self;
        tracker.tell(|walk| walk.before_insert(layers, item));
        let newest = layers.last_mut().expect("a layer");
        if newest.items() < newest.capacity() {
            newest.insert(item);
        } else {
            let expansion = expansion.ok_or(Full::NotScalable)?;
            let capacity = newest.capacity().saturating_mul(expansion.get().into());
            let next = Layer::new(capacity, newest.error_rate() / 2.0, byte_limit);
            layers.push_mut(next.ok_or(Full::NextLayerTooLarge)?).insert(item);
        }
        Ok(true)
    }
}

impl Bloom {
    /// A filter that was stored, if it has a layer and its capacity can be counted.
    pub fn from_layers(layers: Vec<Layer>, expansion: Option<NonZeroU16>) -> Option<Self> {
        layers.iter().try_fold(0i64, |sum, layer| sum.checked_add_unsigned(layer.capacity()))?;
        (!layers.is_empty()).then_some(Self { layers, expansion, tracker: Tracker::default() })
    }

    pub fn contains(&self, item: &[u8]) -> bool {
        self.has(Fingerprint::of(item))
    }

    fn has(&self, item: Fingerprint) -> bool {
        // The newest layer is the largest, and so the likeliest.
        self.layers().iter().rev().any(|layer| layer.contains(item))
    }

    /// Starts loading an item's bits in the newest layer, if that is too large to stay cached.
    pub fn prefetch(&self, item: &[u8]) {
        if let Some(newest) = self.layers().last().filter(|layer| layer.bytes().len() > 1 << 20) {
            newest.prefetch(Fingerprint::of(item));
        }
    }

    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    /// Replaces part of a layer's bits. `None` if it does not fit.
    pub fn overwrite(&mut self, index: usize, offset: usize, piece: &[u8]) -> Option<()> {
        let (bytes, part) = (self.layers[index].bytes_mut(), offset..offset + piece.len());
        self.tracker.tell(|walk| {
            walk.patches.get_mut(index).into_iter().for_each(|it| it.keep(bytes, part.clone()));
        });
        bytes.get_mut(part).map(|part| part.copy_from_slice(piece))
    }

    pub fn room_for_layers(&self) -> usize {
        self.layers.capacity()
    }

    pub fn expansion(&self) -> Option<NonZeroU16> {
        self.expansion
    }

    /// How many insertions found their item new.
    pub fn items(&self) -> u64 {
        self.layers().iter().map(Layer::items).sum()
    }

    /// How many items fit before another layer is needed.
    pub fn capacity(&self) -> u64 {
        self.layers().iter().map(Layer::capacity).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: usize = 1 << 20;

    fn filter(capacity: u64, error_rate: f64, expansion: u16) -> Bloom {
        let shape = Shape { capacity, error_rate, expansion: NonZeroU16::new(expansion) };
        Bloom::new(shape, LIMIT).unwrap()
    }

    #[test]
    fn nothing_is_forgotten_and_the_error_rate_holds_as_layers_are_added() {
        let mut random = fastrand::Rng::with_seed(1);
        for (capacity, error_rate, expansion) in [(5000, 0.01, 0), (300, 0.05, 2), (500, 0.01, 1)] {
            let mut bloom = filter(capacity, error_rate, expansion);
            let items = Vec::from_iter((0..5000).map(|_| random.u64(..).to_le_bytes()));
            let new = items.iter().filter(|item| bloom.insert(&item[..], LIMIT).unwrap()).count();
            assert_eq!(bloom.items(), new as u64);
            assert!(items.iter().all(|item| bloom.contains(item)));
            let errors = (0..20_000).filter(|_| bloom.contains(&random.u64(..).to_le_bytes()));
            assert!((errors.count() as f64) < 20_000.0 * error_rate * 1.25);
        }
    }

    /// Stored filters are worthless if the hashes or the sizes ever change.
    #[test]
    fn sizes_and_false_positives_are_fixed() {
        let mut bloom = filter(100, 0.001, 2);
        for number in 0..4000 {
            bloom.insert(number.to_string().as_bytes(), LIMIT).unwrap();
        }
        let sizes = Vec::from_iter(bloom.layers().iter().map(|layer| layer.bytes().len()));
        assert_eq!((bloom.items(), &sizes[..]), (3997, &[200, 432, 936, 2016, 4320, 9216][..]));
    }

    #[test]
    fn growth_stops_at_the_byte_limit_and_when_the_error_rate_runs_out() {
        for mut bloom in [filter(100, 0.01, 32768), filter(1, 1e-320, 1)] {
            let mut outcomes = (0..1000u32).map(|item| bloom.insert(&item.to_le_bytes(), LIMIT));
            assert_eq!(outcomes.find_map(Result::err), Some(Full::NextLayerTooLarge));
            assert_eq!(bloom.items(), bloom.capacity());
        }
    }
}
