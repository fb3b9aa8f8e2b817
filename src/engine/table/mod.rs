//! The one command table, and lookup by name.

mod command;
pub mod flags;
mod help;
pub mod key_spec;
pub mod loaded;
mod names;
mod numbers;
mod property;
pub mod usage;

pub use command::{
    Channels, ClientHandler, Combine, Command, DataHandler, HostedHandler, Journaled, Loaded,
    Preparer, Route, Run, ScriptFn, ServerHandler,
};
pub use names::{
    Naming, aliases, find, find_built_in, find_original, find_recorded, is_offered, rename,
};
pub use numbers::{catalogue, set_catalogue};
pub use property::Property;

use super::Error;
use std::sync::OnceLock;

/// A family's tables, under the name of its group in COMMAND DOCS.
pub type Family = (&'static str, &'static [&'static [Command]]);

static FAMILIES: OnceLock<Vec<Family>> = OnceLock::new();

/// Call it before any command is looked up. Later calls do nothing.
pub fn install(families: impl Iterator<Item = Family>) {
    FAMILIES.get_or_init(|| families.collect());
}

/// Every top-level command, with the name of its group.
pub fn all() -> impl Iterator<Item = (&'static str, &'static Command)> {
    built_in().chain(loaded::current().commands.iter().map(|&command| ("module", command)))
}

/// Those that no module has brought.
fn built_in() -> impl Iterator<Item = (&'static str, &'static Command)> {
    let families = FAMILIES.get().expect("the command table is installed at start-up");
    families.iter().flat_map(|&(group, tables)| {
        tables.iter().copied().flatten().map(move |command| (group, command))
    })
}

pub fn with_subcommands() -> impl Iterator<Item = &'static Command> {
    all().flat_map(|(_, command)| std::iter::once(command).chain(command.subcommands))
}

/// A command, or a subcommand written as `container|name`.
pub fn find_by_full_name(name: &[u8]) -> Option<&'static Command> {
    let mut parts = name.splitn(2, |&byte| byte == b'|');
    let command = find(parts.next()?)?;
    parts.next().map_or(Some(command), |name| command.subcommand(name))
}

impl Command {
    /// The top-level command that it is a subcommand of, if it is one.
    pub fn parent(&self) -> Option<&'static Command> {
        find_original(self.name.split_once('|')?.0.as_bytes())
    }

    pub fn subcommand(&self, name: &[u8]) -> Option<&'static Command> {
        let own_name = |subcommand: &Command| &subcommand.name.as_bytes()[self.name.len() + 1..];
        self.subcommands.iter().find(|subcommand| own_name(subcommand).eq_ignore_ascii_case(name))
    }
}

/// The command or subcommand that `words` names, whatever its arity.
pub fn resolve(words: &[&[u8]]) -> Result<&'static Command, Error> {
    let command = find(words[0]).ok_or_else(|| unknown_command(words))?;
    match words.get(1) {
        Some(name) if !command.subcommands.is_empty() => {
            command.subcommand(name).ok_or_else(|| {
                let container = command.name.to_ascii_uppercase();
                Error::joined(&[
                    b"ERR unknown subcommand '",
                    quotable(name, 128),
                    b"'. Try ",
                    container.as_bytes(),
                    b" HELP.",
                ])
            })
        }
        _ => Ok(command),
    }
}

/// As much of a client's word as an error quotes: up to `most` bytes, and nothing from a NUL on.
pub fn quotable(word: &[u8], most: usize) -> &[u8] {
    let word = &word[..word.len().min(most)];
    &word[..memchr::memchr(0, word).unwrap_or(word.len())]
}

#[cold]
fn unknown_command(words: &[&[u8]]) -> Error {
    let mut quoted = Vec::new();
    for word in &words[1..] {
        if quoted.len() >= 128 {
            break;
        }
        quoted.extend([b"'", quotable(word, 128 - quoted.len()), b"' "].concat());
    }
    Error::joined(&[
        b"ERR unknown command '",
        quotable(words[0], 128),
        b"', with args beginning with: ",
        &quoted,
    ])
}
