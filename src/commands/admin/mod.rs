//! The commands about the server itself.

mod command_logs;
mod config;
mod debug;
mod hot_keys;
mod info;
mod latency;
mod lolwut;
mod memory;
mod modules;

pub use debug::digest_of_value;
pub use info::info_text;

use super::keys;
use crate::engine::Client;
use crate::engine::prelude::*;
use crate::persistence::{saving, shutdown};
use std::time::SystemTime;

pub const COMMANDS: &[&[Command]] = &[
    OWN,
    keys::ON_DATABASES,
    config::COMMANDS,
    debug::COMMANDS,
    hot_keys::COMMANDS,
    info::COMMANDS,
    saving::COMMANDS,
    shutdown::COMMANDS,
    latency::COMMANDS,
    lolwut::COMMANDS,
    command_logs::COMMANDS,
    memory::COMMANDS,
    modules::COMMANDS,
];

const OWN: &[Command] = &[Command::on_client("time", 1, "loading stale fast", time)
    .tips("nondeterministic_output")
    .with(&[Property::FrozenInScript])
    .about("2.6.0", "Reads the server's clock.")];

fn time(_: &mut Client<'_>, _: &Args<'_>, reply: &mut Reply) -> Outcome {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    reply.array(2);
    reply.bulk_integer(now.as_secs());
    reply.bulk_integer(now.subsec_micros());
    Ok(())
}
