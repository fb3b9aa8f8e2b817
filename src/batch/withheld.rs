//! Takes back the replies that may show a write which the log lacks.

use super::timing::Split;
use super::{Batch, Common, NO_COMMAND, Op};
use crate::engine::table::{Combine, Property, Route, Run};
use crate::engine::transaction::Job;
use crate::engine::unlogged_keys::UnloggedKeys;
use crate::engine::{Command, Host};
use minium_keyspace::waiters::ClientHandle;
use std::ops::Range;

/// Whether a request may see an unlogged write.
type Sees<'a> = &'a dyn Fn(&Command, &[&[u8]]) -> bool;

enum Verdict {
    Send,
    Refuse,
    /// An error would not do: the command waits, or has done more than read.
    Close,
}

fn judge(op: &Op, has_reply: bool, common: &Common, sees: Sees<'_>) -> Verdict {
    let words = common.requests.words(op.first_word as usize..op.end_word as usize);
    let (mut is_exposed, mut has_effects) = (false, !has_reply);
    if !op.command.has(Property::RunsTransaction) {
        is_exposed = !std::ptr::eq(op.command, &NO_COMMAND) && sees(op.command, words);
    } else if let job @ Job::Exec(transaction, _) = common.job_of(op) {
        has_effects = job.needs_session();
        transaction.for_each(|command, words| {
            is_exposed |= sees(command, words);
            has_effects |= command.has(Property::MayReplicate);
        });
    }
    match (is_exposed, has_effects) {
        (false, _) => Verdict::Send,
        (true, false) => Verdict::Refuse,
        (true, true) => Verdict::Close,
    }
}

impl Batch {
    /// Whether something that it pushes may have been read from a key.
    pub fn may_push_data(&mut self) -> bool {
        let runs_code = |op: &Op| matches!(op.command.run, Run::Script(_) | Run::Loaded(_));
        let mut has_code = self.common.jobs.iter().any(|(_, job)| job.has_script());
        self.for_each_part(|part| has_code |= part.ops.iter().any(runs_code));
        has_code
    }

    /// Puts `error` in place of each reply that may depend on `keys`. Returns the connections that
    /// must be closed instead.
    #[cold]
    pub fn withhold(
        &mut self,
        keys: &UnloggedKeys,
        host: &dyn Host,
        error: &[u8],
    ) -> Vec<ClientHandle> {
        let sees: Sees<'_> = &|command, words| keys.are_seen_by(host, command, words);
        let arrays = self.withhold_splits(sees, error);
        let is_in_array = |op: &Op| {
            let word = op.first_word as usize;
            let index = arrays.partition_point(|words| words.end <= word);
            arrays.get(index).is_some_and(|words| words.start <= word)
        };
        let (common, mut closed) = (std::mem::take(&mut self.common), Vec::new());
        self.for_each_part(|part| {
            part.output.edit(|index, old, new| {
                let op = &part.ops[index];
                if op.is_piece() {
                    return is_in_array(op);
                }
                match judge(op, !old.is_empty(), &common, sees) {
                    Verdict::Send => return false,
                    Verdict::Refuse => new.error(error),
                    Verdict::Close => closed.push(common.runs[usize::from(op.run)].owner),
                }
                true
            })
        });
        self.common = common;
        closed
    }

    /// An array's header becomes the error. Returns the words of those, whose elements must go.
    fn withhold_splits(&mut self, sees: Sees<'_>, error: &[u8]) -> Vec<Range<usize>> {
        let Batch { splits, common, plan, local, .. } = self;
        let is_exposed = |split: &&Split| {
            !common.is_silent_at(split.words.start)
                && sees(split.command, common.requests.words(split.words.clone()))
        };
        let (mut headers, mut arrays) = (Vec::new(), Vec::new());
        for split in splits.iter().filter(is_exposed) {
            if let Route::Split { combine: Combine::Array, .. } = split.command.route {
                headers.push(split.next_local);
                arrays.push(split.words.clone());
            } else {
                plan.refuse_split(split.next_step, error);
            }
        }
        let old_ends = local.ends.clone();
        local.edit(|index, _, new| headers.binary_search(&index).map(|_| new.error(error)).is_ok());
        let moved = |at: usize| match old_ends.partition_point(|&end| end <= at) {
            0 => 0,
            count => local.ends[count - 1],
        };
        for run in &mut common.runs {
            run.local_bytes = moved(run.local_bytes.start)..moved(run.local_bytes.end);
        }
        arrays
    }
}
