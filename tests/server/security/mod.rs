//! Passwords, access rules, TLS, and the other guards.

mod guards;

use crate::support::Value;

const OK: &str = "+OK\r\n";

#[track_caller]
fn assert_error(reply: &Value, pieces: &[&str]) {
    let has_all = || pieces.iter().all(|piece| reply.text().contains(piece));
    assert!(reply.is_error() && has_all(), "expected an error with {pieces:?}, got {reply:?}");
}
