//! A batch's life: commands are routed into parts, the parts run on their groups of shards, and the replies
//! are put back in each connection's order.

mod clustered;
mod execute;
mod feeders;
mod group;
mod large_replies;
mod merge;

mod profiler;
mod router;
mod shard_task;
mod timing;
mod unlogged;
mod withdraw;
mod withheld;

pub use execute::execute;
pub use group::ShardGroup;
pub use merge::LARGE_OUTPUT;
pub use router::Routed;
pub use shard_task::ShardTask;
pub use withdraw::Withdrawn;

use crate::acl::User;

use crate::engine::command_timer::Pace;
use crate::engine::session::ClusterFlags;
use crate::engine::table::{Command, DataHandler};
use crate::engine::transaction::Job;
use crate::engine::{Args, ClientInfo, Outcome};
use crate::pubsub::Pushes;
use merge::{Plan, Source};
use minium_base::config::Config;
use minium_base::memory::budget;
use minium_base::resp::{Reply, Requests};

use minium_keyspace::wait_graph::Declaration;
use minium_keyspace::waiters::{ClientHandle, Waiter};

use minium_keyspace::{Db, Effects, GroupSet, Grouping, OwnedKey};
use minium_mesh::Stop;
use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};
use std::sync::{Arc, Mutex, RwLock};

/// A batch takes no more once it has this many operations or bytes, so that it stays in the cache.
const MAX_OPS: usize = 512;
const MAX_BYTES: usize = 96 << 10;
const MAX_RUNS: usize = 256;
/// Those limits are for this many groups. With more they grow, or a part would hold next to nothing.
const GROUPS_PER_SIZE: usize = 4;
const MAX_SIZES: usize = 16;
/// With this many groups, a section that every connection added to would soon hold them all, and
/// only one could run at a time. With fewer, sharing one saves more than that costs.
const MANY_GROUPS: usize = 32;
/// There, a batch takes no more connections once its section holds a number of groups in this range.
const NARROW_SECTION: RangeInclusive<usize> = 4..=8;
/// Buffers that one huge command has stretched are cut back to these sizes.
const OPS_KEPT: usize = 16 << 10;
const OUTPUT_KEPT: usize = 2 << 20;
const MIN_OUTPUT: usize = 56;

pub type Port = minium_mesh::Port<ShardGroup, Work>;
pub type Mesh = minium_mesh::Mesh<ShardGroup, Work>;

/// One command, or one key of a split command.
#[derive(Clone, Copy)]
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
    call_mode: CallMode,
}

impl Op {
    /// Whether it is one key, or one shard, of a split command.
    fn is_piece(&self) -> bool {
        self.command.route.piece().is_some_and(|each| std::ptr::fn_addr_eq(each, self.handler))
    }

