//! A stall is never hidden. Only lower bounds are asserted, which a busy machine cannot break.

use std::time::Duration;

use crate::DRIVERS;
use crate::mock::{Mock, usual};
use crate::support::{figure, loadgen};

fn pausing_at(count: usize, pause: Duration) -> Mock {
    Mock::answering(move |request, before| {
        if before == count {
            std::thread::sleep(pause);
        }
        usual(request)
    })
}

#[test]
fn a_pause_of_200_ms_shows_in_the_open_loop_percentiles() {
    for flags in DRIVERS.into_iter().chain(["--threads 2", "-P 4"]) {
        // 400 of the 1,000 requests fall due during the pause, though only two batches are sent.
        let server = pausing_at(200, Duration::from_millis(200));
        let flags = format!("{} -t get -c 2 -n 1000 --rate 2000 --json - {flags}", server.flag());
        let row = &loadgen(&flags).exits(0).results()[0];
        assert_eq!(figure(row, "answered"), 1000.0);
        for (percentile, at_least_ms) in [("p90", 140.0), ("p99", 190.0), ("max", 199.0)] {
            let ms = figure(row, &format!("latency_us/{percentile}")) / 1e3;
            assert!(ms >= at_least_ms, "{percentile} is {ms} ms with {flags}");
        }
    }
}

#[test]
fn a_closed_loop_has_a_pause_in_its_maximum() {
    let server = pausing_at(50, Duration::from_millis(200));
    let row = &loadgen(&format!("{} -t get -c 2 -n 100 --json -", server.flag())).results()[0];
    assert!(figure(row, "latency_us/max") >= 200e3);
}

#[test]
fn an_open_loop_never_exceeds_its_rate() {
    let server = Mock::usual();
    let flags = format!("{} -t get -c 2 -n 100 -P 10 --rate 1k,2k --json -", server.flag());
    let rows = loadgen(&flags).exits(0).results();
    assert_eq!(rows.iter().map(|row| figure(row, "offered_rps")).collect::<Vec<_>>(), [1e3, 2e3]);
    assert!(rows.iter().all(|row| figure(row, "rps") <= figure(row, "offered_rps") + 0.01));
}

#[test]
fn requests_that_an_overload_kept_back_are_counted_with_their_wait() {
    let server = Mock::slow(Duration::from_millis(10));
    let flags = format!("{} -t get -c 1 --duration 100ms --rate 10k", server.flag());
    let row = &loadgen(&format!("{flags} --json -")).exits(0).results()[0];
    assert_eq!(figure(row, "answered") + figure(row, "unsent"), 1000.0);
    assert!(figure(row, "unsent") > 900.0 && figure(row, "latency_us/p50") > 200e3, "{row}");
    loadgen(&flags).prints("the offered rate was not sustained").prints("were never sent");
}
