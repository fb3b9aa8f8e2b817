//! Lookup by name: the names that clients use, which `rename-command` may change, and the commands'
//! own, which rules and the server's own records use.

use super::{Command, all};
use crate::config::Rename;
use hashbrown::HashMap;
use smallvec::SmallVec;
use std::sync::{LazyLock, OnceLock};

/// Commands of Redis that this server lacks. Settings written for Redis can still name them.
pub const FOREIGN: &[&str] = &["sentinel"];

#[derive(Clone, Default)]
struct Index {
    by_name: HashMap<Vec<u8>, &'static Command>,
    longest: usize,
}

static ORIGINAL: LazyLock<Index> = LazyLock::new(|| {
    let mut index = Index::default();
    all().for_each(|(_, command)| index.insert(command.name.into(), command));
    index
});
static RENAMED: OnceLock<Index> = OnceLock::new();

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
    RENAMED.get().unwrap_or_else(|| &ORIGINAL).find(name)
}

/// As `find`, whatever has been renamed or removed.
pub fn find_original(name: &[u8]) -> Option<&'static Command> {
    ORIGINAL.find(name)
}

/// Whether clients have some name for a top-level command.
pub fn is_offered(command: &Command) -> bool {
    RENAMED.get().is_none_or(|index| index.by_name.values().any(|it| it.name == command.name))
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
    RENAMED.set(index).map_err(|_| "Commands have already been renamed".into())
}
