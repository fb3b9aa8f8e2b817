//! Whole databases.

use crate::engine::Caller;
use crate::engine::prelude::*;
use crate::persistence::saving;
use minium_base::config::Config;
use minium_keyspace::Table;

const FLUSH_TIPS: &str = "request_policy:all_shards response_policy:all_succeeded";
const NO_SUCH_DATABASE: Error = Error::Fixed("ERR DB index is out of range");

pub const COMMANDS: &[Command] = &[
    Command::new("dbsize", 1, "readonly fast @keyspace", dbsize)
        .route(Route::Everywhere)
        .tips("request_policy:all_shards response_policy:agg_sum")
        .about("1.0.0", "Counts the keys of the current database."),
    Command::new("flushdb", -1, "write @keyspace @dangerous", flushdb)
        .route(Route::Everywhere)
        .tips(FLUSH_TIPS)
        .usage("[ASYNC | SYNC]")
        .about("1.0.0", "Empties the current database."),
    Command::on_host("flushall", -1, "write @keyspace @dangerous", flushall)
        .route(Route::Everywhere)
        .tips(FLUSH_TIPS)
        .usage("[ASYNC | SYNC]")
        .about("1.0.0", "Empties every database."),
    Command::new("swapdb", 3, "write fast @keyspace @dangerous", swapdb)
        .route(Route::Everywhere)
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

/// A cluster has one database.
pub fn refuse_in_cluster(what: &str, config: &Config) -> Outcome {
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

/// Whether a flush frees its memory on another thread.
fn is_lazy(args: &Args<'_>, config: &Config) -> Result<bool, Error> {
    flush_mode(args.from(1)).ok_or(Error::SYNTAX)?;
    Ok(args.from(1).first().map_or(config.lazyfree_lazy_user_flush, |mode| mode.is("async")))
}

fn dbsize(db: &mut Db<'_>, _: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.count(db.tables().map(Table::len).sum());
    Ok(())
}

fn flushdb(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    db.flush_freeing(is_lazy(args, db.config())?);
    reply.ok();
    Ok(())
}

fn flushall(
    caller: &mut Caller<'_>,
    db: &mut Db<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let is_lazy = is_lazy(args, db.config())?;
    (0..db.config().databases).for_each(|index| db.other(index).flush_freeing(is_lazy));
    saving::forget_flushed(
        caller.host(),
        &mut db.all_shards().expect("it is routed to every shard"),
    );
    reply.ok();
    Ok(())
}

fn swapdb(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    refuse_in_cluster("SWAPDB", db.config())?;
    small_integer(args[1]).map_err(|_| Error::Fixed("ERR invalid first DB index"))?;
    small_integer(args[2]).map_err(|_| Error::Fixed("ERR invalid second DB index"))?;
    db.swap(database_index(args[1], db.config())?, database_index(args[2], db.config())?);
    reply.ok();
    Ok(())
}
