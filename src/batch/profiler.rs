//! Shows each operation of a run to HOTKEYS and to the miss-ratio curve, while either is on.

use super::{Common, Op, clustered};
use crate::engine::hot_keys::{Cost, ShardCounts, Tracking};
use crate::engine::server_state::ServerState;
use crate::engine::table::{Command, Route, Run};
use crate::engine::transaction::Job;
use minium_base::memory::Account;
use minium_base::resp::{Loan, Reply};
use minium_base::slots::slot_of;
use minium_base::stopwatch::{self, Tick};
use minium_keyspace::miss_curve::{self, KeyId, Stored, Use};
use minium_keyspace::{Db, Key};
use std::sync::Arc;

pub struct Profiler<'a> {
    server_state: &'a ServerState,
    common: &'a Common,
    tracking: Option<Arc<Tracking>>,
    sample_bits: Option<u32>,
    running: Option<Running>,
    /// What the curve has yet to be told: its keys' uses, and how many reads there were in all.
    uses: Vec<Use>,
    reads: u64,
    flushes: u64,
}

struct Running {
    op: Op,
    started: Option<Tick>,
    reply_start: usize,
    /// The run's lookups before it, and where its own are among `uses`.
    lookups: u64,
    first_use: usize,
}

fn lookups(db: &Db<'_>) -> u64 {
    db.effects.tally.hits.get() + db.effects.tally.misses.get()
}

fn request_len(words: &[&[u8]]) -> usize {
    let header = |count: usize| 4 + count.checked_ilog10().unwrap_or(0) as usize;
    words.iter().map(|word| header(word.len()) + word.len() + 2).sum::<usize>()
        + header(words.len())
}

fn words_of<'a>(op: &Op, common: &'a Common) -> &'a [&'a [u8]] {
    common.requests.words(op.first_word as usize..op.end_word as usize)
}

/// Visits the operation's keys, or its transaction's, each with its command and that one's words.
#[inline]
fn for_each_key(op: &Op, common: &Common, mut visit: impl FnMut(Key<'_>, &Command, &[&[u8]])) {
    let words = words_of(op, common);
    let is_split = matches!(op.command.route, Route::Split { .. }) && op.is_piece();
    if is_split || matches!(op.command.route, Route::FirstKey) && op.command.has_keys() {
        return visit(Key { bytes: words[1], hash: op.hash }, op.command, words);
    }
    let mut visit_keys = |command: &'static Command, words: &[&[u8]]| {
        command.for_each_key(words, |position| visit(Key::new(words[position]), command, words))
    };
    match clustered::job_of(op, common) {
        Some(Job::Exec(transaction, _)) => transaction.for_each(visit_keys),
        _ => visit_keys(op.command, words),
    }
}

/// As the real cache has it. A command may name a key that it has no need to hold.
fn stored(db: &mut Db<'_>, op: &Op, key: Key<'_>) -> Option<Stored> {
    let is_held = db.holds(key.shard(db.config().shards));
    is_held.then(|| Stored::find(&db.other(op.db.into()), key))?
}

impl<'a> Profiler<'a> {
    pub fn new(server_state: &'a ServerState, common: &'a Common, db: &Db<'_>) -> Self {
        let profiling = Some(&server_state.profiling).filter(|_| !db.shards().is_empty());
        Self {
            server_state,
            common,
            tracking: profiling.and_then(|it| it.active_tracking(db.now())),
            sample_bits: profiling.and_then(|it| it.sample_bits()),
            running: None,
            uses: Vec::new(),
            reads: 0,
            flushes: miss_curve::flushes(db),
        }
    }

    pub fn measures_replies(&self) -> bool {
        self.tracking.is_some()
    }

