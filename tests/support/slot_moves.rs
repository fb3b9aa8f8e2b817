//! Moves whole slots under writes, and checks every reply and every key against a lone server.

use super::cluster::{Node, settle};
use super::data::{self, run};
use super::{Client, Server, Value, eventually};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

/// The first of three primaries has these, among which are `{b}` and `{f}`.
pub const THIRD: &str = "0 5460";
const TAGS: [&str; 2] = ["b", "f"];

#[derive(Clone, Copy, Debug)]
pub enum Protocol {
    /// Redis's.
    Pull,
    /// Valkey's.
    Push,
}

impl Protocol {
    pub fn start(self, from: &Node, to: &Node, ranges: &str) {
        match self {
            Self::Pull => run(&mut to.connect(), &format!("CLUSTER MIGRATION IMPORT {ranges}")),
            Self::Push => {
                let line = format!("CLUSTER MIGRATESLOTS SLOTSRANGE {ranges} NODE {}", to.id());
                run(&mut from.connect(), &line)
            }
        }
    }

    /// The state of the node's latest migration, and its error.
    pub fn latest(self, node: &Node) -> (String, String) {
        let (line, error) = match self {
            Self::Pull => ("CLUSTER MIGRATION STATUS ALL", "last_error"),
            Self::Push => ("CLUSTER GETSLOTMIGRATIONS", "message"),
        };
        let describe =
            |it: &Value| (it.field("state").text().into(), it.field(error).text().into());
        node.connect().call(line).items().first().map(describe).unwrap_or_default()
    }

    #[track_caller]
    pub fn wait_for(self, node: &Node, state: &str) -> String {
        eventually(&format!("the migration is {state}"), || self.latest(node).0 == state);
        self.latest(node).1
    }

    #[track_caller]
    pub fn complete(self, from: &Node, to: &Node) {
        let state = if matches!(self, Self::Pull) { "completed" } else { "success" };
        let (first, second) = if matches!(self, Self::Pull) { (to, from) } else { (from, to) };
        [first, second].iter().for_each(|node| _ = self.wait_for(node, state));
    }
}

/// Writes to keys of `THIRD`, and to the same keys on a server of its own.
pub struct Workload {
    pub model: Server,
    random: fastrand::Rng,
    /// Names with no hash tag, whose slots are all over the range.
    scattered: Vec<String>,
    large: usize,
}

impl Workload {
    /// Fills `owner`. Each large value has `large` elements.
    pub fn new(owner: &Node, scattered: usize, large: usize) -> Self {
        let is_inside = |name: &String| minium_base::slots::slot_of(name.as_bytes()) <= 5460;
        let names = (0..).map(|number| format!("k{number}")).filter(is_inside).take(scattered);
        let (model, random) = (Server::with_shards(1), fastrand::Rng::with_seed(super::seed()));
        let own = Self { model, random, scattered: names.collect(), large };
        let mut lines = Vec::from_iter(own.scattered.iter().map(|name| format!("SET {name} 0")));
        for tag in TAGS {
            lines.extend((0..scattered / 10).map(|at| format!("SET {{{tag}}}{at} {at}")));
            for start in (0..large).step_by(500) {
                let all =
                    |each: fn(usize) -> String| String::from_iter((start..start + 500).map(each));
                lines.extend([
                    format!("HSET {{{tag}}}hash{}", all(|at| format!(" element:{at} {at}"))),
                    format!("SADD {{{tag}}}set{}", all(|at| format!(" element:{at}"))),
                    format!("ZADD {{{tag}}}zset{}", all(|at| format!(" {at} element:{at}"))),
                    format!("RPUSH {{{tag}}}list{}", all(|at| format!(" element:{at}"))),
                    format!("APPEND {{{tag}}}text {}", all(|at| format!("element:{at}"))),
                ]);
            }
            lines.push(format!("XGROUP CREATE {{{tag}}}stream group 0 MKSTREAM"));
        }
        for mut client in [owner.connect(), own.model.connect()] {
            lines
                .chunks(500)
                .for_each(|it| assert!(!client.pipeline(it).iter().any(Value::is_error)));
        }
        own
    }

