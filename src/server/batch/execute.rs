//! Runs a part's operations in order, with each lookup's cache misses started well ahead of it.

use super::{Common, OPS_KEPT, Op, Output, Part};
use crate::base::UnixMs;
use crate::commands::table::{self, ServerHandler};
use crate::commands::{Args, Error, Outcome, blocking};
use crate::encoding::segmented::Segmented;
use crate::keyspace::waiters::{Owner, Waiter};
use crate::keyspace::{Db, Record, Shard};
use crate::resp::{Mark, Reply};
use std::sync::Arc;

/// How many operations go by between one step of a prefetch and the next.
const LEAD: usize = 8;

/// Runs a command that needs its connection as well as the shards.
pub type WithClient<'a> =
    dyn FnMut(Owner, ServerHandler, &mut Db<'_>, &Args<'_>, &mut Reply) -> Outcome + 'a;

pub fn execute(
    part: &mut Part,
    common: &Common,
    shards: &mut [Box<Shard>],
    now: UnixMs,
    with_client: &mut WithClient<'_>,
) {
    for waiter in part.forgotten.drain(..) {
        shards.iter_mut().for_each(|shard| shard.waiters.forget(&waiter));
    }
    if std::mem::take(&mut part.sweeps) {
        shards.iter_mut().for_each(|shard| shard.sweep(now, &mut part.effects));
    }
    let config = common.config.as_deref().expect("a submitted batch has its settings");
    let mut db = Db::new(shards, config, &mut part.effects, now);
    if db.effects.unsettled.get() {
        blocking::settle(&mut db);
    }
    let mut executor =
        Executor { db, common, output: &mut part.output, blocked: &mut part.blocked, with_client };
    if std::mem::take(&mut part.has_prefetchers) {
        executor.run_all::<4>(&part.ops);
    } else {
        executor.run_all::<2>(&part.ops);
    }
    part.ops.clear();
    part.ops.shrink_to(OPS_KEPT);
}

struct Executor<'a, 'w> {
    db: Db<'a>,
    common: &'a Common,
    output: &'a mut Output,
    blocked: &'a mut Vec<Arc<Waiter>>,
    with_client: &'a mut WithClient<'w>,
}

impl<'a> Executor<'a, '_> {
    /// Each operation goes through `STEPS` of prefetching, `LEAD` operations apart, and then runs.
    fn run_all<const STEPS: usize>(&mut self, ops: &[Op]) {
        let limit = match self.db.config().client_output_buffer_limit.normal.hard {
            0 => usize::MAX,
            limit => limit,
        };
        self.output.ends.reserve(ops.len());
        if ops.len() > 1 {
            for step in 0..STEPS {
                ops.iter().take((STEPS - step) * LEAD).for_each(|op| self.prefetch(op, step));
            }
        }
        for (index, op) in ops.iter().enumerate() {
            for step in 0..STEPS {
                if let Some(ahead) = ops.get(index + (STEPS - step) * LEAD) {
                    self.prefetch(ahead, step);
                }
            }
            self.run(op);
            if self.output.reply.bytes.len() > limit {
                self.discard_past_limit(&ops[..index], op.run, limit);
            }
            self.output.ends.push(self.output.reply.bytes.len());
        }
    }

    #[inline(always)]
    fn words(&self, op: &Op) -> &'a [&'a [u8]] {
        self.common.requests.words(op.first_word as usize..op.end_word as usize)
    }

    #[inline(always)]
    fn records(&self, op: &Op) -> &Segmented<Record> {
        let shard = match self.db.shards() {
            [only] => only,
            several => {
                &several[several
                    .binary_search_by_key(&op.shard.into(), |shard| shard.index)
                    .unwrap_or(0)]
            }
        };
        shard.tables[usize::from(op.db)].records()
    }

    #[inline(always)]
    fn prefetch(&self, op: &Op, step: usize) {
        match step {
            0 => self.records(op).prefetch(op.hash),
            1 => _ = self.records(op).likely(op.hash).inspect(|record| record.prefetch()),
            _ => {
                if let Some(prefetcher) = op.command.prefetcher
                    && op.command.accepts(self.words(op).len())
                    && let Some(value) = self.records(op).likely(op.hash).and_then(Record::value)
                {
                    prefetcher(value, self.words(op), step as u8 - 2);
                }
            }
        }
    }

    #[inline(always)]
    fn run(&mut self, op: &Op) {
        let args = Args::hashed(self.words(op), op.hash);
        let reply = &mut self.output.reply;
        let start = reply.mark();
        reply.resp3 = op.resp3;
        self.db.select(op.db.into());
        let outcome = if op.needs_client
            && let table::Run::Server(handler) = op.command.run
        {
            std::hint::cold_path();
            (self.with_client)(
                self.common.runs[usize::from(op.run)].owner,
                handler,
                &mut self.db,
                &args,
                reply,
            )
        } else {
            (op.handler)(&mut self.db, &args, reply)
        };
        if let Err(error) = outcome {
            self.fail(op, start, error);
        }
        if self.db.effects.unsettled.get() {
            blocking::settle(&mut self.db);
        }
    }

    #[cold]
    fn fail(&mut self, op: &Op, start: Mark, error: Error) {
        self.output.reply.rewind(start);
        if let Error::Blocked(wait) = error {
            let (owner, words) = (self.common.runs[usize::from(op.run)].owner, self.words(op));
            self.blocked.push(blocking::enqueue(
                &mut self.db,
                op.command,
                words,
                *wait,
                op.resp3,
                owner,
            ));
        } else {
            self.db.effects.tally.errors += 1;
            error.write(op.command.name, &mut self.output.reply);
        }
    }

    /// Drops the latest reply if its run was already past the output limit. The connection will be
    /// closed for that, and its other commands must not pile up replies in the meantime.
    #[cold]
    fn discard_past_limit(&mut self, earlier: &[Op], run: u16, limit: usize) {
        let ends = &self.output.ends;
        let end_of = |ops: usize| ops.checked_sub(1).map_or(0, |last| ends[last]);
        let (run_start, start) =
            (end_of(earlier.partition_point(|op| op.run < run)), end_of(earlier.len()));
        if start - run_start > limit {
            self.output.reply.bytes.truncate(start);
        }
    }
}
