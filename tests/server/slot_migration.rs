//! Atomic slot migration. `{b}` is in slot 3300.

use crate::support::cluster::{Node, form, settle};
use crate::support::data::{self, run};
use crate::support::replicas::catch_up;
use crate::support::slot_moves::Protocol::{Pull, Push};
use crate::support::slot_moves::{THIRD, Workload};
use crate::support::{Client, Launch, Value, encode, eventually};
use std::io::{BufReader, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};

const OK: &str = "+OK\r\n";

fn logged(shards: usize) -> Launch {
    Launch::minium(shards).flags(&[
        "--appendonly",
        "yes",
        "--cluster-allow-replica-migration",
        "no",
    ])
}

fn stored_keys(node: &Node) -> String {
    let info = node.connect().call("INFO keyspace");
    info.text().split(['=', ',']).nth(1).unwrap_or("0").into()
}

#[test]
fn a_third_of_the_slots_moves_there_and_back_under_writes_with_replicas_and_logs_in_step() {
    let on_epoll = logged(16).flags(&["--io-driver", "epoll"]);
    let mut nodes = form([logged(4), on_epoll, logged(1), logged(1), logged(2)], 3);
    let mut workload = Workload::new(&nodes[0], 2000, 6000);
    data::write_library(&mut nodes[0].connect());
    for (protocol, from, to) in [(Pull, 0, 1), (Push, 1, 0)] {
        workload.move_third(protocol, &nodes, from, to);
        catch_up(&nodes[to], &nodes[to + 3]);
        workload.assert_held_by(&nodes[to + 3]);
        catch_up(&nodes[from], &nodes[from + 3]);
        assert_eq!(stored_keys(&nodes[from + 3]), "0");
    }
    assert!(nodes[1].connect().call("FUNCTION LIST").items().len() == 1);
    nodes[3..].iter_mut().for_each(|replica| replica.server.crash());
    nodes[..2].iter_mut().for_each(|primary| primary.server.crash_and_restart());
    settle(&nodes[..3]);
    workload.assert_held_by(&nodes[0]);
    assert_eq!(stored_keys(&nodes[1]), "0");
}

#[test]
fn saves_run_beside_a_migration_of_the_same_large_values() {
    let nodes = form([4, 1, 1].map(Launch::minium), 3);
    let (from, to) = (&nodes[0], &nodes[1]);
    let mut workload = Workload::new(from, 100, 5000);
    workload.during(from, to, || {
        Pull.start(from, to, "0 5459");
        eventually("it is over", || {
            from.connect().call("BGSAVE");
            Pull.latest(to).0 == "completed"
        });
    });
    workload.assert_held_by(to);
}

#[test]
fn a_large_value_can_change_while_it_is_half_sent_and_is_whole_after_a_cancel() {
    let nodes = form([4, 1].map(Launch::minium), 2);
    let [from, to] = &mut [0, 1].map(|at| nodes[at].connect());
    let half_send = |to: &mut Client| {
        run(to, "CLIENT PAUSE 600000 WRITE");
        Push.start(&nodes[0], &nodes[1], "3300 3300");
        eventually("the value is on its way", || {
            let all = nodes[0].connect().call("CLUSTER GETSLOTMIGRATIONS");
            all.items()[0].field("remaining_repl_size").integer() > 30_000_000
        });
    };
    // It is longer than the sockets' buffers.
    run(from, "SETRANGE b 30000000 a");
    half_send(to);
    run(from, "APPEND b b");
    run(from, "CLUSTER CANCELSLOTMIGRATIONS");
    run(to, "CLIENT UNPAUSE");
    eventually("the target has tidied up", || nodes[1].says("INFO", "trim_completed:1\r"));

    half_send(to);
    for line in
        ["SETRANGE b 29999999 z", "APPEND b c", "RENAME b {b}new", "SAVE", "APPEND {b}new d"]
    {
        run(from, line);
    }
    run(to, "CLIENT UNPAUSE");
    Push.complete(&nodes[0], &nodes[1]);
    to.send(&["GETRANGE {b}new 29999999 -1", "DBSIZE"]);
    to.expect("$5\r\nzabcd\r\n:1\r\n");
}