    fn next_write(&mut self) -> String {
        let random = &mut self.random;
        let (tag, number) = (TAGS[random.usize(..2)], random.u32(1..1000));
        let [first, second] = [(); 2].map(|()| random.usize(..self.scattered.len() / 8));
        let (element, far) =
            (format!("element:{}", random.usize(..2 * self.large)), data::FAR_FUTURE);
        let plain = &self.scattered[random.usize(..self.scattered.len())];
        let line = match random.u8(..24) {
            0..4 => format!("INCR {plain}"),
            4 => format!("PEXPIREAT {plain} {}", far + i64::from(number)),
            5 => format!("HINCRBY @hash {element} {number}"),
            6 => format!("HDEL @hash {element}"),
            7 => format!("HPEXPIREAT @hash {} FIELDS 1 {element}", far + i64::from(number)),
            8 => format!("{} @set {element}", if random.bool() { "SADD" } else { "SREM" }),
            9 => format!("ZINCRBY @zset {number} {element}"),
            10 => format!("ZREM @zset {element}"),
            11 => format!("PEXPIREAT @zset {}", far + i64::from(number)),
            12 => "LMOVE @list @taken LEFT RIGHT".into(),
            13 => format!("SETRANGE @text {} {number}", random.usize(..self.large)),
            14 => format!("MSET @{first} {number} @{second} {number}"),
            15 => format!("RENAME @{first} @{second}"),
            16 => format!("COPY @{first} @{second} REPLACE"),
            17 => format!("EVAL return(redis.call('incr',KEYS[1])) 1 @{first}"),
            18 => format!("XADD @stream 1-* name {number}"),
            19 => "ZPOPMIN @zset".into(),
            20 => format!("SMOVE @set @others {element}"),
            21 => "XREADGROUP GROUP group reader COUNT 1 STREAMS @stream >".into(),
            22 => format!("ZRANGESTORE @top @zset 0 {}", number % 9),
            _ => format!("DEL @{first} @{second}"),
        };
        line.replace('@', &format!("{{{tag}}}"))
    }

    /// Runs `work` under writes, which go to `from` until it says that the slots have moved to `to`.
    pub fn during(&mut self, from: &Node, to: &Node, work: impl FnOnce()) {
        struct Stop<'a>(&'a AtomicBool);
        impl Drop for Stop<'_> {
            fn drop(&mut self) {
                self.0.store(true, SeqCst);
            }
        }
        let is_over = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let (mut client, mut done) = (from.connect(), Vec::new());
                while !is_over.load(SeqCst) {
                    let lines = Vec::from_iter((0..20).map(|_| self.next_write()));
                    let mut replies = client.pipeline(&lines);
                    let is_moved = |it: &Value| it.is_error() && it.text().starts_with("MOVED");
                    if let Some(first) = replies.iter().position(is_moved) {
                        assert!(replies.drain(first..).all(|reply| is_moved(&reply)));
                        client = to.connect();
                        replies.extend(client.pipeline(&lines[first..]));
                    }
                    done.push((lines, replies));
                    // It eases off, or on a slow machine there would be ever more to send and to check.
                    std::thread::sleep(Duration::from_micros(100 * done.len() as u64));
                }
                let mut model = self.model.connect();
                for (lines, replies) in done {
                    assert_eq!(replies, model.pipeline(&lines), "{lines:?}");
                }
            });
            let _stop = Stop(&is_over);
            work();
        });
    }

    /// The node has just the model's keys, as they are there.
    #[track_caller]
    pub fn assert_held_by(&self, node: &Node) {
        let (model, client) = (&mut self.model.connect(), &mut node.connect());
        run(client, "READONLY");
        eventually("it has as many keys", || client.call("DBSIZE") == model.call("DBSIZE"));
        let keys = model.call("KEYS *");
        let reads = |key: &str| match key.split_once('}').map_or("", |(_, name)| name) {
            "hash" => vec![format!("HGETALL {key}")],
            "set" | "others" => vec![format!("SORT_RO {key} ALPHA")],
            "zset" | "top" => {
                vec![format!("ZRANGE {key} 0 -1 WITHSCORES"), format!("PEXPIRETIME {key}")]
            }
            "list" | "taken" => vec![format!("LRANGE {key} 0 -1")],
            "stream" => vec![format!("XRANGE {key} - +"), format!("XPENDING {key} group")],
            _ => vec![format!("GET {key}"), format!("PEXPIRETIME {key}")],
        };
        for lines in Vec::from_iter(keys.texts().into_iter().flat_map(reads)).chunks(500) {
            let both = client.pipeline(lines).into_iter().zip(model.pipeline(lines));
            for (line, (found, expected)) in lines.iter().zip(both) {
                match line.strip_prefix("HGETALL ") {
                    Some(key) => {
                        assert!(fields(client, key, &found) == fields(model, key, &expected))
                    }
                    None => assert!(found == expected, "{line}"),
                }
            }
        }
    }

    /// Moves `THIRD` under writes, and checks both nodes.
    #[track_caller]
    pub fn move_third(&mut self, protocol: Protocol, nodes: &[Node], from: usize, to: usize) {
        let (from, to) = (&nodes[from], &nodes[to]);
        self.during(from, to, || {
            protocol.start(from, to, THIRD);
            protocol.complete(from, to);
        });
        settle(nodes);
        self.assert_held_by(to);
        eventually("the source has no keys", || {
            !from.connect().call("INFO keyspace").text().contains("keys=")
        });
    }
}

/// A hash's fields in order, and their deadlines.
fn fields(client: &mut Client, key: &str, all: &Value) -> (Vec<String>, Value) {
    let texts = all.texts();
    let mut pairs = Vec::from_iter(texts.chunks(2));
    pairs.sort();
    let count = pairs.len().to_string();
    let words =
        ["HPEXPIRETIME", key, "FIELDS", &count].into_iter().chain(pairs.iter().map(|it| it[0]));
    let deadlines = client.call_args(&Vec::from_iter(words));
    (pairs.iter().map(|pair| pair.join(" ")).collect(), deadlines)
}
