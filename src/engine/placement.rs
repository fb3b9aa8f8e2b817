//! Where in a batch a command runs: in the part of the one shard that has its keys, or else in the
//! section, which holds several shards at once.

use super::args::Args;
use super::table::Command;
use minium_keyspace::ShardSet;

/// The shards that a command, or a whole transaction, needs.
pub struct Placement {
    shards: ShardSet,
    shard_count: usize,
}

pub enum Destination {
    Shard(usize),
    Section(ShardSet),
}

impl Placement {
    #[inline]
    pub fn new(shard_count: usize) -> Self {
        Self { shards: ShardSet::default(), shard_count }
    }

    /// Adds the shards of a command's keys.
    /// `visit` is given each key's position, hash and shard.
    #[inline]
    pub fn add_keys(
        &mut self,
        command: &Command,
        args: &Args<'_>,
        mut visit: impl FnMut(usize, u64, usize),
    ) {
        command.for_each_key(args, |position| {
            let key = args.key(position);
            let shard = key.shard(self.shard_count);
            self.shards.insert(shard);
            visit(position, key.hash, shard);
        });
    }

    #[inline]
    pub fn add_shards(&mut self, shards: ShardSet) {
        self.shards.add_all(shards);
    }

    #[inline]
    pub fn add_every_shard(&mut self) {
        self.shards = ShardSet::all(self.shard_count);
    }

    #[inline]
    pub fn shards(&self) -> ShardSet {
        self.shards
    }

    #[inline]
    fn has_choice(&self) -> bool {
        self.shard_count > 1
    }

    /// The lowest of its shards. Without any, it runs on `home`.
    #[inline]
    pub fn first_shard(&self, home: usize) -> usize {
        if self.has_choice() { self.shards.first().unwrap_or(home) } else { 0 }
    }

    /// `must_gather` is for one that follows another into the section, to keep their order.
    #[inline]
    pub fn destination(&self, home: usize, must_gather: bool) -> Destination {
        let first = self.first_shard(home);
        if must_gather || self.has_choice() && self.shards.has_other_than(first) {
            let mut shards = self.shards;
            shards.insert(first);
            Destination::Section(shards)
        } else {
            Destination::Shard(first)
        }
    }
}
