//! The JSON commands. `crates/json` tests paths and updates against a model.

use crate::support::data::run;
use crate::support::{Client, Server, Value, at_1_and_4_shards, eventually};

const DOCUMENT: &str = r#"{"n":1,"s":"é","on":true,"a":[1,2.0,[3]],"o":{"n":"x","a":[]}}"#;

/// Each line has a request and, after `=>`, its reply in RESP with `|` for each line's end.
#[track_caller]
pub fn converse(client: &mut Client, lines: &str) {
    for line in lines.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (request, reply) = line.split_once(" => ").unwrap();
        client.check(request, reply.replace('|', "\r\n") + "\r\n");
    }
}

fn with_document(mut client: Client) -> Client {
    run(&mut client, &format!("JSON.SET k $ {DOCUMENT}"));
    client
}

#[test]
fn a_jsonpath_is_answered_for_each_match_and_a_legacy_path_for_one() {
    let lines = r#"
        JSON.GET k $..n => $7|[1,"x"]
        JSON.GET k ..n => $1|1
        JSON.GET k n $.a[-1] n => $25|{"n":[1],"$.a[-1]":[[3]]}
        JSON.GET k INDENT > NEWLINE / SPACE _ o => $23|{/>"n":_"x",/>"a":_[]/}
        JSON.GET k $.none => $2|[]
        JSON.GET k none => -ERR Path does not exist
        JSON.GET missing $ => $-1
        JSON.TYPE k $.a.* => *3|$7|integer|$6|number|$5|array
        JSON.STRLEN k $..n => *2|$-1|:1
        JSON.STRLEN k n => -WRONGTYPE wrong type of path value - expected string
        JSON.OBJKEYS k o => *2|$1|n|$1|a
        JSON.OBJLEN k none => $-1
        JSON.ARRINDEX k $..a [3] => *2|:2|:-1
        JSON.ARRINDEX k a 2 => :-1
        JSON.RESP k o => *5|+{|$1|n|$1|x|$1|a|*1|+[
        JSON.NUMINCRBY k $..n 1.5 => $10|[2.5,null]
        JSON.NUMMULTBY k a[0] 9223372036854775807 => $19|9223372036854775807
        JSON.NUMMULTBY k $.a.* 3 => -ERR numeric overflow
        JSON.TOGGLE k on => $5|false
        JSON.STRAPPEND k $.s "!" => *1|:3
        JSON.ARRAPPEND k $..a 4 5 => *2|:5|:2
        JSON.ARRINSERT k $..a 3 0 => -ERR index out of bounds
        JSON.ARRTRIM k a 1 -2 => :3
        JSON.ARRPOP k $..a 0 => *2|$3|2.0|$1|4
        JSON.SET k $.n 0 NX => $-1
        JSON.SET k $.x.y 0 => $-1
        JSON.SET k $..x 0 => -Err wrong static path
        JSON.SET missing $.x 0 => -ERR new objects must be created at the root
        JSON.MERGE k $ {"n":null,"o":{"n":{"m":1}}} => +OK
        JSON.CLEAR k $.a => :1
        JSON.GET k => $55|{"o":{"n":{"m":1},"a":[5]},"s":"é!","on":false,"a":[]}
        JSON.SET k $ [0.1,1,"a",0.12345678] FPHA FP16 => +OK
        JSON.GET k => $24|[0.1,1.0,"a",0.12345678]
        JSON.SET k $ [1 => -EOF while parsing a list at line 1 column 2
        JSON.DEL k $.* => :4
        SET k text NX => +OK
        JSON.GET k => -Existing key has wrong Redis type"#;
    at_1_and_4_shards(|server| converse(&mut with_document(server.connect()), lines));
}

#[test]
fn resp3_has_its_own_types() {
    let lines = r#"
        JSON.TYPE k n => *1|$7|integer
        JSON.NUMINCRBY k n 1 => *1|:2
        JSON.NUMINCRBY k $.a.* 1 => *3|:2|,3|_
        JSON.GET k FORMAT EXPAND $.o on => *2|*1|%2|$1|n|$1|x|$1|a|*0|*1|#t
        JSON.GET k FORMAT EXPAND1 $.a.* => *1|*3|:2|,3|$3|[3]
        JSON.ARRPOP k FORMAT EXPAND $.a => *1|*1|:3"#;
    at_1_and_4_shards(|server| converse(&mut with_document(server.connect_resp3()), lines));
}

#[test]
fn several_documents_are_set_together_or_not_at_all_whatever_their_shards() {
    let lines = r#"
        JSON.MSET a $ 1 b $ [2] c $ 3 k $.n 4 => +OK
        JSON.MSET a $ 5 b $[1] 5 => -ERR array index out of range
        JSON.MSET a $ 5 c $ x => -expected value at line 1 column 1
        JSON.MSET a $ 5 d $.x 5 => -ERR new objects must be created at the root
        JSON.MGET a b missing c . => *4|$1|1|$3|[2]|$-1|$1|3
        EVAL return(redis.call('JSON.MGET','k','a','$.n')) 0 => *2|$3|[4]|$2|[]"#;
    for shards in [1, 4, 16] {
        converse(&mut with_document(Server::with_shards(shards).connect()), lines);
    }
}

#[test]
fn a_change_is_announced_breaks_a_watch_and_keeps_the_deadline() {
    at_1_and_4_shards(|server| {
        let (mut writer, mut listener) = (with_document(server.connect()), server.connect_resp3());
        run(&mut writer, "CONFIG SET notify-keyspace-events Kd");
        run(&mut writer, "PEXPIREAT k 4000000000000");
        listener.pipeline(&["SUBSCRIBE __keyspace@0__:k"]);
        let large = format!("SET k $ [{}0]", "1000,".repeat(3000));
        for write in ["TOGGLE k on", "ARRPOP k a", "DEL k s", &large, "SET k $ [1]", "CLEAR k"] {
            let mut watcher = server.connect_resp3();
            watcher.pipeline(&["CLIENT TRACKING ON", "JSON.GET k", "WATCH k"]);
            // This one changes nothing.
            run(&mut writer, "JSON.ARRAPPEND k $.none 1");
            run(&mut writer, &format!("JSON.{write}"));
            let name = write.split(' ').next().unwrap().to_lowercase();
            assert_eq!(listener.read().items()[2].text(), format!("json.{name}"));
            assert_eq!(watcher.read().items()[0].text(), "invalidate");
            assert!(watcher.pipeline(&["MULTI", "EXEC"])[1].is_null());
        }
        writer.check("PEXPIRETIME k", ":4000000000000\r\n");
    });
}

#[test]
fn documents_are_compact_are_counted_and_are_evicted() {
    let server = Server::with_shards(4);
    let client = &mut server.connect();
    let text: String = include_str!("../../benches/order.json").split_whitespace().collect();
    run(client, &format!("JSON.SET order:1 $ {text}"));
    let usage = |client: &mut Client, key: &str| {
        client.call(&format!("MEMORY USAGE {key}")).integer() as usize
    };
    assert!((text.len() / 2..text.len() * 13 / 10).contains(&usage(client, "order:1")));

    run(client, &format!("JSON.SET orders $ [{}]", [&text[..]; 200].join(",")));
    client.pipeline(&["COPY orders copy", "JSON.ARRTRIM orders $ 0 9"]);
    assert!(usage(client, "copy") > 100 * text.len() && usage(client, "orders") < 20 * text.len());
    client.check("JSON.ARRLEN copy", ":200\r\n");
    run(client, "CONFIG SET maxmemory 1");
    eventually("writes are refused", || client.call("JSON.SET new $ 1").text().starts_with("OOM"));
    run(client, "CONFIG SET maxmemory-policy allkeys-lru");
    eventually("they are evicted", || {
        client.pipeline(&["JSON.SET new $ 1", "EXISTS order:1 orders copy"])[1] == Value::Integer(0)
    });
}

#[test]
fn a_reply_that_a_short_request_makes_too_long_is_refused() {
    let server = Server::with_flags(1, &["--proto-max-bulk-len", "1mb"]);
    let client = &mut server.connect_resp3();
    run(client, &format!("JSON.SET k $ [{{\"{}\":1}}]", "x".repeat(100_000)));
    let path = format!("$[{}]", ["0"; 20].join(","));
    for command in ["GET k", "GET k FORMAT EXPAND", "MGET k", "RESP k", "OBJKEYS k"] {
        let reply = client.call(&format!("JSON.{command} {path}"));
        assert!(reply.text().starts_with("ERR the reply would be longer"), "{command}");
    }
}

#[test]
fn clients_find_the_module_and_its_category() {
    let server = Server::with_shards(1);
    let client = &mut with_document(server.connect());
    assert!(
        client.call("MODULE LIST").items().iter().any(|it| it.field("name").text() == "ReJSON")
    );
    assert!(client.call("INFO modules").text().contains("module:name=ReJSON,ver=80800,"));
    client.pipeline(&["ACL SETUSER u on nopass ~* +@json -@write", "AUTH u any"]);
    client.check("JSON.GET k n", "$1\r\n1\r\n");
    assert!(client.call("JSON.DEL k").text().starts_with("NOPERM"));
}
