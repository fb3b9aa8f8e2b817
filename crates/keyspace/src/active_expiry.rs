//! Active expiry: removes the keys and fields that a table's schedule says are due.

use crate::state::reclaim::Cause;
use crate::table::newer_forms::NewerForms;
use crate::table::saving::Saving;
use crate::table::schedule::{TICK_BITS, WHEEL, mark, mark_for};
use crate::table::{Table, rehash};
use crate::{Effects, Event, Record};
use minium_base::UnixMs;
use minium_base::slots::{SlotSet, slot_of};
use minium_types::encoding::segmented::{Buckets, NEVER};
use minium_types::value::Collection;
use minium_types::value::hash::Hash;
use minium_types::value::stream::Stream;

/// Work is counted in records removed. Reading this many marks costs about as much as one.
const MARKS_PER_UNIT: usize = 64;

/// How soon a key that is hidden is looked at again: about a second.
const HIDDEN_TICKS: i64 = 16;

/// What a sweep did, while anybody is observing, with the names of fields if they are wanted.
type Removals = Vec<(Box<[u8]>, Event, Vec<Vec<u8>>)>;

impl Table {
    /// Removes expired keys and hash fields, until `budget` is spent. `before` sees each record
    /// that is about to change. Only the owner of a `hidden` slot may say that its keys have expired.
    pub(crate) fn sweep(
        &mut self,
        (db, now): (usize, UnixMs),
        hidden: Option<&SlotSet>,
        budget: &mut usize,
        effects: &mut Effects,
        before: &mut dyn FnMut(&mut Record, &mut Saving),
    ) -> Removals {
        let mut removals = Removals::new();
        if self.next_sweep() > now {
            return removals;
        }
        if self.schedule.cursor == 0 {
            self.schedule.due = NEVER;
        }
        let mut expired = Vec::new();
        while *budget > 0 {
            let visit = |buckets: &mut _, since| {
                sweep_segment(
                    buckets,
                    (db, since, now, hidden),
                    budget,
                    &mut expired,
                    &mut removals,
                    (effects, &mut self.newer_forms),
                    &mut |record| before(record, &mut self.saving),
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
        removals
    }
}

/// Moves expired records from `buckets` to `expired`, and returns the next tick that is due there.
/// No record is due before the tick `since`.
fn sweep_segment(
    buckets: &mut Buckets<Record>,
    (db, since, now, hidden): (usize, i64, UnixMs, Option<&SlotSet>),
    budget: &mut usize,
    expired: &mut Vec<Record>,
    removals: &mut Removals,
    (effects, newer_forms): (&mut Effects, &mut NewerForms),
    before: &mut dyn FnMut(&mut Record),
) -> i64 {
    let since_on_wheel = since % WHEEL;
    let mut next_due = NEVER;
    let mut maybe_due = Vec::new();
    for bucket in buckets.iter_buckets() {
        let Some(record) = buckets.get_bucket(bucket).filter(|record| record.mark() != 0) else {
            continue;
        };
        let ahead = i64::from(record.mark() - 1) - since_on_wheel;
        let earliest = since + ahead + if ahead < 0 { WHEEL } else { 0 };
        if earliest <= now >> TICK_BITS {
            record.prefetch();
            maybe_due.push(bucket);
        } else {
            next_due = next_due.min(earliest);
        }
    }
    *budget = budget.saturating_sub(buckets.len() / MARKS_PER_UNIT + maybe_due.len());
    for bucket in maybe_due {
        let Ok(mut entry) = buckets.get_bucket_entry(bucket) else { continue };
        let record = entry.get_mut();
        if hidden.is_some_and(|slots| slots.contains(slot_of(record.key()))) {
            let later = (now >> TICK_BITS) + HIDDEN_TICKS;
            record.set_mark(mark_for(later));
            next_due = next_due.min(later);
            continue;
        }
        before(record);
        let mut is_gone = record.has_expired(now);
        let mut events = [is_gone.then_some(Event::EXPIRED), None];
        effects.tally.expired_keys += u64::from(is_gone);
        let key = (!is_gone && effects.journal.is_on()).then(|| record.key().to_vec());
        let mut names = Vec::new();
        if !is_gone && let Some(hash) = record.value_mut().and_then(Hash::of_mut) {
            let wants_names = effects.interest.wants_fields(Event::FIELDS_EXPIRED);
            let fields = hash.expire_fields(now, (*budget).max(1), |field| {
                key.iter().for_each(|key| effects.journal.push_field_removal(db, key, field));
                names.extend(wants_names.then(|| field.to_vec()));
            });
            *budget = budget.saturating_sub(fields);
            effects.tally.expired_fields += fields as u64;
            is_gone = hash.is_empty();
            newer_forms.recount(record);
            events = [(fields > 0).then_some(Event::FIELDS_EXPIRED), is_gone.then_some(Event::DEL)];
        }
        // Each server forgets a stream's producers by itself, so nobody is told.
        if let Some(stream) = record.value_mut().and_then(Stream::of_mut)
            && let Some(producers) = stream.producers_mut()
        {
            *budget = budget.saturating_sub(producers.expire(now, (*budget).max(1)));
            newer_forms.recount(record);
        }
        if effects.is_observed || effects.journal.is_on() {
            for event in events.into_iter().flatten() {
                removals.push((record.key().into(), event, std::mem::take(&mut names)));
            }
        }
        if is_gone {
            expired.push(entry.remove().0);
        } else {
            next_due = next_due.min(mark(record, || {}).unwrap_or(NEVER));
        }
    }
    next_due
}
