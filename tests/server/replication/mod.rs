//! minium as the primary and as the replica of another.

mod handover;
mod reloading;
mod snapshot_channel;
mod streaming;
mod syncing;
mod waiting;

use crate::support::replicas::{catch_up, wait_for_link};
use crate::support::{Launch, Server};

const OK: &str = "+OK\r\n";
const READ_ONLY: &str = "-READONLY You can't write against a read only replica.\r\n";

fn replica_of(primary: &Server, shards: usize) -> Server {
    let replica = Launch::minium(shards).replica_of(primary.port()).start();
    wait_for_link(&mut replica.connect());
    catch_up(primary, &replica);
    replica
}

fn pair(primary_shards: usize, replica_shards: usize) -> (Server, Server) {
    let primary = Launch::minium(primary_shards).prompt().start();
    let replica = replica_of(&primary, replica_shards);
    (primary, replica)
}

/// How many full and partial syncs a primary has given.
fn syncs(primary: &Server) -> [u32; 2] {
    ["sync_full", "sync_partial_ok"].map(|field| primary.connect().info(field).parse().unwrap())
}
