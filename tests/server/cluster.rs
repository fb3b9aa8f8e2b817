//! minium as the nodes of a cluster. `{b}` is in slot 3300, `{c}` in 7365 and `{a}` in 15495.

use crate::support::cluster::{ClusterClient, Node, form, settle};
use crate::support::data::{self, Contents, run};
use crate::support::{Client, Launch, Server, Value, eventually};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};

const OK: &str = "+OK\r\n";

#[test]
fn commands_are_served_redirected_or_refused_by_the_slot_of_their_keys() {
    let nodes = form([4, 1].map(Launch::minium), 2);
    let (client, moved) =
        (&mut nodes[0].connect(), format!("-MOVED 15495 {}\r\n", nodes[1].address()));
    client.check("MSET {b}1 x {b}2 y", OK);
    client.check("GET a", &moved);
    client.check("MGET b c", "-CROSSSLOT Keys in request don't hash to the same slot\r\n");
    client.send(&["MULTI", "SET b 1", "SET c 1", "EXEC", "MULTI", "GET a", "EXEC", "EXISTS b"]);
    client.expect("+OK\r\n+QUEUED\r\n+QUEUED\r\n-CROSSSLOT Keys in request don't hash to the same slot\r\n+OK\r\n");
    client.expect(moved + "-EXECABORT Transaction discarded because of previous errors.\r\n:0\r\n");
    for line in ["SELECT 1", "SWAPDB 0 1", "MOVE b 1", "REPLICAOF NO ONE", "SORT b BY w*"] {
        assert!(client.call(line).text().to_lowercase().contains("cluster mode"), "{line}");
    }
    for (script, cause) in [
        ("redis.call('get', 'a')", "non local key"),
        ("#!lua\nredis.call('get', 'b') redis.call('get', 'c')", "same slot"),
        ("#!lua flags=no-cluster\nreturn 1", "no-cluster"),
    ] {
        assert!(client.call_args(&["EVAL", script, "0"]).text().contains(cause), "{script}");
    }
    client.pipeline(&["SET {b}3 z PX 1", "RENAME {b}1 {b}4", "DEL {b}2"]);
    eventually("one key is left", || client.call("CLUSTER COUNTKEYSINSLOT 3300").integer() == 1);
    assert_eq!(client.call("CLUSTER GETKEYSINSLOT 3300 9").texts(), ["{b}4"]);
    client.check("CLUSTER DELSLOTS 7365", OK);
    client.check("GET c", "-CLUSTERDOWN Hash slot not served\r\n");
    client.check("GET b", "-CLUSTERDOWN The cluster is down\r\n");
}

#[test]
fn a_slot_moves_key_by_key_and_takes_its_waiters_and_subscribers_along() {
    let nodes = form([4, 4].map(Launch::minium), 2);
    let [from, to] = &mut [0, 1].map(|at| nodes[at].connect());
    let (mut waiter, mut listener) = (nodes[0].connect(), nodes[0].connect());
    waiter.send(&["BLPOP {b}queue 0"]);
    listener.call("SSUBSCRIBE b");
    run(from, "MSET {b}1 x {b}2 y");
    to.check(&format!("CLUSTER SETSLOT 3300 IMPORTING {}", nodes[0].id()), OK);
    from.check(&format!("CLUSTER SETSLOT 3300 MIGRATING {}", nodes[1].id()), OK);
    let migrate = |key| format!("MIGRATE 127.0.0.1 {} {key} 0 5000", nodes[1].port());
    from.send(&[&migrate("{b}1"), "GET {b}1", "GET {b}2", "MGET {b}1 {b}2"]);
    let try_again = "-TRYAGAIN Multiple keys request during rehashing of slot\r\n";
    from.expect(format!("+OK\r\n-ASK 3300 {}\r\n$1\r\ny\r\n{try_again}", nodes[1].address()));
    to.send(&["ASKING", "GET {b}1", "GET {b}1", "ASKING", "MGET {b}1 {b}2"]);
    to.expect(format!(
        "+OK\r\n$1\r\nx\r\n-MOVED 3300 {}\r\n+OK\r\n{try_again}",
        nodes[0].address()
    ));
    let give = format!("CLUSTER SETSLOT 3300 NODE {}", nodes[1].id());
    assert!(from.call(&give).text().contains("still hold keys"));
    run(from, "CLUSTER SETSLOT 3300 STABLE");
    to.check(&give, OK);
    waiter.expect(format!("-MOVED 3300 {}\r\n", nodes[1].address()));
    listener.expect("*3\r\n$12\r\nsunsubscribe\r\n$1\r\nb\r\n:0\r\n");
    listener.check("DBSIZE", ":0\r\n");
}

