//! The set commands, against stock Redis.

use crate::differential::{self, Command, Family, Picker, command, sort_groups};
use crate::support::Value;

const TIGHT: &[(&str, &str)] = &[
    ("set-max-intset-entries", "9"),
    ("set-max-listpack-entries", "6"),
    ("set-max-listpack-value", "8"),
];
const TABLES_ONLY: &[(&str, &str)] =
    &[("set-max-intset-entries", "0"), ("set-max-listpack-entries", "0")];

pub const FAMILY: Family = Family { prefix: "set", settings: &[TIGHT, TABLES_ONLY], generate };

fn generate(pick: &Picker) -> Command {
    let key = pick.key();
    // Half of the keys seldom see anything but integers, so that intsets last.
    let prefers_integers = key.ends_with(['0', '1', '2']);
    let member = || match pick.below(50) {
        0..=4 if prefers_integers => pick.edge_integer().to_string().into_bytes(),
        5..=48 if prefers_integers => pick.between(-5..=15).to_string().into_bytes(),
        _ => pick.member(),
    };
    match pick.below(40) {
        0..=9 => command!["SADD", &key, pick.several(1..=5, member)],
        10 => command!["SADD", &key, pick.several(5..=14, member)],
        11 if pick.percent(20) => command!["SADD", &key, long_run(pick)],
        11..=14 => command!["SREM", &key, pick.several(1..=6, member)],
        15..=16 => command!["SMOVE", &key, pick.key(), member()],
        17 => command!["SISMEMBER", &key, member()],
        18 => command!["SMISMEMBER", &key, pick.several(1..=6, member)],
        19 => command!["SCARD", &key],
        20 => command!["SMEMBERS", &key].unordered(),
        21..=24 => {
            command![pick.word(&["SINTER", "SUNION", "SDIFF"]), pick.keys(1..=4)].unordered()
        }
        25..=28 => {
            let name = pick.word(&["SINTERSTORE", "SUNIONSTORE", "SDIFFSTORE"]);
            command![name, &key, pick.keys(1..=5)].then(command!["OBJECT", "ENCODING", &key])
        }
        29..=30 => {
            let keys = pick.keys(1..=3);
            let limits = pick.several(0..=2, || (pick.word(&["LIMIT"]), pick.integer()));
            command!["SINTERCARD", keys.len(), keys, limits]
        }
        31..=32 => command!["SRANDMEMBER", &key, pick.maybe(80, || count(pick))].shape_only(),
        33 => command!["SPOP", &key, pick.maybe(80, || count(pick))]
            .shape_only()
            .then(command!["SCARD", &key])
            .then(command!["DEL", &key]),
        34..=35 => whole_scan(pick, &key),
        36 => command!["DEL", &key],
        _ => command!["OBJECT", "ENCODING", &key],
    }
}

/// Enough integers to reach one of the default limits, or nearly.
fn long_run(pick: &Picker) -> Vec<i64> {
    let step = pick.one_of(&[1, -3, 70_000, 1 << 40]);
    (0..pick.one_of(&[120, 128, 129, 500, 512, 513])).map(|index| index * step).collect()
}

/// Never so far below zero that Redis would try to send that many members.
fn count(pick: &Picker) -> String {
    if pick.percent(10) {
        pick.one_of(&["x", "1.0", "9223372036854775807", "-9223372036854775808"]).into()
    } else {
        pick.between(-8..=12).to_string()
    }
}

fn whole_scan(pick: &Picker, key: &str) -> Command {
    let pattern = pick.maybe(50, || ("MATCH", pick.one_of(&["*", "m*", "?", "1*", "[0-5]"])));
    let junk = pick.maybe(10, || pick.word(&["NOVALUES", "TYPE", "COUNT", "junk"]));
    command!["SSCAN", key, pick.one_of(&["0", "0", "0", "x"]), "COUNT", 100_000, pattern, junk]
        .normalised(|page: &mut Value| sort_groups(&mut page.items_mut().expect("a page")[1], 1))
        .verbatim()
}

#[test]
fn set_commands_reply_as_redis_does() {
    differential::run(&[&FAMILY]);
}