#[test]
fn every_type_and_database_moves_and_waiters_follow_without_an_ask() {
    let launch = |shards| Launch::minium(shards).flags(&["--cluster-databases", "16"]);
    let mut nodes = form([launch(4)], 1);
    nodes.push(Node::start(launch(1)));
    nodes[1].meet(&nodes[0]);
    settle(&nodes);
    let [from, waiter, to] = &mut [0, 0, 1].map(|at| nodes[at].connect());
    data::write_sample(from, 6000);
    data::write_field_deadlines(from, 6000);
    data::write_filters(from, 6000);
    data::write_vector_sets(from, 1000);
    data::write_documents(from, 6000);
    data::write_sketches(from, 6000);
    let expected = data::Contents::as_replayed(from);
    waiter.send(&["BLPOP {b}queue 0"]);
    eventually("it waits", || from.info("blocked_clients") == "1");
    Pull.start(&nodes[0], &nodes[1], "0 99 100 16383");
    waiter.expect(format!("-MOVED 3300 {}\r\n", nodes[1].address()));
    Pull.complete(&nodes[0], &nodes[1]);
    data::Contents::as_replayed(to).assert_equals(&expected, "moved");
    let status = to.call("CLUSTER MIGRATION STATUS ALL");
    assert_eq!(status.items()[0].field("slots").text(), "0-16383");
}

/// Plays the source of an import of slot 3300 by `target`, as far as the first keys.
fn begin_import(source: &Node, target: &Node, name: char) -> Client {
    let (mut client, name) = (target.connect(), name.to_string().repeat(40));
    let opening = format!("CLUSTER SYNCSLOTS ESTABLISH SOURCE {} NAME {name}", source.id());
    client.check(&format!("{opening} SLOTSRANGE 3300 3300"), OK);
    client.send(&["SET {b}1 x", "SET {b}2 y PXAT 1"]);
    eventually("the keys have come", || stored_keys(target) == "2");
    client
}

fn assert_hides_all(node: &Node) {
    let client = &mut node.connect();
    eventually("it hides the keys", || client.call("DBSIZE").integer() == 0);
    client.send(&["KEYS *", "RANDOMKEY", "SCAN 0 COUNT 99", "CLUSTER COUNTKEYSINSLOT 3300"]);
    client.expect("*0\r\n$-1\r\n*2\r\n$1\r\n0\r\n*0\r\n:0\r\n");
    assert!(client.pipeline(&["ASKING", "GET {b}1"])[1].text().starts_with("MOVED"));
}

