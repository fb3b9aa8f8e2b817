//! Tests against stock Redis and Valkey. `docs/testing.md` says where they must be installed. Run
//! them with `cargo test --test interop`.

// These two are public because no one test binary uses all that they offer.
pub mod differential;
#[path = "../support/mod.rs"]
pub mod support;

mod acl;
mod arrays;
mod bitmaps;
mod caching;
mod cluster;
mod command_table;
mod config;
mod debug;
mod field_names;
mod floats;
mod geo;
mod hashes;
mod hyperloglog;
mod keyspace;
mod lists;
mod locales;
mod migration;
mod modules;
mod monitoring;
mod moving;
mod persistence;
mod renaming;
mod replication;
mod scripts;
mod sentinel;
mod sets;
mod slot_migration;
mod sort;
mod sorted_sets;
mod streams;
mod strings;
mod tls;
mod tools;
mod transactions;
mod valkey;
mod valkey_commands;
mod vector_sets;

const FAMILIES: &[&differential::Family] = &[
    &arrays::FAMILY,
    &bitmaps::FAMILY,
    &geo::FAMILY,
    &hashes::FAMILY,
    &hyperloglog::FAMILY,
    &keyspace::FAMILY,
    &lists::FAMILY,
    &sets::FAMILY,
    &sort::FAMILY,
    &sorted_sets::FAMILY,
    &streams::FAMILY,
    &strings::FAMILY,
];

#[test]
fn all_families_mixed_reply_as_redis_does() {
    differential::run(FAMILIES);
}

#[test]
fn listeners_hear_of_every_command_what_they_do_from_redis() {
    differential::run_overheard(FAMILIES);
}
