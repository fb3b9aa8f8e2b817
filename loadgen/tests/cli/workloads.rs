//! The server is sent what the flags and files describe.

use std::collections::BTreeSet;

use crate::DRIVERS;
use crate::mock::{Mock, Request};
use crate::support::{figure, loadgen};

fn sent(flags: &str) -> Vec<Request> {
    let server = Mock::usual();
    loadgen(&format!("{} {flags}", server.flag())).exits(0);
    server.take_requests()
}

fn count(requests: &[Request], place: usize, word: &str) -> usize {
    requests.iter().filter(|request| request[place] == word).count()
}

#[test]
fn exactly_the_requests_asked_for_are_sent() {
    for driver in DRIVERS {
        for shape in ["-c 1", "-c 7 -P 16", "-c 5 -P 3 --threads 2", "-c 300"] {
            let requests = sent(&format!("-t get -n 1001 {shape} {driver}"));
            assert_eq!(requests, vec![["GET", "key:__rand_int__"]; 1001], "{shape} {driver}");
        }
    }
}

#[test]
fn every_test_runs_by_default() {
    let server = Mock::usual();
    let rows = loadgen(&format!("{} -c 2 -n 10 --json -", server.flag())).exits(0).results();
    assert_eq!(rows.len(), 20);
    assert!(rows.iter().all(|row| figure(row, "answered") == 10.0));
}

#[test]
fn a_command_has_each_of_its_numbers_drawn() {
    let requests = sent("-c 2 -n 300 -r 3 --seed 1 LRANGE a__rand_int__:__rand_int__ 0 -1");
    let keys: BTreeSet<_> = requests.iter().map(|request| request[1].as_str()).collect();
    assert_eq!((keys.len(), keys.last()), (9, Some(&"a000000000002:000000000002")));
    assert_eq!(count(&requests, 3, "-1"), 300);
}

#[test]
fn a_seed_repeats_a_run() {
    let run = |seed| sent(&format!("-c 1 -n 50 -r 1M -d 1-99 --mix get=1,set=1 --seed {seed}"));
    assert_eq!(run(1), run(1));
    assert_ne!(run(1), run(2));
}

#[test]
fn a_mix_keeps_its_weights_sizes_and_ttls() {
    let requests = sent("-c 1 -P 50 -n 2000 --mix get=3,set=1 -d 8-10 --ttl 60-61 --seed 1");
    let sets: Vec<_> = requests.iter().filter(|request| request[0] == "SET").collect();
    assert!((440..560).contains(&sets.len()), "{}", sets.len());
    let sizes: BTreeSet<_> = sets.iter().map(|set| set[2].len()).collect();
    let ttls: BTreeSet<_> = sets.iter().map(|set| set[3..].join(" ")).collect();
    assert_eq!((sizes, ttls), ([8, 9, 10].into(), ["EX 60".into(), "EX 61".into()].into()));
}

#[test]
fn zipf_favours_the_first_key() {
    let requests = sent("-t get -c 1 -P 50 -n 2000 -r 1000 --distribution zipf --seed 1");
    assert!((210..310).contains(&count(&requests, 1, "key:000000000000")));
}

#[test]
fn a_prefill_sets_every_key_once_before_the_run() {
    let requests = sent("-t get -c 2 -n 10 -r 2500 --prefill");
    let keys: BTreeSet<_> = requests[..2500].iter().map(|request| &request[1]).collect();
    assert_eq!((keys.len(), count(&requests[..2500], 0, "SET")), (2500, 2500));
    assert_eq!(count(&requests[2500..], 0, "GET"), 10);
}

#[test]
fn a_prefill_stores_what_the_workload_itself_reads() {
    for (command, writes) in [
        ("get s:__rand_int__", &["SET s:000000000000", "SET s:000000000001"][..]),
        ("MGET a b", &["SET a", "SET b"]),
        ("HGET u:__rand_int__ name", &["HSET u:000000000000 name", "HSET u:000000000001 name"]),
        (
            "ZRANK z m:__rand_int__ WITHSCORE",
            &["ZADD z 0 m:000000000000", "ZADD z 0 m:000000000001"],
        ),
        ("-t lpop", &["RPUSH mylist", "RPUSH mylist", "SET key:0", "SET key:0"]),
    ] {
        let mut requests = sent(&format!("-c 1 -n 1 -r 2 --prefill {command}"));
        requests.pop();
        requests.sort();
        assert_eq!(requests.len(), writes.len(), "{requests:?}");
        for (request, write) in requests.iter().zip(writes) {
            assert!(request.join(" ").starts_with(write), "{request:?} is not {write}");
        }
    }
    loadgen(&format!("{} -r 9 --prefill HGET u:__rand_int__ f:__rand_int__", Mock::usual().flag()))
        .refuses("cannot cover every combination");
}

#[test]
fn a_warm_up_is_sent_and_not_counted() {
    let server = Mock::usual();
    let flags = format!("{} -t get -c 2 -n 10 --warmup 300ms --json -", server.flag());
    assert_eq!(figure(&loadgen(&flags).exits(0).results()[0], "answered"), 10.0);
    assert!(server.take_requests().len() > 10);
}

#[test]
fn values_larger_than_a_socket_buffer_go_both_ways() {
    for driver in DRIVERS {
        let echo = |request: &Request, _| Some(format!("$6000000\r\n{}\r\n", request[1]));
        let server = Mock::answering(echo);
        let flags = format!("-c 2 -n 4 -P 2 -d 6000000 --json - {driver} ECHO __value__");
        let rows = loadgen(&format!("{} {flags}", server.flag())).exits(0).results();
        assert_eq!(figure(&rows[0], "answered"), 4.0);
    }
}

#[test]
fn a_session_starts_with_auth_hello_and_select() {
    let requests = sent("-t get -c 1 -n 1 --user me -a pw -3 --dbnum 5");
    assert_eq!(requests[..3].concat().join(" "), "AUTH me pw HELLO 3 SELECT 5");
}

#[test]
fn a_unix_socket_serves_as_well() {
    let directory = tempfile::tempdir().unwrap();
    let server = Mock::on_unix_socket(&directory.path().join("socket"));
    loadgen(&format!("{} -t set -c 2 -n 20", server.flag())).exits(0);
    assert_eq!(server.take_requests().len(), 20);
}

#[test]
fn flags_override_the_manuals_workload_file() {
    let manual = include_str!("../../../docs/loadgen.md");
    let example = manual.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("workload.toml");
    // As an editor on Windows would save it.
    std::fs::write(&path, format!("\u{feff}{}", example.replace('\n', "\r\n"))).unwrap();
    let requests = sent(&format!("-w {} -c 2 -n 500 --warmup 0", path.display()));
    assert_eq!(requests.len(), 500);
    assert!(count(&requests, 0, "GET") > 400 && count(&requests, 0, "SET") > 20);
}
