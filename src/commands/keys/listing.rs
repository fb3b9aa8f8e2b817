//! Finding keys without knowing their names.

use crate::commands::scan::{ScanOptions, Scanned, parse_cursor, write_page};
use crate::engine::prelude::*;
use minium_base::glob;
use minium_keyspace::{Record, Table};
use minium_types::value::type_name;

/// RANDOMKEY's tries before it walks the keys, in case nearly all have expired.
const RANDOM_TRIES: usize = 100;

pub const COMMANDS: &[Command] = &[
    Command::new("scan", -2, "readonly @keyspace", scan)
        .route(Route::ToShard(shard_of_cursor))
        .tips("nondeterministic_output request_policy:special response_policy:special")
        .usage("<cursor:int> [MATCH <pattern:pattern>] [COUNT <count:int>] [TYPE <type>]")
        .about("2.8.0", "Walks the keys, a few at a time."),
    Command::new("keys", 2, "readonly @keyspace @dangerous", keys)
        .route(Route::Everywhere)
        .tips("request_policy:all_shards nondeterministic_output_order")
        .usage("<pattern:pattern>")
        .about("1.0.0", "Lists all keys that match a pattern, at one go."),
    Command::new("randomkey", 1, "readonly @keyspace", randomkey)
        .route(Route::Everywhere)
        .tips("request_policy:all_shards response_policy:special nondeterministic_output")
        .about("1.0.0", "Picks a key at random."),
];

/// The first page sees every shard, so that it is the only one if there are few keys.
fn shard_of_cursor(words: &[&[u8]]) -> Option<usize> {
    parse_cursor(words[1]).ok().filter(|&cursor| cursor > 0).map(|cursor| (cursor >> 32) as usize)
}

/// A cursor is a shard's index, above 32 bits of position in that shard's table.
fn scan(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (cursor, options) =
        (parse_cursor(args[1])?, ScanOptions::parse(args.from(2), Scanned::Keys)?);
    write_page(reply, |reply| {
        let (mut position, mut seen, mut written) = (cursor as u32, 0, 0);
        let mut shard = (cursor >> 32) as usize;
        while let Some(held) = db.position_of_shard(shard) {
            let table = &db.shards()[held].tables[db.index()];
            if seen < options.count {
                position = table.scan(position, options.count - seen, |record| {
                    seen += 1;
                    let has_type =
                        options.type_name.is_none_or(|name| name.is(type_name(record.value())));
                    if options.admits(record.key()) && is_visible(db, record) && has_type {
                        reply.bulk(record.key());
                        written += 1;
                    }
                });
                if position != 0 {
                    break;
                }
            } else if !table.is_empty() {
                break;
            }
            shard += 1;
        }
        let is_over = shard >= db.config().shards;
        (if is_over { 0 } else { (shard as u64) << 32 | u64::from(position) }, written)
    });
    Ok(())
}

fn all_records<'a>(db: &'a Db<'_>) -> impl Iterator<Item = &'a Record> {
    db.tables().flat_map(|table| table.records().iter()).filter(|it| !db.is_hidden(it.key()))
}

fn is_visible(db: &Db<'_>, record: &Record) -> bool {
    !db.is_hidden(record.key()) && db.is_live(record)
}

fn keys(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let is_match = |record: &&Record| args[1] == b"*" || glob::matches(args[1], record.key());
    let found = all_records(db).filter(is_match).filter(|record| !record.has_expired(db.now()));
    let start = reply.mark();
    let count = found.inspect(|record| reply.bulk(record.key())).count();
    reply.insert_at(start, |reply| reply.array(count));
    Ok(())
}

fn random_record<'a>(db: &'a Db<'_>) -> Option<&'a Record> {
    let mut index = fastrand::choice(0..db.tables().map(Table::len).sum::<usize>())?;
    let table = db
        .tables()
        .find(|table| index.checked_sub(table.len()).map(|rest| index = rest).is_none())?;
    table.records().random().map(|place| table.records().at(place))
}

fn randomkey(db: &mut Db<'_>, _: &Args<'_>, reply: &mut Reply) -> Outcome {
    let picks = std::iter::from_fn(|| random_record(db)).take(RANDOM_TRIES);
    let pick = || picks.chain(all_records(db)).find(|record| is_visible(db, record));
    reply.bulk_or_null((db.visible_len() > 0).then(pick).flatten().map(Record::key));
    Ok(())
}
