//! From the workers' start to the server's end: the other threads, and what the outside is told.

use super::loader::Loader;
use super::takeover::{Giver, Predecessor};
use super::{housekeeper, main_loop, metrics};
use crate::engine::{BackgroundHost, durability, modules, unsaved};
use crate::worker::shared::Shared;
use minium_base::config::Config;
use minium_base::memory::Account;
use minium_base::{log, process};
use socket2::Socket;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// What start-up has made for the threads that need the workers.
pub struct Start {
    pub for_metrics: Vec<Socket>,
    pub for_bus: Option<Vec<Socket>>,
    pub for_takeover: Option<UnixListener>,
    pub predecessor: Option<Predecessor>,
    pub daemon: Option<process::Starting>,
}

/// Starts those threads, and accepts connections until it is time to stop. `own_files` are those to
/// remove then, which pass from one process to the next in a take-over.
pub fn serve(
    shared: &Arc<Shared>,
    Start { for_metrics, for_bus, for_takeover, predecessor, daemon }: Start,
    stop_signals: &OwnedFd,
    own_files: &mut Vec<PathBuf>,
) -> Result<(), String> {
    modules::start(Arc::<Shared>::clone(shared))?;
    housekeeper::start(shared).map_err(could_not_start)?;
    let (takes_over, is_replaced) = (predecessor.is_some(), Arc::<AtomicBool>::default());
    if for_takeover.is_some() && !takes_over {
        let host: &dyn BackgroundHost = &**shared;
        host.hold_every_shard(|host, _| unsaved::note_saved(host, |_| true));
    }
    let others = for_metrics.iter().chain(for_bus.iter().flatten());
    let copies = others.filter(|_| for_takeover.is_some()).map(Socket::try_clone);
    let copies = copies.collect::<io::Result<_>>().map_err(could_not_start)?;
    let start_listeners = || {
        if let Some(listener) = for_takeover {
            Giver::start(shared, listener, copies, &is_replaced)?;
        }
        metrics::start(shared, for_metrics)
    };
    let announce = move || {
        if takes_over {
            notify_supervisor(&format!("MAINPID={}", std::process::id()));
        }
        log::notice(format_args!("Ready to accept connections"));
        notify_supervisor("READY=1");
    };
    let start_loader = || {
        let host = Arc::<Shared>::clone(shared);
        Loader::start(host, for_bus, predecessor, announce).map_err(could_not_start)
    };
    let loader = if shared.config().is_sentinel() {
        start_listeners().map_err(could_not_start)?;
        announce();
        None
    } else if takes_over {
        let loader = start_loader()?;
        loader.check()?;
        *own_files = write_own_files(&shared.config());
        // This is the only server now, and must go on.
        let detached = daemon.map_or(Ok(()), process::Starting::succeed);
        // A `dir` that was set at run time comes last, as sockets and the pid file predate it.
        let entered = std::env::set_current_dir(&shared.config().dir);
        if let Err(error) = start_listeners().and(detached).and(entered) {
            log::warning(format_args!("Could not finish starting: {error}"));
        }
        Some(loader)
    } else {
        durability::set_loading(&**shared, true);
        start_listeners().map_err(could_not_start)?;
        Some(start_loader()?)
    };
    let _account = Account::Clients.enter();
    main_loop::run(shared, stop_signals);
    if is_replaced.load(SeqCst) {
        own_files.clear();
    } else {
        notify_supervisor("STOPPING=1");
    }
    shared.front_end.listeners.close();
    shared.meet_to_stop();
    minium_modules::events::fire(&minium_modules::Event::Shutdown);
    loader.map_or(Ok(()), |loader| loader.finish(&**shared))?;
    log::warning(format_args!("minium has stopped"));
    Ok(())
}

pub fn could_not_start(error: io::Error) -> String {
    format!("Could not start: {error}")
}

/// Writes the pid file, and returns the files to remove on the way out.
pub fn write_own_files(config: &Config) -> Vec<PathBuf> {
    let default = if config.daemonize { "/var/run/redis.pid" } else { "" };
    let pidfile = if config.pidfile.is_empty() { default } else { &config.pidfile };
    let is_written = !pidfile.is_empty()
        && minium_base::file::writing()
            .truncate(true)
            .open(pidfile)
            .and_then(|mut file| writeln!(file, "{}", std::process::id()))
            .inspect_err(|error| {
                log::warning(format_args!("Could not write pidfile {pidfile}: {error}"))
            })
            .is_ok();
    let sockets = [config.unixsocket.as_str(), &config.takeover_socket];
    let files = sockets.into_iter().chain(is_written.then_some(pidfile));
    files.filter_map(|file| std::path::absolute(file).ok()).collect()
}

fn notify_supervisor(state: &str) {
    if let Err(error) = process::notify_supervisor(state) {
        log::warning(format_args!("Could not notify systemd: {error}"));
    }
}
