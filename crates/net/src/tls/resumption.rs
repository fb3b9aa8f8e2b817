//! The cache of sessions that a client may resume, which saves it the cost of a full handshake.

use rustls::server::{ServerSessionMemoryCache, StoresServerSessions};
use std::sync::Arc;
use std::time::Instant;

/// The cache is allocated whole, so its size has a bound of its own.
const MAX_SESSIONS: usize = 1 << 20;

/// Each value starts with the second at which it lapses.
#[derive(Debug)]
pub struct Cache {
    sessions: Arc<ServerSessionMemoryCache>,
    made: Instant,
    lifetime: u64,
}

impl Cache {
    /// A `size` of zero asks for the largest.
    pub fn new(size: usize, lifetime_seconds: usize) -> Self {
        let size = if size == 0 { MAX_SESSIONS } else { size.min(MAX_SESSIONS) };
        let sessions = ServerSessionMemoryCache::new(size);
        Self { sessions, made: Instant::now(), lifetime: lifetime_seconds as u64 }
    }

    fn if_current(&self, stored: &[u8]) -> Option<Vec<u8>> {
        let (end, session) = stored.split_first_chunk()?;
        (self.made.elapsed().as_secs() < u64::from_ne_bytes(*end)).then(|| session.to_vec())
    }
}

impl StoresServerSessions for Cache {
    fn put(&self, key: Vec<u8>, session: Vec<u8>) -> bool {
        let end = self.made.elapsed().as_secs() + self.lifetime;
        self.sessions.put(key, [&end.to_ne_bytes(), &session[..]].concat())
    }

    fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.if_current(&self.sessions.get(key)?)
    }

    fn take(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.if_current(&self.sessions.take(key)?)
    }

    fn can_cache(&self) -> bool {
        true
    }
}
