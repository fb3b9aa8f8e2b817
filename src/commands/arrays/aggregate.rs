//! AROP, which sums up a range of an array.

use super::{READS, Span};
use crate::engine::prelude::*;
use minium_base::float::{self, Extended};
use minium_base::integer;
use minium_types::value::array::{Array, spell_double};
use std::cmp::Ordering;

pub const COMMANDS: &[Command] = &[Command::new("arop", -5, "readonly @array", arop)
    .keys(READS)
    .usage("<key> <start:int> <end:int> (SUM | MIN | MAX | AND | OR | XOR | MATCH, <value> | USED)")
    .about("8.8.0", "Adds up, compares, combines or counts the values in a range.")];

#[derive(Clone, Copy)]
enum Operation {
    Sum,
    Extreme(Ordering),
    Bitwise(fn(i64, i64) -> i64),
    Match,
    Used,
}

const OPERATIONS: [(&str, Operation); 8] = [
    ("sum", Operation::Sum),
    ("min", Operation::Extreme(Ordering::Less)),
    ("max", Operation::Extreme(Ordering::Greater)),
    ("and", Operation::Bitwise(|left, right| left & right)),
    ("or", Operation::Bitwise(|left, right| left | right)),
    ("xor", Operation::Bitwise(|left, right| left ^ right)),
    ("match", Operation::Match),
    ("used", Operation::Used),
];

/// Redis computes in `long double`, which holds any 64-bit integer. Those need no emulation.
#[derive(Clone, Copy)]
enum Number {
    Whole(i64),
    Other(Extended),
}

impl Number {
    #[inline]
    fn parse(value: &[u8]) -> Option<Self> {
        match integer::parse(value) {
            Some(whole) => Some(Self::Whole(whole)),
            None => parse_other(value).map(Self::Other),
        }
    }

    fn extended(self) -> Extended {
        match self {
            Self::Whole(whole) => i128::from(whole).into(),
            Self::Other(number) => number,
        }
    }

    #[inline]
    fn plus(self, other: Self) -> Self {
        match (self, other) {
            (Self::Whole(left), Self::Whole(right)) if let Some(sum) = left.checked_add(right) => {
                Self::Whole(sum)
            }
            _ => Self::Other(self.extended() + other.extended()),
        }
    }

    #[inline]
    fn compare(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Whole(left), Self::Whole(right)) => Some(left.cmp(&right)),
            _ => self.extended().partial_cmp(&other.extended()),
        }
    }

    #[inline]
    fn truncate(self) -> Option<i64> {
        match self {
            Self::Whole(whole) => Some(whole),
            Self::Other(number) => number.truncate(),
        }
    }

    fn write(self, reply: &mut Reply) {
        match self {
            Self::Whole(whole) if whole.unsigned_abs() < 10u64.pow(17) => reply.bulk_integer(whole),
            _ => reply.text(&self.extended().to_significant_text()),
        }
    }
}

/// Redis holds a decimal as a double where that has two bits to spare and spells the same, and
/// the last digits of a sum show it.
fn parse_other(value: &[u8]) -> Option<Extended> {
    let double = float::parse(value).filter(|double| {
        double.to_bits() % 4 == 0
            && !value.iter().any(u8::is_ascii_alphabetic)
            && spell_double(*double).as_ref() == value
    });
    double.map(Extended::from).or_else(|| Extended::parse(value))
}

/// Combines what `read` makes of each value, in the order of `span`.
#[inline]
fn reduce<T: Copy>(
    (array, span): (Option<&Array>, Span),
    read: impl Fn(&[u8]) -> Option<T>,
    combine: impl Fn(T, T) -> T,
) -> Option<T> {
    let mut total = None;
    span.visit_while(array, |_, value| {
        if let Some(next) = read(value) {
            total = Some(total.map_or(next, |total| combine(total, next)));
        }
        true
    });
    total
}

fn arop(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let span = Span::parse(args[2], args[3])?;
    let named = OPERATIONS.into_iter().find(|(name, _)| args[4].is(name));
    let (_, operation) = named.ok_or(Error::Fixed("ERR unknown operation"))?;
    match (operation, args.len()) {
        (Operation::Match, 6) => {}
        (Operation::Match, _) => return Err(Error::Fixed("ERR MATCH requires a value argument")),
        (_, 6..) => return Err(Error::Arity),
        _ => {}
    }
    let array = db.get::<Array>(args.key(1))?;
    let mut write = |number: Option<Number>| match number {
        Some(number) => number.write(reply),
        None => reply.null(),
    };
    match operation {
        Operation::Sum => write(reduce((array, span), Number::parse, Number::plus)),
        Operation::Extreme(side) => write(reduce((array, span), Number::parse, |best, next| {
            if next.compare(best) == Some(side) { next } else { best }
        })),
        Operation::Bitwise(combine) => {
            match reduce((array, span), |value| Number::parse(value)?.truncate(), combine) {
                Some(bits) => reply.integer(bits),
                None => reply.null(),
            }
        }
        Operation::Match => {
            let values = array.into_iter().flat_map(|array| array.range(span.indexes()));
            reply.count(values.filter(|(_, value)| *value == args[5]).count());
        }
        Operation::Used => reply.count(array.map_or(0, |array| array.count_in(span.indexes()))),
    }
    Ok(())
}