    pub fn begin(&mut self, op: &Op, db: &mut Db<'_>, reply: &Reply) {
        if std::ptr::eq(op.command, &super::NO_COMMAND) {
            return;
        }
        if matches!(op.command.run, Run::Server(_)) {
            // It may ask for the curve.
            self.tell_curve(db);
        }
        let first_use = self.uses.len();
        if let Some(bits) = self.sample_bits {
            for_each_key(op, self.common, |key, command, _| {
                let id = KeyId::new(op.db.into(), key.hash);
                if id.is_sampled(bits) {
                    let _account = Account::Clients.enter();
                    let is_read = command.is_read_only() || std::ptr::eq(command, op.command);
                    let existed = stored(db, op, key).is_some();
                    self.uses.push(Use { id, is_read, existed, after: None });
                }
            });
        }
        let (reply_start, lookups) = (reply.bytes.len(), lookups(db));
        let started = self.tracking.as_ref().map(|_| stopwatch::now());
        self.running = Some(Running { op: *op, started, reply_start, lookups, first_use });
    }

    /// Ends the operation that was begun last, if one was.
    pub fn end(&mut self, db: &mut Db<'_>, reply: &Reply) {
        let Some(running) = self.running.take() else { return };
        if let Some((tracking, started)) = self.tracking.as_ref().zip(running.started)
            && tracking.is_active(db.now())
        {
            let (ended, counts) = (stopwatch::now(), &mut *tracking.shard(db.shards()[0].index));
            let written = running.reply_start.min(reply.bytes.len())..reply.bytes.len();
            let lent: usize = reply.loans_in(&written).iter().map(Loan::extra_len).sum();
            let (nanos, bytes) = (ended.nanos_since(started), (lent + written.len()) as u64);
            self.charge(&running.op, Cost { nanos, bytes }, tracking, counts);
            counts.totals.own_nanos += stopwatch::now().nanos_since(ended);
        }
        let Some(bits) = self.sample_bits else { return };
        // INFO empties the tally.
        let (reads, op) = (lookups(db).saturating_sub(running.lookups), &running.op);
        self.reads += reads;
        if running.first_use < self.uses.len() {
            let mut uses = self.uses[running.first_use..].iter_mut();
            for_each_key(op, self.common, |key, _, _| {
                if KeyId::new(op.db.into(), key.hash).is_sampled(bits)
                    && let Some(used) = uses.next()
                {
                    (used.is_read, used.after) = (used.is_read && reads > 0, stored(db, op, key));
                }
            });
        }
        if std::mem::replace(&mut self.flushes, miss_curve::flushes(db)) != self.flushes {
            (self.uses, self.reads) = Default::default();
            self.server_state.profiling.edit_miss_curve(|curve| curve.forget_keys());
        }
    }

    /// Shares the cost, with that of the request, equally among the operation's keys.
    fn charge(&self, op: &Op, mut cost: Cost, tracking: &Tracking, counts: &mut ShardCounts) {
        let (settings, mut keys, mut is_in_slots, mut last) = (&tracking.settings, 0, true, None);
        for_each_key(op, self.common, |key, _, words| {
            keys += 1;
            is_in_slots &= settings.slots.as_ref().is_none_or(|it| it.contains(slot_of(key.bytes)));
            // A command's keys come together, and its name stands in a place of its own.
            if last.replace(words[0].as_ptr()) != Some(words[0].as_ptr()) {
                // A piece is given the word before its key in place of a name.
                cost.bytes += request_len(&words[usize::from(op.is_piece())..]) as u64;
            }
        });
        if keys == 0 {
            return;
        }
        counts.totals.all += cost;
        if !is_in_slots {
            return;
        }
        counts.totals.in_slots += cost;
        if settings.sample_ratio > 1 && fastrand::u32(..settings.sample_ratio) != 0 {
            return;
        }
        counts.totals.sampled += cost;
        for_each_key(op, self.common, |key, _, _| {
            if settings.tracks_time {
                counts.by_time.add(op.db.into(), key, cost.nanos / keys);
            }
            if settings.tracks_bytes {
                counts.by_bytes.add(op.db.into(), key, cost.bytes / keys);
            }
        });
    }

    fn tell_curve(&mut self, db: &Db<'_>) {
        if self.reads > 0 || !self.uses.is_empty() {
            let (ServerState { profiling, keyspace, .. }, reads) = (self.server_state, self.reads);
            profiling.edit_miss_curve(|curve| curve.play(&self.uses, reads, keyspace, db.now()));
            self.uses.clear();
            self.reads = 0;
        }
    }

    pub fn finish(mut self, db: &mut Db<'_>, reply: &Reply) {
        self.end(db, reply);
        self.tell_curve(db);
    }
}
