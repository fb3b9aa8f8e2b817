//! INFO's counts, the slow log and the latency monitor.

use crate::support::{Client, Server, at_1_and_4_shards, eventually};

/// Calls, rejected calls and failed calls.
fn usage(client: &mut Client, command: &str) -> [u64; 3] {
    let line = client.info(&format!("cmdstat_{command}"));
    let figures: Vec<_> = line.split([',', '=']).collect();
    [1, 7, 9].map(|position| figures[position].parse().unwrap())
}

/// Each entry's words, newest first.
fn slow_commands(client: &mut Client) -> Vec<String> {
    let log = client.call("SLOWLOG GET -1");
    log.items().iter().map(|entry| entry.items()[3].texts().join(" ")).collect()
}

#[test]
fn every_call_is_counted_once_whichever_way_it_runs() {
    at_1_and_4_shards(|server| {
        let mut clients: Vec<_> = (0..5).map(|_| server.connect()).collect();
        clients[0].check("CONFIG RESETSTAT", "+OK\r\n");
        let round = [
            "MSET a 1 b 2 c 3 d 4",
            "GET a",
            "MGET a b c d none",
            "PING",
            "COPY a e REPLACE",
            "GET b",
            "MGET a b",
            "MULTI",
            "GET c",
            "EXEC",
        ];
        for client in &mut clients {
            client.pipeline(&round.repeat(20));
        }
        let client = &mut clients[0];
        assert_eq!(client.info("total_commands_processed"), "1001");
        for (command, calls) in [
            ("get", 300),
            ("mget", 200),
            ("mset", 100),
            ("ping", 100),
            ("copy", 100),
            ("exec", 100),
        ] {
            assert_eq!(usage(client, command), [calls, 0, 0], "{command}");
            let histogram = client.call(&format!("LATENCY HISTOGRAM {command}"));
            let histogram = histogram.field(command);
            assert_eq!(histogram.field("calls").integer(), calls as i64);
            assert_eq!(
                histogram.field("histogram_usec").items().last().unwrap().integer(),
                calls as i64
            );
        }
        assert!(client.info("latency_percentiles_usec_get").starts_with("p50="));
        eventually("there is a rate", || client.info("instantaneous_ops_per_sec") != "0");
    });
}

#[test]
fn info_and_resetstat_see_the_commands_before_them_in_a_pipeline() {
    at_1_and_4_shards(|server| {
        let lines = ["GET a", "CONFIG RESETSTAT", "GET b", "RENAME x y", "GET c", "INFO all"];
        let replies = server.connect().pipeline(&lines);
        for line in ["keyspace_misses:2\r\n", "cmdstat_get:calls=2,", "errorstat_ERR:count=1\r\n"] {
            assert!(replies[5].text().contains(line), "{line} in {}", replies[5].text());
        }
    });
}

#[test]
fn errors_are_counted_by_code_and_by_command() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.pipeline(&[
            "SET a x",
            "INCR a",
            "LPUSH a x",
            "GET",
            "NOSUCH",
            "MSET a 1 b",
            "SELECT x",
        ]);
        assert_eq!(usage(&mut client, "incr"), [1, 0, 1]);
        assert_eq!(usage(&mut client, "get"), [0, 1, 0]);
        assert_eq!(usage(&mut client, "mset"), [1, 0, 1]);
        assert_eq!(usage(&mut client, "select"), [1, 0, 1]);
        assert_eq!(client.info("errorstat_ERR"), "count=5");
        assert_eq!(client.info("errorstat_WRONGTYPE"), "count=1");
        assert_eq!(client.info("total_error_replies"), "6");
    });
}

#[test]
fn an_error_that_a_script_passes_on_is_counted_once() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        for script in ["redis.call('select', 99)", "return redis.pcall('get')", "error('own')"] {
            assert!(client.call_args(&["EVAL", script, "0"]).is_error());
        }
        assert_eq!(usage(&mut client, "eval"), [3, 0, 3]);
        assert_eq!(client.info("errorstat_ERR"), "count=3");
    });
}

