//! A sample of every type and encoding, and a way to read all of a server's data back.

use std::collections::BTreeMap;

use super::{Bytes, Client, Value, eventually};

/// In the year 2096.
pub const FAR_FUTURE: i64 = 4_000_000_000_000;

/// Sends a command that must succeed.
#[track_caller]
pub fn run(client: &mut Client, line: &str) {
    let reply = client.call(line);
    assert!(!reply.is_error(), "{line:.100}: {reply:?}");
}

fn joined(count: usize, word: impl FnMut(usize) -> String) -> String {
    Vec::from_iter((0..count).map(word)).join(" ")
}

/// Writes what every Redis since 7.0 can hold. The large collections have `large` elements.
pub fn write_sample(client: &mut Client, large: usize) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut noise = |len| String::from_iter((0..len).map(|_| random.alphanumeric()));
    let numbers = "0 -1 127 128 -4096 4096 32768 -8388609 2147483648 -9223372036854775808";
    for number in numbers.split(' ') {
        run(client, &format!("SET number:{number} {number}"));
    }
    for line in [
        "SET \"\" \"\"".into(),
        format!("SET padded 007 PXAT {FAR_FUTURE}"),
        format!("SET {} long-name", "k".repeat(300)),
        format!("SET repetitive {}", "abc".repeat(large * 10)),
        format!("SET noise {}", noise(large * 10)),
        format!("SET both {}{}", "abc".repeat(large * 3), noise(large * 10)),
        format!("PFADD hll {}", joined(100, |n| n.to_string())),
        format!("RPUSH list:small a {numbers} \"\""),
        format!("RPUSH list:large {} {}", joined(large, |n| format!("element:{n}")), noise(9000)),
        "SADD set:narrow 1 2 -3".into(),
        format!("SADD set:wide {numbers}"),
        "SADD set:small 2 b 1 a".into(),
        format!("SADD set:large {}", joined(large, |n| format!("member:{n}"))),
        "ZADD zset:small 1.5 a -inf b +inf c 3 4 1e-300 e".into(),
        format!("ZADD zset:large {}", joined(large, |n| format!("{} m{n}", n as f64 / 7.0))),
        format!("HSET hash:small b 1 a \"\" {numbers}"),
        format!("HSET hash:large {}", joined(large, |n| format!("f{n} v{n}"))),
        format!("PEXPIREAT hash:large {FAR_FUTURE}"),
        "XGROUP CREATE stream:empty group $ MKSTREAM".into(),
    ] {
        run(client, &line);
    }
    let entries = (1..=large / 2).map(|n| match n % 50 {
        0 => format!("XADD stream {n}-{} other {numbers} {}", u64::MAX, "x".repeat(n % 5000 + 1)),
        _ => format!("XADD stream {n}-{} name value:{n} count {n}", 9 - n % 10),
    });
    for batch in Vec::from_iter(entries).chunks(500) {
        assert!(!client.pipeline(batch).iter().any(Value::is_error));
    }
    for line in [
        "XGROUP CREATE stream readers 0",
        "XGROUP CREATE stream late $",
        "XGROUP CREATECONSUMER stream readers idle",
        "XREADGROUP GROUP readers ann COUNT 3 STREAMS stream >",
        "XREADGROUP GROUP readers bob COUNT 2 STREAMS stream >",
        "XCLAIM stream readers bob 0 2-7",
        "XDEL stream 1-8 7-2",
        "SELECT 9",
        "SET elsewhere 1",
        "SELECT 0",
    ] {
        run(client, line);
    }
}

/// Writes hashes whose fields have deadlines.
pub fn write_field_deadlines(client: &mut Client, large: usize) {
    for (key, len) in [("timed:small", 4), ("timed:large", large)] {
        run(client, &format!("HSET {key} {}", joined(len, |n| format!("f{n} v{n}"))));
        run(client, &format!("HPEXPIREAT {key} {FAR_FUTURE} FIELDS 2 f0 f2"));
        run(client, &format!("HPEXPIREAT {key} {} FIELDS 1 f1", FAR_FUTURE + 70_000));
    }
}

const RETRIES: [&str; 2] =
    ["XADD orders IDMP till sale-1 * total 5", "XADD orders IDMPAUTO till * total 7 tax 1"];

