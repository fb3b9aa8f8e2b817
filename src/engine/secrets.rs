//! Keeps passwords out of whatever repeats a command to someone other than its sender.

use super::{Word, table};
use minium_base::config;

const REDACTED: &[u8] = b"(redacted)";

/// The words, with `(redacted)` for any that may be a credential. It does not rely on the command
/// being well formed, since one that is mistyped still holds a real password.
pub fn concealed<'a>(words: &'a [&'a [u8]]) -> impl ExactSizeIterator<Item = &'a [u8]> {
    let name = words.first().map_or(&[][..], |name| own_name(name));
    let word = move |position| match position {
        1.. if is_secret(name, words, position) => REDACTED,
        _ => words[position],
    };
    (0..words.len()).map(word)
}

/// What `rename-command` calls a command must not hide which command it is.
fn own_name(name: &[u8]) -> &[u8] {
    let renamed = table::find(name).filter(|command| !name.is(command.name));
    renamed.map_or(name, |command| command.name.as_bytes())
}

fn is_secret(name: &[u8], words: &[&[u8]], position: usize) -> bool {
    let follows = |keyword, reach| {
        words[position.saturating_sub(reach)..position].iter().any(|word| word.is(keyword))
    };
    match words {
        _ if name.is("auth") => position >= 1,
        _ if name.is("hello") => follows("auth", 2),
        _ if name.is("migrate") => follows("auth", 1) || follows("auth2", 2),
        [_, action, ..] if name.is("acl") && (action.is("setuser") || action.is("dryrun")) => {
            position >= 2
        }
        [_, action, ..] if name.is("config") && action.is("set") => {
            position >= 3 && (config::is_secret(words[position - 1]) || follows("masteruser", 1))
        }
        // These take a whole command.
        [_, action, rest @ ..]
            if name.is("command") && (action.is("getkeys") || action.is("getkeysandflags")) =>
        {
            let inner = rest.first().map_or(&[][..], |inner| own_name(inner));
            position >= 2 && (inner.is("command") || is_secret(inner, rest, position - 2))
        }
        _ => false,
    }
}
