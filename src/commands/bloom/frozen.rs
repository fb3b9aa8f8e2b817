//! Saves a filter as it was, while items go on being added.

use super::filter::Bloom;
use super::layer::{Fingerprint, Layer};
use super::stored;
use minium_types::frozen::{Freezable, Patches, Tracker, View};
use minium_types::module::{FrozenModule, ModuleValue, Progress, SLICE_BYTES, Writer};
use std::any::Any;

pub struct Walk {
    /// Those of the layer that was the newest.
    pub items: u64,
    /// For each layer that there was.
    pub patches: Vec<Patches>,
    /// In all the layers' bits laid end to end.
    offset: usize,
}

impl Freezable for Bloom {
    type Walk = Walk;

    fn tracker(&mut self) -> &mut Tracker<Self> {
        &mut self.tracker
    }
}

impl Drop for Bloom {
    fn drop(&mut self) {
        self.leave_to_walk();
    }
}

impl Walk {
    pub fn of(layers: &[Layer]) -> Self {
        let newest = layers.last().expect("a layer");
        let patches = layers.iter().map(|layer| Patches::new(layer.bytes().len())).collect();
        Self { items: newest.items(), patches, offset: 0 }
    }

    /// `item` is about to go into the newest of `layers`.
    pub fn before_insert(&mut self, layers: &[Layer], item: Fingerprint) {
        let newest = layers.len() - 1;
        if let (layer, Some(patches)) = (&layers[newest], self.patches.get_mut(newest)) {
            layer.places(item).for_each(|(at, _)| patches.keep(layer.bytes(), at..at + 1));
        }
    }

    /// Writes the next slice.
    pub fn save(&mut self, filter: &Bloom, out: &mut dyn Writer) -> Progress {
        let start = self.offset;
        self.offset += SLICE_BYTES;
        stored::save(out, filter, (self.items, &mut self.patches), start..start + SLICE_BYTES)
    }
}

pub struct FrozenBloom(pub View<Bloom>);

impl FrozenModule for FrozenBloom {
    fn save(&mut self, live: &dyn ModuleValue, out: &mut dyn Writer) -> Progress {
        self.0.read((live as &dyn Any).downcast_ref(), |walk, filter| walk.save(filter, out))
    }
}
