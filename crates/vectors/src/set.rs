//! A vector set: its graph, and the indexes that only commands need.

use crate::filter::TooCostly;
use crate::graph::{Element, Graph, Member, Shape, Slot};
use crate::linking;
use crate::long_reads::LongReads;
use crate::search::{Query, Search};
use minium_base::resp::Reply;
use minium_types::encoding::murmur;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

const MAX_NEW_LEVEL: usize = 15;
/// How many times fewer elements each layer has than the one below.
const THINNING: u64 = 8;
/// A node of a B-tree has room for 11 entries, and holds about 7.
const NAME_INDEX_BYTES: (usize, usize) = (256, 7);

pub struct VectorSet {
    pub(crate) graph: Graph,
    slots: BTreeMap<Arc<[u8]>, Slot>,
    /// The elements above layer 0, by level. The first is the graph's entry.
    raised: BTreeSet<(Reverse<u8>, Slot)>,
    pub(crate) long_reads: LongReads,
}

/// By the name alone, so that it takes no state for a replica to agree.
fn level_for(name: &[u8]) -> usize {
    let rarity = u64::MAX / murmur::hash(name, 0).max(1);
    (rarity.ilog(THINNING) as usize).min(MAX_NEW_LEVEL)
}

impl VectorSet {
    /// Do not leave it empty.
    pub fn new(shape: Shape) -> Self {
        let (slots, raised, long_reads) = Default::default();
        Self { graph: Graph::new(shape), slots, raised, long_reads }
    }

    /// `None` if two elements have the same name.
    pub(crate) fn from_graph(graph: Graph) -> Option<Self> {
        let all = 0..graph.len() as Slot;
        let slots: BTreeMap<_, _> =
            all.clone().map(|slot| (Arc::clone(&graph.element(slot).name), slot)).collect();
        let mut set = Self { slots, ..Self::new(graph.shape) };
        set.graph = graph;
        all.for_each(|slot| set.note_level(slot, true));
        (set.slots.len() == set.graph.len()).then_some(set)
    }

    pub fn shape(&self) -> Shape {
        self.graph.shape
    }

    pub fn len(&self) -> usize {
        self.graph.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many elements have attributes.
    pub fn with_attributes(&self) -> usize {
        self.graph.with_attributes()
    }

    pub fn max_level(&self) -> usize {
        self.graph.level(self.graph.entry)
    }

    pub fn get(&self, name: &[u8]) -> Option<Member<'_>> {
        self.slots.get(name).map(|&slot| Member { graph: &self.graph, slot })
    }

    /// In no useful order.
    pub fn at(&self, index: usize) -> Member<'_> {
        Member { graph: &self.graph, slot: index as Slot }
    }

    /// In order.
    pub fn names_from(&self, start: Bound<&[u8]>) -> impl Iterator<Item = &[u8]> {
        self.slots.range::<[u8], _>((start, Bound::Unbounded)).map(|(name, _)| &name[..])
    }

    /// Adds an element or replaces its vector, and says whether it is new. Without `attributes` it
    /// keeps those that it had. The vector has the dimensions that the set takes.
    pub fn insert(
        &mut self,
        name: &[u8],
        vector: Vec<f32>,
        attributes: Option<&[u8]>,
        effort: usize,
    ) -> bool {
        let (code, norm) = self.graph.codec.encode(match &self.graph.projection {
            Some(projection) => projection.apply(&vector),
            None => vector,
        });
        let old = self.slots.get(name).copied();
        let slot = old.filter(|&slot| self.graph.code(slot) == code).unwrap_or_else(|| {
            let mut element = Element::new(name.into(), &[], norm, level_for(name));
            if let Some(old) = old {
                element.attributes = self.graph.element(old).attributes.clone();
                self.remove(name);
            }
            self.add(&code, element, effort)
        });
        self.graph.edit_element(slot, |element| {
            element.norm = norm;
            attributes.inspect(|attributes| element.set_attributes(attributes));
        });
        old.is_none()
    }

    fn add(&mut self, code: &[u8], element: Element, effort: usize) -> Slot {
        let name = Arc::clone(&element.name);
        let slot = self.graph.push(code, element);
        if slot > 0 {
            linking::attach(&mut self.graph, slot, effort);
        }
        self.slots.insert(name, slot);
        self.note_level(slot, true);
        slot
    }

    /// Says whether there was such an element. Its memory is freed at once.
    pub fn remove(&mut self, name: &[u8]) -> bool {
        let Some(slot) = self.slots.remove(name) else { return false };
        let last = self.len() as Slot - 1;
        linking::detach(&mut self.graph, slot);
        self.note_level(slot, false);
        self.note_level(last, false);
        self.graph.swap_remove(slot);
        if slot != last {
            *self.slots.get_mut(&self.graph.element(slot).name).expect("it has a slot") = slot;
            self.note_level(slot, true);
        }
        true
    }

    fn note_level(&mut self, slot: Slot, is_present: bool) {
        let level = self.graph.level(slot) as u8;
        if level > 0 && is_present {
            self.raised.insert((Reverse(level), slot));
        } else if level > 0 {
            self.raised.remove(&(Reverse(level), slot));
        }
        self.graph.entry = self.raised.first().map_or(0, |&(_, slot)| slot);
    }

    /// Says whether there is such an element. Empty attributes are none.
    pub fn set_attributes(&mut self, name: &[u8], attributes: &[u8]) -> bool {
        let Some(&slot) = self.slots.get(name) else { return false };
        self.graph.edit_element(slot, |element| element.set_attributes(attributes));
        true
    }

    /// Writes the reply to a query. If that takes long, the rest is returned for `finish`.
    pub fn search(&self, query: Query, reply: &mut Reply) -> Result<Option<Search>, TooCostly> {
        let mut search = Search::new(&self.graph, query);
        Ok((!search.advance(&self.graph, reply)?).then_some(search))
    }

    /// Makes it a long read, if its reply can wait. The set must not have changed since `search`.
    pub fn finish(&mut self, search: Search, reply: &mut Reply) -> Result<(), TooCostly> {
        self.long_reads.add(search, &self.graph, reply)
    }

    pub(crate) fn index_bytes(&self) -> usize {
        let (node_bytes, per_node) = NAME_INDEX_BYTES;
        (self.slots.len().div_ceil(per_node) + self.raised.len().div_ceil(2 * per_node))
            * node_bytes
    }

    /// Moves an element to fresh memory, and returns the bytes copied.
    pub(crate) fn relocate(&mut self, slot: Slot) -> usize {
        self.slots.remove(&self.graph.element(slot).name);
        let bytes = self.graph.relocate(slot);
        self.slots.insert(Arc::clone(&self.graph.element(slot).name), slot);
        bytes
    }
}
