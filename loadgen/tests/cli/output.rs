//! The forms that results take.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

use crate::mock::Mock;
use crate::support::loadgen;

#[test]
fn the_table_has_percentiles_and_counts_and_no_progress_line() {
    let server = Mock::usual();
    let outcome = loadgen(&format!("{} -t set,get -c 2 -n 1234", server.flag())).exits(0);
    assert_eq!(outcome.stderr, "");
    let columns = ["req/s", "p50", "p99.99", "max", "misses", "errors", "dropped", "1,234"];
    columns.into_iter().fold(outcome, |outcome, column| outcome.prints(column));
}

#[test]
fn a_terminal_gets_a_progress_line() {
    let server = Mock::usual();
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let screen = openpt(flags).unwrap();
    unlockpt(&screen).unwrap();
    let mut generator = Command::new(env!("CARGO_BIN_EXE_minium-loadgen"))
        .args(["-p", &server.address, "-t", "get", "-c", "1", "--rate", "10", "--duration", "30"])
        .stdout(Stdio::null())
        .stderr(ioctl_tiocgptpeer(&screen, flags).unwrap())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(File::from(screen)).split(b'\r');
    let line = String::from_utf8(lines.nth(1).unwrap().unwrap()).unwrap();
    generator.kill().unwrap();
    generator.wait().unwrap();
    assert!(line.contains("GET at 10/s on 127.0.0.1") && line.contains(" req/s"), "{line}");
}

#[test]
fn quiet_lines_mention_misses() {
    let server = Mock::answering(|_, _| Some("$-1\r\n".into()));
    let stdout = loadgen(&format!("{} -t get -c 1 -n 7 -q", server.flag())).exits(0).stdout;
    assert!(stdout.starts_with("GET: ") && stdout.ends_with(" msec, misses=7\n"), "{stdout}");
}

#[test]
fn csv_holds_any_command_as_its_name() {
    let server = Mock::usual();
    let stdout = loadgen(&format!("{} -c 1 -n 5 --csv ECHO 'a,\"b'", server.flag())).stdout;
    let rows: Result<Vec<_>, _> = csv::Reader::from_reader(stdout.as_bytes()).records().collect();
    assert_eq!(&rows.unwrap()[0][0], "ECHO a,\"b");
    assert!(stdout.starts_with(r#""test","rps","avg_latency_ms","min_latency_ms","p50_"#));
}

#[test]
fn plots_name_their_servers_and_have_only_finite_points() {
    let (one, two, directory) = (Mock::usual(), Mock::usual(), tempfile::tempdir().unwrap());
    let [percentiles, load] = ["a.svg", "b.svg"].map(|name| directory.path().join(name));
    for size in ["-n 1 --rate 1k", "-n 100 --rate 5k,10k"] {
        loadgen(&format!(
            "compare --server '<one>={}' --server two={} -t get -c 2 --rounds 2 {size} \
             --plot {} --plot-load {}",
            one.address,
            two.address,
            percentiles.display(),
            load.display()
        ))
        .exits(0);
        for svg in [&percentiles, &load].map(|path| std::fs::read_to_string(path).unwrap()) {
            assert!(svg.starts_with("<svg") && svg.ends_with("</svg>\n"));
            assert!(svg.contains(">&lt;one&gt;") && svg.contains(">two"), "{svg}");
            assert!(!svg.contains("NaN") && !svg.contains("inf"), "{svg}");
        }
    }
}
