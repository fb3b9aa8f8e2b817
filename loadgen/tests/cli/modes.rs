//! `compare` and `check`. Where a verdict is asserted, no noise could reach the other one.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;

use crate::mock::{Mock, usual};
use crate::support::{figure, loadgen};

#[test]
fn compare_gives_every_server_the_same_requests_in_rotating_turns() {
    let turns = Arc::new(Mutex::new(String::new()));
    let [a, b] = ['a', 'b'].map(|name| {
        let turns = turns.clone();
        Mock::answering(move |request, _| {
            turns.lock().unwrap().push(name);
            usual(request)
        })
    });
    let servers = format!("--server a={} --server b={}", a.address, b.address);
    let flags = format!("compare {servers} -t get -c 1 -n 2 -r 1M --rounds 3");
    let rows = loadgen(&format!("{flags} --json -")).exits(0).results();
    assert_eq!(*turns.lock().unwrap(), "aabbbbaaaabb");
    assert_eq!(a.take_requests(), b.take_requests());

    let rps = |row, round| figure(row, &format!("rounds/{round}/rps"));
    let product: f64 = (0..3).map(|round| rps(&rows[1], round) / rps(&rows[0], round)).product();
    let [low, value, high] =
        ["low", "value", "high"].map(|end| figure(&rows[1], &format!("versus_first/rps/{end}")));
    assert!((value / product.cbrt() - 1.0).abs() < 1e-9 && low < value && value < high);
    loadgen(&flags).prints("Ratios to a, with 95% confidence intervals");
}

#[test]
fn compare_needs_two_servers_and_two_rounds() {
    let port = Mock::usual().address;
    for (flags, cause) in [
        (format!("--server {port}"), "two or more"),
        (format!("--server {port} --server {port}"), "two servers are called"),
        (format!("--server a={port} --server b={port} --rounds 1"), "at least 2 rounds"),
        (format!("--server a={port} --server b={port} --pid 1"), "one process id for each"),
    ] {
        loadgen(&format!("compare {flags}")).refuses(cause);
    }
}

#[test]
fn check_holds_a_server_to_limits() {
    let server = Mock::slow(Duration::from_millis(1));
    let check = |limits| {
        loadgen(&format!("check {} -t get -c 1 -n 3 --rounds 12 --limit {limits}", server.flag()))
    };
    check("p99<1h").exits(0).prints("Verdict: pass");
    check("p99<1h,p50<1us").exits(1).prints("Verdict: FAIL");
    check("rps>100M").exits(1);
    check("p99>1ms").refuses("expected rps>N");
}

/// Rewrites the baseline as if its rounds had been faster by these factors.
fn scale_rounds(saved: &Value, path: &Path, factors: [f64; 2]) {
    let mut report = saved.clone();
    let rounds = report["results"][0]["rounds"].as_array_mut().unwrap();
    for (round, factor) in rounds.iter_mut().zip(factors.iter().cycle()) {
        round["rps"] = (figure(round, "rps") * factor).into();
        for latency in round["latency_us"].as_object_mut().unwrap().values_mut() {
            *latency = (latency.as_f64().unwrap() / factor).into();
        }
    }
    std::fs::write(path, report.to_string()).unwrap();
}

#[test]
fn check_passes_fails_or_admits_noise_against_a_baseline() {
    let (server, directory) = (Mock::usual(), tempfile::tempdir().unwrap());
    let path = directory.path().join("baseline.json");
    let workload = format!("{} -t get -c 1 -n 20 --rounds 8", server.flag());
    loadgen(&format!("{workload} --json {}", path.display())).exits(0);
    let saved = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    for (factors, status, verdict) in
        [([1e-6, 1e-6], 0, "pass"), ([1e6, 1e6], 1, "FAIL"), ([1e-6, 1e6], 3, "too noisy to say")]
    {
        scale_rounds(&saved, &path, factors);
        loadgen(&format!("check {workload} --baseline {}", path.display()))
            .exits(status)
            .prints(&format!("Verdict: {verdict}"));
    }
}

#[test]
fn check_fails_a_server_that_is_fast_because_it_misses_or_errs() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("baseline.json");
    let workload = "-t get -c 1 -n 50 --rounds 8 --allow-errors";
    // Answers every nth GET with `reply`.
    let every = |nth: usize, reply: &'static str| {
        Mock::answering(move |request, count| match request[0] == "GET" && count % nth == 0 {
            true => Some(reply.into()),
            false => usual(request),
        })
    };
    let (nil, error) = ("$-1\r\n", "-ERR no\r\n");
    loadgen(&format!("{} {workload} --json {}", every(10, nil).flag(), path.display())).exits(0);
    let saved = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    scale_rounds(&saved, &path, [1e-6, 1e-6]);
    let baseline = &*format!("--baseline {}", path.display());
    for (server, rules, status) in [
        (every(10, nil), baseline, 0),
        (every(1, nil), baseline, 1),
        (every(3, nil), baseline, 1),
        (every(10, error), baseline, 1),
        (every(3, nil), &format!("{baseline} --limit misses<40%"), 0),
        (every(1, nil), "--limit p99<1h --prefill", 1),
        (every(10, nil), "--limit misses<5%", 1),
        (every(10, error), "--limit p99<1h", 1),
        (every(10, error), "--limit errors<20%", 0),
    ] {
        loadgen(&format!("check {} {workload} {rules}", server.flag())).exits(status);
    }
}

