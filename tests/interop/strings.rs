//! The string commands, against stock Redis.

use crate::differential::{self, Command, Family, Picker, command};

pub const FAMILY: Family = Family { prefix: "string", settings: &[], generate };

fn generate(pick: &Picker) -> Command {
    let key = pick.key();
    match pick.below(22) {
        0..=1 => command!["SET", key, pick.value()],
        2..=4 => command!["SET", key, pick.value(), pick.several(1..=3, || set_option(pick))],
        5 => command![pick.word(&["SETNX", "GETSET"]), key, pick.value()],
        6 => command![pick.word(&["SETEX", "PSETEX"]), key, time_to_live(pick), pick.value()],
        7..=8 => command![pick.word(&["GET", "GET", "STRLEN", "GETDEL"]), key],
        9 => command!["GETEX", key, pick.several(0..=2, || set_option(pick))],
        10 => command!["MGET", pick.keys(1..=6)],
        11 => {
            let pairs = pick.several(1..=4, || (pick.key(), pick.value()));
            command![pick.word(&["MSET", "MSETNX"]), pairs]
        }
        12 => command![pick.word(&["INCR", "DECR"]), key],
        13..=14 => command![pick.word(&["INCRBY", "DECRBY"]), key, pick.integer()],
        15 => command!["INCRBYFLOAT", key, pick.float()],
        16 => command!["APPEND", key, pick.value()],
        17 => command![pick.word(&["GETRANGE", "SUBSTR"]), key, pick.index(), pick.index()],
        18 => {
            let offset = pick.one_of(&[0, 0, 1, 5, 43, 300, -1, 1 << 29, i64::MAX]);
            command!["SETRANGE", key, offset, pick.value()]
        }
        19 => lcs(pick),
        20 => command!["DEL", pick.keys(1..=3)],
        _ => command!["OBJECT", "ENCODING", key],
    }
}

/// Mostly valid, and otherwise too small or too large.
fn time_to_live(pick: &Picker) -> i64 {
    if pick.percent(85) { pick.time_to_live() } else { pick.one_of(&[0, -1, i64::MAX, i64::MIN]) }
}

fn set_option(pick: &Picker) -> Command {
    match pick.below(8) {
        0..=1 => command![pick.word(&["EX", "PX"]), time_to_live(pick)],
        2 => command![pick.word(&["EXAT"]), pick.deadline_seconds()],
        3 => command![pick.word(&["PXAT"]), pick.deadline_ms()],
        _ => command![pick.word(&["NX", "XX", "GET", "KEEPTTL", "PERSIST"])],
    }
}

/// Sets both texts first, from a small alphabet, so that they have much in common.
fn lcs(pick: &Picker) -> Command {
    let text = || pick.several(0..=24, || pick.one_of(b"abc"));
    let (left, right) = (pick.key(), pick.key());
    let set_both = command!["MSET", &left, text(), &right, text()];
    let options = pick.several(0..=4, || match pick.below(4) {
        0 => command![pick.word(&["MINMATCHLEN"]), pick.integer()],
        _ => command![pick.word(&["IDX", "IDX", "IDX", "WITHMATCHLEN", "WITHMATCHLEN", "LEN"])],
    });
    set_both.then(command!["LCS", left, if pick.percent(90) { right } else { pick.key() }, options])
}

#[test]
fn string_commands_reply_as_redis_does() {
    differential::run(&[&FAMILY]);
}
