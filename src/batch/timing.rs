//! Times that are known only for many operations together, shared out among their commands.

use super::{Batch, Common, Op, Output};
use crate::engine::Command;
use crate::engine::command_timer::{self, Pace};
use crate::engine::server_state::ServerState;
use arrayvec::ArrayVec;
use minium_base::config::Config;
use std::ops::Range;

/// How many operations share a reading of the clock.
const GROUP: usize = 16;
/// A group of ordinary calls takes less, even if each misses the cache a few times.
const SLOW_GROUP_NANOS: u64 = 25_000;
/// Timing calls one by one costs a third more, which a page fault or a table's growth must not set off.
const VERY_SLOW_GROUP_NANOS: u64 = 200_000;
/// Dealing with a word of a request costs about as much as copying this many bytes.
const WORD_BYTES: usize = 128;

/// A command whose keys went to their shards one by one.
pub struct Split {
    pub command: &'static Command,
    pub words: Range<usize>,
    pub keys: usize,
    pub run: usize,
    /// How many local replies, and how many of the plan's steps, came before it.
    pub next_local: usize,
    pub next_step: usize,
}

impl Batch {
    /// Once the parts are back, records each split command. Keys that were not slow count at the
    /// batch's mean time for a key.
    #[inline]
    pub fn record_splits(&mut self, server_state: &ServerState) {
        if self.splits.len() == self.recorded_splits {
            return;
        }
        let (mut all, mut slow_pieces) = (Pace::default(), Vec::new());
        self.for_each_part(|part| {
            if !part.output.slow_pieces.is_empty() {
                slow_pieces.extend(std::mem::take(&mut part.output.slow_pieces));
            }
            let pace = std::mem::take(&mut part.pace);
            all = Pace { calls: all.calls + pace.calls, nanos: all.nanos + pace.nanos };
        });
        slow_pieces.sort_unstable();
        let new = &self.splits[std::mem::replace(&mut self.recorded_splits, self.splits.len())..];
        for split in new.iter().filter(|split| !self.withdrawn.contains(&split.run)) {
            let sender = (server_state, self.common.runs[split.run].owner.id);
            let first = slow_pieces.partition_point(|(word, _)| *word < split.words.start);
            let slow = slow_pieces[first..].iter().take_while(|(word, _)| *word < split.words.end);
            let (keys, nanos) = slow.fold((split.keys, 0), |(keys, sum), (_, nanos)| {
                (keys.saturating_sub(1), sum + nanos)
            });
            let words = self.common.requests.words(split.words.clone());
            command_timer::record(split.command, nanos + all.nanos_for(keys as u64), words, sender);
        }
        command_timer::flush();
    }
}

/// Finds the slow calls in a run of quick ones, from one reading of the clock for each `GROUP`.
#[derive(Default)]
pub struct GroupTimer {
    /// The thread's data account before the group, and after each of its operations.
    data_before: isize,
    data_after: [isize; GROUP],
}

impl GroupTimer {
    #[inline(always)]
    pub fn new(data_before: isize) -> Self {
        Self { data_before, ..Self::default() }
    }

    /// Call it after each operation. Says whether that ends a group.
    #[inline(always)]
    pub fn note(&mut self, index: usize, data: isize) -> bool {
        self.data_after[index % GROUP] = data;
        index % GROUP == GROUP - 1
    }

    /// `done` are the part's operations so far.
    #[inline]
    pub fn end_group(
        &mut self,
        done: &[Op],
        goes_on: bool,
        output: &mut Output,
        context: (&Common, &ServerState),
    ) {
        let nanos = command_timer::end_group(goes_on);
        if nanos >= SLOW_GROUP_NANOS {
            self.apportion(nanos, done, output, context);
        }
        self.data_before = self.data_after[GROUP - 1];
    }

    /// A quick command is slow when it reads, writes, allocates or frees many bytes, so each call is
    /// charged by those.
    #[cold]
    #[inline(never)]
    fn apportion(
        &self,
        nanos: u64,
        done: &[Op],
        output: &mut Output,
        (common, server_state): (&Common, &ServerState),
    ) {
        let is_watched =
            |config: &Config| config.latency_tracking || config.latency_monitor_threshold > 0;
        if !common.config.as_deref().is_some_and(is_watched)
            && nanos < server_state.slow_log.min_nanos()
        {
            return;
        }
        let first = done.len().saturating_sub(1) / GROUP * GROUP;
        let words = |op: &Op| common.requests.words(op.first_word as usize..op.end_word as usize);
        let mut reply_start = first.checked_sub(1).map_or(0, |before| output.ends[before]);
        let (mut data_before, mut calls) = (self.data_before, ArrayVec::<_, GROUP>::new());
        for ((op, &reply_end), data) in
            done[first..].iter().zip(&output.ends[first..]).zip(self.data_after)
        {
            if command_timer::is_in_run(op.command) {
                let request: usize = words(op).iter().map(|word| WORD_BYTES + word.len()).sum();
                let reply = reply_end.saturating_sub(reply_start);
                calls.push((op, request + reply + data.abs_diff(data_before)));
            }
            (reply_start, data_before) = (reply_end, data);
        }
        let all: usize = calls.iter().map(|(_, bytes)| bytes).sum();
        if nanos >= VERY_SLOW_GROUP_NANOS && calls.iter().all(|&(_, bytes)| bytes <= all / 2) {
            command_timer::time_singly_for_a_while();
        }
        for (op, bytes) in calls {
            let share = (nanos as f64 * bytes as f64 / all as f64) as u64;
            if !command_timer::take_from_run(op.command, share) {
                continue;
            }
            if op.is_piece() {
                output.slow_pieces.push((op.first_word as usize, share));
            } else {
                let sender = (server_state, common.runs[usize::from(op.run)].owner.id);
                command_timer::record(op.command, share, words(op), sender);
            }
        }
    }
}
