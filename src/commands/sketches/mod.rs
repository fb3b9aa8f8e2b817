//! The commands of the sketches beside the Bloom filter, with the replies of the RedisBloom module.
//!
//! As there, none of them sends a notification.

mod count_min;
mod cuckoo;
mod t_digest;
mod top_k;

use super::Module;
use crate::engine::prelude::*;
use minium_sketches as sketches;

pub const CUCKOO: Module =
    Module { group: "cf", commands: &[cuckoo::COMMANDS], types: &[&sketches::cuckoo::TYPE] };
pub const COUNT_MIN: Module =
    Module { group: "cms", commands: &[count_min::COMMANDS], types: &[&sketches::count_min::TYPE] };
pub const TOP_K: Module =
    Module { group: "topk", commands: &[top_k::COMMANDS], types: &[&sketches::top_k::TYPE] };
pub const T_DIGEST: Module = Module {
    group: "tdigest",
    commands: &[t_digest::COMMANDS],
    types: &[&sketches::t_digest::TYPE],
};

const WRITTEN: &[KeySpec] = &[KeySpec::at(1, "RW access update")];
const READ: &[KeySpec] = &[KeySpec::at(1, "RO access")];
const MERGED: &[KeySpec] = &[KeySpec::at(1, "RW access update"), KeySpec::counted(2, "RO access")];

/// A table may be as large as a string, so that a sketch asks no more of memory than SETBIT can.
fn byte_limit(db: &Db<'_>) -> usize {
    db.config().proto_max_bulk_len
}

fn changed_ok(db: &mut Db<'_>, key: Key<'_>, reply: &mut Reply) -> Outcome {
    db.changed(key, Event::UNANNOUNCED);
    reply.ok();
    Ok(())
}

fn write_facts(reply: &mut Reply, facts: &[(&str, u64)]) {
    for &(label, number) in facts {
        reply.simple(label);
        reply.integer(number as i64);
    }
}
