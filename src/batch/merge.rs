//! Puts replies from several parts back into the order in which their commands were sent.

use super::{Batch, OPS_KEPT, Run};
use crate::pubsub::{Kind, Push};
use minium_base::bytes;
use minium_base::resp::{Loan, Reply};
use minium_keyspace::GroupSet;
use minium_keyspace::waiters::ClientHandle;
use std::ops::Range;

/// Replies of this size are handed to their connection in their buffer, if they have it to themselves.
pub const LARGE_OUTPUT: usize = 32 << 10;

/// A group's index, or one of the two numbers after the last: the section, and local replies.
pub type Source = u16;

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    /// Copy the source's replies.
    Copy,
    /// Count the source's bytes instead.
    Count,
    /// Add up the numbers that they are.
    Sum,
    /// Pass over them.
    Drop,
    /// Reply with the count so far. This and the rest end a split command, and have no source.
    Total,
    /// Likewise, for a command that writes.
    TotalWritten,
    Ok,
    /// Reply with the plan's refusal.
    Refusal,
}

impl Action {
    #[inline(always)]
    fn ends_split(self) -> bool {
        self as u8 >= Self::Total as u8
    }
}

/// Takes what a source has not yet given, up to the end of its reply number `last`.
struct Step {
    last: u32,
    source: Source,
    action: Action,
}

pub struct Plan {
    steps: Vec<Step>,
    /// Steps before this belong to earlier runs.
    run_start: usize,
    /// How many bytes have been taken from each source.
    taken: Box<[usize]>,
    /// With one group a whole run is one copy. With more, the test would mostly be mispredicted.
    pub joins_steps: bool,
    /// What split commands that write reply instead.
    pub refusal: Option<Vec<u8>>,
}

impl Plan {
    pub fn new(shards: usize) -> Self {
        let taken = vec![0; shards + 2].into();
        Self { steps: Vec::new(), run_start: 0, taken, joins_steps: true, refusal: None }
    }

    pub fn section(&self) -> Source {
        self.taken.len() as Source - 2
    }

    pub fn local(&self) -> Source {
        self.taken.len() as Source - 1
    }

    #[inline(always)]
    pub fn push(&mut self, action: Action, source: Source, last: usize) {
        let last = last as u32;
        if self.joins_steps
            && self.steps.len() > self.run_start
            && let Some(step) =
                self.steps.last_mut().filter(|step| step.source == source && step.action == action)
        {
            step.last = last;
        } else {
            self.steps.push(Step { last, source, action });
        }
    }

    #[inline]
    pub fn end_split(&mut self, action: Action) {
        self.steps.push(Step { last: 0, source: 0, action });
    }

    pub fn step_count(&self) -> usize {
        self.steps.len()
    }

    /// Has the first split command that ends at or after `step` reply with `error`.
    pub fn refuse_split(&mut self, step: usize, error: &[u8]) {
        let end = self.steps[step..].iter_mut().find(|step| step.action.ends_split());
        end.expect("its reply is not dropped").action = Action::Refusal;
        self.refusal.get_or_insert_with(|| error.to_vec());
    }

    /// Returns where the steps that are pushed from now on begin.
    pub fn mark(&mut self) -> usize {
        self.end_run()
    }

    pub fn drop_replies_since(&mut self, mark: usize) {
        self.steps.extract_if(mark.., |step| step.action.ends_split()).for_each(drop);
        self.steps[mark..].iter_mut().for_each(|step| step.action = Action::Drop);
    }

    /// Follows operations that have moved. `places` has, for each source but the local one, the new
    /// source and index of each operation. With several groups, no step covers two replies.
    pub fn redirect(&mut self, places: &[Vec<(Source, usize)>]) {
        for step in self.steps.iter_mut().filter(|step| !step.action.ends_split()) {
            if let Some(places) = places.get(usize::from(step.source)) {
                let (source, index) = places[step.last as usize];
                (step.source, step.last) = (source, index as u32);
            }
        }
    }

    /// Returns where the run's steps end.
    pub fn end_run(&mut self) -> usize {
        self.run_start = self.steps.len();
        self.run_start
    }

