//! What the black-box tests share: a server process, a blocking client and parsed replies.

pub mod chains;
mod client;
pub mod cluster;
pub mod data;
mod http;
pub mod modules;
mod peer;
pub mod replicas;
pub mod sentinels;
mod server;
pub mod slot_moves;
mod value;

use std::time::{Duration, Instant};

pub use client::{Client, encode};
pub use http::{http_get, http_request};
pub use peer::Peer;
pub use server::{Launch, Server, reserve_port};
pub use value::{Bytes, Value};

/// How long a test waits for something that should be prompt. It only ends a test that hangs.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Runs `test` against a new server with one shard, and then against one with four.
pub fn at_1_and_4_shards(test: impl Fn(&Server)) {
    for shards in [1, 4] {
        test(&Server::with_shards(shards));
    }
}

/// Runs `test` against a new server on each I/O driver. Where the host forbids io_uring, asking
/// for it by name must instead stop start-up with an error that says so.
pub fn on_both_drivers(launch: impl Fn() -> Launch, test: impl Fn(&Server)) {
    test(&launch().flags(&["--io-driver", "epoll"]).start());
    let on_io_uring = launch().flags(&["--io-driver", "io_uring"]);
    if host_allows_io_uring() {
        test(&on_io_uring.start());
    } else {
        let log = on_io_uring.refusal();
        assert!(log.contains("io_uring"), "{log}");
    }
}

/// Whether this host can make the kind of ring that the server needs.
pub fn host_allows_io_uring() -> bool {
    // On a thread of its own, because closing a ring interrupts its maker's next system call.
    let probe = std::thread::spawn(|| {
        let ring: std::io::Result<io_uring::IoUring> =
            io_uring::IoUring::builder().setup_single_issuer().setup_defer_taskrun().build(2);
        ring.is_ok()
    });
    probe.join().expect("the probe does not panic")
}

/// Polls until `condition` holds, and fails the test, naming `what`, if it never does.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn number_from_environment(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// Every run tries the same cases, unless `MINIUM_SEED` asks for others.
pub fn seed() -> u64 {
    number_from_environment("MINIUM_SEED").unwrap_or(1)
}
