//! Kills the server under transfers between shards, during saves and rewrites too.
//! `MINIUM_SEED` picks other choices, and `MINIUM_KILLS` sets the length of each test.

#[allow(dead_code, reason = "the history checker uses the rest")]
mod power;

use crate::support::data::run;
use crate::support::{Client, Launch, Server, Value, encode, number_from_environment};
use std::time::Duration;

const ACCOUNTS: u32 = 16;
const WRITERS: usize = 3;
const TRANSFER: &str = "redis.call('decrby', KEYS[1], 7) redis.call('incrby', KEYS[2], 7) \
    return redis.call('incr', KEYS[3])";

/// Returns how many transfers were acknowledged. Each also adds one to the writer's own counter.
fn transfer_until_killed(mut client: Client, writer: usize, mut random: fastrand::Rng) -> i64 {
    let counter = &format!("counter:{writer}");
    let transfer = || {
        let [from, to] = &[(); 2].map(|()| format!("account:{}", random.u32(..ACCOUNTS)));
        let commands: &[&[&str]] = if random.bool() {
            &[&["EVAL", TRANSFER, "3", from, to, counter]]
        } else {
            &[
                &["MULTI"],
                &["DECRBY", from, "7"],
                &["INCRBY", to, "7"],
                &["INCR", counter],
                &["EXEC"],
            ]
        };
        client
            .try_send_raw(Vec::from_iter(commands.iter().flat_map(|words| encode(words))))
            .ok()?;
        commands.iter().try_for_each(|_| client.try_read().ok().map(|it| assert!(!it.is_error())))
    };
    std::iter::from_fn(transfer).count() as i64
}

fn read_all(server: &Server, prefix: &str, count: usize) -> Vec<i64> {
    let keys = Vec::from_iter((0..count).map(|n| format!("{prefix}:{n}"))).join(" ");
    let number = |value: &Value| if value.is_null() { 0 } else { value.text().parse().unwrap() };
    server.connect().call(&format!("MGET {keys}")).items().iter().map(number).collect()
}

/// `after_kill` may take away what the crash would have lost. `keeps_all` says that nothing that
/// was acknowledged may be.
fn kill_repeatedly(launch: Launch, chores: &[&str], keeps_all: bool, after_kill: impl Fn(&Server)) {
    let seed = crate::support::seed();
    let mut random = fastrand::Rng::with_seed(seed);
    let mut server = launch.flags(&["--save", ""]).start();
    let client = &mut server.connect();
    for batch in 0..10 {
        let pairs = Vec::from_iter((0..500).map(|n| format!("filler:{batch}:{n} {n}")));
        run(client, &format!("MSET {}", pairs.join(" ")));
    }
    run(client, "SAVE");
    for kill in 0..number_from_environment("MINIUM_KILLS").unwrap_or(8) {
        let before = read_all(&server, "counter", WRITERS);
        let acknowledged = std::thread::scope(|scope| {
            let writers: [_; WRITERS] = std::array::from_fn(|writer| {
                let (client, random) = (server.connect(), random.fork());
                scope.spawn(move || transfer_until_killed(client, writer, random))
            });
            for _ in 0..random.u32(1..4) {
                server.connect().call(random.choice(chores).expect("a chore"));
                std::thread::sleep(Duration::from_micros(random.u64(..40_000)));
            }
            server.crash();
            writers.map(|writer| writer.join().unwrap())
        });
        after_kill(&server);
        server.crash_and_restart();
        let context = format!("MINIUM_SEED={seed}, kill {kill}");
        let balances = read_all(&server, "account", ACCOUNTS as usize);
        assert_eq!(balances.iter().sum::<i64>(), 0, "{context}: a transfer was torn");
        assert_eq!(server.connect().call("KEYS filler:*").items().len(), 5000, "{context}");
        for (writer, after) in read_all(&server, "counter", WRITERS).into_iter().enumerate() {
            let least = if keeps_all { acknowledged[writer] } else { 0 };
            let kept = after - before[writer];
            assert!(
                (least..=acknowledged[writer] + 1).contains(&kept),
                "{context}: {kept} of {least}"
            );
        }
    }
    assert!(read_all(&server, "counter", WRITERS).iter().any(|&count| count > 0));
}

const CHORES: &[&str] = &["PING", "BGSAVE", "BGREWRITEAOF", "BGREWRITEAOF", "SAVE"];

#[test]
fn a_snapshot_never_holds_half_a_transfer() {
    kill_repeatedly(Launch::minium(4), &["BGSAVE", "BGSAVE", "SAVE"], false, |_| {});
}

#[test]
fn a_killed_process_loses_no_acknowledged_write() {
    kill_repeatedly(Launch::minium(4).flags(&["--appendonly", "yes"]), CHORES, true, |_| {});
}

#[test]
fn with_always_a_power_cut_loses_none_either() {
    cut_power_repeatedly("auto");
}

#[test]
fn nor_does_it_without_io_uring() {
    cut_power_repeatedly("epoll");
}

fn cut_power_repeatedly(driver: &str) {
    let disk = power::SimulatedDisk::new();
    let launch = Launch::minium(4).flags(&["--appendonly", "yes", "--appendfsync", "always"]);
    let launch = disk.under(launch.flags(&["--io-driver", driver]));
    kill_repeatedly(launch, CHORES, true, |server| disk.cut_power(server));
}