    /// Whether `next` is the following piece of the same command. Those overlap by a word.
    #[cold]
    fn goes_on_in(&self, next: Option<&Self>) -> bool {
        next.is_some_and(|next| next.is_piece() && next.first_word + 1 == self.end_word)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum CallMode {
    /// Calling `handler` is all there is to it.
    Plain,
    /// It runs through a `Caller`.
    Hosted,
    /// Likewise, and the keys that it reads are remembered.
    Tracked,
    /// `handler` is shown only the operation's own shard.
    OnShard,
}

fn nothing(_: &mut Db<'_>, _: &Args<'_>, _: &mut Reply) -> Outcome {
    Ok(())
}

/// The command of an operation that does `nothing`, and that the statistics pass over.
static NO_COMMAND: Command = Command::new("", -1, "readonly", nothing);

/// Replies, back to back, and where each ends.
#[derive(Default)]
struct Output {
    reply: Reply,
    ends: Vec<usize>,
    /// The first word and the nanoseconds of each piece of a split command that was timed apart.
    slow_pieces: Vec<(usize, u64)>,
}

impl Output {
    /// Allocates the buffers in the caller's account, which they keep as commands make them grow.
    fn prepare(&mut self, replies: usize) {
        self.reply.bytes.reserve(MIN_OUTPUT);
        self.ends.reserve(replies);
    }

    fn capacity(&self) -> usize {
        self.reply.bytes.capacity() + self.ends.capacity() * size_of::<usize>()
    }

    /// Shows `replace` each reply and its index. Where that returns true, what it wrote takes the place.
    fn edit(&mut self, mut replace: impl FnMut(usize, &[u8], &mut Reply) -> bool) {
        let (Self { reply: old, ends, .. }, mut start) = (std::mem::take(self), 0);
        self.reply.is_charged = old.is_charged;
        for (index, end) in ends.into_iter().enumerate() {
            let range = std::mem::replace(&mut start, end)..end;
            if !replace(index, &old.bytes[range.clone()], &mut self.reply) {
                self.reply.append(&old, range);
            }
            self.ends.push(self.reply.bytes.len());
        }
    }

    fn clear(&mut self) {
        self.reply.truncate(0);
        self.reply.is_charged = false;
        self.reply.bytes.shrink_to(OUTPUT_KEPT);
        self.ends.clear();
        self.ends.shrink_to(OPS_KEPT);
    }
}

/// What a batch does on one group of shards, or in its section, and what came of it.
#[derive(Default)]
pub struct Part {
    ops: Vec<Op>,
    has_prefetchers: bool,
    has_run: bool,
    pub shard_tasks: Vec<ShardTask>,
    output: Output,
    /// Of its quick operations.
    pace: Pace,
    pub effects: Effects,
    pub pushes: Pushes,
    pub blocked: Vec<Arc<Waiter>>,
    /// Keys that its share of a primary's writes fed, while the section may hold more of those.
    fed_keys: VecDeque<OwnedKey>,
}

impl Part {
    pub fn has_loans(&self) -> bool {
        !self.output.reply.loans.is_empty()
    }

    pub fn is_charged(&self) -> bool {
        self.output.reply.is_charged
    }

    fn capacity(&self) -> usize {
        size_of::<Self>() + self.ops.capacity() * size_of::<Op>() + self.output.capacity()
    }
}

/// The commands that one connection put into a batch at one go.
pub struct Run {
    pub owner: ClientHandle,
    /// The connection parses no more until the batch is finished.
    pub is_barrier: bool,
    /// Only if one of its operations is not plain.
    client_info: Option<Arc<ClientInfo>>,
    /// Only if a script or a transaction must be held to their rules.
    user: Option<Arc<User>>,
    is_listening: bool,
    is_no_touch: bool,
    cluster_flags: ClusterFlags,
    is_repeatable: bool,
    has_ops: bool,
    local_bytes: Range<usize>,
    end_step: usize,
}

/// What all of a batch's parts read.
#[derive(Default)]
pub struct Common {
    pub requests: Requests,
    pub runs: Vec<Run>,
    has_listener: bool,
    /// The words of the requests whose replies are dropped.
    silent: Vec<Range<usize>>,
    /// Each with its operation's `first_word`.
    jobs: Vec<(u32, Job)>,
    /// Likewise.
    declarations: Vec<(u32, Arc<Declaration>)>,
    pub config: Option<Arc<Config>>,
    pub clock_step: i64,
    /// The section will hold every shard.
    reserves_all: bool,
    /// The grouping or the functions changed after it was routed, so its parts run in its section.
    pub is_outdated: bool,
}

impl Common {
    #[inline]
    fn is_silent(&self, op: &Op) -> bool {
        self.is_silent_at(op.first_word as usize)
    }

    #[inline]
    fn is_silent_at(&self, first: usize) -> bool {
        let index = self.silent.partition_point(|words| words.end <= first);
        self.silent.get(index).is_some_and(|words| words.start <= first)
    }

    fn client_of(&self, op: &Op) -> u64 {
        self.runs[usize::from(op.run)].owner.id
    }

    fn declaration_of(&self, op: &Op) -> Option<Arc<Declaration>> {
        let found = self.declarations.binary_search_by_key(&op.first_word, |(at, _)| *at);
        found.ok().map(|index| Arc::clone(&self.declarations[index].1))
    }

    fn job_of(&self, op: &Op) -> &Job {
        &self.jobs[self.jobs.partition_point(|(position, _)| *position < op.first_word)].1
    }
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
    /// It waits for its turn at the sequencer.
    Held,
    /// Only its replies are left to send.
    Done,
}

/// A batch, as its own core sees it. It is reused, with all its buffers.
pub struct Batch {
    pub stage: Stage,
    /// Its place among its core's batches.
    pub number: u64,
    pub shared: Arc<minium_mesh::Batch<ShardGroup, Work>>,
    pub common: Box<Common>,
    /// What it is routed by.
    grouping: Grouping,
    /// How many times the usual limits it takes.
    size: usize,
    /// The section divides the shards anew.
    pub new_grouping: Option<Grouping>,
    /// One for each group that there can be. A part is made when first needed, and is absent while it is away.
    parts: Box<[Option<Box<Part>>]>,
    pub section: Part,
    /// Replies that were made while parsing.
    local: Output,
    touched: GroupSet,
    /// The groups that the section holds.
    pub reserved: GroupSet,
    /// Its stops, as of when it left.
    pub away_at: GroupSet,
    plan: Plan,
    op_count: usize,
    splits: Vec<timing::Split>,
    /// How many of those the statistics have.
    recorded_splits: usize,
    /// Commands that may block, with their words, until they are declared.
    blockers: Vec<(&'static Command, Range<usize>)>,
    /// If it calls functions, `Scripting::changes_done` from before the first was routed.
    pub functions_seen: Option<u64>,
    pub changes_functions: bool,
    /// It carries a slice of active expiry.
    pub is_sweep: bool,
    /// It takes no more connections.
    is_closed: bool,
    is_section_full: bool,
    /// It passes through the sequencer: in any case, or if anybody is subscribed.
    pub must_order: bool,
    pub may_push: bool,
    /// Its place at the sequencer.
    pub turn: Option<u64>,
    /// What its parts have left for other connections.
    pub pushes: Pushes,
    pub served: Vec<ClientHandle>,
    /// The runs that added to the journal, once it is handed in.
    pub writing_runs: Vec<u16>,
    /// Runs that are not to be answered.
    pub withdrawn: Vec<usize>,
}

impl Batch {
    pub fn new(port: &Port, shards: usize) -> Box<Self> {
        let work = Work {
            common: RwLock::default(),
            parts: (0..shards).map(|_| Mutex::default()).collect(),
        };
        Box::new(Self {
            stage: Stage::Filling,
            number: 0,
            shared: port.new_batch(work),
            common: Box::default(),
            grouping: Grouping::new(1, shards),
            size: 1,
            new_grouping: None,
            parts: (0..shards).map(|_| None).collect(),
            section: Part::default(),
            local: Output::default(),
            touched: GroupSet::default(),
            reserved: GroupSet::default(),
            away_at: GroupSet::default(),
            plan: Plan::new(shards),
            op_count: 0,
            splits: Vec::new(),
            recorded_splits: 0,
            blockers: Vec::new(),
            functions_seen: None,
            changes_functions: false,
            is_sweep: false,
            is_closed: false,
            is_section_full: false,
            must_order: false,
            may_push: false,
            turn: None,
            pushes: Pushes::default(),
            served: Vec::new(),
            writing_runs: Vec::new(),
            withdrawn: Vec::new(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.common.runs.is_empty() && self.stops().is_empty()
    }

    #[inline]
    pub fn grouping(&self) -> Grouping {
        self.grouping
    }

    /// Only while it is empty.
    #[inline]
    pub fn set_grouping(&mut self, grouping: Grouping) {
        let size = (grouping.count() / GROUPS_PER_SIZE).clamp(1, MAX_SIZES);
        (self.grouping, self.size) = (grouping, if budget::is_spent() { 1 } else { size });
        self.plan.joins_steps = grouping.count() == 1;
    }

    /// Has it run whole in a section over every group of `grouping`, which it was not routed by.
    #[cold]
    pub fn outdate(&mut self, grouping: Grouping) {
        self.common.is_outdated = true;
        (self.grouping, self.reserved) = (grouping, grouping.all());
    }

    /// About what its buffers take while it is empty.
    pub fn capacity(&self) -> usize {
        let parts = self.parts.iter().flatten().map(|part| part.capacity()).sum::<usize>();
        parts + self.section.capacity() + self.local.capacity() + self.common.requests.capacity()
    }

    pub fn is_full(&self) -> bool {
        self.is_closed
            || self.is_section_full
            || self.op_count >= self.size * MAX_OPS
            || self.common.requests.loaded() >= self.size * MAX_BYTES
            || self.common.runs.len() >= MAX_RUNS
    }

    /// The groups of its section, if they are a few of many.
    #[inline]
    pub fn narrow_section(&self) -> GroupSet {
        let is_narrow =
            self.grouping.count() >= MANY_GROUPS && self.reserved.len() <= *NARROW_SECTION.end();
        if is_narrow { self.reserved } else { GroupSet::default() }
    }

    /// It takes no more connections.
    pub fn close(&mut self) {
        self.is_closed = true;
    }

    /// The batch's part for the group of `shard`, which it will now stop at.
    #[inline(always)]
    pub fn part(&mut self, shard: usize) -> &mut Part {
        let group = self.grouping.group_of(shard);
        self.touched.insert(group);
        Self::part_in(&mut self.parts[group])
    }

    #[inline(always)]
    fn part_in(place: &mut Option<Box<Part>>) -> &mut Part {
        match place {
            Some(part) => part,
            absent => Self::add_part(absent),
        }
    }

    #[cold]
    #[inline(never)]
    fn add_part(place: &mut Option<Box<Part>>) -> &mut Part {
        place.insert(Box::default())
    }

    /// Every group that the batch stops at.
    #[inline]
    pub fn stops(&self) -> GroupSet {
        let mut groups = self.reserved;
        if !self.common.is_outdated {
            groups.add_all(self.touched);
        }
        groups
    }

    /// Lends the parts to the mesh, and lists their stops.
    pub fn depart(&mut self, stops: &mut Vec<Stop>) {
        self.common.reserves_all = self.reserved == self.grouping.all();
        let (groups, reserved) = (self.stops(), self.reserved);
        stops.clear();
        stops.extend(groups.iter().map(|shard| Stop { shard, reserves: reserved.contains(shard) }));
        self.away_at = groups;
        self.exchange(Stage::Away);
    }

    /// Takes the parts back, once the batch has arrived at every stop.
    pub fn come_back(&mut self) {
        self.exchange(Stage::Done);
    }

    fn exchange(&mut self, stage: Stage) {
        let work = &self.shared.work;
        std::mem::swap(&mut self.common, &mut work.common.write().unwrap());
        for group in self.touched.iter() {
            std::mem::swap(&mut self.parts[group], &mut work.parts[group].lock().unwrap());
        }
        self.stage = stage;
    }

    /// Calls `run` for the section, and first for each part that has had to wait for it.
    #[inline]
    pub fn run_section(&mut self, mut run: impl FnMut(&mut Part, &Common)) {
        if self.common.is_outdated {
            let parts = self.touched.iter();
            parts.for_each(|group| run(Self::part_in(&mut self.parts[group]), &self.common));
        }
        self.section.pushes.cause.is_in_section = true;
        if self.common.runs.is_empty() {
            self.pass_on_fed_keys();
        }
        run(&mut self.section, &self.common);
    }

    /// Hands the section the fed keys that the parts have left for it to serve.
    fn pass_on_fed_keys(&mut self) {
        let effects = &mut self.section.effects;
        for part in self.parts.iter_mut().flatten().filter(|part| !part.fed_keys.is_empty()) {
            effects.ready.append(&mut part.fed_keys);
            effects.unsettled.set(true);
        }
    }

    pub fn for_each_part(&mut self, mut visit: impl FnMut(&mut Part)) {
        self.touched
            .iter()
            .for_each(|group| visit(self.parts[group].as_mut().expect("the part is back")));
        visit(&mut self.section);
    }

    pub fn clear(&mut self) {
        self.for_each_part(|part| {
            part.output.clear();
            part.ops.clear();
            part.ops.shrink_to(OPS_KEPT);
            (part.has_run, part.pace) = Default::default();
        });
        self.plan.clear(self.touched);
        self.local.clear();
        self.common.requests.clear();
        self.common.runs.clear();
        self.common.silent.clear();
        (self.common.has_listener, self.common.is_outdated) = Default::default();
        self.common.jobs.clear();
        self.common.declarations.clear();
        self.blockers.clear();
        self.splits.clear();
        self.withdrawn.clear();
        self.writing_runs.clear();
        (self.is_closed, self.is_section_full, self.must_order, self.may_push) = Default::default();
        (self.touched, self.reserved) = Default::default();
        (self.op_count, self.recorded_splits, self.is_sweep, self.new_grouping) =
            Default::default();
        (self.functions_seen, self.changes_functions) = Default::default();
        self.stage = Stage::Filling;
    }

    fn output_mut(&mut self, source: Source) -> &mut Output {
        match self.parts.get_mut(usize::from(source)) {
            Some(part) => &mut part.as_mut().expect("the part is back").output,
            None if source == self.plan.section() => &mut self.section.output,
            None => &mut self.local,
        }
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
