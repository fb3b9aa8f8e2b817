//! Runs one workload against one server.

mod address;
mod batches;
mod cluster;
mod connection;
mod conversations;
pub mod cpu;
mod driver;
mod progress;
mod schedule;
mod server;
mod tally;
mod timeline;
mod tls;
mod traffic;
mod worker;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustls::ClientConnection;

pub use address::Address;
pub use server::{Server, Session};
pub use tally::{Second, Tally};
pub use tls::{Tls, TlsOptions};

use crate::interrupt;
use crate::workload::{Jobs, Length, Load, Requests, Script, Workload};
use batches::Batches;
use connection::Connection;
use conversations::{Conversations, Deliveries, Shared};
use driver::{Driver, Encrypted, Epoll, Uring};
use progress::Progress;
use schedule::Schedule;
use traffic::{Phase, Traffic};
use worker::Worker;

const HUNG_UP: &str = "the server closed the connection";

fn silence(timeout: Duration) -> String {
    format!("no reply within {}", humantime::format_duration(timeout))
}

/// As much of a server's text as a message needs.
fn excerpt(text: &[u8]) -> String {
    String::from_utf8_lossy(&text[..text.len().min(200)]).into_owned()
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Io {
    Auto,
    Uring,
    Epoll,
}

/// One run of a workload.
pub struct Run<'a> {
    pub server: &'a Server,
    pub workload: &'a Workload,
    pub seed: u64,
    pub io: Io,
    /// Whether to print each second's figures as they come.
    pub per_second: bool,
}

impl Run<'_> {
    /// Connects, warms up and measures. Failed requests are in the tally; an `Err` means that the
    /// measurement could not be made at all.
    pub fn measure(&self) -> Result<Tally> {
        allow_many_files();
        let Self { server, workload: workload @ Workload { load, commands, .. }, .. } = self;
        match &workload.script {
            Some(script) => self.converse(script.clone()),
            None if load.is_cluster => {
                self.converse(Arc::new(Script::of_commands(commands, load)?))
            }
            None => {
                let requests = Requests::new(workload);
                let connect = |thread| {
                    let numbers = (thread..load.clients).step_by(load.threads);
                    let connections: Vec<_> = numbers
                        .map(|_| server.connect_to(&server.address))
                        .collect::<Result<_>>()?;
                    Ok((Batches::new(connections.len(), requests.clone()), connections))
                };
                self.on_threads((0..load.threads).map(connect).collect::<Result<_>>()?)
            }
        }
    }

    fn converse(&self, script: Arc<Script>) -> Result<Tally> {
        let load @ &Load { clients, threads, .. } = &self.workload.load;
        let (map, jobs) = (self.server.slot_map()?, Jobs::new(script.clone(), load));
        let deliveries = Deliveries::new(threads);
        let shared = Shared { server: self.server, script: &script, deliveries: &deliveries };
        let connect = |thread| {
            Conversations::connect(shared, map.clone(), jobs.clone(), clients, (thread, threads))
        };
        let mut tally = self.on_threads((0..threads).map(connect).collect::<Result<_>>()?)?;
        if !interrupt::has_come() {
            tally.undelivered = deliveries.of(Phase::Measurement).missing();
        }
        Ok(tally)
    }

    fn on_threads(&self, parts: Vec<(impl Traffic + Send, Vec<Connection>)>) -> Result<Tally> {
        let &Self { server, workload, seed, io, per_second } = self;
        let load = &workload.load;
        let progress = Progress::new(load.threads, !load.warmup.is_zero());
        let mut seeds = fastrand::Rng::with_seed(seed);
        let label = format!("{} on {}", workload.label(), server.name);
        progress.show_during(&label, per_second, || {
            std::thread::scope(|scope| {
                let (ready, all_ready) = mpsc::channel();
                let (mut starts, mut threads) = (Vec::new(), Vec::new());
                for (index, (traffic, connections)) in parts.into_iter().enumerate() {
                    let (start_sender, start) = mpsc::channel();
                    let thread = Thread {
                        index,
                        load,
                        traffic,
                        seed: seeds.u64(..),
                        timeout: server.timeout,
                        progress: &progress,
                        ready: ready.clone(),
                        start,
                    };
                    let spawned = std::thread::Builder::new()
                        .spawn_scoped(scope, move || thread.run(connections, io));
                    threads.push(spawned.context("cannot start a thread")?);
                    starts.push(start_sender);
                }
                drop(ready);
                let mut meter = None;
                if all_ready.iter().count() == load.threads && !interrupt::has_come() {
                    meter = Some(server.cpu_meter()?);
                    progress.warming_up.store(false, Relaxed);
                    // Far enough ahead for every thread to be awake by then.
                    let start = Instant::now() + Duration::from_millis(2);
                    starts.iter().try_for_each(|thread| thread.send(start))?;
                }
                drop(starts);
                let tallies =
                    threads.into_iter().map(|thread| thread.join().expect("a thread panicked"));
                let tallies: Vec<_> =
                    tallies.collect::<Result<_>>().with_context(|| label.clone())?;
                let tally = tallies.into_iter().flatten().reduce(Tally::alongside);
                let mut tally = tally.context("interrupted before the measurement")?;
                // A server that has gone silent would only keep us waiting again.
                tally.server_cpu =
                    meter.filter(|_| tally.dropped == 0).and_then(|meter| meter.used());
                tally.seconds = progress.timeline.since(0);
                Ok(tally)
            })
        })
    }
}

