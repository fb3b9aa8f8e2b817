//! Numbers for the commands, by which access rules know them.

use super::flags::COMMAND_FLAGS;
use super::{Command, built_in};
use crate::acl::{Catalogue, Entry};
use hashbrown::HashMap;
use std::sync::{LazyLock, Mutex};

/// Commands of Redis that this server lacks. Settings written for Redis can still name them.
pub const FOREIGN: &[&str] = &["sentinel"];

fn numbered() -> impl Iterator<Item = &'static Command> {
    built_in().flat_map(|(_, command)| std::iter::once(command).chain(command.subcommands))
}

static CATALOGUE: LazyLock<Mutex<&Catalogue>> = LazyLock::new(|| {
    let entry = |command: &Command| Entry { name: command.name, categories: command.flags };
    let category = |(bit, flag): (usize, &&'static str)| Some((flag.strip_prefix('@')?, 1 << bit));
    Mutex::new(Box::leak(Box::new(Catalogue {
        commands: numbered().map(entry).collect(),
        categories: COMMAND_FLAGS.0.iter().enumerate().filter_map(category).collect(),
        foreign: FOREIGN,
        is_open: false,
    })))
});

pub fn catalogue() -> &'static Catalogue {
    *CATALOGUE.lock().unwrap()
}

/// No number may change its meaning, since connections take up new rules only some time later.
pub fn set_catalogue(catalogue: Catalogue) {
    *CATALOGUE.lock().unwrap() = Box::leak(Box::new(catalogue));
}

impl Command {
    /// Its index in the catalogue.
    pub fn number(&self) -> usize {
        static BY_NAME: LazyLock<HashMap<&str, usize>> =
            LazyLock::new(|| numbered().map(|command| command.name).zip(0..).collect());
        self.loaded().map_or_else(|| BY_NAME[self.name], |loaded| loaded.number)
    }
}