#[test]
fn imported_keys_are_hidden_and_go_when_the_import_is_cut_short_in_any_way() {
    let mut nodes = form([logged(1), logged(4), logged(1), logged(1), logged(2)], 3);
    let is_clean = |nodes: &[Node]| [1, 4].iter().all(|&at| stored_keys(&nodes[at]) == "0");
    let mut listener = nodes[1].connect();
    run(&mut nodes[1].connect(), "CONFIG SET notify-keyspace-events KEA");
    listener.call("PSUBSCRIBE *");
    for (name, on_target, from_source, cause) in [
        ('a', "CLUSTER MIGRATION CANCEL ALL", "PING", "user request"),
        ('b', "TRIMSLOTS RANGES 1 3300 3300", "PING", "deletion"),
        ('c', "FLUSHALL", "SET {b}3 z", "flushed"),
        ('d', "PING", "SET elsewhere 1", "not for these slots"),
        ('e', "PING", "LPUSH {b}1 z", "WRONGTYPE"),
        ('f', "CONFIG SET maxmemory 1", "SET {b}3 z", "maxmemory"),
    ] {
        let mut source = begin_import(&nodes[0], &nodes[1], name);
        catch_up(&nodes[1], &nodes[4]);
        [1, 4].iter().for_each(|&at| assert_hides_all(&nodes[at]));
        assert_eq!(stored_keys(&nodes[1]), "2", "only the source may say that a key has expired");
        run(&mut nodes[1].connect(), on_target);
        _ = source.try_send_raw(encode(&Vec::from_iter(from_source.split(' '))));
        eventually(cause, || Push.latest(&nodes[1]).1.contains(cause) && is_clean(&nodes));
    }
    listener.expect_silence();

    run(&mut nodes[1].connect(), "CONFIG SET maxmemory 0");
    let _source = begin_import(&nodes[0], &nodes[1], 'g');
    run(&mut nodes[1].connect(), "SET c own PX 1");
    eventually("its own keys expire", || nodes[1].connect().info("expired_keys") == "1");
    assert_eq!(stored_keys(&nodes[1]), "2");
    nodes[1].server.crash_and_restart();
    eventually("a restart removes them", || is_clean(&nodes));
    assert!(!nodes[1].says("NODES", "-<-"));

    settle(&nodes);
    catch_up(&nodes[1], &nodes[4]);
    let _source = begin_import(&nodes[0], &nodes[1], 'h');
    catch_up(&nodes[1], &nodes[4]);
    nodes[1].server.crash();
    run(&mut nodes[4].connect(), "CLUSTER FAILOVER TAKEOVER");
    eventually("its heir removes them", || stored_keys(&nodes[4]) == "0");
}

#[test]
fn a_target_claims_nothing_until_its_replica_has_the_keys() {
    let nodes = form([1; 4].map(Launch::minium), 2);
    let (source, target, replica) = (&nodes[0], &nodes[1], &nodes[3]);
    run(&mut source.connect(), "SET b 1");
    replica.signal(libc::SIGSTOP);
    Push.start(source, target, THIRD);
    Push.wait_for(target, "waiting-for-paused");
    source.connect().check("INCR b", ":2\r\n");
    assert_eq!(Push.latest(source).0, "replicating");
    replica.signal(libc::SIGCONT);
    Push.complete(source, target);
    target.connect().check("GET b", "$1\r\n2\r\n");
}

#[test]
fn an_import_goes_on_from_the_replica_that_replaces_its_source() {
    let mut nodes = form([2, 2, 1, 1].map(Launch::minium), 3);
    run(&mut nodes[0].connect(), "SET b 1");
    run(&mut nodes[1].connect(), "CLIENT PAUSE 600000 WRITE");
    Pull.start(&nodes[0], &nodes[1], "3300 3300");
    Pull.wait_for(&nodes[0], "send-stream");
    let refusal = nodes[1].connect().call("CLUSTER MIGRATION IMPORT 3000 4000");
    assert_eq!(refusal.text(), "ERR overlapping import exists for slot range: 3000-4000");
    assert!(nodes[0].connect().call("CLUSTER SETSLOT 3300 STABLE").text().contains("atomic"));
    nodes[0].connect().check("INCR b", ":2\r\n");
    catch_up(&nodes[0], &nodes[3]);
    nodes[0].server.crash();
    run(&mut nodes[3].connect(), "CLUSTER FAILOVER TAKEOVER");
    run(&mut nodes[1].connect(), "CLIENT UNPAUSE");
    Pull.complete(&nodes[3], &nodes[1]);
    eventually("it serves the key", || nodes[1].connect().call("GET b") == Value::bulk("2"));
}

/// The connection on which a source sends slots to a target that the test plays.
struct Outflow(BufReader<TcpStream>);

impl Outflow {
    /// Answers the opening, and reads the keys.
    fn accept(listener: &TcpListener) -> Self {
        let mut outflow = Self(BufReader::new(listener.accept().unwrap().0));
        outflow.read_until("ESTABLISH");
        outflow.0.get_mut().write_all(OK.as_bytes()).unwrap();
        outflow.read_until("SNAPSHOT-EOF");
        outflow
    }

