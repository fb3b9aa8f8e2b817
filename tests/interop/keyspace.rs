//! The commands that work on keys of any type, against stock Redis.

use crate::differential::{
    self, CLOCK_TOLERANCE_MS, Command, Family, Picker, command, sort_groups,
};

pub const FAMILY: Family = Family { prefix: "key", settings: &[], generate };

fn generate(pick: &Picker) -> Command {
    let key = pick.any_key();
    let keys = || pick.several(1..=5, || pick.any_key());
    match pick.below(30) {
        0..=6 => command!["SET", pick.key(), pick.value()],
        7 => command![pick.word(&["DEL", "UNLINK"]), pick.keys(1..=3)],
        8 => command![pick.word(&["EXISTS", "TOUCH"]), keys()],
        9 => command![pick.word(&["TYPE", "PERSIST"]), key],
        10..=11 => command![pick.word(&["RENAME", "RENAMENX"]), key, pick.key()],
        12..=13 => {
            let db = pick.maybe(30, || (pick.word(&["DB"]), database(pick)));
            command!["COPY", key, pick.key(), db, pick.option(&["REPLACE"])]
        }
        14 => command!["MOVE", key, database(pick)],
        15..=18 => {
            let conditions = pick.several(0..=2, || pick.word(&["NX", "XX", "GT", "LT"]));
            expire(pick, key).with(conditions)
        }
        19..=20 => {
            command![pick.word(&["TTL", "EXPIRETIME"]), key].within(CLOCK_TOLERANCE_MS / 1000)
        }
        21 => command![pick.word(&["PTTL", "PEXPIRETIME"]), key].within(CLOCK_TOLERANCE_MS),
        22 => command!["KEYS", pattern(pick)].unordered(),
        23 => scan(pick),
        24 => command!["RANDOMKEY"].shape_only(),
        // Redis counts a key that was set with a past deadline until something comes across it.
        25 => command!["SCAN", 0, "COUNT", 100_000].shape_only().then(command!["DBSIZE"]),
        26 => match pick.below(3) {
            0 => command!["OBJECT", pick.word(&["IDLETIME", "REFCOUNT"]), key].shape_only(),
            _ => command!["OBJECT", pick.word(&["ENCODING", "ENCODING", "FREQ", "OTHER"]), key],
        },
        27 => command![pick.word(&["PING", "ECHO"]), pick.maybe(70, || pick.value())],
        _ => on_databases(pick),
    }
}

fn database(pick: &Picker) -> &'static str {
    pick.one_of(&["0", "0", "0", "0", "1", "1", "15", "16", "-1", "one", "4294967296"])
}

fn pattern(pick: &Picker) -> &'static str {
    pick.one_of(&["*", "key:*", "*:[0-2]", "???:[^1]", "key:1", "*\\:3", "s*g*", "[", ""])
}

fn expire(pick: &Picker, key: String) -> Command {
    match pick.below(8) {
        0..=1 => command![pick.word(&["EXPIRE", "PEXPIRE"]), key, pick.time_to_live()],
        2..=3 => command!["EXPIREAT", key, pick.deadline_seconds()],
        4..=6 => command!["PEXPIREAT", key, pick.deadline_ms()],
        _ => {
            let name = pick.word(&["EXPIRE", "PEXPIRE", "EXPIREAT", "PEXPIREAT"]);
            command![name, key, pick.one_of(&[0, -1, -100_000, i64::MAX - 1000, i64::MIN])]
        }
    }
}

/// Cursors are each server's own, so only a scan that ends in one call can be compared.
fn scan(pick: &Picker) -> Command {
    let cursor =
        if pick.percent(90) { "0" } else { pick.one_of(&["x", "1.5", "99999999999999999999"]) };
    let count = if pick.percent(90) { "100000" } else { pick.one_of(&["0", "-1", "many"]) };
    let matching = pick.maybe(50, || (pick.word(&["MATCH"]), pattern(pick)));
    let types = ["STRING", "string", "list", "hash", "set", "zset", "stream", "other"];
    let of_type = pick.maybe(30, || (pick.word(&["TYPE"]), pick.word(&types)));
    command!["SCAN", cursor, matching, "COUNT", count, of_type, pick.maybe(3, || "MATCH")]
        .normalised(|reply| sort_groups(&mut reply.items_mut().expect("a cursor and keys")[1], 1))
        .verbatim()
}

fn on_databases(pick: &Picker) -> Command {
    match pick.below(12) {
        0 => {
            command![pick.one_of(&["FLUSHDB", "FLUSHALL"]), pick.option(&["SYNC", "ASYNC", "NOW"])]
        }
        1..=3 => command!["SWAPDB", database(pick), database(pick)],
        _ => command!["SELECT", database(pick)],
    }
}

#[test]
fn keyspace_commands_reply_as_redis_does() {
    differential::run(&[&FAMILY]);
}
