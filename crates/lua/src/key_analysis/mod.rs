//! Works out, from a script's source, every command that it can call and which of their words are
//! keys from KEYS. A script that is shown to touch no other key needs only its own keys' shards.
//!
//! The check is conservative. It follows values through locals that are never assigned to, and gives
//! up as soon as `redis`, `redis.call` or `KEYS` goes anywhere else, since it could then be called
//! or changed unseen. It also gives up on `cjson`'s settings, which all cores share.

mod grammar;
#[cfg(test)]
mod tests;
mod tokens;
mod values;

pub use values::{Call, Word};

/// Every call in `code`, which must have compiled, or `None` if there may be others.
pub fn calls(code: &[u8]) -> Option<Vec<Call<'_>>> {
    // The first reading only finds out which locals are assigned to.
    let assigned = grammar::read(code, Vec::new())?.assigned;
    Some(grammar::read(code, assigned)?.calls)
}
