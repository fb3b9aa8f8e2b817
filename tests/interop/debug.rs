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
        "ZADD round 1700000000 a 1e7 b 1e8 c -1e15 d 1e18 e 1e22 f 0 g -0 h 123456789012 i 1e-7 j inf k",
        "CONFIG SET zset-max-listpack-entries 0",
        "ZADD large 1700000000 a -1e15 b 4611686018427387904 c -0 d 0.1 e",
        "ZUNIONSTORE sum 2 round large",
        "SADD numbers 1 -70000 5000000000",
        "PFADD sketch a b c",
        "GEOADD places 13.36 38.11 a",
        "SETBIT bits 99 1",
        "XGROUP CREATE empty g 0 MKSTREAM",
        "DEBUG DIGEST-VALUE round large sum numbers sketch places bits empty",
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
