//! Lookup by name: the names that clients use, which `rename-command` may change, and the commands'
//! own, which rules and statistics use.

use super::numbers::FOREIGN;
use super::{Command, built_in, loaded};
use hashbrown::HashMap;
use minium_base::config::Rename;
use minium_keyspace::aliases::{Aliases, OWN_NAME_MARK};
use smallvec::SmallVec;
use std::sync::{LazyLock, OnceLock};

#[derive(Clone, Default)]
struct Index {
    by_name: HashMap<Vec<u8>, &'static Command>,
    longest: usize,
}

static ORIGINAL: LazyLock<Index> = LazyLock::new(|| {
    let mut index = Index::default();
    built_in().for_each(|(_, command)| index.insert(command.name.into(), command));
    index
});
static RENAMED: OnceLock<(Index, Aliases)> = OnceLock::new();

impl Index {
    fn insert(&mut self, name: Vec<u8>, command: &'static Command) {
        self.longest = self.longest.max(name.len());
        self.by_name.insert(name, command);
    }

    fn find(&self, name: &[u8]) -> Option<&'static Command> {
        if name.len() > self.longest {
            return None;
        }
        let mut lower = SmallVec::<[u8; 32]>::from_slice(name);
        lower.make_ascii_lowercase();
        self.by_name.get(&*lower).copied()
    }
}

/// The top-level command that clients call `name`, in any letter case.
pub fn find(name: &[u8]) -> Option<&'static Command> {
    find_built_in(name).or_else(|| loaded::find(name))
}

/// As `find`, among the commands that last as long as the server.
pub fn find_built_in(name: &[u8]) -> Option<&'static Command> {
    RENAMED.get().map_or_else(|| &*ORIGINAL, |(index, _)| index).find(name)
}

/// As `find`, whatever has been renamed or removed.
pub fn find_original(name: &[u8]) -> Option<&'static Command> {
    ORIGINAL.find(name).or_else(|| loaded::find(name))
}

/// What a recorded name means if it is one command's own name and another's new one.
#[derive(Clone, Copy)]
pub enum Naming {
    /// As in minium's files, where each new name comes with the own one.
    Own,
    /// As in a stream and in Redis's files. Redis records a command as it was typed, unless it
    /// rewrites it into another: that one has its own name, as MULTI, EXEC and SELECT always do.
    New,
}

/// The commands that a name in a stream or a file may stand for, the likelier first.
pub fn find_recorded(name: &[u8], naming: Naming) -> impl Iterator<Item = &'static Command> {
    let found = match (name.strip_prefix(OWN_NAME_MARK), naming) {
        (Some(own), _) => [find_original(own), None],
        _ if aliases().is_none() => [find_original(name), None],
        (None, Naming::Own) => [find_original(name), find(name)],
        (None, Naming::New) => [find(name), find_original(name)],
    };
    found.into_iter().flatten()
}

/// `None` unless a command has been renamed or removed.
#[inline]
pub fn aliases() -> Option<&'static Aliases> {
    RENAMED.get().map(|(_, aliases)| aliases).filter(|aliases| !aliases.0.is_empty())
}

/// Whether clients have some name for a top-level command.
pub fn is_offered(command: &Command) -> bool {
    command.loaded().is_some()
        || RENAMED
            .get()
            .is_none_or(|(index, _)| index.by_name.values().any(|it| it.name == command.name))
}

/// Applies the `rename-command` lines, in order. Call it once, before any client is served.
/// New names are secrets, so an error quotes only the old one.
pub fn rename(renames: &[Rename]) -> Result<(), String> {
    let mut index = ORIGINAL.clone();
    for Rename { from, to } in renames {
        let failure = |cause| format!("rename-command {}: {cause}", from.escape_ascii());
        let (from, to) = (from.to_ascii_lowercase(), to.to_ascii_lowercase());
        match index.by_name.remove(&from) {
            None if FOREIGN.iter().any(|name| name.as_bytes() == from) => {}
            None => return Err(failure("No such command")),
            Some(_) if to.is_empty() => {}
            Some(_) if index.by_name.contains_key(&to) => {
                return Err(failure("Target command name already exists"));
            }
            Some(command) => index.insert(to, command),
        }
    }
    let new_name = |own: &str| {
        let found = index.by_name.iter().find(|(_, command)| command.name == own);
        found.map(|(name, _)| name.clone())
    };
    let is_kept = |own: &str| index.find(own.as_bytes()).is_some_and(|it| it.name == own);
    let changed = built_in().map(|(_, command)| command.name).filter(|own| !is_kept(own));
    let aliases = Aliases(changed.map(|own| (own, new_name(own))).collect());
    RENAMED.set((index, aliases)).map_err(|_| "Commands have already been renamed".into())
}
