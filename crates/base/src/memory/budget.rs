//! The one allowance for working memory: what serving clients and saving take, on all cores together.
//!
//! Nothing is refused for being over it. Whoever makes more of that memory slows down instead.

use super::{Account, Usage, at_start};
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicUsize, Ordering::Relaxed};

const MIN: usize = 4 << 20;
const MAX: usize = 64 << 20;
const ACCOUNTS: &[Account] = &[Account::Clients, Account::Spare, Account::Snapshot];

static SIZE: AtomicUsize = AtomicUsize::new(MAX);
static SET_ASIDE: AtomicIsize = AtomicIsize::new(0);
static IS_SPENT: AtomicBool = AtomicBool::new(false);

pub fn configure(maxmemory: usize) {
    SIZE.store(if maxmemory == 0 { MAX } else { (maxmemory / 32).clamp(MIN, MAX) }, Relaxed);
}

pub fn size() -> usize {
    SIZE.load(Relaxed)
}

/// As of the last `check`, on any thread.
#[inline(always)]
pub fn is_spent() -> bool {
    IS_SPENT.load(Relaxed)
}

/// Leaves out memory that no slowing down would lessen, or puts it back if `bytes` is negative.
pub fn set_aside(bytes: isize) {
    SET_ASIDE.fetch_add(bytes, Relaxed);
}

fn in_use(usage: &Usage) -> usize {
    usage.of(ACCOUNTS).saturating_sub(at_start().of(ACCOUNTS) + SET_ASIDE.load(Relaxed) as usize)
}

/// Measures, tells the other threads, and says whether the budget is spent.
pub fn check() -> bool {
    let is_over = in_use(&Usage::measure()) > size();
    if is_spent() != is_over {
        IS_SPENT.store(is_over, Relaxed);
    }
    is_over
}

/// Whether there is room for a buffer that only makes things quicker. Those get the first half.
pub fn can_spare(bytes: usize) -> bool {
    in_use(&Usage::measure()) + bytes <= size() / 2
}
