//! Reading fields: by name, all at once, by cursor and at random.

use super::{READS_VALUES, prefetch_field, with_hash};
use crate::commands::picks::{Picks, Pool};
use crate::commands::scan::{self, ScanOptions, Scanned};
use crate::engine::prelude::*;
use minium_base::UnixMs;
use minium_base::config::Config;
use minium_types::value::hash::{Field, Hash};
use std::collections::HashSet;

const INSPECTS: &[KeySpec] = &[KeySpec::at(1, "RO")];

pub const COMMANDS: &[Command] = &[
    Command::new("hget", 3, "readonly fast @hash", hget)
        .keys(READS_VALUES)
        .prefetch(prefetch_field)
        .usage("<key> <field>")
        .about("2.0.0", "Reads one field."),
    Command::new("hmget", -3, "readonly fast @hash", hmget)
        .keys(READS_VALUES)
        .prefetch(prefetch_field)
        .usage("<key> <field>...")
        .about("2.0.0", "Reads several fields."),
    Command::new("hexists", 3, "readonly fast @hash", hexists)
        .keys(INSPECTS)
        .prefetch(prefetch_field)
        .usage("<key> <field>")
        .about("2.0.0", "Says whether a hash has a field."),
    Command::new("hstrlen", 3, "readonly fast @hash", hstrlen)
        .keys(INSPECTS)
        .usage("<key> <field>")
        .about("3.2.0", "Measures a field's value, in bytes."),
    Command::new("hlen", 2, "readonly fast @hash", hlen)
        .keys(INSPECTS)
        .usage("<key>")
        .about("2.0.0", "Counts a hash's fields."),
    Command::new("hgetall", 2, "readonly @hash", hgetall)
        .keys(READS_VALUES)
        .tips("nondeterministic_output_order")
        .usage("<key>")
        .about("2.0.0", "Reads a whole hash."),
    Command::new("hkeys", 2, "readonly @hash", hkeys)
        .keys(READS_VALUES)
        .tips("nondeterministic_output_order")
        .usage("<key>")
        .about("2.0.0", "Lists the names of a hash's fields."),
    Command::new("hvals", 2, "readonly @hash", hvals)
        .keys(READS_VALUES)
        .tips("nondeterministic_output_order")
        .usage("<key>")
        .about("2.0.0", "Lists a hash's values, without their names."),
    Command::new("hscan", -3, "readonly @hash", hscan)
        .keys(READS_VALUES)
        .tips("nondeterministic_output")
        .usage(
            "<key> <cursor:int> [MATCH <pattern:pattern>] [COUNT <count:int>] \
             [NOVALUES]",
        )
        .about("2.8.0", "Reads a hash a page at a time."),
    Command::new("hrandfield", -2, "readonly @hash", hrandfield)
        .keys(READS_VALUES)
        .tips("nondeterministic_output")
        .usage("<key> [<count:int> [WITHVALUES]]")
        .about("6.2.0", "Picks fields at random."),
];

/// Calls `write` with the value of the field that the third word names.
#[inline(always)]
fn with_value(db: &mut Db<'_>, args: &Args<'_>, write: impl FnOnce(Option<&[u8]>)) -> Outcome {
    let now = db.now();
    with_hash(db, args.key(1), |hash| {
        write(hash.and_then(|hash| hash.get(args[2], now)).map(|field| field.value));
        Ok(())
    })
}

fn hget(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    with_value(db, args, |value| reply.bulk_or_null(value))
}

fn hexists(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    with_value(db, args, |value| reply.flag(value.is_some()))
}

fn hstrlen(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    with_value(db, args, |value| reply.count(value.map_or(0, <[u8]>::len)))
}

fn hmget(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (now, names) = (db.now(), args.from(2));
    with_hash(db, args.key(1), |hash| {
        reply.array(names.len());
        for name in names {
            reply.bulk_or_null(hash.and_then(|hash| hash.get(name, now)).map(|field| field.value));
        }
        Ok(())
    })
}

/// As in Redis, this counts fields that have lapsed and are yet to be removed.
fn hlen(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.count(db.get::<Hash>(args.key(1))?.map_or(0, Hash::len));
    Ok(())
}

