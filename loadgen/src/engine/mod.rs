//! Runs one workload against one server.

pub mod cpu;
mod driver;
mod progress;
mod schedule;
mod server;
mod tally;
mod worker;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::Socket;

pub use server::{Address, Server, Session};
pub use tally::Tally;

use crate::workload::{Length, Load, Requests, Workload};
use driver::{Driver, Epoll, Uring};
use progress::Progress;
use schedule::Schedule;
use worker::Worker;

const HUNG_UP: &str = "the server closed the connection";

fn silence(timeout: Duration) -> String {
    format!("no reply within {}", humantime::format_duration(timeout))
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Io {
    Auto,
    Uring,
    Epoll,
}

/// Connects, warms up and measures. Failed requests are in the tally; an `Err` means that the
/// measurement could not be made at all.
pub fn run(server: &Server, workload: &Workload, seed: u64, io: Io) -> Result<Tally> {
    let load = &workload.load;
    allow_many_files();
    let mut sockets = server.connect(load.clients)?;
    let requests = Requests::new(workload);
    let progress = Progress { warming_up: (!load.warmup.is_zero()).into(), ..Progress::default() };
    let mut seeds = fastrand::Rng::with_seed(seed);
    let label = format!("{} on {}", workload.label(), server.name);
    progress.show_during(&label, || {
        std::thread::scope(|scope| {
            let (ready, all_ready) = mpsc::channel();
            let (mut starts, mut threads) = (Vec::new(), Vec::new());
            for index in 0..load.threads {
                let sockets =
                    sockets.split_off(sockets.len() - sockets.len() / (load.threads - index));
                let (start_sender, start) = mpsc::channel();
                let thread = Thread {
                    index,
                    load,
                    requests: requests.clone(),
                    seed: seeds.u64(..),
                    timeout: server.timeout,
                    progress: &progress,
                    ready: ready.clone(),
                    start,
                };
                let spawned = std::thread::Builder::new()
                    .spawn_scoped(scope, move || thread.run(sockets, io));
                threads.push(spawned.context("cannot start a thread")?);
                starts.push(start_sender);
            }
            drop(ready);
            let mut meter = None;
            if all_ready.iter().count() == load.threads {
                meter = Some(server.cpu_meter()?);
                progress.warming_up.store(false, Relaxed);
                // Far enough ahead for every thread to be awake by then.
                let start = Instant::now() + Duration::from_millis(2);
                starts.iter().try_for_each(|thread| thread.send(start))?;
            }
            drop(starts);
            let tallies =
                threads.into_iter().map(|thread| thread.join().expect("a thread panicked"));
            let tallies: Vec<_> = tallies.collect::<Result<_>>().with_context(|| label.clone())?;
            let mut tally = tallies.into_iter().flatten().fold(Tally::default(), Tally::alongside);
            // A server that has gone silent would only keep us waiting again.
            tally.server_cpu = meter.filter(|_| tally.dropped == 0).and_then(|meter| meter.used());
            Ok(tally)
        })
    })
}

/// If the limit cannot be raised, the connection that exceeds it reports that.
fn allow_many_files() {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

struct Thread<'a> {
    index: usize,
    load: &'a Load,
    requests: Requests,
    seed: u64,
    timeout: Duration,
    progress: &'a Progress,
    /// Told when the warm-up is over, and dropped untold on a failure.
    ready: Sender<()>,
    start: Receiver<Instant>,
}

impl Thread<'_> {
    /// Returns no tally if the run was called off because another thread failed.
    fn run(self, sockets: Vec<Socket>, io: Io) -> Result<Option<Tally>> {
        // By default the kernel may make any sleep 50 microseconds longer.
        rustix::thread::set_current_timer_slack(std::num::NonZeroU64::new(1))?;
        let count = sockets.len();
        let ring = match io {
            Io::Auto => Uring::new(count).ok(),
            Io::Uring => Some(Uring::new(count).context("io_uring is not available")?),
            Io::Epoll => None,
        };
        match ring {
            Some(ring) => self.drive(ring.attach(sockets)?, count),
            None => self.drive(Epoll::new(sockets)?, count),
        }
    }

    fn drive(self, driver: impl Driver, connections: usize) -> Result<Option<Tally>> {
        let Self { index, load, requests, seed, timeout, progress, ready, start } = self;
        let mut worker = Worker::new(driver, connections, requests, timeout, progress);
        if !load.warmup.is_zero() {
            let schedule = Schedule::new(load, Length::Time(load.warmup), index);
            if let Some(cause) = worker.run(schedule, !seed, Instant::now())?.first_drop {
                bail!("{cause} during the warm-up");
            }
        }
        let told = ready.send(());
        drop(ready);
        let (Ok(()), Ok(start)) = (told, start.recv()) else { return Ok(None) };
        Ok(Some(worker.run(Schedule::new(load, load.length, index), seed, start)?))
    }
}
