//! What a stream remembers of its producers' recent messages, so that a retry adds nothing.

use super::{Id, tree_bytes};
use hashbrown::HashMap;
use minium_base::UnixMs;
use minium_base::config::Config;
use minium_base::memory::footprint;
use std::collections::{BTreeSet, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;

type Name = Arc<[u8]>;

/// A producer is looked at no sooner than this after its first record, or the last look.
const EXPIRY_INTERVAL_MS: i64 = 1000;

/// How much is remembered of each producer.
#[derive(Clone, Copy, PartialEq)]
pub struct Retention {
    /// Counted from the time in the entry's ID.
    pub seconds: u32,
    pub records: u32,
}

impl Retention {
    pub const SECONDS: RangeInclusive<u32> = 1..=86_400;
    pub const RECORDS: RangeInclusive<u32> = 1..=10_000;
    /// The defaults of both directives.
    pub const USUAL: Self = Self { seconds: 100, records: 100 };

    pub fn default_in(config: &Config) -> Self {
        Self { seconds: config.stream_idmp_duration, records: config.stream_idmp_maxsize }
    }

    fn end_of(self, id: Id) -> UnixMs {
        UnixMs::try_from(id.ms)
            .unwrap_or(UnixMs::MAX)
            .saturating_add(1000 * i64::from(self.seconds))
    }
}

/// Both hold the same records.
#[derive(Clone, Default)]
struct Producer {
    oldest_first: VecDeque<(Name, Id)>,
    by_message: HashMap<Name, Id>,
}

impl Producer {
    fn heap_bytes(&self) -> usize {
        footprint(self.oldest_first.capacity() * size_of::<(Name, Id)>())
            + self.by_message.allocation_size()
    }

    /// Returns the bytes of the record's name.
    fn forget_at(&mut self, position: usize) -> usize {
        let (message, _) = self.oldest_first.remove(position).expect("a record");
        self.by_message.remove(&message);
        name_bytes(&message)
    }
}

fn name_bytes(name: &[u8]) -> usize {
    footprint(2 * size_of::<usize>() + name.len())
}

/// Invariant: each producer has a record, and one entry in `due`.
pub struct Producers {
    retention: Retention,
    /// The retention was chosen for this stream, and so must be stored with it.
    pub is_configured: bool,
    pub added: u64,
    pub duplicates: u64,
    by_name: HashMap<Name, Producer>,
    /// When each producer's oldest record may have expired.
    due: BTreeSet<(UnixMs, Name)>,
    records: usize,
    bytes: usize,
}

impl Clone for Producers {
    /// A copy has other capacities, so the bytes are counted afresh.
    fn clone(&self) -> Self {
        let tables =
            |all: &HashMap<Name, Producer>| all.values().map(Producer::heap_bytes).sum::<usize>();
        let by_name = self.by_name.clone();
        let bytes = self.bytes - tables(&self.by_name) + tables(&by_name);
        Self { by_name, due: self.due.clone(), bytes, ..*self }
    }
}

impl Producers {
    pub fn new(retention: Retention) -> Self {
        Self {
            retention,
            is_configured: false,
            added: 0,
            duplicates: 0,
            by_name: HashMap::new(),
            due: BTreeSet::new(),
            records: 0,
            bytes: 0,
        }
    }

    pub fn retention(&self) -> Retention {
        self.retention
    }

    pub fn producer_count(&self) -> usize {
        self.by_name.len()
    }

    pub fn record_count(&self) -> usize {
        self.records
    }

    /// Whether leaving it out of a snapshot would lose more than statistics.
    pub fn is_worth_storing(&self) -> bool {
        self.is_configured || self.records > 0
    }

    /// Each producer's name, and its messages with their entries, oldest first.
    pub fn iter(
        &self,
    ) -> impl Iterator<Item = (&[u8], impl ExactSizeIterator<Item = (&[u8], Id)>)> {
        self.by_name.iter().map(|(name, producer)| {
            (&**name, producer.oldest_first.iter().map(|(message, id)| (&**message, *id)))
        })
    }

    pub fn find(&self, producer: &[u8], message: &[u8]) -> Option<Id> {
        self.by_name.get(producer)?.by_message.get(message).copied()
    }

    /// Records that a message became the entry `id`, in place of any earlier record of it.
    pub fn insert(&mut self, name: &[u8], message: &[u8], id: Id, now: UnixMs) {
        let producer = match self.by_name.get_mut(name) {
            Some(producer) => producer,
            None => {
                let name = Name::from(name);
                let due = self.retention.end_of(id).max(now + EXPIRY_INTERVAL_MS);
                self.due.insert((due, Arc::clone(&name)));
                self.bytes += name_bytes(&name);
                self.by_name.entry(name).or_default()
            }
        };
        self.bytes -= producer.heap_bytes();
        let displaced = if producer.by_message.contains_key(message) {
            producer.oldest_first.iter().position(|(known, _)| **known == *message)
        } else {
            (producer.oldest_first.len() >= self.retention.records as usize).then_some(0)
        };
        match displaced {
            Some(position) => self.bytes -= producer.forget_at(position),
            None => self.records += 1,
        }
        let message = Name::from(message);
        self.bytes += name_bytes(&message);
        producer.by_message.insert(Arc::clone(&message), id);
        producer.oldest_first.push_back((message, id));
        self.bytes += producer.heap_bytes();
        self.added = self.added.wrapping_add(1);
    }

    /// When `expire` next has work.
    pub fn next_deadline(&self) -> Option<UnixMs> {
        self.due.first().map(|&(due, _)| due)
    }

    /// Forgets expired records, until about `most` steps are taken, and says how many were.
    pub fn expire(&mut self, now: UnixMs, most: usize) -> usize {
        let mut steps = 0;
        while steps < most && self.next_deadline().is_some_and(|due| due <= now) {
            let (_, name) = self.due.pop_first().expect("a producer is due");
            let producer = self.by_name.get_mut(&name).expect("a listed producer");
            let next_end = |producer: &Producer| {
                producer.oldest_first.front().map(|&(_, id)| self.retention.end_of(id))
            };
            self.bytes -= producer.heap_bytes();
            while next_end(producer).is_some_and(|end| end <= now) {
                self.bytes -= producer.forget_at(0);
                (self.records, steps) = (self.records - 1, steps + 1);
            }
            if let Some(end) = next_end(producer) {
                self.bytes += producer.heap_bytes();
                self.due.insert((end.max(now + EXPIRY_INTERVAL_MS), name));
            } else {
                self.bytes -= name_bytes(&name);
                self.by_name.remove(&name);
            }
            steps += 1;
        }
        if steps > 0 && self.by_name.len() < self.by_name.capacity() / 8 {
            self.by_name.shrink_to_fit();
        }
        steps
    }

    pub(super) fn heap_bytes(&self) -> usize {
        footprint(size_of::<Self>())
            + self.bytes
            + self.by_name.allocation_size()
            + tree_bytes::<(UnixMs, Name), ()>(self.due.len())
    }

    pub fn allocations(&self) -> usize {
        2 + 3 * self.by_name.len() + self.records
    }
}
