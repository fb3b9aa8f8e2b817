//! Parts of a string.

use crate::engine::prelude::*;
use minium_base::memory::footprint;
use minium_types::value;

pub const COMMANDS: &[Command] = &[
    Command::new("strlen", 2, "readonly fast @string", strlen)
        .keys(&[KeySpec::at(1, "RO")])
        .usage("<key>")
        .about("2.2.0", "Counts a string's bytes."),
    Command::new("append", 3, "write denyoom fast @string", append)
        .keys(&[KeySpec::at(1, "RW insert")])
        .usage("<key> <value>")
        .about("2.0.0", "Adds bytes to the end of a string."),
    Command::new("getrange", 4, "readonly @string", getrange)
        .keys(&[KeySpec::at(1, "RO access")])
        .usage("<key> <start:int> <end:int>")
        .about("2.4.0", "Reads the bytes between two offsets."),
    Command::new("substr", 4, "readonly @string", getrange)
        .keys(&[KeySpec::at(1, "RO access")])
        .usage("<key> <start:int> <end:int>")
        .about("1.0.0", "The old name of GETRANGE."),
    Command::new("setrange", 4, "write denyoom @string", setrange)
        .keys(&[KeySpec::at(1, "RW update")])
        .usage("<key> <offset:int> <value>")
        .about("2.2.0", "Writes bytes at an offset, padding with zeros up to it."),
];

fn strlen(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.count(db.string(args.key(1))?.map_or(0, <[u8]>::len));
    Ok(())
}

fn append(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (key, tail, longest) = (args.key(1), args[2], db.config().proto_max_bulk_len);
    let mut slot = db.slot(key);
    let len = slot.string()?.map_or(0, <[u8]>::len) + tail.len();
    if !slot.exists() {
        slot.set_string(tail, None);
    } else if len > longest {
        return Err(Error::STRING_TOO_LONG);
    } else if !slot.append_in_place(tail) {
        let string = slot.into_growing_string([], footprint(len))?;
        value::reserve(string, len);
        string.extend_from_slice(tail);
    }
    db.edited(key, Event(Class::String, "append"));
    reply.count(len);
    Ok(())
}

fn getrange(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (first, last) = (args[2].integer()?, args[3].integer()?);
    let string = db.string(args.key(1))?.unwrap_or_default();
    // Unlike LRANGE, an end before the start of the string is taken as its first byte.
    let offset =
        |index: i64| if index < 0 { (index + string.len() as i64).max(0) } else { index } as usize;
    let is_backwards = last < first && first < 0;
    let range = offset(first)..string.len().min(offset(last) + 1);
    reply.bulk(string.get(range).filter(|_| !is_backwards).unwrap_or_default());
    Ok(())
}

fn setrange(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (key, patch, longest) = (args.key(1), args[3], db.config().proto_max_bulk_len);
    let offset = usize::try_from(args[2].integer()?)
        .map_err(|_| Error::Fixed("ERR offset is out of range"))?;
    let slot = db.slot(key);
    let len = slot.string()?.map_or(0, <[u8]>::len);
    if patch.is_empty() {
        reply.count(len);
        return Ok(());
    }
    let end = offset + patch.len();
    if end > longest {
        return Err(Error::STRING_TOO_LONG);
    }
    let string = slot.into_growing_string(Some(offset..end), end)?;
    value::lengthen(string, end);
    string[offset..end].copy_from_slice(patch);
    db.edited(key, Event(Class::String, "setrange"));
    reply.count(len.max(end));
    Ok(())
}
