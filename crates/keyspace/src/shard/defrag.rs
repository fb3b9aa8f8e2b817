//! Work on a shard that no client can see: compacting its memory, and ageing its keys' clocks.
//!
//! The housekeeper asks every shard for a *pass*. A shard's core runs it a slice at a time, and
//! rests between slices so as to take no more than its given share of the processor.

use super::Shard;
use crate::{Record, Table};
use minium_base::config::Config;
use minium_base::hash::hash;
use minium_base::{UnixMs, memory};
use minium_types::encoding::segmented::Place;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

/// Work is counted in bytes copied. A slice is a few tenths of a millisecond.
const SLICE: usize = 384 << 10;
/// What it costs to reach a record or an allocation, whatever its size.
const VISIT: usize = 256;
/// Under `maxmemory`, the slabs' holes are kept below this fraction of it.
const SLACK_DIVISOR: usize = 32;
const MIN_SLACK: usize = 256 << 10;

/// How far a shard has got in its pass.
#[derive(Default)]
pub(super) struct Progress {
    db: usize,
    are_slabs_done: bool,
    place: Place,
    /// Inside the large value at `place`.
    piece: u64,
    /// Rest that is owed, and is less than the timer's millisecond.
    rest_micros: u64,
    /// The slack that was left when no more pages could be emptied.
    min_slack: usize,
}

impl Shard {
    /// `sharing` is how many shards its core has, among which the core's share is divided.
    pub(crate) fn defragment(&mut self, config: &Config, now: UnixMs, sharing: usize) {
        let state = &self.keyspace.defrag;
        if state.next_slice(self.index) > now {
            return;
        }
        let (start, compacts, mut budget) = (Instant::now(), state.compacts(), SLICE);
        let progress = &mut self.defrag;
        while budget > 0 {
            let Some(table) = self.tables.get_mut(progress.db) else {
                *progress = Progress::default();
                return state.set_next_slice(self.index, UnixMs::MAX);
            };
            if compacts && !progress.are_slabs_done {
                progress.are_slabs_done = table.compact(&mut budget);
            } else if table.walk(progress, compacts, &mut budget, config, now) {
                (progress.db, progress.are_slabs_done) = (progress.db + 1, false);
                (progress.place, progress.piece) = Default::default();
            }
        }
        let percent = state.percent() as u64;
        // A slice that was interrupted must not earn a long rest.
        let worked = (start.elapsed().as_micros() as u64).min(2000);
        progress.rest_micros += worked * (100 * sharing as u64 - percent) / percent;
        state.set_next_slice(self.index, now + (progress.rest_micros / 1000) as i64);
        progress.rest_micros %= 1000;
    }

    /// Keeps the holes in the slabs to a small part of `maxmemory`, so that it bounds resident memory
    /// too. Called after each run of commands, it does more than one run can undo.
    pub(crate) fn limit_slack(&mut self, config: &Config) {
        let slack = |tables: &[Table]| tables.iter().map(Table::slack).sum::<usize>();
        let allowed = (config.maxmemory / SLACK_DIVISOR / config.shards).max(MIN_SLACK);
        let found = slack(&self.tables);
        self.defrag.min_slack = self.defrag.min_slack.min(found);
        if found > allowed.max(self.defrag.min_slack + MIN_SLACK) {
            let mut budget = SLICE;
            if self.tables.iter_mut().all(|table| table.compact(&mut budget)) {
                self.defrag.min_slack = slack(&self.tables);
            }
        }
    }
}

impl Table {
    /// The bytes of its slab's pages that no record uses.
    pub fn slack(&self) -> usize {
        self.slab.slack()
    }

    /// Its index and its records, without what those own in the heap.
    pub fn packed_bytes(&self) -> usize {
        self.records.heap_bytes() + self.slab.live_bytes()
    }

    /// Empties slab pages until `budget` is spent. Says whether no more can be emptied.
    fn compact(&mut self, budget: &mut usize) -> bool {
        let (mut moves, mut hashes) = (Vec::new(), Vec::new());
        while *budget > 0 {
            let slack = self.slab.slack();
            if !self.slab.empty_a_page(&mut moves) {
                return true;
            }
            // SAFETY: each new address holds a whole record.
            hashes.extend(moves.iter().map(|&(_, new)| hash(unsafe { Record::key_at(new) })));
            hashes.iter().for_each(|&hash| self.records.prefetch(hash));
            *budget = budget.saturating_sub(slack - self.slab.slack() + moves.len() * VISIT);
            self.keyspace.defrag.moves.fetch_add(moves.len() as u64, Relaxed);
            for ((old, new), hash) in moves.drain(..).zip(hashes.drain(..)) {
                let place = self.records.locate(hash, |record| record.is_at(old));
                let record = self.records.at_mut(place.expect("every record is in its table"));
                // SAFETY: the slab has moved this record there.
                unsafe { record.follow(new) };
            }
        }
        false
    }

    /// Visits records until `budget` is spent, and says whether it has seen the last.
    fn walk(
        &mut self,
        progress: &mut Progress,
        compacts: bool,
        budget: &mut usize,
        config: &Config,
        now: UnixMs,
    ) -> bool {
        let (mut moves, mut keys_moved, mut keys_left) = (0, 0, 0);
        while *budget > 0
            && let Some(place) = self.records.first_from(progress.place)
        {
            let record = self.records.at_mut(place);
            if !config.maxmemory_policy.counts_uses() {
                record.age(now);
            }
            // SAFETY: by the table's invariant, the record was made with this slab.
            let moved = compacts.then(|| unsafe { record.relocate(&mut self.slab) }).flatten();
            let mut copied = moved.unwrap_or(0);
            moves += u64::from(moved.is_some());
            progress.place = place.next();
            match record.value_mut().filter(|value| compacts && !value.is_opaque()) {
                None => keys_left += u64::from(compacts),
                Some(value) => {
                    let (allocations, is_begun) = (value.allocations(), progress.piece > 0);
                    if !is_begun
                        && allocations <= config.active_defrag_max_scan_fields.min(SLICE / VISIT)
                        && value.heap_bytes() <= (allocations * memory::LARGEST_SMALL).min(SLICE)
                    {
                        *value = value.clone();
                        copied += value.heap_bytes() + allocations * VISIT;
                        (moves, keys_moved) = (moves + allocations as u64, keys_moved + 1);
                    } else {
                        loop {
                            let Some(bytes) = value.relocate_piece(&mut progress.piece) else {
                                keys_moved += u64::from(std::mem::take(&mut progress.piece) > 0);
                                break;
                            };
                            (copied, moves) = (copied + bytes + VISIT, moves + 1);
                            if copied >= *budget {
                                progress.place = place;
                                break;
                            }
                        }
                    }
                }
            }
            *budget = budget.saturating_sub(copied + VISIT);
        }
        self.keyspace.defrag.moves.fetch_add(moves, Relaxed);
        self.keyspace.defrag.keys_moved.fetch_add(keys_moved, Relaxed);
        self.keyspace.defrag.keys_left.fetch_add(keys_left, Relaxed);
        *budget > 0
    }
}
