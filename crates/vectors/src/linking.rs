//! Chooses the links of a new element, and mends the hole that a removed one leaves.
//!
//! Links go both ways, so that removing an element finds every link to it, and because Redis loads
//! no other graph. The price is that a full element must give up a link to take one, and it gives up
//! none that the layer needs to stay in one piece.
//!
//! Work is counted and never timed, so every server that runs a command stops at the same point.

use crate::beam::{Beam, Scored, approach_width};
use crate::graph::{Graph, Links, Slot, prefetch_row};
use smallvec::SmallVec;

/// For the search on layer 0, and as much again for choosing links: a few milliseconds.
const MAX_WORK: usize = 32 << 20;
/// However long the vectors are.
const MIN_DISTANCES: usize = 512;
/// Of a removed element's neighbours, how many are compared with each other.
const MAX_MENDED_TOGETHER: usize = 32;

/// What may be spent on one layer.
fn allowance(graph: &Graph, layer: usize) -> usize {
    MAX_WORK.max(MIN_DISTANCES * graph.codec.cost()) / if layer == 0 { 1 } else { 4 }
}

/// Links an element that has just been pushed, and is not the only one. `effort` is the beam's width.
pub fn attach(graph: &mut Graph, slot: Slot, effort: usize) {
    let (code, level, entry) = (graph.code(slot).to_vec(), graph.level(slot), graph.entry);
    let mut nearest = vec![Scored::new(graph.distance(slot, entry), entry)];
    for layer in (0..=graph.level(entry)).rev() {
        let width = if layer > level { approach_width(effort) } else { effort };
        let mut beam = Beam::new(graph, layer, width, None).start(graph, &nearest, |_| true);
        let mut work_left = allowance(graph, layer);
        while work_left > 0
            && let Some(work) = beam.step(graph, &code, |_| true)
        {
            work_left = work_left.saturating_sub(work);
        }
        nearest = beam.nearest.into_sorted();
        if layer <= level {
            Layer::new(graph, layer).choose_links(slot, &nearest);
        }
    }
}

/// Removes every link of an element, and joins its neighbours to each other instead.
pub fn detach(graph: &mut Graph, slot: Slot) {
    for layer in 0..=graph.level(slot) {
        let neighbours = Links::from_slice(graph.links(slot, layer));
        graph.edit_links(slot, layer, Links::clear);
        for &neighbour in &neighbours {
            graph.edit_links(neighbour, layer, |links| links.retain(|link| *link != slot));
        }
        let mut layer = Layer::new(graph, layer);
        let size = (layer.distances_left / neighbours.len().max(1)).clamp(2, MAX_MENDED_TOGETHER);
        // Each group shares an element with the next.
        for start in (0..neighbours.len().saturating_sub(1)).step_by(size - 1) {
            layer.mend(&neighbours[start..neighbours.len().min(start + size)]);
        }
    }
}

struct Layer<'a> {
    graph: &'a mut Graph,
    layer: usize,
    capacity: usize,
    distances_left: usize,
}

impl<'a> Layer<'a> {
    fn new(graph: &'a mut Graph, layer: usize) -> Self {
        let distances_left = allowance(graph, layer) / graph.codec.cost();
        Self { capacity: graph.shape.capacity(layer), graph, layer, distances_left }
    }

    fn links(&self, slot: Slot) -> &[Slot] {
        self.graph.links(slot, self.layer)
    }

    /// All of them, except in a graph that was loaded with far too many.
    fn first_links(&self, slot: Slot) -> &[Slot] {
        let links = self.links(slot);
        &links[..links.len().min(2 * self.capacity)]
    }

    fn has_room(&self, slot: Slot) -> bool {
        self.links(slot).len() < self.capacity
    }

    fn spend(&mut self, distances: usize) {
        self.distances_left = self.distances_left.saturating_sub(distances);
    }

    /// `candidates` are nearest first.
    fn choose_links(&mut self, new: Slot, candidates: &[Scored]) {
        let m = self.graph.shape.effective_m();
        // Links should lead in different directions, so one that another leads to has to wait.
        for &candidate in candidates {
            let chosen = self.links(new);
            if chosen.len() == m || self.distances_left == 0 {
                break;
            }
            let leads_to_it =
                |&link: &Slot| self.graph.distance(link, candidate.slot()) < candidate.distance();
            let leading = chosen.iter().position(leads_to_it);
            self.spend(leading.map_or(chosen.len(), |index| index + 1));
            if leading.is_none() {
                self.offer(new, candidate);
            }
        }
        for &candidate in candidates {
            let chosen = self.links(new);
            if chosen.len() == m {
                break;
            } else if !chosen.contains(&candidate.slot()) {
                self.offer(new, candidate);
            }
        }
        if self.links(new).is_empty() {
            self.force(new, candidates[0].slot());
        }
    }

