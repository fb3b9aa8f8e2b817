//! Turns a command into operations, and puts each in the part of its shard's group or in the section.

use super::Router;
use crate::batch::merge::{Action, Source};
use crate::batch::timing::Split;
use crate::batch::{Batch, CallMode, NARROW_SECTION, NO_COMMAND, Op, nothing};
use crate::engine::placement::Placement;
use crate::engine::table::{Combine, Command, DataHandler};
use crate::engine::{Args, Error, Host};
use arrayvec::ArrayVec;
use minium_keyspace::{GroupSet, Key};
use std::ops::Range;

/// How many keys after its first a command or a transaction has prefetched.
const MAX_KEYS_WARMED: usize = 8;

/// The shards that an operation needs, and the keys to prefetch for it.
pub struct Footprint {
    pub placement: Placement,
    /// With one group, nothing need be asked about a command to place it.
    has_choice: bool,
    /// The shard of the key that the operation itself prefetches.
    first: Option<usize>,
    others: ArrayVec<(u64, usize), MAX_KEYS_WARMED>,
}

impl Footprint {
    /// `is_own` if these are the operation's own words.
    #[inline]
    pub fn add(&mut self, host: &dyn Host, command: &Command, args: &Args<'_>, is_own: bool) {
        if self.has_choice && command.holds_every_shard(host, args) {
            self.placement.add_every_shard();
        }
        self.placement.add_keys(command, args, |position, hash, shard| {
            if position == 1 && is_own {
                self.first = Some(shard)
            } else {
                _ = self.others.try_push((hash, shard))
            }
        });
    }
}

impl Router<'_, '_> {
    #[inline]
    pub(super) fn new_footprint(&self) -> Footprint {
        let (placement, has_choice) =
            (Placement::new(self.shards), self.batch.grouping.count() > 1);
        Footprint { placement, has_choice, first: None, others: ArrayVec::new() }
    }

    pub(super) fn route_by_keys(&mut self, op: Op) {
        let mut footprint = self.new_footprint();
        let words = self.words(&(op.first_word as usize..op.end_word as usize));
        footprint.add(self.client.host, op.command, &Args::hashed(words, op.hash), true);
        self.send(op, &footprint);
    }

    pub(super) fn send(&mut self, mut op: Op, footprint: &Footprint) {
        let Footprint { placement, has_choice, first, others } = footprint;
        let shard = first.unwrap_or_else(|| placement.first_shard(self.home));
        op.shard = shard as u8;
        let (grouping, mut groups) = (self.batch.grouping, GroupSet::default());
        if *has_choice {
            groups = grouping.groups_of(placement.shards());
        }
        let is_gathered = self.is_gathering || groups.has_other_than(grouping.group_of(shard));
        // An operation that does nothing still has its key prefetched.
        for &(hash, shard) in others {
            let name = op.first_word as usize..op.first_word as usize + 1;
            let warm = Op {
                call_mode: CallMode::Plain,
                ..self.op(&NO_COMMAND, nothing, name, hash, shard)
            };
            if is_gathered {
                self.batch.section.ops.push(warm)
            } else {
                self.push(shard, warm, None)
            }
        }
        if is_gathered {
            groups.insert(grouping.group_of(shard));
            self.gather(op, groups)
        } else {
            self.push(shard, op, Some(Action::Copy))
        }
    }

    pub(super) fn split(
        &mut self,
        command: &'static Command,
        range: Range<usize>,
        step: usize,
        each: DataHandler,
        combine: Combine,
    ) {
        let keys = range.len() - 1;
        if !keys.is_multiple_of(step) {
            return self.fail(command, range, &Error::Arity);
        }
        self.note_split(command, range.clone(), keys / step);
        let action = match combine {
            Combine::Array => {
                self.reply_now(|reply| reply.array(keys));
                Some(Action::Copy)
            }
            Combine::Count => Some(Action::Count),
            Combine::Ok => None,
        };
        // Each piece is given the word before its key too, so that its key is the second word.
        let mut before = range.start;
        while before + 1 < range.end {
            let words = before..before + 1 + step;
            let key = Key::new(self.words(&words)[1]);
            let (hash, shard) = (key.hash, key.shard(self.shards));
            self.push(shard, self.op(command, each, words, hash, shard), action);
            before += step;
        }
        match combine {
            Combine::Array => {}
            Combine::Count if command.is_read_only() => self.batch.plan.end_split(Action::Total),
            Combine::Count => self.batch.plan.end_split(Action::TotalWritten),
            Combine::Ok => self.batch.plan.end_split(Action::Ok),
        }
    }

    #[inline(always)]
    fn note_split(&mut self, command: &'static Command, words: Range<usize>, keys: usize) {
        let Batch { splits, common, local, plan, .. } = self.batch;
        let (run, next_local, next_step) = (common.runs.len(), local.ends.len(), plan.step_count());
        splits.push(Split { command, words, keys, run, next_local, next_step });
    }

    pub(super) fn sum_over_shards(
        &mut self,
        command: &'static Command,
        range: Range<usize>,
        each: DataHandler,
    ) {
        self.note_split(command, range.clone(), self.shards);
        for shard in 0..self.shards {
            let op = self.op(command, each, range.clone(), 0, shard);
            self.push(shard, Op { call_mode: CallMode::OnShard, ..op }, Some(Action::Sum));
        }
        self.batch.plan.end_split(Action::Total);
    }

    #[inline(always)]
    pub(super) fn op(
        &self,
        command: &'static Command,
        handler: DataHandler,
        words: Range<usize>,
        hash: u64,
        shard: usize,
    ) -> Op {
        Op {
            handler,
            command,
            hash,
            first_word: words.start as u32,
            end_word: words.end as u32,
            db: self.client.session.db as u16,
            run: self.batch.common.runs.len() as u16,
            shard: shard as u8,
            resp3: self.client.session.resp3,
            call_mode: self.call_mode,
        }
    }

    pub(super) fn whole(
        &self,
        command: &'static Command,
        handler: DataHandler,
        range: Range<usize>,
    ) -> Op {
        let hash = self.words(&range).get(1).map_or(0, |word| Key::new(word).hash);
        self.op(command, handler, range, hash, self.home)
    }

    /// `action` is what to do with the operation's reply, if it makes one.
    #[inline(always)]
    pub(super) fn push(&mut self, shard: usize, op: Op, action: Option<Action>) {
        self.batch.op_count += 1;
        let group = self.batch.grouping.group_of(shard);
        let part = Batch::part_in(&mut self.batch.parts[group]);
        let index = part.ops.len();
        if index == 0 {
            self.batch.touched.insert(group);
        }
        part.has_prefetchers |= op.command.prefetcher.is_some();
        part.ops.push(op);
        if let Some(action) = action {
            self.batch.plan.push(action, group as Source, index);
        }
    }

    pub(super) fn gather(&mut self, op: Op, groups: GroupSet) {
        let Batch { section, reserved, plan, op_count, .. } = self.batch;
        plan.push(Action::Copy, plan.section(), section.ops.len());
        section.has_prefetchers |= op.command.prefetcher.is_some();
        section.ops.push(op);
        reserved.add_all(groups);
        *op_count += 1;
        self.batch.is_section_full = NARROW_SECTION.contains(&self.batch.narrow_section().len());
        self.is_gathering = true;
    }
}