#[test]
fn check_refuses_a_baseline_that_does_not_fit() {
    let (server, directory) = (Mock::usual(), tempfile::tempdir().unwrap());
    let path = directory.path().join("baseline.json");
    let flags = format!("{} -c 1 -n 5", server.flag());
    let check = |more| loadgen(&format!("check {flags} --baseline {} {more}", path.display()));
    check("-t get").refuses("cannot read");
    std::fs::write(&path, "{}").unwrap();
    check("-t get").refuses("does not hold results");
    loadgen(&format!("{flags} -t get --json {}", path.display())).exits(0);
    check("-t set").refuses("no result for SET");
    check("-t get -P 2").refuses("was measured with");
    check("-t get").refuses("has one round");
}

#[test]
fn check_gates_on_interleaved_rounds_and_writes_for_ci() {
    let (usual, directory) = (Mock::usual(), tempfile::tempdir().unwrap());
    let empty = Mock::answering(|_, _| Some("$-1\r\n".into()));
    let [markdown, junit] = ["summary.md", "junit.xml"].map(|name| directory.path().join(name));
    let check = |new: &Mock| {
        loadgen(&format!(
            "check --server old={} --server '<a|b>={}' -t get -c 1 -n 10 --tolerance 100 \
             --latency-tolerance 1e6 --json - --markdown {} --junit {}",
            usual.address,
            new.address,
            markdown.display(),
            junit.display()
        ))
    };
    for (new, status, verdict, failures) in [(&usual, 0, "pass", 0), (&empty, 1, "fail", 1)] {
        let report: Value = serde_json::from_str(&check(new).exits(status).stdout).unwrap();
        assert_eq!(report["verdict"], verdict);
        assert_eq!(report["findings"][0]["estimate"], report["results"][1]["versus_first"]["rps"]);
        assert_eq!(report["findings"][3]["verdict"], verdict, "{}", report["findings"]);
        let [markdown, junit] = [&markdown, &junit].map(|it| std::fs::read_to_string(it).unwrap());
        assert!(markdown.starts_with("## Performance\n\nVerdict: "), "{markdown}");
        assert!(markdown.contains(r"| GET | \<a\|b\> |"), "{markdown}");
        assert!(junit.contains(&format!("tests=\"5\" failures=\"{failures}\"")), "{junit}");
        assert!(junit.contains("classname=\"GET on &lt;a|b&gt;\""), "{junit}");
    }
}

#[test]
fn check_adds_rounds_until_it_can_tell_or_has_had_enough() {
    let server = Mock::usual();
    let servers = format!("--server a={0} --server b={0} -t get -c 1 -n 2", server.address);
    // Three rounds are never looked at, since one server has gone first more often.
    let rows = loadgen(&format!("check {servers} --rounds 3 --max-rounds 4 --json -")).results();
    assert_eq!(rows[1]["rounds"].as_array().unwrap().len(), 4);
    let first = Mock::usual().address;
    loadgen(&format!("check --server {first}")).refuses("two or more");
    loadgen(&format!("check {servers} --tolerance 0")).refuses("above 0");
    loadgen(&format!("check {servers} --baseline a.json")).refuses("cannot be used with");
}

#[test]
fn a_servers_processes_are_all_prepared_and_take_turns() {
    let [old, first, second] = [(); 3].map(|()| Mock::usual());
    let servers =
        format!("--server old={} --server new={},{}", old.address, first.address, second.address);
    let flags =
        "-t get -c 1 -n 1 -r 3 --prefill --rounds 5 --tolerance 100 --latency-tolerance 1e6";
    let rows = loadgen(&format!("check {servers} {flags} --max-rounds 8 --json -")).results();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| &row["server"])), ["old", "new"]);
    let counts = |mock: Mock| {
        let requests = mock.take_requests();
        ["SET", "GET"].map(|name| requests.iter().filter(|it| it[0] == name).count())
    };
    assert_eq!([old, first, second].map(counts), [[3, 8], [3, 4], [3, 4]]);
    loadgen(&format!("compare {servers} --pid 1,2")).refuses("one process id for each");
}

#[test]
fn capacity_finds_no_rate_for_a_limit_that_cannot_be_kept() {
    let server = Mock::slow(Duration::from_millis(1));
    let capacity =
        |flags| loadgen(&format!("capacity {} -t get -c 1 --rounds 1 {flags}", server.flag()));
    capacity("--limit p50<100us --duration 10ms").exits(1).prints("none held");
    let report = capacity("--limit p99<1h --duration 20ms --json -").stdout;
    let report: Value = serde_json::from_str(&report).unwrap();
    assert!(figure(&report, "capacities/0/rps") < 1100.0, "{report}");
    capacity("--limit rps>1").refuses("a limit on latency");
    capacity("--limit p99<1ms --rate 1k").refuses("chooses the rates");
}

#[test]
fn crosscheck_refuses_what_redis_benchmark_cannot_do() {
    let server = Mock::usual();
    let crosscheck = |flags| loadgen(&format!("crosscheck {} {flags}", server.flag()));
    crosscheck("-t get --rate 1k").refuses("a fixed rate");
    crosscheck("--mix get=1,set=1").refuses("a mix of commands");
    crosscheck("-t get --redis-benchmark ./absent").refuses("cannot run ./absent");
}
