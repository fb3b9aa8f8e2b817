use super::{OK, READ_ONLY, pair, syncs};
use crate::support::data::run;
use crate::support::replicas::catch_up;
use crate::support::{Launch, Server, Value, encode, eventually};
use std::io::{BufReader, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};

#[test]
fn a_replica_refuses_every_kind_of_write_and_can_refuse_stale_reads() {
    let (primary, replica) = pair(1, 4);
    let client = &mut replica.connect();
    client.check("SET k v", READ_ONLY);
    client.check("BLPOP k 0", READ_ONLY);
    for script in ["redis.call('set', 'k', 1)", "#!lua\nreturn 1"] {
        assert!(client.call_args(&["EVAL", script, "0"]).text().starts_with("READONLY"));
    }
    assert_eq!(client.call_args(&["EVAL", "return redis.call('dbsize')", "0"]).integer(), 0);
    run(client, "CONFIG SET replica-serve-stale-data no replica-read-only no");
    client.check("SET k v", OK);
    drop(primary);
    eventually("reads are refused", || client.call("GET k").text().starts_with("MASTERDOWN"));
    let script = "#!lua flags=allow-stale,no-writes\nreturn redis.pcall('get', 'k')";
    assert!(client.call_args(&["EVAL", script, "0"]).text().contains("stale replica"));
    assert_eq!(client.info("master_link_status"), "down");
}

#[test]
fn readers_of_a_replica_see_only_whole_transactions() {
    let (primary, replica) = pair(3, 4);
    let keys = Vec::from_iter((0..8).map(|n| format!("k{n}"))).join(" ");
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let client = &mut primary.connect();
            for n in 0..1500 {
                let (from, to) = (format!("DECR k{}", n % 8), format!("INCR k{}", n * 3 % 7));
                let gathered = if n % 3 == 0 { "COPY k0 other REPLACE" } else { "PING" };
                client.pipeline(&["MULTI", &from, gathered, &to, "EXEC"]);
            }
        });
        let reader = &mut replica.connect();
        while !writer.is_finished() {
            let values = reader.call(&format!("MGET {keys}"));
            let numbers = values.items().iter().filter(|it| !it.is_null());
            assert_eq!(numbers.map(|it| it.text().parse::<i64>().unwrap()).sum::<i64>(), 0);
        }
    });
}

#[test]
fn a_replica_hides_what_has_expired_and_leaves_its_removal_to_the_primary() {
    let (primary, replica) = pair(2, 2);
    let (writer, reader) = (&mut primary.connect(), &mut replica.connect());
    run(reader, "CONFIG SET maxmemory 1 maxmemory-policy allkeys-random");
    writer.pipeline(&[
        "MULTI",
        "SET k v PX 20",
        "HSET h a 1 b 2",
        "HPEXPIRE h 20 FIELDS 1 a",
        "CLIENT PAUSE 600000 WRITE",
        "EXEC",
    ]);
    catch_up(&primary, &replica);
    eventually("both are hidden", || {
        reader.call("GET k").is_null() && reader.call("HGET h a").is_null()
    });
    reader.check("DBSIZE", ":2\r\n");
    reader.check("HLEN h", ":2\r\n");
    run(writer, "CLIENT UNPAUSE");
    eventually("both go", || {
        reader.pipeline(&["DBSIZE", "HLEN h"]) == [Value::Integer(1), Value::Integer(1)]
    });
}

#[test]
fn messages_and_entries_reach_those_who_wait_on_a_replica() {
    let (primary, replica) = pair(4, 4);
    let (mut listener, mut reader) = (replica.connect(), replica.connect());
    listener.call("SUBSCRIBE news");
    reader.send(&["XREAD BLOCK 0 STREAMS s $"]);
    eventually("it waits", || replica.connect().info("blocked_clients") == "1");
    let script = "redis.set_repl(redis.REPL_AOF) redis.call('set', 'private', 1)";
    primary.connect().call_args(&["EVAL", script, "0"]);
    primary.connect().pipeline(&["PUBLISH news 1", "XADD s 1-1 f v", "PUBLISH news 2"]);
    assert_eq!([listener.read().texts()[2], listener.read().texts()[2]], ["1", "2"]);
    assert_eq!(reader.read().items().len(), 1);
    reader.check("EXISTS private", ":0\r\n");
}

#[test]
fn wait_counts_the_replicas_that_have_the_writes() {
    let (primary, replica) = pair(4, 1);
    let client = &mut primary.connect();
    client.send(&["SET k 1", "WAIT 1 0", "WAIT 2 20", "WAIT 0 0"]);
    client.expect("+OK\r\n:1\r\n:1\r\n:1\r\n");
    replica.signal(libc::SIGSTOP);
    client.send(&["SET k 2", "WAIT 1 20", "WAIT 1 0"]);
    client.expect("+OK\r\n:0\r\n");
    client.expect_silence();
    replica.signal(libc::SIGCONT);
    client.expect(":1\r\n");
    replica.connect().check("GET k", "$1\r\n2\r\n");
}