#[test]
fn made_up_error_codes_are_bounded_and_stay_on_their_line() {
    let server = Server::with_flags(1, &["--enable-debug-command", "yes"]);
    let mut client = server.connect();
    client.call_args(&["DEBUG", "ERROR", "A\r\nrole:\"x\" y"]);
    assert_eq!(client.info("errorstat_A__role__x_"), "count=1");
    (0..400).for_each(|code| _ = client.call_args(&["DEBUG", "ERROR", &format!("E{code} x")]));
    let info = client.call("INFO errorstats");
    let counts = info.text().lines().filter_map(|line| line.split_once(":count="));
    let counts = Vec::from_iter(counts.map(|(_, count)| count.parse::<usize>().unwrap()));
    // The core has up to 128 codes of its own, beside as many that it has handed in.
    assert!(counts.len() <= 257 && info.text().contains("errorstat_ERRORSTATS_OVERFLOW:"));
    assert_eq!(counts.iter().sum::<usize>(), 401);
}

#[test]
fn a_blocked_command_is_counted_when_its_wait_ends() {
    at_1_and_4_shards(|server| {
        let (mut waiter, mut client) = (server.connect(), server.connect());
        waiter.check("BLPOP list 0.001", "*-1\r\n");
        waiter.send(&["BLPOP list 0"]);
        eventually("it blocks", || client.info("blocked_clients") == "1");
        assert_eq!(usage(&mut client, "blpop"), [1, 0, 0]);
        client.check("LPUSH list x", ":1\r\n");
        assert_eq!(usage(&mut client, "blpop"), [2, 0, 0]);
    });
}

#[test]
fn the_slow_log_and_the_latency_monitor_name_what_was_slow() {
    for shards in [1, 4] {
        let server = Server::with_flags(shards, &["--enable-debug-command", "yes"]);
        let mut client = server.connect();
        client.pipeline(&["CLIENT SETNAME me", "CONFIG SET latency-monitor-threshold 15"]);
        client.pipeline(&["GET a", "MULTI", "DEBUG SLEEP 0.02", "EXEC", "GET b"]);
        let log = client.call("SLOWLOG GET -1");
        let entry = log.items().iter().map(|entry| entry.items());
        let entry = entry.clone().find(|entry| entry[3].texts()[0] == "DEBUG").unwrap();
        assert!(entry[2].integer() >= 20_000 && entry[5].text() == "me", "{entry:?}");
        assert!(!slow_commands(&mut client).contains(&"EXEC".into()));
        let history = client.call("LATENCY HISTORY command");
        assert!(history.items().iter().any(|spike| spike.items()[1].integer() >= 20));
        assert!(client.call("LATENCY GRAPH command").text().starts_with("command - high "));
        assert!(client.call("LATENCY DOCTOR").text().contains("SLOWLOG GET"));
        client.check("LATENCY RESET command none", ":1\r\n");
    }
}

#[test]
fn a_quick_command_with_a_huge_value_is_picked_out_of_its_run() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client
            .pipeline(&["SETRANGE {k}huge 60000000 x", "CONFIG SET slowlog-log-slower-than 1000"]);
        client.pipeline(&["GET {k}a", "GET {k}huge", "GET {k}b"]);
        client.call("MGET {k}huge b");
        let logged = slow_commands(&mut client);
        assert!(logged.contains(&"GET {k}huge".into()), "{logged:?}");
        assert!(logged.contains(&"MGET {k}huge b".into()), "{logged:?}");
        assert!(!logged.contains(&"GET {k}a".into()), "{logged:?}");
    });
}

#[test]
fn the_slow_log_is_bounded_and_keeps_no_secret() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.call("CONFIG SET slowlog-log-slower-than 0");
        for (line, logged) in [
            ("GET k", "GET k"),
            ("DEL a b c", "DEL a b c"),
            ("AUTH user hunter2", "AUTH (redacted) (redacted)"),
            ("HELLO 2 AUTH hunter2", "HELLO 2 AUTH (redacted)"),
            ("hello 2 auth u hunter2 SETNAME n", "hello 2 auth (redacted) (redacted) SETNAME n"),
            ("CONFIG SET hz 5 MasterAuth hunter2", "CONFIG SET hz 5 MasterAuth (redacted)"),
            ("COMMAND GETKEYS AUTH hunter2", "COMMAND GETKEYS AUTH (redacted)"),
        ] {
            client.call(line);
            assert_eq!(slow_commands(&mut client)[0], logged);
        }
        client.call(&format!("SADD {}{}", "k".repeat(130), " m".repeat(40)));
        let abridged = format!("k... (2 more bytes){} ... (11 more arguments)", " m".repeat(29));
        assert!(slow_commands(&mut client)[0].ends_with(&abridged));
        client.call("CONFIG SET slowlog-max-len 3");
        client.check("SLOWLOG LEN", ":3\r\n");
        assert!(!server.log().contains("hunter2"));
    });
}

