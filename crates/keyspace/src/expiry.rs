//! Active expiry, with no index of deadlines.
//!
//! Time is cut into ticks of 64 ms. A record's mark is the tick after its next deadline, on a
//! wheel that turns once in 70 minutes, or 0 if it has none. Marks sit in the table's own buckets,
//! and each segment knows the earliest tick of its records. A sweep therefore skips segments with
//! nothing due, and in the others touches only the records whose mark has come round.

use super::reclaim::Cause;
use super::record::Record;
use super::table::{Table, rehash};
use super::{Effects, Event};
use minium_base::UnixMs;
use minium_types::encoding::segmented::{Buckets, NEVER};
use minium_types::value::hash::Hash;
use minium_types::value::{Collection, Value};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Whether any hash has ever had a field with a deadline, which needs a later version of snapshot.
pub static HAS_HAD_FIELD_DEADLINES: AtomicBool = AtomicBool::new(false);

const TICK_BITS: u32 = 6;
const WHEEL: i64 = u16::MAX as i64;
/// Work is counted in records removed. Reading this many marks costs about as much as one.
const MARKS_PER_UNIT: usize = 64;

/// What a sweep did, while anybody is observing.
type Losses = Vec<(Box<[u8]>, Event)>;

pub struct Schedule {
    /// The earliest tick that a segment is due at, apart from those that a sweep has yet to reach.
    due: i64,
    /// Where a sweep that ran out of time goes on from.
    cursor: u32,
    deadlines: usize,
    deadline_sum: i128,
}

impl Default for Schedule {
    fn default() -> Self {
        Self { due: NEVER, cursor: 0, deadlines: 0, deadline_sum: 0 }
    }
}

impl Schedule {
    /// Records that a key's deadline has changed.
    #[inline]
    pub(crate) fn count(&mut self, old: Option<UnixMs>, new: Option<UnixMs>) {
        if let Some(old) = old {
            self.deadlines -= 1;
            self.deadline_sum -= i128::from(old);
        }
        if let Some(new) = new {
            self.deadlines += 1;
            self.deadline_sum += i128::from(new);
        }
    }

    #[inline]
    pub(crate) fn bring_forward(&mut self, due: i64) {
        self.due = self.due.min(due);
    }
}

/// Sets the record's mark, and returns the tick that it stands for.
#[inline]
pub(crate) fn mark(record: &mut Record) -> Option<i64> {
    let field_deadline = record.value().and_then(Value::next_field_deadline);
    if field_deadline.is_some() && !HAS_HAD_FIELD_DEADLINES.load(Relaxed) {
        HAS_HAD_FIELD_DEADLINES.store(true, Relaxed);
    }
    let deadline = record.deadline().into_iter().chain(field_deadline).min();
    let due = deadline.map(|deadline| (deadline.max(0) >> TICK_BITS) + 1);
    record.set_mark(due.map_or(0, |due| (due as u64 % WHEEL as u64) as u16 + 1));
    due
}

impl Table {
    /// How many keys have a deadline, and the sum of their deadlines.
    pub fn deadlines(&self) -> (usize, i128) {
        (self.schedule.deadlines, self.schedule.deadline_sum)
    }

    /// When `sweep` next has work.
    #[inline]
    pub(crate) fn next_sweep(&self) -> UnixMs {
        if self.schedule.cursor == 0 { self.schedule.due.saturating_mul(1 << TICK_BITS) } else { 0 }
    }

    /// Removes expired keys and hash fields, until `budget` is spent. `before` sees each record
    /// that is about to change.
    pub(crate) fn sweep(
        &mut self,
        (db, now): (usize, UnixMs),
        budget: &mut usize,
        effects: &mut Effects,
        before: &mut dyn FnMut(&Record),
    ) -> Losses {
        let mut losses = Losses::new();
        if self.next_sweep() > now {
            return losses;
        }
        if self.schedule.cursor == 0 {
            self.schedule.due = NEVER;
        }
        let mut expired = Vec::new();
        while *budget > 0 {
            let visit = |buckets: &mut _, since| {
                sweep_segment(
                    buckets,
                    (db, since, now),
                    budget,
                    &mut expired,
                    &mut losses,
                    effects,
                    before,
                )
            };
            let (due, cursor) =
                self.records.sweep(self.schedule.cursor, now >> TICK_BITS, rehash, visit);
            self.schedule.bring_forward(due);
            self.schedule.cursor = cursor;
            *budget = budget.saturating_sub(1);
            if cursor == 0 {
                break;
            }
        }
        expired.iter().for_each(|record| self.by_slot.remove(record));
        expired.into_iter().for_each(|record| self.discard(record, Cause::Expiry));
        losses
    }
}

/// Moves expired records from `buckets` to `expired`, and returns the next tick that is due there.
/// No record is due before the tick `since`.
fn sweep_segment(
    buckets: &mut Buckets<Record>,
    (db, since, now): (usize, i64, UnixMs),
    budget: &mut usize,
    expired: &mut Vec<Record>,
    losses: &mut Losses,
    effects: &mut Effects,
    before: &mut dyn FnMut(&Record),
) -> i64 {
    let since_on_wheel = since % WHEEL;
    let mut next_due = NEVER;
    let mut come_round = Vec::new();
    for bucket in buckets.iter_buckets() {
        let Some(record) = buckets.get_bucket(bucket).filter(|record| record.mark() != 0) else {
            continue;
        };
        let ahead = i64::from(record.mark() - 1) - since_on_wheel;
        let earliest = since + ahead + if ahead < 0 { WHEEL } else { 0 };
        if earliest <= now >> TICK_BITS {
            record.prefetch();
            come_round.push(bucket);
        } else {
            next_due = next_due.min(earliest);
        }
    }
    *budget = budget.saturating_sub(buckets.len() / MARKS_PER_UNIT + come_round.len());
    for bucket in come_round {
        let Ok(mut entry) = buckets.get_bucket_entry(bucket) else { continue };
        let record = entry.get_mut();
        before(record);
        let mut is_gone = record.has_expired(now);
        let mut events = [is_gone.then_some(Event::EXPIRED), None];
        effects.tally.expired_keys += u64::from(is_gone);
        let key = (!is_gone && effects.journal.is_on()).then(|| record.key().to_vec());
        if !is_gone && let Some(hash) = record.value_mut().and_then(Hash::of_mut) {
            let fields = hash.expire_fields(now, (*budget).max(1), |field| {
                key.iter().for_each(|key| effects.journal.push_field_loss(db, key, field));
            });
            *budget = budget.saturating_sub(fields);
            effects.tally.expired_fields += fields as u64;
            is_gone = hash.is_empty();
            events = [(fields > 0).then_some(Event::FIELDS_EXPIRED), is_gone.then_some(Event::DEL)];
        }
        if effects.is_observed || effects.journal.is_on() {
            losses.extend(events.into_iter().flatten().map(|event| (record.key().into(), event)));
        }
        if is_gone {
            expired.push(entry.remove().0);
        } else {
            next_due = next_due.min(mark(record).unwrap_or(NEVER));
        }
    }
    next_due
}
