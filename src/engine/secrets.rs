//! Keeps passwords out of whatever repeats a command to someone other than its sender.

use super::Word;
use super::table::{self, Command, Property};

const REDACTED: &[u8] = b"(redacted)";

/// The words, with `(redacted)` for any that may be a credential. It does not rely on the command
/// being well formed, since one that is mistyped still holds a real password.
pub fn concealed<'a>(words: &'a [&'a [u8]]) -> impl ExactSizeIterator<Item = &'a [u8]> {
    let command = named_by(words);
    let word = move |position| match command {
        Some(command) if is_secret(command, words, position) => REDACTED,
        _ => words[position],
    };
    (0..words.len()).map(word)
}

/// Whether `keyword` is among the `reach` words before `position`.
pub fn follows(words: &[&[u8]], position: usize, keyword: &str, reach: usize) -> bool {
    words[position.saturating_sub(reach)..position].iter().any(|word| word.is(keyword))
}

/// The top-level command. What `rename-command` has done to it must not hide which it is.
fn named_by(words: &[&[u8]]) -> Option<&'static Command> {
    let name = words.first()?;
    table::find(name).or_else(|| table::find_original(name))
}

fn is_secret(top: &Command, words: &[&[u8]], position: usize) -> bool {
    let command = words.get(1).and_then(|name| top.subcommand(name)).unwrap_or(top);
    let quotes = |command: &Command| command.has(Property::QuotesCommand);
    if quotes(command) && position >= 2 {
        // A quotation within a quotation is hidden whole, so that the recursion ends.
        return named_by(&words[2..]).is_some_and(|inner| {
            inner.subcommands.iter().any(quotes) || is_secret(inner, &words[2..], position - 2)
        });
    }
    position > 0 && command.is_secret.is_some_and(|is_secret| is_secret(words, position))
}
