//! Reading, counting, copying and removing ranges of members.

use super::interval::{By, Interval};
use super::{Listing, READ, event, store, within};
use crate::engine::prelude::*;
use minium_types::value::sorted_set::SortedSet;
use std::ops::Range;

const REMOVE: &[KeySpec] = &[KeySpec::at(1, "RW delete")];

pub const COMMANDS: &[Command] = &[
    Command::new("zrange", -4, "readonly @sortedset", |db, args, reply| {
        list(db, args, None, reply)
    })
    .keys(READ)
    .usage(
        "<key> <start> <stop> [BYSCORE | BYLEX] [REV] [LIMIT (<offset:int> \
             <count:int>)] [WITHSCORES]",
    )
    .about("1.2.0", "Lists the members between two ranks, scores or names."),
    Command::new("zrevrange", -4, "readonly @sortedset", |db, args, reply| {
        list(db, args, Some((By::Rank, true)), reply)
    })
    .keys(READ)
    .usage("<key> <start:int> <stop:int> [WITHSCORES]")
    .about("1.2.0", "Lists the members between two ranks, counted from the highest score."),
    Command::new("zrangebyscore", -4, "readonly @sortedset", |db, args, reply| {
        list(db, args, Some((By::Score, false)), reply)
    })
    .keys(READ)
    .usage(
        "<key> <min:float> <max:float> [WITHSCORES] [LIMIT (<offset:int> \
             <count:int>)]",
    )
    .about("1.0.5", "Lists the members between two scores, lowest first."),
    Command::new("zrevrangebyscore", -4, "readonly @sortedset", |db, args, reply| {
        list(db, args, Some((By::Score, true)), reply)
    })
    .keys(READ)
    .usage(
        "<key> <max:float> <min:float> [WITHSCORES] [LIMIT (<offset:int> \
             <count:int>)]",
    )
    .about("2.2.0", "Lists the members between two scores, highest first."),
    Command::new("zrangebylex", -4, "readonly @sortedset", |db, args, reply| {
        list(db, args, Some((By::Name, false)), reply)
    })
    .keys(READ)
    .usage("<key> <min> <max> [LIMIT (<offset:int> <count:int>)]")
    .about("2.8.9", "Lists the members between two names, where all scores are equal."),
    Command::new("zrevrangebylex", -4, "readonly @sortedset", |db, args, reply| {
        list(db, args, Some((By::Name, true)), reply)
    })
    .keys(READ)
    .usage("<key> <max> <min> [LIMIT (<offset:int> <count:int>)]")
    .about("2.8.9", "Lists the members between two names backwards, where all scores are equal."),
    Command::new("zrangestore", -5, "write denyoom @sortedset", zrangestore)
        .keys(&[KeySpec::at(1, "OW update"), KeySpec::at(2, "RO access")])
        .usage(
            "<dst:key> <src:key2> <min> <max> [BYSCORE | BYLEX] [REV] [LIMIT \
             (<offset:int> <count:int>)]",
        )
        .about("6.2.0", "Copies a range of members to another key."),
    Command::new("zcount", 4, "readonly fast @sortedset", |db, args, reply| {
        count(db, args, By::Score, reply)
    })
    .keys(READ)
    .usage("<key> <min:float> <max:float>")
    .about("2.0.0", "Counts the members between two scores."),
    Command::new("zlexcount", 4, "readonly fast @sortedset", |db, args, reply| {
        count(db, args, By::Name, reply)
    })
    .keys(READ)
    .usage("<key> <min> <max>")
    .about("2.8.9", "Counts the members between two names, where all scores are equal."),
    Command::new("zremrangebyrank", 4, "write @sortedset", |db, args, reply| {
        remove(db, args, By::Rank, event("zremrangebyrank"), reply)
    })
    .keys(REMOVE)
    .usage("<key> <start:int> <stop:int>")
    .about("2.0.0", "Drops the members between two ranks."),
    Command::new("zremrangebyscore", 4, "write @sortedset", |db, args, reply| {
        remove(db, args, By::Score, event("zremrangebyscore"), reply)
    })
    .keys(REMOVE)
    .usage("<key> <min:float> <max:float>")
    .about("1.2.0", "Drops the members between two scores."),
    Command::new("zremrangebylex", 4, "write @sortedset", |db, args, reply| {
        remove(db, args, By::Name, event("zremrangebylex"), reply)
    })
    .keys(REMOVE)
    .usage("<key> <min> <max>")
    .about("2.8.9", "Drops the members between two names, where all scores are equal."),
];

