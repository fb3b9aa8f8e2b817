//! `--prefill`: the writes that give a workload's reads something to find.

use anyhow::{Result, ensure};

use super::{Command, Load, NUMBER, TTL, VALUE, Workload, builtin, routing};
use crate::reply::Expect;

/// What a read looks up.
#[derive(Clone, Copy)]
enum Target {
    String,
    /// Every argument is a string's key.
    Strings,
    /// Every argument is a key, which another command may give a type.
    AnyKeys,
    AnyKey,
    /// A collection, given as the write that adds `MEMBER` to it.
    Collection(&'static [&'static str]),
    /// The same, and the arguments after the key are members.
    Members(&'static [&'static str]),
    /// The same, and only the first of them is.
    Member(&'static [&'static str]),
}

const MEMBER: &str = "element:__rand_int__";
const HASH: &[&str] = &["HSET", MEMBER, VALUE];
const SET: &[&str] = &["SADD", MEMBER];
const SORTED_SET: &[&str] = &["ZADD", "0", MEMBER];

const READS: &[(&str, Target)] = &[
    ("GET GETEX GETDEL GETSET GETRANGE GETBIT BITCOUNT STRLEN", Target::String),
    ("MGET", Target::Strings),
    ("EXISTS TOUCH DEL UNLINK", Target::AnyKeys),
    ("TTL PTTL TYPE DUMP EXPIRE PEXPIRE PERSIST", Target::AnyKey),
    ("HGET HMGET HEXISTS HSTRLEN HDEL", Target::Members(HASH)),
    ("HGETALL HKEYS HVALS HLEN HRANDFIELD HSCAN", Target::Collection(HASH)),
    ("LRANGE LINDEX LLEN LPOP RPOP", Target::Collection(&["RPUSH", VALUE])),
    ("SISMEMBER SMISMEMBER SREM", Target::Members(SET)),
    ("SMEMBERS SCARD SRANDMEMBER SPOP SSCAN", Target::Collection(SET)),
    ("ZSCORE ZMSCORE ZREM", Target::Members(SORTED_SET)),
    ("ZRANK ZREVRANK", Target::Member(SORTED_SET)),
    ("ZRANGE ZREVRANGE ZRANGEBYSCORE ZCARD ZCOUNT ZPOPMIN ZPOPMAX", Target::Collection(SORTED_SET)),
    ("XRANGE XREVRANGE XLEN", Target::Collection(&["XADD", "*", "field", VALUE])),
];
const COUNTERS: &str = "INCR INCRBY INCRBYFLOAT DECR DECRBY";

fn is_among(names: &str, command: &Command) -> bool {
    routing::is_among(names, command.words[0].as_bytes())
}

fn target_of(command: &Command) -> Option<Target> {
    READS.iter().find(|(names, _)| is_among(names, command)).map(|&(_, target)| target)
}

/// Adds to each test the writes that it needs. The built-in tests' strings are written once, first.
pub fn add_to(tests: &mut [Workload], are_built_in: bool) -> Result<()> {
    let standard = builtin::prefill(&tests[0].load).words;
    for (index, test) in tests.iter_mut().enumerate() {
        // A built-in test that has a preparation needs no other.
        let is_prepared = |write: &Vec<String>| {
            test.preparation.iter().any(|step| step.commands[0].words.get(1) == write.get(1))
        };
        let mut writes = writes_for(test);
        writes.retain(|write| !is_prepared(write) && (index == 0 || *write != standard));
        // A command that is unknown here, such as a script, may read the standard keys.
        let names_standard = test.uses(&standard[1]) || are_built_in || writes.is_empty();
        if index == 0 && names_standard && writes.iter().all(|write| write[1] != standard[1]) {
            writes.push(standard.clone());
        }
        for words in writes {
            let times = times_to_send(&words, &test.load)?;
            let write = Command { words, weight: 1, expect: Expect::Any, inline: false };
            test.preparation.push(Workload::preparing(write, times, test.load));
        }
    }
    Ok(())
}

fn times_to_send(write: &[String], load: &Load) -> Result<u64> {
    let numbers: usize = write.iter().map(|word| word.matches(NUMBER).count()).sum();
    ensure!(
        numbers <= 1 || load.keyspace.is_none(),
        "--prefill cannot cover every combination of the {numbers} numbers in '{}'",
        write.join(" ")
    );
    let appends = matches!(&*write[0], "RPUSH" | "XADD");
    Ok(if numbers > 0 || appends { load.keyspace.unwrap_or(1) } else { 1 })
}

fn writes_for(test: &Workload) -> Vec<Vec<String>> {
    let commands = || test.commands.iter().filter(|command| command.weight > 0);
    let users_of = |key: &str| {
        Vec::from_iter(commands().filter(|it| it.words.get(1).is_some_and(|its| its == key)))
    };
    let string = |key: &str| {
        let counts = users_of(key).iter().any(|command| is_among(COUNTERS, command));
        let mut words = vec!["SET", key, if counts { "0" } else { VALUE }];
        words.extend(test.load.ttl.iter().flat_map(|_| ["EX", TTL]));
        Vec::from_iter(words.into_iter().map(String::from))
    };
    let is_untyped = |key: &&String| {
        let is_neutral = |command: &&Command| {
            matches!(target_of(command), Some(Target::AnyKey | Target::AnyKeys))
                || is_among("SET SETEX MSET", command)
        };
        users_of(key).iter().all(is_neutral)
    };
    let mut writes = Vec::new();
    for command in commands() {
        let (Some(target), [_, keys @ ..]) = (target_of(command), &command.words[..]) else {
            continue;
        };
        let [key, members @ ..] = keys else { continue };
        let add = |write: &[&str], member: &str| {
            let mut words = Vec::from_iter(write.iter().map(|word| word.replace(MEMBER, member)));
            words.insert(1, key.clone());
            words
        };
        let new = match target {
            Target::String => vec![string(key)],
            Target::Strings => keys.iter().map(|key| string(key)).collect(),
            Target::AnyKey => [key].into_iter().filter(is_untyped).map(|it| string(it)).collect(),
            Target::AnyKeys => keys.iter().filter(is_untyped).map(|key| string(key)).collect(),
            Target::Collection(write) if key.contains(NUMBER) => vec![add(write, "element")],
            Target::Collection(write) => vec![add(write, MEMBER)],
            Target::Members(write) => members.iter().map(|member| add(write, member)).collect(),
            Target::Member(write) => members.iter().take(1).map(|it| add(write, it)).collect(),
        };
        for write in new {
            if !writes.contains(&write) {
                writes.push(write);
            }
        }
    }
    writes
}
