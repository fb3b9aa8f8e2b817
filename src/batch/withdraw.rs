//! Takes a connection's run back out of a batch that a busy script is holding up.

use super::{Batch, CallMode, NO_COMMAND, Op, Part, Run, Stage, nothing};
use crate::engine::table::flags::COMMAND_FLAGS;
use minium_net::Token;

/// What can be had of a run without waiting for its batch.
pub enum Withdrawn<'a> {
    /// None of them has had any effect, so they can be parsed again.
    Requests(&'a [u8]),
    /// It needed no shard.
    Replies(&'a [u8]),
    Nothing,
}

fn only_reads(op: &Op) -> bool {
    let flags = op.command.flags & const { COMMAND_FLAGS.parse("readonly blocking") };
    op.call_mode == CallMode::Plain && flags == const { COMMAND_FLAGS.parse("readonly") }
}

impl Batch {
    /// Offers each run that is still in the batch to `take`, the newest first. One that it takes
    /// will neither run any further nor be answered.
    pub fn withdraw(&mut self, mut take: impl FnMut(Token, Withdrawn<'_>) -> bool) {
        let Batch { shared, common, parts, section, local, withdrawn, touched, .. } = self;
        let (lent, mut guards);
        let (common, mut parts, is_running): (_, Vec<&mut Part>, _) = if self.stage == Stage::Away {
            lent = shared.work.common.read().unwrap();
            guards = touched
                .iter()
                .map_while(|group| shared.work.parts[group].try_lock().ok())
                .collect::<Vec<_>>();
            let is_running = guards.len() < touched.len();
            (
                &**lent,
                guards.iter_mut().filter_map(|part| part.as_deref_mut()).collect(),
                is_running,
            )
        } else {
            (&**common, parts.iter_mut().filter_map(Option::as_deref_mut).collect(), false)
        };
        parts.push(section);
        for (index, run) in common.runs.iter().enumerate().rev() {
            if withdrawn.contains(&index) {
                continue;
            }
            let is_own = |op: &&Op| usize::from(op.run) == index;
            let has_left_no_trace = |run: &Run| {
                let mut done = parts
                    .iter()
                    .filter(|part| part.has_run)
                    .flat_map(|part| &part.ops)
                    .filter(is_own);
                run.is_repeatable && !is_running && done.all(only_reads)
            };
            let offer = if has_left_no_trace(run) {
                Withdrawn::Requests(common.requests.bytes_of_run(index))
            } else if !run.has_ops {
                Withdrawn::Replies(&local.reply.bytes[run.local_bytes.clone()])
            } else {
                Withdrawn::Nothing
            };
            if take(run.owner.token, offer) {
                withdrawn.push(index);
                let ops = parts.iter_mut().flat_map(|part| &mut part.ops);
                for op in ops.filter(|op| usize::from(op.run) == index) {
                    (op.handler, op.command, op.call_mode) =
                        (nothing, &NO_COMMAND, CallMode::Plain);
                }
            }
        }
    }
}
