//! The commands that find a vector set's elements by name, or describe the set.

use crate::commands::picks::{Picks, Pool};
use crate::engine::prelude::*;
use minium_base::integer;
use minium_types::encoding::murmur;
use minium_vectors::{Member, VectorSet};
use std::ops::{Bound, RangeBounds};

fn member<'a>(db: &'a Db<'_>, args: &Args<'_>) -> Result<Option<Member<'a>>, Error> {
    Ok(db.get::<VectorSet>(args.key(1))?.and_then(|set| set.get(args[2])))
}

/// As in Redis, no event tells of it, even if the key goes too.
pub fn vrem(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let mut slot = db.slot(args.key(1));
    let set = slot.get_mut::<VectorSet>()?;
    let left = set.and_then(|set| set.remove(args[2]).then(|| set.len()));
    if left == Some(0) {
        slot.remove();
    }
    if left.is_some() {
        db.changed(args.key(1), Event::UNANNOUNCED);
    }
    reply.boolean(left.is_some());
    Ok(())
}

pub fn vsetattr(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let set = db.slot(args.key(1)).into_mut::<VectorSet>()?;
    let exists = set.is_some_and(|set| set.set_attributes(args[2], args[3]));
    if exists {
        db.changed(args.key(1), Event::UNANNOUNCED);
    }
    reply.boolean(exists);
    Ok(())
}

pub fn vgetattr(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.bulk_or_null(member(db, args)?.and_then(Member::attributes));
    Ok(())
}

pub fn vismember(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.boolean(member(db, args)?.is_some());
    Ok(())
}

pub fn vcard(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.count(db.get::<VectorSet>(args.key(1))?.map_or(0, VectorSet::len));
    Ok(())
}

pub fn vdim(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let set = db.get::<VectorSet>(args.key(1))?.ok_or(Error::Fixed("ERR key does not exist"))?;
    reply.count(set.shape().dimensions);
    Ok(())
}

pub fn vinfo(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let Some(set) = db.get::<VectorSet>(args.key(1))? else {
        reply.null_array();
        return Ok(());
    };
    let shape = set.shape();
    let figures = [
        ("hnsw-m", shape.m),
        ("vector-dim", shape.dimensions),
        ("projection-input-dim", shape.input_dimensions.unwrap_or(0)),
        ("size", set.len()),
        ("max-level", set.max_level()),
        ("attributes-count", set.with_attributes()),
        // Not a counter, on which a replica would disagree.
        ("vset-uid", (murmur::hash(args[1], 0) >> 33) as usize),
        // Elements are numbered from 1, without gaps.
        ("hnsw-max-node-uid", set.len()),
    ];
    reply.map(1 + figures.len());
    reply.simple("quant-type");
    reply.simple(shape.quantization.name());
    for (name, figure) in figures {
        reply.simple(name);
        reply.count(figure);
    }
    Ok(())
}

pub fn vemb(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    if !args.from(3).iter().all(|word| word.is("raw")) {
        return Err(Error::Fixed("ERR invalid option"));
    }
    let set = db.get::<VectorSet>(args.key(1))?;
    match set.and_then(|set| Some((set.shape(), set.get(args[2])?))) {
        None => reply.null(),
        Some((shape, member)) if args.len() == 3 => {
            reply.array(shape.dimensions);
            member.vector().into_iter().for_each(|component| reply.double(component.into()));
        }
        Some((shape, member)) => {
            let (components, range) = member.raw();
            reply.array(3 + usize::from(range.is_some()));
            reply.simple(shape.quantization.name());
            reply.bulk(components);
            [member.norm()].into_iter().chain(range).for_each(|it| reply.double(it.into()));
        }
    }
    Ok(())
}

pub fn vlinks(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let with_scores = match args.from(3) {
        [] => false,
        [word] if word.is("withscores") => true,
        _ => return Err(Error::Arity),
    };
    let Some(member) = member(db, args)? else {
        reply.null();
        return Ok(());
    };
    reply.array(member.level() + 1);
    for neighbours in (0..=member.level()).rev().map(|layer| member.neighbours(layer)) {
        if with_scores {
            reply.map(neighbours.len())
        } else {
            reply.array(neighbours.len())
        }
        for neighbour in neighbours {
            reply.bulk(neighbour.name());
            if with_scores {
                reply.double(member.score_with(neighbour));
            }
        }
    }
    Ok(())
}

impl<'a> Pool for &'a VectorSet {
    type Element = &'a [u8];

    fn size(self) -> usize {
        self.len()
    }

    fn elements(self) -> impl Iterator<Item = &'a [u8]> {
        (0..self.len()).map(|index| self.at(index).name())
    }

    fn draw(self) -> &'a [u8] {
        self.at(fastrand::usize(..self.len())).name()
    }

    fn draws_slowly(self) -> bool {
        false
    }

    fn identity(name: &'a [u8]) -> impl std::hash::Hash + Eq {
        name
    }
}

pub fn vrandmember(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let picks = match args.from(2) {
        [] => None,
        [count] if integer::parse(count).is_some() => Some(Picks::parse(count)?),
        [_] => return Err(Error::Fixed("ERR COUNT value is not an integer")),
        _ => return Err(Error::Arity),
    };
    // A count of 0 is answered whatever the key holds.
    let set = match picks {
        Some(Picks::Distinct(0)) => None,
        _ => db.get::<VectorSet>(args.key(1))?,
    };
    match (set, picks) {
        (set, None) => reply.bulk_or_null(set.map(Pool::draw)),
        (None, Some(_)) => reply.array(0),
        (Some(set), Some(picks)) => {
            reply.array(picks.among(set.len()));
            picks.write(set, db.config(), reply, |reply, name| reply.bulk(name))?;
        }
    }
    Ok(())
}

fn parse_bound<'a>(word: &'a [u8], error: &'static str) -> Result<Bound<&'a [u8]>, Error> {
    match word {
        b"-" | b"+" => Ok(Bound::Unbounded),
        [b'[', _, ..] => Ok(Bound::Included(&word[1..])),
        [b'(', _, ..] => Ok(Bound::Excluded(&word[1..])),
        _ => Err(Error::Fixed(error)),
    }
}

pub fn vrange(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let count = match args.from(4) {
        [] => -1,
        [count] => integer::parse(count).ok_or(Error::Fixed("ERR invalid COUNT value"))?,
        _ => return Err(Error::Arity),
    };
    let start = parse_bound(args[2], "ERR invalid start range format")?;
    let end = parse_bound(args[3], "ERR invalid end range format")?;
    if args[2] == b"+" || args[3] == b"-" {
        return Err(Error::Fixed("ERR '-' can only be used as first argument, '+' only as second"));
    }
    let names = db.get::<VectorSet>(args.key(1))?.into_iter().flat_map(|set| set.names_from(start));
    let names = names.take_while(|name| RangeBounds::<[u8]>::contains(&(start, end), *name));
    reply.bulks(&Vec::from_iter(names.take(count.try_into().unwrap_or(usize::MAX))));
    Ok(())
}
