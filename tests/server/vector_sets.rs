//! Vector sets. `tests/interop` holds their replies to Redis's, and the tests of DUMP and of slot
//! migration carry some.

use crate::support::data::{self, Contents, run, vector};
use crate::support::replicas::catch_up;
use crate::support::{Client, Launch, Server, Value, at_1_and_4_shards, eventually};
use fastrand::Rng;

const DEBUG: &[&str] = &["--enable-debug-command", "yes"];
const LARGE: usize = 1500;

fn change(random: &mut Rng, key: &str) -> String {
    let name = random.usize(..LARGE * 5 / 4);
    match random.u8(..5) {
        0..2 => format!("VREM {key} e{name}"),
        2 => format!(r#"VSETATTR {key} e{name} {{"n":{}}}"#, random.u8(..)),
        _ => format!("VADD {key} {} e{name} EF 20", vector(random, 8)),
    }
}

fn changes(random: &mut Rng, key: &str) -> Vec<String> {
    Vec::from_iter((0..200).map(|_| change(random, key)))
}

#[test]
fn elements_are_added_found_filtered_and_removed() {
    at_1_and_4_shards(|server| {
        let client = &mut server.connect();
        for (name, values, year) in [("east", "1 0", 1), ("north", "0 2", 2), ("west", "-3 0", 3)] {
            let add =
                format!(r#"VADD k VALUES 2 {values} {name} NOQUANT SETATTR {{"year":{year}}}"#);
            client.check(&add, ":1\r\n");
        }
        let mut similar = |rest: &str| client.call(&format!("VSIM k {rest}")).texts().join(" ");
        assert_eq!(similar("VALUES 2 5 0 WITHSCORES"), "east 1 north 0.5 west 0");
        assert_eq!(similar("ELE north"), "north east west");
        assert_eq!(similar("ELE west COUNT 2 TRUTH"), "west north");
        assert_eq!(similar("ELE west EPSILON 0.4"), "west");
        assert_eq!(similar("ELE east FILTER .year>2 WITHATTRIBS"), r#"west {"year":3}"#);
        assert_eq!(client.call("VRANGE k (east +").texts(), ["north", "west"]);
        assert_eq!(client.call("VEMB k west").texts(), ["-3", "0"]);
        assert_eq!(client.call("VRANDMEMBER k -7").items().len(), 7);
        client.check("VADD k VALUES 2 1 1 west NOQUANT", ":0\r\n");
        client.check("VGETATTR k west", "$10\r\n{\"year\":3}\r\n");
        client.check("TYPE k", "+vectorset\r\n");
        server.connect_resp3().check(
            "VSIM k ELE east COUNT 1 WITHSCORES WITHATTRIBS",
            "%1\r\n$4\r\neast\r\n*2\r\n,1\r\n$10\r\n{\"year\":1}\r\n",
        );
        let script = ["EVAL", "return redis.call('VSIM', KEYS[1], 'ELE', 'north')[1]", "1", "k"];
        assert_eq!(client.call_args(&script).text(), "north");
        client.pipeline(&["COPY k copy", "VREM k east", "VREM k north", "VREM k west"]);
        client.check("EXISTS k", ":0\r\n");
        client.check("VCARD copy", ":3\r\n");
        assert!(client.call("INFO modules").text().contains("module:name=vectorset,ver=1,"));
    });
}

#[test]
fn writes_reach_watchers_and_caches_and_access_rules_tell_them_from_reads() {
    at_1_and_4_shards(|server| {
        let (writer, cache) = (&mut server.connect(), &mut server.connect_resp3());
        run(cache, "CLIENT TRACKING ON");
        for write in ["VADD k VALUES 1 1 a", "VADD k VALUES 1 -1 a", "VSETATTR k a {}", "VREM k a"]
        {
            cache.pipeline(&["VSIM k VALUES 1 1", "WATCH k", "MULTI"]);
            run(writer, write);
            assert_eq!(cache.read().items()[1].texts(), ["k"], "{write}");
            assert!(cache.call("EXEC").is_null(), "{write}");
        }
        writer.pipeline(&["ACL SETUSER reader on nopass %R~* +@read", "AUTH reader x"]);
        writer.check("VSIM k VALUES 1 1", "*0\r\n");
        assert!(writer.call("VADD k VALUES 1 1 a").text().starts_with("NOPERM"));
    });
}

#[test]
fn what_would_stall_the_server_is_refused() {
    let server = Server::with_shards(1);
    let client = &mut server.connect();
    let mut refusal = |words: &[&str]| {
        let reply = client.call_args(words);
        if reply.is_error() { reply.text().to_owned() } else { String::new() }
    };
    let (floats, attributes) =
        ("a".repeat(4 << 16), format!(r#"{{"a":"{}"}}"#, "x".repeat(1 << 20)));
    assert!(refusal(&["VADD", "k", "REDUCE", "257", "FP32", &floats, "a"]).contains("multiply"));
    assert!(
        refusal(&["VADD", "k", "FP32", &format!("{floats}aaaa"), "a"]).contains("invalid vector")
    );
    assert!(
        refusal(&["VADD", "k", "VALUES", "9223372036854775807", "a"]).contains("invalid vector")
    );
    assert_eq!(refusal(&["VADD", "k", "VALUES", "1", "1", "a", "SETATTR", &attributes]), "");
    let mut filtered = |filter: &str| refusal(&["VSIM", "k", "ELE", "a", "FILTER", filter]);
    assert!(filtered(&"1+".repeat(1 << 20)).contains("at most"));
    assert!(filtered(&("'y' in .a or ".repeat(100) + "1")).contains("too much work"));
    assert!(refusal(&["VRANDMEMBER", "k", "-9223372036854775807"]).contains("out of range"));
    assert_eq!(refusal(&["VSIM", "k", "ELE", "a", "COUNT", "9223372036854775807"]), "");
}

/// Its filter makes it take many slices, though the set is not very large.
fn long_search(options: &str) -> String {
    let filter = format!("{}.n>=0", "1+".repeat(200));
    format!("VSIM vectors:large VALUES 8 1 2 3 4 5 6 7 8 COUNT 5000 FILTER {filter} {options}")
}

#[test]
fn a_long_search_sees_its_set_as_it_was_whatever_becomes_of_that() {
    let random = &mut Rng::with_seed(crate::support::seed());
    for (shards, protocol, upheaval) in
        [(1, 2, "DEL vectors:large"), (16, 3, "RENAME vectors:large moved"), (4, 3, "FLUSHALL")]
    {
        let server = Server::with_shards(shards);
        let client = &mut server.connect();
        client.call(&format!("HELLO {protocol}"));
        data::write_vector_sets(client, LARGE);
        run(client, "COPY vectors:large vectors:large DB 1");
        let mut lines = Vec::new();
        for options in ["WITHSCORES WITHATTRIBS", "FILTER-EF 1000"] {
            lines.push(long_search(options));
            lines.extend(changes(random, "vectors:large"));
        }
        lines.extend([long_search("TRUTH"), upheaval.into()]);
        // A transaction's searches are done in one go.
        let mut in_transaction = lines.clone();
        in_transaction.pop();
        client.pipeline(&["SELECT 1", "MULTI"]);
        client.pipeline(&in_transaction);
        let expected = client.call("EXEC");
        assert!(expected.items()[0].items().len() > LARGE / 2);
        run(client, "SELECT 0");
        assert!(client.pipeline(&lines)[..in_transaction.len()] == *expected.items(), "{upheaval}");
    }
}

#[test]
fn other_clients_are_served_during_a_long_search() {
    let server = Server::with_shards(1);
    let (searcher, other) = (&mut server.connect(), &mut server.connect());
    data::write_vector_sets(other, LARGE);
    // A search is counted once it has ended. The transaction is in the same batch, so it runs first
    // only if the search has made way.
    let replies = searcher.pipeline(&[&long_search("TRUTH"), "MULTI", "INFO commandstats", "EXEC"]);
    assert!(!replies[3].items()[0].text().contains("cmdstat_vsim"));
    assert!(other.call("INFO commandstats").text().contains("cmdstat_vsim:calls=1,"));
}

fn dump(server: &Server) -> Value {
    server.connect().call("DUMP vectors:large")
}

#[test]
fn a_replica_and_the_files_have_the_same_graph_though_it_changes_while_it_is_saved() {
    let random = &mut Rng::with_seed(crate::support::seed());
    for (shards, preamble) in [(1, "no"), (4, "yes")] {
        let flags = ["--appendonly", "yes", "--aof-use-rdb-preamble", preamble];
        let mut primary = Launch::minium(shards).prompt().flags(&flags).start();
        let client = &mut primary.connect();
        data::write_vector_sets(client, LARGE);
        client.pipeline(&changes(random, "vectors:large"));
        run(client, "EXPIRE vectors:large 100000");

        let before = dump(&primary);
        client.pipeline(&[vec!["BGSAVE".into()], changes(random, "vectors:large")].concat());
        eventually("it is saved", || client.info("rdb_bgsave_in_progress") == "0");
        let snapshot = std::fs::read(primary.dir().join("dump.rdb")).unwrap();
        assert!(dump(&Launch::minium(1).file("dump.rdb", snapshot).start()) == before);

        client.pipeline(&[vec!["BGREWRITEAOF".into()], changes(random, "vectors:large")].concat());
        data::wait_for_rewrite(client);
        let replica = Launch::minium(5 - shards).replica_of(primary.port()).start();
        for _ in 0..2 {
            client.pipeline(&changes(random, "vectors:large"));
            catch_up(&primary, &replica);
        }
        let (expected, contents) = (dump(&primary), Contents::of(client));
        Contents::of(&mut replica.connect()).assert_equals(&contents, "the replica");
        assert!(dump(&replica) == expected);
        primary.crash_and_restart();
        Contents::of(&mut primary.connect()).assert_equals(&contents, "the log");
        assert!(dump(&primary) == expected);
    }
}

#[test]
fn a_set_is_measured_freed_lazily_and_evicted() {
    let server = Server::with_flags(1, DEBUG);
    let client = &mut server.connect();
    let used = |client: &mut Client| client.info("used_memory_dataset").parse::<i64>().unwrap();
    data::write_vector_sets(client, LARGE);
    let before = used(client);
    run(client, "COPY vectors:large copy");
    let (grown, stated) = (used(client) - before, client.call("MEMORY USAGE copy").integer());
    assert!((grown - stated).abs() < stated / 5, "{grown} and {stated}");
    run(client, "UNLINK copy");
    eventually("it is freed", || client.info("lazyfreed_objects") == "1");
    run(client, "CONFIG SET maxmemory-policy allkeys-lru maxmemory 1");
    eventually("it is evicted", || client.call("EXISTS vectors:large").integer() == 0);
    assert!(client.call("VADD k VALUES 1 1 a").text().starts_with("OOM"));
}
