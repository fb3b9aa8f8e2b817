//! What a batch does on a group of shards besides running commands.

use crate::engine::{Caller, StreamChunk, Task};
use crate::pubsub::Scope;
use minium_base::latency_monitor;
use minium_cluster::wire::Publication;
use minium_keyspace::waiters::Waiter;
use minium_keyspace::watch::Watch;
use minium_keyspace::{Db, eviction};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Once a sweep has taken this long, it leaves its group's other shards to the next.
const SWEEP_SLICE: Duration = Duration::from_micros(150);

/// Work that has no reply. It comes before the operations of its part.
pub enum ShardTask {
    /// A slice of active expiry, and of any snapshot or long read.
    Sweep,
    /// A slice of eviction.
    Evict,
    /// A slice of compaction.
    Defrag,
    /// Take a waiter that has timed out or left off its keys.
    ForgetWaiter(Arc<Waiter>),
    ForgetWatch(Arc<Watch>),
    /// Only in a section that holds every shard.
    Task(Task),
    /// One shard's share of what the primary sent, or else the section's.
    Apply(Arc<dyn StreamChunk>, Option<usize>),
    Publish(Vec<Publication>),
}

impl ShardTask {
    #[inline(never)]
    pub(super) fn run(self, db: &mut Db<'_>, caller: &mut Caller<'_>) {
        match self {
            Self::Sweep => latency_monitor::watch("expire-cycle", || sweep(db)),
            Self::Evict => eviction::run_task(&caller.host().server_state().keyspace, db),
            Self::Defrag => latency_monitor::watch("active-defrag-cycle", || db.defragment()),
            Self::ForgetWaiter(waiter) => db.forget_waiter(&waiter),
            Self::ForgetWatch(watch) => db.forget_watch(&watch),
            Self::Task(task) => {
                task(caller.host(), &mut db.all_shards().expect("a task is given every shard"))
            }
            Self::Apply(chunk, Some(shard)) => db.on_shard(shard, |db| chunk.apply(caller, db)),
            Self::Apply(chunk, None) => chunk.apply(caller, db),
            Self::Publish(publications) => {
                let channels = caller.host().subscriptions().channels();
                for Publication { is_sharded, channel, message } in publications {
                    let scope = if is_sharded { Scope::Sharded } else { Scope::Channel };
                    channels.publish(scope, &channel, &message, caller.pushes);
                }
            }
        }
    }
}

/// Sweeps the shards that are due. It starts at random, so that a busy one cannot starve the rest.
fn sweep(db: &mut Db<'_>) {
    let (start, count) = (Instant::now(), db.shards().len());
    let first = fastrand::usize(..count);
    for position in (first..count).chain(0..first) {
        let shard = &db.shards()[position];
        if shard.next_sweep() <= db.now() {
            db.on_shard(shard.index, |db| db.sweep());
            if start.elapsed() > SWEEP_SLICE {
                return;
            }
        }
    }
}
