//! Which shards a write to a key must hold, in order to serve the clients that are blocked on it.
//!
//! A batch names its shards before it has a ticket, so this must be known earlier than the shards'
//! own queues can tell. A command that may block is therefore declared here before it is submitted:
//!
//! 1. A core looks up its batch's writes, and draws the ticket, inside its own gate.
//! 2. A core that has declared something passes through every gate before it enters its own.
//!
//! So a batch either sees a declaration, or has a lesser ticket than the declared command. Keys are
//! known by hash alone, whatever their database: a false match only holds more shards.

use super::ShardSet;
use hashbrown::{HashMap, HashSet};
use smallvec::SmallVec;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, RwLock, RwLockReadGuard};

const FILTER_SIZE: usize = 1024;

/// What serving one blocked command takes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Edge {
    pub shards: ShardSet,
    /// The hash of a key that it feeds in its turn.
    pub destination: Option<u64>,
}

#[derive(Default)]
struct Edges {
    /// By the awaited key's hash, each with how many times it is declared.
    by_key: HashMap<u64, HashMap<Edge, usize>>,
    /// Counts the edges that were new when they were declared.
    version: u64,
}

#[derive(Default)]
#[repr(align(128))]
struct Gate(Mutex<()>);

pub struct WaitGraph {
    edges: RwLock<Edges>,
    /// How many awaited keys fall in each bucket, so that most writes need not take the lock.
    filter: Box<[AtomicU32; FILTER_SIZE]>,
    /// How many edges have several shards.
    spanning: AtomicUsize,
    /// Every batch that has yet to draw its ticket will see this version.
    published: AtomicU64,
    gates: Box<[Gate]>,
}

/// Keeps a command in the graph until it is dropped.
pub struct Declaration {
    graph: Arc<WaitGraph>,
    keys: SmallVec<[u64; 4]>,
    edge: Edge,
    version: u64,
}

impl WaitGraph {
    pub fn new(cores: usize) -> Arc<Self> {
        Arc::new(Self {
            edges: RwLock::default(),
            filter: Box::new([const { AtomicU32::new(0) }; FILTER_SIZE]),
            spanning: AtomicUsize::new(0),
            published: AtomicU64::new(0),
            gates: (0..cores).map(|_| Gate::default()).collect(),
        })
    }

    #[inline(always)]
    fn bucket(&self, key: u64) -> &AtomicU32 {
        &self.filter[key as usize % FILTER_SIZE]
    }

    /// For a command that may block on the keys with these hashes.
    pub fn declare(self: &Arc<Self>, keys: SmallVec<[u64; 4]>, edge: Edge) -> Declaration {
        let Edges { by_key, version } = &mut *self.edges.write().unwrap();
        for &key in &keys {
            let edges = by_key.entry(key).or_insert_with(|| {
                self.bucket(key).fetch_add(1, SeqCst);
                HashMap::new()
            });
            *edges.entry(edge).or_insert_with(|| {
                self.spanning.fetch_add((edge.shards.len() > 1).into(), SeqCst);
                *version += 1;
                0
            }) += 1;
        }
        Declaration { graph: Arc::clone(self), keys, edge, version: *version }
    }

    /// Returns once every batch that missed `declaration`, or an earlier one, has its ticket.
    /// The caller must be outside its gate.
    pub fn publish(&self, declaration: &Declaration) {
        if self.published.load(SeqCst) < declaration.version {
            self.gates.iter().for_each(|gate| drop(gate.0.lock().unwrap()));
            self.published.fetch_max(declaration.version, SeqCst);
        }
    }

    /// To be held from before `lookup` until the batch has its ticket.
    #[inline]
    pub fn enter_gate(&self, core: usize) -> MutexGuard<'_, ()> {
        self.gates[core].0.lock().unwrap()
    }

    /// Until they are dropped, no other core draws a ticket. The caller must be outside its gate.
    pub fn enter_every_gate(&self) -> Vec<MutexGuard<'_, ()>> {
        (0..self.gates.len()).map(|core| self.enter_gate(core)).collect()
    }

    /// `None` if no write can need a shard other than its key's.
    #[inline]
    pub fn lookup(&self) -> Option<Lookup<'_>> {
        (self.spanning.load(SeqCst) > 0).then_some(Lookup { graph: self, edges: None, last: None })
    }
}

impl Declaration {
    /// Whether it can stand for another command too.
    #[inline]
    pub fn covers(&self, keys: &[u64], edge: Edge) -> bool {
        *self.keys == *keys && self.edge == edge
    }
}

impl Drop for Declaration {
    fn drop(&mut self) {
        let by_key = &mut self.graph.edges.write().unwrap().by_key;
        for key in &self.keys {
            let edges = by_key.get_mut(key).expect("it was declared");
            let count = edges.get_mut(&self.edge).expect("it was declared");
            *count -= 1;
            if *count == 0 {
                edges.remove(&self.edge);
                self.graph.spanning.fetch_sub((self.edge.shards.len() > 1).into(), SeqCst);
            }
            if edges.is_empty() {
                by_key.remove(key);
                self.graph.bucket(*key).fetch_sub(1, SeqCst);
            }
        }
    }
}

/// One batch's questions.
pub struct Lookup<'a> {
    graph: &'a WaitGraph,
    edges: Option<RwLockReadGuard<'a, Edges>>,
    /// A pipeline often feeds one key many times.
    last: Option<(u64, ShardSet)>,
}

impl Lookup<'_> {
    #[inline(always)]
    pub fn may_be_awaited(&self, key: u64) -> bool {
        self.graph.bucket(key).load(SeqCst) > 0
    }

    /// The shards of the commands that wait on a key, and of those that they would feed.
    pub fn shards_to_serve(&mut self, key: u64) -> ShardSet {
        let (graph, mut shards) = (self.graph, ShardSet::default());
        match self.last {
            Some((last, known)) if last == key => return known,
            _ if !self.may_be_awaited(key) => return shards,
            _ => {}
        }
        let by_key = &self.edges.get_or_insert_with(|| graph.edges.read().unwrap()).by_key;
        let (mut fed, mut seen) = (SmallVec::<[u64; 4]>::from_elem(key, 1), HashSet::new());
        while let Some(key) = fed.pop() {
            for edge in by_key.get(&key).into_iter().flat_map(HashMap::keys) {
                if shards.len() == graph.gates.len() {
                    break;
                }
                shards.add_all(edge.shards);
                fed.extend(
                    edge.destination.filter(|it| by_key.contains_key(it) && seen.insert(*it)),
                );
            }
        }
        self.last = Some((key, shards));
        shards
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_needs_the_shards_of_a_whole_chain_for_as_long_as_it_is_declared() {
        let graph = WaitGraph::new(8);
        let declare = |key, shards: &[usize], destination| {
            let edge = Edge { shards: shards.iter().copied().collect(), destination };
            graph.declare(SmallVec::from_elem(key, 2), edge)
        };
        let needed = |key| Vec::from_iter(graph.lookup().unwrap().shards_to_serve(key).iter());
        let _local = declare(10, &[0], Some(11));
        assert!(graph.lookup().is_none());
        let (onward, back) = (declare(11, &[0, 3], Some(12)), declare(12, &[3, 5], Some(11)));
        assert_eq!(needed(10), [0, 3, 5]);
        assert_eq!(needed(10 + FILTER_SIZE as u64), [0; 0]);
        drop(onward);
        assert_eq!(needed(10), [0]);
        drop(back);
        assert!(graph.lookup().is_none());
    }
}
