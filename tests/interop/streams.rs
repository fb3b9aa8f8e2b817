//! The stream commands, against stock Redis.

use std::cell::Cell;

use crate::differential::{self, Command, Family, Picker, command};
use crate::support::Value;

pub const FAMILY: Family = Family {
    prefix: "stream",
    settings: &[
        &[("stream-node-max-entries", "3")],
        &[("stream-node-max-entries", "0"), ("stream-node-max-bytes", "150")],
    ],
    generate,
};

/// An idle time that no entry reaches during a test, unless XCLAIM sets it.
const LONG_IDLE_MS: i64 = 10_000_000;
const GREATEST: u64 = u64::MAX;

thread_local! {
    /// The time in new IDs. The servers' own clocks would give different ones.
    static CLOCK: Cell<i64> = const { Cell::new(1) };
}

fn generate(pick: &Picker) -> Command {
    let key = pick.key();
    match pick.below(66) {
        50..=52 => {
            let command = match pick.percent(40) {
                true => command!["XDELEX", key],
                false => command!["XACKDEL", key, group(pick)],
            };
            let clauses = vec![command![pick.maybe(70, || references(pick))], counted_ids(pick)];
            command.with(pick.shuffled(clauses)).newer()
        }
        53..=55 => {
            let retries = pick.maybe(20, || (pick.word(&["RETRYCOUNT"]), pick.between(-1..=9)));
            let options = [counted_ids(pick), command![retries], command![pick.option(&["FORCE"])]];
            let mode = pick.word(&["SILENT", "FAIL", "FATAL"]);
            command!["XNACK", key, group(pick), mode, pick.shuffled(options.into())].newer()
        }
        56..=57 => {
            let clauses = vec![trimming(pick), command![references(pick)]];
            command!["XTRIM", key, pick.shuffled(clauses)].newer()
        }
        58..=59 => claiming_read(pick).newer(),
        60..=65 => on_producers(pick).verbatim().newer(),
        0..=15 => xadd(pick, key),
        16 => command!["XTRIM", key, trimming(pick)],
        17..=19 => command!["XDEL", key, pick.several(1..=6, || id(pick))],
        20 => command!["XLEN", key],
        21 => command!["XRANGE", key, bound(pick, "-"), bound(pick, "+"), count(pick)],
        22 => command!["XREVRANGE", key, bound(pick, "+"), bound(pick, "-"), count(pick)],
        23..=24 => command!["XREAD", count(pick), streams(pick, &["$", "+", "0"])],
        25..=31 => {
            let options = (count(pick), pick.maybe(15, || pick.word(&["NOACK"])));
            let streams = streams(pick, &[">", ">", ">", "0"]);
            command!["XREADGROUP", "GROUP", group(pick), consumer(pick), options, streams]
        }
        32..=35 => xgroup(pick, key),
        36..=37 => command!["XACK", key, group(pick), pick.several(1..=6, || id(pick))],
        38..=39 => xpending(pick, key),
        40..=42 => {
            let claimer = (group(pick), consumer(pick), min_idle(pick));
            let options = pick.several(0..=3, || claim_option(pick));
            command!["XCLAIM", key, claimer, pick.several(1..=6, || full_id(pick)), options]
        }
        43..=44 => {
            let claimer = (group(pick), consumer(pick), min_idle(pick));
            // Redis allocates for the whole count, and whether that fails depends on the host.
            let count = pick.maybe(60, || ("COUNT", pick.one_of(&[0, 1, 1, 2, 4, i64::MAX])));
            let options = (count, pick.option(&["JUSTID"]));
            command!["XAUTOCLAIM", key, claimer, bound(pick, "-"), options]
        }
        45 => {
            let added = pick.maybe(30, || (pick.word(&["ENTRIESADDED"]), pick.between(-1..=200)));
            let deleted = pick.maybe(30, || (pick.word(&["MAXDELETEDID"]), id(pick)));
            command!["XSETID", key, id(pick), added, deleted]
        }
        _ => xinfo(pick, key),
    }
}

fn recent_ms(pick: &Picker) -> i64 {
    (CLOCK.get() - pick.between(0..=pick.one_of(&[2, 10, 40]))).max(0)
}

fn full_id(pick: &Picker) -> String {
    format!("{}-{}", recent_ms(pick), pick.one_of(&[0, 0, 0, 1, 2]))
}

fn id(pick: &Picker) -> String {
    let odd = ["0", "0-0", "0-1", "-", "+", "1-", "-1", "1-2-3", "+1-01", " 1-\t2", "1--0", "1--1"];
    match pick.below(100) {
        0..=2 => pick.one_of(&odd).into(),
        3 => pick.one_of(&["1--01", "1-+", "1-*", "(", "(-", "18446744073709551616"]).into(),
        4 => format!("{}-{GREATEST}", recent_ms(pick)),
        5..=20 => recent_ms(pick).to_string(),
        _ => full_id(pick),
    }
}

