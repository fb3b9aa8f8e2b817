//! Several strings at once.

use super::get_set::{reply_with, store};
use crate::engine::prelude::*;
use crate::engine::table::Combine;

pub const COMMANDS: &[Command] = &[
    Command::new("mget", -2, "readonly fast @string", mget)
        .keys(&[KeySpec::range(1, -1, 1, "RO access")])
        .route(Route::Split { step: 1, each: mget_one, combine: Combine::Array })
        .tips("request_policy:multi_shard")
        .usage("<key>...")
        .about("1.0.0", "Reads several strings at one instant."),
    Command::new("mset", -3, "write denyoom @string", mset)
        .keys(&[KeySpec::range(1, -1, 2, "OW update")])
        .route(Route::Split { step: 2, each: mset_one, combine: Combine::Ok })
        .tips("request_policy:multi_shard response_policy:all_succeeded")
        .usage("(<key> <value>)...")
        .about("1.0.1", "Stores several strings at one instant."),
    Command::new("msetnx", -3, "write denyoom @string", msetnx)
        .keys(&[KeySpec::range(1, -1, 2, "OW insert")])
        .usage("(<key> <value>)...")
        .about("1.0.1", "Stores several strings, or none if any of the keys is taken."),
];

fn mget(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.array(args.len() - 1);
    args.windows(2).try_for_each(|words| mget_one(db, &Args::new(words), reply))
}

fn mget_one(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    match db.read(args.key(1)).map(|record| (record, record.string())) {
        Some((record, Ok(string))) => reply_with(record, string, reply),
        _ => reply.null(),
    }
    Ok(())
}

fn pairs<'a>(args: &Args<'a>) -> Result<&'a [[&'a [u8]; 2]], Error> {
    match args.from(1).as_chunks() {
        (pairs, []) => Ok(pairs),
        _ => Err(Error::Arity),
    }
}

fn mset(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    pairs(args)?.iter().for_each(|[key, string]| store(db, Key::new(key), string));
    reply.ok();
    Ok(())
}

fn mset_one(db: &mut Db<'_>, args: &Args<'_>, _: &mut Reply) -> Outcome {
    store(db, args.key(1), args[2]);
    Ok(())
}

fn msetnx(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let pairs = pairs(args)?;
    let are_free = pairs.iter().all(|[key, _]| db.peek(Key::new(key)).is_none());
    if are_free {
        pairs.iter().for_each(|[key, string]| store(db, Key::new(key), string));
    }
    reply.flag(are_free);
    Ok(())
}