/// The kind of range and whether it is reversed, for a command whose name settles both.
type Preset = Option<(By, bool)>;

struct Query<'a> {
    interval: Interval<'a>,
    reverse: bool,
    with_scores: bool,
    /// The part of the interval that LIMIT keeps.
    window: Range<usize>,
}

impl<'a> Query<'a> {
    /// Reads the two bounds, and the options after them.
    fn parse(words: &[&'a [u8]], preset: Preset, may_have_scores: bool) -> Result<Self, Error> {
        let (mut by, mut reverse) = preset.unzip();
        let (mut with_scores, mut offset, mut count) = (false, 0, -1);
        let mut options = &words[2..];
        while let [option, rest @ ..] = options {
            options = rest;
            match rest {
                _ if option.is("withscores") && may_have_scores => with_scores = true,
                [skipped, kept, rest @ ..] if option.is("limit") => {
                    (offset, count, options) = (skipped.integer()?, kept.integer()?, rest);
                }
                _ if option.is("rev") && reverse.is_none() => reverse = Some(true),
                _ if option.is("byscore") && by.is_none() => by = Some(By::Score),
                _ if option.is("bylex") && by.is_none() => by = Some(By::Name),
                _ => return Err(Error::SYNTAX),
            }
        }
        let (by, reverse) = (by.unwrap_or(By::Rank), reverse.unwrap_or(false));
        let window = match by {
            By::Rank if count != -1 => {
                return Err(Error::Fixed(
                    "ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX",
                ));
            }
            By::Name if with_scores => {
                return Err(Error::Fixed(
                    "ERR syntax error, WITHSCORES not supported in combination with BYLEX",
                ));
            }
            By::Rank => 0..usize::MAX,
            // A negative offset skips everything, and a negative count keeps everything.
            _ => offset as usize..(offset as usize).saturating_add(count as usize),
        };
        let interval = Interval::parse(by, words[0], words[1], reverse)?;
        Ok(Self { interval, reverse, with_scores, window })
    }

    fn ranks_in(&self, set: &SortedSet) -> Range<usize> {
        within(self.interval.ranks_in(set), self.window.clone(), self.reverse)
    }
}

fn list(db: &mut Db<'_>, args: &Args<'_>, preset: Preset, reply: &mut Reply) -> Outcome {
    let query = Query::parse(args.from(2), preset, true)?;
    let listing = Listing::new(query.with_scores, reply);
    let Some(set) = db.get(args.key(1))? else {
        reply.array(0);
        return Ok(());
    };
    let ranks = query.ranks_in(set);
    if set.is_long_read(ranks.len()) {
        listing.begin(ranks.len(), reply);
        db.read_long(args.key(1), |set: &mut SortedSet| {
            let write = move |reply: &mut Reply, entry: (&[u8], f64)| listing.write(entry, reply);
            set.start_long_read((ranks, query.reverse), reply, write)
        });
    } else {
        listing.write_range(set, ranks, query.reverse, reply);
    }
    Ok(())
}

fn zrangestore(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let query = Query::parse(args.from(3), None, false)?;
    let (mut copy, config) = (SortedSet::default(), db.config());
    if let Some(source) = db.get::<SortedSet>(args.key(2))? {
        // The copy grows as Redis's does, which shows: -0 is stored as 0 while it is a listpack.
        let ranks = query.ranks_in(source);
        if matches!(query.interval, Interval::Ranks { .. }) {
            copy.expect(ranks.len(), config);
        }
        source.visit(ranks, query.reverse, |(member, score)| copy.insert(member, score, config));
    }
    store(db, args.key(1), copy, event("zrangestore"), reply);
    Ok(())
}

fn count(db: &mut Db<'_>, args: &Args<'_>, by: By, reply: &mut Reply) -> Outcome {
    let interval = Interval::parse(by, args[2], args[3], false)?;
    reply.count(db.get(args.key(1))?.map_or(0, |set| interval.ranks_in(set).len()));
    Ok(())
}

fn remove(db: &mut Db<'_>, args: &Args<'_>, by: By, event: Event, reply: &mut Reply) -> Outcome {
    let (key, interval) = (args.key(1), Interval::parse(by, args[2], args[3], false)?);
    let mut removed = 0;
    if let Some(set) = db.get_mut(key)? {
        let ranks = interval.ranks_in(set);
        removed = ranks.len();
        if removed > 0 {
            let is_emptied = super::remove_unless_all(set, ranks);
            db.shrank(key, event, is_emptied);
        }
    }
    reply.count(removed);
    Ok(())
}
