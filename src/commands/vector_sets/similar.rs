//! VSIM.

use super::vector::{self, number_in};
use crate::engine::prelude::*;
use minium_base::float;
use minium_vectors::filter::{self, Filter, SyntaxError, TooCostly};
use minium_vectors::{Query, VectorSet};

impl From<TooCostly> for Error {
    fn from(_: TooCostly) -> Self {
        Error::Fixed(TooCostly::ERROR)
    }
}

fn parse_filter(text: &[u8]) -> Result<Filter, Error> {
    if text.len() > filter::MAX_LEN {
        return Err(
            format!("ERR a FILTER expression may have at most {} bytes", filter::MAX_LEN).into()
        );
    }
    Filter::parse(text).map_err(|SyntaxError(at)| {
        Error::joined(&[b"ERR syntax error in FILTER expression near: ", &text[at..]])
    })
}

fn parse(set: &VectorSet, words: &[&[u8]]) -> Result<Query, Error> {
    let (vector, options) = match words {
        [form, name, rest @ ..] if form.is("ele") => {
            (set.get(name).ok_or(Error::Fixed("ERR element not found in set"))?.vector(), rest)
        }
        _ => vector::parse(words)?,
    };
    let (given, shape) = (vector.len(), set.shape());
    match shape.input_dimensions {
        _ if given == shape.dimensions => {}
        Some(expected) if given == expected => {}
        Some(expected) => return Err(vector::input_mismatch(given, expected)),
        None => return Err(vector::dimension_mismatch(given, shape.dimensions)),
    }
    let (mut query, mut options, mut filter) = (Query::new(vector), options.iter().copied(), None);
    while let Some(option) = options.next() {
        const UNKNOWN: Error = Error::Fixed("ERR syntax error in VSIM command");
        let mut argument = || options.next().ok_or(UNKNOWN);
        let positive = |word, error| number_in(word, 1..=usize::MAX, Error::Fixed(error));
        if option.is("withscores") {
            query.with_scores = true;
        } else if option.is("withattribs") {
            query.with_attributes = true;
        } else if option.is("truth") {
            query.is_exact = true;
        } else if option.is("count") {
            query.count = positive(argument()?, "ERR invalid COUNT")?;
        } else if option.is("epsilon") {
            let epsilon = float::parse(argument()?).filter(|&epsilon| epsilon > 0.0);
            query.epsilon = epsilon.ok_or(Error::Fixed("ERR invalid EPSILON"))? as f32;
        } else if option.is("ef") {
            query.effort = Some(vector::effort(argument()?)?);
        } else if option.is("filter-ef") {
            query.filter_effort = Some(positive(argument()?, "ERR invalid FILTER-EF")?);
        } else if option.is("filter") {
            filter = Some(argument()?);
        } else if !option.is("nothread") {
            return Err(UNKNOWN);
        }
    }
    query.filter = filter.map(parse_filter).transpose()?;
    Ok(query)
}

pub fn vsim(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let Some(set) = db.get::<VectorSet>(args.key(1))? else {
        reply.array(0);
        return Ok(());
    };
    let mut outcome = Ok(());
    if let Some(rest) = set.search(parse(set, args.from(2))?, reply)? {
        db.read_long(args.key(1), |set: &mut VectorSet| outcome = set.finish(rest, reply));
    }
    Ok(outcome?)
}
