//! Strings that estimate how many distinct elements they have been shown.

use crate::engine::Client;
use crate::engine::prelude::*;
use minium_keyspace::Slot;
use minium_types::encoding::hyperloglog::{self, Corrupt, HyperLogLog, Registers};

pub const COMMANDS: &[&[Command]] = &[&[
    Command::new("pfadd", -2, "write denyoom fast @hyperloglog", pfadd)
        .keys(&[KeySpec::at(1, "RW insert")])
        .usage("<key> [<element>]...")
        .about("2.8.9", "Shows elements to a HyperLogLog."),
    Command::new("pfcount", -2, "readonly @hyperloglog", pfcount)
        .keys(&[KeySpec::range(1, -1, 1, "RW access")])
        .with(&[Property::MayReplicate, Property::Replayed])
        .journaled(Journaled::AsSent)
        .usage("<key>...")
        .about("2.8.9", "Estimates how many distinct elements some HyperLogLogs have seen."),
    Command::new("pfmerge", -2, "write denyoom @hyperloglog", pfmerge)
        .keys(&[KeySpec::at(1, "RW access insert"), KeySpec::range(2, -1, 1, "RO access")])
        .usage("<destkey:key> [<sourcekey:key2>]...")
        .about("2.8.9", "Adds to one HyperLogLog all that others have seen."),
    Command::new("pfdebug", 3, "write denyoom admin @hyperloglog", pfdebug)
        .keys(&[KeySpec::at(2, "RW access")])
        .usage("<subcommand> <key>")
        .about("2.8.9", "Shows or changes how a HyperLogLog is encoded."),
    Command::on_client("pfselftest", 1, "admin @hyperloglog", pfselftest)
        .about("2.8.9", "Checks the HyperLogLog code on this processor."),
]];

const PFADD: Event = Event(Class::String, "pfadd");
const OTHER_STRING: Error = Error::Fixed("WRONGTYPE Key is not a valid HyperLogLog string value.");

impl From<Corrupt> for Error {
    fn from(_: Corrupt) -> Self {
        Error::Fixed("INVALIDOBJ Corrupted HLL object detected")
    }
}

#[inline(always)]
fn open<S: AsRef<[u8]>>(string: S) -> Result<HyperLogLog<S>, Error> {
    let Some(log) = HyperLogLog::new(string) else { return Err(OTHER_STRING) };
    Ok(log)
}

/// The key's HyperLogLog, which is created if the key does not exist.
#[inline(always)]
fn edit(mut slot: Slot<'_>) -> Result<HyperLogLog<&mut Vec<u8>>, Error> {
    match slot.string()? {
        // Checked first, since editing would change the encoding of some other string.
        Some(string) => _ = open(string)?,
        None => slot.set_string(hyperloglog::EMPTY, None),
    }
    open(slot.into_rewritable_string()?)
}

/// The union of every key of the command.
fn merge_keys(db: &Db<'_>, args: &Args<'_>, union: &mut Registers) -> Outcome {
    for position in 1..args.len() {
        if let Some(string) = db.string(args.key(position))? {
            union.merge(&open(string)?)?;
        }
    }
    Ok(())
}

fn pfadd(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (key, sparse_limit) = (args.key(1), db.config().hll_sparse_max_bytes);
    let slot = db.slot(key);
    let is_new = !slot.exists();
    let changed = edit(slot)?.add(args.from(2), sparse_limit)? || is_new;
    if changed {
        db.changed(key, PFADD);
    }
    reply.flag(changed);
    Ok(())
}

fn pfcount(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let key = args.key(1);
    reply.integer(if args.len() > 2 {
        estimate_union(db, args)?
    } else if db.read(key).is_none() {
        0
    } else {
        let mut log = edit(db.slot(key))?;
        match log.cached_estimate() {
            Some(estimate) => estimate,
            // The cache is part of the string, so refreshing it is a write.
            None => log.refresh_cache().inspect(|_| db.changed(key, Event::UNANNOUNCED))?,
        }
    });
    Ok(())
}

/// Apart from `pfcount`, so that a cached count does not pay for a large stack frame.
#[inline(never)]
fn estimate_union(db: &Db<'_>, args: &Args<'_>) -> Result<i64, Error> {
    let mut union = Registers::default();
    merge_keys(db, args, &mut union)?;
    Ok(union.estimate())
}

fn pfmerge(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (target, sparse_limit) = (args.key(1), db.config().hll_sparse_max_bytes);
    let mut union = Registers::default();
    merge_keys(db, args, &mut union)?;
    edit(db.slot(target))?.assign(&union, sparse_limit)?;
    db.changed(target, PFADD);
    reply.ok();
    Ok(())
}

fn pfdebug(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (action, key) = (args[1], args.key(2));
    let slot = db.slot(key);
    if !slot.exists() {
        return Err(Error::Fixed("ERR The specified key does not exist"));
    }
    let (mut log, mut converted) = (edit(slot)?, false);
    if action.is("getreg") {
        converted = log.make_dense()?;
        let registers = log.registers()?;
        reply.array(registers.ranks().len());
        registers.ranks().iter().for_each(|&rank| reply.count(rank.into()));
    } else if action.is("todense") {
        converted = log.make_dense()?;
        reply.flag(converted);
    } else if action.is("decode") {
        reply.text(&log.describe_runs().ok_or(Error::Fixed("ERR HLL encoding is not sparse"))?);
    } else if action.is("encoding") {
        reply.simple(if log.is_dense() { "dense" } else { "sparse" });
    } else {
        return Err(Error::joined(&[b"ERR Unknown PFDEBUG subcommand '", action, b"'"]));
    }
    if converted {
        db.changed(key, Event::BOOKKEEPING);
    }
    Ok(())
}

fn pfselftest(_: &mut Client<'_>, _: &Args<'_>, reply: &mut Reply) -> Outcome {
    // A fixed seed, so that bad luck cannot fail the test.
    hyperloglog::self_test(0).map_err(|failure| format!("TESTFAILED {failure}"))?;
    reply.ok();
    Ok(())
}
