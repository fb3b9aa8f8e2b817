//! The elements of a set, and the links between them.
//!
//! ```text
//! slot   codes        base links             elements
//!  0     | code |     | 2 | 1 2 . . |        | name | attributes | norm | lists |
//!  1     | code |     | 1 | 0 . . . |                                       '-- a list for each layer
//! ```
//!
//! A search reads only the first two, where a slot gives the address. Layer 0 has every element, and
//! each layer above has a few of those below it. An element has lists only if it is on such a layer,
//! or has more links on layer 0 than its row holds.
//!
//! Invariants:
//! - Slots are dense. The last element takes the slot of one that is removed.
//! - Every link has one back, on the same layer. None is repeated, and none leads to its own element.
//!
//! A clone is quick, and is the graph as it was: see [`Rows`].

use crate::projection::Projection;
use crate::quantization::{Codec, Quantization};
use crate::rows::{Rows, shared_footprint};
use minium_base::memory::footprint;
use minium_base::prefetch;
use smallvec::SmallVec;
use std::ops::RangeInclusive;
use std::sync::Arc;

pub type Slot = u32;
pub type Links = SmallVec<[Slot; 64]>;
type Lists = Arc<[Box<[Slot]>]>;

/// More would make adding an element a stall, and finding one no better.
const MAX_EFFECTIVE_M: usize = 64;
const MAX_ROW_LINKS: usize = 64;
const CACHE_LINE: usize = 64;
/// The processor sees for itself that the rest of a longer row is wanted.
const MAX_PREFETCHED_BYTES: usize = 1024;

/// What a set's first element settles.
#[derive(Clone, Copy, PartialEq, Debug)]
pub struct Shape {
    /// Of the vectors that it holds.
    pub dimensions: usize,
    /// Of the vectors that it is given, if it reduces them.
    pub input_dimensions: Option<usize>,
    pub quantization: Quantization,
    /// How many links a new element takes on each layer, at most.
    pub m: usize,
}

impl Shape {
    pub const DEFAULT_M: usize = 16;
    pub const M: RangeInclusive<usize> = 4..=4096;

    pub(crate) fn effective_m(&self) -> usize {
        self.m.min(MAX_EFFECTIVE_M)
    }

    /// An element with this many links is full.
    pub(crate) fn capacity(&self, layer: usize) -> usize {
        self.effective_m() * if layer == 0 { 2 } else { 1 }
    }
}

#[derive(Clone, Default)]
pub struct Element {
    pub name: Arc<[u8]>,
    /// Never empty.
    pub attributes: Option<Arc<[u8]>>,
    /// The length that its vector had.
    pub norm: f32,
    lists: Option<Lists>,
}

impl Element {
    pub fn new(name: Arc<[u8]>, attributes: &[u8], norm: f32, level: usize) -> Self {
        let lists = (level > 0).then(|| vec![Box::default(); level + 1].into());
        let mut element = Self { name, attributes: None, norm, lists };
        element.set_attributes(attributes);
        element
    }

    pub fn set_attributes(&mut self, attributes: &[u8]) {
        self.attributes = (!attributes.is_empty()).then(|| attributes.into());
    }

    /// Shares no memory with `self`.
    pub fn copy(&self) -> Self {
        Self {
            name: self.name[..].into(),
            attributes: self.attributes.as_deref().map(Arc::from),
            norm: self.norm,
            lists: self.lists.as_deref().map(Arc::from),
        }
    }

    pub fn heap_bytes(&self) -> usize {
        let lists = self.lists.as_deref().map_or(0, |lists| {
            let filled = lists.iter().filter(|list| !list.is_empty());
            shared_footprint(size_of_val(lists))
                + filled.map(|list| footprint(size_of_val(&**list))).sum::<usize>()
        });
        let texts = [Some(&self.name), self.attributes.as_ref()].into_iter().flatten();
        lists + texts.map(|text| shared_footprint(text.len())).sum::<usize>()
    }
}

