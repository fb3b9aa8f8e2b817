//! What a background thread asks of the kernel's scheduler, so that a core on its processor hardly waits.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// How long a thread works before it gives way. On a busy processor each time forfeits its time
/// slice, so it then gets about a tenth.
const STEP: Duration = Duration::from_micros(400);

thread_local! {
    static GAVE_WAY_AT: Cell<Option<Instant>> = const { Cell::new(None) };
    static UNHURRIED_UNTIL: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Lets a core that wakes take the processor from the calling thread at once, which keeps its share.
/// From version 6.12, Linux does so for a thread with a shorter time slice. Older ones ignore this.
pub fn run_in_background() {
    /// The default is 3 ms at most.
    const SLICE_NANOS: u64 = 4_000_000;
    // SAFETY: the structure is all integers, and the kernel is told its size.
    unsafe {
        let mut settings: libc::sched_attr = std::mem::zeroed();
        let size = size_of::<libc::sched_attr>();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut settings, size, 0) == 0
            && settings.sched_policy == libc::SCHED_OTHER as u32
        {
            settings.sched_runtime = SLICE_NANOS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const settings, 0);
        }
    }
}

/// Call it often during long work, and under no lock. A core that has had more than its share of the
/// processor would otherwise wait for the kernel's next tick.
pub fn give_way() {
    if GAVE_WAY_AT.get().is_none_or(|at| at.elapsed() >= STEP) {
        std::thread::yield_now();
        GAVE_WAY_AT.set(Some(Instant::now()));
    }
}

/// Drops `garbage`, and until `deadline` gives way between its blocks.
pub fn drop_giving_way<T>(garbage: T, deadline: Instant) {
    UNHURRIED_UNTIL.set(Some(deadline));
    drop(garbage);
    UNHURRIED_UNTIL.set(None);
}

#[inline]
pub(crate) fn after_freeing_block() {
    if UNHURRIED_UNTIL.get().is_some_and(|deadline| Instant::now() < deadline) {
        give_way();
    }
}
