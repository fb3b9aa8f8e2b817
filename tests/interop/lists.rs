//! The list commands, against stock Redis.

use crate::differential::{self, Command, Family, Picker, command};

pub const FAMILY: Family = Family {
    prefix: "list",
    settings: &[
        &[("list-max-listpack-size", "4")],
        &[("list-max-listpack-size", "-1")],
        &[("list-max-listpack-size", "3"), ("list-compress-depth", "1")],
    ],
    generate,
};

fn generate(pick: &Picker) -> Command {
    let key = pick.key();
    let end = || pick.word(&["LEFT", "RIGHT"]);
    match pick.below(40) {
        0..=9 => {
            let most = pick.one_of(&[1, 1, 4, 4, 30]);
            let name = pick.word(&["LPUSH", "RPUSH", "LPUSH", "RPUSH", "LPUSHX", "RPUSHX"]);
            command![name, key, pick.several(1..=most, || pick.value())]
        }
        10..=13 => command![pick.word(&["LPOP", "RPOP"]), key, pick.maybe(40, || pick.integer())],
        14 => command!["LLEN", key],
        15..=16 => command!["LINDEX", key, pick.index()],
        17..=18 => command!["LRANGE", key, pick.index(), pick.index()],
        // Redis may cut this index to 32 bits: see docs/differences.md.
        19..=21 => command![
            "LSET",
            key,
            pick.index().clamp(i32::MIN.into(), i32::MAX.into()),
            pick.value()
        ],
        22..=24 => {
            command!["LINSERT", key, pick.word(&["BEFORE", "AFTER"]), pick.member(), pick.value()]
        }
        25..=26 => command!["LREM", key, pick.integer(), pick.member()],
        27 if pick.percent(30) => command!["LTRIM", key, pick.index(), pick.index()],
        27 => command!["LTRIM", key, pick.between(0..=3), pick.between(-4..=-1)],
        28..=31 => {
            command!["LPOS", key, pick.member(), pick.several(0..=3, || search_option(pick))]
        }
        32..=33 => command!["LMOVE", key, pick.key(), end(), end()],
        34 => command!["RPOPLPUSH", key, pick.key()],
        35..=36 => command!["LMPOP", multi_pop(pick, pick.keys(1..=3))],
        37..=38 => blocking(pick, key),
        _ => growth_to_the_threshold(pick, key),
    }
}

fn search_option(pick: &Picker) -> (String, String) {
    let name = pick.word(&["RANK", "COUNT", "MAXLEN"]);
    (name, if pick.percent(60) { pick.between(-2..=3).to_string() } else { pick.integer() })
}

fn multi_pop(pick: &Picker, keys: Vec<String>) -> Command {
    let count = pick.maybe(50, || (pick.word(&["COUNT"]), pick.integer()));
    command![keys.len(), keys, pick.word(&["LEFT", "RIGHT"]), count]
}

/// The timeout is very short or invalid, so that none waits for long.
fn blocking(pick: &Picker, key: String) -> Command {
    let timeout = pick.one_of(&["0.001", "0.001", "1e-3", "0.0001", "-1", "x", "inf", "1e18", ""]);
    let end = || pick.word(&["LEFT", "RIGHT"]);
    let keys = pick.shuffled([pick.keys(0..=2), vec![key.clone()]].concat());
    let command = match pick.below(4) {
        0 => command![pick.word(&["BLPOP", "BRPOP"]), keys, timeout],
        1 => command!["BLMPOP", timeout, multi_pop(pick, keys)],
        2 => command!["BLMOVE", &key, pick.key(), end(), end(), timeout],
        _ => command!["BRPOPLPUSH", &key, pick.key(), timeout],
    };
    if pick.percent(90) {
        command!["RPUSH", key, pick.value()].then(command)
    } else {
        command.verbatim()
    }
}

/// Brings a new list to within a few bytes of a limit, and watches its encoding as it crosses.
fn growth_to_the_threshold(pick: &Picker, key: String) -> Command {
    let (number, len) = (pick.edge_integer(), pick.one_of(&[5, 63, 64, 125, 126, 127]));
    let filler = pick.one_of(&[4096, 8192]) - len - pick.between(25..=40) as usize;
    let first = command!["RPUSH", &key, number, "x".repeat(len), "y".repeat(filler)];
    (0..8).fold(command!["DEL", &key].then(first), |chain, _| {
        let encoding = command!["OBJECT", "ENCODING", &key].verbatim();
        chain.then(command!["LPUSH", &key, "z"]).then(encoding)
    })
}

#[test]
fn list_commands_reply_as_redis_does() {
    differential::run(&[&FAMILY]);
}
