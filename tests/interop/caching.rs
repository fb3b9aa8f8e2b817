//! HOTKEYS and INFO keysizes beside Redis, and the recipes through stock redis-py.

use crate::differential::seed;
use crate::support::{Peer, Server, Value, at_1_and_4_shards};
use std::process::Command;

/// Drops the figures of HOTKEYS GET that are times.
fn without_times(mut reply: Value) -> Value {
    if let Some([Value::Map(report)]) = reply.items_mut().map(Vec::as_mut_slice) {
        for pair in report.chunks_mut(2) {
            if pair[0].text().ends_with("-us") || pair[0].text().ends_with("-ms") {
                pair[1] = Value::Integer(0);
            }
        }
    }
    reply
}

#[test]
fn hotkeys_answers_as_redis_does() {
    const STARTS: &str = ",METRICS 1,COUNT 1 CPU,METRICS 3 CPU NET CPU,METRICS x CPU,METRICS 2 CPU,\
        METRICS 2 CPU cpu,METRICS 2 NET NET,METRICS 1 x,METRICS 2 x CPU,METRICS 1 NET COUNT 2,\
        METRICS 2 NET CPU,METRICS 1 CPU COUNT 0,METRICS 1 CPU COUNT 65,METRICS 1 CPU COUNT,\
        METRICS 1 CPU DURATION 0,METRICS 1 NET DURATION 1000 SAMPLE 1,METRICS 1 CPU SAMPLE 0,\
        METRICS 1 CPU SLOTS 1 1,METRICS 1 CPU x y";
    const REST: &str = "SET a 12345,GET a,GET missing,PING,SADD set x,SUNION set sets,\
        HOTKEYS GET,HOTKEYS RESET,HOTKEYS STOP,HOTKEYS STOP,GET a,HOTKEYS GET,HOTKEYS RESET";
    let servers = [Server::with_shards(4), Peer::Redis8.start()];
    let mut clients = servers.each_ref().map(Server::connect_resp3);
    for start in STARTS.split(',').map(|options| format!("HOTKEYS START {options}")) {
        // Redis's total is that of the keys' shares, so each command's bytes divide evenly here.
        for line in [&*start, &*start].into_iter().chain(REST.split(',')) {
            let [ours, theirs] = clients.each_mut().map(|client| without_times(client.call(line)));
            assert_eq!(ours, theirs, "{line} after {start}");
        }
    }
}

#[test]
fn key_sizes_are_those_that_redis_counts() {
    let servers = [Server::with_shards(4), Peer::Redis8.start()];
    let (mut clients, mut random) =
        (servers.each_ref().map(Server::connect), fastrand::Rng::with_seed(seed()));
    for _ in 0..300 {
        let (key, len) = (random.u8(..40), 1 + (random.usize(..3000) >> random.u8(..12)));
        let pairs = String::from_iter((0..len).map(|number| format!(" {number} {number}")));
        let line = match random.u8(..9) {
            0 => format!("SETRANGE {key} {} v", len * len),
            1 => format!("SET {key} \"\""),
            2 => format!("DEL {key}"),
            3 => format!("SELECT {}", key % 2),
            4 => format!("XADD {key} 1 a b"),
            kind => {
                format!("{} {key}{pairs}", ["RPUSH", "SADD", "ZADD", "HSET"][kind as usize - 5])
            }
        };
        let [ours, theirs] = clients.each_mut().map(|it| it.pipeline(&[&*line, "INFO keysizes"]));
        assert_eq!(ours, theirs, "MINIUM_SEED={}", seed());
    }
}

#[test]
fn every_recipe_runs_as_it_is_printed() {
    let blocks = include_str!("../../docs/recipes.md").split("```python\n").skip(1);
    let blocks = Vec::from_iter(blocks.map(|rest| rest.split_once("```").expect("its end").0));
    let (opening, recipes) = blocks.split_first().expect("the imports");
    assert!(recipes.len() >= 6 && recipes.iter().all(|recipe| recipe.contains("assert ")));
    at_1_and_4_shards(|server| {
        let mut python = Command::new("python3");
        python.env("REDIS_URL", format!("redis://127.0.0.1:{}", server.port()));
        let output =
            python.args(["-c", &[*opening, &*recipes.concat()].concat()]).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    });
}
