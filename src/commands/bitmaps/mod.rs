//! Strings as arrays of bits.

mod bitfield;
mod ranges;

use crate::engine::prelude::*;
use minium_base::{integer, prefetch};
use minium_types::encoding::bits::{self, Operation, Selection};
use minium_types::value::{self, Value};

pub const COMMANDS: &[&[Command]] = &[BITS, ranges::COMMANDS, bitfield::COMMANDS];

const BITS: &[Command] = &[
    Command::new("getbit", 3, "readonly fast @bitmap", getbit)
        .keys(&[KeySpec::at(1, "RO access")])
        .prefetch(prefetch_bit)
        .usage("<key> <offset:int>")
        .about("2.2.0", "Reads one bit of a string."),
    Command::new("setbit", 4, "write denyoom @bitmap", setbit)
        .keys(&[KeySpec::at(1, "RW access update")])
        .prefetch(prefetch_bit)
        .usage("<key> <offset:int> <value:int>")
        .about("2.2.0", "Writes one bit of a string and gives back the old one."),
    Command::new("bitop", -4, "write denyoom @bitmap", bitop)
        .keys(&[KeySpec::at(2, "OW update"), KeySpec::range(3, -1, 1, "RO access")])
        .usage("(AND | OR | XOR | NOT | DIFF | DIFF1 | ANDOR | ONE) <destkey:key> <key:key2>...")
        .about("2.6.0", "Stores a bitwise combination of strings."),
];

const SETBIT: Event = Event(Class::String, "setbit");

/// The bit offset that `word` gives in steps of `unit` bits. It is inside the longest string.
fn bit_offset(db: &Db<'_>, word: &[u8], unit: usize) -> Result<usize, Error> {
    integer::parse(word)
        .and_then(|steps| usize::try_from(steps.checked_mul(unit as i64)?).ok())
        .filter(|offset| offset / 8 < db.config().proto_max_bulk_len)
        .ok_or(Error::Fixed("ERR bit offset is not an integer or out of range"))
}

fn prefetch_bit(value: &Value, words: &[&[u8]], round: u8) {
    if let (Some(string), [_, _, offset, ..], 0) = (value.string(), words, round)
        && let Some(byte) = integer::parse(offset).and_then(|bit| string.get(bit as usize / 8))
    {
        prefetch(byte);
    }
}

fn getbit(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let offset = bit_offset(db, args[2], 1)?;
    reply.flag(bits::get(db.string(args.key(1))?.unwrap_or_default(), offset));
    Ok(())
}

fn setbit(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (key, offset) = (args.key(1), bit_offset(db, args[2], 1)?);
    let bit = match args[3] {
        b"0" => false,
        b"1" => true,
        _ => return Err(Error::Fixed("ERR bit is not an integer or out of range")),
    };
    let string = db.slot(key).into_editable_string(Some(offset / 8..offset / 8 + 1))?;
    let grows = offset / 8 >= string.len();
    value::lengthen(string, offset / 8 + 1);
    let old = bits::replace(string, offset, bit);
    if grows || old != bit {
        db.edited(key, SETBIT);
    }
    reply.flag(old);
    Ok(())
}

#[derive(Clone, Copy)]
enum Operator {
    Combine(Operation),
    Select(Selection),
}

const OPERATORS: [(&str, Operator); 8] = [
    ("AND", Operator::Combine(Operation::And)),
    ("OR", Operator::Combine(Operation::Or)),
    ("XOR", Operator::Combine(Operation::Xor)),
    ("NOT", Operator::Combine(Operation::Not)),
    ("DIFF", Operator::Select(Selection::OnlyFirst)),
    ("DIFF1", Operator::Select(Selection::OnlyOthers)),
    ("ANDOR", Operator::Select(Selection::FirstAndOther)),
    ("ONE", Operator::Select(Selection::Once)),
];

fn bitop(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (name, operator) =
        OPERATORS.into_iter().find(|(name, _)| args[1].is(name)).ok_or(Error::SYNTAX)?;
    match operator {
        Operator::Combine(Operation::Not) if args.len() > 4 => {
            return Err(Error::Fixed("ERR BITOP NOT must be called with a single source key."));
        }
        Operator::Select(selection) if selection != Selection::Once && args.len() < 5 => {
            let text = format!("ERR BITOP {name} must be called with at least two source keys.");
            return Err(text.into());
        }
        _ => {}
    }
    let sources = (3..args.len()).map(|at| db.string(args.key(at)).map(Option::unwrap_or_default));
    let sources = sources.collect::<Result<Vec<_>, _>>()?;
    let result = match operator {
        Operator::Combine(operation) => bits::combine(operation, &sources),
        Operator::Select(selection) => bits::select(selection, &sources),
    };
    reply.count(result.len());
    let target = args.key(2);
    if result.is_empty() {
        db.delete(target);
    } else {
        db.slot(target).set(Value::String(result), None);
        db.replaced(target, Event(Class::String, "set"));
    }
    Ok(())
}
