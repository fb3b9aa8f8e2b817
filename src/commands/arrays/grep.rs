//! ARGREP, which searches an array's values as text.

use super::{READS, Span, index, limit, posix_regex};
use crate::engine::prelude::*;
use memchr::memmem::Finder;
use minium_base::{bytes, glob};
use minium_types::value::array::Array;
use regex::bytes::Regex;
use smallvec::SmallVec;
use std::borrow::Cow;
use std::rc::Rc;

pub const COMMANDS: &[Command] = &[Command::new("argrep", -6, "readonly @array", argrep)
    .keys(READS)
    .usage(
        "<key> <start> <end> (EXACT, <string> | MATCH, <string> | GLOB, <pattern> | RE, \
         <pattern>)... [AND | OR | LIMIT <limit:int> | WITHVALUES | NOCASE]...",
    )
    .about("8.8.0", "Finds the values in a range that equal, contain or match some texts.")];

const MAX_PREDICATES: usize = 250;
const LONGEST_REGEX: usize = 2048;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Exact,
    Substring,
    Glob,
    Regex,
}

const KINDS: [(&str, Kind); 4] =
    [("exact", Kind::Exact), ("match", Kind::Substring), ("glob", Kind::Glob), ("re", Kind::Regex)];

enum Predicate<'a> {
    Exact(&'a [u8]),
    /// Of the text in lower case, with NOCASE.
    Substring(Box<Finder<'a>>),
    /// Likewise.
    Glob(Cow<'a, [u8]>),
    Regex(Rc<Regex>),
}

struct Search<'a> {
    predicates: SmallVec<[Predicate<'a>; 4]>,
    needs_all: bool,
    ignores_case: bool,
    with_values: bool,
    limit: usize,
    lowered: Vec<u8>,
}

impl<'a> Search<'a> {
    /// Predicates and options come in any order.
    fn parse(mut words: &[&'a [u8]]) -> Result<Self, Error> {
        let mut search = Self {
            predicates: SmallVec::new(),
            needs_all: false,
            ignores_case: false,
            with_values: false,
            limit: usize::MAX,
            lowered: Vec::new(),
        };
        let mut texts = SmallVec::<[_; 4]>::new();
        while let Some(word) = words.split_off_first() {
            let mut operand = || words.split_off_first().copied().ok_or(Error::SYNTAX);
            if let Some((_, kind)) = KINDS.into_iter().find(|(name, _)| word.is(name)) {
                let text = operand()?;
                if texts.len() == MAX_PREDICATES {
                    return Err(
                        format!("ERR too many predicates, maximum is {MAX_PREDICATES}").into()
                    );
                } else if kind == Kind::Regex && text.len() > LONGEST_REGEX {
                    let start = "ERR regular expression is too long";
                    return Err(format!("{start}, maximum is {LONGEST_REGEX} bytes").into());
                }
                texts.push((kind, text));
            } else if word.is("limit") {
                search.limit = limit(operand()?)?;
            } else if word.is("withvalues") {
                search.with_values = true;
            } else if word.is("nocase") {
                search.ignores_case = true;
            } else if word.is("and") || word.is("or") {
                search.needs_all = word.is("and");
            } else {
                return Err(Error::SYNTAX);
            }
        }
        if texts.is_empty() {
            return Err(Error::SYNTAX);
        }
        for (kind, text) in texts {
            search.predicates.push(match kind {
                Kind::Exact => Predicate::Exact(text),
                Kind::Substring if search.ignores_case => Predicate::Substring(
                    Finder::new(&text.to_ascii_lowercase()).into_owned().into(),
                ),
                Kind::Substring => Predicate::Substring(Finder::new(text).into()),
                Kind::Glob if search.ignores_case => {
                    Predicate::Glob(text.to_ascii_lowercase().into())
                }
                Kind::Glob => Predicate::Glob(text.into()),
                Kind::Regex => Predicate::Regex(posix_regex::compile(text, search.ignores_case)?),
            });
        }
        Ok(search)
    }

    #[inline]
    fn admits(&mut self, value: &[u8]) -> bool {
        let folded = if self.ignores_case {
            self.lowered.clear();
            self.lowered.extend(value.iter().map(u8::to_ascii_lowercase));
            &self.lowered
        } else {
            value
        };
        let holds = |predicate: &Predicate<'_>| match (predicate, self.ignores_case) {
            (Predicate::Exact(text), false) => bytes::equal(value, text),
            (Predicate::Exact(text), true) => value.eq_ignore_ascii_case(text),
            (Predicate::Substring(finder), _) => finder.find(folded).is_some(),
            (Predicate::Glob(pattern), _) => glob::matches(pattern, folded),
            (Predicate::Regex(regex), _) => regex.is_match(value),
        };
        let mut predicates = self.predicates.iter();
        if self.needs_all { predicates.all(holds) } else { predicates.any(holds) }
    }
}

/// `None` stands for the array's last index.
fn bound(word: &[u8]) -> Result<Option<u64>, Error> {
    match word {
        b"-" => Ok(Some(0)),
        b"+" => Ok(None),
        _ => index(word).map(Some),
    }
}

fn argrep(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (start, end, mut search) = (bound(args[2])?, bound(args[3])?, Search::parse(args.from(4))?);
    let array = db.get::<Array>(args.key(1))?;
    let last = array.map_or(0, |array| array.len() - 1);
    let span = Span { start: start.unwrap_or(last), end: end.unwrap_or(last) };
    span.write_found(array, (search.limit, search.with_values), reply, |value| {
        search.admits(value)
    });
    Ok(())
}
