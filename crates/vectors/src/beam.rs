//! A best-first walk towards a vector, one layer after another, that can stop after any step.

use crate::graph::{Graph, Slot, prefetch_row};
use foldhash::HashSet;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Up to here, clearing a bit for each element costs a short walk less than hashing does.
const MAX_ALWAYS_DENSE: usize = 1 << 19;

/// An element and its distance, in order of distance and then of slot.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scored(u64);

impl Scored {
    /// A distance is not negative, so its bits sort as it does.
    #[inline(always)]
    pub fn new(distance: f32, slot: Slot) -> Self {
        Self(u64::from(distance.to_bits()) << 32 | u64::from(slot))
    }

    #[inline(always)]
    pub fn slot(self) -> Slot {
        self.0 as Slot
    }

    #[inline(always)]
    pub fn distance(self) -> f32 {
        f32::from_bits((self.0 >> 32) as u32)
    }
}

/// The nearest of the elements that it is offered, up to a number.
#[derive(Default)]
pub struct Nearest {
    width: usize,
    heap: BinaryHeap<Scored>,
}

impl Nearest {
    pub fn new(width: usize) -> Self {
        Self { width, heap: BinaryHeap::with_capacity(width.min(1024)) }
    }

    pub fn len(&self) -> usize {
        self.heap.len()
    }

    /// Whether it is full of nearer ones.
    #[inline(always)]
    pub fn excludes(&self, candidate: Scored) -> bool {
        self.heap.len() >= self.width && self.heap.peek().is_some_and(|worst| *worst < candidate)
    }

    /// Ask `excludes` first.
    #[inline(always)]
    pub fn insert(&mut self, candidate: Scored) {
        if self.heap.len() < self.width {
            self.heap.push(candidate);
        } else if let Some(mut worst) = self.heap.peek_mut() {
            *worst = candidate;
        }
    }

    pub fn pop_farthest(&mut self) -> Option<Scored> {
        self.heap.pop()
    }

    /// Nearest first.
    pub fn into_sorted(self) -> Vec<Scored> {
        let mut all = self.heap.into_vec();
        all.sort_unstable();
        all
    }
}

enum Visited {
    Dense(Vec<u64>),
    Sparse(HashSet<Slot>),
}

impl Visited {
    fn new(elements: usize) -> Self {
        if elements <= MAX_ALWAYS_DENSE {
            Self::Dense(vec![0; elements.div_ceil(64)])
        } else {
            Self::Sparse(HashSet::default())
        }
    }

    /// Marks the slots, and moves those that are new to the front. Returns their number.
    #[inline(always)]
    fn mark(&mut self, slots: &mut [Slot], elements: usize) -> usize {
        let mut new = 0;
        match self {
            // Without a branch, which could not be predicted.
            Self::Dense(words) => {
                for index in 0..slots.len() {
                    let slot = slots[index];
                    let (word, bit) = (&mut words[slot as usize / 64], 1 << (slot % 64));
                    slots[new] = slot;
                    new += usize::from(*word & bit == 0);
                    *word |= bit;
                }
            }
            Self::Sparse(set) => {
                for index in 0..slots.len() {
                    slots[new] = slots[index];
                    new += usize::from(set.insert(slots[index]));
                }
                if set.len() > elements / 256 {
                    let mut words = vec![0; elements.div_ceil(64)];
                    set.iter().for_each(|slot| words[*slot as usize / 64] |= 1 << (slot % 64));
                    *self = Self::Dense(words);
                }
            }
        }
        new
    }
}

/// Where many elements are almost as near as the best, a walk of a fixed width misses some of the
/// best. With a margin it also follows those that are only a little farther than the last result.
pub struct Margin {
    results: Nearest,
    steps_left: usize,
}

impl Margin {
    const RATIO: f32 = 1.08;
    const MAX_STEPS: usize = 600;

    pub fn new(results: usize) -> Self {
        Self { results: Nearest::new(results), steps_left: Self::MAX_STEPS }
    }

    #[inline(always)]
    fn includes(&self, candidate: Scored) -> bool {
        let is_near = |last: &Scored| candidate.distance() < last.distance() * Self::RATIO;
        self.steps_left > 0 && self.results.heap.peek().is_some_and(is_near)
    }
}

