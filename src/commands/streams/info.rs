//! XINFO, which describes a stream, its groups and their consumers.

use super::{ids, limit_from, no_group, reply_each, reply_entry, subcommand_syntax};
use crate::engine::prelude::*;
use minium_types::value::stream::{Consumer, Group, Id, Log, Producers, Retention, Stream};

pub const COMMANDS: &[Command] = &[Command::container("xinfo", SUBCOMMANDS)
    .about("5.0.0", "Describes streams, groups and consumers.")];

const SUBCOMMANDS: &[Command] = &[
    Command::new("xinfo|stream", -3, "readonly @stream", stream)
        .keys(&[KeySpec::at(2, "RO access")])
        .usage("<key> [FULL [COUNT <count:int>]]")
        .about("5.0.0", "Describes a stream, and with FULL all that it holds."),
    Command::new("xinfo|groups", 3, "readonly @stream", groups)
        .keys(&[KeySpec::at(2, "RO access")])
        .usage("<key>")
        .about("5.0.0", "Describes each group of a stream, with its lag."),
    Command::new("xinfo|consumers", 4, "readonly @stream", consumers)
        .keys(&[KeySpec::at(2, "RO access")])
        .tips("nondeterministic_output")
        .usage("<key> <group>")
        .about("5.0.0", "Describes each consumer of a group."),
    Command::help("xinfo|help", "loading stale @stream", "5.0.0"),
];

/// How much of each list FULL shows, unless it is given a COUNT.
const DEFAULT_COUNT: usize = 10;

/// Writes the name of a map's next field, whose value the caller then writes.
fn field<'a>(reply: &'a mut Reply, name: &str) -> &'a mut Reply {
    reply.text(name);
    reply
}

fn named_stream<'a>(db: &'a Db<'_>, args: &Args<'_>) -> Result<&'a Stream, Error> {
    db.get::<Stream>(args.key(2))?.ok_or(Error::NO_SUCH_KEY)
}

fn consumers(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let group = named_stream(db, args)?.group(args[3]).ok_or_else(|| no_group(args))?;
    let since = |time| db.now().saturating_sub(time).max(0);
    reply_each(reply, group.consumers(), |reply, consumer| {
        reply.map(4);
        field(reply, "name").bulk(consumer.name());
        field(reply, "pending").count(consumer.pending().len());
        field(reply, "idle").integer(since(consumer.seen_time));
        field(reply, "inactive").integer(consumer.active_time.map_or(-1, since));
    });
    Ok(())
}

fn groups(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let stream = named_stream(db, args)?;
    reply_each(reply, stream.groups(), |reply, (name, group)| {
        reply.map(6);
        field(reply, "name").bulk(name);
        field(reply, "consumers").count(group.consumers().len());
        field(reply, "pending").count(group.pending().len());
        progress_fields(group, stream.log(), reply);
    });
    Ok(())
}

fn progress_fields(group: &Group, log: &Log, reply: &mut Reply) {
    let progress = group.progress;
    ids::reply(field(reply, "last-delivered-id"), progress.last_id);
    let entries_read = progress.entries_read.map(|read| read as i64);
    for (name, number) in [("entries-read", entries_read), ("lag", progress.lag(log))] {
        match number {
            Some(number) => field(reply, name).integer(number),
            None => field(reply, name).null(),
        }
    }
}

fn stream(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let stream = named_stream(db, args)?;
    let full_count = match args.from(3) {
        [] => None,
        [full] if full.is("full") => Some(DEFAULT_COUNT),
        [full, option, count] if full.is("full") && option.is("count") => match count.integer()? {
            ..0 => Some(DEFAULT_COUNT),
            count => Some(limit_from(count)),
        },
        _ => return Err(subcommand_syntax(args)),
    };

    let log = stream.log();
    reply.map(if full_count.is_some() { 15 } else { 16 });
    field(reply, "length").count(log.len());
    field(reply, "radix-tree-keys").count(log.node_count());
    // There is no radix tree. This is the least that one would need: a root, and a leaf per key.
    field(reply, "radix-tree-nodes").count(log.node_count() + 1);
    ids::reply(field(reply, "last-generated-id"), log.last_id);
    ids::reply(field(reply, "max-deleted-entry-id"), log.max_deleted_id);
    field(reply, "entries-added").integer(log.entries_added as i64);
    ids::reply(field(reply, "recorded-first-entry-id"), log.first_id());
    let unused = Producers::new(Retention::default_in(db.config()));
    producer_fields(stream.producers().unwrap_or(&unused), reply);
    if let Some(count) = full_count {
        reply_each(field(reply, "entries"), log.range(Id::ZERO, Id::MAX).take(count), reply_entry);
        reply_each(field(reply, "groups"), stream.groups(), |reply, (name, group)| {
            full_group(name, group, log, count, reply);
        });
    } else {
        field(reply, "groups").count(stream.groups().len());
        for (name, entry) in [("first-entry", log.first()), ("last-entry", log.last())] {
            match entry {
                Some(entry) => reply_entry(field(reply, name), entry),
                None => field(reply, name).null(),
            }
        }
    }
    Ok(())
}

fn producer_fields(producers: &Producers, reply: &mut Reply) {
    field(reply, "idmp-duration").integer(producers.retention().seconds.into());
    field(reply, "idmp-maxsize").integer(producers.retention().records.into());
    field(reply, "pids-tracked").count(producers.producer_count());
    field(reply, "iids-tracked").count(producers.record_count());
    field(reply, "iids-added").integer(producers.added as i64);
    field(reply, "iids-duplicates").integer(producers.duplicates as i64);
}

fn full_group(name: &[u8], group: &Group, log: &Log, count: usize, reply: &mut Reply) {
    reply.map(8);
    field(reply, "name").bulk(name);
    progress_fields(group, log, reply);
    field(reply, "pel-count").count(group.pending().len());
    field(reply, "nacked-count").count(group.released_count());
    let pending = group.pending().iter().take(count);
    reply_each(field(reply, "pending"), pending, |reply, (&id, delivery)| {
        reply.array(4);
        ids::reply(reply, id);
        reply.bulk(group.owner_of(delivery));
        reply.integer(delivery.time);
        reply.integer(delivery.count as i64);
    });
    reply_each(field(reply, "consumers"), group.consumers(), |reply, consumer| {
        full_consumer(consumer, group, count, reply);
    });
}

fn full_consumer(consumer: &Consumer, group: &Group, count: usize, reply: &mut Reply) {
    reply.map(5);
    field(reply, "name").bulk(consumer.name());
    field(reply, "seen-time").integer(consumer.seen_time);
    field(reply, "active-time").integer(consumer.active_time.unwrap_or(-1));
    field(reply, "pel-count").count(consumer.pending().len());
    let pending = group.pending_of(consumer, Id::ZERO).take(count);
    reply_each(field(reply, "pending"), pending, |reply, (&id, delivery)| {
        reply.array(3);
        ids::reply(reply, id);
        reply.integer(delivery.time);
        reply.integer(delivery.count as i64);
    });
}
