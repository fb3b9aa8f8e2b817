//! The server as a Unix process: signals, limits, detaching, and where its threads run.

use crate::config::Config;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use std::ffi::CString;
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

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

/// A program to run, without the blocked and ignored signals that it would inherit from the server.
pub fn child(program: &Path) -> Command {
    let reset_signals = || {
        let mut signals = MaybeUninit::uninit();
        // SAFETY: `sigemptyset` initialises the set before it is read.
        unsafe {
            libc::signal(libc::SIGHUP, libc::SIG_DFL);
            libc::signal(libc::SIGXFSZ, libc::SIG_DFL);
            libc::sigemptyset(signals.as_mut_ptr());
            libc::sigprocmask(libc::SIG_SETMASK, signals.as_ptr(), std::ptr::null_mut());
        }
        Ok(())
    };
    let mut command = Command::new(program);
    // SAFETY: the closure makes only calls that are safe between `fork` and `exec`.
    unsafe { command.pre_exec(reset_signals) };
    // It is not the service, and must not speak for it.
    command.env_remove("NOTIFY_SOCKET");
    command
}

/// Call it before any thread starts.
pub fn daemonize() -> io::Result<()> {
    // SAFETY: the process has one thread, so the child inherits no held lock.
    if unsafe { libc::daemon(1, 0) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// A daemon whose parent waits to hear that it has started.
pub struct Starting(io::PipeWriter);

impl Starting {
    /// Like `daemonize`, but the parent exits only after `succeed`, or else with a failure.
    pub fn detach() -> io::Result<Self> {
        let (mut reader, writer) = io::pipe()?;
        // SAFETY: the process has one thread, so the child inherits no held lock.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()),
            0 => Ok(rustix::process::setsid().map(|_| Self(writer))?),
            _ => {
                drop(writer);
                std::process::exit(io::Read::read_exact(&mut reader, &mut [0]).is_err().into())
            }
        }
    }

    pub fn succeed(mut self) -> io::Result<()> {
        // Under systemd, the standard streams lead to the journal.
        if std::env::var_os("NOTIFY_SOCKET").is_none() {
            let null = File::options().read(true).write(true).open("/dev/null")?;
            for stream in 0..3 {
                // SAFETY: `dup2` takes no pointers, and the streams stay open.
                unsafe { libc::dup2(std::os::fd::AsRawFd::as_raw_fd(&null), stream) };
            }
        }
        io::Write::write_all(&mut self.0, &[0])
    }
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

const OOM_SCORE: &str = "/proc/self/oom_score_adj";

pub fn oom_score() -> i32 {
    std::fs::read_to_string(OOM_SCORE).ok().and_then(|text| text.trim().parse().ok()).unwrap_or(0)
}

/// Tells the kernel how readily to kill the process for memory, if that differs under `new`. There
/// are no child processes, for which the third of `oom-score-adj-values` is.
pub fn adjust_oom_score(old: Option<&Config>, new: &Config) -> io::Result<()> {
    let initial = new.source.initial_oom_score;
    let score = |config: &Config| {
        let value = config.oom_score_adj_values[usize::from(config.is_replica())].parse();
        match (config.oom_score_adj, value.unwrap_or(0)) {
            ("no", _) => initial,
            ("absolute", value) => value,
            (_, value) => initial + value,
        }
        .clamp(-1000, 1000)
    };
    if old.map_or(initial, score) == score(new) {
        return Ok(());
    }
    std::fs::write(OOM_SCORE, score(new).to_string())
}

/// The number of the group that is called `name`.
pub fn group_id(name: &str) -> io::Result<u32> {
    let (name, mut group) = (CString::new(name)?, MaybeUninit::<libc::group>::uninit());
    let (mut text, mut found) = (vec![0; 1 << 20], std::ptr::null_mut());
    // SAFETY: the call is told the size of `text`, and leaves `found` null or pointing at `group`.
    unsafe {
        libc::getgrnam_r(
            name.as_ptr(),
            group.as_mut_ptr(),
            text.as_mut_ptr(),
            text.len(),
            &mut found,
        );
        found.as_ref().map(|group| group.gr_gid).ok_or_else(|| io::Error::other("no such group"))
    }
}

/// Ties a core's thread to a processor of its own, or lets it go again.
pub struct Pinning {
    allowed: CpuSet,
    own: CpuSet,
    is_pinned: bool,
}

impl Pinning {
    /// `None` with fewer cores than processors, since several servers on one machine would all crowd
    /// onto the first few.
    pub fn of_core(core: usize, cores: usize) -> Option<Self> {
        let (allowed, mut own) = (sched_getaffinity(None).ok()?, CpuSet::new());
        own.set((0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).nth(core)?);
        (allowed.count() as usize == cores).then_some(Self { allowed, own, is_pinned: false })
    }

    /// For the calling thread.
    pub fn set(&mut self, is_pinned: bool) -> io::Result<()> {
        if std::mem::replace(&mut self.is_pinned, is_pinned) != is_pinned {
            sched_setaffinity(None, if is_pinned { &self.own } else { &self.allowed })?;
        }
        Ok(())
    }
}

/// Tells whether the machine has a processor with nothing to run.
pub struct RunQueue {
    loadavg: File,
    processors: usize,
}

impl RunQueue {
    pub fn open() -> Option<Self> {
        // SAFETY: the call has no preconditions.
        let processors = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.try_into().ok()?;
        Some(Self { loadavg: File::open("/proc/loadavg").ok()?, processors })
    }

    /// At this instant. The fourth field of the file is "runnable/all".
    pub fn has_idle_processor(&self) -> Option<bool> {
        let mut line = [0; 128];
        let len = self.loadavg.read_at(&mut line, 0).ok()?;
        let runnable = str::from_utf8(&line[..len]).ok()?.split([' ', '/']).nth(3)?;
        Some(runnable.parse::<usize>().ok()? < self.processors)
    }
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
