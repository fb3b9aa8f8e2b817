//! One module, in minium and in its peers.

use crate::support::{Launch, Peer, seed};

#[test]
fn a_module_answers_as_in_a_peer_and_its_snapshots_go_both_ways() {
    for (peer, shards) in [(Peer::Redis8, 4), (Peer::Redis7, 1)] {
        let (mut theirs, mut random) =
            (peer.launch().with_module().start(), fastrand::Rng::with_seed(seed()));
        let ours = Launch::minium(shards).with_module().start();
        let mut line = |_| {
            let (key, other) = (random.u8(..12), random.u8(..12));
            match random.u8(..12) {
                0 => format!("DEL k{key}"),
                1 => format!("RENAME k{key} k{other}"),
                2 => format!("SAMPLE.CALL APPEND k{key} x"),
                3 => format!("SAMPLE.CALL SAMPLE.ADD k{key}"),
                4 => format!("SAMPLE.CALL MGET k{key} k{other}"),
                5 => format!("TYPE k{key}"),
                6 => format!("EVAL return(redis.pcall('SAMPLE.ADD',KEYS[1])) 1 k{key}"),
                _ => format!("SAMPLE.ADD k{key}"),
            }
        };
        // The peer's own files, then those that minium makes of them, and then the peer's again.
        for turn in 0..3 {
            let mut lines = Vec::from_iter((0..500).map(&mut line));
            lines.extend(["SAMPLE.ADDITIONS", "SAVE"].map(String::from));
            let replies = [&ours, &theirs].map(|server| server.connect().pipeline(&lines));
            for (line, (our, their)) in lines.iter().zip(replies[0].iter().zip(&replies[1])) {
                assert_eq!(our, their, "{line}, in turn {turn}");
            }
            match turn {
                0 => theirs.switch_to_minium(shards),
                1 => theirs.switch_to(&peer.program(), &[]),
                _ => {}
            }
        }
    }
}
