//! What modules want to hear of, in a form that the server can test with one load.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering::SeqCst};

pub const GENERIC: u16 = 1 << 2;
pub const LIST: u16 = 1 << 4;
pub const SORTED_SET: u16 = 1 << 7;
pub const EXPIRED: u16 = 1 << 8;
pub const EVICTED: u16 = 1 << 9;
pub const STREAM: u16 = 1 << 10;
pub const LOADED: u16 = 1 << 12;
pub const NEW: u16 = 1 << 14;
pub const OVERWRITTEN: u16 = 1 << 15;
pub const REMOVED: u16 = GENERIC | EXPIRED | EVICTED;

/// Who may need classes of keyspace events.
#[derive(Clone, Copy)]
pub enum Need {
    Subscribers,
    KeyEvent,
    /// These need no class, but may give a script's command any key.
    Filters,
    /// These can hear of a key a moment late.
    Waiters,
}

static NEEDS: Mutex<[u16; 4]> = Mutex::new([0; _]);
static INTEREST: AtomicU16 = AtomicU16::new(0);
static SUBSCRIBED: AtomicU16 = AtomicU16::new(0);
/// There are keys to serve, or jobs that wait for the end of a command.
pub static IS_UNSETTLED: AtomicBool = AtomicBool::new(false);

/// The classes of keyspace events that modules must be told of, as `Interest::modules` has them.
#[inline]
pub fn interest() -> u16 {
    INTEREST.load(SeqCst)
}

/// Those of them whose callbacks may touch any key. Unless it is 0, a write needs every shard.
#[inline]
pub fn subscribed() -> u16 {
    SUBSCRIBED.load(SeqCst)
}

pub fn set_need(need: Need, classes: u16) {
    let needs = &mut *NEEDS.lock().unwrap();
    needs[need as usize] = classes;
    let [subscribers, key_event, filters, waiters] = *needs;
    SUBSCRIBED.store(subscribers | key_event | filters, SeqCst);
    INTEREST.store(subscribers | key_event | waiters, SeqCst);
}
