//! The arguments that VADD and VSIM share.

use crate::engine::prelude::*;
use minium_base::{float, integer};
use minium_vectors::MAX_DIMENSIONS;
use std::ops::RangeInclusive;

pub const INVALID: Error = Error::Fixed("ERR invalid vector specification");

/// Reads `FP32 floats` or `VALUES count value...`, and returns the words after it too.
pub fn parse<'a, 'b>(words: &'a [&'b [u8]]) -> Result<(Vec<f32>, &'a [&'b [u8]]), Error> {
    match words {
        [form, floats, rest @ ..] if form.is("fp32") => match floats.as_chunks() {
            (floats, []) if (1..=MAX_DIMENSIONS).contains(&floats.len()) => {
                Ok((floats.iter().map(|&it| f32::from_le_bytes(it)).collect(), rest))
            }
            _ => Err(INVALID),
        },
        [form, count, rest @ ..] if form.is("values") => {
            let count = number_in(count, 1..=MAX_DIMENSIONS, INVALID)?;
            let (values, rest) = rest.split_at_checked(count).ok_or(INVALID)?;
            let values = values.iter().map(|value| float::parse(value).map(|it| it as f32));
            Ok((values.collect::<Option<_>>().ok_or(INVALID)?, rest))
        }
        _ => Err(INVALID),
    }
}

pub fn number_in(word: &[u8], bounds: RangeInclusive<usize>, error: Error) -> Result<usize, Error> {
    let number = integer::parse(word).and_then(|number| usize::try_from(number).ok());
    number.filter(|number| bounds.contains(number)).ok_or(error)
}

pub fn effort(word: &[u8]) -> Result<usize, Error> {
    number_in(word, 1..=1_000_000, Error::Fixed("ERR invalid EF"))
}

pub fn dimension_mismatch(given: usize, held: usize) -> Error {
    format!("ERR Vector dimension mismatch - got {given} but set has {held}").into()
}

pub fn input_mismatch(given: usize, expected: usize) -> Error {
    let opening = "ERR Input dimension mismatch for projection";
    format!("{opening} - got {given} but projection expects {expected}").into()
}
