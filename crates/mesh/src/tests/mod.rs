//! The mesh under loom. Two things are checked in every interleaving with
//! a bounded number of pre-emptions: each shard runs batches in ticket order, and no core sleeps
//! for ever on an unfinished batch. Leaving out any marked step of the protocol must break one.

pub mod sync;

use crate::{Port, Stop, Ticket};
use loom::sync::Notify;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// The last ticket that it ran.
type Shard = Option<Ticket>;

#[derive(Clone, Copy)]
struct Job {
    shards: &'static [usize],
    is_gathered: bool,
    /// Its core drains its shards even if their owners are awake.
    is_helped: bool,
}

const fn split(shards: &'static [usize]) -> Job {
    Job { shards, is_gathered: false, is_helped: false }
}

const fn gathered(shards: &'static [usize]) -> Job {
    Job { is_gathered: true, ..split(shards) }
}

const fn helped(shards: &'static [usize]) -> Job {
    Job { is_helped: true, ..split(shards) }
}

fn run_part(_: &(), last: &mut Shard, ticket: Ticket) {
    assert!(last.replace(ticket) < Some(ticket), "out of order");
}

/// A core's loop, with all of its batches in flight at once.
fn run_core(port: Port<Shard, ()>, jobs: &[Job], sleepers: &[Notify], unfinished: &AtomicUsize) {
    let (own, mut in_flight) = (port.core(), Vec::new());
    for job in jobs {
        let stops = job.shards.iter().map(|&shard| Stop { shard, reserves: job.is_gathered });
        let batch = port.new_batch(());
        port.submit(&batch, &stops.collect::<Vec<_>>(), 0, || ());
        for &shard in job.shards.iter().filter(|&&shard| shard != own) {
            if job.is_helped {
                port.visit(shard, &mut run_part)
            } else {
                port.wake_or_borrow(shard, &mut run_part)
            }
        }
        in_flight.push((batch, job));
    }
    loop {
        port.answer();
        port.visit(own, &mut run_part);
        while let Some(index) = in_flight.iter().position(|(batch, _)| batch.has_arrived()) {
            let (batch, job) = in_flight.remove(index);
            if job.is_gathered {
                let section = |shards: &mut [Shard], ticket| {
                    assert_eq!(shards, vec![Some(ticket); job.shards.len()], "out of order");
                };
                port.run_section(&batch, section);
                port.resume(&mut run_part);
            }
            if unfinished.fetch_sub(1, SeqCst) == 1 {
                (0..sleepers.len()).for_each(|core| port.mesh().ring(core));
            }
        }
        if unfinished.load(SeqCst) == 0 {
            return;
        }
        if port.try_sleep() {
            sleepers[own].wait();
        }
    }
}

/// `cores` has the jobs of each core.
fn check(preemptions: usize, cores: &'static [&'static [Job]]) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(preemptions);
    model.check(move || {
        let sleepers: Arc<[Notify]> = cores.iter().map(|_| Notify::new()).collect();
        let unfinished = Arc::new(AtomicUsize::new(cores.concat().len()));
        let to_wake = Arc::clone(&sleepers);
        let ports = Port::connect(vec![None; cores.len()], move |core| to_wake[core].notify());
        let start = |(port, jobs): (_, &&'static [Job])| {
            let (jobs, sleepers, unfinished) =
                (*jobs, Arc::clone(&sleepers), Arc::clone(&unfinished));
            loom::thread::spawn(move || run_core(port, jobs, &sleepers, &unfinished))
        };
        let threads: Vec<_> = ports.into_iter().zip(cores).map(start).collect();
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    });
}

#[test]
fn split_batches_run_in_one_order() {
    check(3, const { &[&[split(&[0, 1])], &[split(&[0, 1])]] });
}

#[test]
fn sections_that_want_the_same_shards_both_run() {
    check(3, const { &[&[gathered(&[0, 1])], &[gathered(&[0, 1])]] });
}

#[test]
fn batches_queued_behind_a_section_go_on_after_it() {
    check(2, const { &[&[gathered(&[0, 1]), split(&[1])], &[split(&[0]), split(&[1])]] });
}

#[test]
fn an_owner_that_finds_its_shard_borrowed_gets_it_back() {
    check(3, const { &[&[helped(&[1])], &[split(&[1])]] });
}

#[test]
fn a_third_core_drains_in_order_while_two_submit() {
    check(2, const { &[&[split(&[2])], &[split(&[2])], &[]] });
}

#[test]
fn leaving_out_any_step_is_noticed() {
    for (step, model, symptom) in [
        ("ticket last", "split_batches", "out of order"),
        ("settle", "split_batches", "out of order"),
        ("horizon", "a_third_core", "out of order"),
        ("recheck", "split_batches", "deadlock"),
        ("missed", "an_owner", "deadlock"),
        ("resume", "sections_that", "deadlock"),
    ] {
        // A failed model can abort its process, so each runs in one of its own.
        let mut child = Command::new(std::env::current_exe().unwrap());
        let output =
            child.args([model, "--nocapture"]).env(sync::LEAVE_OUT, step).output().unwrap();
        let printed = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && printed.contains(symptom),
            "without {step:?}: {printed}"
        );
    }
}
