//! Finds what a compiled path matches.

use super::syntax::{Condition, Operator, Segment, Term};
use crate::error::{Budget, Error};
use crate::packed::{Number, Step};
use crate::view::{Json, View, clamped};
use regex::bytes::{Regex, RegexBuilder};
use smallvec::SmallVec;
use std::cmp::Ordering;

/// Each filter may go down from the root again, so a document's depth alone does not bound the stack.
const MAX_RECURSION: usize = 256;
/// What a match costs its command, beside its depth.
const MATCH_STEPS: usize = 8;
/// The most memory that a small and a large regular expression take, which sets their cost.
const REGEX_SIZES: [usize; 2] = [64 << 10, 8 << 20];
const MAX_CACHED_REGEXES: usize = 16;

type Visit<'v, 'a> = &'v mut dyn FnMut(Json<'a>, &[u32]);

/// Shows `visit` each match, with the positions that lead to it.
pub fn run<'a>(
    segments: &[Segment<'_>],
    root: Json<'a>,
    budget: &mut Budget,
    visit: Visit<'_, 'a>,
) -> Result<(), Error> {
    Search { root, budget, location: SmallVec::new(), patterns: Vec::new() }
        .walk(segments, root, visit)
}

struct Search<'a, 'b> {
    root: Json<'a>,
    budget: &'b mut Budget,
    /// Inside a filter, only its length means anything.
    location: SmallVec<[u32; 16]>,
    patterns: Vec<Pattern>,
}

struct Pattern {
    text: Vec<u8>,
    /// `None` if the text is no regular expression, and so matches nothing.
    regex: Option<Regex>,
    steps_per_byte: usize,
}

