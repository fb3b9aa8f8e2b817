//! What DEBUG shares with Redis's: checksums, and samples of the protocol.

use crate::support::{Launch, Value};

#[test]
fn digests_and_protocol_samples_equal_redis_s() {
    let lines = [
        "DEBUG DIGEST",
        "MSET text words number 12",
        "SET fleeting x EX 900",
        "RPUSH list a 2 c",
        "SADD set 1 2 x",
        "ZADD ranking 1.5 a -inf b 3 c",
        "HSET hash f v g w",
        "HEXPIRE hash 900 FIELDS 1 f",
        "XADD stream 1-2 f v g w",
        "DEBUG DIGEST-VALUE text number fleeting list set ranking hash stream none",
        "SELECT 3",
        "DEBUG POPULATE 300 item 3000",
        "DEBUG DIGEST",
    ];
    let samples =
        "string integer double bignum null array set map attrib push verbatim true false x";
    let samples: Vec<_> = samples.split(' ').map(|name| format!("DEBUG PROTOCOL {name}")).collect();
    let [ours, theirs]: [(Vec<Value>, Vec<u8>); 2] =
        [Launch::minium(4), Launch::redis()].map(|launch| {
            let server = launch.flags(&["--enable-debug-command", "yes"]).start();
            let mut bytes = Vec::new();
            for mut client in [server.connect(), server.connect_resp3()] {
                client.send(&samples);
                client.send(&["QUIT"]);
                bytes.extend(client.read_until_closed());
            }
            (server.connect().pipeline(&lines), bytes)
        });
    assert_eq!(ours, theirs);
}
