//! Directives and options about the process: its log, its OOM score, its socket, and stopping it.

use crate::support::cluster::form;
use crate::support::data::run;
use crate::support::replicas::catch_up;
use crate::support::{Launch, Server, eventually, reserve_port};
use std::os::unix::fs::MetadataExt;

#[test]
fn the_oom_score_follows_the_settings_and_the_role() {
    let read = |pid: u32| -> i32 {
        std::fs::read_to_string(format!("/proc/{pid}/oom_score_adj"))
            .unwrap()
            .trim()
            .parse()
            .unwrap()
    };
    let (own, (_held, port)) = (read(std::process::id()), reserve_port());
    let server =
        Launch::minium(2).config("oom-score-adj yes\noom-score-adj-values 10 20 30").start();
    let client = &mut server.connect();
    for (line, expected) in [
        ("PING", own + 10),
        (&format!("REPLICAOF 127.0.0.1 {port}"), own + 20),
        ("CONFIG SET oom-score-adj absolute", 20),
        ("CONFIG SET oom-score-adj no", own),
    ] {
        run(client, line);
        assert_eq!(read(server.pid()), expected.min(1000), "{line}");
    }
}

#[test]
fn the_log_has_three_formats_and_a_clients_text_stays_text() {
    let server =
        Server::with_flags(1, &["--log-format", "json", "--log-timestamp-format", "iso8601"]);
    let client = &mut server.connect();
    let (_held, port) = reserve_port();
    run(client, &format!("REPLICAOF 127.0.0.1 {port}"));
    client.call_args(&["EVAL", "redis.log(redis.LOG_NOTICE, ARGV[1])", "0", r#"odd "text\"#]);
    let line = server.log().lines().find(|line| line.contains("odd")).unwrap().to_owned();
    let script = "local it = cjson.decode(ARGV[1]) return {it.message, it.level, it.timestamp}";
    let fields = client.call_args(&["EVAL", script, "0", &line]);
    assert_eq!(fields.texts()[..2], [r#"odd "text\"#, "notice"]);
    let shape = fields.texts()[2].replace(|it: char| it.is_ascii_digit(), "0").replace('+', "-");
    assert_eq!(shape, "0000-00-00T00:00:00.000-00:00");

    run(client, "CONFIG SET log-format logfmt log-timestamp-format milliseconds");
    run(client, "REPLICAOF NO ONE");
    let opening = format!("pid={} role=replica timestamp=\"1", server.pid());
    let is_wanted = |line: &str| {
        line.starts_with(&opening) && line.ends_with("level=notice message=\"Becoming a primary\"")
    };
    assert!(server.log().lines().any(is_wanted), "{}", server.log());
}

#[test]
fn the_unix_socket_gets_its_group_or_the_server_does_not_start() {
    let launch =
        |group| Launch::minium(1).flags(&["--unixsocket", "socket", "--unixsocketgroup", group]);
    assert!(launch("no-such-group").refusal().contains("unixsocketgroup: no such group"));
    // Root may choose any group, and others only their own.
    let own = rustix::process::getgid().as_raw();
    let groups = std::fs::read_to_string("/etc/group").unwrap();
    let mut groups = groups.lines().map(|line| Vec::from_iter(line.split(':')));
    let group = groups.find(|it| (it[2] == own.to_string()) != (own == 0)).unwrap();
    let server = launch(group[0]).start();
    assert_eq!(server.dir().join("socket").metadata().unwrap().gid().to_string(), group[2]);
}

#[test]
fn under_an_lrm_policy_only_writes_count_as_use() {
    let server = Server::with_flags(4, &["--maxmemory-policy", "allkeys-lrm"]);
    let client = &mut server.connect();
    run(client, "SET k 1");
    let payload = client.call("DUMP k");
    client.call_args(&[
        &b"RESTORE"[..],
        b"k",
        b"0",
        payload.bytes(),
        b"REPLACE",
        b"IDLETIME",
        b"900",
    ]);
    run(client, "GET k");
    assert!(client.call("OBJECT IDLETIME k").integer() >= 900);
    run(client, "INCR k");
    assert!(client.call("OBJECT IDLETIME k").integer() < 900);
}

#[test]
fn a_background_save_can_be_called_off() {
    let server = Server::with_shards(4);
    let client = &mut server.connect();
    assert!(client.call("BGSAVE CANCEL").is_error());
    let replies = client.pipeline(&["MULTI", "BGSAVE", "BGSAVE CANCEL", "EXEC"]);
    assert_eq!(replies[3].texts()[1], "Scheduled background saving cancelled");
    client.call_args(&["EVAL", "for n = 1, 20000 do redis.call('SET', n, n) end", "0"]);
    eventually("one is caught under way", || {
        _ = std::fs::remove_file(server.dir().join("dump.rdb"));
        client.pipeline(&["BGSAVE", "BGSAVE CANCEL"])[1].text() == "Background saving cancelled"
            && !server.dir().join("dump.rdb").exists()
    });
    assert_eq!(
        [client.info("rdb_bgsave_in_progress"), client.info("rdb_last_bgsave_status")],
        ["0", "ok"]
    );
}

#[test]
fn a_node_with_slots_refuses_a_safe_stop_and_hands_them_over_on_request() {
    // No node times out here, so only the handover can promote the replica.
    let mut nodes = form([1, 2, 1, 1].map(Launch::minium), 3);
    nodes
        .iter()
        .for_each(|node| run(&mut node.connect(), "CONFIG SET cluster-node-timeout 900000"));
    let client = &mut nodes[0].connect();
    run(client, "SET b kept");
    catch_up(&nodes[0], &nodes[3]);
    client.check("SHUTDOWN SAFE", "-ERR Errors trying to SHUTDOWN. Check logs.\r\n");
    client.send(&["SHUTDOWN FAILOVER"]);
    assert!(nodes[0].server.wait_for_exit().success());
    eventually("the replica serves the slots", || {
        nodes[3].connect().call("GET b").text() == "kept"
    });
}
