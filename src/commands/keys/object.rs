//! OBJECT: how a key is stored and used.

use crate::engine::prelude::*;
use minium_keyspace::Record;

macro_rules! about_a_key {
    ($name:literal, $describe:expr) => {
        Command::new($name, 3, "readonly @keyspace", |db, args, reply| {
            describe(db, args, reply, $describe)
        })
        .keys(&[KeySpec::at(2, "RO")])
        .tips("nondeterministic_output")
    };
}

pub const COMMANDS: &[Command] = &[Command::container(
    "object",
    &[
        about_a_key!("object|encoding", encoding)
            .usage("<key>")
            .about("2.2.3", "Names the encoding of a key's value."),
        about_a_key!("object|freq", freq)
            .usage("<key>")
            .about("4.0.0", "Tells how often a key is used, on a logarithmic scale."),
        about_a_key!("object|idletime", idletime)
            .usage("<key>")
            .about("2.2.3", "Tells the seconds since a key was last used."),
        about_a_key!("object|refcount", refcount)
            .usage("<key>")
            .about("2.2.3", "Counts the references to a value, which is one."),
        Command::help("object|help", "loading stale @keyspace", "6.2.0"),
    ],
)
.about("2.2.3", "Looks at how a key is stored.")];

type Describer = fn(&Db<'_>, &Record, &mut Reply) -> Outcome;

fn describe(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply, describer: Describer) -> Outcome {
    // Unlike other reads, it announces no miss.
    let (record, tally) = (db.peek(args.key(2)), &db.effects.tally);
    if record.is_some() { &tally.hits } else { &tally.misses }.update(|count| count + 1);
    match record {
        Some(record) => describer(db, record, reply)?,
        None => reply.null(),
    }
    Ok(())
}

fn encoding(_: &Db<'_>, record: &Record, reply: &mut Reply) -> Outcome {
    reply.text(record.encoding());
    Ok(())
}

const AFTER_A_SWITCH: &str = "Please note that when switching between policies at runtime LRU and LFU \
    data will take some time to adjust.";

fn freq(db: &Db<'_>, record: &Record, reply: &mut Reply) -> Outcome {
    if !db.config().maxmemory_policy.counts_uses() {
        let cause = "An LFU maxmemory policy is not selected, access frequency not tracked.";
        return Err(format!("ERR {cause} {AFTER_A_SWITCH}").into());
    }
    reply.integer(record.frequency(db.now(), db.config()).into());
    Ok(())
}

fn idletime(db: &Db<'_>, record: &Record, reply: &mut Reply) -> Outcome {
    if db.config().maxmemory_policy.counts_uses() {
        let cause = "An LFU maxmemory policy is selected, idle time not tracked.";
        return Err(format!("ERR {cause} {AFTER_A_SWITCH}").into());
    }
    reply.integer(record.idle_seconds(db.now()).into());
    Ok(())
}

fn refcount(_: &Db<'_>, _: &Record, reply: &mut Reply) -> Outcome {
    reply.count(1);
    Ok(())
}
