//! The forms that results take.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

use crate::mock::Mock;
use crate::support::{figure, loadgen};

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
fn seconds_are_shown_as_they_end_and_ctrl_c_keeps_them() {
    let (server, file) = (Mock::usual(), tempfile::NamedTempFile::new().unwrap());
    let flags = format!("{} -t set,get -c 2 --threads 2 --rate 100 --duration 1h", server.flag());
    let mut generator = Command::new(env!("CARGO_BIN_EXE_minium-loadgen"))
        .args(flags.split(' ').chain(["--per-second", "--json"]))
        .arg(file.path())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(generator.stderr.take().unwrap()).lines();
    let line = lines.next().unwrap().unwrap();
    kill_process(Pid::from_child(&generator), Signal::INT).unwrap();
    let output = generator.wait_with_output().unwrap();
    assert!(line.starts_with("SET at 100/s on ") && line.contains(": second 1, "), "{line}");
    assert_eq!(output.status.code(), Some(130));
    assert!(String::from_utf8(output.stdout).unwrap().contains("Interrupted"));
    let report: serde_json::Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    assert_eq!((&report["interrupted"], report["results"].get(1)), (&true.into(), None));
    let answered =
        ["answered", "per_second/0/answered"].map(|it| figure(&report["results"][0], it));
    assert!(answered[0] >= answered[1] && answered[1] <= 100.0, "{answered:?}");
    loadgen(&format!("check {flags} --baseline {}", file.path().display())).refuses("interrupted");
}

#[test]
fn the_html_report_stands_alone_and_keeps_a_servers_text_as_text() {
    let hostile = Mock::answering(|request, before| match before % 2 {
        0 => Some("-ERR <script>alert(1)</script> [a](b)\r\n".into()),
        _ => crate::mock::usual(request),
    });
    let (usual, directory) = (Mock::usual(), tempfile::tempdir().unwrap());
    let [html, markdown] = ["a.html", "a.md"].map(|name| directory.path().join(name));
    loadgen(&format!(
        "compare --server '<i>={}' --server two={} -t set,get -c 1 -n 9 --allow-errors --html {} --markdown {}",
        hostile.address,
        usual.address,
        html.display(),
        markdown.display()
    ))
    .exits(0);
    let [html, markdown] = [html, markdown].map(|path| std::fs::read_to_string(path).unwrap());
    assert!(html.contains("ERR &lt;script&gt;alert(1)") && html.contains("95% confidence"));
    assert!(
        ["<script", "<i>", "src=", "href=", "NaN"].iter().all(|it| !html.contains(it)),
        "{html}"
    );
    assert_eq!(html.matches("<svg").count(), 4);
    assert!(markdown.contains(r"\</script\> \[a\](b)"), "{markdown}");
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
