//! What makes a cache: its policy and its curve, hot and big keys, leases, and the dashboard.

mod dashboard;
mod keys;
mod leases;
mod misses;

use crate::support::{Client, Server};

const OK: &str = "+OK\r\n";

fn connect_as(server: &Server, rules: &str) -> Client {
    let mut client = server.connect();
    client.check(&format!("ACL SETUSER u reset on nopass +@all {rules}"), OK);
    client.check("AUTH u any", OK);
    client
}
