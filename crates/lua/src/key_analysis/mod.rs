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

/// Whether `code`, which must have compiled, may call a command that `is_wanted`. Where its calls cannot
/// be followed, that is left to `names_call`.
pub fn may_call(code: &[u8], is_wanted: fn(&[u8]) -> bool) -> bool {
    let is_other = |call: &Call<'_>| matches!(call.words.first(), Some(Word::Literal(name)) if !is_wanted(name));
    analyse(code).map_or_else(|| names_call(code, is_wanted), |it| !it.calls.iter().all(is_other))
}

/// Whether a name that `is_wanted` is spelled out as the first of several arguments. `code` may be anything.
pub fn names_call(code: &[u8], is_wanted: fn(&[u8]) -> bool) -> bool {
    let is_quote = |byte: &u8| matches!(byte, b'"' | b'\'');
    code.split(|&byte| byte == b'(').skip(1).any(|arguments| {
        let mut pieces = arguments.trim_ascii_start().splitn(3, is_quote);
        matches!([(); 3].map(|()| pieces.next()), [Some([]), Some(name), Some(rest)]
            if rest.trim_ascii_start().starts_with(b",") && is_wanted(name))
    })
}

/// `code` must have compiled. `None` if it may call commands unseen.
pub fn analyse(code: &[u8]) -> Option<Analysis<'_>> {
    // The first reading only finds out how locals and functions are used.
    let uses = grammar::read(code, Default::default())?.1;
    Some(grammar::read(code, uses)?.0)
}
