//! Several strings at once.

use super::SET;
use super::get_set::{record_value, reply_with, set_word, store};
use super::options::{Grammar, Options};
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
    Command::new("msetex", -4, "write denyoom @string", msetex)
        .keys(&[KeySpec::counted_pairs(1, "OW update")])
        .with(&[Property::Quick])
        .journaled(Journaled::After(record_msetex))
        .tips("request_policy:multi_shard response_policy:all_succeeded")
        .usage(
            "<numkeys:int> (<key> <value>)... [NX | XX] [EX <seconds:int> | PX \
             <milliseconds:int> | EXAT <unix-time-seconds:time> | PXAT \
             <unix-time-milliseconds:time> | KEEPTTL]",
        )
        .about("8.4.0", "Stores several strings with one deadline, if all pass a condition."),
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

/// How many words of MSETEX are keys and values.
fn counted_words(words: &[&[u8]]) -> Result<usize, Error> {
    let Ok(count @ 1..=0x7fff_ffff) = words[1].integer() else {
        return Err(Error::Fixed("ERR invalid numkeys value"));
    };
    Some(2 * count as usize)
        .filter(|&counted| counted <= words.len() - 2)
        .ok_or(Error::Fixed("ERR wrong number of key-value pairs"))
}

fn msetex(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (pairs, options) = args.from(2).split_at(counted_words(args)?);
    let (pairs, options) = (pairs.as_chunks().0, Options::parse(options, Grammar::MultiSet)?);
    let (deadline, requests) = (options.deadline(db.wall_clock(), "msetex")?, db.long_requests);
    let is_allowed = options.must_exist.is_none_or(|must_exist| {
        pairs.iter().all(|[key, _]| db.peek(Key::new(key)).is_some() == must_exist)
    });
    for [key, string] in pairs.iter().filter(|_| is_allowed) {
        let key = Key::new(key);
        let slot = db.slot(key);
        let kept = if options.instead_of_expiry { slot.deadline() } else { deadline };
        set_word(slot, string, kept, requests);
        if deadline.is_some() {
            db.replaced(key, Event::EXPIRE);
            db.changed(key, SET);
        } else {
            db.replaced(key, SET);
        }
    }
    reply.flag(is_allowed);
    Ok(())
}

fn record_msetex(db: &mut Db<'_>, _: &Command, words: &[&[u8]]) {
    for [key, string] in words[2..][..counted_words(words).unwrap_or(0)].as_chunks().0 {
        record_value(db, key, string);
    }
}
