//! Callbacks that wait for every shard to be held: those that are due now, timers, and descriptors
//! that modules watch. One thread waits for the last two kinds, and runs no module's code.

use crate::ffi::Opaque;
use crate::interface::{Server, host};
use crate::module::Module;
use crate::scope;
use crate::stage::{self, Stage};
use minium_base::memory::Account;
use rustix::event::{EventfdFlags, eventfd};
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ffi::c_int;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, mpsc};
use std::time::{Duration, Instant};

pub type Task = Box<dyn FnOnce() + Send>;
/// Takes the mask of what the descriptor is ready for.
pub type Watcher = Arc<dyn Fn(c_int) + Send + Sync>;

pub const READABLE: c_int = 1;
pub const WRITABLE: c_int = 2;

static DUE: Mutex<VecDeque<Task>> = Mutex::new(VecDeque::new());
static HAS_DUE: AtomicBool = AtomicBool::new(false);

/// Has `task` run soon, and before any later command of a module.
pub fn post(task: impl FnOnce() + Send + 'static) {
    DUE.lock().unwrap().push_back(Box::new(task));
    if !HAS_DUE.swap(true, SeqCst) {
        host().post(Box::new(run_due));
    }
}

/// Every shard is held, and no command is running.
#[inline]
pub fn run_due(server: &mut dyn Server) {
    if HAS_DUE.load(SeqCst) && HAS_DUE.swap(false, SeqCst) {
        let tasks = std::mem::take(&mut *DUE.lock().unwrap());
        scope::enter(server, || tasks.into_iter().for_each(|task| task()));
    }
}

