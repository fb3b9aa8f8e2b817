//! No message, and no `nodes.conf`, stops a cluster node or leaves it with a file that it cannot read.

#![no_main]

use minium_base::config::Config;
use minium_cluster::wire::{self, Message};
use minium_cluster::{Action, Arrival, Cluster};
use std::sync::{Arc, LazyLock};

static CONFIG: LazyLock<Arc<Config>> = LazyLock::new(Arc::default);

/// The input is a file, a zero, and a message.
fn run(input: &[u8]) -> Option<()> {
    let (file, bytes) = input.split_at(input.iter().position(|&byte| byte == 0)?);
    let mut cluster = Cluster::new(Arc::clone(&CONFIG), 1 << 40, 1);
    cluster.read_file(&String::from_utf8_lossy(file)).ok()?;
    let len = wire::length(&bytes[1..], 1 << 20).ok()??;
    let message = Message::decode(bytes[1..].get(..len)?).ok()?;
    for link in [1, 99] {
        cluster.tick();
        cluster.connected(1);
        cluster.receive(&Arrival { link, peer_host: "peer", own_host: "own" }, message.clone());
    }
    cluster.tick();
    cluster.slot_map();
    for action in &cluster.actions {
        if let Action::Send(_, message) = action {
            message.encode(None);
        }
    }
    Cluster::new(Arc::clone(&CONFIG), 1 << 40, 1).read_file(&cluster.to_file()).unwrap();
    Some(())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    _ = run(input);
});
