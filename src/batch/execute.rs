//! Runs a part's operations in order, with each lookup's cache misses started well ahead of it.

use super::profiler::Profiler;
use super::{CallMode, Common, Op, Output, Part, clustered, timing};
use crate::engine::command_timer;
use crate::engine::server_state::ServerState;
use crate::engine::table::{Route, Run};
use crate::engine::{
    Args, Caller, Error, Host, LocalWorker, Outcome, blocking, journal, output_limits, undeclared,
};

use minium_base::UnixMs;
use minium_base::memory::Account;
use minium_base::resp::{Cost, Mark};

use minium_keyspace::journal::write_command;
use minium_keyspace::waiters::{self, Waiter};
use minium_keyspace::{Db, Record, Shard, eviction};
use minium_types::encoding::segmented::Segmented;
use std::cell::RefCell;
use std::sync::Arc;

/// How many operations go by between one step of a prefetch and the next.
const LEAD: usize = 8;

pub fn execute(
    part: &mut Part,
    common: &Common,
    shards: &mut [Box<Shard>],
    now: UnixMs,
    host: &impl Host,
    local_worker: &mut dyn LocalWorker,
) {
    part.output.prepare(part.ops.len());
    let _account = Account::Data.enter();
    let config = common.config.as_deref().expect("a submitted batch has its settings");
    let mut db = Db::new(shards, config, &mut part.effects, now);
    (db.long_requests, part.output.reply.may_lend) = (common.requests.adopted(), true);
    part.output.reply.may_defer = true;
    db.observe(host.subscriptions().interest(config));
    (part.pushes.cause.position, part.pushes.cause.client) = (0, 0);
    let mut caller = Caller::new(host, local_worker, &mut part.pushes);
    part.shard_tasks.drain(..).for_each(|shard_task| shard_task.run(&mut db, &mut caller));
    if db.effects.unsettled.get() {
        // A primary's writes have no client's commands beside them, and are seen whole or not at all.
        if common.reserves_all && common.runs.is_empty() && !caller.pushes.cause.is_in_section {
            part.fed_keys.append(&mut db.effects.ready);
        }
        blocking::settle(&mut caller, &mut db);
    }
    part.has_run = true;
    let mut executor = Executor {
        db,
        caller,
        common,
        server_state: host.server_state(),
        output: &mut part.output,
        blocked: &mut part.blocked,
    };
    let has_prefetchers = std::mem::take(&mut part.has_prefetchers);
    if config.maxmemory > 0 || executor.server_state.profiling.is_on_or_clustered() {
        executor.run_limited(&part.ops, has_prefetchers);
    } else if executor.may_journal() {
        executor.run_all::<4, true>(&part.ops, |_, _| true);
    } else if has_prefetchers {
        executor.run_all::<4, false>(&part.ops, |_, _| true);
    } else {
        executor.run_all::<2, false>(&part.ops, |_, _| true);
    }
    part.pace = command_timer::flush();
}

struct Executor<'a> {
    db: Db<'a>,
    caller: Caller<'a>,
    common: &'a Common,
    server_state: &'a ServerState,
    output: &'a mut Output,
    blocked: &'a mut Vec<Arc<Waiter>>,
}

impl<'a> Executor<'a> {
    #[inline(never)]
    fn run_limited(&mut self, ops: &[Op], has_prefetchers: bool) {
        let guard = eviction::Guard::start(&self.server_state.keyspace);
        let config = self.db.config();
        let admits = |executor: &mut Self, op: &Op| {
            let may_grow = op.command.needs_memory() || op.call_mode != CallMode::Plain;
            !may_grow || guard.has_room(config) || executor.make_room(op, &guard)
        };
        if self.server_state.profiling.is_on_or_clustered() {
            let meter = clustered::SlotMeter::new(self.caller.host(), config);
            self.output.reply.may_defer = meter.is_none();
            let admits = |executor: &mut Self, op: &Op| {
                let Executor { db, caller, common, output, .. } = executor;
                clustered::admits(caller.host(), op, common, db, &mut output.reply, meter.as_ref())
                    && (config.maxmemory == 0 || admits(executor, op))
            };
            if self.server_state.profiling.is_on() {
                self.run_profiled(ops, &admits);
            } else {
                self.run_all::<4, true>(ops, admits);
            }
            meter.inspect(|meter| meter.end(&self.output.reply));
        } else if self.may_journal() {
            self.run_all::<4, true>(ops, admits)
        } else if has_prefetchers {
            self.run_all::<4, false>(ops, admits)
        } else {
            self.run_all::<2, false>(ops, admits)
        }
        if config.maxmemory > 0 {
            guard.finish(&mut self.db);
        }
    }

