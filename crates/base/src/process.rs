//! The server as a Unix process: signals, limits, detaching, and where its threads run.

use crate::config::Config;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// Turns SIGTERM and SIGINT into input on the returned descriptor, and ignores SIGHUP and SIGXFSZ.
/// Call it before any thread starts, so that all inherit the mask.
pub fn catch_stop_signals() -> io::Result<OwnedFd> {
    let mut signals = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the set before it is read, and the new descriptor is ours alone.
    unsafe {
        libc::signal(libc::SIGHUP, libc::SIG_IGN);
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        libc::sigemptyset(signals.as_mut_ptr());
        for signal in [libc::SIGTERM, libc::SIGINT] {
            libc::sigaddset(signals.as_mut_ptr(), signal);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, signals.as_ptr(), std::ptr::null_mut());
        match libc::signalfd(-1, signals.as_ptr(), libc::SFD_CLOEXEC) {
            -1 => Err(io::Error::last_os_error()),
            fd => Ok(OwnedFd::from_raw_fd(fd)),
        }
    }
}

/// Call it before any thread starts.
pub fn daemonize() -> io::Result<()> {
    // SAFETY: the process has one thread, so the child inherits no held lock.
    if unsafe { libc::daemon(1, 0) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Raises the limit on open files as far as `maxclients` needs, and returns how many clients fit.
pub fn make_room_for_clients(config: &Config) -> usize {
    // A core has a waker and a ring, and on older kernels two more descriptors to sleep on.
    let own = 32 + 4 * config.shards as u64;
    let (wanted, limit) = (config.maxclients as u64 + own, getrlimit(Resource::Nofile));
    let hard = limit.maximum.unwrap_or(u64::MAX);
    if limit.current.is_some_and(|soft| soft < wanted) {
        let raise = |to: u64| {
            setrlimit(Resource::Nofile, Rlimit { current: Some(to), maximum: Some(hard.max(to)) })
        };
        // Only a privileged process gets past the hard limit. What it got is read back below.
        _ = raise(wanted).or_else(|_| raise(hard.min(wanted)));
    }
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).saturating_sub(own) as usize
}

/// The processors to pin cores to. With fewer cores than processors none is pinned, since several
/// servers on one machine would all crowd onto the first few.
pub fn processors_for(cores: usize) -> Option<Vec<usize>> {
    let allowed = sched_getaffinity(None).ok()?;
    let processors: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
    (processors.len() == cores).then_some(processors)
}

pub fn pin_to(processor: usize) -> io::Result<()> {
    let mut only = CpuSet::new();
    only.set(processor);
    Ok(sched_setaffinity(None, &only)?)
}

/// Tells systemd of a change of state, if it is listening.
pub fn notify_supervisor(state: &str) -> io::Result<()> {
    let Some(socket) = std::env::var_os("NOTIFY_SOCKET") else { return Ok(()) };
    let address = match socket.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name)?,
        None => SocketAddr::from_pathname(&socket)?,
    };
    UnixDatagram::unbound()?.send_to_addr(state.as_bytes(), &address).map(drop)
}
