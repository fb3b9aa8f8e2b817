//! minium as a sentinel, beside stock ones and over stock servers.

use crate::support::sentinels::{Deployment, primary_port, start_servers, watching};
use crate::support::{Launch, Peer, Server, Value, eventually, reserve_port};

fn stock(peer: Peer) -> Launch {
    peer.launch().flags(&["--sentinel"])
}

#[test]
fn a_mixed_group_fails_over_mixed_servers_whoever_leads() {
    let servers = [Peer::Redis8.launch(), Launch::minium(2), Peer::Redis8.launch()];
    let sentinels = vec![Launch::sentinel(), stock(Peer::Redis8), stock(Peer::Valkey)];
    let mut group = Deployment::start(servers, sentinels, 1000, "");
    // With a quorum that it cannot reach, a sentinel still agrees and votes, but never stands.
    for leader in [0, 1] {
        for (index, sentinel) in group.sentinels.iter().enumerate() {
            let quorum = if index == leader { 3 } else { 4 };
            sentinel.connect().check(&format!("SENTINEL SET main quorum {quorum}"), "+OK\r\n");
        }
        group.crash_primary();
        assert!(group.sentinels[leader].log().contains("+elected-leader"));
    }
}

#[test]
fn a_requested_failover_of_stock_servers_loses_nothing() {
    std::thread::scope(|scope| {
        for peer in [Peer::Redis7, Peer::Redis8, Peer::Valkey] {
            let sentinels = vec![Launch::sentinel(), stock(peer)];
            let start =
                move || Deployment::start([peer.launch(), peer.launch()], sentinels, 600_000, "");
            scope.spawn(|| start().assert_requests_lose_nothing(0, 2));
        }
    });
}

#[test]
fn each_reads_the_file_that_the_other_wrote() {
    let servers = start_servers([Launch::minium(1), Launch::minium(1)]);
    let config = watching(servers[0].port(), 1, 600_000)
        + "sentinel auth-user main default\nsentinel auth-pass main pw\n\
           sentinel master-reboot-down-after-period main 9000\nsentinel announce-port 9\n";
    for peer in Peer::CURRENT {
        let mut sentinel = stock(peer).config(&config).start_bare();
        let id = sentinel.connect().call("SENTINEL MYID");
        eventually("it knows the replica", || {
            sentinel.connect().info("master0").contains("slaves=1")
        });
        sentinel.connect().check("SENTINEL FLUSHCONFIG", "+OK\r\n");
        for program in [env!("CARGO_BIN_EXE_minium"), &peer.program()] {
            sentinel.switch_to(program, &[]);
            sentinel.crash_and_respawn();
            eventually("it listens", || sentinel.try_connect().is_ok());
            let mut client = sentinel.connect();
            assert_eq!(client.call("SENTINEL MYID"), id);
            assert_eq!(primary_port(&sentinel), servers[0].port());
            assert_eq!(client.call("SENTINEL CONFIG GET announce-port").texts()[1], "9");
            client.check("SENTINEL SET main parallel-syncs 2", "+OK\r\n");
        }
    }
}

/// The reply, less the figures that depend on time.
fn ask(sentinel: &Server, line: &str, is_resp3: bool) -> Value {
    fn blank_times(reply: &mut Value) {
        let Some(items) = reply.items_mut() else { return };
        for index in 0..items.len() {
            let is = |name| items[index] == Value::bulk(name);
            let times = ["last-ping-sent", "last-ok-ping-reply", "last-ping-reply", "info-refresh"];
            let others = ["role-reported-time", "link-pending-commands", "slave-repl-offset", "id"];
            if times.into_iter().chain(others).chain(["version"]).any(is) {
                items[index + 1] = Value::Integer(0);
            }
            blank_times(&mut items[index]);
        }
    }
    let mut reply = if is_resp3 { sentinel.connect_resp3() } else { sentinel.connect() }.call(line);
    blank_times(&mut reply);
    reply
}

#[test]
fn replies_are_those_of_a_stock_sentinel() {
    let (servers, (_reservation, idle)) =
        (start_servers([1, 1].map(Launch::minium)), reserve_port());
    let (port, id) = (servers[0].port(), "c".repeat(40));
    // Under its own name for PUBLISH, neither is heard, so they do not meet.
    let config = watching(port, 2, 600_000) + "sentinel rename-command main PUBLISH unheard\n";
    let pair = [Launch::sentinel(), stock(Peer::Redis8)].map(|it| it.config(&config).start_bare());
    let [replicas, others] = ["REPLICAS main", "SENTINELS main"].map(|it| format!("SENTINEL {it}"));
    for sentinel in &pair {
        eventually("it knows the replica", || {
            let known = sentinel.connect().call(&replicas);
            known.items().iter().any(|it| {
                [("master-link-status", "ok"), ("flags", "slave")]
                    .iter()
                    .all(|(name, value)| it.field(name).text() == *value)
            })
        });
    }
    let subcommands = format!(
        "MASTERS; MASTER main; MASTER none; MASTER; SLAVES main; REPLICAS none; DEBUG; DEBUG x 1
        DEBUG ping-period; DEBUG ping-period 0; CKQUORUM main; CKQUORUM none; PENDING-SCRIPTS; WHAT
        GET-MASTER-ADDR-BY-NAME main; GET-MASTER-ADDR-BY-NAME none; INFO-CACHE none; FAILOVER none
        IS-MASTER-DOWN-BY-ADDR 127.0.0.1 {port} 3 *; IS-MASTER-DOWN-BY-ADDR 127.0.0.1 {port} 3 {id}
        IS-MASTER-DOWN-BY-ADDR 127.0.0.1 {port} 2 other; IS-MASTER-DOWN-BY-ADDR 127.0.0.1 1 9 {id}
        IS-MASTER-DOWN-BY-ADDR 127.0.0.1 x 1 *; MONITOR main 127.0.0.1 {idle} 1
        MONITOR b 127.0.0.1 {idle} 0; MONITOR b 127.0.0.1 {idle} x; MONITOR b 127.0.0.1 x 1
        MONITOR b 127.0.0.1 70000 1; MONITOR b localhost {idle} 1; MONITOR b 127.0.0.1 {idle} 1
        RESET b*; REMOVE b; REMOVE b; SET main quorum 0; SET main what 1; SET none quorum 1
        SET main quorum 1 parallel-syncs; SET main client-reconfig-script /bin/sh
        SET main quorum 1; CKQUORUM main
        CONFIG GET *; CONFIG GET loglevel *names; CONFIG SET what 1; CONFIG SET loglevel loud
        CONFIG SET announce-port 1 announce-port 2; CONFIG SET announce-port 1 announce-ip
        CONFIG SET announce-port; CONFIG WHAT 1; SIMULATE-FAILURE help; SIMULATE-FAILURE what"
    );
    let subcommands = subcommands.split([';', '\n']).map(|it| format!("SENTINEL {}", it.trim()));
    let plain = [
        "ROLE",
        "HELLO",
        "PUBLISH a b",
        "PUBLISH __sentinel__:hello x",
        "GET k",
        &replicas,
        &others,
    ];
    let lines = Vec::from_iter(plain.map(String::from).into_iter().chain(subcommands));
    let mut differences = Vec::new();
    for (line, is_resp3) in lines.iter().flat_map(|line| [(line, false), (line, true)]) {
        let [ours, theirs] = pair.each_ref().map(|sentinel| ask(sentinel, line, is_resp3));
        differences.extend((ours != theirs).then(|| format!("{line}\n  {ours:?}\n  {theirs:?}")));
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
