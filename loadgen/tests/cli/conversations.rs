//! Steps that depend on replies, consumers, and replays.

use std::collections::{BTreeSet, HashSet};
use std::sync::Mutex;

use crate::DRIVERS;
use crate::mock::{Mock, usual};
use crate::support::{Outcome, figure, loadgen};

fn with_file(server: &Mock, flag: &str, content: &str, flags: &str) -> Outcome {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, content).unwrap();
    loadgen(&format!("{} {flag} {} --json - {flags}", server.flag(), file.path().display()))
}

fn lines(server: &Mock) -> Vec<String> {
    server.take_requests().iter().map(|request| request.join(" ")).collect()
}

fn cache() -> Mock {
    let keys = Mutex::new(HashSet::new());
    Mock::answering(move |request, _| match (&*request[0], keys.lock().unwrap()) {
        ("GET", keys) if !keys.contains(&request[1]) => Some("$-1\r\n".into()),
        ("SET", mut keys) => {
            keys.insert(request[1].clone());
            usual(request)
        }
        _ => usual(request),
    })
}

#[test]
fn cache_aside_stores_what_it_missed_and_gives_its_hit_ratio() {
    let server = cache();
    let flags =
        format!("{} -w cache-aside -c 1 -n 200 -r 10 --distribution sequential", server.flag());
    let row = &loadgen(&format!("{flags} --json -")).exits(0).results()[0];
    assert_eq!(["answered", "misses", "hit_ratio"].map(|it| figure(row, it)), [200.0, 10.0, 0.95]);
    let requests = server.take_requests();
    assert_eq!(requests.len(), 210);
    assert!(requests[..20].chunks(2).all(|pair| pair[1][0] == "SET" && pair[0][1] == pair[1][1]));
    loadgen(&flags).prints("hit ratio").prints("100.0%");
}

#[test]
fn a_step_uses_the_reply_before_it() {
    let server = Mock::answering(|request, _| match &*request[0] {
        "LIST" => Some("*2\r\n$1\r\na\r\n*2\r\n$-1\r\n:7\r\n".into()),
        _ => usual(request),
    });
    let file = "[[conversation]]\nsteps = [\n\
        { run = 'LIST c__client__ __3_to_3__ __other__', keep = { second = 2 } },\n\
        { run = 'NEVER', when = 'miss' },\n\
        { together = ['EACH __item__', 'WITH x__second__'], for_each = true },\n\
        { run = 'NEW __new_int__ __new_int__' }]";
    with_file(&server, "-w", file, "-c 1 -n 2 -r 5").exits(0);
    let sent = lines(&server);
    assert_eq!(sent[..5], ["LIST c0 3 __other__", "EACH a", "WITH x7", "EACH 7", "WITH x7"]);
    assert_eq!(
        [&sent[5], &sent[11]],
        ["NEW 000000000005 000000000005", "NEW 000000000006 000000000006"]
    );
}

#[test]
fn an_error_inside_a_transaction_fails_its_job() {
    let server = Mock::answering(|request, _| match &*request[0] {
        "EXEC" => Some("*2\r\n:1\r\n-WRONGTYPE no\r\n".into()),
        _ => usual(request),
    });
    loadgen(&format!("{} -w transfer -c 2 -P 3 -n 20", server.flag()))
        .refuses("20 of 20 replies were errors, the first: WRONGTYPE no");
}

#[test]
fn a_client_that_reconnects_starts_its_session_again() {
    for driver in DRIVERS {
        let server = Mock::usual();
        let file = "[[conversation]]\nsteps = [{ run = 'A', reconnect = true }, { run = 'B' }]";
        let row = &with_file(&server, "-w", file, &format!("-c 3 -n 300 -a pw {driver}"))
            .exits(0)
            .results()[0];
        let sent = lines(&server);
        let count = |line| sent.iter().filter(|it| *it == line).count();
        assert_eq!((figure(row, "answered"), count("A"), count("B")), (300.0, 300, 300));
        assert!(count("AUTH pw") > 300);
    }
}

#[test]
fn messages_that_never_arrive_fail_the_run() {
    let server = Mock::usual();
    let flags = format!("{} -w fan-out -n 3 --timeout 1s", server.flag());
    // A machine that is stalled for that long ends the run with another cause.
    let outcome = loadgen(&flags).exits(2);
    let is_stalled = outcome.stderr.contains("no reply within");
    assert!(is_stalled || outcome.stderr.contains("300 messages did not reach"), "{outcome:?}");
}

#[test]
fn a_dying_server_fails_a_conversation() {
    for driver in DRIVERS {
        let server = Mock::answering(|request, before| usual(request).filter(|_| before < 30));
        loadgen(&format!("{} -w ycsb-c -r 5 -c 4 -n 100 {driver}", server.flag()))
            .refuses("connections dropped: 4, requests lost: 4");
    }
}