    #[inline(never)]
    fn run_profiled(&mut self, ops: &[Op], admits: &dyn Fn(&mut Self, &Op) -> bool) {
        let profiler = Profiler::new(self.server_state, self.common, &self.db);
        self.output.reply.may_defer &= !profiler.measures_replies();
        let profiler = RefCell::new(profiler);
        self.run_all::<4, true>(ops, |executor, op| {
            let profiler = &mut *profiler.borrow_mut();
            profiler.end(&mut executor.db, &executor.output.reply);
            admits(executor, op) && {
                profiler.begin(op, &mut executor.db, &executor.output.reply);
                true
            }
        });
        profiler.into_inner().finish(&mut self.db, &self.output.reply);
    }

    /// A replica may be promoted between two operations of a section.
    fn may_journal(&self) -> bool {
        self.db.effects.journal.is_on() || self.db.is_following()
    }

    /// Says whether the command may run, and refuses it if not. Scripts and EXEC refuse for
    /// themselves, and a split command was judged whole before it was split.
    #[cold]
    fn make_room(&mut self, op: &Op, guard: &eviction::Guard<'_>) -> bool {
        let is_nesting = matches!(op.command.run, Run::Script(_) | Run::Prepared(_));
        if op.is_piece() || !op.command.needs_memory() && !is_nesting {
            return true;
        }
        let has_room = guard.make_room(&mut self.db);
        if self.db.effects.unsettled.get() {
            self.set_cause(op);
            blocking::settle(&mut self.caller, &mut self.db);
        }
        if !has_room && !is_nesting {
            let text = Error::OUT_OF_MEMORY.text(op.command.name);
            command_timer::rejected(Some(op.command), &text);
            self.output.reply.error(&text);
        }
        has_room || is_nesting
    }

    #[inline]
    fn run_all<const STEPS: usize, const JOURNALS: bool>(
        &mut self,
        ops: &[Op],
        admits: impl Fn(&mut Self, &Op) -> bool,
    ) {
        if self.db.config().shards == 1 {
            self.run_each::<STEPS, JOURNALS, false>(ops, admits)
        } else {
            self.run_each::<STEPS, JOURNALS, true>(ops, admits)
        }
    }

    /// Each operation goes through `STEPS` of prefetching, `LEAD` operations apart, and then runs.
    fn run_each<const STEPS: usize, const JOURNALS: bool, const IS_SHARDED: bool>(
        &mut self,
        ops: &[Op],
        admits: impl Fn(&mut Self, &Op) -> bool,
    ) {
        let uncharged = output_limits::uncharged_bytes(self.db.config(), self.common.has_listener);
        self.caller.charges.uncharged_bytes = uncharged;
        if ops.len() > 1 {
            for step in 0..STEPS {
                ops.iter()
                    .take((STEPS - step) * LEAD)
                    .for_each(|op| self.prefetch::<IS_SHARDED>(op, step));
            }
        }
        let (data_bytes, context) = (Account::Data.gauge(), (self.common, self.server_state));
        let mut timer = timing::GroupTimer::new(data_bytes());
        for (index, op) in ops.iter().enumerate() {
            for step in 0..STEPS {
                if let Some(ahead) = ops.get(index + (STEPS - step) * LEAD) {
                    self.prefetch::<IS_SHARDED>(ahead, step);
                }
            }
            // The router has placed the second word of these, which the lookup need not do again.
            if IS_SHARDED && matches!(op.command.route, Route::FirstKey | Route::Split { .. }) {
                self.db.note_placed_at(op.hash, self.position::<IS_SHARDED>(op));
            }
            if admits(self, op) {
                let changes = self.db.effects.tally.changes;
                if command_timer::count_in_run(op.command) {
                    self.run(op)
                } else {
                    self.time_and_run(op)
                }
                if JOURNALS
                    && self.db.effects.tally.changes != changes
                    && self.db.effects.journal.is_on()
                {
                    let words = self.words(op);
                    if op.call_mode != CallMode::Plain && self.is_import(op) {
                        self.db.without_expiry(|db| journal::record(db, op.command, words));
                    } else if self.db.effects.unsettled.get() {
                        self.record_unsettled(op);
                    } else {
                        journal::record_settled(&mut self.db, op.command, words);
                    }
                }
            }
            if self.db.effects.unsettled.get() {
                if IS_SHARDED && self.db.has_undeclared_key() {
                    self.fail_for_undeclared_key(op);
                }
                if !op.goes_on_in(ops.get(index + 1)) {
                    self.set_cause(op);
                    blocking::settle(&mut self.caller, &mut self.db);
                }
            }
            if JOURNALS {
                self.db.effects.journal.attribute_to(op.run);
            }
            if self.output.reply.bytes.len() > uncharged {
                self.charge_reply(op);
            }
            self.output.ends.push(self.output.reply.bytes.len());
            if timer.note(index, data_bytes()) && index + 1 < ops.len() {
                timer.end_group(&ops[..=index], true, self.output, context);
            }
        }
        timer.end_group(ops, false, self.output, context);
    }

