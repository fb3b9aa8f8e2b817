//! The tests that redis-benchmark runs, under its names, with its keys and in its order.

use anyhow::{Result, bail};

use super::{Command, Load, TTL};
use crate::reply::Expect::{self, Array, Bulk, Integer, Status};

pub struct Test {
    pub name: &'static str,
    line: &'static str,
    expect: Expect,
}

const fn test(name: &'static str, line: &'static str, expect: Expect) -> Test {
    Test { name, line, expect }
}

const SET: Test = test("SET", "SET key:__rand_int__ __value__", Status);
const LPUSH: Test = test("LPUSH", "LPUSH mylist __value__", Integer);

static TESTS: [Test; 20] = [
    test("PING_INLINE", "PING", Status),
    test("PING_MBULK", "PING", Status),
    SET,
    test("GET", "GET key:__rand_int__", Bulk),
    test("INCR", "INCR counter:__rand_int__", Integer),
    LPUSH,
    test("RPUSH", "RPUSH mylist __value__", Integer),
    test("LPOP", "LPOP mylist", Bulk),
    test("RPOP", "RPOP mylist", Bulk),
    test("SADD", "SADD myset element:__rand_int__", Integer),
    test("HSET", "HSET myhash element:__rand_int__ __value__", Integer),
    test("SPOP", "SPOP myset", Bulk),
    test("ZADD", "ZADD myzset __rand_int__ element:__rand_int__", Integer),
    test("ZPOPMIN", "ZPOPMIN myzset", Array),
    test("LRANGE_100", "LRANGE mylist 0 99", Array),
    test("LRANGE_300", "LRANGE mylist 0 299", Array),
    test("LRANGE_500", "LRANGE mylist 0 499", Array),
    test("LRANGE_600", "LRANGE mylist 0 599", Array),
    test("MSET", "MSET key:__rand_int__ __value__", Status),
    test("XADD", "XADD mystream * myfield __value__", Bulk),
];

pub fn all() -> Vec<&'static Test> {
    TESTS.iter().collect()
}

/// The tests with these names. `ping` and `lrange` stand for all of their kind.
pub fn select(names: &[String]) -> Result<Vec<&'static Test>> {
    if let Some(name) = names.iter().find(|name| !TESTS.iter().any(|test| test.answers_to(name))) {
        let known: Vec<_> = TESTS.iter().map(|test| test.name.to_lowercase()).collect();
        bail!("no test is named '{name}'; the tests are {}", known.join(", "));
    }
    Ok(TESTS.iter().filter(|test| names.iter().any(|name| test.answers_to(name))).collect())
}

/// The command that stores the keys which GET reads.
pub fn prefill(load: &Load) -> Command {
    SET.command(load)
}

impl Test {
    fn answers_to(&self, name: &str) -> bool {
        let family = self.name.split('_').next().unwrap_or(self.name);
        [self.name, family].iter().any(|known| known.eq_ignore_ascii_case(name.trim()))
    }

    pub fn command(&self, load: &Load) -> Command {
        let mut words: Vec<_> = self.line.split(' ').collect();
        match self.name {
            "SET" if load.ttl.is_some() => words.extend(["EX", TTL]),
            "ZADD" if load.keyspace.is_none() => words[2] = "0",
            "MSET" if load.is_cluster => {
                words[1] = "key:{__job_int__}:__rand_int__";
                words.extend(words[1..].repeat(9));
            }
            "MSET" => words.extend(words[1..].repeat(9)),
            _ => {}
        }
        let words = words.into_iter().map(String::from).collect();
        Command { words, weight: 1, expect: self.expect, inline: self.name == "PING_INLINE" }
    }

    /// A command to run first, and how many times, so that the test has something to read.
    pub fn preparation(&self, load: &Load) -> Option<(Command, u64)> {
        let length = self.name.strip_prefix("LRANGE_")?.parse().ok()?;
        Some((LPUSH.command(load), length))
    }
}
