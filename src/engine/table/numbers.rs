//! Numbers for the commands, by which access rules know them.

use super::flags::COMMAND_FLAGS;
use super::{Command, names, with_subcommands};
use crate::acl::{Catalogue, Entry};
use hashbrown::HashMap;
use std::sync::LazyLock;

pub fn catalogue() -> &'static Catalogue {
    static CATALOGUE: LazyLock<Catalogue> = LazyLock::new(|| {
        let entry = |command: &Command| Entry { name: command.name, categories: command.flags };
        let category =
            |(bit, flag): (usize, &&'static str)| Some((flag.strip_prefix('@')?, 1 << bit));
        Catalogue {
            commands: with_subcommands().map(entry).collect(),
            categories: COMMAND_FLAGS.0.iter().enumerate().filter_map(category).collect(),
            foreign: names::FOREIGN,
        }
    });
    &CATALOGUE
}

impl Command {
    /// Its index in the catalogue.
    pub fn number(&self) -> usize {
        static BY_NAME: LazyLock<HashMap<&str, usize>> =
            LazyLock::new(|| with_subcommands().map(|command| command.name).zip(0..).collect());
        BY_NAME[self.name]
    }
}
