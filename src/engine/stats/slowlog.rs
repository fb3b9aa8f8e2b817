//! The latest commands that took longer than `slowlog-log-slower-than`, on any core.

use crate::engine::client_info::ClientInfo;
use minium_base::config::Config;
use minium_base::memory::Account;
use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

const MAX_WORDS: usize = 32;
const LONGEST_WORD: usize = 128;

#[derive(Default)]
pub struct SlowLog {
    min_nanos: AtomicU64,
    log: Mutex<Log>,
}

pub struct Entry {
    pub id: u64,
    pub unix_second: u64,
    pub micros: u64,
    pub words: Vec<Vec<u8>>,
    pub client_address: String,
    pub client_name: String,
}

#[derive(Default)]
struct Log {
    /// Newest first.
    entries: VecDeque<Entry>,
    next_id: u64,
    max_entries: usize,
}

impl SlowLog {
    pub fn configure(&self, config: &Config) {
        let min_nanos = u64::try_from(config.slowlog_log_slower_than)
            .map_or(u64::MAX, |micros| micros.saturating_mul(1000));
        self.min_nanos.store(min_nanos, Relaxed);
        let log = &mut *self.log.lock().unwrap();
        log.max_entries = config.slowlog_max_len;
        log.entries.truncate(log.max_entries);
    }

    /// How long a command must take to be logged.
    #[inline]
    pub fn min_nanos(&self) -> u64 {
        self.min_nanos.load(Relaxed)
    }

    /// `words` has no secret left in it.
    pub fn add<'a>(
        &self,
        words: impl ExactSizeIterator<Item = &'a [u8]>,
        nanos: u64,
        client: Option<&ClientInfo>,
    ) {
        let _account = Account::Server.enter();
        let (client_address, client_name) = client
            .map(|it| (it.origin.address.clone(), it.profile.lock().unwrap().name.clone()))
            .unwrap_or_default();
        let log = &mut *self.log.lock().unwrap();
        log.entries.push_front(Entry {
            id: log.next_id,
            unix_second: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            micros: nanos / 1000,
            words: abridged(words),
            client_address,
            client_name,
        });
        log.next_id += 1;
        log.entries.truncate(log.max_entries);
    }

    /// Lends the entries, newest first.
    pub fn with_entries<T>(&self, work: impl FnOnce(&mut VecDeque<Entry>) -> T) -> T {
        work(&mut self.log.lock().unwrap().entries)
    }
}

fn abridged<'a>(words: impl ExactSizeIterator<Item = &'a [u8]>) -> Vec<Vec<u8>> {
    let kept = if words.len() > MAX_WORDS { MAX_WORDS - 1 } else { words.len() };
    let shorten = |word: &[u8]| match word.split_at_checked(LONGEST_WORD) {
        Some((start, rest @ [_, ..])) => {
            [start, format!("... ({} more bytes)", rest.len()).as_bytes()].concat()
        }
        _ => word.to_vec(),
    };
    let rest = (kept < words.len()).then(|| format!("... ({} more arguments)", words.len() - kept));
    words.take(kept).map(shorten).chain(rest.map(Vec::from)).collect()
}
