//! When active expiry is due, with no index of deadlines.
//!
//! Time is cut into ticks of 64 ms. A record's mark is the tick after its next deadline, on a
//! wheel that turns once in 70 minutes, or 0 if it has none. Marks sit in the table's own buckets,
//! and each segment knows the earliest tick of its records. A sweep therefore skips segments with
//! nothing due, and in the others touches only the records whose mark has come round.

use super::Table;
use crate::Record;
use minium_base::UnixMs;
use minium_types::encoding::segmented::NEVER;
use minium_types::value::Value;

pub(crate) const TICK_BITS: u32 = 6;
pub(crate) const WHEEL: i64 = u16::MAX as i64;

pub struct Schedule {
    /// The earliest tick that a segment is due at, apart from those that a sweep has yet to reach.
    pub(crate) due: i64,
    /// Where a sweep that ran out of time goes on from.
    pub(crate) cursor: u32,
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
pub(crate) fn mark(record: &mut Record, on_field_deadline: impl FnOnce()) -> Option<i64> {
    let field_deadline = record.value().and_then(Value::next_field_deadline);
    if field_deadline.is_some() {
        on_field_deadline();
    }
    let deadline = record.deadline().into_iter().chain(field_deadline).min();
    mark_at(record, deadline)
}

/// `mark`, given the record's next deadline.
#[inline(always)]
pub(crate) fn mark_at(record: &mut Record, deadline: Option<UnixMs>) -> Option<i64> {
    let due = deadline.map(|deadline| (deadline.max(0) >> TICK_BITS) + 1);
    record.set_mark(due.map_or(0, mark_for));
    due
}

#[inline]
pub(crate) fn mark_for(tick: i64) -> u16 {
    (tick as u64 % WHEEL as u64) as u16 + 1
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
}
