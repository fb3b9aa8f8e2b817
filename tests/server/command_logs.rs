//! COMMANDLOG.

use crate::support::data::run;
use crate::support::{Client, Server, encode};

/// The amount and the first two words of each entry, oldest first. It empties the log.
fn take(client: &mut Client, kind: &str) -> Vec<(usize, String)> {
    let entries = client.call(&format!("COMMANDLOG GET -1 {kind}"));
    run(client, &format!("COMMANDLOG RESET {kind}"));
    let entries = entries.items().iter().rev().map(|entry| entry.items());
    Vec::from_iter(entries.map(|it| (it[2].integer() as usize, it[3].texts()[..2].join(" "))))
        .into_iter()
        .filter(|(_, words)| !words.starts_with("COMMANDLOG"))
        .collect()
}

#[test]
fn large_requests_and_replies_are_logged_with_their_sizes() {
    for shards in [1, 4, 16] {
        let server = Server::with_shards(shards);
        let (client, long) = (&mut server.connect(), "x".repeat(1 << 20));
        let third = &long[..400_000];
        let requests = [
            &["SET", "a", &long][..],
            &["MSET", "b", third, "c", third, "d", third],
            &["ECHO", &long],
        ];
        requests.iter().for_each(|words| assert!(!client.call_args(words).is_error()));
        client.call_args(&["SET", "small", third]);
        run(client, "MULTI");
        client.call_args(&["RPUSH", "list", &long]);
        run(client, "EXEC");
        let logged = take(client, "large-request");
        let sizes = requests.iter().map(|words| encode(words).len());
        assert!(logged.iter().map(|entry| entry.0).take(3).eq(sizes), "{logged:?}");
        assert_eq!(logged[3..], [(encode(&["RPUSH", "list", &long]).len(), "RPUSH list".into())]);

        assert_eq!(take(client, "large-reply").len(), 1);
        client.pipeline(&["GET b", "GET c", "GET d", "MGET b c", "MGET c d"]);
        client.pipeline(&["GET a", "MGET b c d", "LRANGE list 0 -1"]);
        let whole = encode(&[&long]).len();
        let expected =
            [(whole - 4, "GET a"), (encode(&[third; 3]).len(), "MGET b"), (whole, "LRANGE list")];
        assert_eq!(take(client, "large-reply"), expected.map(|(size, words)| (size, words.into())));
    }
}

#[test]
fn the_logs_follow_their_settings_and_keep_no_secret() {
    let server = Server::with_flags(4, &["--commandlog-request-larger-than", "0"]);
    let client = &mut server.connect();
    client.pipeline(&["AUTH secret", "CONFIG SET primaryauth secret", "GET k"]);
    let log = format!("{:?}", client.call("COMMANDLOG GET -1 large-request"));
    assert!(log.contains("primaryauth") && !log.contains("secret"), "{log}");
    run(client, "CONFIG SET commandlog-large-request-max-len 1 commandlog-request-larger-than -1");
    client.check("COMMANDLOG LEN large-request", ":1\r\n");

    run(client, "CONFIG SET slowlog-entry-max-argc 3 slowlog-entry-max-string-len 4");
    run(client, "CONFIG SET commandlog-execution-slower-than 0");
    run(client, "SADD longer a b");
    let entries = client.call("COMMANDLOG GET 1 slow");
    let words = ["SADD", "long... (2 more bytes)", "... (2 more arguments)"];
    assert_eq!(entries.items()[0].items()[3].texts(), words);
    assert!(client.info("slowlog_commands_count").parse::<u32>().unwrap() >= 2);
}