    pub fn clear(&mut self, groups: GroupSet) {
        self.steps.clear();
        self.steps.shrink_to(OPS_KEPT);
        (self.run_start, self.refusal) = (0, None);
        let section = usize::from(self.section());
        groups.iter().chain([section, section + 1]).for_each(|source| self.taken[source] = 0);
    }
}

impl Batch {
    /// Appends the replies of a run to `output`. Every run must be taken, in order. If any part has
    /// loans, use `take_replies_and_loans`, unless the replies are to be dropped.
    pub fn take_replies(&mut self, run: usize, output: &mut Vec<u8>) {
        self.merge(run, output, |_, _, _| {});
    }

    pub fn take_replies_and_loans(&mut self, run: usize) -> (Vec<u8>, Vec<Loan>) {
        let (mut output, mut loans) = (Vec::new(), Vec::new());
        self.merge(run, &mut output, |reply, range, to| {
            let moved = |loan: &Loan| Loan { at: to + loan.at - range.start, ..loan.clone() };
            loans.extend(reply.loans_in(range).iter().map(moved));
        });
        (output, loans)
    }

    /// For each connection with replies here, in order of id, the first of `pushes` that must come
    /// after them. An invalidation must follow the reply that it makes stale, a connection's own
    /// message the reply to its PUBLISH, and any message the reply to an earlier SUBSCRIBE.
    pub fn first_late_pushes(&self, pushes: &[Push]) -> Vec<(ClientHandle, usize)> {
        let runs = &self.common.runs;
        let first_late = |(index, run): (usize, &Run)| {
            let is_after = |client: u64| runs[index..].iter().any(|later| later.owner.id == client);
            let is_late = |push: &Push| {
                let is_own = push.cause.client == run.owner.id;
                push.kind != Kind::Message
                    || is_own
                    || push.cause.is_in_section && is_after(push.cause.client)
            };
            let first = pushes.iter().position(|push| push.to.includes(run.owner) && is_late(push));
            Some((run.owner, first?))
        };
        let listeners =
            runs.iter().enumerate().rev().filter(|(_, run)| run.is_listening || run.is_barrier);
        let mut last_runs: Vec<_> = listeners.collect();
        last_runs.sort_by_key(|(_, run)| run.owner.id);
        last_runs.dedup_by_key(|(_, run)| run.owner.id);
        last_runs.into_iter().filter_map(first_late).collect()
    }

    /// `on_copy` is told of each range of a reply that is copied, and where in `output` it goes.
    #[inline(always)]
    fn merge(
        &mut self,
        run: usize,
        output: &mut Vec<u8>,
        mut on_copy: impl FnMut(&Reply, &Range<usize>, usize),
    ) {
        let runs = &self.common.runs;
        let steps =
            run.checked_sub(1).map_or(0, |before| runs[before].end_step)..runs[run].end_step;
        let mut count = 0;
        for index in steps {
            let Step { last, source, action } = self.plan.steps[index];
            if action.ends_split() {
                let mut reply = Reply { bytes: std::mem::take(output), ..Reply::default() };
                match (action, &self.plan.refusal, std::mem::take(&mut count)) {
                    (Action::TotalWritten | Action::Ok | Action::Refusal, Some(error), _) => {
                        reply.error(error)
                    }
                    (Action::Ok, ..) => reply.ok(),
                    (.., count) => reply.count(count),
                }
                *output = reply.bytes;
                continue;
            }
            let from = self.output(source);
            let range = self.plan.taken[usize::from(source)]..from.ends[last as usize];
            if action == Action::Copy {
                on_copy(&from.reply, &range, output.len());
            }
            let is_whole = range.len() >= LARGE_OUTPUT && range.len() == from.reply.bytes.len();
            if action == Action::Copy
                && is_whole
                && output.is_empty()
                && last as usize + 1 == from.ends.len()
            {
                std::mem::swap(output, &mut self.output_mut(source).reply.bytes);
            } else if action == Action::Copy {
                bytes::append(output, [&from.reply.bytes[range.clone()]]);
            } else if action == Action::Count {
                count += range.len();
            } else if action == Action::Sum {
                let (numbers, _) = from.reply.bytes[range.clone()].as_chunks();
                count += numbers.iter().copied().map(usize::from_ne_bytes).sum::<usize>();
            }
            self.plan.taken[usize::from(source)] = range.end;
        }
    }
}
