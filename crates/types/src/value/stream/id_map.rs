//! An ordered map from stream IDs, made for IDs that mostly come and go in order.
//!
//! ```text
//! earlier   { 64-0: [ 1-0 .. 64-0 ],  128-0: [ 70-0 .. 128-0 ] }     by the greatest ID each may hold
//! last      [ 129-0 .. ]                                             any greater ID
//! ```
//!
//! Items lie side by side in sorted runs. A run that is filled in order is left full, where a B-tree's
//! node is left half empty. Runs shrink and merge as they thin out.

use super::{Id, tree_bytes};
use crate::tracker::Tracker;
use minium_base::memory::footprint;
use std::collections::{BTreeMap, VecDeque};
use std::ops::{Bound, Index, RangeBounds};

const MAX_RUN: usize = 64;
/// An emptied last run keeps this much room, so that reading and acknowledging allocate nothing.
const MAX_IDLE_CAPACITY: usize = 16;

type Run<V> = VecDeque<(Id, V)>;

/// Invariant: no run in `earlier` is empty.
#[derive(Clone)]
pub struct IdMap<V: Copy> {
    earlier: BTreeMap<Id, Run<V>>,
    last: Run<V>,
    len: usize,
    /// Told of every change.
    pub(super) tracker: Tracker<Self>,
}

impl<V: Copy> Default for IdMap<V> {
    fn default() -> Self {
        Self { earlier: BTreeMap::new(), last: Run::new(), len: 0, tracker: Tracker::default() }
    }
}

#[inline]
fn search<V>(run: &Run<V>, id: Id) -> Result<usize, usize> {
    match (run.front(), run.back()) {
        (Some(first), _) if first.0 == id => Ok(0),
        (_, Some(last)) if last.0 < id => Err(run.len()),
        _ => run.binary_search_by_key(&id, |item| item.0),
    }
}

/// One run with no room to spare.
fn joined<V>(front: Run<V>, back: Run<V>) -> Run<V> {
    let mut run = Run::with_capacity(front.len() + back.len());
    run.extend(front.into_iter().chain(back));
    run
}

