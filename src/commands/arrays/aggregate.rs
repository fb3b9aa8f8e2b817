//! AROP, which sums up a range of an array.

use super::{READS, Span};
use crate::engine::prelude::*;
use minium_base::float::{self, Extended, ShortDecimal, fixed};
use minium_base::vectorise::vectorise;
use minium_base::{bytes, integer};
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
    /// An index into what `combine_bits` gives.
    Bitwise(usize),
    Match,
    Used,
}

const OPERATIONS: [(&str, Operation); 8] = [
    ("sum", Operation::Sum),
    ("min", Operation::Extreme(Ordering::Less)),
    ("max", Operation::Extreme(Ordering::Greater)),
    ("and", Operation::Bitwise(0)),
    ("or", Operation::Bitwise(1)),
    ("xor", Operation::Bitwise(2)),
    ("match", Operation::Match),
    ("used", Operation::Used),
];

/// The value as a double, if that is no more than 2^53 and needs no rounding.
#[inline(always)]
fn parse_exactly(value: &[u8]) -> Option<f64> {
    ShortDecimal::parse(value)?.to_exact_double()
}

/// Redis holds a decimal as a double where that has two bits to spare and spells the same, and
/// the last digits of a sum show it.
#[inline(never)]
fn parse(value: &[u8]) -> Option<Extended> {
    let short = ShortDecimal::parse(value);
    if let Some(exact) = short.and_then(ShortDecimal::to_exact_double) {
        return Some(exact.into());
    }
    let double = short.and_then(ShortDecimal::to_double).or_else(|| float::parse(value));
    let double = double.filter(|double| {
        let is_padded = matches!(value, [b'0', b'0'..=b'9', ..] | [b'-', b'0', b'0'..=b'9', ..]);
        double.to_bits() % 4 == 0
            && (short.is_some_and(ShortDecimal::is_shortest_form) && !is_padded
                || !value.iter().any(u8::is_ascii_alphabetic)
                    && spell_double(*double).as_ref() == value)
    });
    double
        .map(Extended::from)
        .or_else(|| short.map(Extended::from).or_else(|| Extended::parse(value)))
}

/// Combines the values as fixed-point numbers, if there are any and all are such.
#[inline(always)]
fn fold_fixed<T: Copy>(
    (array, span): (Option<&Array>, Span),
    mut total: T,
    combine: impl Fn(T, i64) -> T,
) -> Option<T> {
    let (mut has_any, mut buffer) = (false, [0; fixed::MAX_COUNT]);
    for (_, values) in array?.range_by_slice(span.indexes()) {
        let (bytes, lengths) = values.packed();
        let numbers = fixed::parse_all(bytes, lengths, &mut buffer)?;
        has_any |= !numbers.is_empty();
        total = vectorise(
            #[inline(always)]
            || numbers.iter().fold(total, |total, &next| combine(total, next)),
        );
    }
    has_any.then_some(total)
}

fn write_fixed(units: i64, reply: &mut Reply) {
    reply.bulk(&float::c::format(units as f64 / f64::from(1 << fixed::FRACTION_BITS), 17));
}

fn sum(values: (Option<&Array>, Span), reply: &mut Reply) {
    // A sum that a double holds at every step is the same in any order.
    let add = |(sum, largest): (i64, u64), next: i64| {
        (sum.wrapping_add(next), largest.max(next.unsigned_abs()))
    };
    let count = values.0.map_or(0, Array::count) as u64;
    match fold_fixed(values, (0, 0), add) {
        Some((sum, largest)) if largest.saturating_mul(count) < 1 << 53 => write_fixed(sum, reply),
        _ => reduce(values, |_| true, exact_sum, |left, right| left + right, reply),
    }
}

