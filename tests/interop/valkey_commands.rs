//! The data commands and options that only Valkey has.

use crate::differential::{self, Command, Family, Picker, command};
use crate::support::Peer;

/// Its commands are well formed, since a malformed one gets Redis's error.
pub const FAMILY: Family =
    Family { prefix: "valkey", settings: &[], generate: |pick| generate(pick).verbatim() };

fn generate(pick: &Picker) -> Command {
    let (string, geo) = (pick.key_of("string"), format!("places:{}", pick.below(2)));
    let (value, field) = (pick.one_of(&["a", "b", "abc"]), pick.one_of(&["f", "g", "h"]));
    match pick.below(12) {
        0..=1 => command!["SET", string, value, pick.maybe(50, || ("IFEQ", "a"))],
        2 => command!["DELIFEQ", string, value],
        3 => command!["BITCOUNT", string, pick.between(-3..=3)],
        // A hash with deadlines has another encoding there, so none is left to compare.
        4..=5 => {
            let (key, later) = (pick.key(), pick.deadline_ms().max(1 << 42));
            let conditions = (pick.option(&["NX", "XX"]), pick.option(&["FNX", "FXX"]));
            let pair = pick.word(&["GT", "LT"]);
            command!["HSETEX", "timed", "PXAT", later, "FIELDS", 1, "f", value]
                .then(command![
                    "HPEXPIREAT",
                    "timed",
                    later + pick.between(-1..=1),
                    "XX",
                    pair,
                    "FIELDS",
                    2,
                    "f",
                    "g"
                ])
                .then(command!["DEL", "timed"])
                .then(command!["HSETEX", key, conditions, "FIELDS", 1, field, value])
        }
        6..=8 => command!["GEOADD", geo, point(pick, scale(pick)), format!("p{}", pick.below(50))],
        9 => command!["ZSCAN", geo, 0, "NOSCORES"],
        _ => {
            let scale = scale(pick);
            let vertices = pick.several(3..=7, || point(pick, scale));
            let polygon = (pick.word(&["BYPOLYGON"]), vertices.len(), vertices);
            let order = pick.option(&["ASC", "DESC"]);
            match pick.percent(70) {
                true => command!["GEOSEARCH", geo, polygon, order, pick.option(&["WITHDIST"])],
                false => {
                    command!["GEOSEARCHSTORE", "found", geo, polygon, pick.option(&["STOREDIST"])]
                }
            }
        }
    }
}

/// Valkey misses some places in a polygon that is wider than a hemisphere.
fn scale(pick: &Picker) -> f64 {
    pick.one_of(&[1.0, 10.0, 60.0])
}

fn point(pick: &Picker, scale: f64) -> (f64, f64) {
    ((pick.fraction() - 0.5) * 2.0 * scale, (pick.fraction() - 0.5) * scale)
}

#[test]
fn valkeys_own_commands_reply_as_it_does() {
    differential::run_against(Peer::Valkey, &[&FAMILY]);
}
