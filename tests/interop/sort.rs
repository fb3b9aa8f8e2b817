//! SORT, against stock Redis.

use crate::differential::{self, Command, Family, Picker, command};

const SMALL_LIMITS: &[(&str, &str)] = &[
    ("list-max-listpack-size", "3"),
    ("set-max-intset-entries", "3"),
    ("set-max-listpack-entries", "3"),
    ("zset-max-listpack-entries", "3"),
];

pub const FAMILY: Family = Family { prefix: "sort", settings: &[SMALL_LIMITS], generate };

fn generate(pick: &Picker) -> Command {
    // Each kind has a key of its own, so that a command knows what order to expect.
    let key = pick.one_of(&["sort:list", "sort:set", "sort:zset"]);
    let id = || pick.below(12);
    match pick.below(30) {
        0..=1 => command!["RPUSH", "sort:list", pick.several(1..=4, || element(pick))],
        2..=3 => command!["SADD", "sort:set", pick.several(1..=4, || element(pick))],
        4..=5 => command!["ZADD", "sort:zset", pick.several(1..=4, || (id(), element(pick)))],
        6 => command!["DEL", key],
        7..=8 => command!["SET", format!("sort:w{}", id()), element(pick)],
        9..=10 => command!["HSET", format!("sort:h{}", id()), "f", element(pick)],
        11 => command!["DEL", format!("sort:{}{}", pick.one_of(&["w", "h"]), id())],
        12 => command!["SORT", "sort:missing", limit(pick), "GET", "#", "DESC", "BY", "sort:w*"],
        13 => command!["SET", "sort:text", "a"].then(command!["SORT", "sort:text"]),
        // Redis's SORT turns a sorted set into a skiplist, so it gets a copy.
        _ => command!["COPY", key, "sort:copy"].then(sort_copy_of(pick, key)).then(command![
            "DEL",
            "sort:copy",
            "sort:out"
        ]),
    }
}

fn element(pick: &Picker) -> String {
    const ODD: &[&str] =
        &["", " ", " 2", "\x0b3", "2 ", "4\0b", "4\0a", "\0", "x", "é", "1e-310", "1.0", "-0"];
    match pick.below(40) {
        0 => pick.one_of(ODD).into(),
        1..=2 => pick.float(),
        _ => pick.below(12).to_string(),
    }
}

fn pattern(pick: &Picker) -> &'static str {
    const ODD: &[&str] = &["sort:w*->f", "sort:h*", "sort:h*->", "sort:h*->g", "sort:w**"];
    pick.one_of(if pick.percent(80) { &["sort:w*", "sort:h*->f"] } else { ODD })
}

fn limit(pick: &Picker) -> Command {
    command![pick.word(&["LIMIT"]), pick.index(), pick.index()]
}

fn sort_copy_of(pick: &Picker, key: &str) -> Command {
    let (stores, is_alpha) = (pick.percent(30), pick.percent(40));
    let by = pick.maybe(50, || if pick.percent(30) { "nosort" } else { pattern(pick) });
    // Redis leaves the order open for an unsorted set, and among texts that it finds equal.
    let has_no_order = by == Some("nosort") && key == "sort:set" && !stores;
    let has_ties = is_alpha && by != Some("nosort") && (by.is_some() || !stores);
    let is_open = has_no_order || has_ties && key != "sort:list";
    let mut clauses = Vec::from_iter(by.map(|by| command![pick.word(&["BY"]), by]));
    clauses.extend(is_alpha.then(|| command![pick.word(&["ALPHA"])]));
    clauses.extend(pick.several(0..=2, || command![pick.word(&["ASC", "DESC"])]));
    clauses.extend(pick.maybe(if has_no_order || has_ties { 0 } else { 50 }, || limit(pick)));
    clauses.extend(pick.several(0..=2, || {
        command![pick.word(&["GET"]), pick.one_of(&["#", "sort:w1", pattern(pick), pattern(pick)])]
    }));
    clauses.extend(pick.maybe(3, || command![pick.word(&["junk", "LIMIT x"])]));
    clauses.extend(stores.then(|| command![pick.word(&["STORE"]), "sort:out"]));
    let name = pick.word(&["SORT", "SORT", "SORT", "SORT_RO"]);
    let settle = |command: Command| if is_open { command.unordered() } else { command };
    let sort = settle(command![name, "sort:copy", pick.shuffled(clauses)]).verbatim();
    if !stores {
        return sort;
    }
    sort.then(settle(command!["LRANGE", "sort:out", 0, -1]))
        .then(command!["OBJECT", "ENCODING", "sort:out"])
}

#[test]
fn sort_replies_as_redis_does() {
    differential::run(&[&FAMILY]);
}
