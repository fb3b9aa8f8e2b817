//! A set as Redis stores it.
//!
//! ```text
//! set       | dimensions | elements | M << 8, quantization | flags | projection? | element ... |
//! projection| input dimensions | weights |
//! element   | name | attributes? | components | count of numbers that follow |
//!           | ID | version << 24, level | layer ... | range << 32, norm |
//! layer     | links | room for links | ID ... | longest link, from version 1 |
//! ```
//!
//! Elements are written in the order of their slots, and links in theirs, so that the graph loads as
//! it was. They are of version 0, which leaves Redis to find the longest links as it loads.

use crate::graph::{Element, Graph, Links, Shape, Slot};
use crate::projection::Projection;
use crate::quantization::{MAX_DIMENSIONS, Quantization};
use foldhash::{HashMap, HashSet};
use minium_types::module::{Progress, Reader, SLICE_BYTES, Writer};

const HAS_PROJECTION: u64 = 1;
const HAS_ATTRIBUTES: u64 = 2;
const NEWEST_ELEMENT_VERSION: u64 = 1;
const MAX_LEVEL: usize = 16;
const MAX_LINKS: u64 = 4 * *Shape::M.end() as u64;
/// A longer list of links is hashed, to find one in it.
const MAX_SCANNED_LINKS: usize = 256;
/// Writing a number takes as long as copying this many bytes.
const NUMBER_BYTES: usize = 16;

/// How far a save has come.
#[derive(Default)]
pub struct Saving {
    has_started: bool,
    projection_rows: usize,
    elements: usize,
}

impl Saving {
    /// Writes the next slice.
    pub fn save(&mut self, graph: &Graph, out: &mut dyn Writer) -> Progress {
        if !std::mem::replace(&mut self.has_started, true) {
            save_head(graph, out);
        }
        let mut bytes = 0;
        while bytes < SLICE_BYTES && self.elements < graph.len() {
            if let Some(projection) = &graph.projection
                && self.projection_rows < graph.shape.dimensions
            {
                out.string_piece(&projection.stored_row(self.projection_rows));
                self.projection_rows += 1;
                bytes += 4 * projection.inputs;
            } else {
                bytes += save_element(graph, self.elements as Slot, out);
                self.elements += 1;
            }
        }
        if self.elements == graph.len() { Progress::Done } else { Progress::More }
    }
}

fn save_head(graph: &Graph, out: &mut dyn Writer) {
    let Shape { dimensions, input_dimensions, quantization, m } = graph.shape;
    out.unsigned(dimensions as u64);
    out.unsigned(graph.len() as u64);
    out.unsigned((m as u64) << 8 | quantization as u64);
    let attributes = if graph.with_attributes() > 0 { HAS_ATTRIBUTES } else { 0 };
    out.unsigned(attributes | input_dimensions.map_or(0, |_| HAS_PROJECTION));
    if let Some(inputs) = input_dimensions {
        out.unsigned(inputs as u64);
        out.begin_string(4 * inputs * dimensions);
    }
}

/// Returns about how many bytes that was.
fn save_element(graph: &Graph, slot: Slot, out: &mut dyn Writer) -> usize {
    let (element, level) = (graph.element(slot), graph.level(slot));
    let (components, range) = graph.codec.split(graph.code(slot));
    let attributes = element.attributes.as_deref().unwrap_or_default();
    out.string(&element.name);
    if graph.with_attributes() > 0 {
        out.string(attributes);
    }
    // Trying to compress them would take longer than all the rest, and gain nothing.
    out.begin_string(components.len());
    out.string_piece(components);
    let numbers = 3 + (0..=level).map(|layer| 2 + graph.links(slot, layer).len()).sum::<usize>();
    let id = |slot| u64::from(slot) + 1;
    out.unsigned(numbers as u64);
    out.unsigned(id(slot));
    out.unsigned(level as u64);
    for layer in 0..=level {
        let links = graph.links(slot, layer);
        let room = graph.shape.m * if layer == 0 { 2 } else { 1 };
        out.unsigned(links.len() as u64);
        out.unsigned(room.max(links.len()) as u64);
        links.iter().for_each(|&link| out.unsigned(id(link)));
    }
    out.unsigned(
        u64::from(range.unwrap_or(0.0).to_bits()) << 32 | u64::from(element.norm.to_bits()),
    );
    element.name.len() + attributes.len() + components.len() + numbers * NUMBER_BYTES
}

