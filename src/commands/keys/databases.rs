//! Whole databases.

use crate::engine::Caller;
use crate::engine::prelude::*;
use crate::persistence::saving;
use minium_base::config::Config;
use minium_keyspace::Table;
use minium_keyspace::waiters::Wait;
use minium_modules::Event as ModuleEvent;
use std::ops::Range;

const FLUSH_TIPS: &str = "request_policy:all_shards response_policy:all_succeeded";
/// A flush with SYNC frees up to this many allocations on the spot: a tenth of a millisecond's work.
const MAX_FREED_IN_PLACE: usize = 2000;
const NO_SUCH_DATABASE: Error = Error::Fixed("ERR DB index is out of range");

pub const COMMANDS: &[Command] = &[
    Command::new("dbsize", 1, "readonly fast @keyspace", dbsize)
        .route(Route::Summed(count_keys))
        .tips("request_policy:all_shards response_policy:agg_sum")
        .about("1.0.0", "Counts the keys of the current database."),
    Command::on_host("flushdb", -1, "write @keyspace @dangerous", flushdb)
        .route(Route::Everywhere)
        .on_wait(|host, waiter| host.end_wait_once_freed(waiter))
        .on_timeout(|_, _, reply| reply.ok())
        .tips(FLUSH_TIPS)
        .usage("[ASYNC | SYNC]")
        .about("1.0.0", "Empties the current database."),
    Command::on_host("flushall", -1, "write @keyspace @dangerous", flushall)
        .route(Route::Everywhere)
        .with(&[Property::UsesEveryDatabase])
        .on_wait(|host, waiter| host.end_wait_once_freed(waiter))
        .on_timeout(|_, _, reply| reply.ok())
        .tips(FLUSH_TIPS)
        .usage("[ASYNC | SYNC]")
        .about("1.0.0", "Empties every database."),
    Command::on_host("swapdb", 3, "write fast @keyspace @dangerous", swapdb)
        .route(Route::Everywhere)
        .named_databases(|_| vec![1, 2])
        .usage("<index1:int> <index2:int>")
        .about("4.0.0", "Exchanges the contents of two databases."),
];

fn small_integer(word: &[u8]) -> Result<i64, Error> {
    word.integer_in(i32::MIN.into()..=i32::MAX.into())
}

pub fn database_index(word: &[u8], config: &Config) -> Result<usize, Error> {
    usize::try_from(small_integer(word)?)
        .ok()
        .filter(|&index| index < config.databases)
        .ok_or(NO_SUCH_DATABASE)
}

/// A cluster has one database, unless `cluster-databases` gives it more.
pub fn refuse_if_one_database(what: &str, config: &Config) -> Outcome {
    if config.databases == 1 { refuse_in_cluster(what, config) } else { Ok(()) }
}

fn refuse_in_cluster(what: &str, config: &Config) -> Outcome {
    if config.cluster_enabled {
        Err(format!("ERR {what} is not allowed in cluster mode").into())
    } else {
        Ok(())
    }
}

/// Whether `words` are SYNC, ASYNC or nothing.
pub fn flush_mode(words: &[&[u8]]) -> Option<()> {
    (words.len() <= 1 && words.iter().all(|word| word.is("sync") || word.is("async"))).then_some(())
}

fn dbsize(db: &mut Db<'_>, _: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.count(db.visible_len());
    Ok(())
}

fn count_keys(db: &mut Db<'_>, _: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.raw(&db.visible_len().to_ne_bytes());
    Ok(())
}

/// Empties some databases, and says whether the reply must wait for their memory to be freed.
///
/// With SYNC too, that is left to another thread, so that only this client waits. A script or a
/// transaction cannot wait, and nobody waits for what a primary or a file has sent.
fn flush(
    caller: &mut Caller<'_>,
    db: &mut Db<'_>,
    args: &Args<'_>,
    (name, indexes): (&[u8], Range<usize>),
) -> Result<bool, Error> {
    flush_mode(args.from(1)).ok_or(Error::SYNTAX)?;
    let by_default = !db.config().lazyfree_lazy_user_flush;
    let is_sync = args.from(1).first().map_or(by_default, |mode| mode.is("sync"));
    let is_small = || {
        let mut tables = db.shards().iter().flat_map(|shard| &shard.tables[indexes.clone()]);
        let spend = |left: usize, table: &Table| left.checked_sub(table.allocations_up_to(left));
        tables.try_fold(MAX_FREED_IN_PLACE, spend).is_some()
    };
    let is_in_place = is_sync && (db.effects.is_nested && !caller.is_replaying() || is_small());
    let flushed = (indexes.len() < db.config().databases).then_some(indexes.start);
    caller.tell_modules(db, &ModuleEvent::Flush { db: flushed, is_sync, has_ended: false });
    let changes = db.effects.tally.changes;
    db.flush_databases(indexes, !is_in_place);
    // A writable replica may have keys though its primary has none.
    if db.effects.tally.changes == changes && db.effects.journal.is_on() {
        db.record(&[name], args.from(1));
    }
    caller.tell_modules(db, &ModuleEvent::Flush { db: flushed, is_sync, has_ended: true });
    Ok(is_sync && !is_in_place && !caller.is_replaying())
}

fn end_flush(must_wait: bool, reply: &mut Reply) -> Outcome {
    if must_wait {
        return Err(Wait::without_keys(None).into());
    }
    reply.ok();
    Ok(())
}

fn flushdb(
    caller: &mut Caller<'_>,
    db: &mut Db<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let index = db.index();
    end_flush(flush(caller, db, args, (b"FLUSHDB", index..index + 1))?, reply)
}

fn flushall(
    caller: &mut Caller<'_>,
    db: &mut Db<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let must_wait = flush(caller, db, args, (b"FLUSHALL", 0..db.config().databases))?;
    saving::forget_flushed(
        caller.host(),
        &mut db.all_shards().expect("it is routed to every shard"),
    );
    end_flush(must_wait, reply)
}

fn swapdb(caller: &mut Caller<'_>, db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    refuse_in_cluster("SWAPDB", db.config())?;
    small_integer(args[1]).map_err(|_| Error::Fixed("ERR invalid first DB index"))?;
    small_integer(args[2]).map_err(|_| Error::Fixed("ERR invalid second DB index"))?;
    let (first, second) =
        (database_index(args[1], db.config())?, database_index(args[2], db.config())?);
    db.swap(first, second);
    caller.tell_modules(db, &ModuleEvent::Swap(first, second));
    reply.ok();
    Ok(())
}
