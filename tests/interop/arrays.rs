//! The array commands, against stock Redis.

use crate::differential::{self, Command, Family, Picker, command};

pub const FAMILY: Family =
    Family { prefix: "array", settings: &[], generate: |pick| generate(pick).newer() };

fn generate(pick: &Picker) -> Command {
    let (key, values) = (pick.key(), || pick.several(1..=8, || value(pick)));
    match pick.below(32) {
        0..=3 => command!["ARSET", key, index(pick), values()],
        4..=5 => command!["ARMSET", key, pick.several(1..=4, || (index(pick), value(pick)))],
        6..=8 => command!["ARINSERT", key, values()],
        9..=10 => command!["ARRING", key, pick.one_of(&[0, 1, 5, 9, 70, 70, 200]), values()],
        11 => command!["ARSEEK", key, index(pick)],
        12 => command!["ARDEL", key, pick.several(1..=5, || index(pick))],
        13 => command!["ARDELRANGE", key, pick.several(1..=2, || span(pick))],
        14 => command!["ARGET", key, index(pick)],
        15 => command!["ARMGET", key, pick.several(1..=5, || index(pick))],
        16 => command!["ARGETRANGE", key, span(pick)],
        17 => command!["ARSCAN", key, span(pick), limit(pick)],
        18 => command![pick.word(&["ARLEN", "ARCOUNT", "ARNEXT"]), key],
        19..=20 => command!["ARLASTITEMS", key, pick.between(-1..=30), pick.option(&["REV"])],
        // The figures after the first three describe each server's own layout.
        21 => command!["ARINFO", key, pick.option(&["FULL"])].normalised(|reply| {
            let figures = reply.items_mut().expect("a map");
            figures.iter_mut().skip(7).step_by(2).for_each(differential::blank);
        }),
        22..=25 => {
            let operation = pick.word(&["SUM", "SUM", "MIN", "MAX", "AND", "OR", "XOR", "USED"]);
            command!["AROP", key, span(pick), operation]
        }
        26 => command!["AROP", key, span(pick), pick.word(&["MATCH"]), pick.member()],
        _ => {
            let ends = pick.maybe(40, || span(pick)).unwrap_or(("-".into(), "+".into()));
            let mut clauses = pick.several(1..=3, || predicate(pick));
            let words = ["AND", "OR", "WITHVALUES", "NOCASE"];
            clauses.extend(pick.several(0..=3, || command![pick.word(&words)]));
            clauses.push(command![limit(pick)]);
            command!["ARGREP", key, ends, pick.shuffled(clauses)]
        }
    }
}

/// Indexes gather where either server's slices end.
fn index(pick: &Picker) -> String {
    match pick.below(100) {
        0 => pick.one_of(&["-1", "", "1.0", "+3", "03", "18446744073709551616"]).into(),
        1..=2 => (pick.one_of(&[1 << 40, 1 << 62]) + pick.between(-3..=3)).to_string(),
        3..=7 => pick.between(4090..=4100).to_string(),
        8..=30 => pick.between(0..=140).to_string(),
        _ => pick.between(0..=12).to_string(),
    }
}

fn span(pick: &Picker) -> (String, String) {
    (index(pick), index(pick))
}

fn limit(pick: &Picker) -> Option<(String, i64)> {
    pick.maybe(30, || (pick.word(&["LIMIT"]), pick.between(0..=6)))
}

fn value(pick: &Picker) -> Vec<u8> {
    match pick.below(10) {
        0..=2 => pick.float().into(),
        5..=7 => {
            let fraction = pick.one_of(&["", "", ".0", ".5", ".25", ".125", ".99", ".1", ".007"]);
            format!("{}{fraction}", pick.between(-20..=20) * pick.one_of(&[1, 1013, 99_991])).into()
        }
        3..=4 => pick.several(0..=9, || pick.one_of(b"abAB1 .-")),
        _ => pick.value(),
    }
}

fn predicate(pick: &Picker) -> Command {
    let text = |pieces: &[&str]| pick.several(1..=3, || pick.one_of(pieces)).concat();
    let regex = [
        "a",
        "B",
        "m",
        "1",
        ".",
        "^",
        "m1$",
        "a*",
        "b+",
        "1?",
        "[ab]",
        "[^a-z]",
        "[[:digit:]]",
        "(a|1)",
        "(ab){1,2}",
        "m{63,}",
        "\\.",
        "\\d",
        "\\w",
        "|",
    ];
    match pick.below(6) {
        0 => command![pick.word(&["EXACT"]), pick.member()],
        1 => command![pick.word(&["MATCH"]), text(&["a", "B", "m", "1", ""])],
        2 => command![pick.word(&["GLOB"]), text(&["*", "*", "?", "a", "M", "[0-9]", "[^a]"])],
        _ if pick.percent(5) => command!["RE", pick.one_of(&["", "(", "[a", "a{2,1}", "(a)\\1"])],
        _ => command![pick.word(&["RE"]), text(&regex)],
    }
}

#[test]
fn array_commands_reply_as_redis_does() {
    differential::run(&[&FAMILY]);
}
