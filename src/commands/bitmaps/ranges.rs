//! Counting and searching a range of bits.

use crate::engine::prelude::*;
use minium_types::encoding::bits;
use std::ops::Range;

pub const COMMANDS: &[Command] = &[
    Command::new("bitcount", -2, "readonly @bitmap", bitcount)
        .keys(&[KeySpec::at(1, "RO access")])
        .usage("<key> [<start:int> [<end:int> [BYTE | BIT]]]")
        .about("2.6.0", "Counts the ones in a string, or in part of it."),
    Command::new("bitpos", -3, "readonly @bitmap", bitpos)
        .keys(&[KeySpec::at(1, "RO access")])
        .usage("<key> <bit:int> [<start:int> [<end:int> [BYTE | BIT]]]")
        .about("2.8.7", "Finds the first one or zero in a string, or in part of it."),
];

/// An inclusive pair of indexes, where a negative one counts from the end.
struct Span {
    first: i64,
    last: i64,
    /// The bits that one index covers.
    unit: usize,
}

impl Span {
    const WHOLE: Span = Span { first: 0, last: -1, unit: 8 };

    /// Unlike in a list's range, a last index before the start still picks the first unit.
    fn within(&self, string: &[u8]) -> Range<usize> {
        let len = string.len() * 8 / self.unit;
        let resolve = |index: i64| match usize::try_from(index) {
            Ok(index) => index,
            Err(_) => len.saturating_sub(index.unsigned_abs() as usize),
        };
        let end = len.min(resolve(self.last) + 1);
        resolve(self.first).min(end) * self.unit..end * self.unit
    }
}

fn unit(word: Option<&&[u8]>) -> Result<usize, Error> {
    match word {
        Some(word) if word.is("bit") => Ok(1),
        Some(word) if !word.is("byte") => Err(Error::SYNTAX),
        _ => Ok(8),
    }
}

fn bitcount(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let span = match args.from(2) {
        [] => Span::WHOLE,
        [first] => Span { first: first.integer()?, ..Span::WHOLE },
        [first, last] | [first, last, _] => {
            Span { first: first.integer()?, last: last.integer()?, unit: unit(args.get(4))? }
        }
        _ => return Err(Error::SYNTAX),
    };
    let string = db.string(args.key(1))?.unwrap_or_default();
    let is_backwards = span.last < span.first && span.first < 0;
    reply.count(if is_backwards { 0 } else { bits::count(string, span.within(string)) });
    Ok(())
}

fn bitpos(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let bit = match args[2].integer()? {
        bit @ 0..=1 => bit == 1,
        _ => return Err(Error::Fixed("ERR The bit argument must be 1 or 0.")),
    };
    let span = match args.from(3) {
        [] => Span::WHOLE,
        [first] => Span { first: first.integer()?, ..Span::WHOLE },
        // Given a bad unit and a bad last index, Redis reports the unit.
        [first, last] | [first, last, _] => {
            Span { first: first.integer()?, unit: unit(args.get(5))?, last: last.integer()? }
        }
        _ => return Err(Error::SYNTAX),
    };
    let position = match db.string(args.key(1))? {
        None => (!bit).then_some(0),
        Some(string) => {
            let range = span.within(string);
            // Without a last index, the search runs on into the zeros after the string.
            let finds_padding = !bit && args.len() < 5 && !range.is_empty();
            let padding = finds_padding.then_some(range.end);
            bits::position(string, range, bit).or(padding)
        }
    };
    reply.integer(position.map_or(-1, |position| position as i64));
    Ok(())
}