/// Writes what only Redis 8 can hold: arrays, a producer's records, and released entries.
pub fn write_newer_forms(client: &mut Client, large: usize) {
    for line in [
        "ARRING array:ring 3 a 1 2.5 -0.25 \"\"",
        "ARMSET array:sparse 7 near 1099511627776 far",
        &format!("ARINSERT array:large {}", joined(large, |n| "v".repeat(n % 150 + 1))),
        "ARDELRANGE array:large 60 70",
        &format!("XADD orders {FAR_FUTURE}-0 total 0"),
        "XCFGSET orders IDMP-DURATION 5000",
        RETRIES[0],
        RETRIES[1],
        "XGROUP CREATE orders packers 0",
        "XREADGROUP GROUP packers ann STREAMS orders >",
        &format!("XNACK orders packers FAIL IDS 2 {FAR_FUTURE}-2 {FAR_FUTURE}-0"),
    ] {
        run(client, line);
    }
}

/// Of a server that was given what `write_newer_forms` wrote.
#[track_caller]
pub fn assert_knows_retries(client: &mut Client) {
    for (retry, sequence) in RETRIES.into_iter().zip(1..) {
        assert_eq!(client.call(retry).text(), format!("{FAR_FUTURE}-{sequence}"));
    }
}

/// Writes a Bloom filter of several layers, one that cannot grow, and one for `large` times 20 items.
pub fn write_filters(client: &mut Client, large: usize) {
    run(client, "BF.RESERVE bloom:fixed 0.001 500 NONSCALING");
    run(client, &format!("BF.RESERVE bloom:large 0.01 {}", large * 20));
    for key in ["bloom:grown", "bloom:fixed", "bloom:large"] {
        run(client, &format!("BF.MADD {key} {}", joined(400, |n| n.to_string())));
    }
}

/// As VADD and VSIM take it.
pub fn vector(random: &mut fastrand::Rng, dimensions: usize) -> String {
    let values = Vec::from_iter((0..dimensions).map(|_| (random.f32() - 0.5).to_string()));
    format!("VALUES {dimensions} {}", values.join(" "))
}