#[test]
fn bad_conversations_are_refused() {
    let server = Mock::usual();
    for (steps, cause) in [
        ("[]", "needs steps"),
        ("[{}]", "either run"),
        ("[{ run = 'A', when = 'miss' }]", "a first step"),
        ("[{ run = 'A', whne = 'miss' }]", "line 2: unknown field `whne`"),
        ("[{ run = 'A', keep = { x = 0 } }]", "nonzero"),
        ("[{ run = 'A __9_to_1__' }]", "rising range"),
        ("[{ run = 'A __message__' }]", "needs a consumer"),
        ("[{ run = 'A' }]\n[[consumer]]\nsubscribe = 'SUBSCRIBE a'", "consumers need"),
        ("[{ run = 'A __message__' }]\n[[consumer]]", "either subscribe or steps"),
    ] {
        with_file(&server, "-w", &format!("[[conversation]]\nsteps = {steps}"), "").refuses(cause);
    }
    loadgen(&format!("{} -w short-connections -P 2", server.flag()))
        .refuses("cannot have a pipeline");
    loadgen(&format!("{} -w session -w session", server.flag())).refuses("a name of its own");
    assert!(server.take_requests().is_empty());
}

#[test]
fn the_manuals_conversations_run() {
    let manual = include_str!("../../../docs/loadgen-workloads.md");
    let example = manual.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    let server = Mock::usual();
    with_file(&server, "-w", &example.replace('\n', "\r\n"), "-c 1 -n 99 -r 3 --seed 1").exits(0);
    let sent = lines(&server);
    assert!(
        sent[0] == "DEL visits" && sent[1..4].iter().all(|line| line.starts_with("SET stock:"))
    );
    assert!(sent.iter().any(|line| line == "SET seen:0 abc"));
}

#[test]
fn every_file_of_the_workloads_directory_is_built_in() {
    let files = std::fs::read_dir("workloads").unwrap().map(|entry| entry.unwrap().path());
    let names =
        BTreeSet::from_iter(files.map(|path| path.file_stem().unwrap().display().to_string()));
    let list = loadgen("workloads").exits(0).stdout;
    let listed = list.lines().skip(1).map(|line| line.split(' ').next().unwrap().to_owned());
    assert_eq!(BTreeSet::from_iter(listed), names);
    loadgen("workloads ycsb-a").prints("name = \"ycsb-a\"");
    loadgen("workloads nope").refuses("no workload is named nope");
}

#[test]
fn a_capture_of_monitor_is_replayed_with_its_transactions_and_databases() {
    let capture = [
        "\u{feff}# From Tuesday",
        "OK",
        r#"1.1 [0 127.0.0.1:1] "SET" "a \"b\"" "\x41\t\\""#,
        r#"1.2 [0 127.0.0.1:1] "multi""#,
        r#"1.3 [2 [::1]:2] "GET" """#,
        r#"1.4 [0 127.0.0.1:1] "INCR" "n""#,
        r#"1.5 [0 127.0.0.1:1] "exec""#,
        r#"1.6 [0 lua] "SET" "inner" "1""#,
        r#"1.7 [0 unix:/a b] "BLPOP" "q" "0""#,
        r#"1.8 [0 127.0.0.1:1] "FLUSHALL""#,
    ];
    let server = Mock::usual();
    let row = &with_file(&server, "--replay", &capture.join("\r\n"), "-c 1").exits(0).results()[0];
    let sent = ["SET a \"b\" A\t\\", "SELECT 2", "GET ", "SELECT 0", "multi", "INCR n", "exec"];
    assert_eq!(lines(&server), sent);
    assert_eq!(["answered", "left_out"].map(|name| figure(row, name)), [3.0, 2.0]);
}

#[test]
fn a_trace_is_replayed_with_its_sizes_and_gives_a_hit_ratio() {
    let server = cache();
    let trace = "0,a,b,3,0,1,get,0\n0,a,b,3,2,1,add,60\n1,a,b,3,2,1,gets,0\n2,c,1,0,1,delete,0\n";
    let row = &with_file(&server, "--replay", trace, "-c 1").exits(0).results()[0];
    let sent = server.take_requests();
    assert_eq!((sent[1][2].len(), sent[1][3..].join(" ")), (2, "EX 60 NX".into()));
    assert_eq!((figure(row, "hit_ratio"), sent[2].join(" ")), (0.5, "GET a,b".into()));
    let row = &with_file(&server, "--replay", "#x\n# Then another\ny\n#x\n#x\n", "-c 1")
        .exits(0)
        .results()[0];
    assert_eq!((figure(row, "hit_ratio"), server.take_requests().len()), (0.5, 6));
}

#[test]
fn a_bad_recording_is_refused_with_its_line() {
    let server = Mock::usual();
    for (text, cause) in [
        ("\n", "nothing to replay"),
        ("1.1 [0 a:1] \"GET\" \"k\"\n1.2 [0 a:1] \"GET", "line 2: expected a line of MONITOR"),
        ("0,k,1,1,1,touch,0", "line 1: unknown operation 'touch'"),
        ("0,k,1,big,1,set,0", "line 1: expected a timestamp"),
        ("a\rb\r", "line 1: lines must end in LF or CRLF"),
        ("Tuesday\n0,k,1,1,1,get,0", "line 2: expected a key"),
        ("Tuesday\n1.1 [0 a:1] \"GET\" \"k\"", "line 2: expected a key"),
        ("k\0e\0y\0", "expected text"),
    ] {
        with_file(&server, "--replay", text, "").refuses(cause);
    }
}
