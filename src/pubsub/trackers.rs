//! Clients that cache keys, and the invalidations that they are sent.

use super::{Kind, Pushes, Recipients};
use minium_base::resp::Reply;
use minium_keyspace::readers::ClientIds;
use minium_keyspace::waiters::ClientHandle;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Included, Unbounded};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub struct Tracker {
    pub owner: ClientHandle,
    /// The connection that gets its invalidations, if that is another.
    pub redirect: Option<ClientHandle>,
    /// It is not told of its own writes.
    pub skips_own: bool,
    /// Empty unless it is told of every key that has one of these, whether or not it read it.
    pub prefixes: BTreeSet<Box<[u8]>>,
    /// An invalidation has found that `redirect` is gone.
    pub is_cut_off: AtomicBool,
}

#[derive(Default)]
pub struct Trackers {
    by_client: BTreeMap<u64, Tracker>,
    by_prefix: BTreeMap<Box<[u8]>, ClientIds>,
    /// The open connections that are redirected to, each with those who redirect to it.
    by_target: BTreeMap<u64, ClientIds>,
}

impl Trackers {
    pub fn clients(&self) -> usize {
        self.by_client.len()
    }

    pub fn prefixes(&self) -> usize {
        self.by_prefix.len()
    }

    pub fn get(&self, client: u64) -> Option<&Tracker> {
        self.by_client.get(&client)
    }

    /// A client that is already tracking keeps its prefixes.
    pub fn start(&mut self, mut tracker: Tracker) {
        let client = tracker.owner.id;
        tracker.prefixes.extend(self.stop(client).into_iter().flat_map(|old| old.prefixes));
        for prefix in &tracker.prefixes {
            self.by_prefix.entry(prefix.clone()).or_default().insert(client);
        }
        if let Some(target) = tracker.redirect {
            self.by_target.entry(target.id).or_default().insert(client);
        }
        self.by_client.insert(client, tracker);
    }

    pub fn stop(&mut self, client: u64) -> Option<Tracker> {
        let tracker = self.by_client.remove(&client)?;
        let cluster_flags = |clients: &mut ClientIds| clients.remove(&client) && clients.is_empty();
        for prefix in &tracker.prefixes {
            if self.by_prefix.get_mut(prefix).is_some_and(cluster_flags) {
                self.by_prefix.remove(prefix);
            }
        }
        if let Some(target) = tracker.redirect
            && self.by_target.get_mut(&target.id).is_some_and(cluster_flags)
        {
            self.by_target.remove(&target.id);
        }
        Some(tracker)
    }

    pub(super) fn lose_target(&mut self, client: u64) {
        self.by_target.remove(&client);
    }

    /// Tells a key's readers that it has changed. `author` is the client that changed it, or 0.
    pub(super) fn invalidate(
        &self,
        key: &[u8],
        readers: &ClientIds,
        author: u64,
        pushes: &mut Pushes,
    ) {
        for tracker in readers.iter().filter_map(|client| self.by_client.get(client)) {
            if tracker.prefixes.is_empty() && !(tracker.skips_own && tracker.owner.id == author) {
                self.send(tracker, encode(&[key]), pushes);
            }
        }
    }

    pub(super) fn invalidate_all(&self, pushes: &mut Pushes) {
        self.by_client.values().for_each(|tracker| self.send(tracker, Vec::new(), pushes));
    }

    /// Turns the keys in `pushes.broadcast` into a push for each prefix and client.
    pub fn broadcast(&self, pushes: &mut Pushes) {
        let changed = std::mem::take(&mut pushes.broadcast);
        let mut by_prefix = BTreeMap::<&[u8], BTreeMap<&[u8], u64>>::new();
        for (key, author) in &changed {
            for prefix in self.prefixes_of(key) {
                // A key that two clients changed is nobody's own.
                let authors = by_prefix.entry(prefix).or_default().entry(key);
                authors
                    .and_modify(|first| *first = if first == author { *author } else { 0 })
                    .or_insert(*author);
            }
        }
        for (prefix, keys) in by_prefix {
            for tracker in self.by_prefix[prefix].iter().map(|client| &self.by_client[client]) {
                let is_news = |author: u64| !(tracker.skips_own && tracker.owner.id == author);
                let news = keys.iter().filter(|(_, author)| is_news(**author));
                let news: Vec<_> = news.map(|(key, _)| *key).collect();
                if !news.is_empty() {
                    self.send(tracker, encode(&news), pushes);
                }
            }
        }
    }

    /// The tracked prefixes of `key`, longest first.
    fn prefixes_of<'a>(&'a self, key: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        let mut rest = Some(key);
        std::iter::from_fn(move || {
            loop {
                let key = rest?;
                let (below, _) =
                    self.by_prefix.range::<[u8], _>((Unbounded, Included(key))).next_back()?;
                let shared = below.iter().zip(key).take_while(|(a, b)| a == b).count();
                if shared == below.len() {
                    rest = below.split_last().map(|(_, shorter)| shorter);
                    return Some(&**below);
                }
                rest = Some(&key[..shared]);
            }
        })
    }

    fn send(&self, tracker: &Tracker, keys: Vec<u8>, pushes: &mut Pushes) {
        match tracker.redirect {
            Some(target) if !self.by_target.contains_key(&target.id) => {
                tracker.is_cut_off.store(true, Relaxed);
                let mut frame = Reply::new(true);
                frame.push(2);
                frame.text("tracking-redir-broken");
                frame.integer(target.id as i64);
                pushes.add(Kind::Resp3, frame.bytes, Recipients::One(tracker.owner));
            }
            Some(target) => pushes.add(Kind::Redirected, keys, Recipients::One(target)),
            None => pushes.add(Kind::Invalidation, keys, Recipients::One(tracker.owner)),
        }
    }
}

fn encode(keys: &[&[u8]]) -> Vec<u8> {
    let mut frame = Reply::default();
    frame.bulks(keys);
    frame.bytes
}