/// Writes a small vector set of each kind, and one of `large` elements with 8 dimensions.
pub fn write_vector_sets(client: &mut Client, large: usize) {
    let (random, mut lines) = (&mut fastrand::Rng::with_seed(1), Vec::new());
    for n in 0..20 {
        lines.push(format!("VADD vectors:bits {} e{n} BIN M 4", vector(random, 70)));
        lines.push(format!("VADD vectors:reduced REDUCE 5 {} e{n} NOQUANT", vector(random, 9)));
    }
    for n in 0..large {
        let attributes = if n % 9 == 0 { String::new() } else { format!(r#"SETATTR {{"n":{n}}}"#) };
        lines.push(format!("VADD vectors:large {} e{n} EF 30 {attributes}", vector(random, 8)));
    }
    assert!(!client.pipeline(&lines).iter().any(Value::is_error));
}

/// Writes JSON documents of each layout. The large one has an array and an object of `large` entries.
pub fn write_documents(client: &mut Client, large: usize) {
    let list = joined(large, |n| format!(r#"{{"id":{n},"price":{n}.25}}"#)).replace(' ', ",");
    let names = joined(large, |n| format!(r#""f{n}":"v{n}""#)).replace(' ', ",");
    for line in [
        r#"JSON.SET json:small $ {"b":[1,-70000,2.5,1e30,18446744073709551615],"a":{"é":null},"c":true}"#,
        r#"JSON.SET json:string $ "tab\t\"quoted\"""#,
        &format!(r#"JSON.SET json:large $ {{"gone":0,"list":[{list}],"names":{{{names}}}}}"#),
        "JSON.DEL json:large $.gone",
        &format!("PEXPIREAT json:large {FAR_FUTURE}"),
    ] {
        run(client, line);
    }
}

/// Writes each sketch but the Bloom filter. Chance decides nothing, and the tables grow with `large`.
pub fn write_sketches(client: &mut Client, large: usize) {
    let items = joined(400, |n| n.to_string());
    for line in [
        "CF.RESERVE cuckoo:grown 64 BUCKETSIZE 3 EXPANSION 2".into(),
        format!("CF.INSERT cuckoo:grown ITEMS {items}"),
        "CF.DEL cuckoo:grown 7".into(),
        format!("CF.INSERT cuckoo:large CAPACITY {} ITEMS {items}", large * 30),
        format!("CMS.INITBYDIM counts:large {} 4", large * 2),
        format!("CMS.INCRBY counts:large {items}"),
        format!("TOPK.RESERVE top:large 5 {} 3 0.9", large.max(1000)),
        "TOPK.INCRBY top:large a 5 b 9 c 5 d 1 e 5 f 7 g 5".into(),
        "TOPK.RESERVE top:empty 2".into(),
        "TDIGEST.CREATE digest COMPRESSION 40".into(),
        format!("TDIGEST.ADD digest {}", joined(400, |n| (n * 37 % 401).pow(2).to_string())),
        "TDIGEST.CREATE digest:single".into(),
        "TDIGEST.ADD digest:single -1.5".into(),
        "TDIGEST.CREATE digest:empty".into(),
    ] {
        run(client, &line);
    }
}

/// Each key's type, content and deadline, by database and name.
#[derive(PartialEq)]
pub struct Contents(pub BTreeMap<(usize, Bytes), Vec<Value>>);

impl Contents {
    /// Leaves database 0 selected.
    pub fn of(client: &mut Client) -> Self {
        let mut contents = BTreeMap::new();
        for db in (0..16).rev() {
            run(client, &format!("SELECT {db}"));
            for key in client.call("KEYS *").items() {
                contents.insert((db, Bytes(key.bytes().to_vec())), content(client, key.bytes()));
            }
        }
        Self(contents)
    }

    /// Without what replaying commands does not bring back: when consumers were last seen, and
    /// where a stream's nodes end.
    pub fn as_replayed(client: &mut Client) -> Self {
        let (mut contents, names) =
            (Self::of(client), ["seen-time", "active-time", "radix-tree-keys"]);
        contents.0.values_mut().for_each(|parts| blank_after(parts, &names));
        contents
    }

    /// Without any time that depends on when the data was written.
    pub fn without_times(client: &mut Client) -> Self {
        let mut contents = Self::as_replayed(client);
        contents.0.values_mut().for_each(|parts| blank_times(parts));
        contents
    }

    #[track_caller]
    pub fn assert_equals(&self, expected: &Self, context: &str) {
        assert!(!expected.0.is_empty(), "{context}: there is nothing to compare");
        for key in self.0.keys().chain(expected.0.keys()) {
            let (found, expected) = (self.0.get(key), expected.0.get(key));
            let show = |content| format!("{:.5000}", format!("{content:?}"));
            assert!(found == expected, "{context}: {key:?}\n{}\n{}", show(found), show(expected));
        }
    }
}

/// A key's type, content and deadline.
pub fn content(client: &mut Client, key: &[u8]) -> Vec<Value> {
    let mut ask = |before: &str, after: &str| {
        let words = |text: &str| Vec::from_iter(text.split_whitespace().map(Vec::from));
        client.call_args(&[words(before), vec![key.to_vec()], words(after)].concat())
    };
    let sorted = |reply: Value, group: usize| {
        let mut groups = Vec::from_iter(reply.items().chunks(group));
        groups.sort();
        Value::Array(groups.concat())
    };
    let mut parts = vec![ask("TYPE", ""), ask("PEXPIRETIME", "")];
    match parts[0].text().to_owned().as_str() {
        "string" => parts.push(ask("GET", "")),
        "list" => parts.push(ask("LRANGE", "0 -1")),
        "set" => parts.push(sorted(ask("SMEMBERS", ""), 1)),
        "zset" => parts.push(ask("ZRANGE", "0 -1 WITHSCORES")),
        "stream" => {
            let info = ask("XINFO STREAM", "FULL COUNT 0");
            parts.extend(common_stream_fields(&info));
        }
        "array" => parts.extend([ask("ARSCAN", "0 18446744073709551614"), ask("ARNEXT", "")]),
        "MBbloom--" => {
            parts
                .extend(["CAPACITY", "FILTERS", "ITEMS", "EXPANSION"].map(|of| ask("BF.INFO", of)));
            parts.push(ask("BF.MEXISTS", &joined(2000, |n| n.to_string())));
        }
        "vectorset" => {
            let (names, info) = (ask("VRANGE", "- +"), ask("VINFO", ""));
            // The figures after the size are each server's own.
            parts.extend_from_slice(&info.items()[..10]);
            let mut requests = Vec::new();
            for name in names.items().iter().map(Value::bytes) {
                requests.extend(super::encode(&[b"VEMB", key, name, b"RAW"]));
                requests.extend(super::encode(&[b"VGETATTR", key, name]));
            }
            client.send_raw(requests);
            parts.extend((0..2 * names.items().len()).map(|_| client.read()));
            parts.push(names);
        }
        "ReJSON-RL" => parts.push(ask("JSON.GET", "")),
        "MBbloomCF" => {
            parts.extend([ask("CF.INFO", ""), ask("CF.MEXISTS", &joined(800, |n| n.to_string()))])
        }
        "CMSk-TYPE" => {
            parts.extend([ask("CMS.INFO", ""), ask("CMS.QUERY", &joined(800, |n| n.to_string()))])
        }
        "TopK-TYPE" => {
            parts.extend([
                ask("TOPK.INFO", ""),
                ask("TOPK.LIST", "WITHCOUNT"),
                ask("TOPK.COUNT", "a d g"),
            ]);
        }
        "TDIS-TYPE" => parts.extend([
            ask("TDIGEST.QUANTILE", "0 0.01 0.3 0.5 0.9 1"),
            ask("TDIGEST.RANK", "9 99999"),
        ]),
        "hash" => {
            let fields = sorted(ask("HGETALL", ""), 2);
            let count = (fields.items().len() / 2).to_string();
            let mut words = vec![&b"HPEXPIRETIME"[..], key, b"FIELDS", count.as_bytes()];
            words.extend(fields.items().iter().step_by(2).map(Value::bytes));
            parts.extend([client.call_args(&words), fields]);
        }
        _ => {}
    }
    parts
}

/// Leaves out statistics, and the fields that only Redis 8 has while they are at their defaults.
fn common_stream_fields(map: &Value) -> Vec<Value> {
    let mut fields = Vec::new();
    for [name, value] in map.items().as_chunks().0 {
        let value = match (name.text(), value) {
            ("radix-tree-nodes" | "iids-added" | "iids-duplicates", _)
            | ("idmp-duration" | "idmp-maxsize", Value::Integer(100))
            | ("pids-tracked" | "iids-tracked" | "nacked-count", Value::Integer(0)) => continue,
            ("groups", groups) => Value::Array(
                groups.items().iter().map(common_stream_fields).map(Value::Array).collect(),
            ),
            _ => value.clone(),
        };
        fields.extend([name.clone(), value]);
    }
    fields
}

/// Copies every key of `from`'s selected database into `to`'s, by DUMP and RESTORE.
pub fn copy_by_dump(from: &mut Client, to: &mut Client) {
    for key in from.call("KEYS *").items().iter().map(Value::bytes) {
        let deadline = from.call_args(&[b"PEXPIRETIME", key]).integer().max(0).to_string();
        let payload = from.call_args(&[b"DUMP", key]);
        let words = [b"RESTORE", key, deadline.as_bytes(), payload.bytes(), b"ABSTTL"];
        assert_eq!(to.call_args(&words), Value::ok(), "{}", key.escape_ascii());
    }
}

pub fn write_library(client: &mut Client) {
    let source = "#!lua name=sample\nredis.register_function('answer', function() return 42 end)";
    assert_eq!(client.call_args(&["FUNCTION", "LOAD", source]).text(), "sample");
}

#[track_caller]
pub fn assert_has_library(client: &mut Client) {
    client.check("FCALL answer 0", ":42\r\n");
}

pub fn wait_for_rewrite(client: &mut Client) {
    let fields = ["aof_rewrite_scheduled", "aof_rewrite_in_progress"];
    eventually("the rewrite ends", || fields.iter().all(|field| client.info(field) == "0"));
}

/// Blanks the value after each of `names`, at any depth.
fn blank_after(values: &mut [Value], names: &[&str]) {
    for index in 0..values.len() {
        if index > 0 && names.iter().any(|name| values[index - 1] == Value::bulk(name)) {
            values[index] = Value::Null;
        } else if let Some(items) = values[index].items_mut() {
            blank_after(items, names);
        }
    }
}

/// Blanks every integer that could be a time since 2020 and before `FAR_FUTURE`.
fn blank_times(values: &mut [Value]) {
    for value in values {
        match value {
            Value::Integer(1_577_836_800_000..FAR_FUTURE) => *value = Value::Null,
            _ => value.items_mut().into_iter().for_each(|items| blank_times(items)),
        }
    }
}
