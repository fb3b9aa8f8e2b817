//! The hash commands, against stock Redis.

use crate::differential::{self, CLOCK_TOLERANCE_MS, Command, Family, Picker, command};
use crate::differential::{blank, sort_groups};

pub const FAMILY: Family = Family {
    prefix: "hash",
    settings: &[
        &[("hash-max-listpack-entries", "6"), ("hash-max-listpack-value", "10000")],
        &[("hash-max-listpack-entries", "0")],
        &[("hash-max-listpack-value", "10000")],
    ],
    generate,
};

fn generate(pick: &Picker) -> Command {
    let key = pick.key();
    match pick.below(38) {
        0..=4 => {
            let pairs = pick.several(1..=8, || (pick.member(), pick.value()));
            command![pick.word(&["HSET", "HSET", "HMSET"]), key, pairs]
        }
        5 => command!["HSETNX", key, pick.member(), pick.value()],
        6..=7 => command![pick.word(&["HGET", "HEXISTS", "HSTRLEN"]), key, pick.member()],
        8 => command!["HMGET", key, pick.several(1..=5, || pick.member())],
        9..=11 => command!["HDEL", key, pick.several(1..=12, || pick.member())],
        12 => command!["HINCRBY", key, pick.member(), pick.integer()],
        13 => command!["HINCRBYFLOAT", key, pick.member(), pick.float()],
        14 => command!["HGETALL", key].unordered_pairs(),
        15 => command![pick.word(&["HKEYS", "HVALS", "HLEN"]), key].unordered(),
        16 => scan(pick, key),
        17 => random_fields(pick, key),
        18..=22 => expire(pick, key),
        23..=24 => {
            let name = pick.word(&["HTTL", "HPTTL", "HEXPIRETIME", "HPEXPIRETIME"]);
            command![name, key, fields(pick)].within(CLOCK_TOLERANCE_MS)
        }
        25 => command!["HPERSIST", key, fields(pick)],
        30..=33 => {
            let pairs = pick.several(1..=4, || (pick.member(), pick.value()));
            let options = [
                command![pick.option(&["FNX", "FXX"])],
                command![pick.maybe(80, || expiry(pick, "KEEPTTL"))],
                command![pick.word(&["FIELDS"]), pairs.len(), pairs],
            ];
            command!["HSETEX", key, pick.shuffled(options.into())]
        }
        34..=36 => {
            let options = vec![command![pick.maybe(80, || expiry(pick, "PERSIST"))], fields(pick)];
            command!["HGETEX", key, pick.shuffled(options)]
        }
        37 => command!["HGETDEL", key, fields(pick)],
        26..=27 => command!["DEL", key],
        _ => command!["OBJECT", "ENCODING", key],
    }
}

fn fields(pick: &Picker) -> Command {
    let names = pick.several(1..=6, || pick.member());
    command![pick.word(&["FIELDS"]), names.len(), names]
}

fn expire(pick: &Picker, key: String) -> Command {
    let edge = || pick.one_of(&[0, -1, 1 << 46, i64::MAX, i64::MIN]);
    let (name, time) = match pick.below(10) {
        0 => (pick.word(&["HEXPIRE", "HPEXPIRE", "HEXPIREAT", "HPEXPIREAT"]), edge()),
        1..=2 => (pick.word(&["HEXPIRE", "HPEXPIRE"]), pick.time_to_live()),
        3..=5 => (pick.word(&["HEXPIREAT"]), pick.deadline_seconds()),
        _ => (pick.word(&["HPEXPIREAT"]), pick.deadline_ms()),
    };
    let condition = command![pick.option(&["NX", "XX", "GT", "LT"])];
    command![name, key, time, pick.shuffled(vec![condition, fields(pick)])]
}

fn expiry(pick: &Picker, alternative: &str) -> Command {
    match pick.below(5) {
        0 => command![pick.word(&["EX", "PX"]), pick.time_to_live()],
        1 => command![pick.word(&["EXAT"]), pick.deadline_seconds()],
        2 => command![pick.word(&["PXAT"]), pick.deadline_ms()],
        _ => command![pick.word(&[alternative])],
    }
}

/// The count covers any hash in one page, since the two servers' cursors differ.
fn scan(pick: &Picker, key: String) -> Command {
    let pattern = pick.maybe(50, || ("MATCH", pick.one_of(&["m*", "*1*", "?", "*"])));
    let no_values = pick.option(&["NOVALUES"]);
    let group = if no_values.is_some() { 1 } else { 2 };
    command!["HSCAN", key, 0, pattern, "COUNT", 10_000, no_values]
        .verbatim()
        .normalised(move |reply| sort_groups(&mut reply.items_mut().expect("a page")[1], group))
}

fn random_fields(pick: &Picker, key: String) -> Command {
    let count = if pick.percent(90) { pick.between(-40..=40) } else { i64::MIN };
    let count = pick.maybe(80, || (count, pick.option(&["WITHVALUES"])));
    command!["HRANDFIELD", key, count].normalised(blank)
}

#[test]
fn hash_commands_reply_as_redis_does() {
    differential::run(&[&FAMILY]);
}