fn find_extreme((array, span): (Option<&Array>, Span), side: Ordering, reply: &mut Reply) {
    let widen = |(least, most): (i64, i64), next| (least.min(next), most.max(next));
    if let Some((least, most)) = fold_fixed((array, span), (i64::MAX, i64::MIN), widen) {
        return write_fixed(if side.is_lt() { least } else { most }, reply);
    }
    // A value that loses to another as a double need not be worked out any further.
    let approximate =
        |value| ShortDecimal::parse(value).filter(|it| it.is_distinct_as_double())?.to_double();
    let mut best = None;
    span.visit_while(array, |_, value| {
        if let Some(next) = approximate(value) {
            best = Some(best.map_or(next, |best| extreme(side, best, next)));
        }
        true
    });
    reduce(
        (array, span),
        |value| approximate(value).is_none_or(|next| Some(next) == best),
        |best, next| Some(extreme(side, best, next)),
        |best, next| extreme(side, best, next),
        reply,
    )
}

/// Combines the numbers that matter in the order of `span`, and writes the result.
///
/// Redis computes in `long double`, as `extended` does. The processor's doubles do as well until one
/// would round, which `exactly` says by giving `None`.
#[inline(always)]
fn reduce<'a>(
    (array, span): (Option<&'a Array>, Span),
    matters: impl Fn(&'a [u8]) -> bool,
    exactly: impl Fn(f64, f64) -> Option<f64>,
    extended: impl Fn(Extended, Extended) -> Extended,
    reply: &mut Reply,
) {
    let (mut double, mut total) = (None, None);
    span.visit_while(array, |_, value| {
        if !matters(value) {
            return true;
        } else if total.is_none()
            && let Some(next) = parse_exactly(value)
            && let Some(result) = double.map_or(Some(next), |double| exactly(double, next))
        {
            double = Some(result);
        } else if let Some(next) = parse(value) {
            let before = total.or_else(|| double.map(Extended::from));
            total = Some(before.map_or(next, |before| extended(before, next)));
        }
        true
    });
    match (total, double) {
        (Some(total), _) => reply.text(&total.to_significant_text()),
        (None, Some(double)) => reply.bulk(&float::c::format(double, 17)),
        (None, None) => reply.null(),
    }
}

#[inline(always)]
fn exact_sum(left: f64, right: f64) -> Option<f64> {
    // Taking the larger term from a sum never rounds, so it shows whether the sum did.
    Some(left + right).filter(|sum| sum - left == right && sum - right == left)
}

#[inline(always)]
fn extreme<T: PartialOrd>(side: Ordering, best: T, next: T) -> T {
    if next.partial_cmp(&best) == Some(side) { next } else { best }
}

/// The AND, OR and XOR of the numbers' whole parts.
fn combine_bits(array: Option<&Array>, span: Span) -> Option<[i64; 3]> {
    let combine = |[and, or, xor]: [i64; 3], next: i64| [and & next, or | next, xor ^ next];
    let (mut bits, mut has_any) = ([!0, 0, 0], false);
    let of_fixed = |bits, units| combine(bits, units / (1 << fixed::FRACTION_BITS));
    fold_fixed((array, span), bits, of_fixed).or_else(|| {
        span.visit_while(array, |_, value| {
            if let Some(next) = integer::parse(value).or_else(|| parse(value)?.truncate()) {
                (bits, has_any) = (combine(bits, next), true);
            }
            true
        });
        has_any.then_some(bits)
    })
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
    match operation {
        Operation::Sum => sum((array, span), reply),
        Operation::Extreme(side) => find_extreme((array, span), side, reply),
        Operation::Bitwise(index) => match combine_bits(array, span) {
            Some(bits) => reply.integer(bits[index]),
            None => reply.null(),
        },
        Operation::Match => {
            let (wanted, mut count) = (args[5], 0);
            span.visit_while(array, |_, value| {
                count += usize::from(bytes::equal(value, wanted));
                true
            });
            reply.count(count);
        }
        Operation::Used => reply.count(array.map_or(0, |array| array.count_in(span.indexes()))),
    }
    Ok(())
}