    fn read_until(&mut self, signal: &str) {
        while Value::read(&mut self.0).unwrap().texts().get(2) != Some(&signal) {}
    }

    fn ask(&mut self, signal: &str, answer: &str) {
        self.0.get_mut().write_all(&encode(&["CLUSTER", "SYNCSLOTS", signal])).unwrap();
        self.read_until(answer);
    }
}

#[test]
fn only_writes_to_the_leaving_slots_wait_and_they_go_on_if_no_claim_comes() {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    let nodes =
        form([Launch::minium(4), Launch::minium(1).flags(&["--cluster-announce-port", &port])], 2);
    eventually("the port is known", || nodes[0].says("NODES", &format!(":{port}@")));
    let [admin, writer] = &mut [(); 2].map(|()| nodes[0].connect());

    Push.start(&nodes[0], &nodes[1], "3300 3300");
    let mut outflow = Outflow::accept(&listener);
    outflow.ask("REQUEST-PAUSE", "PAUSED");
    writer.send(&["INCR b"]);
    admin.send(&["INCR c", "GET b"]);
    admin.expect(":1\r\n$-1\r\n");
    writer.expect_silence();
    admin.check("CLUSTER CANCELSLOTMIGRATIONS", OK);
    writer.expect(":1\r\n");
    assert_eq!(Push.latest(&nodes[0]).0, "cancelled");

    run(admin, "CONFIG SET cluster-manual-failover-timeout 1000");
    Push.start(&nodes[0], &nodes[1], "3300 3300");
    let mut outflow = Outflow::accept(&listener);
    outflow.ask("REQUEST-PAUSE", "PAUSED");
    outflow.ask("REQUEST-FAILOVER", "FAILOVER-GRANTED");
    writer.send(&["INCR b"]);
    admin.check("CLUSTER MIGRATION CANCEL ALL", ":0\r\n");
    drop(outflow);
    writer.expect_silence();
    writer.expect(":2\r\n");
    assert!(Push.wait_for(&nodes[0], "failed").contains("did not claim"));
    assert!(nodes[0].says("INFO", "my_epoch:4\r"), "a late claim, in epoch 3, must fail");
}

#[test]
fn nodes_log_in_to_each_other_and_clients_cannot_pose_as_one() {
    let flags = ["--masteruser", "mover", "--masterauth", "pw"];
    let nodes = form([2, 2].map(|shards| Launch::minium(shards).flags(&flags)), 2);
    let [from, to] = &mut [0, 1].map(|at| nodes[at].connect());
    run(from, "SET b 1");
    Push.start(&nodes[0], &nodes[1], "3300 3300");
    assert!(Push.wait_for(&nodes[0], "failed").ends_with("AUTH with -WRONGPASS"));
    run(to, "ACL SETUSER mover on >pw +cluster|syncslots");
    Push.start(&nodes[0], &nodes[1], "3300 3300");
    assert!(Push.wait_for(&nodes[0], "failed").contains("may not run set"));
    Push.wait_for(&nodes[1], "failed");
    run(to, "ACL SETUSER mover +@write ~*");
    Push.start(&nodes[0], &nodes[1], "3300 3300");
    Push.complete(&nodes[0], &nodes[1]);

    let guess = from.call_args(&["AUTH", "internal connection", &"0".repeat(40)]);
    assert_eq!(guess.text(), "WRONGPASS invalid internal password");
    let mut outsider = nodes[1].connect();
    let sync = format!("CLUSTER SYNCSLOTS SYNC {} 3300 3300", "a".repeat(40));
    assert!(outsider.call(&sync).text().contains("only allowed for internal clients"));
    outsider.expect_closed();
    run(to, "CONFIG SET requirepass other");
    Pull.start(&nodes[1], &nodes[0], "3300 3300");
    Pull.wait_for(&nodes[0], "completed");
    from.check("GET b", "$1\r\n1\r\n");
}
