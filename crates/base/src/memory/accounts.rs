//! What each byte in use is for. A block joins the account that its thread has entered, and stays
//! there however it is resized and whichever thread frees it.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicIsize, AtomicUsize, Ordering::Relaxed};

#[derive(Clone, Copy, PartialEq, Debug)]
#[repr(u8)]
pub enum Account {
    /// Keys, values and their indexes. A thread is in this account until it enters another.
    Data,
    /// Connections, with their requests, replies, subscriptions and tracked keys.
    Clients,
    /// Writes on their way to the append-only file and to replicas, or from a primary.
    Journal,
    /// What a save or a full sync holds until it is over.
    Snapshot,
    Scripts,
    /// Empty buffers, kept for the next requests.
    Spare,
    /// What start-up made, and statistics.
    Server,
}

impl Account {
    pub const ALL: [Self; 7] = [
        Self::Data,
        Self::Clients,
        Self::Journal,
        Self::Snapshot,
        Self::Scripts,
        Self::Spare,
        Self::Server,
    ];

    pub fn name(self) -> &'static str {
        ["data", "clients", "journal", "snapshot", "scripts", "spare", "server"][self as usize]
    }

    /// Puts what this thread allocates in the account, until the result is dropped.
    #[inline(always)]
    #[must_use]
    pub fn enter(self) -> Entered {
        Entered { previous: CURRENT.replace(self), stays_on_its_thread: PhantomData }
    }

    #[inline(always)]
    pub(super) fn current() -> Self {
        CURRENT.get()
    }

    /// Counts bytes that the global allocator does not see, or takes them off if negative.
    #[inline(always)]
    pub fn add(self, bytes: isize) {
        let index = own_tally();
        let tally = &TALLIES[index].0[self as usize];
        if index == SHARED_TALLY {
            tally.fetch_add(bytes, Relaxed);
        } else {
            // One thread writes this tally, so it needs no locked instruction.
            tally.store(tally.load(Relaxed) + bytes, Relaxed);
        }
    }

    /// Shows bytes under another account. They must be moved back by the time that they are freed.
    pub fn transfer(self, to: Self, bytes: isize) {
        self.add(-bytes);
        to.add(bytes);
    }

    /// What the calling thread has added to the account, less what it has taken off.
    #[inline(always)]
    pub fn of_this_thread(self) -> isize {
        self.gauge()()
    }

    /// `of_this_thread`, for a loop in which each reading should be a single load.
    #[inline(always)]
    pub fn gauge(self) -> impl Fn() -> isize {
        let tally = &TALLIES[own_tally()].0[self as usize];
        || tally.load(Relaxed)
    }
}

pub struct Entered {
    previous: Account,
    stays_on_its_thread: PhantomData<*const ()>,
}

impl Drop for Entered {
    #[inline(always)]
    fn drop(&mut self) {
        CURRENT.set(self.previous);
    }
}

/// The bytes in each account, at about one instant.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Usage([usize; Account::ALL.len()]);

impl Usage {
    pub fn measure() -> Self {
        let mut sums = [0isize; Account::ALL.len()];
        for tally in TALLIES.iter().take(THREADS.load(Relaxed)) {
            sums.iter_mut().zip(&tally.0).for_each(|(sum, bytes)| *sum += bytes.load(Relaxed));
        }
        // A block may be seen freed by one thread and not yet allocated by another.
        let usage = Self(sums.map(|sum| sum.max(0) as usize));
        if usage.used() > PEAK.load(Relaxed) {
            PEAK.fetch_max(usage.used(), Relaxed);
        }
        usage
    }

    pub fn total(&self) -> usize {
        self.0.iter().sum()
    }

    /// Spares are allocated, but as free as the allocator's own empty pages.
    pub fn used(&self) -> usize {
        self.total() - self[Account::Spare]
    }

    pub fn of(&self, accounts: &[Account]) -> usize {
        accounts.iter().map(|&account| self[account]).sum()
    }
}

impl std::ops::Index<Account> for Usage {
    type Output = usize;

    fn index(&self, account: Account) -> &usize {
        &self.0[account as usize]
    }
}

/// The most that has been seen to be used.
pub fn peak() -> usize {
    PEAK.load(Relaxed)
}

#[inline(always)]
fn own_tally() -> usize {
    let mut index = OWN_TALLY.get();
    if index > SHARED_TALLY {
        std::hint::cold_path();
        index = THREADS.fetch_add(1, Relaxed).min(SHARED_TALLY);
        OWN_TALLY.set(index);
    }
    index
}

#[repr(align(64))]
struct Tally([AtomicIsize; Account::ALL.len()]);

/// Threads beyond this many share the last tally.
const SHARED_TALLY: usize = 320;
const UNASSIGNED: usize = usize::MAX;
static TALLIES: [Tally; SHARED_TALLY + 1] =
    [const { Tally([const { AtomicIsize::new(0) }; _]) }; _];
static THREADS: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static OWN_TALLY: Cell<usize> = const { Cell::new(UNASSIGNED) };
    static CURRENT: Cell<Account> = const { Cell::new(Account::Data) };
}