#[test]
fn writes_can_be_made_to_need_a_replica() {
    let (primary, replica) = pair(2, 1);
    let client = &mut primary.connect();
    run(client, "CONFIG SET min-replicas-to-write 1");
    client.check("SET k v", OK);
    drop(replica);
    eventually("they are refused", || client.call("SET k v").text().starts_with("NOREPLICAS"));
    assert!(client.call_args(&["EVAL", "redis.call('del', 'k')", "0"]).is_error());
    client.check("GET k", "$1\r\nv\r\n");
}

#[test]
fn writes_are_refused_as_soon_as_info_counts_too_few_replicas() {
    let (primary, replica) = pair(2, 1);
    let client = &mut primary.connect();
    run(client, "CONFIG SET min-replicas-to-write 1 min-replicas-max-lag 1");
    replica.signal(libc::SIGSTOP);
    eventually("it lags", || client.info("min_slaves_good_slaves") == "0");
    client.check("SET k v", "-NOREPLICAS Not enough good replicas to write.\r\n");
    replica.signal(libc::SIGCONT);
    eventually("it is back", || client.info("min_slaves_good_slaves") == "1");
    client.check("SET k v", OK);
}

#[test]
fn a_stalled_replica_is_dropped_at_its_limit_and_then_starts_afresh() {
    let (primary, replica) = pair(2, 1);
    let client = &mut primary.connect();
    client.call_args(&["CONFIG", "SET", "client-output-buffer-limit", "replica 2mb 0 0"]);
    replica.signal(libc::SIGSTOP);
    let line = format!("SET k {}", "v".repeat(200_000));
    eventually("it is dropped", || {
        client.call(&line) == Value::ok() && client.info("connected_slaves") == "0"
    });
    assert!(client.info("mem_total_replication_buffers").parse::<usize>().unwrap() < 2 << 20);
    replica.signal(libc::SIGCONT);
    catch_up(&primary, &replica);
    assert_eq!(syncs(&primary), [2, 0]);
}

/// Plays a primary with no data, up to the start of its stream.
fn greet(listener: &TcpListener) -> TcpStream {
    let (mut link, _) = listener.accept().unwrap();
    let mut requests = BufReader::new(link.try_clone().unwrap());
    while Value::read(&mut requests).unwrap().texts()[0] != "PSYNC" {
        link.write_all(b"+OK\r\n").unwrap();
    }
    let opening = format!("+FULLRESYNC {} 0\r\n$18\r\nREDIS0011", "a".repeat(40));
    link.write_all(&[opening.as_bytes(), &[0xFF], &[0; 8]].concat()).unwrap();
    link
}

#[test]
fn a_replica_stops_and_says_so_at_what_it_cannot_apply() {
    let cases = [
        ("MULTI;SET b 1;NOSUCH h f v;EXEC;SET c 1", "no command 'NOSUCH'"),
        ("SET b 1 NOSUCH 2", "set failed here: ERR syntax error"),
        ("SELECT 99;SET b 1", "'databases'"),
    ];
    for (rest, cause) in cases {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let replica: Server =
            Launch::minium(4).replica_of(listener.local_addr().unwrap().port()).start();
        let (mut link, lines) = (greet(&listener), ["SET a 1"].into_iter().chain(rest.split(';')));
        link.write_all(&Vec::from_iter(
            lines.flat_map(|line| encode(&Vec::from_iter(line.split(' ')))),
        ))
        .unwrap();
        eventually("it stops", || replica.log().contains("has stopped"));
        let client = &mut replica.connect();
        assert!(client.info("master_link_error").contains(cause), "{}", replica.log());
        assert_eq!(client.info("master_link_status"), "down");
        assert_eq!(client.call("KEYS *").texts(), ["a"]);
    }
}

#[test]
fn a_writable_replica_frees_what_its_own_clients_gave_a_deadline_and_nothing_else() {
    for shards in [1, 4, 16] {
        let (primary, replica) = pair(2, shards);
        let (writer, client) = (&mut primary.connect(), &mut replica.connect());
        run(client, "CONFIG SET replica-read-only no");
        run(client, "SET taken 1 PX 600000");
        writer.pipeline(&[
            "MULTI",
            "SET theirs 1 PX 1",
            "SET taken 2 PX 1",
            "HSET their-hash a 1 b 2",
            "HPEXPIRE their-hash 1 FIELDS 1 a",
            "CLIENT PAUSE 600000 WRITE",
            "EXEC",
        ]);
        catch_up(&primary, &replica);
        let own = (0..1500).map(|at| format!("SET own{at} 1 PX 30"));
        client.pipeline(&Vec::from_iter(own));
        client.pipeline(&[
            "MULTI",
            "SET kept 1 PX 30",
            "PERSIST kept",
            "SET first 1 PX 30",
            "RENAME first second",
            "COPY second third DB 1",
            "SWAPDB 1 2",
            "HSET part a 1 b 2 c 3",
            "HPEXPIRE part 30 FIELDS 1 a",
            "HPEXPIRE part 60 FIELDS 1 b",
            "HSET whole a 1",
            "HPEXPIRE whole 30 FIELDS 1 a",
            "EXEC",
        ]);
        eventually("its own have gone", || {
            let sizes = client.pipeline(&["DBSIZE", "HLEN part"]);
            sizes == [5, 1].map(Value::Integer) && client.info("expired_keys") == "1502"
        });
        client.check("HLEN their-hash", ":2\r\n");
    }
}
