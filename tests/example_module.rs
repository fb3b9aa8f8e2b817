//! The module of `docs/modules.md`, which needs libclang to build, and so runs only by name:
//! `cargo test --test example_module`.

#[allow(dead_code, unused_imports, reason = "the other tests use the rest")]
mod support;

use std::process::Command;
use support::Server;

#[test]
fn the_example_builds_loads_and_keeps_its_counts() {
    let manifest = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/counter-module/Cargo.toml");
    let target = concat!(env!("CARGO_TARGET_TMPDIR"), "/counter-module");
    let arguments =
        ["build", "--quiet", "--locked", "--manifest-path", manifest, "--target-dir", target];
    assert!(Command::new(env!("CARGO")).args(arguments).status().unwrap().success());
    let path = format!("{target}/debug/libcounter_module.so");
    for (shards, safe) in [(1, ""), (4, ""), (4, "counter")] {
        let mut server =
            Server::with_flags(shards, &["--loadmodule", &path, "--shard-safe-modules", safe]);
        server.connect().check("COUNTER.TAKE seats 2", ":1\r\n");
        server.connect().check("SAVE", "+OK\r\n");
        server.crash_and_restart();
        let mut client = server.connect();
        client.check("COUNTER.TAKE seats 2", ":2\r\n");
        client.check("COUNTER.TAKE seats 2", "-ERR the counter is at its ceiling\r\n");
    }
}