pub struct Beam {
    pub layer: usize,
    pub nearest: Nearest,
    margin: Option<Margin>,
    /// Those whose links have not been followed.
    pending: BinaryHeap<Reverse<Scored>>,
    visited: Visited,
    /// Those that have been visited, but not compared.
    reached: Vec<Slot>,
}

impl Beam {
    pub fn new(graph: &Graph, layer: usize, width: usize, margin: Option<Margin>) -> Self {
        Self {
            layer,
            nearest: Nearest::new(width),
            margin,
            pending: BinaryHeap::with_capacity(4 * width.min(1024)),
            visited: Visited::new(graph.len()),
            reached: Vec::with_capacity(128),
        }
    }

    /// Elements that fail `accepts` are walked through, but not kept.
    pub fn start(
        mut self,
        graph: &Graph,
        seeds: &[Scored],
        mut accepts: impl FnMut(Slot) -> bool,
    ) -> Self {
        for &seed in seeds {
            self.visited.mark(&mut [seed.slot()], graph.len());
            self.admit(seed, &mut accepts);
        }
        self
    }

    #[inline(always)]
    fn is_promising(&self, candidate: Scored) -> bool {
        !self.nearest.excludes(candidate)
            || self.margin.as_ref().is_some_and(|it| it.includes(candidate))
    }

    #[inline(always)]
    fn admit(&mut self, found: Scored, accepts: &mut impl FnMut(Slot) -> bool) {
        self.pending.push(Reverse(found));
        if !self.nearest.excludes(found) && accepts(found.slot()) {
            self.nearest.insert(found);
            if let Some(margin) = self.margin.as_mut().filter(|it| !it.results.excludes(found)) {
                margin.results.insert(found);
            }
        }
    }

    /// Follows the links of the nearest pending element, and compares the elements that the last step
    /// came to, whose codes have been loading since. Returns the work, unless the walk is over.
    #[inline]
    pub fn step(
        &mut self,
        graph: &Graph,
        target: &[u8],
        mut accepts: impl FnMut(Slot) -> bool,
    ) -> Option<usize> {
        let loaded = self.reached.len();
        match self.pending.peek().map(|it| it.0).filter(|&next| self.is_promising(next)) {
            Some(next) => {
                self.reached.extend_from_slice(graph.links(next.slot(), self.layer));
                self.pending.pop();
                if let Some(margin) = self.margin.as_mut().filter(|_| self.nearest.excludes(next)) {
                    margin.steps_left -= 1;
                }
            }
            None if loaded == 0 => return None,
            None => {}
        }
        let links = self.reached.len() - loaded;
        let new = self.visited.mark(&mut self.reached[loaded..], graph.len());
        self.reached.truncate(loaded + new);
        if let Some(Reverse(next)) = self.pending.peek() {
            graph.prefetch_links(next.slot(), self.layer);
        }
        let mut reached = std::mem::take(&mut self.reached);
        let mut ahead = reached[loaded..].iter().map(|&slot| graph.code(slot));
        for &slot in &reached[..loaded] {
            ahead.next().into_iter().for_each(prefetch_row);
            let found = Scored::new(graph.codec.distance(target, graph.code(slot)), slot);
            if self.is_promising(found) {
                if self.layer > 0 || self.pending.peek().is_none_or(|next| found < next.0) {
                    graph.prefetch_links(slot, self.layer);
                }
                self.admit(found, &mut accepts);
            }
        }
        ahead.for_each(prefetch_row);
        reached.drain(..loaded);
        self.reached = reached;
        Some(loaded * graph.codec.cost() + 8 * links)
    }
}

/// How wide a walk is on the layers that only lead to the one that matters. A greedy walk would
/// often end in the wrong cluster.
pub fn approach_width(width: usize) -> usize {
    (width / 16).clamp(3, 32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sparse_set_of_visited_slots_forgets_none_as_it_turns_dense() {
        let (mut random, elements) = (fastrand::Rng::with_seed(1), 2 * MAX_ALWAYS_DENSE);
        let (mut visited, mut model) = (Visited::new(elements), HashSet::default());
        for _ in 0..1000 {
            let mut slots = Vec::from_iter((0..9).map(|_| 100 * random.u32(..10_000)));
            let new = Vec::from_iter(slots.iter().copied().filter(|slot| model.insert(*slot)));
            let count = visited.mark(&mut slots, elements);
            assert_eq!(slots[..count], new);
        }
        assert!(matches!(visited, Visited::Dense(_)));
    }
}
