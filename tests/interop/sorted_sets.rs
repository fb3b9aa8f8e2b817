//! The sorted set commands, against stock Redis.

use crate::differential::{self, Command, Family, Picker, command};

const ENTRIES: &str = "zset-max-listpack-entries";

pub const FAMILY: Family = Family {
    prefix: "zset",
    settings: &[&[(ENTRIES, "5"), ("zset-max-listpack-value", "8")], &[(ENTRIES, "0")]],
    generate,
};

fn generate(pick: &Picker) -> Command {
    let key = pick.key();
    match pick.below(40) {
        0..=6 => command!["ZADD", key, pick.several(1..=6, || (score(pick), member(pick)))],
        7..=9 => {
            let options = ["NX", "XX", "GT", "LT", "CH", "INCR"];
            let pairs = pick.several(1..=2, || (score(pick), member(pick)));
            command!["ZADD", key, pick.several(1..=3, || pick.word(&options)), pairs]
        }
        10 => command!["ZADD", key, pick.several(0..=200, || (pick.below(50), numbered(pick)))],
        11 => command!["ZINCRBY", key, pick.float(), member(pick)],
        12 => command![pick.word(&["ZREM", "ZMSCORE"]), key, pick.several(1..=4, || member(pick))],
        13 => command!["ZSCORE", key, member(pick)],
        14 => command![pick.one_of(&[vec!["ZCARD"], vec!["OBJECT", "ENCODING"]]), key],
        15..=16 => {
            let name = pick.word(&["ZRANK", "ZREVRANK"]);
            command![name, key, member(pick), pick.option(&["WITHSCORE"])]
        }
        17..=19 => command!["ZRANGE", key, range(pick), with_scores(pick)],
        20 => command!["ZRANGESTORE", pick.key(), key, range(pick)],
        21 => command!["ZREVRANGE", key, pick.index(), pick.index(), with_scores(pick)],
        22..=23 => {
            let name = pick.word(&["ZRANGEBYSCORE", "ZREVRANGEBYSCORE"]);
            command![name, key, scores(pick), limit(pick), with_scores(pick)]
        }
        24 => command![pick.word(&["ZCOUNT", "ZREMRANGEBYSCORE"]), key, scores(pick)],
        25 => command!["ZREMRANGEBYRANK", key, pick.index(), pick.index()],
        26..=28 => by_name(pick),
        29..=33 => algebra(pick),
        34 => command![pick.word(&["ZPOPMIN", "ZPOPMAX"]), key, pick.maybe(60, || pick.integer())],
        35 => command!["ZMPOP", multi_pop(pick, pick.keys(1..=3))],
        36 => blocking_pop(pick),
        37 => {
            let count = pick.maybe(80, || (pick.between(-30..=30), with_scores(pick)));
            command!["ZRANDMEMBER", key, count].shape_only()
        }
        38 => {
            let pattern = pick.maybe(50, || ("MATCH", pick.one_of(&["m*", "*1", "?", "*"])));
            command!["ZSCAN", key, 0, "COUNT", 100_000, pattern]
                .verbatim()
                .normalised(|page| differential::sort_groups(&mut page.items_mut().unwrap()[1], 2))
        }
        _ => command!["SADD", pick.key_of("set"), pick.several(1..=8, || member(pick))],
    }
}

fn score(pick: &Picker) -> String {
    if pick.percent(40) { pick.float() } else { pick.between(-3..=6).to_string() }
}

fn numbered(pick: &Picker) -> Vec<u8> {
    format!("m{}", pick.below(400)).into()
}

/// Long members are rare, so that sets stay listpacks for a while.
fn member(pick: &Picker) -> Vec<u8> {
    if pick.percent(30) { pick.member() } else { format!("m{}", pick.below(12)).into() }
}

fn with_scores(pick: &Picker) -> Option<String> {
    pick.maybe(60, || pick.word(&["WITHSCORES"]))
}

fn scores(pick: &Picker) -> Vec<String> {
    pick.several(2..=2, || {
        let limit = if pick.percent(25) { pick.word(&["-inf", "+inf"]) } else { score(pick) };
        format!("{}{limit}", pick.one_of(&["", "", "("]))
    })
}

