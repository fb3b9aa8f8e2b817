//! Adding, removing, testing and listing members.

use super::{event, write_set};
use crate::commands::scan::{ScanOptions, Scanned, parse_cursor, write_page};
use crate::engine::prelude::*;
use minium_types::value::set::Set;
use minium_types::value::{Collection, Value};

pub const COMMANDS: &[Command] = &[
    Command::new("sadd", -3, "write denyoom fast @set", sadd)
        .keys(&[KeySpec::at(1, "RW insert")])
        .prefetch(prefetch_members)
        .usage("<key> <member>...")
        .about("1.0.0", "Puts members in a set, and counts those that were new."),
    Command::new("srem", -3, "write fast @set", srem)
        .keys(&[KeySpec::at(1, "RW delete")])
        .prefetch(prefetch_members)
        .usage("<key> <member>...")
        .about("1.0.0", "Takes members out of a set, and counts those that were there."),
    Command::new("smove", 4, "write fast @set", smove)
        .keys(&[KeySpec::at(1, "RW access delete"), KeySpec::at(2, "RW insert")])
        .usage("<source:key> <destination:key2> <member>")
        .about("1.0.0", "Takes a member out of one set and puts it in another, at one instant."),
    Command::new("sismember", 3, "readonly fast @set", sismember)
        .keys(&[KeySpec::at(1, "RO")])
        .prefetch(prefetch_members)
        .usage("<key> <member>")
        .about("1.0.0", "Says whether a set has a member."),
    Command::new("smismember", -3, "readonly fast @set", smismember)
        .keys(&[KeySpec::at(1, "RO access")])
        .prefetch(prefetch_members)
        .usage("<key> <member>...")
        .about("6.2.0", "Says, for each of several members, whether a set has it."),
    Command::new("scard", 2, "readonly fast @set", scard)
        .keys(&[KeySpec::at(1, "RO")])
        .usage("<key>")
        .about("1.0.0", "Counts a set's members."),
    Command::new("smembers", 2, "readonly @set", smembers)
        .keys(&[KeySpec::at(1, "RO access")])
        .tips("nondeterministic_output_order")
        .usage("<key>")
        .about("1.0.0", "Lists a whole set."),
    Command::new("sscan", -3, "readonly @set", sscan)
        .keys(&[KeySpec::at(1, "RO access")])
        .tips("nondeterministic_output")
        .usage("<key> <cursor:int> [MATCH <pattern:pattern>] [COUNT <count:int>]")
        .about("2.8.0", "Lists a set a page at a time."),
];

/// More loads than this would only queue behind each other.
const MAX_PREFETCHED: usize = 8;

fn prefetch_members(value: &Value, words: &[&[u8]], round: u8) {
    if let Some(set) = Set::of(value) {
        words.iter().skip(2).take(MAX_PREFETCHED).for_each(|member| set.prefetch(member, round));
    }
}

fn sadd(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (key, members, config) = (args.key(1), args.from(2), db.config());
    let set = db.slot(key).or_insert_with(|| Set::expecting(members[0], members.len(), config))?;
    set.expect(members.len(), config);
    let added = members.iter().filter(|&&member| set.insert(member, config)).count();
    if added > 0 {
        db.changed(key, event("sadd"));
    }
    reply.count(added);
    Ok(())
}

fn srem(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.count(remove(db, args.key(1), args.from(2))?);
    Ok(())
}

/// Returns how many of `members` were there.
fn remove(db: &mut Db<'_>, key: Key<'_>, members: &[&[u8]]) -> Result<usize, Error> {
    let Some(set) = db.get_mut::<Set>(key)? else { return Ok(0) };
    let removed = members.iter().filter(|&&member| set.remove(member)).count();
    if removed > 0 {
        let is_now_empty = set.is_empty();
        db.shrank(key, event("srem"), is_now_empty);
    }
    Ok(removed)
}

fn smove(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (source, target, member, config) = (args.key(1), args.key(2), args[3], db.config());
    // Without a source, the target's type does not matter.
    let Some(set) = db.get_mut::<Set>(source)? else {
        reply.flag(false);
        return Ok(());
    };
    let is_member = set.contains(member);
    db.get_mut::<Set>(target)?;
    if is_member && source.bytes != target.bytes {
        remove(db, source, &[member])?;
        let set = db.slot(target).or_insert_with(|| Set::expecting(member, 1, config))?;
        if set.insert(member, config) {
            db.changed(target, event("sadd"));
        }
    }
    reply.flag(is_member);
    Ok(())
}

fn sismember(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.flag(db.get::<Set>(args.key(1))?.is_some_and(|set| set.contains(args[2])));
    Ok(())
}

fn smismember(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (set, members) = (db.get::<Set>(args.key(1))?, args.from(2));
    reply.array(members.len());
    members.iter().for_each(|&member| reply.flag(set.is_some_and(|set| set.contains(member))));
    Ok(())
}

fn scard(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.count(db.get(args.key(1))?.map_or(0, Set::len));
    Ok(())
}

fn smembers(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    match db.get::<Set>(args.key(1))? {
        Some(set) if set.is_long_read() => {
            reply.set(set.len());
            db.read_long(args.key(1), |set: &mut Set| set.start_long_read(reply));
        }
        Some(set) => write_set(reply, set),
        None => reply.set(0),
    }
    Ok(())
}

fn sscan(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let cursor = parse_cursor(args[2])?;
    // Redis reads the options only if the key exists.
    let Some(set) = db.get::<Set>(args.key(1))? else {
        write_page(reply, |_| (0, 0));
        return Ok(());
    };
    let options = ScanOptions::parse(args.from(3), Scanned::Members)?;
    write_page(reply, |reply| {
        if let Some(numbers) = set.as_intset().filter(|_| options.admits_all()) {
            numbers.iter().for_each(|number| reply.bulk_i64(number));
            return (0, numbers.len());
        }
        let mut written = 0;
        let next = set.scan(cursor, options.count, |member| {
            if options.admits(member) {
                reply.bulk(member);
                written += 1;
            }
        });
        (next, written)
    });
    Ok(())
}
