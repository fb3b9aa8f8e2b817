//! Keeps passwords out of whatever repeats a command to someone other than its sender.

use crate::commands::Word;
use crate::config;

const REDACTED: &[u8] = b"(redacted)";

/// The words, with `(redacted)` for any that may be a credential. It does not rely on the command
/// being well formed, since one that is mistyped still holds a real password.
pub fn concealed<'a>(words: &'a [&'a [u8]]) -> impl Iterator<Item = &'a [u8]> {
    let word = |position| if is_secret(words, position) { REDACTED } else { words[position] };
    (0..words.len()).map(word)
}

fn is_secret(words: &[&[u8]], position: usize) -> bool {
    let follows = |keyword, reach| {
        words[position.saturating_sub(reach)..position].iter().any(|word| word.is(keyword))
    };
    match words {
        [name, ..] if name.is("auth") => position >= 1,
        [name, ..] if name.is("hello") => follows("auth", 2),
        [name, ..] if name.is("migrate") => follows("auth", 1) || follows("auth2", 2),
        [name, action, ..] if name.is("acl") && (action.is("setuser") || action.is("dryrun")) => {
            position >= 2
        }
        [name, action, ..] if name.is("config") && action.is("set") => {
            position >= 3 && (config::is_secret(words[position - 1]) || follows("masteruser", 1))
        }
        // These take a whole command.
        [name, action, rest @ ..]
            if name.is("command") && (action.is("getkeys") || action.is("getkeysandflags")) =>
        {
            let is_nested = rest.first().is_some_and(|inner| inner.is("command"));
            position >= 2 && (is_nested || is_secret(rest, position - 2))
        }
        _ => false,
    }
}