fn limit(pick: &Picker) -> Option<(String, i64, i64)> {
    let offset = if pick.percent(20) { pick.index() } else { pick.between(0..=3) };
    pick.maybe(40, || (pick.word(&["LIMIT"]), offset, pick.index()))
}

fn range(pick: &Picker) -> Command {
    if pick.percent(50) {
        let limit = pick.maybe(10, || limit(pick));
        command![pick.index(), pick.index(), pick.option(&["REV"]), limit]
    } else {
        command![scores(pick), pick.word(&["BYSCORE"]), pick.option(&["REV"]), limit(pick)]
    }
}

/// Ranges of names have a meaning only where all scores are equal, so these keep a key to themselves.
fn by_name(pick: &Picker) -> Command {
    let key = format!("zset-of-names-{}", pick.below(2));
    let bounds = pick.several(2..=2, || match pick.below(20) {
        0 => pick.one_of(&["", "m1", "+x", "-\0x", "[", "("]).into(),
        1..=5 => pick.one_of(&["-", "+"]).into(),
        _ => [pick.one_of(&["[", "("]).into(), member(pick)].concat(),
    });
    let options = (pick.word(&["BYLEX"]), pick.option(&["REV"]), limit(pick));
    match pick.below(12) {
        0..=2 => command!["ZADD", key, pick.several(1..=8, || (0, member(pick)))],
        3 => command!["ZADD", key, pick.several(1..=60, || (0, numbered(pick)))],
        4..=5 => command![pick.word(&["ZRANGEBYLEX", "ZREVRANGEBYLEX"]), key, bounds, limit(pick)],
        6..=7 => command!["ZRANGE", key, bounds, options, pick.maybe(5, || "WITHSCORES")],
        8 => command!["ZRANGESTORE", pick.key(), key, bounds, options],
        _ => command![pick.word(&["ZLEXCOUNT", "ZREMRANGEBYLEX"]), key, bounds],
    }
    .verbatim()
}

fn algebra(pick: &Picker) -> Command {
    let keys =
        pick.several(1..=4, || if pick.percent(20) { pick.key_of("set") } else { pick.key() });
    let count = keys.len() as i64;
    let weights = pick.maybe(40, || ("WEIGHTS", pick.several(count..=count, || score(pick))));
    let aggregate = pick.maybe(40, || ("AGGREGATE", pick.word(&["SUM", "MIN", "MAX", "COUNT"])));
    let is_newer = aggregate.as_ref().is_some_and(|(_, name)| name.eq_ignore_ascii_case("count"));
    let (inputs, options) = ((count, keys), (weights, aggregate));
    match pick.below(8) {
        0..=2 => command![pick.word(&["ZUNION", "ZINTER"]), inputs, options, with_scores(pick)],
        3..=4 => command![pick.word(&["ZUNIONSTORE", "ZINTERSTORE"]), pick.key(), inputs, options],
        5 => command!["ZDIFF", inputs, with_scores(pick)],
        6 => command!["ZDIFFSTORE", pick.key(), inputs],
        _ => command!["ZINTERCARD", inputs, pick.maybe(50, || ("LIMIT", pick.integer()))],
    }
    .newer_if(is_newer)
}

fn multi_pop(pick: &Picker, keys: Vec<String>) -> Command {
    let count = pick.maybe(50, || ("COUNT", pick.integer()));
    command![keys.len(), keys, pick.word(&["MIN", "MAX"]), count]
}

/// The last key is filled first, so that the pop never waits.
fn blocking_pop(pick: &Picker) -> Command {
    let mut keys = pick.keys(0..=2);
    keys.push(pick.key());
    let fill = command!["ZADD", &keys[keys.len() - 1], 1, member(pick)];
    let timeout = pick.one_of(&["0", "1", "0.5", "-1", "soon"]);
    fill.then(match pick.percent(50) {
        true => command![pick.word(&["BZPOPMIN", "BZPOPMAX"]), keys, timeout],
        false => command!["BZMPOP", timeout, multi_pop(pick, keys)],
    })
}

#[test]
fn sorted_set_commands_reply_as_redis_does() {
    differential::run(&[&FAMILY]);
}