    #[inline(always)]
    fn words(&self, op: &Op) -> &'a [&'a [u8]] {
        self.common.requests.words(op.first_word as usize..op.end_word as usize)
    }

    /// Of its shard, among those that are held.
    #[inline(always)]
    fn position<const IS_SHARDED: bool>(&self, op: &Op) -> usize {
        if IS_SHARDED { self.db.position_of_shard(op.shard.into()).unwrap_or(0) } else { 0 }
    }

    #[inline(always)]
    fn prefetch<const IS_SHARDED: bool>(&self, op: &Op, step: usize) {
        let records = || -> &Segmented<Record> {
            self.db.shards()[self.position::<IS_SHARDED>(op)].tables[usize::from(op.db)].records()
        };
        match step {
            0 => records().prefetch(op.hash),
            1 => _ = records().likely(op.hash).inspect(|record| record.prefetch()),
            _ => {
                if let Some(prefetcher) = op.command.prefetcher
                    && op.command.accepts(self.words(op).len())
                    && let Some(value) = records().likely(op.hash).and_then(Record::value)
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
        let outcome = if op.call_mode == CallMode::Plain {
            (op.handler)(&mut self.db, &args, reply)
        } else {
            self.run_hosted(op)
        };
        if let Err(error) = outcome {
            self.fail(op, start, error);
        }
    }

    /// For the first of its kind in a run of quick commands, and for any that is timed alone.
    #[inline(never)]
    fn time_and_run(&mut self, op: &Op) {
        let command = op.command;
        if std::ptr::eq(command, &super::NO_COMMAND) {
            return;
        }
        let is_piece = op.is_piece();
        let has_joined = (is_piece || command_timer::is_quick(command, self.server_state))
            && command_timer::join_run(command);
        if has_joined || is_piece {
            return self.run(op);
        }
        let (blocked, start) = (self.blocked.len(), self.output.reply.mark());
        let account = command.uses_scratch_memory().then(|| Account::Clients.enter());
        let ((), nanos) = command_timer::time(|| self.run(op));
        drop(account);
        // One that blocks is recorded when its wait ends, and a long read when its reply does.
        if let Some(late) = self.output.reply.deferred_since(start) {
            std::hint::cold_path();
            let (owner, _account) =
                (self.common.runs[usize::from(op.run)].owner, Account::Clients.enter());
            let host = self.caller.host();
            // The late reply's own byte is not sent.
            let cost = Cost { nanos, reply_bytes: self.output.reply.len_since(start) - 1 };
            late.listen(cost, host.late_reply_listener(owner, command, self.words(op)));
        } else if self.blocked.len() == blocked {
            let sender = (self.server_state, self.common.runs[usize::from(op.run)].owner.id);
            command_timer::record(command, nanos, self.words(op), sender);
        }
    }

    /// As in Redis, what modules write on hearing of a change is recorded before it.
    #[inline(never)]
    fn record_unsettled(&mut self, op: &Op) {
        if self.db.effects.interest.modules != 0 && !self.db.has_undeclared_key() {
            self.set_cause(op);
            self.caller.announce(&mut self.db);
        }
        let words = self.words(op);
        journal::record(&mut self.db, op.command, words);
    }

    #[inline]
    fn is_import(&self, op: &Op) -> bool {
        let client_info = || self.common.runs[usize::from(op.run)].client_info.as_ref();
        self.db.config().import_mode && client_info().is_some_and(|it| it.imports_with(op.command))
    }

    fn set_cause(&mut self, op: &Op) {
        let cause = &mut self.caller.pushes.cause;
        (cause.position, cause.client) =
            (op.first_word, self.common.runs[usize::from(op.run)].owner.id);
    }

    #[cold]
    fn run_hosted(&mut self, op: &Op) -> Outcome {
        self.set_cause(op);
        let (args, is_import) = (Args::hashed(self.words(op), op.hash), self.is_import(op));
        let (db, reply, common) = (&mut self.db, &mut self.output.reply, self.common);
        if op.call_mode == CallMode::OnShard {
            return db.on_shard(op.shard.into(), |db| (op.handler)(db, &args, reply));
        }
        let run = &common.runs[usize::from(op.run)];
        let client_info = run.client_info.as_ref().expect("the router left it");
        if !op.command.has_keys() {
            // A sharded channel stands where a key would, but is not routed as one.
            db.note_placed(0);
        }
        self.caller.charges.is_silent = common.is_silent(op);
        let access = db.access;
        if run.is_no_touch {
            db.access = access.untouched();
        }
        (reply.may_lend, self.caller.cluster_flags) = (false, run.cluster_flags);
        self.caller.on_behalf_of(
            client_info,
            &run.user,
            op.call_mode == CallMode::Tracked,
            |caller| {
                caller.show_monitors(db, op.command, &args, false);
                if is_import {
                    db.stop_expiry();
                }
                let outcome = match op.command.run {
                    // One piece of a split command has a handler of its own.
                    Run::Data(_) => (op.handler)(db, &args, reply),
                    Run::Prepared(_) => common.job_of(op).run(caller, db, &args, reply),
                    _ => caller.run(db, op.command, &args, reply, true),
                };
                if is_import {
                    db.resume_expiry();
                }
                // The router has shown those, since one may be in many pieces.
                if !matches!(op.command.run, Run::Data(_)) {
                    caller.show_monitors(db, op.command, &args, true);
                }
                (db.access, reply.may_lend) = (access, true);
                caller.finish(db, op.command, &args);
                outcome
            },
        )
    }

    #[cold]
    fn fail_for_undeclared_key(&mut self, op: &Op) {
        if let Err(error) = undeclared::check(&mut self.db, op.command.name) {
            self.output.reply.truncate(self.output.ends.last().copied().unwrap_or(0));
            error.report(op.command, &mut self.output.reply);
        }
    }

    #[cold]
    fn fail(&mut self, op: &Op, start: Mark, error: Error) {
        self.output.reply.rewind(start);
        if !self.db.holds_every_shard() {
            if let Error::Blocked(wait) = &error {
                let args = Args::hashed(self.words(op), op.hash);
                wait.keys.clone().for_each(|position| self.db.require(args.key(position)));
            }
            if self.db.has_undeclared_key() {
                // `fail_for_undeclared_key` replies, once the journal has passed the command over.
                return;
            }
        }
        if let Error::Blocked(wait) = error {
            let (run, words) = (&self.common.runs[usize::from(op.run)], self.words(op));
            if let Some(earlier) = self.blocked.last().filter(|it| it.owner.id == run.owner.id)
                && let Some(module) = &earlier.wait.module
            {
                write_command(&mut module.unrun.lock().unwrap(), words, &[]);
                // The longer list says that this one is not to be counted either.
                return self.blocked.push(Arc::clone(earlier));
            }
            let call_mode = waiters::CallMode {
                resp3: op.resp3,
                is_tracked: op.call_mode == CallMode::Tracked,
                is_no_touch: run.is_no_touch,
            };
            self.blocked.push(blocking::enqueue(
                &mut self.db,
                op.command,
                words,
                *wait,
                call_mode,
                run.owner,
                self.common.declaration_of(op),
            ));
        } else {
            error.report(op.command, &mut self.output.reply);
        }
    }

    #[inline(never)]
    fn charge_reply(&mut self, op: &Op) {
        let start = self.output.ends.last().copied().unwrap_or(0);
        let client = self.common.runs[usize::from(op.run)].owner.id;
        self.caller.charges.is_silent = self.common.is_silent(op);
        self.caller.charge_reply(self.db.config(), client, &mut self.output.reply, start);
    }
}