/// Writes `header` with the number of fields, and then each field.
#[inline(always)]
fn write_all(
    db: &mut Db<'_>,
    key: Key<'_>,
    reply: &mut Reply,
    header: fn(&mut Reply, usize),
    write: impl Fn(&mut Reply, Field<'_>) + Send + 'static,
) -> Outcome {
    let Some(hash) = db.get::<Hash>(key)? else {
        header(reply, 0);
        return Ok(());
    };
    let now = db.now();
    let live = || hash.iter().filter(|field| field.is_live(now));
    header(reply, if hash.has_lapsed_fields(now) { live().count() } else { hash.len() });
    if hash.is_long_read() {
        db.read_long(key, |hash: &mut Hash| {
            hash.start_long_read(reply, move |reply, field| {
                if field.is_live(now) {
                    write(reply, field);
                }
            })
        });
    } else {
        live().for_each(|field| write(reply, field));
    }
    Ok(())
}

#[inline(always)]
fn write_field(reply: &mut Reply, field: Field<'_>, with_value: bool) {
    reply.bulk(field.name);
    if with_value {
        reply.bulk(field.value);
    }
}

fn hgetall(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    write_all(db, args.key(1), reply, Reply::map, |reply, field| write_field(reply, field, true))
}

fn hkeys(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    write_all(db, args.key(1), reply, Reply::array, |reply, field| reply.bulk(field.name))
}

fn hvals(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    write_all(db, args.key(1), reply, Reply::array, |reply, field| reply.bulk(field.value))
}

fn hscan(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let cursor = scan::parse_cursor(args[2])?;
    let Some(hash) = db.get::<Hash>(args.key(1))? else {
        scan::write_page(reply, |_| (0, 0));
        return Ok(());
    };
    let options = ScanOptions::parse(args.from(3), Scanned::Hash)?;
    scan::write_page(reply, |reply| {
        let mut strings = 0;
        let next = hash.scan(cursor, options.count, |field| {
            if field.is_live(db.now()) && options.admits(field.name) {
                write_field(reply, field, !options.no_values);
                strings += if options.no_values { 1 } else { 2 };
            }
        });
        (next, strings)
    });
    Ok(())
}

impl<'a> Pool for &'a Hash {
    type Element = Field<'a>;

    fn size(self) -> usize {
        self.len()
    }

    fn elements(self) -> impl Iterator<Item = Field<'a>> {
        self.iter()
    }

    fn draw(self) -> Field<'a> {
        self.random().expect("a hash is not empty")
    }

    fn draws_slowly(self) -> bool {
        self.is_packed()
    }

    fn identity(field: Field<'a>) -> impl std::hash::Hash + Eq {
        field.name
    }
}

impl<'a> Pool for &[Field<'a>] {
    type Element = Field<'a>;

    fn size(self) -> usize {
        self.len()
    }

    fn elements(self) -> impl Iterator<Item = Field<'a>> {
        self.iter().copied()
    }

    fn draw(self) -> Field<'a> {
        self[fastrand::usize(..self.len())]
    }

    /// One walk picks by position, and so keeps fields that are there twice.
    fn draws_slowly(self) -> bool {
        true
    }

    fn identity(field: Field<'a>) -> impl std::hash::Hash + Eq {
        field.name
    }
}

fn hrandfield(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let key = args.key(1);
    let picks = (args.len() > 2).then(|| Picks::parse_with(args.from(2), "withvalues"));
    let picks = picks.transpose()?;
    let (now, config) = (db.now(), db.config());
    with_hash(db, key, |hash| match hash {
        Some(hash) if !hash.has_lapsed_fields(now) => write_picks(hash, picks, config, reply),
        Some(hash) => {
            let wanted = picks.map_or(Picks::Repeated(1), |(picks, _)| picks);
            match draw_live(hash, wanted, now) {
                Some(drawn) => {
                    let all =
                        picks.map(|(_, with_values)| (Picks::Distinct(drawn.len()), with_values));
                    write_picks(&drawn[..], all, config, reply)
                }
                None => write_picks(&hash.live_fields(now)[..], picks, config, reply),
            }
        }
        None => write_picks(&[][..], picks, config, reply),
    })
}

/// Draws until it has enough fields that have not lapsed, or gives up because too few are left.
/// Removing the others first could take any time.
fn draw_live(hash: &Hash, picks: Picks, now: UnixMs) -> Option<Vec<Field<'_>>> {
    const DRAWS_PER_PICK: usize = 256;
    let count = picks.among(usize::MAX);
    let draws = count.checked_mul(DRAWS_PER_PICK).filter(|&draws| draws < hash.len())?;
    let (mut seen, may_repeat) = (HashSet::new(), matches!(picks, Picks::Repeated(_)));
    let live = (0..draws).map(|_| hash.draw()).filter(|field| field.is_live(now));
    let drawn =
        Vec::from_iter(live.filter(|field| may_repeat || seen.insert(field.name)).take(count));
    (drawn.len() == count).then_some(drawn)
}

fn write_picks<'a>(
    pool: impl Pool<Element = Field<'a>>,
    picks: Option<(Picks, bool)>,
    config: &Config,
    reply: &mut Reply,
) -> Outcome {
    match (pool.size(), picks) {
        (size, None) => reply.bulk_or_null((size > 0).then(|| pool.draw().name)),
        (0, Some(_)) => reply.array(0),
        (size, Some((picks, with_values))) => {
            let is_nested = with_values && reply.resp3;
            reply.array(picks.among(size) * if with_values && !is_nested { 2 } else { 1 });
            picks.write(pool, config, reply, |reply, field| {
                if is_nested {
                    reply.array(2);
                }
                write_field(reply, field, with_values);
            })?;
        }
    }
    Ok(())
}