    /// Links the two, if the candidate has room or a longer link to spare.
    fn offer(&mut self, new: Slot, candidate: Scored) {
        let slot = candidate.slot();
        if self.has_room(slot)
            || self.distances_left > 0 && self.shed(slot, Some(candidate.distance()))
        {
            self.graph.link(new, slot, self.layer);
        }
    }

    /// Links an element that has no links to one that is full. If that one can spare none, the new
    /// element goes into the middle of one.
    fn force(&mut self, new: Slot, full: Slot) {
        if !self.shed(full, None) {
            let other = self.links(full)[0];
            self.graph.unlink(full, other, self.layer);
            self.graph.link(new, other, self.layer);
        }
        self.graph.link(new, full, self.layer);
    }

    /// Removes the longest link that can be spared, and says whether there was one.
    fn shed(&mut self, slot: Slot, longer_than: Option<f32>) -> bool {
        let own = self.first_links(slot);
        own.iter().for_each(|&link| prefetch_row(self.graph.code(link)));
        let scored = own.iter().map(|&link| Scored::new(self.graph.distance(slot, link), link));
        let mut longest: SmallVec<[Scored; 64]> =
            scored.filter(|it| longer_than.is_none_or(|least| it.distance() > least)).collect();
        longest.sort_unstable_by(|a, b| b.cmp(a));
        let spare = longest.iter().map(|it| it.slot()).find(|&link| self.can_part(slot, link));
        self.spend(own.len());
        spare.inspect(|&link| self.graph.unlink(slot, link, self.layer)).is_some()
    }

    /// Layer 0 is in one piece while each element has a link to an earlier slot. The layers above
    /// also need their long links, which lead between clusters, so they part only a triangle.
    fn can_part(&self, full: Slot, other: Slot) -> bool {
        let (own, theirs) = (self.first_links(full), self.first_links(other));
        if theirs.len() <= self.capacity / 4 {
            false
        } else if self.layer > 0 {
            theirs.iter().any(|third| own.contains(third))
        } else {
            let (later, links) = if other > full { (other, theirs) } else { (full, own) };
            links.iter().filter(|&&link| link < later).count() > 1
        }
    }

    /// Joins elements that have each lost a link: first into one piece by the shortest new links,
    /// and then in pairs, so that removals do not thin the graph out.
    fn mend(&mut self, group: &[Slot]) {
        let mut pieces = Vec::from_iter(0..group.len());
        let mut pairs = Vec::with_capacity(group.len() * group.len() / 2);
        group.iter().for_each(|&slot| prefetch_row(self.graph.code(slot)));
        for (a, b) in (0..group.len()).flat_map(|a| (0..a).map(move |b| (a, b))) {
            if self.links(group[a]).contains(&group[b]) {
                merge(&mut pieces, a, b);
            } else {
                pairs.push((self.graph.distance(group[a], group[b]).to_bits(), a, b));
            }
        }
        pairs.sort_unstable();
        let mut has_gained = vec![false; group.len()];
        for pass in [Pass::Join, Pass::Rescue, Pass::Pair] {
            for &(_, a, b) in &pairs {
                let ends = [group[a], group[b]];
                let have_room = || ends.iter().all(|&end| self.has_room(end));
                let links = match pass {
                    Pass::Join => pieces[a] != pieces[b] && have_room(),
                    Pass::Rescue => pieces[a] != pieces[b] && self.rescue(ends),
                    Pass::Pair => !has_gained[a] && !has_gained[b] && have_room(),
                };
                if links {
                    self.graph.link(group[a], group[b], self.layer);
                    merge(&mut pieces, a, b);
                    (has_gained[a], has_gained[b]) = (true, true);
                }
            }
        }
    }

    /// Whether to link the two although one is full: so it is if the other has few links left.
    fn rescue(&mut self, mut ends: [Slot; 2]) -> bool {
        ends.sort_by_key(|&end| self.links(end).len());
        let [few, many] = ends.map(|end| self.links(end).len());
        if few > self.capacity / 4 || many >= 2 * self.capacity {
            return false;
        }
        if many >= self.capacity && self.distances_left > 0 {
            self.shed(ends[1], None);
        }
        true
    }
}

#[derive(Clone, Copy)]
enum Pass {
    Join,
    Rescue,
    Pair,
}

/// `pieces` has a label for each element, the same for those that are known to be connected.
fn merge(pieces: &mut [usize], a: usize, b: usize) {
    let (kept, dropped) = (pieces[a], pieces[b]);
    pieces.iter_mut().filter(|piece| **piece == dropped).for_each(|piece| *piece = kept);
}
