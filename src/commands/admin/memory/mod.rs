//! MEMORY: where the bytes go.

mod curve;
mod doctor;
mod figures;
mod keys;

pub use figures::Figures;

use crate::engine::Client;
use crate::engine::prelude::*;
use minium_base::heap;
use minium_base::memory::Account;
use minium_base::time_in_state::TimeInState;
use minium_keyspace::KeyspaceState;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const REPORT_TIPS: &str =
    "nondeterministic_output request_policy:all_shards response_policy:special";

pub const COMMANDS: &[Command] = &[Command::container(
    "memory",
    &[
        Command::new("memory|usage", -3, "readonly", usage)
            .keys(&[KeySpec::at(2, "RO")])
            .usage("<key> [SAMPLES <count:int>]")
            .about("4.0.0", "Counts the bytes that a key and its value take."),
        Command::on_server("memory|stats", 2, "", stats)
            .tips(REPORT_TIPS)
            .about("4.0.0", "Breaks the server's memory down by use."),
        Command::on_server("memory|doctor", 2, "", doctor)
            .tips(REPORT_TIPS)
            .about("4.0.0", "Looks for memory problems, and says what to do about them."),
        Command::on_server("memory|bigkeys", -2, "noscript", keys::biggest)
            .tips(REPORT_TIPS)
            .usage("[COUNT <count:int>] [SAMPLES <samples:int>]")
            .about("8.8.0", "Names the keys that take the most memory."),
        Command::on_server("memory|prefixes", -2, "noscript", keys::by_prefix)
            .tips(REPORT_TIPS)
            .usage("[DELIMITER <delimiter>] [DEPTH <depth:int>] [COUNT <count:int>] [SAMPLES <samples:int>]")
            .about("8.8.0", "Breaks a database's memory down by how its keys begin."),
        Command::on_server("memory|curve", 2, "", curve::curve)
            .tips(REPORT_TIPS)
            .about("8.8.0", "Estimates the hit ratio at a quarter to four times maxmemory."),
        Command::on_client("memory|malloc-stats", 2, "", malloc_stats)
            .tips(REPORT_TIPS)
            .about("4.0.0", "Gives the allocator's own statistics."),
        Command::on_client("memory|purge", 2, "", purge)
            .tips("request_policy:all_shards response_policy:all_succeeded")
            .about("4.0.0", "Starts compacting memory and returning it to the system."),
        Command::help("memory|help", "loading stale", "4.0.0"),
    ],
)
.about("4.0.0", "Reports on memory.")];

/// Under their names in INFO.
pub fn counts(keyspace: &KeyspaceState) -> [(&'static str, &AtomicU64); 4] {
    [
        ("evicted_keys", &keyspace.counts.evicted_keys),
        ("active_defrag_hits", &keyspace.defrag.moves),
        ("active_defrag_key_hits", &keyspace.defrag.keys_moved),
        ("active_defrag_key_misses", &keyspace.defrag.keys_left),
    ]
}

pub fn times_in_state(keyspace: &KeyspaceState) -> [(&'static str, &TimeInState); 2] {
    [
        ("eviction_exceeded", &keyspace.memory_limit.time_exceeded),
        ("active_defrag", &keyspace.defrag.time_compacting),
    ]
}

pub fn reset_counts(keyspace: &KeyspaceState) {
    keyspace.reclaimer.reset_count();
    counts(keyspace).iter().for_each(|(_, count)| count.store(0, Relaxed));
    times_in_state(keyspace).iter().for_each(|(_, time_in_state)| time_in_state.reset());
}

/// Values keep count of their memory, so SAMPLES is checked but not needed.
fn usage(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    for option in args.from(3).chunks(2) {
        if !matches!(option, [name, samples] if name.is("samples") && samples.integer()? >= 0) {
            return Err(Error::SYNTAX);
        }
    }
    match db.peek(args.key(2)) {
        Some(record) => reply.count(keys::usage(record)),
        None => reply.null(),
    }
    Ok(())
}

fn stats(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    _: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let figures = Figures::measure(db, client.host.server_state());
    let (backlog, for_replicas) = client.host.server_state().replication.state().memory();
    let scripting = &client.host.server_state().scripting;
    let journal = figures.accounts[Account::Journal];
    let (start, mut pairs) = (reply.mark(), 0);
    let mut name = |reply: &mut Reply, name: &str| {
        pairs += 1;
        reply.text(name);
    };
    for (title, count) in [
        ("peak.allocated", figures.peak),
        ("total.allocated", figures.used),
        ("startup.allocated", figures.at_start),
        ("replication.backlog", backlog),
        ("clients.slaves", for_replicas),
        ("aof.buffer", journal.saturating_sub(backlog + for_replicas)),
        ("lua.caches", scripting.cache.usage().cache_bytes),
        ("functions.caches", scripting.functions.usage().catalogue_bytes),
        ("clients.normal", figures.clients),
        ("cluster.links", 0),
        ("overhead.db.hashtable.lut", figures.index_bytes()),
        ("overhead.db.hashtable.rehashing", 0),
        ("overhead.total", figures.overhead()),
        ("db.dict.rehashing.count", 0),
        ("keys.count", figures.keys),
        (
            "keys.bytes-per-key",
            (figures.used - figures.at_start).checked_div(figures.keys).unwrap_or(0),
        ),
        ("dataset.bytes", figures.dataset()),
        ("allocator.allocated", figures.accounts.total()),
        ("allocator.active", figures.active()),
        ("allocator.resident", figures.resident_data),
    ] {
        name(reply, title);
        reply.count(count);
    }
    for account in Account::ALL {
        name(reply, &format!("account.{}", account.name()));
        reply.count(figures.accounts[account]);
    }
    for &(index, bytes) in &figures.indexes {
        name(reply, &format!("db.{index}"));
        reply.map(2);
        reply.text("overhead.hashtable.main");
        reply.count(bytes);
        // Deadlines have no index of their own.
        reply.text("overhead.hashtable.expires");
        reply.count(0);
    }
    name(reply, "dataset.percentage");
    reply.double(figures.dataset_percent());
    name(reply, "peak.percentage");
    reply.double(figures.peak_percent());
    let steps = [
        ("allocator-fragmentation", ".ratio"),
        ("allocator-rss", ".ratio"),
        ("rss-overhead", ".ratio"),
        ("fragmentation", ""),
    ];
    for ((title, suffix), (ratio, bytes)) in steps.into_iter().zip(figures.steps()) {
        name(reply, &format!("{title}{suffix}"));
        reply.double(ratio);
        name(reply, &format!("{title}.bytes"));
        reply.integer(bytes);
    }
    reply.insert_at(start, |reply| reply.map(pairs));
    Ok(())
}

fn doctor(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    _: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let server_state = client.host.server_state();
    let report = doctor::report(
        &Figures::measure(db, client.host.server_state()),
        server_state.connections(),
        client.config,
    );
    reply.verbatim(report.as_bytes());
    Ok(())
}

fn malloc_stats(_: &mut Client<'_>, _: &Args<'_>, reply: &mut Reply) -> Outcome {
    let report = heap::report().ok_or(Error::Fixed("ERR The allocator gave no report"))?;
    reply.verbatim(report.as_bytes());
    Ok(())
}

fn purge(client: &mut Client<'_>, _: &Args<'_>, reply: &mut Reply) -> Outcome {
    client.host.server_state().keyspace.defrag.is_purge_wanted.store(true, Relaxed);
    reply.ok();
    Ok(())
}