pub struct Timer {
    /// `None` for one of the server's own.
    pub owner: Option<(&'static Module, Opaque)>,
    pub task: Task,
}

#[derive(Default)]
struct Awaited {
    last_id: u64,
    timers: BTreeMap<(Instant, u64), Timer>,
    deadlines: HashMap<u64, Instant>,
    /// By descriptor, and `READABLE` or `WRITABLE`.
    watchers: BTreeMap<(c_int, c_int), (Option<&'static Module>, Watcher)>,
}

static AWAITED: LazyLock<Mutex<Awaited>> = LazyLock::new(Mutex::default);
static WAKER: OnceLock<OwnedFd> = OnceLock::new();

/// Call it before any module is loaded. Later calls do nothing.
pub fn start() -> std::io::Result<()> {
    if WAKER.get().is_none() {
        let waker = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        std::thread::Builder::new().name("modules".into()).spawn(|| keep_time(WAKER.wait()))?;
        WAKER.get_or_init(|| waker);
    }
    Ok(())
}

fn wake() {
    // It fails only if it is awake already.
    _ = rustix::io::write(WAKER.wait(), &1u64.to_ne_bytes());
}

pub fn add_timer(millis: i64, timer: Timer) -> u64 {
    const CENTURY: i64 = 100 * 365 * 86_400_000;
    let deadline = Instant::now() + Duration::from_millis(millis.clamp(0, CENTURY) as u64);
    let awaited = &mut *AWAITED.lock().unwrap();
    awaited.last_id += 1;
    if awaited.timers.first_key_value().is_none_or(|((first, _), _)| deadline < *first) {
        wake();
    }
    awaited.timers.insert((deadline, awaited.last_id), timer);
    awaited.deadlines.insert(awaited.last_id, deadline);
    awaited.last_id
}

/// The data of a module's timer, and the time that it has left.
pub fn timer_of(module: &Module, id: u64) -> Option<(Opaque, Duration)> {
    let awaited = AWAITED.lock().unwrap();
    let deadline = *awaited.deadlines.get(&id)?;
    let (_, data) = awaited.timers[&(deadline, id)].owner.filter(|(owner, _)| *owner == module)?;
    Some((data, deadline.saturating_duration_since(Instant::now())))
}

pub fn take_timer(id: u64) -> Option<Timer> {
    let awaited = &mut *AWAITED.lock().unwrap();
    awaited.timers.remove(&(awaited.deadlines.remove(&id)?, id))
}

pub fn has_timer(module: &Module) -> bool {
    let awaited = AWAITED.lock().unwrap();
    awaited.timers.values().any(|timer| timer.owner.is_some_and(|(owner, _)| owner == module))
}

pub fn watch(fd: c_int, mask: c_int, watcher: Option<(Option<&'static Module>, Watcher)>) {
    let watchers = &mut AWAITED.lock().unwrap().watchers;
    for kind in [READABLE, WRITABLE].into_iter().filter(|kind| mask & kind != 0) {
        match &watcher {
            Some(watcher) => watchers.insert((fd, kind), watcher.clone()),
            None => watchers.remove(&(fd, kind)),
        };
    }
    wake();
}

pub fn forget(module: &Module) {
    let Awaited { timers, deadlines, watchers, .. } = &mut *AWAITED.lock().unwrap();
    let is_its = |timer: &Timer| timer.owner.is_some_and(|(owner, _)| owner == module);
    let dropped = timers.extract_if(.., |_, timer| is_its(timer));
    dropped.for_each(|((_, id), _)| _ = deadlines.remove(&id));
    watchers.retain(|_, (owner, _)| *owner != Some(module));
}

fn keep_time(waker: &OwnedFd) {
    let _account = Account::Server.enter();
    loop {
        stage::wait_for_data();
        let awaited = AWAITED.lock().unwrap();
        let deadline = awaited.timers.first_key_value().map(|((deadline, _), _)| *deadline);
        let watched = Vec::from_iter(awaited.watchers.keys().copied());
        drop(awaited);
        let ready = poll(waker, &watched, deadline);
        if !ready.is_empty() || deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            let (done, wait) = mpsc::channel::<()>();
            host().post(Box::new(move |server| {
                run_due(server);
                if Stage::Serving.is_now() {
                    scope::enter(server, || fire(&ready));
                }
                drop(done);
            }));
            _ = wait.recv();
        }
    }
}

/// Waits, and returns those of `watched` that are ready.
fn poll(
    waker: &OwnedFd,
    watched: &[(c_int, c_int)],
    until: Option<Instant>,
) -> Vec<(c_int, c_int)> {
    let entry = |&(fd, kind): &(c_int, c_int)| {
        let events = if kind == READABLE { libc::POLLIN } else { libc::POLLOUT };
        libc::pollfd { fd, events, revents: 0 }
    };
    let mut entries =
        Vec::from_iter(watched.iter().chain([&(waker.as_raw_fd(), READABLE)]).map(entry));
    let left = until.map(|until| until.saturating_duration_since(Instant::now()));
    let millis = left.map_or(-1, |left| left.as_micros().div_ceil(1000).min(60_000) as c_int);
    // SAFETY: the length is the array's.
    unsafe { libc::poll(entries.as_mut_ptr(), entries.len() as _, millis) };
    _ = rustix::io::read(waker, &mut [0; 8]);
    let mut ready = Vec::new();
    for (key, entry) in watched.iter().zip(entries) {
        match entry.revents {
            0 => {}
            // It was closed while it was watched.
            libc::POLLNVAL => _ = AWAITED.lock().unwrap().watchers.remove(key),
            _ => ready.push(*key),
        }
    }
    ready
}

/// Each callback may cancel the next, so that is looked up only when its turn comes.
fn fire(ready: &[(c_int, c_int)]) {
    for key in ready {
        let watcher = AWAITED.lock().unwrap().watchers.get(key).cloned();
        watcher.inspect(|(_, watcher)| watcher(key.1));
    }
    let now = Instant::now();
    let first = || AWAITED.lock().unwrap().timers.first_key_value().map(|(key, _)| *key);
    while let Some((_, id)) = first().filter(|(deadline, _)| *deadline <= now) {
        take_timer(id).into_iter().for_each(|timer| (timer.task)());
    }
}
