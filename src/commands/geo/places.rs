//! Adding places, and reading them by name.

use super::{READ, parse_point, parse_unit, point_of, write_distance, write_point};
use crate::commands::sorted_sets::add::{AddOptions, add};
use crate::commands::sorted_sets::prefetch_member;
use crate::engine::prelude::*;
use minium_types::value::sorted_set::Entry;
use smallvec::SmallVec;

pub const COMMANDS: &[Command] = &[
    Command::new("geoadd", -5, "write denyoom @geo", geoadd)
        .keys(&[KeySpec::at(1, "RW update")])
        .usage("<key> [NX | XX] [CH] (<longitude:float> <latitude:float> <member>)...")
        .about("3.2.0", "Puts named places in a sorted set, or moves them."),
    Command::new("geopos", -2, "readonly @geo", geopos)
        .keys(READ)
        .prefetch(prefetch_member::<2>)
        .usage("<key> [<member>]...")
        .about("3.2.0", "Tells where places are, in degrees."),
    Command::new("geohash", -2, "readonly @geo", geohash)
        .keys(READ)
        .prefetch(prefetch_member::<2>)
        .usage("<key> [<member>]...")
        .about("3.2.0", "Tells where places are, as standard geohashes."),
    Command::new("geodist", -4, "readonly @geo", geodist)
        .keys(READ)
        .prefetch(|value, words, round| {
            prefetch_member::<2>(value, words, round);
            prefetch_member::<3>(value, words, round);
        })
        .usage("<key> <member1> <member2> [M | KM | FT | MI]")
        .about("3.2.0", "Measures how far apart two places are."),
];

fn geoadd(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let mut options = AddOptions::default();
    let option_count = args.from(2).iter().take_while(|word| options.accept_basic(word)).count();
    let (places @ [_, ..], []) = args.from(2 + option_count).as_chunks() else {
        return Err(Error::SYNTAX);
    };
    if options.only_new && options.only_existing {
        return Err(Error::SYNTAX);
    }
    let mut entries = SmallVec::<[Entry<'_>; 16]>::with_capacity(places.len());
    for &[longitude, latitude, member] in places {
        entries.push((member, parse_point(longitude, latitude)?.score()));
    }
    add(db, args.key(1), &entries, options, reply)
}

fn geopos(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let set = db.get(args.key(1))?;
    reply.array(args.len() - 2);
    for member in args.from(2) {
        match point_of(set, member) {
            Some(point) => write_point(point, reply),
            None => reply.null_array(),
        }
    }
    Ok(())
}

fn geohash(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let set = db.get(args.key(1))?;
    reply.array(args.len() - 2);
    for member in args.from(2) {
        match point_of(set, member) {
            Some(point) => reply.bulk(&point.text()),
            None => reply.null(),
        }
    }
    Ok(())
}

fn geodist(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let unit = match args.from(4) {
        [] => 1.0,
        [unit] => parse_unit(unit)?,
        _ => return Err(Error::SYNTAX),
    };
    let set = db.get(args.key(1))?;
    match point_of(set, args[2]).zip(point_of(set, args[3])) {
        Some((from, to)) => write_distance(from.metres_to(to) / unit, reply),
        None => reply.null(),
    }
    Ok(())
}
