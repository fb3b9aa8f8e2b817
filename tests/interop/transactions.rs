//! The commands that change what mode a connection is in, against stock Redis. Each has any number
//! of replies, so whole streams are compared.

use crate::differential::{Picker, commands_per_round, seed};
use crate::support::{Client, Server, Value};

fn generate(pick: &Picker) -> String {
    let (name, other) = (pick.one_of(&["a", "b", "ab"]), pick.one_of(&["a", "b", "c"]));
    let any = |words: &[&'static str]| pick.one_of(words);
    match pick.below(24) {
        0..=1 => "MULTI".into(),
        2..=4 => any(&["EXEC", "EXEC", "EXEC", "EXEC", "DISCARD", "EXEC now"]).into(),
        5 => format!("WATCH {name} {other}"),
        6..=9 => format!("{} {name}", any(&["INCR", "GET", "DEL", "LPOP", "EXISTS"])),
        10 => format!("{} {name} {other}", any(&["SET", "RPUSH", "RENAME", "MGET"])),
        11 => any(&["UNWATCH", "PING", "PING hi", "GET", "NOSUCH", "SELECT 1", "SELECT 0"]).into(),
        12 => any(&["RESET", "RESET", "FLUSHDB", "SWAPDB 0 1", "CLIENT GETREDIR"]).into(),
        13 => format!("{} {name}", any(&["SUBSCRIBE", "SSUBSCRIBE", "PSUBSCRIBE"])),
        14..=16 => {
            format!("{} {name} {other}", any(&["UNSUBSCRIBE", "SUNSUBSCRIBE", "PUNSUBSCRIBE"]))
        }
        17..=18 => format!("{} {name} hi", any(&["PUBLISH", "SPUBLISH"])),
        19 => format!("PUBSUB {} {name}", any(&["NUMSUB", "SHARDNUMSUB", "CHANNELS", "NUMPAT"])),
        20..=21 => {
            let options = [
                "",
                "",
                "OPTIN",
                "OPTOUT",
                "NOLOOP",
                "BCAST",
                "PREFIX a",
                "BCAST PREFIX ab",
                "REDIRECT 0",
            ];
            format!(
                "CLIENT TRACKING {} {} {}",
                any(&["ON", "ON", "OFF"]),
                any(&options),
                any(&options)
            )
        }
        22 => format!("CLIENT CACHING {}", any(&["YES", "NO", "MAYBE"])),
        _ => "CLIENT TRACKINGINFO".into(),
    }
}

/// All that `lines` cause on their own connection. An unknown command, which any mode answers, marks
/// the end. It is sent twice, since a push may follow the first.
fn frames_of(client: &mut Client, lines: &[String]) -> Vec<Value> {
    let mut frames = Vec::new();
    client.send(lines);
    client.send(&["DISCARD"]);
    for marker in ["FIRST-END", "SECOND-END"] {
        client.send(&[marker]);
        let is_marker = |frame: &Value| frame.is_error() && frame.text().contains(marker);
        frames
            .extend(std::iter::repeat_with(|| client.read()).take_while(|frame| !is_marker(frame)));
    }
    frames
}

#[test]
fn modes_change_as_they_do_in_redis() {
    let seed = seed();
    let pick = Picker::new(seed, vec!["key"]);
    let servers = [Server::with_shards(4), Server::redis()];
    for round in 0..commands_per_round() / 20 {
        let connect = if round % 2 == 0 { Server::connect } else { Server::connect_resp3 };
        let lines = pick.several(20..=20, || generate(&pick));
        let [ours, theirs] = servers.each_ref().map(|server| {
            let mut client = connect(server);
            // Where invalidations fall among a pipeline's replies may differ, and so may their number.
            let is_invalidation = |frame: &Value| matches!(frame, Value::Push(push) if push[0] == Value::bulk("invalidate"));
            let mut frames = frames_of(&mut client, &lines);
            frames.retain(|frame| !is_invalidation(frame));
            frames_of(&mut client, &["RESET".into(), "FLUSHALL".into()]);
            frames
        });
        let at = ours.iter().zip(&theirs).position(|(our, their)| our != their);
        let at = at.unwrap_or(ours.len().min(theirs.len()));
        assert_eq!(
            ours.get(at),
            theirs.get(at),
            "MINIUM_SEED={seed}, round {round}, frame {at} of {lines:?}"
        );
    }
}
