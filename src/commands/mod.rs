//! Every command: a module for each family, with table entries beside their handlers.
//!
//! A handler is plain synchronous code that neither knows nor cares how many shards there are. It
//! parses, looks up, acts and replies, and all that can fail comes before its first write.

pub mod acl;
pub mod bloom;
pub mod multi_pop;
pub mod picks;
pub mod scan;
pub mod transactions;

mod admin;
mod bitmaps;
mod connection;
mod geo;
mod hashes;
mod hyperloglog;
pub mod introspection;
mod keys;
mod lists;
mod pubsub;
pub mod scripts;
mod sets;
pub mod sort;
mod sorted_sets;
mod streams;
mod strings;

use crate::engine::Command;
use crate::{cluster, replication};
pub use admin::info_text;
use minium_types::module::{self, ModuleType};
use std::sync::LazyLock;

/// A family's tables, under the name of its group in COMMAND DOCS.
type Family = (&'static str, &'static [&'static [Command]]);

/// A family that brings its own data types.
pub struct Module {
    group: &'static str,
    commands: &'static [&'static [Command]],
    types: &'static [&'static ModuleType],
}

const MODULES: &[Module] = &[bloom::MODULE];

const BUILT_IN: &[Family] = &[
    ("string", strings::COMMANDS),
    ("generic", keys::COMMANDS),
    ("generic", sort::COMMANDS),
    ("generic", &[replication::commands::waiting::COMMANDS]),
    ("list", lists::COMMANDS),
    ("hash", hashes::COMMANDS),
    ("set", sets::COMMANDS),
    ("sorted-set", sorted_sets::COMMANDS),
    ("stream", streams::COMMANDS),
    ("bitmap", bitmaps::COMMANDS),
    ("geo", geo::COMMANDS),
    ("hyperloglog", hyperloglog::COMMANDS),
    ("pubsub", pubsub::COMMANDS),
    ("transactions", transactions::COMMANDS),
    ("connection", connection::COMMANDS),
    ("server", admin::COMMANDS),
    ("server", acl::COMMANDS),
    ("server", replication::commands::COMMANDS),
    ("server", introspection::COMMANDS),
    ("server", &[connection::MONITOR]),
    ("server", &[keys::RESTORE_ASKING]),
    ("cluster", cluster::commands::COMMANDS),
    ("scripting", scripts::COMMANDS),
];

pub static FAMILIES: LazyLock<Vec<Family>> = LazyLock::new(|| {
    let added = MODULES.iter().map(|module| (module.group, module.commands));
    BUILT_IN.iter().copied().chain(added).collect()
});

/// It must come before any stored value is read.
pub fn register_types() {
    module::register(MODULES.iter().flat_map(|module| module.types).copied());
}
