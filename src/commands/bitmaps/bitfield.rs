//! BITFIELD: a string as a row of integers of any width.

use super::{SETBIT, bit_offset};
use crate::engine::prelude::*;
use crate::engine::table::flags::KEY_FLAGS;
use minium_base::integer;
use minium_types::encoding::bits::{Field, Overflow};
use minium_types::value;
use smallvec::SmallVec;

pub const COMMANDS: &[Command] = &[
    Command::new("bitfield", -2, "write denyoom @bitmap", bitfield)
        .keys(&[KeySpec::at(1, "RW access update variable_flags")])
        .key_flags_from(key_flags)
        .usage(
            "<key> [GET (<encoding> <offset:int>) | ([OVERFLOW (WRAP | SAT | FAIL)] \
             (SET (<encoding> <offset:int> <value:int>) | INCRBY (<encoding> \
             <offset:int> <increment:int>)))]...",
        )
        .about("3.2.0", "Reads, writes and increments integers packed into a string."),
    Command::new("bitfield_ro", -2, "readonly fast @bitmap", bitfield_ro)
        .keys(&[KeySpec::at(1, "RO access")])
        .usage("<key> [GET (<encoding> <offset:int>)]...")
        .about("6.0.0", "Reads integers packed into a string."),
];

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Get,
    Set(i64),
    Increment(i64),
}

struct Step {
    action: Action,
    field: Field,
    overflow: Overflow,
}

fn parse_steps(db: &Db<'_>, mut words: &[&[u8]]) -> Result<SmallVec<[Step; 8]>, Error> {
    let (mut steps, mut overflow) = (SmallVec::new(), Overflow::Wrap);
    loop {
        words = match words {
            [] => return Ok(steps),
            [name, policy, rest @ ..] if name.is("overflow") => {
                overflow = parse_overflow(policy)?;
                rest
            }
            [name, kind, offset, rest @ ..] if name.is("get") => {
                let field = parse_field(db, kind, offset)?;
                steps.push(Step { action: Action::Get, field, overflow });
                rest
            }
            [name, kind, offset, number, rest @ ..] if name.is("set") || name.is("incrby") => {
                let field = parse_field(db, kind, offset)?;
                let action = if name.is("set") { Action::Set } else { Action::Increment };
                steps.push(Step { action: action(number.integer()?), field, overflow });
                rest
            }
            _ => return Err(Error::SYNTAX),
        }
    }
}

fn parse_overflow(word: &[u8]) -> Result<Overflow, Error> {
    [("wrap", Overflow::Wrap), ("sat", Overflow::Saturate), ("fail", Overflow::Fail)]
        .into_iter()
        .find_map(|(name, overflow)| word.is(name).then_some(overflow))
        .ok_or(Error::Fixed("ERR Invalid OVERFLOW type specified"))
}

fn parse_field(db: &Db<'_>, kind: &[u8], offset: &[u8]) -> Result<Field, Error> {
    const BAD_KIND: Error = Error::Fixed(
        "ERR Invalid bitfield type. Use something like i16 u8. Note that u64 is not supported but i64 is.",
    );
    let (signed, width) =
        match kind.split_first().map(|(sign, width)| (sign, integer::parse(width))) {
            Some((b'i', Some(width @ 1..=64))) => (true, width as u32),
            Some((b'u', Some(width @ 1..=63))) => (false, width as u32),
            _ => return Err(BAD_KIND),
        };
    let offset = match offset {
        [b'#', index @ ..] => bit_offset(db, index, width as usize)?,
        _ => bit_offset(db, offset, 1)?,
    };
    Ok(Field { offset, width, signed })
}

impl Step {
    /// Replies, and says whether it made a change, which any write to a string that `has_grown` is.
    /// A field that it writes is inside the string.
    fn run(&self, string: &mut [u8], has_grown: bool, reply: &mut Reply) -> bool {
        let old = self.field.read(string);
        let wanted = match self.action {
            Action::Get => old.into(),
            Action::Set(number) => self.widen(number),
            Action::Increment(step) => i128::from(old) + i128::from(step),
        };
        let Some(new) = self.field.fit(wanted, self.overflow) else {
            reply.null();
            return false;
        };
        if new != old {
            self.field.write(string, new);
        }
        reply.integer(if matches!(self.action, Action::Set(_)) { old } else { new });
        new != old || has_grown && self.action != Action::Get
    }

    /// Redis takes some negative arguments of SET as too large, not too small: any for an unsigned
    /// field, and for a narrow signed one, those whose distance from its top overflows 64 bits.
    fn widen(&self, number: i64) -> i128 {
        let (least, most) = self.field.bounds().into_inner();
        let counts_as_large =
            number < least && (!self.field.signed || most.checked_sub(number).is_none());
        if counts_as_large { number.cast_unsigned().into() } else { number.into() }
    }
}

/// How long the string must be for the steps that write, if any does.
fn written_len(steps: &[Step]) -> Option<usize> {
    steps.iter().filter(|step| step.action != Action::Get).map(|step| step.field.end()).max()
}

fn read_fields(db: &Db<'_>, key: Key<'_>, steps: &[Step], reply: &mut Reply) -> Outcome {
    let string = db.string(key)?.unwrap_or_default();
    reply.array(steps.len());
    steps.iter().for_each(|step| reply.integer(step.field.read(string)));
    Ok(())
}

fn bitfield(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (key, steps) = (args.key(1), parse_steps(db, args.from(2))?);
    let Some(len) = written_len(&steps) else {
        return read_fields(db, key, &steps, reply);
    };
    let changed = steps.iter().map(|step| step.field.offset / 8..step.field.end());
    let string = db.slot(key).into_editable_string(changed)?;
    let (has_grown, mut changed) = (len > string.len(), false);
    value::lengthen(string, len);
    reply.array(steps.len());
    for step in &steps {
        changed |= step.run(string, has_grown, reply);
    }
    if changed {
        db.edited(key, SETBIT);
    } else if has_grown {
        db.changed(key, Event::BOOKKEEPING);
    }
    Ok(())
}

fn bitfield_ro(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let steps = parse_steps(db, args.from(2))?;
    if written_len(&steps).is_some() {
        return Err(Error::Fixed("ERR BITFIELD_RO only supports the GET subcommand"));
    }
    read_fields(db, args.key(1), &steps, reply)
}

fn key_flags(words: &[&[u8]], _: usize) -> u64 {
    if words[2..].iter().any(|word| word.is("set") || word.is("incrby")) {
        const { KEY_FLAGS.parse("RW access update") }
    } else {
        const { KEY_FLAGS.parse("RO access") }
    }
}
