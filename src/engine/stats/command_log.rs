//! The latest commands that were slow, or had a large request or reply: a log for each.

use crate::engine::client_info::ClientInfo;
use minium_base::config::Config;
use minium_base::memory::Account;
use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::SystemTime;

#[derive(Default)]
pub struct CommandLog(Mutex<Log>);

pub struct Entry {
    pub id: u64,
    pub unix_second: u64,
    /// Microseconds, or bytes.
    pub amount: u64,
    pub words: Vec<Vec<u8>>,
    pub client_address: String,
    pub client_name: String,
}

/// Of every entry since the last CONFIG RESETSTAT, whether or not it is still kept.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub count: u64,
    pub sum: u64,
    pub max: u64,
}

#[derive(Default)]
struct Log {
    /// Newest first.
    entries: VecDeque<Entry>,
    next_id: u64,
    totals: Totals,
    max_entries: usize,
    max_words: usize,
    longest_word: usize,
}

impl CommandLog {
    pub fn configure(&self, max_entries: usize, config: &Config) {
        let log = &mut *self.0.lock().unwrap();
        (log.max_entries, log.max_words) = (max_entries, config.slowlog_entry_max_argc);
        log.longest_word = config.slowlog_entry_max_string_len;
        log.entries.truncate(max_entries);
    }

    /// `words` has no secret left in it.
    pub fn add<'a>(
        &self,
        words: impl ExactSizeIterator<Item = &'a [u8]>,
        amount: u64,
        client: Option<&ClientInfo>,
    ) {
        let _account = Account::Server.enter();
        let (client_address, client_name) = client
            .map(|it| (it.origin.address.clone(), it.profile.lock().unwrap().name.clone()))
            .unwrap_or_default();
        let log = &mut *self.0.lock().unwrap();
        log.entries.push_front(Entry {
            id: log.next_id,
            unix_second: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            amount,
            words: log.abridged(words),
            client_address,
            client_name,
        });
        log.next_id += 1;
        log.entries.truncate(log.max_entries);
        let Totals { count, sum, max } = log.totals;
        log.totals = Totals { count: count + 1, sum: sum + amount, max: max.max(amount) };
    }

    /// Lends the entries, newest first.
    pub fn with_entries<T>(&self, work: impl FnOnce(&mut VecDeque<Entry>) -> T) -> T {
        work(&mut self.0.lock().unwrap().entries)
    }

    pub fn totals(&self) -> Totals {
        self.0.lock().unwrap().totals
    }

    pub fn reset_totals(&self) {
        self.0.lock().unwrap().totals = Totals::default();
    }
}

impl Log {
    fn abridged<'a>(&self, words: impl ExactSizeIterator<Item = &'a [u8]>) -> Vec<Vec<u8>> {
        let kept = if words.len() > self.max_words { self.max_words - 1 } else { words.len() };
        let shorten = |word: &[u8]| match word.split_at_checked(self.longest_word) {
            Some((start, rest @ [_, ..])) => {
                [start, format!("... ({} more bytes)", rest.len()).as_bytes()].concat()
            }
            _ => word.to_vec(),
        };
        let left = words.len() - kept;
        let rest = (left > 0).then(|| format!("... ({left} more arguments)"));
        words.take(kept).map(shorten).chain(rest.map(Vec::from)).collect()
    }
}
