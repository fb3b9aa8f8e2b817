//! Times that are known only for many operations together, shared out among their commands.

use super::{Batch, Common, Op};
use crate::engine::Command;
use crate::engine::command_timer::{self, LONG_NANOS, Pace};
use crate::engine::server_state::ServerState;
use crate::engine::table::Route;
use minium_base::latency_monitor;
use std::ops::Range;
use std::time::Duration;

/// A command whose keys went to their shards one by one.
pub struct Split {
    pub command: &'static Command,
    pub words: Range<usize>,
    pub keys: usize,
    pub run: usize,
}

impl Batch {
    /// Once the parts are back, records each split command, at the batch's mean time for a key.
    #[inline]
    pub fn record_splits(&mut self, server_state: &ServerState) {
        if self.splits.is_empty() {
            return;
        }
        let mut all = Pace::default();
        self.for_each_part(|part| {
            let pace = std::mem::take(&mut part.pace);
            all = Pace { calls: all.calls + pace.calls, nanos: all.nanos + pace.nanos };
        });
        for split in self.splits.drain(..).filter(|split| !self.withdrawn.contains(&split.run)) {
            let sender = (server_state, self.common.runs[split.run].owner.id);
            let words = self.common.requests.words(split.words);
            command_timer::record(split.command, all.nanos_for(split.keys as u64), words, sender);
        }
        command_timer::flush();
    }
}

/// Offers the commands of a run that took long to the slow log. Quick commands are slow mostly
/// when their values are large, so each is charged by its bytes. `ends` is where each reply ends.
#[cold]
#[inline(never)]
pub fn apportion(
    nanos: u64,
    ops: &[Op],
    ends: &[usize],
    common: &Common,
    server_state: &ServerState,
) {
    latency_monitor::note("fast-command", Duration::from_nanos(nanos));
    let is_split = |op: &Op| matches!(op.command.route, Route::Split { .. });
    let words = |op: &Op| common.requests.words(op.first_word as usize..op.end_word as usize);
    let replies = ends.iter().scan(0, |start, &end| Some(end - std::mem::replace(start, end)));
    let in_run = ops
        .iter()
        .zip(replies)
        .filter(|(op, _)| is_split(op) || command_timer::is_quick(op.command, server_state));
    let sizes = in_run.map(|(op, reply)| {
        (op, (reply + words(op).iter().map(|word| word.len()).sum::<usize>()) as f64)
    });
    let all: f64 = sizes.clone().map(|(_, size)| size).sum();
    for (op, size) in sizes.filter(|(op, _)| !is_split(op)) {
        let share = (nanos as f64 * size / all) as u64;
        if share >= LONG_NANOS {
            let sender = (server_state, common.runs[usize::from(op.run)].owner.id);
            command_timer::note_slow(op.command, share, words(op), sender);
        }
    }
}