#[test]
fn one_key_named_twice_is_one_key_while_its_slot_moves() {
    let nodes = form([4, 4].map(Launch::minium), 2);
    let [from, to] = &mut [0, 1].map(|at| nodes[at].connect());
    to.check(&format!("CLUSTER SETSLOT 3300 IMPORTING {}", nodes[0].id()), OK);
    from.check(&format!("CLUSTER SETSLOT 3300 MIGRATING {}", nodes[1].id()), OK);
    let transaction = |first, second| vec!["MULTI", first, second, "EXEC"];
    for (lines, is_one_key) in [
        (transaction("INCR {b}1", "EXPIRE {b}1 60"), true),
        (transaction("MSET {b}2 x {b}2 y", "GET {b}2"), true),
        (vec!["MGET {b}3 {b}3 {b}3"], true),
        (vec!["EVAL return(redis.call('incr',KEYS[2])) 2 {b}4 {b}4"], true),
        (transaction("INCR {b}5", "INCR {b}6"), false),
        (vec!["MGET {b}7 {b}8 {b}7"], false),
    ] {
        let refusal = from.pipeline(&lines).pop().unwrap();
        assert!(refusal.text().starts_with("ASK 3300"), "{lines:?}: {refusal:?}");
        let reply = to.pipeline(&[&["ASKING"], &lines[..]].concat()).pop().unwrap();
        if is_one_key {
            assert!(!reply.is_error(), "{lines:?}: {reply:?}");
        } else {
            assert!(reply.text().starts_with("TRYAGAIN"), "{lines:?}: {reply:?}");
        }
    }
    // A script reaches the slot only if its connection may.
    let script = "EVAL return(redis.call('get','{b}1')) 0";
    assert!(to.call(script).text().contains("non local key"));
    assert_eq!(to.pipeline(&["ASKING", script])[1], Value::bulk("1"));
}

#[test]
fn messages_cross_the_bus_and_a_replica_serves_reads_when_asked() {
    let nodes = form([2, 2, 4].map(Launch::minium), 2);
    let [writer, far, replica] = &mut [0, 1, 2].map(|at| nodes[at].connect());
    run(writer, "SET b 1");
    let moved = format!("-MOVED 3300 {}\r\n", nodes[0].address());
    replica.check("GET b", &moved);
    replica.check("READONLY", OK);
    eventually("it has the key", || replica.call("GET b") == Value::bulk("1"));
    replica.check("SET b 2", &moved);
    far.call("SUBSCRIBE news");
    replica.call("SSUBSCRIBE b");
    let large = "m".repeat(3 << 20);
    writer.pipeline(&[&format!("PUBLISH news {large}"), "PUBLISH news 2", "SPUBLISH b 3"]);
    assert!(far.read().texts()[2] == large && far.read().texts()[2] == "2");
    assert_eq!(replica.read().texts(), ["smessage", "b", "3"]);
}

#[test]
fn a_replica_takes_over_by_agreement_without_loss_and_then_after_a_crash() {
    let mut nodes = form([4, 1, 1, 2].map(Launch::minium), 3);
    let (mut client, mut count) = (ClusterClient::new(&nodes[1]), 0);
    nodes[3].connect().check("CLUSTER FAILOVER", OK);
    eventually("they have changed places", || {
        (0..20).for_each(|_| {
            assert_eq!(client.call("INCR b").integer(), {
                count += 1;
                count
            })
        });
        nodes[0].connect().info("role") == "slave"
    });
    settle(&nodes);
    crate::support::replicas::catch_up(&nodes[3], &nodes[0]);
    let id = nodes[3].id();
    nodes[3].server.crash();
    eventually("the first is back in charge", || {
        nodes[0].connect().call("GET b") == Value::bulk(count.to_string())
    });
    nodes[3].server.crash_and_restart();
    eventually("the other follows it", || nodes[3].connect().info("role") == "slave");
    settle(&nodes);
    assert_eq!(nodes[3].id(), id);
}