/// `None` if it is damaged. The graph's entry is left for the caller to find.
pub fn load(input: &mut dyn Reader) -> Option<Graph> {
    let size = |input: &mut dyn Reader| {
        usize::try_from(input.unsigned()?).ok().filter(|it| (1..=MAX_DIMENSIONS).contains(it))
    };
    let dimensions = size(input)?;
    let len = Slot::try_from(input.unsigned()?).ok().filter(|&len| len > 0)?;
    let (settings, flags) = (input.unsigned()?, input.unsigned()?);
    let quantization = *Quantization::ALL.get(usize::from(settings as u8))?;
    // The first versions stored no M.
    let m =
        Some(usize::from((settings >> 8) as u16)).filter(|&m| m > 0).unwrap_or(Shape::DEFAULT_M);
    if !Shape::M.contains(&m) || flags & !(HAS_PROJECTION | HAS_ATTRIBUTES) != 0 {
        return None;
    }
    let projection = match flags & HAS_PROJECTION {
        0 => None,
        _ => Some(Projection::from_stored(size(input)?, dimensions, &input.string()?)?),
    };
    let input_dimensions = projection.as_ref().map(|it| it.inputs);
    let mut graph = Graph::new(Shape { dimensions, input_dimensions, quantization, m });
    graph.projection = projection;
    let mut ids = Ids::default();
    for _ in 0..len {
        load_element(input, flags & HAS_ATTRIBUTES != 0, &mut graph, &mut ids)?;
    }
    ids.resolve(&mut graph)?;
    are_links_sound(&graph).then_some(graph)
}

/// Until every element is there, a link is the number that its ID got when it was first seen.
#[derive(Default)]
struct Ids {
    numbers: HashMap<u64, Slot>,
    /// By number.
    slots: Vec<Option<Slot>>,
}

impl Ids {
    fn number(&mut self, id: u64) -> Option<Slot> {
        let next = Slot::try_from(self.slots.len()).ok()?;
        Some(*self.numbers.entry(id).or_insert_with(|| {
            self.slots.push(None);
            next
        }))
    }

    fn resolve(self, graph: &mut Graph) -> Option<()> {
        let slots: Vec<Slot> = self.slots.into_iter().collect::<Option<_>>()?;
        for slot in 0..graph.len() as Slot {
            for layer in 0..=graph.level(slot) {
                graph.edit_links(slot, layer, |links| {
                    links.iter_mut().for_each(|link| *link = slots[*link as usize]);
                });
            }
        }
        Some(())
    }
}

fn load_element(
    input: &mut dyn Reader,
    has_attributes: bool,
    graph: &mut Graph,
    ids: &mut Ids,
) -> Option<()> {
    let name = input.string()?;
    let attributes = if has_attributes { input.string()? } else { Vec::new() };
    let components = input.string().filter(|it| it.len() == graph.codec.components_len())?;
    let mut unread = input.unsigned()?;
    let mut next = || {
        unread = unread.checked_sub(1)?;
        input.unsigned()
    };
    let (number, form) = (ids.number(next()?)?, next()?);
    let (level, version) = (usize::from(form as u8), form >> 24 & 0xff);
    if level > MAX_LEVEL || version > NEWEST_ELEMENT_VERSION {
        return None;
    }
    let mut layers = Vec::with_capacity(level + 1);
    for _ in 0..=level {
        let (count, room) = (next()?, next()?);
        if count > room || room > MAX_LINKS {
            return None;
        }
        layers.push((0..count).map(|_| ids.number(next()?)).collect::<Option<Links>>()?);
        if version > 0 {
            next()?;
        }
    }
    let floats = next()?;
    let (range, norm) = (f32::from_bits((floats >> 32) as u32), f32::from_bits(floats as u32));
    let element = Element::new(name.into(), &attributes, norm, level);
    let slot = graph.push(&graph.codec.join(components, range), element);
    for (layer, links) in layers.into_iter().enumerate() {
        graph.edit_links(slot, layer, |blank| *blank = links);
    }
    (unread == 0 && ids.slots[number as usize].replace(slot).is_none()).then_some(())
}

/// Whether the graph's invariant holds. If each link to an earlier slot has one back, and as many
/// lead to later slots, then those are the ones back.
pub fn are_links_sound(graph: &Graph) -> bool {
    let (mut in_long_lists, mut balance, mut sorted) = (HashSet::default(), 0i64, Vec::new());
    for slot in 0..graph.len() as Slot {
        for layer in 0..=graph.level(slot) {
            let links = graph.links(slot, layer);
            links.clone_into(&mut sorted);
            sorted.sort_unstable();
            if sorted.windows(2).any(|pair| pair[0] == pair[1]) || links.contains(&slot) {
                return false;
            }
            let (earlier, later) = sorted.split_at(sorted.partition_point(|&link| link < slot));
            earlier.iter().for_each(|&link| graph.prefetch_links(link, layer));
            let leads_back = |&link: &Slot| {
                (layer == 0 || layer <= graph.level(link))
                    && match graph.links(link, layer) {
                        back if back.len() <= MAX_SCANNED_LINKS => back.contains(&slot),
                        _ => in_long_lists.contains(&(layer, link, slot)),
                    }
            };
            if !earlier.iter().all(leads_back) {
                return false;
            }
            balance += later.len() as i64 - earlier.len() as i64;
            if links.len() > MAX_SCANNED_LINKS {
                in_long_lists.extend(later.iter().map(|&link| (layer, slot, link)));
            }
        }
    }
    balance == 0
}
