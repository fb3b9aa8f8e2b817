//! minium as a sentinel. The protocol under faults is tested by the simulation in `crates/sentinel`.

mod commands;
mod failover;
mod file;

use crate::support::Server;

const OK: &str = "+OK\r\n";

fn read_file(sentinel: &Server) -> String {
    std::fs::read_to_string(sentinel.dir().join("test.conf")).unwrap()
}
