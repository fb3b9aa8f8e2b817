//! Asking after keys, and removing them.

use crate::engine::prelude::*;
use crate::engine::table::{Combine, DataHandler};
use minium_keyspace::reclaim::Cause;
use minium_types::value::type_name;

/// A command that counts the keys for which `each` writes a byte.
macro_rules! counting {
    ($name:literal, $flags:literal, $key_flags:literal, $each:ident) => {
        Command::new($name, -2, $flags, |db, args, reply| count_all(db, args, reply, $each))
            .keys(&[KeySpec::range(1, -1, 1, $key_flags)])
            .route(Route::Split { step: 1, each: $each, combine: Combine::Count })
            .tips("request_policy:multi_shard response_policy:agg_sum")
    };
}

pub const COMMANDS: &[Command] = &[
    counting!("del", "write @keyspace", "RM delete", del)
        .usage("<key>...")
        .about("1.0.0", "Removes keys."),
    counting!("unlink", "write fast @keyspace", "RM delete", unlink)
        .usage("<key>...")
        .about("4.0.0", "Removes keys, and always frees large values in the background."),
    counting!("exists", "readonly fast @keyspace", "RO", exists)
        .usage("<key>...")
        .about("1.0.0", "Counts the keys that exist."),
    counting!("touch", "readonly fast @keyspace", "RO", touch)
        .usage("<key>...")
        .about("3.2.1", "Marks keys as just used."),
    Command::new("type", 2, "readonly fast @keyspace", type_of)
        .keys(&[KeySpec::at(1, "RO")])
        .usage("<key>")
        .about("1.0.0", "Names the type that a key holds."),
];

fn count_all(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply, each: DataHandler) -> Outcome {
    let start = reply.mark();
    args.windows(2).try_for_each(|words| each(db, &Args::new(words), reply))?;
    let count = reply.len_since(start);
    reply.rewind(start);
    reply.count(count);
    Ok(())
}

fn count_if(counts: bool, reply: &mut Reply) -> Outcome {
    if counts {
        reply.raw(b"1");
    }
    Ok(())
}

fn del(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    count_if(db.delete_for(args.key(1), Cause::Del), reply)
}

fn unlink(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    count_if(db.delete_for(args.key(1), Cause::Unlink), reply)
}

fn exists(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    count_if(db.inspect(args.key(1)).is_some(), reply)
}

fn touch(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    // CLIENT NO-TOUCH does not apply to it.
    let db = &mut db.other(db.index());
    db.set_no_touch(false);
    count_if(db.read(args.key(1)).is_some(), reply)
}

fn type_of(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.simple(db.inspect(args.key(1)).map_or("none", |record| type_name(record.value())));
    Ok(())
}
