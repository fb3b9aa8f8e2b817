//! Has each write that may feed a blocked client hold every shard that serving the client takes,
//! and each that a module may hear of hold them all.

use super::merge::Source;
use super::{Batch, Common, Op, ShardTask};
use crate::engine::table::flags::{COMMAND_FLAGS, KEY_FLAGS};
use crate::engine::table::{Command, Route, Run};
use crate::engine::transaction::Job;
use hashbrown::HashMap;
use minium_keyspace::wait_graph::{Declaration, Edge, Lookup, WaitGraph};
use minium_keyspace::{Class, Key, ShardSet};
use smallvec::SmallVec;
use std::sync::{Arc, Weak};

/// By client id, the position from which a connection's commands must run in the section.
type Cuts = HashMap<u64, u32>;

#[inline(always)]
fn may_write(command: &Command) -> bool {
    command.flags & const { COMMAND_FLAGS.parse("write") } != 0
        || matches!(command.run, Run::Script(_) | Run::Prepared(_) | Run::Loaded(_))
}

/// Rules out most operations without reading their words.
#[inline(always)]
fn may_feed(op: &Op, lookup: &Lookup<'_>) -> bool {
    may_write(op.command)
        && (!matches!(op.command.route, Route::FirstKey) || lookup.may_be_awaited(op.hash))
}

fn shards_to_serve(op: &Op, common: &Common, lookup: &mut Lookup<'_>) -> ShardSet {
    if op.is_piece() {
        return lookup.shards_to_serve(op.hash);
    }
    let mut shards = ShardSet::default();
    let mut add = |command: &'static Command, words: &[&[u8]]| {
        if may_write(command) {
            command.for_each_key(words, |position| {
                shards.add_all(lookup.shards_to_serve(Key::new(words[position]).hash))
            });
        }
    };
    if !matches!(op.command.run, Run::Prepared(_)) {
        add(op.command, common.requests.words(op.first_word as usize..op.end_word as usize));
    } else if let Job::Exec(transaction, _) = common.job_of(op) {
        transaction.for_each(add);
    }
    shards
}

impl Batch {
    /// Declares the commands that may block on several shards, or feed another key when served.
    /// `latest` is the core's last declaration, which a queue's workers can usually share.
    #[inline]
    pub fn declare_waits(&mut self, graph: &Arc<WaitGraph>, latest: &mut Weak<Declaration>) {
        if !self.blockers.is_empty() {
            self.declare_blockers(graph, latest);
        }
    }

    #[inline(never)]
    fn declare_blockers(&mut self, graph: &Arc<WaitGraph>, latest: &mut Weak<Declaration>) {
        let Common { requests, declarations, .. } = &mut *self.common;
        for (command, range) in self.blockers.drain(..) {
            let (words, mut keys) = (requests.words(range.clone()), SmallVec::new());
            let mut edge = Edge { shards: ShardSet::default(), destination: None };
            // A destination has a key spec of its own.
            let may_move = command.keys.len() > 1;
            command.for_each_key(words, |position| {
                let key = Key::new(words[position]);
                edge.shards.insert(key.shard(self.parts.len()));
                if may_move
                    && command.key_flags(words, position) & const { KEY_FLAGS.parse("insert") } != 0
                {
                    edge.destination = Some(key.hash);
                } else {
                    keys.push(key.hash);
                }
            });
            if edge.shards.len() > 1 || edge.destination.is_some() {
                let same = latest.upgrade().filter(|latest| latest.covers(&keys, edge));
                let declaration = same.unwrap_or_else(|| {
                    let new = Arc::new(graph.declare(keys, edge));
                    *latest = Arc::downgrade(&new);
                    new
                });
                declarations.push((range.start as u32, declaration));
            }
        }
        declarations.last().inspect(|(_, latest)| graph.publish(latest));
    }

