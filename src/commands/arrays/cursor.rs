//! Writing at an array's cursor, as to a log or a ring, and reading what came last.

use super::{BAD_INDEX, READS, Span, UPDATES, write_unsigned};
use crate::engine::prelude::*;
use minium_base::integer;
use minium_types::value::array::Array;

pub const COMMANDS: &[Command] = &[
    Command::new("arinsert", -3, "write denyoom fast @array", arinsert)
        .keys(UPDATES)
        .usage("<key> <value>...")
        .about("8.8.0", "Stores values at the cursor, and gives the last one's index."),
    Command::new("arring", -4, "write denyoom @array", arring)
        .keys(UPDATES)
        .usage("<key> <size:int> <value>...")
        .about("8.8.0", "Stores values at the cursor, which wraps round at a size."),
    Command::new("arnext", 2, "readonly fast @array", arnext)
        .keys(READS)
        .usage("<key>")
        .about("8.8.0", "Says where the cursor is."),
    Command::new("arseek", 3, "write fast @array", arseek)
        .keys(UPDATES)
        .usage("<key> <index:int>")
        .about("8.8.0", "Moves the cursor."),
    Command::new("arlastitems", -3, "readonly @array", arlastitems)
        .keys(READS)
        .usage("<key> <count:int> [REV]")
        .about("8.8.0", "Reads the indexes just before the cursor, wrapping round at the start."),
];

fn arinsert(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (key, values) = (args.key(1), args.from(2));
    // Nothing below can fail on an array that was only just made.
    let array = db.slot(key).or_insert_with(Array::default)?;
    let end = array.cursor().checked_add(values.len() as u64);
    let end = end.ok_or(Error::Fixed("ERR insert index overflow"))?;
    array.set(array.cursor(), values);
    array.set_cursor(end);
    db.changed(key, Event(Class::Array, "arinsert"));
    write_unsigned(end - 1, reply);
    Ok(())
}

fn arring(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let size = match integer::parse(args[2]).ok_or(Error::Fixed("ERR invalid size"))? {
        ..1 => return Err(Error::Fixed("ERR size must be positive")),
        size => size as u64,
    };
    let (key, mut values) = (args.key(1), args.from(3));
    let array = db.slot(key).or_insert_with(Array::default)?;
    // A ring that has wrapped round must be unrolled before it can grow.
    let len = array.len();
    let is_resized = size < len || size > len && (1..len).contains(&array.cursor());
    let resized = is_resized.then(|| unrolled(array, size));
    let old = resized.map(|resized| array.replace(resized));
    while !values.is_empty() {
        let first = array.cursor() % size;
        let (now, later) = values.split_at(values.len().min((size - first) as usize));
        array.set(first, now);
        array.set_cursor(first + now.len() as u64);
        values = later;
    }
    write_unsigned(array.cursor() - 1, reply);
    if let Some(old) = old {
        db.keyspace().reclaimer.free_part(old.allocations(), old);
    }
    db.changed(key, Event(Class::Array, "arring"));
    Ok(())
}

/// The newest values of a ring, from index 0 on: up to `most`, and none from beyond a gap.
fn unrolled(ring: &Array, most: u64) -> Array {
    let len = ring.len();
    let newest = ring.cursor().checked_sub(1).map_or(len - 1, |index| index % len);
    let backwards = ring.range(0..=newest).rev().chain(ring.range(newest + 1..=u64::MAX).rev());
    let unbroken = backwards.zip((0..=newest).rev().chain((0..len).rev()));
    let unbroken = unbroken.map_while(|((index, value), next)| (index == next).then_some(value));
    let mut values = Vec::from_iter(unbroken.take(most as usize));
    values.reverse();
    let mut array = Array::default();
    array.set(0, &values);
    array.set_cursor(values.len() as u64);
    array
}

fn arnext(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    match db.get::<Array>(args.key(1))?.map_or(0, Array::cursor) {
        u64::MAX => reply.null(),
        cursor => write_unsigned(cursor, reply),
    }
    Ok(())
}

fn arseek(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (key, cursor) = (args.key(1), integer::parse_unsigned(args[2]).ok_or(BAD_INDEX)?);
    let exists = db.get_mut::<Array>(key)?.map(|array| array.set_cursor(cursor)).is_some();
    if exists {
        db.changed(key, Event(Class::Array, "arseek"));
    }
    reply.flag(exists);
    Ok(())
}

fn arlastitems(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let count = integer::parse(args[2]).ok_or(Error::Fixed("ERR invalid COUNT"))?;
    let is_newest_first = match args.from(3) {
        _ if count <= 0 => {
            reply.array(0);
            return Ok(());
        }
        [] => false,
        [option] if option.is("rev") => true,
        [_] => return Err(Error::SYNTAX),
        _ => return Err(Error::Arity),
    };
    let Some(array) = db.get::<Array>(args.key(1))? else {
        reply.array(0);
        return Ok(());
    };
    let (count, len) = ((count as u64).min(array.count() as u64), array.len());
    let end = if array.cursor() == 0 { len } else { array.cursor() };
    let wrapped = count.saturating_sub(end);
    let older = (wrapped > 0).then(|| Span { start: len - wrapped, end: len - 1 });
    let spans = older.into_iter().chain([Span { start: end - (count - wrapped), end: end - 1 }]);
    reply.array(count as usize);
    if is_newest_first {
        let spans = spans.rev().map(|Span { start, end }| Span { start: end, end: start });
        spans.for_each(|span| span.write_each(Some(array), reply));
    } else {
        spans.for_each(|span| span.write_each(Some(array), reply));
    }
    Ok(())
}
