//! The check that an operation's keys are this cluster node's to serve, and its slot's statistics.

use super::{Common, NO_COMMAND, Op};
use crate::engine::redirection::{check, is_plainly_served};
use crate::engine::slot_usage::Usage;
use crate::engine::table::{Command, Run};
use crate::engine::transaction::Job;
use crate::engine::{Host, command_timer};
use minium_base::config::Config;
use minium_base::resp::{Loan, Reply};
use minium_base::slots::{Slot, slot_of};
use minium_keyspace::Db;
use std::cell::Cell;
use std::time::Instant;

/// Replies with the redirection if they are not.
#[inline]
pub fn admits(
    host: &dyn Host,
    op: &Op,
    common: &Common,
    db: &mut Db<'_>,
    reply: &mut Reply,
    meter: Option<&SlotMeter<'_>>,
) -> bool {
    let Some(meter) = meter else { return is_served(host, op, common, db, reply) };
    meter.end(reply);
    is_served(host, op, common, db, reply) && {
        meter.begin(op, common, reply);
        true
    }
}

#[inline]
fn is_served(
    host: &dyn Host,
    op: &Op,
    common: &Common,
    db: &mut Db<'_>,
    reply: &mut Reply,
) -> bool {
    let Some(map) = db.slot_map() else { return true };
    let words = common.requests.words(op.first_word as usize..op.end_word as usize);
    if is_plainly_served(map, op.command, words) || std::ptr::eq(op.command, &NO_COMMAND) {
        return true;
    }
    db.select(op.db.into());
    let (map, job) = (db.slot_map().expect("it was just there"), job_of(op, common));
    let cluster_flags = common.runs[usize::from(op.run)].cluster_flags;
    let outcome = check(host, map, db.config(), cluster_flags, Some(db), |visit| match job {
        Some(Job::Exec(transaction, _)) => transaction.for_each(visit),
        _ => visit(op.command, words),
    });
    let Err(error) = outcome else { return true };
    if let Some(Job::Exec(_, Some(watch))) = job {
        db.forget_watch(watch);
    }
    command_timer::rejected(Some(op.command), &error.text(op.command.name));
    error.write(op.command.name, reply);
    false
}

pub(super) fn job_of<'a>(op: &Op, common: &'a Common) -> Option<&'a Job> {
    matches!(op.command.run, Run::Prepared(_)).then(|| common.job_of(op))
}

/// Charges each operation of a run to its slot.
pub struct SlotMeter<'a> {
    host: &'a dyn Host,
    config: &'a Config,
    running: Cell<Option<Running>>,
}

struct Running {
    slot: Slot,
    started: Option<Instant>,
    bytes_in: usize,
    reply_start: usize,
}

impl<'a> SlotMeter<'a> {
    /// `None` while nothing is to be measured.
    pub fn new(host: &'a dyn Host, config: &'a Config) -> Option<Self> {
        let metrics = config.cluster_slot_stats_enabled;
        (config.cluster_enabled && (metrics.cpu || metrics.network)).then(|| Self {
            host,
            config,
            running: Cell::new(None),
        })
    }

    fn begin(&self, op: &Op, common: &Common, reply: &Reply) {
        let framed = |count: usize| 4 + count.checked_ilog10().unwrap_or(0) as usize;
        let (mut slot, mut bytes_in) = (None, 0);
        let mut add = |command: &'static Command, words: &[&[u8]]| {
            bytes_in += framed(words.len());
            bytes_in += words.iter().map(|it| framed(it.len()) + it.len() + 2).sum::<usize>();
            let first = || command.keys.iter().flat_map(|spec| spec.positions(words)).next();
            slot = slot.or_else(|| first().map(|at| slot_of(words[at])));
        };
        add(op.command, common.requests.words(op.first_word as usize..op.end_word as usize));
        if let Some(Job::Exec(transaction, _)) = job_of(op, common) {
            transaction.for_each(add);
        }
        let started = self.config.cluster_slot_stats_enabled.cpu.then(Instant::now);
        let reply_start = reply.bytes.len();
        self.running.set(slot.map(|slot| Running { slot, started, bytes_in, reply_start }));
    }

    /// Ends the operation that was begun last, if one was.
    pub fn end(&self, reply: &Reply) {
        let Some(Running { slot, started, bytes_in, reply_start }) = self.running.take() else {
            return;
        };
        let nanos = started.map_or(0, |started| started.elapsed().as_nanos() as u64);
        let mut usage = Usage { nanos, ..Usage::default() };
        if self.config.cluster_slot_stats_enabled.network {
            let written = reply_start..reply.bytes.len();
            let lent = reply.loans_in(&written).iter().map(Loan::extra_len);
            (usage.bytes_in, usage.bytes_out) =
                (bytes_in as u64, (lent.sum::<usize>() + written.len()) as u64);
        }
        self.host.server_state().cluster.iter().for_each(|it| it.slot_usage.add(slot, usage));
    }
}