impl<V: Copy> IdMap<V> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn get(&self, id: &Id) -> Option<&V> {
        let run = self.earlier.range(id..).next().map_or(&self.last, |(_, run)| run);
        search(run, *id).ok().map(|at| &run[at].1)
    }

    /// Returns the value that `id` had.
    pub fn insert(&mut self, id: Id, value: V) -> Option<V> {
        self.tracker.tell(|walk| walk.before_change(self, id));
        let run = match self.last.front() {
            Some(first) if first.0 <= id => &mut self.last,
            _ => self.earlier.range_mut(id..).next().map_or(&mut self.last, |(_, run)| run),
        };
        let at = match search(run, id) {
            Ok(at) => return Some(std::mem::replace(&mut run[at].1, value)),
            Err(at) => at,
        };
        if run.len() == MAX_RUN {
            let back = run.split_off(if at == MAX_RUN { at } else { MAX_RUN / 2 });
            let mut front = std::mem::replace(run, back);
            if front.len() < MAX_RUN {
                front = joined(front, Run::new());
            }
            self.earlier.insert(front[front.len() - 1].0, front);
            return self.insert(id, value);
        }
        if run.len() == run.capacity() {
            run.reserve_exact(run.len().max(4).min(MAX_RUN - run.len()));
        }
        run.insert(at, (id, value));
        self.len += 1;
        None
    }

    pub fn remove(&mut self, id: &Id) -> Option<V> {
        self.tracker.tell(|walk| walk.before_change(self, *id));
        let (bound, run) = match self.earlier.range_mut(id..).next() {
            Some((&bound, run)) => (Some(bound), run),
            None => (None, &mut self.last),
        };
        let at = search(run, *id).ok()?;
        let (_, value) = run.remove(at)?;
        self.len -= 1;
        let is_sparse = 4 * run.len() <= 3 * run.capacity();
        match bound {
            None if run.is_empty() && run.capacity() > MAX_IDLE_CAPACITY => *run = Run::new(),
            Some(bound) if run.is_empty() => drop(self.earlier.remove(&bound)),
            // A queue is draining its first run, which will soon be gone anyway.
            Some(bound) if is_sparse && self.earlier.keys().next() != Some(&bound) => {
                self.compact(bound);
            }
            _ => {}
        }
        Some(value)
    }

    /// Gives up a run's spare room, and joins it to a neighbour if both are short.
    fn compact(&mut self, bound: Id) {
        let Some(run) = self.earlier.remove(&bound) else { return };
        let neighbours =
            [self.earlier.range(..bound).next_back(), self.earlier.range(bound..).next()];
        let short =
            neighbours.into_iter().flatten().find(|(_, it)| it.len() + run.len() <= MAX_RUN / 2);
        let other_bound = short.map_or(bound, |(&bound, _)| bound);
        let other = self.earlier.remove(&other_bound).unwrap_or_default();
        let run = if other_bound < bound { joined(other, run) } else { joined(run, other) };
        self.earlier.insert(bound.max(other_bound), run);
    }

    pub fn range(&self, range: impl RangeBounds<Id>) -> impl Iterator<Item = (&Id, &V)> {
        let bounds = (range.start_bound().cloned(), range.end_bound().cloned());
        let least = match bounds.0 {
            Bound::Included(id) | Bound::Excluded(id) => id,
            Bound::Unbounded => Id::ZERO,
        };
        let mut runs = self.earlier.range(least..).map(|(_, run)| run).chain([&self.last]);
        let first = runs.next().unwrap_or(&self.last);
        let start = match search(first, least) {
            Ok(at) if bounds.0 == Bound::Excluded(least) => at + 1,
            Ok(at) | Err(at) => at,
        };
        let items = first.range(start..).chain(runs.flatten());
        items.map_while(move |(id, value)| bounds.contains(id).then_some((id, value)))
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&Id, &V)> {
        self.earlier.values().flatten().chain(&self.last).map(|(id, value)| (id, value))
    }

    pub fn keys(&self) -> impl Iterator<Item = &Id> {
        self.iter().map(|(id, _)| id)
    }

    pub fn first_key_value(&self) -> Option<(&Id, &V)> {
        self.iter().next()
    }

    pub fn last_key_value(&self) -> Option<(&Id, &V)> {
        self.iter().next_back()
    }

    pub(super) fn heap_bytes(&self) -> usize {
        let of_run = |run: &Run<V>| match run.capacity() {
            0 => 0,
            capacity => footprint(capacity * size_of::<(Id, V)>()),
        };
        tree_bytes::<Id, Run<V>>(self.earlier.len())
            + self.earlier.values().chain([&self.last]).map(of_run).sum::<usize>()
    }

    pub(super) fn run_count(&self) -> usize {
        self.earlier.len() + 1
    }
}

impl<V: Copy> Index<&Id> for IdMap<V> {
    type Output = V;

    fn index(&self, id: &Id) -> &V {
        self.get(id).expect("an ID that is in the map")
    }
}

/// An `IdMap` with no values.
#[derive(Clone, Default)]
pub struct IdSet(pub(super) IdMap<()>);

impl IdSet {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Says whether `id` is new.
    pub fn insert(&mut self, id: Id) -> bool {
        self.0.insert(id, ()).is_none()
    }

    /// Says whether `id` was there.
    pub fn remove(&mut self, id: &Id) -> bool {
        self.0.remove(id).is_some()
    }

    pub fn range(&self, range: impl RangeBounds<Id>) -> impl Iterator<Item = &Id> {
        self.0.range(range).map(|(id, ())| id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Id> {
        self.0.keys()
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.0.heap_bytes()
    }
}
