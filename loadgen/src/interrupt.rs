//! Ctrl-C and SIGTERM end a run early, and what it has measured is kept.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static HAS_COME: AtomicBool = AtomicBool::new(false);

extern "C" fn note(_: libc::c_int) {
    HAS_COME.store(true, Relaxed);
}

/// A second signal of the same kind ends the process at once.
pub fn catch() {
    for signal in [libc::SIGINT, libc::SIGTERM] {
        // SAFETY: zeros are a valid `sigaction`, and the handler only stores to an atomic.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = note as extern "C" fn(libc::c_int) as usize;
            action.sa_flags = libc::SA_RESETHAND | libc::SA_RESTART;
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
}

pub fn has_come() -> bool {
    HAS_COME.load(Relaxed)
}
