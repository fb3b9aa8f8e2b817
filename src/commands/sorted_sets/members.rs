//! Looking members up by name, and removing them.

use super::{READ, event, prefetch_member};
use crate::engine::prelude::*;
use minium_types::value::sorted_set::SortedSet;

pub const COMMANDS: &[Command] = &[
    Command::new("zcard", 2, "readonly fast @sortedset", zcard)
        .keys(&[KeySpec::at(1, "RO")])
        .usage("<key>")
        .about("1.2.0", "Counts a sorted set's members."),
    Command::new("zscore", 3, "readonly fast @sortedset", zscore)
        .keys(READ)
        .prefetch(prefetch_member::<2>)
        .usage("<key> <member>")
        .about("1.2.0", "Reads one member's score."),
    Command::new("zmscore", -3, "readonly fast @sortedset", zmscore)
        .keys(READ)
        .prefetch(prefetch_member::<2>)
        .usage("<key> <member>...")
        .about("6.2.0", "Reads the scores of several members."),
    Command::new("zrank", -3, "readonly fast @sortedset", zrank::<false>)
        .keys(READ)
        .prefetch(prefetch_member::<2>)
        .usage("<key> <member> [WITHSCORE]")
        .about("2.0.0", "Tells how many members come before a member."),
    Command::new("zrevrank", -3, "readonly fast @sortedset", zrank::<true>)
        .keys(READ)
        .prefetch(prefetch_member::<2>)
        .usage("<key> <member> [WITHSCORE]")
        .about("2.0.0", "Tells how many members come after a member."),
    Command::new("zrem", -3, "write fast @sortedset", zrem)
        .keys(&[KeySpec::at(1, "RW delete")])
        .prefetch(prefetch_member::<2>)
        .usage("<key> <member>...")
        .about("1.2.0", "Takes the named members out of a sorted set."),
];

fn zcard(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.count(db.get(args.key(1))?.map_or(0, SortedSet::len));
    Ok(())
}

fn write_score(set: Option<&SortedSet>, member: &[u8], reply: &mut Reply) {
    match set.and_then(|set| set.score(member)) {
        Some(score) => reply.double(score),
        None => reply.null(),
    }
}

fn zscore(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    write_score(db.get(args.key(1))?, args[2], reply);
    Ok(())
}

fn zmscore(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let set = db.get(args.key(1))?;
    reply.array(args.len() - 2);
    args.from(2).iter().for_each(|member| write_score(set, member, reply));
    Ok(())
}

fn zrank<const REVERSE: bool>(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let with_score = match args.from(3) {
        [] => false,
        [option] if option.is("withscore") => true,
        [_] => return Err(Error::SYNTAX),
        _ => return Err(Error::Arity),
    };
    let found = db.get::<SortedSet>(args.key(1))?.and_then(|set| {
        let (rank, score) = set.rank(args[2])?;
        Some((if REVERSE { set.len() - 1 - rank } else { rank }, score))
    });
    match (found, with_score) {
        (Some((rank, _)), false) => reply.count(rank),
        (Some((rank, score)), true) => {
            reply.array(2);
            reply.count(rank);
            reply.double(score);
        }
        (None, false) => reply.null(),
        (None, true) => reply.null_array(),
    }
    Ok(())
}

fn zrem(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (key, mut removed) = (args.key(1), 0);
    if let Some(set) = db.get_mut::<SortedSet>(key)? {
        removed = args.from(2).iter().filter(|member| set.remove(member)).count();
        if removed > 0 {
            let is_empty = set.is_empty();
            db.shrank(key, event("zrem"), is_empty);
        }
    }
    reply.count(removed);
    Ok(())
}
