//! Reading an array's values, and its size.

use super::{READS, Span, index, limit, write_unsigned};
use crate::engine::prelude::*;
use minium_types::encoding::array_slice::{POSITIONS, Slice};
use minium_types::value::array::Array;

pub const COMMANDS: &[Command] = &[
    Command::new("arget", 3, "readonly fast @array", arget)
        .keys(READS)
        .usage("<key> <index:int>")
        .about("8.8.0", "Reads the value at an index."),
    Command::new("armget", -3, "readonly fast @array", armget)
        .keys(READS)
        .usage("<key> <index:int>...")
        .about("8.8.0", "Reads the values at several indexes."),
    Command::new("argetrange", 4, "readonly @array", argetrange)
        .keys(READS)
        .usage("<key> <start:int> <end:int>")
        .about("8.8.0", "Reads up to a million neighbouring indexes, with a null for each gap."),
    Command::new("arscan", -4, "readonly @array", arscan)
        .keys(READS)
        .usage("<key> <start:int> <end:int> [LIMIT <limit:int>]")
        .about("8.8.0", "Lists the indexes in a range that have values, with those values."),
    Command::new("arlen", 2, "readonly fast @array", arlen)
        .keys(READS)
        .usage("<key>")
        .about("8.8.0", "Gives one more than an array's greatest index."),
    Command::new("arcount", 2, "readonly fast @array", arcount)
        .keys(READS)
        .usage("<key>")
        .about("8.8.0", "Counts an array's values."),
    Command::new("arinfo", -2, "readonly @array", arinfo)
        .keys(READS)
        .usage("<key> [FULL]")
        .about("8.8.0", "Describes an array, and the slices that hold it."),
];

/// Gaps make a reply that the data does not bound.
const MAX_RANGE: u64 = 1_000_000;

fn arget(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (array, index) = (db.get::<Array>(args.key(1))?, index(args[2])?);
    reply.bulk_or_null(array.and_then(|array| array.get(index)));
    Ok(())
}

fn armget(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let array = db.get::<Array>(args.key(1))?;
    reply.array(args.len() - 2);
    for word in args.from(2) {
        let index = index(word)?;
        reply.bulk_or_null(array.and_then(|array| array.get(index)));
    }
    Ok(())
}

fn argetrange(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (span, array) = (Span::parse(args[2], args[3])?, db.get::<Array>(args.key(1))?);
    let len = span.start.abs_diff(span.end) + 1;
    if len > MAX_RANGE {
        return Err(format!("ERR range exceeds maximum of {MAX_RANGE} items").into());
    }
    reply.array(len as usize);
    span.write_each(array, reply);
    Ok(())
}

fn arscan(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let span = Span::parse(args[2], args[3])?;
    let limit = match args.from(4) {
        [] => usize::MAX,
        [option, count] if option.is("limit") => limit(count)?,
        [_, _] => return Err(Error::SYNTAX),
        _ => return Err(Error::Arity),
    };
    span.write_found(db.get::<Array>(args.key(1))?, (limit, true), reply, |_| true);
    Ok(())
}

fn arlen(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    write_unsigned(db.get::<Array>(args.key(1))?.map_or(0, Array::len), reply);
    Ok(())
}

fn arcount(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.count(db.get::<Array>(args.key(1))?.map_or(0, Array::count));
    Ok(())
}

/// The figures about slices are those of minium's own layout, in which a full slice counts as dense.
fn arinfo(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let is_full = match args.from(2) {
        [] => false,
        [option] if option.is("full") => true,
        _ => return Err(Error::SYNTAX),
    };
    let array = db.get::<Array>(args.key(1))?.ok_or(Error::NO_SUCH_KEY)?;
    let (count, slices) = (array.count() as u64, array.slices().len() as u64);
    let write = |reply: &mut Reply, (name, number)| {
        reply.text(name);
        write_unsigned(number, reply);
    };
    reply.map(if is_full { 12 } else { 7 });
    for figure in [
        ("count", count),
        ("len", array.len()),
        ("next-insert-index", if array.cursor() == u64::MAX { 0 } else { array.cursor() }),
        ("slices", slices),
        ("directory-size", slices),
        ("super-dir-entries", 0),
        ("slice-size", POSITIONS),
    ] {
        write(reply, figure);
    }
    if is_full {
        let dense =
            array.slices().map(Slice::len).filter(|&len| len == POSITIONS as usize).count() as u64;
        let sparse = slices - dense;
        write(reply, ("dense-slices", dense));
        write(reply, ("sparse-slices", sparse));
        for (name, total, among) in [
            ("avg-dense-size", dense * POSITIONS, dense),
            ("avg-dense-fill", dense, dense),
            ("avg-sparse-size", count - dense * POSITIONS, sparse),
        ] {
            reply.text(name);
            reply.double(total as f64 / among.max(1) as f64);
        }
    }
    Ok(())
}
