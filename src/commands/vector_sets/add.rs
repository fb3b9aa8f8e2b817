//! VADD.

use super::vector::{self, INVALID, number_in};
use crate::engine::prelude::*;
use minium_vectors::{MAX_WEIGHTS, Quantization, Shape, VectorSet};

const DEFAULT_EFFORT: usize = 200;

struct Addition<'a> {
    name: &'a [u8],
    vector: Vec<f32>,
    /// Every VADD states it, if only by its defaults.
    shape: Shape,
    attributes: Option<&'a [u8]>,
    effort: usize,
}

fn parse<'a>(words: &[&'a [u8]]) -> Result<Addition<'a>, Error> {
    let (reduced, words) = match words {
        [word, dimensions, rest @ ..] if word.is("reduce") => (Some(dimensions), rest),
        _ => (None, words),
    };
    let (vector, words) = vector::parse(words)?;
    let given = vector.len();
    let mut shape = Shape {
        dimensions: reduced.map_or(Ok(given), |word| number_in(word, 1..=given, INVALID))?,
        input_dimensions: reduced.map(|_| given),
        quantization: Quantization::Byte,
        m: Shape::DEFAULT_M,
    };
    let (mut words, mut attributes, mut effort) = (words.iter().copied(), None, DEFAULT_EFFORT);
    let name = words.next().ok_or(Error::Arity)?;
    while let Some(option) = words.next() {
        const UNKNOWN: Error = Error::Fixed("ERR invalid option after element");
        let mut argument = || words.next().ok_or(UNKNOWN);
        if option.is("ef") {
            effort = vector::effort(argument()?)?;
        } else if option.is("m") {
            shape.m = number_in(argument()?, Shape::M, Error::Fixed("ERR invalid M"))?;
        } else if option.is("setattr") {
            attributes = Some(argument()?);
        } else if option.is("noquant") {
            shape.quantization = Quantization::Float;
        } else if option.is("q8") {
            shape.quantization = Quantization::Byte;
        } else if option.is("bin") {
            shape.quantization = Quantization::Bit;
        } else if !option.is("cas") {
            return Err(UNKNOWN);
        }
    }
    Ok(Addition { name, vector, shape, attributes, effort })
}

fn check_shape(asked: Shape, held: Shape) -> Outcome {
    let given = asked.input_dimensions.unwrap_or(asked.dimensions);
    let mismatch = || vector::dimension_mismatch(given, held.dimensions);
    Err(match (asked.input_dimensions, held.input_dimensions) {
        _ if asked == held => return Ok(()),
        _ if asked.quantization != held.quantization => {
            Error::Fixed("ERR asked quantization mismatch with existing vector set")
        }
        _ if asked.m != held.m => {
            Error::Fixed("ERR asked M value mismatch with existing vector set")
        }
        (Some(_), None) if given == held.dimensions => {
            Error::Fixed("ERR cannot add projection to existing set without projection")
        }
        (Some(_), Some(expected)) if asked.dimensions == held.dimensions => {
            vector::input_mismatch(given, expected)
        }
        _ => mismatch(),
    })
}

pub fn vadd(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (key, Addition { name, vector, shape, attributes, effort }) =
        (args.key(1), parse(args.from(2))?);
    let slot = db.slot(key);
    if !slot.exists()
        && shape.input_dimensions.is_some_and(|it| it * shape.dimensions > MAX_WEIGHTS)
    {
        return Err(format!(
            "ERR the two dimensions of REDUCE may multiply to at most {MAX_WEIGHTS}"
        )
        .into());
    }
    let set = slot.or_insert_with(|| VectorSet::new(shape))?;
    check_shape(shape, set.shape())?;
    reply.boolean(set.insert(name, vector, attributes, effort));
    db.changed(key, Event::UNANNOUNCED);
    Ok(())
}