fn bound(pick: &Picker, open: &str) -> String {
    match pick.below(40) {
        0 => format!("({GREATEST}-{GREATEST}"),
        1..=8 => format!("({}", id(pick)),
        9..=20 => id(pick),
        _ => open.into(),
    }
}

fn group(pick: &Picker) -> &'static str {
    pick.one_of(&["readers", "readers", "readers", "streams"])
}

fn consumer(pick: &Picker) -> &'static str {
    pick.one_of(&["one", "two", "three", ""])
}

fn count(pick: &Picker) -> Option<(String, i64)> {
    let count = if pick.percent(5) { pick.edge_integer() } else { pick.between(-1..=4) };
    pick.maybe(60, || (pick.word(&["COUNT"]), count))
}

fn min_idle(pick: &Picker) -> i64 {
    pick.one_of(&[0, 0, -5, LONG_IDLE_MS / 2, i64::MAX])
}

fn xadd(pick: &Picker, key: String) -> Command {
    CLOCK.set(CLOCK.get() + i64::from(pick.percent(20)));
    let id = match pick.below(2000) {
        0 => format!("{GREATEST}-{}", GREATEST - 1),
        1..=20 => format!("{GREATEST}0-*"),
        21..=60 => format!("{}-{}", CLOCK.get(), pick.edge_integer()),
        61..=300 => id(pick),
        _ => format!("{}-*", CLOCK.get()),
    };
    let fields = match pick.below(10) {
        0..=1 => pick.several(1..=4, || (pick.member(), pick.value())),
        2..=3 => vec![(b"field".to_vec(), pick.value())],
        _ => vec![(b"field".to_vec(), pick.member())],
    };
    let creation = pick.maybe(10, || pick.word(&["NOMKSTREAM"]));
    let trimming = pick.maybe(12, || trimming(pick));
    let references = pick.maybe(if trimming.is_some() { 40 } else { 2 }, || references(pick));
    let is_newer = references.is_some();
    command!["XADD", key, creation, references, trimming, id, fields].newer_if(is_newer)
}

fn references(pick: &Picker) -> String {
    pick.word(&["KEEPREF", "DELREF", "ACKED"])
}

fn counted_ids(pick: &Picker) -> Command {
    let ids = pick.several(1..=6, || if pick.percent(90) { full_id(pick) } else { id(pick) });
    command![pick.word(&["IDS"]), ids.len(), ids]
}

/// Which of two recent deliveries is the older depends on where a millisecond ended, so it claims
/// only entries that were released, or that XCLAIM has aged.
fn claiming_read(pick: &Picker) -> Command {
    let claim = (pick.word(&["CLAIM"]), pick.one_of(&[-1, LONG_IDLE_MS / 2, LONG_IDLE_MS / 2]));
    let options = (count(pick), claim, pick.maybe(15, || pick.word(&["NOACK"])));
    let streams = streams(pick, &[">", ">", ">", "0"]);
    command!["XREADGROUP", "GROUP", group(pick), consumer(pick), options, streams]
        .normalised(blur_idle_times)
        .verbatim()
}

/// A released entry has been idle since 1970.
fn blur_idle_times(reply: &mut Value) {
    match reply.items_mut().map(Vec::as_mut_slice) {
        Some([_, _, Value::Integer(idle), Value::Integer(_)]) => *idle = (*idle).min(1_000_000),
        items => items.into_iter().flatten().for_each(blur_idle_times),
    }
}

/// These streams are ahead of the clock, so that `*` gives the same ID on both servers.
fn on_producers(pick: &Picker) -> Command {
    const AHEAD_MS: i64 = 7_000_000_000_000;
    let key = format!("sales:{}", pick.below(3));
    let name = |prefix| pick.maybe(97, || format!("{prefix}{}", pick.below(4))).unwrap_or_default();
    let id = format!("{AHEAD_MS}-{}", pick.below(30));
    match pick.below(40) {
        0 => command!["DEL", key],
        1..=4 => command!["XADD", key, format!("{AHEAD_MS}-*"), "item", 0],
        5..=6 => command!["XDEL", key, id],
        7..=9 => command!["XIDMPRECORD", key, name("till"), name("sale"), id],
        10..=11 => {
            let option =
                || (pick.word(&["IDMP-DURATION", "IDMP-MAXSIZE"]), pick.one_of(&[0, 2, 100]));
            command!["XCFGSET", key, pick.several(0..=2, option)]
        }
        12..=16 => command!["XINFO", "STREAM", key].normalised(blur_info),
        _ => {
            let option = || match pick.percent(60) {
                true => command![pick.word(&["IDMP"]), name("till"), name("sale")],
                false => command![pick.word(&["IDMPAUTO"]), name("till")],
            };
            let options = pick.several(1..=if pick.percent(5) { 2 } else { 1 }, option);
            let fields = pick.several(1..=2, || (pick.one_of(&["item", "price"]), pick.below(2)));
            let (trimming, id) = (pick.maybe(10, || ("MAXLEN", 5)), pick.maybe(3, || id));
            command!["XADD", key, "NOMKSTREAM", options, trimming, id.unwrap_or("*".into()), fields]
        }
    }
}