#[derive(Clone)]
pub struct Graph {
    pub shape: Shape,
    pub codec: Codec,
    pub projection: Option<Projection>,
    /// Where searches start: the first element of the top layer.
    pub entry: Slot,
    codes: Rows<u8>,
    /// A count, and then the links if they fit.
    base_links: Rows<Slot>,
    elements: Rows<Element>,
    /// What the elements own.
    element_bytes: usize,
    with_attributes: usize,
}

impl Graph {
    pub fn new(shape: Shape) -> Self {
        let codec = Codec::new(shape.quantization, shape.dimensions);
        Self {
            shape,
            codec,
            projection: shape.input_dimensions.map(|it| Projection::new(it, shape.dimensions)),
            entry: 0,
            codes: Rows::new(codec.code_len()),
            base_links: Rows::new(1 + shape.capacity(0).min(MAX_ROW_LINKS)),
            elements: Rows::new(1),
            element_bytes: 0,
            with_attributes: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.elements.len()
    }

    /// How many elements have attributes.
    pub fn with_attributes(&self) -> usize {
        self.with_attributes
    }

    #[inline(always)]
    pub fn code(&self, slot: Slot) -> &[u8] {
        self.codes.get(slot as usize)
    }

    #[inline(always)]
    pub fn element(&self, slot: Slot) -> &Element {
        &self.elements.get(slot as usize)[0]
    }

    /// The highest layer that it is on.
    pub fn level(&self, slot: Slot) -> usize {
        self.element(slot).lists.as_ref().map_or(0, |lists| lists.len() - 1)
    }

    #[inline(always)]
    pub fn links(&self, slot: Slot, layer: usize) -> &[Slot] {
        if layer == 0
            && let [count, row @ ..] = self.base_links.get(slot as usize)
            && let Some(links) = row.get(..*count as usize)
        {
            return links;
        }
        &self.element(slot).lists.as_ref().expect("it is on the layer")[layer]
    }

    #[inline(always)]
    pub fn distance(&self, a: Slot, b: Slot) -> f32 {
        self.codec.distance(self.code(a), self.code(b))
    }

    #[inline(always)]
    pub fn prefetch_links(&self, slot: Slot, layer: usize) {
        match layer {
            0 => prefetch_row(self.base_links.get(slot as usize)),
            _ => prefetch(&self.element(slot).lists),
        }
    }

    /// Adds an element with no links.
    pub fn push(&mut self, code: &[u8], element: Element) -> Slot {
        let slot = Slot::try_from(self.len()).expect("memory runs out first");
        self.codes.push().copy_from_slice(code);
        self.base_links.push();
        self.element_bytes += element.heap_bytes();
        self.with_attributes += usize::from(element.attributes.is_some());
        self.elements.push()[0] = element;
        slot
    }

    /// Removes an element to which no link leads. The last one takes its slot.
    pub fn swap_remove(&mut self, slot: Slot) {
        let last = self.len() as Slot - 1;
        for layer in (0..=self.level(last)).filter(|_| slot != last) {
            for neighbour in Links::from_slice(self.links(last, layer)) {
                self.edit_links(neighbour, layer, |links| {
                    links.iter_mut().filter(|link| **link == last).for_each(|link| *link = slot);
                });
            }
        }
        self.element_bytes -= self.element(slot).heap_bytes();
        self.with_attributes -= usize::from(self.element(slot).attributes.is_some());
        self.codes.swap_remove(slot as usize);
        self.base_links.swap_remove(slot as usize);
        self.elements.swap_remove(slot as usize);
    }

    pub fn edit_element(&mut self, slot: Slot, edit: impl FnOnce(&mut Element)) {
        let element = &mut self.elements.get_mut(slot as usize)[0];
        self.element_bytes -= element.heap_bytes();
        self.with_attributes -= usize::from(element.attributes.is_some());
        edit(element);
        self.element_bytes += element.heap_bytes();
        self.with_attributes += usize::from(element.attributes.is_some());
    }

    /// The caller sees to the links back.
    pub fn edit_links(&mut self, slot: Slot, layer: usize, edit: impl FnOnce(&mut Links)) {
        let mut links = Links::from_slice(self.links(slot, layer));
        edit(&mut links);
        if layer == 0 {
            let (count, row) = self.base_links.get_mut(slot as usize).split_at_mut(1);
            let was_in_row =
                std::mem::replace(&mut count[0], links.len() as Slot) as usize <= row.len();
            if let Some(row) = row.get_mut(..links.len()) {
                row.copy_from_slice(&links);
                if was_in_row {
                    return;
                }
                links.clear();
            }
        }
        self.edit_element(slot, |element| {
            let lists = element.lists.get_or_insert_with(|| [Box::default()].into());
            Arc::make_mut(lists)[layer] = links[..].into();
            element.lists.take_if(|lists| lists.len() == 1 && links.is_empty());
        });
    }

    pub fn link(&mut self, a: Slot, b: Slot, layer: usize) {
        self.edit_links(a, layer, |links| links.push(b));
        self.edit_links(b, layer, |links| links.push(a));
    }

    pub fn unlink(&mut self, a: Slot, b: Slot, layer: usize) {
        self.edit_links(a, layer, |links| links.retain(|link| *link != b));
        self.edit_links(b, layer, |links| links.retain(|link| *link != a));
    }

    /// Unlike a clone, it shares none of its elements' memory.
    pub fn copy(&self) -> Self {
        let (codes, base_links) = (self.codes.copy(), self.base_links.copy());
        let mut copy = Self { codes, base_links, elements: Rows::new(1), ..self.clone() };
        (0..self.len() as Slot)
            .for_each(|slot| copy.elements.push()[0] = self.element(slot).copy());
        copy
    }

    /// Moves an element to fresh memory, and returns the bytes copied.
    pub fn relocate(&mut self, slot: Slot) -> usize {
        let (index, bytes) = (slot as usize, self.element(slot).heap_bytes());
        self.edit_element(slot, |element| *element = element.copy());
        bytes
            + self.codes.relocate(index)
            + self.base_links.relocate(index)
            + self.elements.relocate(index)
    }

    pub fn heap_bytes(&self) -> usize {
        self.codes.heap_bytes()
            + self.base_links.heap_bytes()
            + self.elements.heap_bytes()
            + self.element_bytes
            + self.projection.as_ref().map_or(0, Projection::heap_bytes)
    }

    pub fn allocations(&self) -> usize {
        let pages = self.codes.pages() + self.base_links.pages() + self.elements.pages();
        pages + self.len() + self.with_attributes
    }
}

#[inline(always)]
pub fn prefetch_row<T>(row: &[T]) {
    let (start, len) = (row.as_ptr().cast::<u8>(), size_of_val(row).min(MAX_PREFETCHED_BYTES));
    let mut offset = 0;
    while offset < len {
        prefetch(start.wrapping_add(offset));
        offset += CACHE_LINE;
    }
    prefetch(start.wrapping_add(len - 1));
}

/// The similarity that replies give: 1 for the same direction, and 0 for the opposite.
pub fn score(distance: f32) -> f64 {
    1.0 - f64::from(distance) / 2.0
}

/// An element of a set, as commands see it.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub(crate) graph: &'a Graph,
    pub(crate) slot: Slot,
}

impl<'a> Member<'a> {
    pub fn name(self) -> &'a [u8] {
        &self.graph.element(self.slot).name
    }

    pub fn attributes(self) -> Option<&'a [u8]> {
        self.graph.element(self.slot).attributes.as_deref()
    }

    /// The length that its vector had.
    pub fn norm(self) -> f32 {
        self.graph.element(self.slot).norm
    }

    /// Its vector, as far as quantization has kept it.
    pub fn vector(self) -> Vec<f32> {
        self.graph.codec.decode(self.graph.code(self.slot), self.norm())
    }

    /// Its quantized components, and their range if they are bytes.
    pub fn raw(self) -> (&'a [u8], Option<f32>) {
        self.graph.codec.split(self.graph.code(self.slot))
    }

    /// The highest layer that it is on.
    pub fn level(self) -> usize {
        self.graph.level(self.slot)
    }

    pub fn neighbours(self, layer: usize) -> impl ExactSizeIterator<Item = Self> {
        self.graph.links(self.slot, layer).iter().map(move |&slot| Self { slot, ..self })
    }

    pub fn score_with(self, other: Self) -> f64 {
        score(self.graph.distance(self.slot, other.slot))
    }
}
