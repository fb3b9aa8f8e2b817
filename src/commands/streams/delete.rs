//! XDELEX and XACKDEL, which delete entries with regard to the groups that refer to them.

use super::ids;
use crate::engine::prelude::*;
use minium_types::value::stream::{References, Stream};

pub const COMMANDS: &[Command] = &[
    Command::new("xdelex", -5, "write fast @stream", |db, args, reply| {
        delete(db, args.key(1), None, args.from(2), reply)
    })
    .keys(&[KeySpec::at(1, "RW delete")])
    .usage("<key> [KEEPREF | DELREF | ACKED] IDS (<numids:int> <id>...)")
    .about("8.2.0", "Drops entries, with their pending records or only if there are none."),
    Command::new("xackdel", -6, "write fast @stream", |db, args, reply| {
        db.inspect(args.key(1));
        delete(db, args.key(1), Some(args[2]), args.from(3), reply)
    })
    .keys(&[KeySpec::at(1, "RW update delete")])
    .usage("<key> <group> [KEEPREF | DELREF | ACKED] IDS (<numids:int> <id>...)")
    .about("8.2.0", "Acknowledges a group's pending entries, and drops them as XDELEX does."),
];

pub const XDEL: Event = Event(Class::Stream, "xdel");

// What the reply says of each ID.
const NOT_FOUND: i64 = -1;
const DELETED: i64 = 1;
const STILL_REFERENCED: i64 = 2;

#[inline]
pub fn parse_references(word: &[u8]) -> Option<References> {
    let names = [
        ("keepref", References::Keep),
        ("delref", References::Delete),
        ("acked", References::Respect),
    ];
    names.into_iter().find(|(name, _)| word.is(name)).map(|(_, references)| references)
}

fn parse<'a>(mut words: &'a [&'a [u8]]) -> Result<(References, &'a [&'a [u8]]), Error> {
    const BAD_COUNT: Error = Error::Fixed("ERR Number of IDs must be a positive integer");
    const TOO_FEW: &str = "ERR The `numids` parameter must match the number of arguments";
    let (mut references, mut ids) = (None, None);
    while let Some(word) = words.split_off_first() {
        match words {
            _ if references.is_none() && parse_references(word).is_some() => {
                references = parse_references(word);
            }
            [count, rest @ ..] if word.is("ids") => {
                words = rest;
                let count = count.at_least(1, BAD_COUNT)?;
                ids = Some(words.split_off(..count).ok_or(Error::Fixed(TOO_FEW))?);
            }
            _ => return Err(Error::SYNTAX),
        }
    }
    Ok((references.unwrap_or_default(), ids.ok_or(Error::Fixed("ERR IDS option is required"))?))
}

/// With a `group`, only entries that are pending there are touched.
fn delete(
    db: &mut Db<'_>,
    key: Key<'_>,
    group: Option<&[u8]>,
    words: &[&[u8]],
    reply: &mut Reply,
) -> Outcome {
    let stream = db.get_mut::<Stream>(key)?;
    let (references, words) = parse(words)?;
    reply.array(words.len());
    let Some(stream) = stream.filter(|it| group.is_none_or(|name| it.group(name).is_some())) else {
        words.iter().for_each(|_| reply.integer(NOT_FOUND));
        return Ok(());
    };
    let (mut has_acknowledged, mut has_deleted) = (false, false);
    for id in ids::all_exact(words)? {
        if let Some((group, _)) = group.and_then(|name| stream.group_mut(name)) {
            if !group.acknowledge(id) {
                reply.integer(NOT_FOUND);
                continue;
            }
            has_acknowledged = true;
        }
        if references == References::Respect && stream.is_referenced(id) {
            reply.integer(STILL_REFERENCED);
            continue;
        }
        has_acknowledged |= references == References::Delete && stream.forget_references(id);
        let existed = stream.log_mut().remove(id);
        has_deleted |= existed;
        reply.integer(if existed || group.is_some() { DELETED } else { NOT_FOUND });
    }
    if has_deleted || has_acknowledged {
        db.changed_without_waking(key, if has_deleted { XDEL } else { Event::BOOKKEEPING });
    }
    Ok(())
}
