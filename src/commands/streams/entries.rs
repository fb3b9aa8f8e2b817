//! Counting entries, and reading them by ID.

use super::{ids, reply_each, reply_entry};
use crate::engine::prelude::*;
use minium_types::value::stream::Stream;

pub const COMMANDS: &[Command] = &[
    Command::new("xlen", 2, "readonly fast @stream", xlen)
        .keys(&[KeySpec::at(1, "RO")])
        .usage("<key>")
        .about("5.0.0", "Counts a stream's entries."),
    Command::new("xrange", -4, "readonly @stream", |db, args, reply| {
        xrange(db, args, reply, false)
    })
    .keys(&[KeySpec::at(1, "RO access")])
    .usage("<key> <start> <end> [COUNT <count:int>]")
    .about("5.0.0", "Lists the entries between two IDs, oldest first."),
    Command::new("xrevrange", -4, "readonly @stream", |db, args, reply| {
        xrange(db, args, reply, true)
    })
    .keys(&[KeySpec::at(1, "RO access")])
    .usage("<key> <end> <start> [COUNT <count:int>]")
    .about("5.0.0", "Lists the entries between two IDs, newest first."),
];

fn xlen(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.count(db.get::<Stream>(args.key(1))?.map_or(0, |stream| stream.log().len()));
    Ok(())
}

fn xrange(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply, is_reversed: bool) -> Outcome {
    let (start, end) = if is_reversed { (args[3], args[2]) } else { (args[2], args[3]) };
    let (least, most) = (ids::interval_start(start)?, ids::interval_end(end)?);
    let mut count = usize::MAX;
    for option in args.from(4).chunks(2) {
        match option {
            [name, value] if name.is("count") => count = value.integer()?.max(0) as usize,
            _ => return Err(Error::SYNTAX),
        }
    }
    match db.get::<Stream>(args.key(1))?.map(Stream::log) {
        None => reply.array(0),
        Some(_) if count == 0 => reply.null_array(),
        Some(log) if is_reversed => {
            reply_each(reply, log.range_back(least, most).take(count), reply_entry);
        }
        Some(log) => {
            reply_each(reply, log.range(least, most).take(count), reply_entry);
        }
    }
    Ok(())
}
