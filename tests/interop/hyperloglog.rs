//! The HyperLogLog commands, against stock Redis. The strings are compared too, byte for byte.

use crate::differential::{self, Command, Family, Picker, command};

pub const FAMILY: Family = Family {
    prefix: "hll",
    settings: &[&[("hll-sparse-max-bytes", "60")], &[("hll-sparse-max-bytes", "15000")]],
    generate,
};

fn generate(pick: &Picker) -> Command {
    let key = pick.key();
    match pick.below(40) {
        0..=11 => command!["PFADD", key, pick.several(0..=4, || pick.member())],
        12..=17 => command!["PFADD", key, pick.several(1..=300, || pick.bytes(0..=20))],
        18..=22 => command!["PFCOUNT", key],
        23..=25 => command!["PFCOUNT", pick.keys(2..=4)],
        26..=28 => command!["PFMERGE", pick.keys(1..=3)],
        29..=30 => command!["PFDEBUG", pick.word(&["ENCODING", "DECODE"]), key],
        31 if pick.percent(20) => command!["PFDEBUG", pick.word(&["TODENSE", "GETREG"]), key],
        32..=33 => command!["DEL", key],
        34 => command!["SET", key, crowded_sparse_string(pick)].verbatim(),
        35 => damaged(pick, key),
        _ => command!["GET", key],
    }
}

/// Mostly short runs of low ranks, left unjoined, so that most additions split or join some.
fn crowded_sparse_string(pick: &Picker) -> Vec<u8> {
    let mut string = b"HYLL\x01\0\0\0\0\0\0\0\0\0\0\x80".to_vec();
    let mut left = 1 << 14;
    while left > 0 {
        let len = pick.between(1..=left.min(4));
        let last_bits = len as u8 - 1;
        match pick.one_of(&[0, 0x80, 0x80, 0x84, 0x40]) {
            0x40 => string.extend([0x40, last_bits]),
            first_bits => string.push(first_bits | last_bits),
        }
        left -= len;
    }
    string
}

/// A string with a wrong header or wrong runs, met by one command and then removed.
fn damaged(pick: &Picker, key: String) -> Command {
    let fresh = command!["PFADD", &key, pick.several(1..=20, || pick.bytes(0..=9))];
    let damage = command!["SETRANGE", &key, pick.between(0..=18), pick.bytes(1..=1)];
    let meet = match pick.below(4) {
        0 => command!["PFADD", &key, pick.member()],
        1 => command!["PFMERGE", &key],
        _ => command!["PFCOUNT", &key, pick.maybe(50, || &key)],
    };
    let remove = || command!["DEL", &key];
    remove().then(fresh.then(damage.then(meet.then(remove())))).verbatim()
}

#[test]
fn hyperloglog_commands_reply_as_redis_does() {
    differential::run(&[&FAMILY]);
}
