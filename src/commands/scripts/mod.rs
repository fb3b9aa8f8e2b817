//! EVAL, SCRIPT, FCALL and FUNCTION.

mod confinement;
mod dispatch;
mod dumping;
mod eval;
mod function;

pub use eval::keep_script;

use crate::engine::Host;
use crate::engine::prelude::*;
use crate::engine::scripting::Scripting;

use minium_lua::{Failure, Inputs};

pub const COMMANDS: &[&[Command]] = &[eval::COMMANDS, function::COMMANDS];

const MAY_WRITE: &str = "noscript stale skip_monitor no_mandatory_keys @scripting";
const READS: &str = "readonly noscript stale skip_monitor no_mandatory_keys @scripting";
const WRITTEN_KEYS: &[KeySpec] = &[KeySpec::counted(2, "RW access update")];
const READ_KEYS: &[KeySpec] = &[KeySpec::counted(2, "RO access")];

#[inline]
fn scripting(host: &dyn Host) -> &Scripting {
    &host.server_state().scripting
}

/// Splits the words after the count of keys.
#[inline]
fn inputs<'a>(args: &Args<'a>, key_count: i64) -> Result<Inputs<'a>, Error> {
    let key_count = usize::try_from(key_count)
        .map_err(|_| Error::Fixed("ERR Number of keys can't be negative"))?;
    let (keys, arguments) = (args.from(3).split_at_checked(key_count))
        .ok_or(Error::Fixed("ERR Number of keys can't be greater than number of args"))?;
    Ok(Inputs { keys, arguments })
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let text = failure.text.into();
        if failure.is_from_command { Self::Relayed(text) } else { Self::Formatted(text) }
    }
}
