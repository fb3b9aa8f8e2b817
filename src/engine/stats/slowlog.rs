//! The latest commands that took longer than `slowlog-log-slower-than`, on any core.

use super::secrets;
use crate::engine::server_state::ServerState;
use minium_base::memory::Account;
use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::SystemTime;

const MAX_WORDS: usize = 32;
const LONGEST_WORD: usize = 128;

static LOG: Mutex<Log> = Mutex::new(Log {
    entries: VecDeque::new(),
    next_id: 0,
    least_nanos: u64::MAX,
    most_entries: 0,
});

/// A client's id, and where to look it up should its command prove slow.
pub type Sender<'a> = (&'a ServerState, u64);

pub struct Entry {
    pub id: u64,
    pub unix_second: u64,
    pub micros: u64,
    pub words: Vec<Vec<u8>>,
    pub client_address: String,
    pub client_name: String,
}

struct Log {
    /// Newest first.
    entries: VecDeque<Entry>,
    next_id: u64,
    least_nanos: u64,
    most_entries: usize,
}

pub(super) fn configure(least_nanos: u64, most_entries: usize) {
    let log = &mut *LOG.lock().unwrap();
    (log.least_nanos, log.most_entries) = (least_nanos, most_entries);
    log.entries.truncate(most_entries);
}

pub(super) fn offer(words: &[&[u8]], nanos: u64, (server_state, client): Sender<'_>) {
    let log = &mut *LOG.lock().unwrap();
    if nanos < log.least_nanos {
        return;
    }
    let _account = Account::Server.enter();
    let client_info = server_state.clients.lock().unwrap().get(&client).cloned();
    let (client_address, client_name) = client_info
        .map(|client_info| {
            (client_info.origin.address.clone(), client_info.profile.lock().unwrap().name.clone())
        })
        .unwrap_or_default();
    log.entries.push_front(Entry {
        id: log.next_id,
        unix_second: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
        micros: nanos / 1000,
        words: abridged(words),
        client_address,
        client_name,
    });
    log.next_id += 1;
    log.entries.truncate(log.most_entries);
}

fn abridged(words: &[&[u8]]) -> Vec<Vec<u8>> {
    let kept = if words.len() > MAX_WORDS { MAX_WORDS - 1 } else { words.len() };
    let shorten = |word: &[u8]| match word.split_at_checked(LONGEST_WORD) {
        Some((start, rest @ [_, ..])) => {
            [start, format!("... ({} more bytes)", rest.len()).as_bytes()].concat()
        }
        _ => word.to_vec(),
    };
    let rest = (kept < words.len()).then(|| format!("... ({} more arguments)", words.len() - kept));
    secrets::concealed(words).take(kept).map(shorten).chain(rest.map(Vec::from)).collect()
}

/// Lends the entries, newest first.
pub fn with_entries<T>(work: impl FnOnce(&mut VecDeque<Entry>) -> T) -> T {
    work(&mut LOG.lock().unwrap().entries)
}
