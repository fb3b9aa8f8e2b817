//! The geo commands, against stock Redis.

use crate::differential::{self, Command, Family, Picker, command};

pub const FAMILY: Family =
    Family { prefix: "geo", settings: &[&[("zset-max-listpack-entries", "5")]], generate };

fn generate(pick: &Picker) -> Command {
    let key = pick.key();
    match pick.below(24) {
        0..=5 => {
            let options = pick.maybe(25, || pick.several(1..=2, || pick.word(&["NX", "XX", "CH"])));
            command!["GEOADD", key, options, pick.several(1..=8, || (point(pick), name(pick)))]
        }
        6 => command!["ZADD", key, pick.float(), name(pick)],
        7 => command!["OBJECT", "ENCODING", key],
        8..=9 => {
            command![pick.word(&["GEOPOS", "GEOHASH"]), key, pick.several(0..=4, || name(pick))]
        }
        10..=11 => command!["GEODIST", key, name(pick), name(pick), pick.maybe(60, || unit(pick))],
        12..=14 => {
            let name = pick.word(&["GEORADIUS", "GEORADIUS_RO"]);
            command![name, key, point(pick), size(pick), unit(pick), options(pick), targets(pick)]
        }
        15..=16 => {
            let start = (pick.word(&["GEORADIUSBYMEMBER", "GEORADIUSBYMEMBER_RO"]), key);
            command![start, name(pick), size(pick), unit(pick), options(pick), targets(pick)]
        }
        17..=21 => command!["GEOSEARCH", key, area(pick), options(pick)],
        _ => {
            let distances = pick.option(&["STOREDIST"]);
            command!["GEOSEARCHSTORE", pick.key(), key, area(pick), options(pick), distances]
        }
    }
}

fn name(pick: &Picker) -> Vec<u8> {
    if pick.percent(5) { pick.member() } else { format!("p{}", pick.below(40)).into() }
}

/// Places cluster where searches wrap around or cells narrow, at many scales.
fn point(pick: &Picker) -> (f64, f64) {
    let towns = [(13.4, 38.1), (0.0, 0.0), (180.0, -67.0), (-70.0, 82.0)];
    let (longitude, latitude) = pick.one_of(&towns);
    let spread = pick.one_of(&[0.001, 0.1, 1.0, 6.0]);
    let near = |middle: f64| middle + (pick.fraction() - 0.5) * spread;
    match pick.below(100) {
        0 => (pick.one_of(&[180.1, f64::INFINITY, 0.0]), pick.one_of(&[-85.06, 1e30])),
        1..=3 => (pick.one_of(&[180.0, -180.0]), near(latitude)),
        4..=5 => (near(longitude - 5.0), pick.one_of(&[85.05112878, -85.05112878])),
        6..=15 => (pick.fraction() * 360.0 - 180.0, pick.fraction() * 170.0 - 85.0),
        _ => ((near(longitude) + 540.0) % 360.0 - 180.0, near(latitude)),
    }
}

fn size(pick: &Picker) -> String {
    if pick.percent(10) { pick.float() } else { 10f64.powf(pick.fraction() * 5.0).to_string() }
}

fn unit(pick: &Picker) -> String {
    pick.word(&["M", "KM", "KM", "FT", "MI"])
}

fn area(pick: &Picker) -> Vec<Command> {
    let centre = || match pick.percent(50) {
        true => command![pick.word(&["FROMMEMBER"]), name(pick)],
        false => command![pick.word(&["FROMLONLAT"]), point(pick)],
    };
    let shape = || match pick.percent(50) {
        true => command![pick.word(&["BYRADIUS"]), size(pick), unit(pick)],
        false => command![pick.word(&["BYBOX"]), size(pick), size(pick), unit(pick)],
    };
    let times = || if pick.percent(90) { 1..=1 } else { 0..=2 };
    let mut clauses = pick.several(times(), centre);
    clauses.extend(pick.several(times(), shape));
    pick.shuffled(clauses)
}

fn options(pick: &Picker) -> Command {
    let words = ["WITHDIST", "WITHHASH", "WITHCOORD", "ASC", "DESC", "ASC", "DESC"];
    let words = pick.several(0..=3, || pick.word(&words));
    // Which of several equally distant places a COUNT keeps is not promised, unless it has ANY.
    let count = pick.maybe(30, || match pick.percent(50) {
        true => command!["COUNT", pick.integer(), "ANY"],
        false => command!["COUNT", pick.one_of(&[-1, 0, 1000])],
    });
    command![words, count]
}

fn targets(pick: &Picker) -> Option<Vec<(String, String)>> {
    pick.maybe(30, || pick.several(1..=2, || (pick.word(&["STORE", "STOREDIST"]), pick.key())))
}

#[test]
fn geo_commands_reply_as_redis_does() {
    differential::run(&[&FAMILY]);
}
