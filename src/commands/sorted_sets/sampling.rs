//! Reading members in no particular order: at random, or a page at a time.

use super::{Listing, READ};
use crate::commands::picks::{Picks, Pool};
use crate::commands::scan::{ScanOptions, Scanned, parse_cursor, write_page};
use crate::engine::prelude::*;
use minium_base::float;
use minium_base::float::c::format_in_full;
use minium_types::value::sorted_set::{Entry, SortedSet};
use std::hash::Hash;

pub const COMMANDS: &[Command] = &[
    Command::new("zrandmember", -2, "readonly @sortedset", zrandmember)
        .keys(READ)
        .tips("nondeterministic_output")
        .usage("<key> [<count:int> [WITHSCORES]]")
        .about("6.2.0", "Picks members of a sorted set at random."),
    Command::new("zscan", -3, "readonly @sortedset", zscan)
        .keys(READ)
        .tips("nondeterministic_output")
        .usage("<key> <cursor:int> [MATCH <pattern:pattern>] [COUNT <count:int>] [NOSCORES]")
        .about("2.8.0", "Reads a sorted set a page at a time."),
];

impl<'a> Pool for &'a SortedSet {
    type Element = Entry<'a>;

    fn size(self) -> usize {
        self.len()
    }

    fn elements(self) -> impl Iterator<Item = Entry<'a>> {
        self.iter()
    }

    fn draw(self) -> Entry<'a> {
        let rank = fastrand::usize(..self.len());
        self.range(rank..rank + 1).next().expect("a member at every rank")
    }

    fn draws_slowly(self) -> bool {
        self.is_small()
    }

    fn identity((member, _): Entry<'a>) -> impl Hash + Eq {
        member
    }
}

fn zrandmember(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    if args.len() == 2 {
        reply.bulk_or_null(db.get::<SortedSet>(args.key(1))?.map(|set| set.draw().0));
        return Ok(());
    }
    let (picks, with_scores) = Picks::parse_with(args.from(2), "withscores")?;
    let Some(set) = db.get::<SortedSet>(args.key(1))? else {
        reply.array(0);
        return Ok(());
    };
    let listing = Listing::new(with_scores, reply);
    listing.begin(picks.among(set.len()), reply);
    picks.write(set, db.config(), reply, |reply, entry| listing.write(entry, reply))
}

fn zscan(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let cursor = parse_cursor(args[2])?;
    let Some(set) = db.get::<SortedSet>(args.key(1))? else {
        write_page(reply, |_| (0, 0));
        return Ok(());
    };
    let options = ScanOptions::parse(args.from(3), Scanned::SortedSet)?;
    write_page(reply, |reply| {
        let mut strings = 0;
        let next = set.scan(cursor as u32, options.count, |member, score| {
            if options.admits(member) {
                reply.bulk(member);
                strings += 1;
                if options.no_values {
                    return;
                }
                // Redis spells a skiplist's scores in full here, which is the same for most integers.
                if set.is_small() || (score.fract() == 0.0 && score.abs() < 1e15) {
                    reply.bulk(&float::format(score));
                } else {
                    reply.bulk(&format_in_full(score));
                }
                strings += 1;
            }
        });
        (next.into(), strings)
    });
    Ok(())
}