#[test]
fn a_primary_that_has_lost_the_majority_stops_serving() {
    let nodes = form([2, 1, 1].map(Launch::minium), 3);
    nodes[1..].iter().for_each(|node| node.signal(libc::SIGSTOP));
    eventually("it refuses", || {
        nodes[0].connect().call("SET b 1").text().starts_with("CLUSTERDOWN")
    });
    nodes[1..].iter().for_each(|node| node.signal(libc::SIGCONT));
    eventually("it serves again", || nodes[0].connect().call("SET b 1") == Value::ok());
}

#[test]
fn the_operators_commands_describe_and_change_the_cluster() {
    let nodes = form([1, 1, 1].map(Launch::minium), 2);
    let ([first, _, replica], client) =
        ([0, 1, 2].map(|at| nodes[at].id()), &mut nodes[0].connect());
    assert!(client.call(&format!("CLUSTER REPLICAS {first}")).texts()[0].starts_with(&replica));
    assert_eq!(client.call("CLUSTER MYSHARDID"), nodes[2].connect().call("CLUSTER MYSHARDID"));
    let sizes = |reply: Value| {
        reply.items().iter().map(|it| it.field("nodes").items().len()).product::<usize>()
    };
    assert_eq!(sizes(client.call("CLUSTER SHARDS")), 2);
    eventually("links are listed", || client.call("CLUSTER LINKS").items().len() == 4);
    client.check(&format!("CLUSTER COUNT-FAILURE-REPORTS {replica}"), ":0\r\n");
    run(client, "CONFIG SET cluster-announce-hostname first.test");
    run(&mut nodes[1].connect(), "CONFIG SET cluster-preferred-endpoint-type hostname");
    eventually("its name is used", || {
        nodes[1].connect().call("GET b").text().contains(" first.test:")
    });
    assert!(client.call("CLUSTER BUMPEPOCH").text().starts_with("BUMPED"));
    assert!(client.call("CLUSTER BUMPEPOCH").text().starts_with("STILL"));
    client.check(&format!("CLUSTER FORGET {replica}"), OK);
    nodes[2].connect().check("CLUSTER RESET HARD", OK);
    assert!(nodes[2].id() != replica && nodes[2].connect().info("role") == "master");
    eventually("all have forgotten it", || !nodes[1].says("NODES", &replica));
    client.pipeline(&[
        "CLUSTER FLUSHSLOTS",
        "CLUSTER ADDSLOTS 5 7",
        "CLUSTER DELSLOTSRANGE 7 7",
        "CLUSTER SAVECONFIG",
    ]);
    assert!(
        std::fs::read_to_string(nodes[0].dir().join("nodes.conf"))
            .unwrap()
            .contains(" connected 5\n")
    );
}

#[test]
fn a_malformed_message_closes_its_link_and_nothing_else() {
    let nodes = form([1, 1].map(Launch::minium), 2);
    let header = |len: u32, count: u8| {
        [&b"RCmb"[..], &len.to_be_bytes(), &[0, 1, 0, 0, 0, 0, 0, count], &[0; 24], &[b'a'; 2216]]
            .concat()
    };
    for bytes in
        [b"GET / HTTP/1.1\r\n\r\n".to_vec(), header(u32::MAX, 0), header(8, 0), header(2256, 9)]
    {
        let mut link =
            Client::connect(SocketAddr::from((Ipv4Addr::LOCALHOST, nodes[0].bus_port))).unwrap();
        link.send_raw(bytes);
        link.expect_closed();
    }
    assert!(nodes[0].says("INFO", "known_nodes:2") && nodes[0].says("INFO", "state:ok"));
}

#[test]
fn a_damaged_nodes_file_stops_start_up_with_its_cause() {
    let line = format!("{} :1@2 myself,master - 0 0 3 connected 0-16383", "a".repeat(40));
    let launch = |text: String| Launch::minium(1).file("nodes.conf", text);
    for (text, cause) in [
        (format!("{line}\n"), "cut short"),
        (format!("{line} 16384\n"), "line 1: a slot is not valid"),
        (format!("\n{}\n", &line[..60]), "line 2: a node needs eight fields"),
        ("vars currentEpoch 0 lastVoteEpoch 0\n".into(), "myself"),
    ] {
        let log =
            launch(text).flags(&["--cluster-enabled", "yes", "--cluster-port", "1"]).refusal();
        assert!(log.contains("nodes.conf") && log.contains(cause), "{log}");
    }
    let node = Node::start(launch(format!(
        "\u{feff}{line}\t# ours\r\nvars currentEpoch 4 lastVoteEpoch 0\r\n"
    )));
    assert!(node.id() == "a".repeat(40) && node.says("INFO", "current_epoch:4"));
}

