//! Whom a batch acknowledges writes to, and how it takes that back if they could not be logged.

use super::{Batch, Op, Output};
use crate::engine::table::flags::COMMAND_FLAGS;
use crate::engine::table::{Property, Run};
use minium_keyspace::waiters::ClientHandle;

fn acknowledges_write(op: &Op) -> bool {
    let has = |flags| op.command.flags & flags != 0;
    let may_write = has(const { COMMAND_FLAGS.parse("write") })
        || op.command.has(Property::RunsTransaction)
        || matches!(op.command.run, Run::Script(_))
            && !has(const { COMMAND_FLAGS.parse("readonly") });
    may_write && !op.is_piece()
}

impl Batch {
    pub fn writers(&self) -> impl Iterator<Item = ClientHandle> {
        self.writing_runs.iter().map(|&run| self.common.runs[usize::from(run)].owner)
    }

    /// Puts `error` in place of the reply of each command that may have written.
    #[cold]
    pub fn fail_writes(&mut self, error: &[u8]) {
        self.for_each_part(|part| {
            let Output { reply: old, ends, .. } = std::mem::take(&mut part.output);
            let (new, mut start) = (&mut part.output, 0);
            new.reply.is_charged = old.is_charged;
            for (op, end) in part.ops.iter().zip(ends) {
                let range = std::mem::replace(&mut start, end)..end;
                let has_succeeded = old.bytes[range.clone()].first().is_some_and(|&it| it != b'-');
                if has_succeeded && acknowledges_write(op) {
                    new.reply.error(error);
                } else {
                    new.reply.append(&old, range);
                }
                new.ends.push(new.reply.bytes.len());
            }
        });
        self.plan.refusal = Some(error.to_vec());
    }
}
