//! Works out, from a script's source, every command that it can call and which of their words are
//! keys from KEYS. A script that is shown to touch no other key needs only its own keys' shards.
//!
//! The check is conservative. It follows values through locals that are never assigned to, and gives
//! up as soon as `redis`, `redis.call` or `KEYS` goes anywhere else, since it could then be called
//! or changed unseen. It also gives up on `cjson`'s settings, which all cores share. In a library,
//! the first parameter of a function that is only ever registered stands for `KEYS`.

mod grammar;
#[cfg(test)]
mod tests;
mod tokens;
mod values;

pub use values::{Call, Word};

/// What a script's or a library's source shows.
#[derive(Default)]
pub struct Analysis<'a> {
    /// Every call of a command.
    pub calls: Vec<Call<'a>>,
    /// It may go on for longer than its data explains: it has an open loop, a function of its own,
    /// or a pattern to match.
    pub may_loop: bool,
    /// For a library: loading it does more than define functions, or one call may leave something
    /// for the next.
    pub keeps_state: bool,
}

/// `code` must have compiled. `None` if it may call commands unseen.
pub fn analyse(code: &[u8]) -> Option<Analysis<'_>> {
    // The first reading only finds out how locals and functions are used.
    let uses = grammar::read(code, Default::default())?.1;
    Some(grammar::read(code, uses)?.0)
}
