//! A batch's life: commands are routed into parts, the parts run on their shards, and the replies
//! are put back in each connection's order.

mod execute;
mod merge;
mod names;
mod route;

pub use execute::execute;
pub use names::Names;

use crate::commands::table::{Command, DataHandler};
use crate::config::Config;
use crate::keyspace::waiters::{Owner, Waiter};
use crate::keyspace::{Effects, Shard, ShardSet};
use crate::mesh::{self, Stop};
use crate::resp::{Reply, Requests};
use merge::{Plan, Source};
use std::sync::{Arc, Mutex, RwLock};

/// A batch takes no more once it has this many operations or bytes, so that it stays in the cache.
const MOST_OPS: usize = 512;
const MOST_BYTES: usize = 96 << 10;
const MOST_RUNS: usize = 256;
/// Buffers that one huge command has stretched are cut back to these sizes.
const OPS_KEPT: usize = 16 << 10;
const OUTPUT_KEPT: usize = 2 << 20;

pub type Port = mesh::Port<Box<Shard>, Work>;
pub type Mesh = mesh::Mesh<Box<Shard>, Work>;

/// One command, or one key of a split command.
struct Op {
    handler: DataHandler,
    command: &'static Command,
    /// Of the word after the first.
    hash: u64,
    first_word: u32,
    end_word: u32,
    db: u16,
    run: u16,
    shard: u8,
    resp3: bool,
    /// It is a `Run::Server` command, and `handler` does nothing.
    needs_client: bool,
}

/// Replies, back to back, and where each ends.
#[derive(Default)]
struct Output {
    reply: Reply,
    ends: Vec<usize>,
}

impl Output {
    fn clear(&mut self) {
        self.reply.bytes.clear();
        self.reply.bytes.shrink_to(OUTPUT_KEPT);
        self.ends.clear();
        self.ends.shrink_to(OPS_KEPT);
    }
}

/// What a batch does on one shard, or in its section, and what came of it.
#[derive(Default)]
pub struct Part {
    ops: Vec<Op>,
    has_prefetchers: bool,
    /// Run a slice of active expiry.
    pub sweeps: bool,
    /// Waiters that have timed out or left, to be taken off their keys.
    pub forgotten: Vec<Arc<Waiter>>,
    output: Output,
    pub effects: Effects,
    pub blocked: Vec<Arc<Waiter>>,
}

/// The commands that one connection put into a batch at one go.
pub struct Run {
    pub owner: Owner,
    /// The connection parses no more until the batch is finished.
    pub is_barrier: bool,
    end_step: usize,
}

/// What all of a batch's parts read.
#[derive(Default)]
pub struct Common {
    pub requests: Requests,
    pub runs: Vec<Run>,
    pub config: Option<Arc<Config>>,
    pub clock_step: i64,
}

/// A batch, as other cores see it. The locks are never contended: the mesh decides who goes when.
pub struct Work {
    pub common: RwLock<Box<Common>>,
    pub parts: Box<[Mutex<Option<Box<Part>>>]>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Filling,
    /// Its parts are with the mesh.
    Away,
    /// Only its replies are left to send.
    Done,
}

/// A batch, as its own core sees it. It is reused, with all its buffers.
pub struct Batch {
    pub stage: Stage,
    pub shared: Arc<mesh::Batch<Box<Shard>, Work>>,
    pub common: Box<Common>,
    /// One for each shard. A part is made when first needed, and is absent while it is away.
    parts: Box<[Option<Box<Part>>]>,
    pub section: Part,
    /// Replies that were made while parsing.
    local: Output,
    touched: ShardSet,
    /// The shards that the section holds.
    pub reserved: ShardSet,
    plan: Plan,
    op_count: usize,
    pub commands: u64,
    /// It carries a slice of active expiry.
    pub is_sweep: bool,
}

impl Batch {
    pub fn new(port: &Port, shards: usize) -> Box<Self> {
        let work = Work {
            common: RwLock::default(),
            parts: (0..shards).map(|_| Mutex::default()).collect(),
        };
        Box::new(Self {
            stage: Stage::Filling,
            shared: port.new_batch(work),
            common: Box::default(),
            parts: (0..shards).map(|_| None).collect(),
            section: Part::default(),
            local: Output::default(),
            touched: ShardSet::default(),
            reserved: ShardSet::default(),
            plan: Plan::new(shards),
            op_count: 0,
            commands: 0,
            is_sweep: false,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.common.runs.is_empty() && self.touched.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.op_count >= MOST_OPS
            || self.common.requests.loaded() >= MOST_BYTES
            || self.common.runs.len() >= MOST_RUNS
    }

    /// The batch's part for `shard`, which it will now stop at.
    #[inline(always)]
    pub fn part(&mut self, shard: usize) -> &mut Part {
        self.touched.insert(shard);
        self.parts[shard].get_or_insert_default()
    }

    /// Every shard that the batch stops at.
    pub fn shards(&self) -> ShardSet {
        let mut shards = self.touched;
        shards.add_all(self.reserved);
        shards
    }

    /// Lends the parts to the mesh, and lists their stops.
    pub fn depart(&mut self, stops: &mut Vec<Stop>) {
        stops.clear();
        stops.extend(
            self.shards()
                .iter()
                .map(|shard| Stop { shard, reserves: self.reserved.contains(shard) }),
        );
        self.exchange(Stage::Away);
    }

    /// Takes the parts back, once the batch has arrived at every stop.
    pub fn come_back(&mut self) {
        self.exchange(Stage::Done);
    }

    fn exchange(&mut self, stage: Stage) {
        let work = &self.shared.work;
        std::mem::swap(&mut self.common, &mut work.common.write().unwrap());
        for shard in self.touched.iter() {
            std::mem::swap(&mut self.parts[shard], &mut work.parts[shard].lock().unwrap());
        }
        self.stage = stage;
    }

    pub fn for_each_part(&mut self, mut visit: impl FnMut(&mut Part)) {
        self.touched.iter().for_each(|shard| visit(self.parts[shard].get_or_insert_default()));
        visit(&mut self.section);
    }

    pub fn clear(&mut self) {
        self.for_each_part(|part| part.output.clear());
        self.plan.clear(self.touched);
        self.local.clear();
        self.common.requests.clear();
        self.common.runs.clear();
        (self.touched, self.reserved) = Default::default();
        (self.op_count, self.commands, self.is_sweep) = Default::default();
        self.stage = Stage::Filling;
    }

    #[inline(always)]
    fn output(&self, source: Source) -> &Output {
        match self.parts.get(usize::from(source)) {
            Some(part) => &part.as_ref().expect("the part is back").output,
            None if source == self.plan.section() => &self.section.output,
            None => &self.local,
        }
    }
}
