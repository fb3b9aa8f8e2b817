//! The string commands, against stock Redis.

use crate::differential::{self, Command, Family, Picker, command};

pub const FAMILY: Family = Family { prefix: "string", settings: &[], generate };

fn generate(pick: &Picker) -> Command {
    let key = pick.key();
    match pick.below(30) {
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
        21 => command!["DIGEST", key],
        22..=23 => command!["DELEX", key, pick.maybe(80, || comparison(pick))],
        // Redis answers twice to a SET with both GET and a malformed digest.
        24..=25 => {
            let options =
                [comparison(pick)].into_iter().chain(pick.several(0..=2, || set_option(pick)));
            command!["SET", key, pick.one_of(&["1", "2"]), pick.shuffled(options.collect())]
                .verbatim()
        }
        26 => {
            let pairs = pick.several(1..=4, || (pick.key(), pick.value()));
            // Redis stores a key whose deadline has passed, and removes it when it pleases.
            let expiry = pick.maybe(50, || (pick.word(&["EX", "PX"]), time_to_live(pick)));
            command![
                "MSETEX",
                pairs.len(),
                pairs,
                pick.option(&["NX", "XX"]),
                expiry,
                pick.option(&["KEEPTTL"])
            ]
        }
        27..=29 => increx(pick, key),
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

fn comparison(pick: &Picker) -> Command {
    const DIGEST_OF_1: &[&str] = &["65cd25028f98f158", "65CD25028F98F158", "0123456789abcdef"];
    match pick.percent(50) {
        true => command![pick.word(&["IFEQ", "IFNE"]), pick.one_of(&["1", "2"])],
        false => command![pick.word(&["IFDEQ", "IFDNE"]), pick.one_of(DIGEST_OF_1)],
    }
}

fn increx(pick: &Picker, key: String) -> Command {
    let is_float = pick.percent(40);
    let number = || if is_float { pick.float() } else { pick.integer() };
    let options = [
        pick.maybe(80, || {
            command![pick.word(&[if is_float { "BYFLOAT" } else { "BYINT" }]), number()]
        }),
        pick.maybe(30, || command![pick.word(&["LBOUND"]), number()]),
        pick.maybe(30, || command![pick.word(&["UBOUND"]), number()]),
        pick.maybe(40, || command![pick.word(&["SATURATE"])]),
        pick.maybe(40, || set_option(pick)),
        pick.maybe(15, || command![pick.word(&["ENX"])]),
    ];
    command!["INCREX", key, pick.shuffled(options.into())]
}

/// Sets both texts first, from a small alphabet, so that they have much in common.
fn lcs(pick: &Picker) -> Command {
    let longest = if pick.percent(80) { 24 } else { 200 };
    let text = || pick.several(0..=longest, || pick.one_of(b"abc"));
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
