//! A vector set as a key's value.

use crate::graph::{Graph, Slot};
use crate::set::VectorSet;
use crate::stored::{self, Saving};
use minium_base::memory::LARGEST_SMALL;
use minium_types::module::{
    Cursor, FrozenModule, Loaded, ModuleType, ModuleValue, Progress, Reader, Words, Writer,
};

/// What a long read counts for, so that the set is never freed on a core, which would finish it.
const ALLOCATIONS_PER_READ: usize = 1 << 12;

pub static TYPE: ModuleType =
    ModuleType { name: "vectorset", versions: 0..=0, load, logged_errors: &[] };

fn load(input: &mut dyn Reader, _version: u16) -> Loaded {
    let set = stored::load(input).and_then(VectorSet::from_graph);
    Ok(Box::new(set.ok_or("a vector set is damaged")?))
}

impl ModuleValue for VectorSet {
    fn module_type(&self) -> &'static ModuleType {
        &TYPE
    }

    fn heap_bytes(&self) -> usize {
        self.graph.heap_bytes() + self.index_bytes()
    }

    fn allocations(&self) -> usize {
        self.graph.allocations() + self.long_reads.len() * ALLOCATIONS_PER_READ
    }

    fn copy(&self) -> Box<dyn ModuleValue> {
        Box::new(Self::from_graph(self.graph.copy()).expect("its names differ"))
    }

    fn relocate_piece(&mut self, cursor: &mut u64) -> Option<usize> {
        let slot = Some(*cursor as Slot).filter(|&slot| (slot as usize) < self.len())?;
        *cursor += 1;
        let is_small = self.graph.element(slot).heap_bytes() <= LARGEST_SMALL;
        Some(if is_small { self.relocate(slot) } else { 0 })
    }

    fn save(&self, out: &mut dyn Writer, cursor: &mut Cursor) -> Progress {
        cursor.state::<Saving>().save(&self.graph, out)
    }

    fn freeze(&mut self) -> Option<Box<dyn FrozenModule>> {
        Some(Box::new(FrozenSet(self.graph.clone(), Saving::default())))
    }

    fn is_part_of_redis(&self) -> bool {
        true
    }

    fn is_being_read(&self) -> bool {
        self.long_reads.len() > 0
    }

    fn advance_read(&mut self) -> bool {
        self.long_reads.advance()
    }

    /// As in Redis, it leaves out the links and the norms.
    fn digest(&self, sequence: Words<'_>) {
        let (len, dimensions) = (self.len().to_string(), self.shape().dimensions.to_string());
        sequence(&[len.as_bytes(), dimensions.as_bytes()]);
        for member in (0..self.len()).map(|index| self.at(index)) {
            match member.attributes() {
                Some(attributes) => sequence(&[member.raw().0, member.name(), attributes]),
                None => sequence(&[member.raw().0, member.name()]),
            }
        }
    }
}

struct FrozenSet(Graph, Saving);

impl FrozenModule for FrozenSet {
    fn save(&mut self, _live: &dyn ModuleValue, out: &mut dyn Writer) -> Progress {
        self.1.save(&self.0, out)
    }
}
