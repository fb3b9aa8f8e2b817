//! Start-up, as far as the workers.

mod check;
mod housekeeper;
mod loader;
mod main_loop;
mod metrics;
mod serving;
mod signals;
mod takeover;

pub use check::check;

use crate::batch::Port;
use crate::cluster::setup;
use crate::commands;
use crate::engine::Host;
use crate::engine::membership::Membership;
use crate::engine::mode::Mode;
use crate::engine::{clock, promotion};
use crate::sentinel;
use crate::worker::Worker;
use crate::worker::front_end::FrontEnd;
use crate::worker::shared::Shared;
use minium_base::config::Config;
use minium_base::memory::Account;
use minium_base::process;
use minium_base::title::Title;
use minium_base::{heap, log};
use minium_net::{Driver, listener};
use serving::{Start, could_not_start, serve, write_own_files};
use std::ffi::CString;
use std::fs;
use std::io;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread;
use takeover::Arrival;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Serves until it is told to stop. An error says, in one line, why it could not start.
pub fn run(mut config: Config, title: Title) -> Result<(), String> {
    let _account = Account::Server.enter();
    install_commands(&config);
    heap::prepare_for(config.shards);

    title.follow(&config);
    enter_dir(&config)?;
    open_log(&config)?;
    log::notice(format_args!("minium {VERSION} is starting, with {} shards", config.shards));
    config.warnings().iter().for_each(|warning| log::warning(format_args!("{warning}")));
    fit_maxclients(&mut config)?;
    let sentinel = config.is_sentinel().then(|| sentinel::prepare(&mut config)).transpose()?;
    if config.cluster_enabled {
        setup::fit_settings(&mut config)?;
    }
    let Arrival { mut predecessor, listener: for_takeover, mut inherited, daemon } =
        Arrival::prepare(&mut config)?;
    if predecessor.is_some() {
        // The settings now have its role, and what was changed in it at run time.
        title.follow(&config);
        log::configure(config.loglevel, config.log_style());
        fit_maxclients(&mut config)?;
    }
    let retired_primary = match &mut predecessor {
        Some(predecessor) => predecessor.retired_primary.take(),
        None => promotion::recall(&mut config)?,
    };
    config.source.initial_oom_score = process::oom_score();
    if let Err(error) = process::adjust_oom_score(None, &config) {
        log::warning(format_args!("Could not apply oom-score-adj: {error}"));
    }
    let now = clock::Clock::start().read().unix();
    let membership = match predecessor.as_mut().and_then(|it| it.node.take()) {
        Some(node) => Some(setup::inherit(&config, now, node)?),
        None => config.cluster_enabled.then(|| setup::prepare(&mut config, now)).transpose()?,
    };
    let for_bus = config.cluster_enabled.then(|| listener::open_for_bus(&config, &mut inherited));
    let for_bus = for_bus.transpose()?;
    let mode =
        Mode::at_start(&config, retired_primary, membership.as_ref().map(Membership::slot_map));
    let front_end = FrontEnd::open(&config, &mut inherited)?;
    let for_metrics = listener::open_for_metrics(&config, &mut inherited)?;
    drop(inherited);
    if config.daemonize && predecessor.is_none() {
        process::daemonize().map_err(|error| format!("Could not detach: {error}"))?;
    }
    let stop_signals = process::catch_stop_signals()
        .map_err(|error| format!("Could not catch signals: {error}"))?;
    if let Some(predecessor) = &mut predecessor {
        predecessor.stop_signals = Some(stop_signals.try_clone().map_err(could_not_start)?);
    }
    let mut own_files = if predecessor.is_none() { write_own_files(&config) } else { Vec::new() };

    let start = Start { for_metrics, for_bus, for_takeover, predecessor, daemon };
    let served = start_workers(config, front_end, mode, membership, title).and_then(|shared| {
        sentinel.map_or(Ok(()), |it| sentinel::start(Arc::<Shared>::clone(&shared), it))?;
        serve(&shared, start, &stop_signals, &mut own_files)
    });
    for path in own_files {
        _ = fs::remove_file(path);
    }
    served
}

fn install_commands(config: &Config) {
    if config.is_sentinel() { commands::install_for_sentinel() } else { commands::install() }
}

fn open_log(config: &Config) -> Result<(), String> {
    log::configure(config.loglevel, config.log_style());
    if !config.logfile.is_empty() {
        let opened = log::open(Path::new(&config.logfile));
        opened.map_err(|error| format!("Could not open logfile {}: {error}", config.logfile))?;
    }
    if config.syslog_enabled {
        let identity = CString::new(config.syslog_ident.as_str())
            .map_err(|error| format!("syslog-ident: {error}"))?;
        log::copy_to_syslog(identity, config.syslog_facility);
    }
    Ok(())
}

fn enter_dir(config: &Config) -> Result<(), String> {
    std::env::set_current_dir(&config.dir)
        .map_err(|error| format!("Could not enter dir {:?}: {error}", config.dir))
}

fn fit_maxclients(config: &mut Config) -> Result<(), String> {
    match process::make_room_for_clients(config) {
        0 => {
            return Err(
                "The limit on open files leaves no room for clients: raise it with 'ulimit -n'"
                    .into(),
            );
        }
        most if most < config.maxclients => {
            log::warning(format_args!(
                "maxclients is cut to {most} by the limit on open files ('ulimit -n')"
            ));
            config.overrule(|config| config.maxclients = most);
        }
        _ => {}
    }
    Ok(())
}

/// Returns once every worker has its driver.
fn start_workers(
    config: Config,
    front_end: FrontEnd,
    mode: Mode,
    membership: Option<Membership>,
    title: Title,
) -> Result<Arc<Shared>, String> {
    minium_lua::set_maxmemory(config.maxmemory);
    let (shared, ports) =
        Shared::new(config, front_end, mode, membership, title).map_err(could_not_start)?;
    let mut has_fallen_back = false;
    for port in ports {
        let refusal = spawn_worker(Arc::clone(&shared), port).map_err(|error| {
            shared.shut_down();
            error.to_string()
        })?;
        if let Some(error) = refusal
            && !std::mem::replace(&mut has_fallen_back, true)
        {
            log::warning(format_args!("Using epoll, since io_uring cannot start: {error}"));
        }
    }
    Ok(shared)
}

/// Waits for its driver to start, and returns why io_uring was passed over, if it was.
fn spawn_worker(shared: Arc<Shared>, port: Port) -> Started {
    let (report, started) = mpsc::channel();
    thread::Builder::new()
        .name(format!("core-{}", port.core()))
        .stack_size(minium_lua::STACK_BYTES)
        .spawn(move || run_worker(&shared, port, &report))?;
    started.recv().expect("a worker reports")
}

type Started = io::Result<Option<io::Error>>;

fn run_worker(shared: &Shared, port: Port, report: &mpsc::Sender<Started>) {
    let _account = Account::Clients.enter();
    match Driver::start(shared.config().io_driver, shared.mailboxes[port.core()].waker) {
        Ok((driver, refusal)) => {
            shared.server_state.cores[port.core()].io_driver.get_or_init(|| driver.name());
            _ = report.send(Ok(refusal));
            Worker::new(shared, &port, driver).run();
        }
        Err(error) => _ = report.send(Err(error)),
    }
}
