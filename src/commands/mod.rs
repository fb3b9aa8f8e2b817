//! Every command: a module for each family, with table entries beside their handlers.
//!
//! A handler is plain synchronous code that neither knows nor cares how many shards there are. It
//! parses, looks up, acts and replies, and all that can fail comes before its first write.

mod multi_pop;
mod picks;
mod scan;

mod acl;
mod admin;
mod arrays;
mod bitmaps;
pub mod bloom;
mod connection;
mod geo;
mod hashes;
mod hyperloglog;
mod introspection;
mod json;
mod keys;
mod lists;
mod pubsub;
mod scripts;
mod sets;
mod sketches;
mod sort;
mod sorted_sets;
mod streams;
mod strings;
mod transactions;
mod vector_sets;

use crate::engine::table::{self, Command, Family, Property};
use crate::{cluster, replication, sentinel};
pub use admin::{digest_of_value, info_text};
use minium_types::module::{self, ModuleType};
pub use scripts::keep_script;

/// A family that brings its own data types.
pub struct Module {
    group: &'static str,
    commands: &'static [&'static [Command]],
    types: &'static [&'static ModuleType],
}

const MODULES: &[Module] = &[
    bloom::MODULE,
    json::MODULE,
    sketches::CUCKOO,
    sketches::COUNT_MIN,
    sketches::TOP_K,
    sketches::T_DIGEST,
    vector_sets::MODULE,
];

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
    ("array", arrays::COMMANDS),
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
    ("cluster", &[keys::CLUSTER_SCAN]),
    ("scripting", scripts::COMMANDS),
];

/// Gives the engine its command table, and registers the modules' types. Call it before any command
/// is looked up or any stored value is read. Later calls do nothing.
pub fn install() {
    let added = MODULES.iter().map(|module| (module.group, module.commands));
    table::install(BUILT_IN.iter().copied().chain(added));
    module::register(MODULES.iter().flat_map(|module| module.types).copied());
}

/// In place of `install`, for a sentinel: its own commands, and those that it shares with a server.
pub fn install_for_sentinel() {
    let trimmed = |command: &Command| {
        let kept = command.subcommands.iter().filter(|it| !it.has(Property::NotOnSentinel));
        command.subcommands(Vec::from_iter(kept.copied()).leak())
    };
    let shared = BUILT_IN.iter().map(|&(group, tables)| -> Family {
        let kept = tables.iter().copied().flatten().filter(|it| it.has(Property::OnSentinel));
        (group, vec![&*Vec::from_iter(kept.map(trimmed)).leak()].leak())
    });
    table::install(shared.chain([("sentinel", sentinel::COMMANDS)]));
}
