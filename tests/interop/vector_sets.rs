//! Vector sets, against stock Redis 8.

use crate::support::data::{self, Contents, run, vector};
use crate::support::replicas::catch_up;
use crate::support::{Client, Launch, Peer, Server, Value};
use fastrand::Rng;

const DEBUG: &[&str] = &["--enable-debug-command", "yes"];

fn one_of(random: &mut Rng, choices: &[&str]) -> String {
    choices[random.usize(..choices.len())].into()
}

fn expression(random: &mut Rng, depth: u8) -> String {
    let operands =
        [".n", ".n", ".s", ".l", ".t", ".z", "2", "-1.5", "0", "'b'", "\"3\"", "[2,'ab']"];
    let operators = "and or && || == != < <= > >= in + - * / % **";
    match random.u8(..8) {
        _ if depth == 0 => one_of(random, &operands),
        0 => format!("!({} )", expression(random, depth - 1)),
        1 => format!("( {} )", expression(random, depth - 1)),
        2 => format!("{} != null", expression(random, depth - 1)),
        _ => {
            let operator = one_of(random, &Vec::from_iter(operators.split(' ')));
            format!(
                "{} {operator} {}",
                expression(random, depth - 1),
                expression(random, depth - 1)
            )
        }
    }
}

fn attributes(random: &mut Rng) -> String {
    let mut value = || one_of(random, &["2", "3", "0", "-1.5", "\"ab\"", "\"b\"", "\"3\"", "null"]);
    let (n, s, item, z) = (value(), value(), value(), value());
    let last = one_of(random, &[r#""t":true}"#, r#""t":false"#, r#""t":{}}"#, r#""u":1}"#]);
    format!(r#"{{"o":{{"n":"}}"}},"n":{n},"s":{s},"l":[{item},[2],"a\"b"],"z":{z},{last}"#)
}

/// Its words. Sets stay so small that both servers search all of one.
fn command(random: &mut Rng) -> Vec<String> {
    let sets =
        [("q", "", ""), ("f", "", "NOQUANT M 40"), ("b", "", "BIN"), ("r", "REDUCE 18", "Q8")];
    let (mut key, reduce, kind) = sets[random.usize(..sets.len())];
    let (name, mut dimensions) = (format!("e{}", random.u8(..12)), 21);
    let mut fault = String::new();
    match random.u8(..40) {
        0 => key = "string",
        1 => (key, dimensions) = (["q", "r", "missing"][random.usize(..3)], 18),
        2 => {
            fault =
                one_of(random, &["x", "EF", "EF 0", "M 3", "M 5", "BIN", "COUNT 0", "EPSILON 0"])
        }
        _ => {}
    }
    let bound =
        |random: &mut Rng| one_of(random, &["-", "+", "[e3", "(e3", "[e10", "(e7", "e", "["]);
    let line = match random.u8(..20) {
        // A fault must not be what settles a set's shape.
        0..5 if key != "missing" => {
            let options = one_of(random, &["", "CAS", "EF 50", "SETATTR JSON"]);
            format!("VADD {key} {reduce} {} {name} {kind} {options}", vector(random, dimensions))
        }
        5 if name != "e0" => format!("VREM {key} {name}"),
        6..8 => format!("VSETATTR {key} {name} JSON"),
        8 => format!("{} {key} {name}", one_of(random, &["VGETATTR", "VISMEMBER", "VEMB"])),
        9 => format!("VEMB {key} {name} RAW"),
        10 => format!("{} {key}", one_of(random, &["VCARD", "VDIM"])),
        11 => format!("VRANGE {key} {} {} {}", bound(random), bound(random), random.i8(-1..4)),
        12 => format!("DEBUG DIGEST-VALUE {key}"),
        // Bits give many ties, and Redis's sum of floats depends on the processor.
        _ if key == "b" || key == "f" => format!("VSIM {key} ELE {name} FILTER TEST COUNT 20"),
        13..16 => format!("VSIM {key} ELE {name} WITHATTRIBS FILTER TEST"),
        _ => {
            let options =
                ["COUNT 3", "WITHSCORES", "WITHATTRIBS WITHSCORES", "EPSILON 0.5", "TRUTH"];
            format!("VSIM {key} {} {}", vector(random, dimensions), one_of(random, &options))
        }
    };
    let words = line.split_whitespace().chain(fault.split_whitespace());
    Vec::from_iter(words.map(|word| match word {
        "JSON" => attributes(random),
        "TEST" => expression(random, 2),
        _ => word.into(),
    }))
}

fn comparable(words: &[String], mut reply: Value) -> Value {
    // Redis has these commands' names in capitals.
    if reply.is_error() && reply.text().starts_with("ERR wrong number") {
        return Value::bulk(reply.text().to_lowercase());
    }
    if words[0] == "VSIM" && ["b", "f"].contains(&&*words[1]) && !reply.is_error() {
        reply.items_mut().expect("an array").sort();
    }
    reply
}

#[test]
fn random_commands_get_redis_replies() {
    let redis = Peer::Redis8.launch().flags(DEBUG).start();
    for (shards, protocol) in [(1, 2), (4, 3)] {
        // Not the run's seed: two scores may be equal, and their order is then each server's own.
        let (random, minium) = (&mut Rng::with_seed(protocol), Server::with_flags(shards, DEBUG));
        let mut clients = [minium.connect(), redis.connect()];
        let values = vector(random, 21);
        let sets = ["q V e0", "f V e0 NOQUANT M 40", "b V e0 BIN", "r REDUCE 18 V e0"];
        for client in &mut clients {
            client.pipeline(&[&format!("HELLO {protocol}"), "FLUSHALL", "SET string x"]);
            client.pipeline(&sets.map(|set| format!("VADD {}", set.replace('V', &values))));
        }
        for words in (0..2000).map(|_| command(random)) {
            let [ours, theirs] =
                clients.each_mut().map(|it| comparable(&words, it.call_args(&words)));
            assert_eq!(ours, theirs, "{words:?}");
        }
    }
}

/// An element of the large set is the nearest to itself, as a walk of a sound graph finds.
fn assert_searchable(client: &mut Client) {
    let names = client.call("VRANGE vectors:large - + 200");
    let search = |name| format!("VSIM vectors:large ELE {name} COUNT 3 EF 50");
    let replies = client.pipeline(&Vec::from_iter(names.texts().into_iter().map(search)));
    let found = names.items().iter().zip(&replies).filter(|(name, it)| it.items().contains(name));
    assert!(found.count() > names.items().len() * 9 / 10);
}

/// New elements only, since Redis does not log a VADD that replaces a vector.
fn change(client: &mut Client, prefix: &str) {
    let random = &mut Rng::with_seed(u64::from(prefix.as_bytes()[0]));
    for number in 0..150 {
        run(client, &format!("VADD vectors:large {} {prefix}{number}", vector(random, 8)));
        run(client, &format!("VREM vectors:large e{}", random.usize(..1000)));
    }
}

fn assert_same(one: &Server, other: &Server, context: &str) {
    Contents::of(&mut one.connect()).assert_equals(&Contents::of(&mut other.connect()), context);
    assert_searchable(&mut one.connect());
}

#[test]
fn sets_move_both_ways_by_every_road() {
    let launches: [fn() -> Launch; 2] = [|| Launch::minium(4), || Peer::Redis8.launch()];
    for (from, to) in [(launches[0], launches[1]), (launches[1], launches[0])] {
        let source = from().prompt().flags(&["--appendonly", "yes"]).start();
        let client = &mut source.connect();
        data::write_vector_sets(client, 1000);

        let target = to().start();
        data::copy_by_dump(client, &mut target.connect());
        assert_same(&target, &source, "DUMP");
        // The graph is one that its new server can go on with, and give back.
        change(&mut target.connect(), "there");
        run(client, "FLUSHALL");
        data::copy_by_dump(&mut target.connect(), client);
        assert_same(&source, &target, "DUMP and back");

        let replica = to().replica_of(source.port()).start();
        catch_up(&source, &replica);
        change(client, "streamed");
        catch_up(&source, &replica);
        assert_same(&replica, &source, "replication");

        run(client, "SAVE");
        let snapshot = std::fs::read(source.dir().join("dump.rdb")).unwrap();
        assert_same(&to().file("dump.rdb", snapshot).start(), &source, "RDB");
        run(client, "BGREWRITEAOF");
        data::wait_for_rewrite(client);
        change(client, "logged");
        run(client, "WAITAOF 1 0 0");
        let replayed = to()
            .flags(&["--appendonly", "yes"])
            .directory(&source.dir().join("appendonlydir"))
            .start();
        assert_same(&replayed, &source, "AOF");
    }
}

#[test]
fn redis_loads_a_rewrite_that_is_all_commands() {
    let flags = ["--appendonly", "yes", "--aof-use-rdb-preamble", "no"];
    let source = Server::with_flags(4, &flags);
    let client = &mut source.connect();
    data::write_vector_sets(client, 1500);
    run(client, "BGREWRITEAOF");
    data::wait_for_rewrite(client);
    let redis =
        Peer::Redis8.launch().flags(&flags).directory(&source.dir().join("appendonlydir")).start();
    assert_same(&redis, &source, "AOF");
}