#[test]
fn migrate_moves_every_type_and_keeps_what_the_target_refuses() {
    let (source, target) =
        (Server::with_shards(4), Server::with_flags(2, &["--requirepass", "pw"]));
    let (from, to) = (&mut source.connect(), &mut target.connect());
    run(to, "AUTH pw");
    run(from, "SET taken ours");
    run(to, "SET taken theirs");
    let migrate = |rest: &str| format!("MIGRATE 127.0.0.1 {} {rest}", target.port());
    assert!(from.call(&migrate("taken 0 5000")).text().contains("NOAUTH"));
    assert!(from.call(&migrate("taken 0 5000 AUTH pw")).text().contains("BUSYKEY"));
    assert!(from.call(&migrate("taken 99 5000 AUTH pw REPLACE")).text().contains("out of range"));
    from.check(&migrate("none 0 5000"), "+NOKEY\r\n");
    from.check(&migrate("taken 0 5000 COPY REPLACE AUTH2 default pw"), OK);
    assert_eq!(from.call("GETDEL taken"), to.call("GETDEL taken"));

    data::write_sample(from, 600);
    from.pipeline(&["SELECT 9", "FLUSHDB", "SELECT 0", "PERSIST padded", "PERSIST hash:large"]);
    let (expected, keys, port) =
        (Contents::of(from), from.call("KEYS *"), target.port().to_string());
    let words = [
        &["MIGRATE", "127.0.0.1", &port, "", "0", "5000", "AUTH", "pw", "KEYS"][..],
        &keys.texts(),
    ]
    .concat();
    assert_eq!(from.call_args(&words), Value::ok());
    Contents::of(to).assert_equals(&expected, "migrated");
    from.check("DBSIZE", ":0\r\n");
}

#[test]
fn a_silent_target_holds_up_only_the_writes_to_the_key_that_is_leaving() {
    let (server, target) =
        (Server::with_shards(1), TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
    let [mover, writer, other] = &mut [(); 3].map(|()| server.connect());
    mover.send(&[
        "SET k 1".into(),
        format!("MIGRATE 127.0.0.1 {} k 0 600000", target.local_addr().unwrap().port()),
    ]);
    let link = target.accept().unwrap();
    writer.send(&["INCR k"]);
    other.send(&["SET other 1", "GET k"]);
    other.expect("+OK\r\n$1\r\n1\r\n");
    writer.expect_silence();
    drop(link);
    mover.expect(OK);
    assert!(mover.read().text().starts_with("IOERR"));
    writer.expect(":2\r\n");
}

#[test]
fn a_node_that_cannot_save_its_file_exits_with_a_failure() {
    let mut node = Node::start(Launch::minium(2));
    let file = node.dir().join("nodes.conf");
    eventually("no save comes in between", || {
        std::fs::remove_file(&file).and_then(|()| std::fs::create_dir(&file)).is_ok()
    });
    node.connect().send(&["CLUSTER ADDSLOTS 1"]);
    assert_eq!(node.server.wait_for_exit().code(), Some(1));
    assert!(node.log().contains("cannot be saved"));
}

#[test]
fn a_file_with_names_that_redis_refuses_opens_and_is_saved_without_them() {
    let [me, other] = ["a", "b"].map(|digit| digit.repeat(40));
    let file = format!(
        "{me} :0@0,,tls-port=0,shard-id={me} myself,master - 0 0 0 connected\n\
         {other} :0@0,old_host,nodename=rack:1,tls-port=0,shard-id={other} master,noaddr - 0 0 1 disconnected 5\n\
         vars currentEpoch 1 lastVoteEpoch 0\n"
    );
    let node = Node::start(Launch::minium(1).file("nodes.conf", file));
    assert!(node.id() == me && node.says("NODES", "old_host") && node.says("INFO", "assigned:1\r"));
    assert!(!std::fs::read_to_string(node.dir().join("nodes.conf")).unwrap().contains("rack:1"));
}