/// The microseconds at which each of a command's calls is counted, least first.
fn histogram(client: &mut Client, command: &str) -> Vec<i64> {
    let reply = client.call(&format!("LATENCY HISTOGRAM {command}"));
    let mut times = Vec::new();
    for bucket in reply.field(command).field("histogram_usec").items().chunks(2) {
        times.resize(bucket[1].integer() as usize, bucket[0].integer());
    }
    times
}

#[test]
fn one_slow_call_among_quick_ones_shows_as_itself() {
    let members = String::from_iter((0..100_000).map(|number| format!(" m{number}")));
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        client.call("CONFIG SET slowlog-log-slower-than 1000 lazyfree-lazy-user-del no");
        for (command, quick, slow) in [
            ("sadd", "SADD {k}small a", format!("SADD {{k}}set{members}")),
            ("setbit", "SETBIT {k}bits 7 1", "SETBIT {k}bits 800000000 1".into()),
            ("del", "DEL {k}none {k}other", "DEL {k}none {k}set".into()),
        ] {
            client.pipeline(&["CONFIG RESETSTAT", "SLOWLOG RESET"]);
            let mut lines = vec![quick; 201];
            lines[100] = &slow;
            client.pipeline(&lines);
            let times = histogram(&mut client, command);
            assert!(times.len() == 201 && times[200] >= 32 * times[100], "{command}: {times:?}");
            let logged = slow_commands(&mut client);
            assert!(logged.iter().any(|it| it.starts_with(&slow[..15])), "{command}: {logged:?}");
        }
    });
}

#[test]
fn the_longest_turn_counts_work_and_not_sleep() {
    let server = Server::with_flags(1, &["--enable-debug-command", "yes"]);
    let mut client = server.connect();
    let longest_turn = |client: &mut Client| -> u64 {
        client.info("shard0").rsplit_once("longest_turn_usec=").unwrap().1.parse().unwrap()
    };
    client.call("CONFIG SET latency-monitor-threshold 1");
    client.call_args(&["EVAL", "for i = 1, 5000000 do end", "0"]);
    assert!(longest_turn(&mut client) >= 1000);
    assert!(!client.call("LATENCY HISTORY turn").items().is_empty());
    client.call("CONFIG RESETSTAT");
    client.call("DEBUG SLEEP 0.3");
    assert!(longest_turn(&mut client) < 150_000);
}

#[test]
fn info_shows_the_pause_the_largest_buffers_the_turns_and_the_zone() {
    at_1_and_4_shards(|server| {
        let (client, slow) = (&mut server.connect(), &mut server.connect());
        let number = |client: &mut Client, field| client.info(field).parse::<u64>().unwrap();
        assert_eq!(client.info("paused_reason"), "none");
        client.check("CLIENT PAUSE 900000 WRITE", "+OK\r\n");
        assert_eq!(client.info("paused_actions"), "write");
        assert!((800_000..=900_000).contains(&number(client, "paused_timeout_milliseconds")));
        client.pipeline(&["CLIENT UNPAUSE", "SETRANGE long 20000000 x"]);

        slow.send_raw(format!("*2\r\n$4\r\nECHO\r\n$200000\r\n{}", "x".repeat(100_000)));
        eventually("its request shows", || {
            number(client, "client_recent_max_input_buffer") > 99_999
        });
        slow.send_raw("x".repeat(100_000) + "\r\nGET long\r\n");
        eventually("its reply shows", || {
            number(client, "client_recent_max_output_buffer") > 1 << 20
        });

        let turns = number(client, "eventloop_cycles");
        eventually("turns are counted", || number(client, "eventloop_cycles") > turns);
        assert!(number(client, "eventloop_duration_sum") > 0);
        client.check("CONFIG SET availability-zone east-1", "+OK\r\n");
        assert_eq!(client.info("availability_zone"), "east-1");
        assert_eq!(client.call("HELLO 3").field("availability_zone").text(), "east-1");
    });
}
