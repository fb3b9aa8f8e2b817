//! The bitmap commands, against stock Redis.

use crate::differential::{self, Command, Family, Picker, command};

pub const FAMILY: Family = Family { prefix: "bits", settings: &[], generate };

fn generate(pick: &Picker) -> Command {
    let key = pick.key();
    let unit = || pick.maybe(70, || pick.word(&["BIT", "BIT", "BYTE"]));
    let index = || if pick.percent(50) { pick.index() } else { pick.between(-200..=200) };
    match pick.below(20) {
        0..=2 => command!["SETBIT", key, offset(pick), pick.between(0..=1)],
        3 => command!["GETBIT", key, offset(pick)],
        4..=6 => command!["BITCOUNT", key, pick.maybe(80, || (index(), index(), unit()))],
        7..=10 => {
            let range = pick.maybe(80, || (index(), pick.maybe(70, || (index(), unit()))));
            command!["BITPOS", key, pick.between(0..=1), range]
        }
        11 => {
            let is_newer = pick.percent(60);
            let operators: &[_] =
                if is_newer { &["DIFF", "DIFF1", "ANDOR", "ONE"] } else { &["AND", "OR", "XOR"] };
            command!["BITOP", pick.word(operators), key, pick.keys(1..=4)].newer_if(is_newer)
        }
        12 => command!["BITOP", pick.word(&["NOT"]), key, pick.key()],
        13..=16 => command!["BITFIELD", key, pick.several(0..=6, || step(pick, 70))],
        17 => command!["BITFIELD_RO", key, pick.several(0..=3, || step(pick, 10))],
        18 => command![
            "SET",
            key,
            vec![pick.one_of(&[0u8, 0xff]); pick.one_of(&[0, 1, 9, 1100, 5000])]
        ],
        _ => command!["SET", key, pick.value()],
    }
}

/// Either small or refused, so that no string grows large.
fn offset(pick: &Picker) -> i64 {
    match pick.below(40) {
        0 => pick.one_of(&[-1, 1 << 32, 1 << 50]),
        1 => pick.between(0..=10_000),
        _ => pick.between(0..=130),
    }
}

fn step(pick: &Picker, percent_writing: usize) -> Command {
    let width = if pick.percent(50) { pick.between(0..=65) } else { pick.one_of(&[1, 8, 63, 64]) };
    let kind = format!("{}{width}", pick.one_of(&["i", "i", "u"]));
    let offset = format!("{}{}", pick.one_of(&["", "", "#"]), offset(pick));
    let number = if pick.percent(40) { pick.edge_integer() } else { pick.between(-300..=300) };
    let policy = pick.maybe(50, || (pick.word(&["OVERFLOW"]), pick.word(&["WRAP", "SAT", "FAIL"])));
    if pick.percent(percent_writing) {
        command![policy, pick.word(&["SET", "INCRBY"]), kind, offset, number]
    } else {
        command![policy, pick.word(&["GET"]), kind, offset]
    }
}

#[test]
fn bitmap_commands_reply_as_redis_does() {
    differential::run(&[&FAMILY]);
}