/// If the limit cannot be raised, the connection that exceeds it reports that.
fn allow_many_files() {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

struct Thread<'a, T> {
    index: usize,
    load: &'a Load,
    traffic: T,
    seed: u64,
    timeout: Duration,
    progress: &'a Progress,
    /// Told when the warm-up is over, and dropped untold on a failure.
    ready: Sender<()>,
    start: Receiver<Instant>,
}

impl<T: Traffic> Thread<'_, T> {
    /// Returns no tally if the run was called off because another thread failed.
    fn run(self, connections: Vec<Connection>, io: Io) -> Result<Option<Tally>> {
        // By default the kernel may make any sleep 50 microseconds longer.
        rustix::thread::set_current_timer_slack(std::num::NonZeroU64::new(1))?;
        let count = connections.len();
        let (sockets, sessions) = connections.into_iter().map(|it| (it.socket, it.tls)).unzip();
        let ring = match io {
            Io::Auto => Uring::new(count).ok(),
            Io::Uring => Some(Uring::new(count).context("io_uring is not available")?),
            Io::Epoll => None,
        };
        match ring {
            Some(ring) => self.encrypt(ring.attach(sockets)?, sessions),
            None => self.encrypt(Epoll::new(sockets)?, sessions),
        }
    }

    fn encrypt(
        self,
        driver: impl Driver,
        sessions: Vec<Option<Box<ClientConnection>>>,
    ) -> Result<Option<Tally>> {
        match sessions.iter().any(Option::is_some) {
            true => self.drive(Encrypted::new(driver, sessions.into_iter().flatten())),
            false => self.drive(driver),
        }
    }

    fn drive(self, driver: impl Driver) -> Result<Option<Tally>> {
        let Self { index, load, traffic, seed, timeout, progress, ready, start } = self;
        let mut worker = Worker { thread: index, driver, traffic, timeout, progress };
        if !load.warmup.is_zero() {
            let schedule = Schedule::new(load, Length::Time(load.warmup), index);
            if let Some(cause) =
                worker.run(Phase::WarmUp, schedule, !seed, Instant::now())?.first_drop
            {
                bail!("{cause} during the warm-up");
            }
        }
        let told = ready.send(());
        drop(ready);
        let (Ok(()), Ok(start)) = (told, start.recv()) else { return Ok(None) };
        let schedule = Schedule::new(load, load.length, index);
        Ok(Some(worker.run(Phase::Measurement, schedule, seed, start)?))
    }
}
