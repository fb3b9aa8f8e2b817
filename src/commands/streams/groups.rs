//! XGROUP, which manages consumer groups and their consumers.

use super::{CREATE_CONSUMER, ids, no_group, subcommand_syntax};
use crate::engine::prelude::*;
use minium_types::value::stream::{Group, Id, Log, Progress, Stream};

pub const COMMANDS: &[Command] =
    &[Command::container("xgroup", SUBCOMMANDS)
        .about("5.0.0", "Manages a stream's consumer groups.")];

const SUBCOMMANDS: &[Command] = &[
    Command::new("xgroup|create", -5, "write denyoom @stream", create)
        .keys(&[KeySpec::at(2, "RW insert")])
        .usage("<key> <group> (<id> | $) [MKSTREAM] [ENTRIESREAD <entries-read:int>]")
        .about("5.0.0", "Starts a group, which will read what follows an ID."),
    Command::new("xgroup|setid", -5, "write @stream", set_id)
        .keys(&[KeySpec::at(2, "RW update")])
        .usage("<key> <group> (<id> | $) [ENTRIESREAD <entries-read:int>]")
        .about("5.0.0", "Moves a group to another place in its stream."),
    Command::new("xgroup|destroy", 4, "write @stream", destroy)
        .keys(&[KeySpec::at(2, "RW delete")])
        .usage("<key> <group>")
        .about("5.0.0", "Removes a group, with its consumers and pending entries."),
    Command::new("xgroup|createconsumer", 5, "write denyoom @stream", create_consumer)
        .keys(&[KeySpec::at(2, "RW insert")])
        .usage("<key> <group> <consumer>")
        .about("6.2.0", "Adds a consumer to a group."),
    Command::new("xgroup|delconsumer", 5, "write @stream", delete_consumer)
        .keys(&[KeySpec::at(2, "RW delete")])
        .usage("<key> <group> <consumer>")
        .about("5.0.0", "Removes a consumer, with its pending entries."),
    Command::help("xgroup|help", "loading stale @stream", "5.0.0"),
];

const NO_KEY: Error = Error::Fixed(
    "ERR The XGROUP subcommand requires the key to exist. Note that for CREATE you may want to use \
     the MKSTREAM option to create an empty stream automatically.",
);

#[derive(Default)]
struct Options {
    makes_stream: bool,
    entries_read: Option<u64>,
}

impl Options {
    fn parse(args: &Args<'_>, is_create: bool) -> Result<Self, Error> {
        let (mut options, mut words) = (Self::default(), args.from(5));
        loop {
            words = match words {
                [] => return Ok(options),
                [option, rest @ ..] if is_create && option.is("mkstream") => {
                    options.makes_stream = true;
                    rest
                }
                [option, count, rest @ ..] if option.is("entriesread") => {
                    options.entries_read = match count.integer()? {
                        ..-1 => {
                            return Err(Error::Fixed(
                                "ERR value for ENTRIESREAD must be positive or -1",
                            ));
                        }
                        count => u64::try_from(count).ok(),
                    };
                    rest
                }
                _ => return Err(subcommand_syntax(args)),
            };
        }
    }
}

fn named_group<'a>(db: &'a mut Db<'_>, args: &Args<'a>) -> Result<(&'a mut Group, &'a Log), Error> {
    let stream = db.get_mut::<Stream>(args.key(2))?.ok_or(NO_KEY)?;
    stream.group_mut(args[3]).ok_or_else(|| no_group(args))
}

fn create(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (key, options) = (args.key(2), Options::parse(args, true)?);
    let mut slot = db.slot(key);
    let is_new = !slot.exists();
    let (end, added) = match slot.get_mut::<Stream>()? {
        Some(stream) => (stream.log().last_id, stream.log().entries_added),
        None if options.makes_stream => (Id::ZERO, 0),
        None => return Err(NO_KEY),
    };
    if args.len() > 8 {
        return Err(subcommand_syntax(args));
    }
    let last_id = if args[4] == b"$" { end } else { ids::exact(args[4])? };
    let entries_read = options.entries_read.map(|read| read.min(added));
    slot.or_insert_with(Stream::default)?
        .create_group(args[3], Progress { last_id, entries_read })
        .ok_or(Error::Fixed("BUSYGROUP Consumer Group name already exists"))?;
    db.as_one_change(|db| {
        if is_new {
            db.changed_without_waking(key, Event::UNANNOUNCED);
        }
        db.changed_without_waking(key, Event(Class::StreamState, "xgroup-create"));
    });
    reply.ok();
    Ok(())
}

fn set_id(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let Options { entries_read, .. } = Options::parse(args, false)?;
    let (group, log) = named_group(db, args)?;
    if args.len() > 7 {
        return Err(subcommand_syntax(args));
    }
    let last_id = if args[4] == b"$" { log.last_id } else { ids::position(args[4])? };
    let entries_read = entries_read.map(|read| read.min(log.entries_added));
    group.progress = Progress { last_id, entries_read };
    db.changed_without_waking(args.key(2), Event(Class::StreamState, "xgroup-setid"));
    reply.ok();
    Ok(())
}

fn destroy(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let key = args.key(2);
    let group = db.get_mut::<Stream>(key)?.ok_or(NO_KEY)?.remove_group(args[3]);
    reply.flag(group.is_some());
    if let Some(group) = group {
        db.keyspace().reclaimer.free_part(group.allocations(), group);
        // The group's blocked readers wake, and get an error.
        db.changed(key, Event(Class::StreamState, "xgroup-destroy"));
    }
    Ok(())
}

fn create_consumer(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let now = db.wall_clock();
    let (_, created) = named_group(db, args)?.0.find_or_create_consumer(args[4], now);
    if created {
        db.changed_without_waking(args.key(2), CREATE_CONSUMER);
    }
    reply.flag(created);
    Ok(())
}

fn delete_consumer(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let pending = named_group(db, args)?.0.remove_consumer(args[4]);
    if pending.is_some() {
        db.changed_without_waking(args.key(2), Event(Class::StreamState, "xgroup-delconsumer"));
    }
    reply.count(pending.unwrap_or(0));
    Ok(())
}
