//! The JSON commands, with the replies of the RedisJSON module.
//!
//! With a JSONPath, a command answers for each match, and with null for one of the wrong type. With a
//! legacy path it gives one answer, or fails.

mod arrays;
mod read;
mod replies;
mod scalars;
mod write;

use super::Module;
use crate::engine::prelude::*;
use minium_json::{Budget, Document, Outcomes, TYPES};
use minium_types::value::{Collection, Value};

pub const MODULE: Module = Module {
    group: "json",
    commands: &[read::COMMANDS, write::COMMANDS, arrays::COMMANDS, scalars::COMMANDS],
    types: &[&TYPES[0], &TYPES[1]],
};

const WRITTEN: &[KeySpec] = &[KeySpec::at(1, "RW access update")];
const READ: &[KeySpec] = &[KeySpec::at(1, "RO access")];

const WRONG_TYPE: Error = Error::Fixed("Existing key has wrong Redis type");
const NO_KEY: Error =
    Error::Fixed("ERR could not perform this operation on a key that doesn't exist");
const NO_PATH: Error = Error::Fixed("ERR Path does not exist");
const NO_ARRAY: Error = Error::Fixed("ERR Path does not exist or not an array");

impl From<minium_json::Error> for Error {
    #[cold]
    fn from(error: minium_json::Error) -> Self {
        error.text().into_owned().into()
    }
}

fn prefetch(value: &Value, _: &[&[u8]], round: u8) {
    if let Some(document) = Document::of(value) {
        document.prefetch(round);
    }
}

#[inline(always)]
fn document<'d>(db: &'d Db<'_>, key: Key<'_>) -> Result<Option<&'d Document>, Error> {
    db.get(key).map_err(|_| WRONG_TYPE)
}

/// The word after the key, or else the root as a legacy path.
fn optional_path<'a>(args: &Args<'a>) -> &'a [u8] {
    args.get(2).copied().unwrap_or(b".")
}

fn integer(word: &[u8]) -> Result<i64, Error> {
    minium_base::integer::parse(word).ok_or(Error::Fixed("Couldn't parse as integer"))
}

/// Runs an update on a document that must exist, and announces it if it found a value of its type.
fn update<T>(
    db: &mut Db<'_>,
    key: Key<'_>,
    event: &'static str,
    run: impl FnOnce(&mut Document, &mut Budget) -> Result<Outcomes<T>, minium_json::Error>,
) -> Result<Outcomes<T>, Error> {
    let document = db.slot(key).into_mut().map_err(|_| WRONG_TYPE)?.ok_or(NO_KEY)?;
    let outcomes = run(document, &mut Budget::default())?;
    if outcomes.iter().any(Option::is_some) {
        db.changed(key, Event(Class::Module, event));
    }
    Ok(outcomes)
}