impl<'a> Search<'a, '_> {
    fn walk(
        &mut self,
        segments: &[Segment<'_>],
        json: Json<'a>,
        visit: Visit<'_, 'a>,
    ) -> Result<(), Error> {
        let Some((segment, rest)) = segments.split_first() else {
            self.budget.charge(MATCH_STEPS + self.location.len())?;
            visit(json, &self.location);
            return Ok(());
        };
        let (View::Array(len) | View::Object(len)) = json.view() else { return Ok(()) };
        let is_array = matches!(json.view(), View::Array(_));
        let mut children = json.entries().map(|(_, child)| child).enumerate();
        match segment {
            Segment::Names(names) if !is_array => names.iter().try_for_each(|name| {
                self.budget.charge_lookup(len)?;
                self.budget.charge(name.len() / 16)?;
                json.child(Step::Name(name)).map_or(Ok(()), |child| self.enter(rest, child, visit))
            }),
            Segment::Indexes(indexes) if is_array => indexes.iter().try_for_each(|&index| {
                self.budget.charge_lookup(len)?;
                let child = json.child(Step::Index(clamped(index, len)));
                child.map_or(Ok(()), |child| self.enter(rest, child, visit))
            }),
            &Segment::Slice { start, end, stride } if is_array => {
                let range = clamped(start, len)..clamped(end, len);
                self.budget.charge_lookup(range.start)?;
                self.budget.charge(range.len() / 2)?;
                let elements = json.entries_from(range.start).map(|(_, element)| element);
                let mut chosen = range.zip(elements).step_by(stride.min(len + 1));
                chosen.try_for_each(|child| self.enter(rest, child, visit))
            }
            Segment::All => children.try_for_each(|child| self.enter(rest, child, visit)),
            Segment::Descendants => {
                self.walk(rest, json, visit)?;
                children.try_for_each(|child| self.enter(segments, child, visit))
            }
            Segment::Filter(condition) => children.try_for_each(|child| {
                let passes = self.holds(condition, child.1)?;
                if passes { self.enter(rest, child, visit) } else { Ok(()) }
            }),
            _ => Ok(()),
        }
    }

    fn enter(
        &mut self,
        segments: &[Segment<'_>],
        (position, child): (usize, Json<'a>),
        visit: Visit<'_, 'a>,
    ) -> Result<(), Error> {
        self.budget.charge(1)?;
        if self.location.len() == MAX_RECURSION {
            return Err(Error::TooMuchWork);
        }
        self.location.push(position as u32);
        self.walk(segments, child, visit)?;
        self.location.pop();
        Ok(())
    }

    fn holds(&mut self, condition: &Condition<'_>, current: Json<'a>) -> Result<bool, Error> {
        self.budget.charge(1)?;
        match condition {
            Condition::Any(parts) | Condition::Every(parts) => {
                let decisive = matches!(condition, Condition::Any(_));
                for part in parts {
                    if self.holds(part, current)? == decisive {
                        return Ok(decisive);
                    }
                }
                Ok(!decisive)
            }
            Condition::Exists(term) => Ok(!self.values(term, current)?.is_empty()),
            // It holds if any pair of values passes, and `!=` holds if `==` does not.
            Condition::Compare(left, operator, right) => {
                let (left, right) = (self.values(left, current)?, self.values(right, current)?);
                for (&left, &right) in left.iter().flat_map(|it| std::iter::repeat(it).zip(&right))
                {
                    if self.passes(left, *operator, right)? {
                        return Ok(*operator != Operator::Unequal);
                    }
                }
                Ok(*operator == Operator::Unequal)
            }
        }
    }

    fn values<'t>(
        &mut self,
        term: &'t Term<'_>,
        current: Json<'a>,
    ) -> Result<SmallVec<[Json<'t>; 2]>, Error>
    where
        'a: 't,
    {
        let mut values = SmallVec::new();
        let mut collect = |json: Json<'a>, _: &[u32]| values.push(json);
        match term {
            Term::FromCurrent(segments) => self.walk(segments, current, &mut collect)?,
            Term::FromRoot(segments) => self.walk(segments, self.root, &mut collect)?,
            Term::Literal(value) => values.push(Json::Packed(value)),
        }
        Ok(values)
    }

    fn passes(
        &mut self,
        left: Json<'_>,
        operator: Operator,
        right: Json<'_>,
    ) -> Result<bool, Error> {
        self.budget.charge(1)?;
        let order = match (left.view(), operator, right.view()) {
            (_, Operator::Equal | Operator::Unequal, _) => {
                let same = |left, right| order_of_numbers(left, right) == Some(Ordering::Equal);
                return left.equals(right, same, self.budget);
            }
            (View::String(text), Operator::Matches, View::String(pattern)) => {
                return self.is_match(text, pattern);
            }
            (View::Number(left), _, View::Number(right)) => order_of_numbers(left, right),
            (View::String(left), _, View::String(right)) => {
                self.budget.charge(left.len().min(right.len()) / 64)?;
                Some(left.cmp(right))
            }
            (View::Bool(left), _, View::Bool(right)) => Some(left.cmp(&right)),
            (View::Null, _, View::Null) => Some(Ordering::Equal),
            _ => None,
        };
        Ok(order.is_some_and(|order| match operator {
            Operator::Less => order.is_lt(),
            Operator::LessOrEqual => order.is_le(),
            Operator::Greater => order.is_gt(),
            Operator::GreaterOrEqual => order.is_ge(),
            _ => false,
        }))
    }

    fn is_match(&mut self, text: &[u8], pattern: &[u8]) -> Result<bool, Error> {
        self.budget.charge(pattern.len() / 4)?;
        let index = match self.patterns.iter().position(|known| known.text == pattern) {
            Some(index) => index,
            None => {
                self.patterns.truncate(MAX_CACHED_REGEXES - 1);
                self.patterns.push(Pattern::new(pattern, self.budget)?);
                self.patterns.len() - 1
            }
        };
        let Pattern { regex, steps_per_byte, .. } = &self.patterns[index];
        self.budget.charge(text.len() * steps_per_byte)?;
        Ok(regex.as_ref().is_some_and(|regex| regex.is_match(text)))
    }
}

impl Pattern {
    fn new(text: &[u8], budget: &mut Budget) -> Result<Self, Error> {
        // Three bytes, such as `\pL`, can stand for thousands of ranges.
        budget.charge(text.len() * 256)?;
        for size in REGEX_SIZES {
            budget.charge(size / 2)?;
            match RegexBuilder::new(&String::from_utf8_lossy(text)).size_limit(size).build() {
                Err(regex::Error::CompiledTooBig(_)) => {}
                regex => {
                    let steps_per_byte = size / REGEX_SIZES[0];
                    return Ok(Self { text: text.into(), regex: regex.ok(), steps_per_byte });
                }
            }
        }
        Err(Error::TooMuchWork)
    }
}

fn order_of_numbers(left: Number, right: Number) -> Option<Ordering> {
    match (left, right) {
        (Number::Integer(left), Number::Integer(right)) => Some(left.cmp(&right)),
        (Number::Unsigned(left), Number::Unsigned(right)) => Some(left.cmp(&right)),
        _ => left.to_f64().partial_cmp(&right.to_f64()),
    }
}
