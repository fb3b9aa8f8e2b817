//! Scalable Bloom filters, with the commands and the stored form of the RedisBloom module.

mod chunks;
mod commands;
mod filter;
mod frozen;
pub mod layer;
mod stored;

use super::Module;
use filter::Bloom;
use frozen::{FrozenBloom, Walk};
use layer::Layer;
use minium_base::memory::footprint;
use minium_types::frozen::Freezable;
use minium_types::module::{Cursor, FrozenModule, ModuleType, ModuleValue, Progress, Writer};

pub const MODULE: Module =
    Module { group: "bf", commands: &[commands::COMMANDS, chunks::COMMANDS], types: &[&TYPE] };

static TYPE: ModuleType = ModuleType {
    name: "MBbloom--",
    versions: 4..=4,
    load: |input, _| Ok(Box::new(stored::load(input)?)),
    logged_errors: &[commands::IS_FULL],
};

/// As in RedisBloom, it adds nothing to a digest. Its few long blocks need no defragmenting.
impl ModuleValue for Bloom {
    fn module_type(&self) -> &'static ModuleType {
        &TYPE
    }

    fn heap_bytes(&self) -> usize {
        let bits: usize = self.layers().iter().map(|layer| footprint(layer.bytes().len())).sum();
        bits + footprint(self.room_for_layers() * size_of::<Layer>())
    }

    fn allocations(&self) -> usize {
        1 + self.layers().len()
    }

    fn copy(&self) -> Box<dyn ModuleValue> {
        Box::new(self.clone())
    }

    fn save(&self, out: &mut dyn Writer, cursor: &mut Cursor) -> Progress {
        let walk = cursor.state::<Option<Walk>>();
        walk.get_or_insert_with(|| Walk::of(self.layers())).save(self, out)
    }

    fn freeze(&mut self) -> Option<Box<dyn FrozenModule>> {
        Some(Box::new(FrozenBloom(self.start_walk(Walk::of(self.layers())))))
    }

    fn thaw(&mut self) {
        Freezable::thaw(self);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_type_has_redisblooms_id() {
        assert_eq!(super::TYPE.id(), Some(0x3016_e5a2_89be_f804));
    }
}
