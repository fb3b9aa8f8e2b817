//! Passwords, access rules, TLS, and the other guards.

mod certificates;
mod changes;
mod databases;
mod every_command;
mod files;
mod guards;
mod passwords;
mod rules;
mod sentinel;
mod tls;
mod trust;

use crate::support::{Client, Server, Value};

const OK: &str = "+OK\r\n";
const NO_AUTH: &str = "-NOAUTH Authentication required.\r\n";
const NO_KEY: &str = "-NOPERM No permissions to access a key\r\n";

/// Makes a user with `rules` and the password `pw`, and logs in as them.
#[track_caller]
fn connect_as(server: &Server, name: &str, rules: &str) -> Client {
    server.connect().check(&format!("ACL SETUSER {name} on >pw {rules}"), OK);
    let mut client = server.connect();
    client.check(&format!("AUTH {name} pw"), OK);
    client
}

#[track_caller]
fn assert_error(reply: &Value, pieces: &[&str]) {
    let has_all = || pieces.iter().all(|piece| reply.text().contains(piece));
    assert!(reply.is_error() && has_all(), "expected an error with {pieces:?}, got {reply:?}");
}
