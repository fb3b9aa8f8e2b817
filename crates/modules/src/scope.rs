//! Who may run a module's code, and how that code reaches the server.
//!
//! A module assumes one thread. Its commands hold every shard, but its types' callbacks run wherever
//! a value is saved, loaded or freed, so all of them also take **the module lock**. That is let go
//! whenever the module calls the server, which may then wait for other threads' callbacks.
//!
//! Invariant: `SERVER` is set only while its referent is borrowed by `enter` or lent by a `Lease`,
//! and is empty while that referent is in use.

use crate::interface::{Server, host};
use crate::stage;
use minium_keyspace::Db;
use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Mutex, MutexGuard};

#[derive(Clone, Copy)]
struct Lent(NonNull<dyn Server>);

// SAFETY: another thread gets it only while its own waits, and uses it only for `Server::db`, whose
// shards may be used from any thread.
unsafe impl Send for Lent {}

impl Lent {
    fn of(server: &mut dyn Server) -> Self {
        let server = NonNull::from(server);
        // SAFETY: only the lifetime changes, and the invariant bounds that.
        Self(unsafe {
            std::mem::transmute::<NonNull<dyn Server + '_>, NonNull<dyn Server>>(server)
        })
    }

    fn with<T>(self, work: impl FnOnce(&mut dyn Server) -> T) -> T {
        // SAFETY: by the invariant.
        work(unsafe { &mut *self.0.as_ptr() })
    }
}

type Work<'a> = NonNull<dyn FnMut(&mut dyn Server) + 'a>;

/// Work that a module's thread has a worker do, and waits for.
struct Request(Work<'static>, Sender<()>);

// SAFETY: its thread touches nothing that the work borrows until it is told that it is done.
unsafe impl Send for Request {}

/// Every shard, which a worker holds for a module's own thread until this is dropped.
struct Lease(Sender<Request>);

static LOCK: Mutex<()> = Mutex::new(());
/// How many threads have a lease, or wait for one.
static LEASES: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static GUARD: Cell<Option<ManuallyDrop<MutexGuard<'static, ()>>>> = const { Cell::new(None) };
    static SERVER: Cell<Option<Lent>> = const { Cell::new(None) };
    static LEASE: RefCell<Option<Lease>> = const { RefCell::new(None) };
}

#[inline]
fn lock() {
    GUARD.set(Some(ManuallyDrop::new(LOCK.lock().unwrap())));
}

/// Says whether this thread had it.
#[inline]
fn unlock() -> bool {
    GUARD.take().map(ManuallyDrop::into_inner).is_some()
}

/// Runs `work` with the module lock.
#[inline]
pub fn exclusively<T>(work: impl FnOnce() -> T) -> T {
    let guard = GUARD.take();
    let was_held = guard.is_some();
    if was_held {
        GUARD.set(guard)
    } else {
        lock()
    }
    let outcome = work();
    if !was_held {
        unlock();
    }
    outcome
}

fn unlocked<T>(work: impl FnOnce() -> T) -> T {
    let was_held = unlock();
    let outcome = work();
    if was_held {
        lock();
    }
    outcome
}

/// Makes `server` the one that this thread's module code reaches.
#[inline]
pub fn enter<T>(server: &mut dyn Server, work: impl FnOnce() -> T) -> T {
    let outer = SERVER.replace(Some(Lent::of(server)));
    let outcome = work();
    SERVER.set(outer);
    outcome
}

/// `None` where no shard is held, as in a type's callbacks.
#[inline]
pub fn with_db<T>(index: usize, work: impl FnOnce(&mut Db<'_>) -> T) -> Option<T> {
    let server = SERVER.take()?;
    let outcome = server.with(|server| work(&mut server.db(index)));
    SERVER.set(Some(server));
    Some(outcome)
}

/// Like `with_db`. It always runs on a worker, which has the interpreters and the statistics.
pub fn with_server<T>(work: impl FnOnce(&mut dyn Server) -> T) -> Option<T> {
    let server = SERVER.take()?;
    let outcome = unlocked(|| match LEASE.with_borrow(|it| Some(it.as_ref()?.0.clone())) {
        None => server.with(work),
        Some(requests) => on_lessor(&requests, work),
    });
    SERVER.set(Some(server));
    Some(outcome)
}

fn on_lessor<T>(requests: &Sender<Request>, work: impl FnOnce(&mut dyn Server) -> T) -> T {
    let (mut work, mut outcome, (done, wait)) = (Some(work), None, channel());
    let mut run = |server: &mut dyn Server| outcome = work.take().map(|work| work(server));
    // SAFETY: only the lifetime changes, and this function outlasts the use.
    let run = unsafe { std::mem::transmute::<Work<'_>, Work<'static>>(NonNull::from(&mut run)) };
    requests.send(Request(run, done)).expect("the worker waits for the lease to end");
    wait.recv().expect("the worker answers");
    outcome.expect("it has run")
}

/// Waits until this thread has every shard and the module lock.
pub fn begin_lease() {
    if SERVER.get().is_some() {
        return;
    }
    LEASES.fetch_add(1, SeqCst);
    let was_locked = unlock();
    stage::wait_for_data();
    let ((lend, lent), (requests, asked)) = (channel(), channel::<Request>());
    host().post(Box::new(move |server| {
        let server = Lent::of(server);
        _ = lend.send(server);
        for Request(work, done) in asked {
            // SAFETY: the thread that owns it waits for `done`.
            server.with(unsafe { &mut *work.as_ptr() });
            _ = done.send(());
        }
    }));
    // The job is dropped only by a server that is stopping.
    let Ok(server) = lent.recv() else {
        loop {
            std::thread::park();
        }
    };
    lock();
    WAS_LOCKED.set(was_locked);
    SERVER.set(Some(server));
    LEASE.set(Some(Lease(requests)));
}

thread_local! {
    /// The lease began inside a callback, which goes on after it.
    static WAS_LOCKED: Cell<bool> = const { Cell::new(false) };
}

pub fn is_leased() -> bool {
    LEASES.load(SeqCst) > 0
}

pub fn end_lease() {
    if let Some(lease) = LEASE.take() {
        SERVER.set(None);
        if !WAS_LOCKED.get() {
            unlock();
        }
        LEASES.fetch_sub(1, SeqCst);
        drop(lease);
    }
}
