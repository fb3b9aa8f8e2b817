//! The hash commands.
//!
//! To every command but HLEN a field is gone at its deadline, whether or not it has been removed.

mod combined;
mod expiry;
mod read;
mod write;

use crate::engine::prelude::*;
use minium_types::value::Value;
use minium_types::value::hash::Hash;
use smallvec::SmallVec;

pub const COMMANDS: &[&[Command]] =
    &[read::COMMANDS, write::COMMANDS, expiry::COMMANDS, combined::COMMANDS];

const READS_VALUES: &[KeySpec] = &[KeySpec::at(1, "RO access")];
const UPDATES: &[KeySpec] = &[KeySpec::at(1, "RW update")];

/// The fields that a command has changed.
type Names<'a> = SmallVec<[&'a [u8]; 16]>;

/// A read removes no more lapsed fields than this, and leaves the rest to active expiry.
const MAX_EXPIRED_BY_A_READ: usize = 128;

/// Looks a hash up for `read`, and afterwards removes fields that have lapsed.
#[inline(always)]
fn with_hash(
    db: &mut Db<'_>,
    key: Key<'_>,
    read: impl FnOnce(Option<&Hash>) -> Outcome,
) -> Outcome {
    let hash = db.get::<Hash>(key)?;
    read(hash)?;
    if hash.is_some_and(|hash| hash.has_lapsed_fields(db.now())) {
        remove_lapsed(db, key, MAX_EXPIRED_BY_A_READ);
    }
    Ok(())
}

#[cold]
fn remove_lapsed(db: &mut Db<'_>, key: Key<'_>, most: usize) {
    if !db.may_expire() {
        return;
    }
    let (now, mut names) = (db.now(), Vec::new());
    if let Ok(Some(hash)) = db.get_mut::<Hash>(key)
        && let removed @ 1.. = hash.expire_fields(now, most, |name| names.push(name.to_vec()))
    {
        let is_empty = hash.is_empty();
        db.effects.tally.expired_fields += removed as u64;
        db.lost_fields(key, Event::FIELDS_EXPIRED, &names, is_empty);
        let index = db.index();
        names.iter().for_each(|name| db.effects.journal.push_field_removal(index, key.bytes, name));
    }
}

/// For a command whose third word names a field.
fn prefetch_field(value: &Value, words: &[&[u8]], round: u8) {
    if let (Value::Hash(hash), Some(name)) = (value, words.get(2)) {
        hash.prefetch(name, round);
    }
}