    /// Reserves what the batch's writes need, and moves to the section those that need more than
    /// their part's group.
    #[inline(never)]
    pub fn reserve_for_waiters(&mut self, mut lookup: Lookup<'_>) {
        let (common, grouping, mut cuts) = (&*self.common, self.grouping, Cuts::new());
        for op in &self.section.ops {
            if may_feed(op, &lookup) {
                self.reserved.add_all(grouping.groups_of(shards_to_serve(op, common, &mut lookup)));
            }
        }
        for group in self.touched.iter() {
            let part = self.parts[group].as_ref().expect("it was touched");
            if part.shard_tasks.iter().any(|shard_task| matches!(shard_task, ShardTask::Apply(..)))
            {
                self.reserved = grouping.all();
            }
            for op in &part.ops {
                if !may_feed(op, &lookup) {
                    continue;
                }
                let needed = grouping.groups_of(shards_to_serve(op, common, &mut lookup));
                if needed.has_other_than(group) {
                    self.reserved.add_all(needed);
                    let (client, start) = (common.client_of(op), self.start_of(op));
                    cuts.entry(client).and_modify(|cut| *cut = start.min(*cut)).or_insert(start);
                }
            }
        }
        drop(lookup);
        if !cuts.is_empty() {
            self.move_to_section(&cuts);
        }
    }

    /// Moves to a section over every group the commands whose events a module may have subscribed to.
    #[inline(never)]
    pub fn reserve_for_subscribers(&mut self) {
        let hears_reads = minium_modules::subscribed() & Class::Miss.module_flag() != 0;
        let (is_heard, mut cuts) = (|op: &&Op| hears_reads || may_write(op.command), Cuts::new());
        let mut needs_all = self.section.ops.iter().any(|op| is_heard(&op));
        for group in self.touched.iter() {
            let part = self.parts[group].as_ref().expect("it was touched");
            for op in part.ops.iter().filter(is_heard) {
                let (client, start) = (self.common.client_of(op), self.start_of(op));
                cuts.entry(client).and_modify(|cut| *cut = start.min(*cut)).or_insert(start);
            }
        }
        if !cuts.is_empty() {
            self.move_to_section(&cuts);
            needs_all = true;
        }
        if needs_all {
            self.reserved = self.grouping.all();
        }
    }

    /// The position of an operation's command. A split command moves whole, to stay atomic.
    fn start_of(&self, op: &Op) -> u32 {
        if !op.is_piece() {
            return op.first_word;
        }
        let index = self.splits.partition_point(|split| split.words.end <= op.first_word as usize);
        self.splits[index].words.start as u32
    }

    /// Leaves the batch as if the router had begun to gather each connection at its cut.
    fn move_to_section(&mut self, cuts: &Cuts) {
        let is_cut = |client, position| cuts.get(&client).is_some_and(|&cut| position >= cut);
        let section = self.plan.section();
        // Each operation of the new section, with where it was.
        let old = self.section.ops.drain(..).enumerate();
        let mut gathered = Vec::from_iter(old.map(|(index, op)| (op, section, index)));
        // For each source, where its operations are now.
        let mut places: Vec<Vec<(Source, usize)>> = vec![Vec::new(); usize::from(section) + 1];
        places[usize::from(section)].resize(gathered.len(), (section, 0));
        for group in self.touched.iter() {
            let part = self.parts[group].as_mut().expect("it was touched");
            let (places, mut kept) = (&mut places[group], 0);
            part.ops.retain(|op| {
                let stays = !is_cut(self.common.client_of(op), op.first_word);
                if !stays {
                    gathered.push((*op, group as Source, places.len()));
                    self.reserved.insert(group);
                    self.section.has_prefetchers |= op.command.prefetcher.is_some();
                }
                places.push((group as Source, kept));
                kept += usize::from(stays);
                stays
            });
        }
        gathered.sort_by_key(|(op, ..)| op.first_word);
        for (op, source, index) in gathered {
            places[usize::from(source)][index] = (section, self.section.ops.len());
            self.section.ops.push(op);
        }
        self.plan.redirect(&places);
        // What monitors are shown was written as it was routed.
        for push in &mut self.section.pushes.list {
            push.cause.is_in_section |= is_cut(push.cause.client, push.cause.position);
        }
    }
}