fn trimming(pick: &Picker) -> Command {
    let precision = pick.one_of(&[None, Some("="), Some("~"), Some("~")]);
    let limit = pick.maybe(20, || (pick.word(&["LIMIT"]), pick.between(-1..=8)));
    match pick.below(20) {
        0 => command![limit],
        1..=8 => command![pick.word(&["MINID"]), precision, id(pick), limit],
        _ => command![pick.word(&["MAXLEN"]), precision, pick.between(-1..=30), limit],
    }
}

fn streams(pick: &Picker, usual: &[&str]) -> Command {
    let keys = pick.keys(1..=pick.one_of(&[1, 1, 3]));
    let start = |_| match pick.below(30) {
        0 => pick.one_of(&["$", "+", ">", "18446744073709551615-18446744073709551615"]).into(),
        1..=6 => id(pick),
        _ => pick.one_of(usual).into(),
    };
    let starts: Vec<String> = keys.iter().map(start).collect();
    command![pick.word(&["STREAMS"]), keys, starts]
}

fn xgroup(pick: &Picker, key: String) -> Command {
    let start = if pick.percent(50) { id(pick) } else { pick.one_of(&["$", "0"]).into() };
    let read = pick.maybe(25, || (pick.word(&["ENTRIESREAD"]), pick.between(-2..=40)));
    // Redis 7.4 lets a group have read more than was ever added.
    let is_newer = read.as_ref().is_some_and(|(_, count)| *count > 0);
    let (subcommand, rest) = match pick.below(12) {
        0..=5 => ("CREATE", command![start, pick.option(&["MKSTREAM"]), read]),
        6..=7 => ("SETID", command![start, read]),
        8 => ("DESTROY", Command::default()),
        9 => ("CREATECONSUMER", command![consumer(pick)]),
        _ => ("DELCONSUMER", command![consumer(pick)]),
    };
    command!["XGROUP", pick.word(&[subcommand]), key, group(pick), rest].newer_if(is_newer)
}

fn xpending(pick: &Picker, key: String) -> Command {
    let idle = pick.maybe(30, || (pick.word(&["IDLE"]), min_idle(pick)));
    let range = (bound(pick, "-"), bound(pick, "+"), pick.between(-1..=12));
    let listing = pick.maybe(80, || (idle, range, pick.maybe(40, || consumer(pick))));
    command!["XPENDING", key, group(pick), listing].normalised(|reply| {
        for row in reply.items_mut().into_iter().flatten().filter_map(Value::items_mut) {
            if let [_, _, Value::Integer(idle), _] = &mut row[..] {
                *idle /= LONG_IDLE_MS / 10;
            }
        }
    })
}

fn claim_option(pick: &Picker) -> Command {
    match pick.below(8) {
        0..=1 => command![pick.word(&["IDLE"]), pick.one_of(&[LONG_IDLE_MS, -1, i64::MAX])],
        2 => command![pick.word(&["TIME"]), pick.one_of(&[1_234_567_890_123, -7, i64::MAX])],
        3 => command![pick.word(&["RETRYCOUNT"]), pick.between(-1..=9)],
        4 => command![pick.word(&["LASTID"]), id(pick)],
        _ => command![pick.word(&["FORCE", "JUSTID"])],
    }
}

fn xinfo(pick: &Picker, key: String) -> Command {
    match pick.below(4) {
        0 => command!["XINFO", "GROUPS", key],
        1 => command!["XINFO", "CONSUMERS", key, group(pick)],
        _ => command!["XINFO", "STREAM", key, pick.maybe(60, || ("FULL", count(pick)))],
    }
    .normalised(blur_info)
}

/// Blanks the one figure that only a radix tree has, and blurs clock readings.
fn blur_info(reply: &mut Value) {
    let mut is_blurred = false;
    for item in reply.items_mut().into_iter().flatten() {
        match item {
            Value::Integer(number) if is_blurred => *number = (*number).min(0),
            Value::Integer(time @ 1_500_000_000_000..) => *time = hours_ago(*time),
            _ => blur_info(item),
        }
        is_blurred = ["radix-tree-nodes", "idle", "inactive"].map(Value::bulk).contains(item);
    }
}

fn hours_ago(time: i64) -> i64 {
    let now = std::time::UNIX_EPOCH.elapsed().expect("a clock past 1970").as_millis() as i64;
    (now - time) / 3_600_000
}

#[test]
fn stream_commands_reply_as_redis_does() {
    differential::run(&[&FAMILY]);
}
