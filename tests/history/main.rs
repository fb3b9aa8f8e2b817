//! Clients run transactions, scripts, blocking pops and multi-key commands while the servers are
//! killed, paused, cut off and left without disk. A checker then looks for one order that explains
//! all that the clients saw.
//!
//! `MINIUM_SEED` picks other choices. With `MINIUM_FAULT_SECONDS`, each test goes on to further
//! seeds for that long.

mod alone;
mod checker;
mod clients;
mod cluster;
mod history;
#[path = "../server/crashes/power.rs"]
mod power;
mod proxy;
mod requests;
mod sentinel;
#[allow(dead_code, unused_imports, reason = "the other tests use the rest")]
#[path = "../support/mod.rs"]
mod support;

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::{Duration, Instant};

use fastrand::Rng;

use history::History;

/// A stalled machine is no violation, so a short run tries its seed this often before it fails for
/// lack of progress. In a long run, the first recovery that never comes is a finding.
const ATTEMPTS: usize = 3;

fn examine(name: &str, scenario: fn(&mut Rng) -> History) {
    let length = support::number_from_environment("MINIUM_FAULT_SECONDS").map(Duration::from_secs);
    let (start, attempts) = (Instant::now(), if length.is_some() { 1 } else { ATTEMPTS });
    for seed in support::seed().. {
        let context = format!("{name}, MINIUM_SEED={seed}");
        let history = complete(&context, attempts, || scenario(&mut Rng::with_seed(seed)));
        judge(&history, &context, &format!("{name}-{seed}.txt"));
        if length.is_none_or(|length| start.elapsed() > length) {
            return;
        }
    }
}

/// Panics unless one of the attempts gives a history.
fn complete(context: &str, mut attempts: usize, scenario: impl Fn() -> History) -> History {
    loop {
        attempts -= 1;
        match catch_unwind(AssertUnwindSafe(&scenario)) {
            Ok(history) => return history,
            Err(panic) if attempts > 0 && has_run_out_of_patience(&*panic) => {
                // The harness would hide `eprintln!` in a test that passes.
                _ = writeln!(std::io::stderr(), "{context}: no progress, so it starts again");
            }
            Err(panic) => {
                println!("{context}: the run broke off");
                resume_unwind(panic);
            }
        }
    }
}

fn has_run_out_of_patience(panic: &(dyn std::any::Any + Send)) -> bool {
    panic.downcast_ref::<String>().is_some_and(|text| text.starts_with("gave up waiting"))
}

fn judge(history: &History, context: &str, file: &str) {
    match checker::check(history) {
        Ok(summary) => println!("{context}: {summary}"),
        Err(violation) => {
            let path = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join(file);
            std::fs::write(&path, history.to_string()).unwrap();
            panic!("{context}: {violation}\nThe history is in {}", path.display());
        }
    }
}

#[test]
fn one_server_is_strictly_serializable_through_power_cuts() {
    examine("power", alone::through_power_cuts);
}

#[test]
fn one_server_is_strictly_serializable_through_a_full_disk() {
    examine("disk", alone::through_a_full_disk);
}

#[test]
fn a_failover_loses_only_what_the_manual_allows() {
    examine("sentinel", sentinel::through_failovers);
}

#[test]
fn a_cluster_that_is_resharding_loses_nothing() {
    examine("cluster", cluster::through_resharding);
}
