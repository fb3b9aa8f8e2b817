//! FILTER: an expression over the top-level fields of an element's JSON attributes.
//!
//! An element is refused if it lacks a field that the expression names, even on a side of an `or`
//! that does not matter. So nothing is skipped, and the expression runs as a plain postfix program.

mod attributes;
mod lexer;
mod operator;
mod parser;
mod value;

use operator::Operator;
use parser::{Instruction, Program};
use smallvec::{SmallVec, smallvec};
use value::{Operand, Value};

/// Parsing is not done in slices.
pub const MAX_LEN: usize = 256 << 10;

/// Work is counted as in a search: some ten million to the millisecond.
const INSTRUCTION_WORK: usize = 64;
const WORK_PER_ATTRIBUTE_BYTE: usize = 16;
/// What operators may do for one element, besides as much as reading its attributes takes.
const MAX_ELEMENT_WORK: usize = 1 << 23;
/// What they may do for a whole search, besides what it earns.
const MAX_SEARCH_WORK: usize = 1 << 32;
/// By each element, and by each byte of its attributes.
const EARNED_WORK: (usize, usize) = (1 << 14, 256);

/// The expression is too long or the attributes too large, for the number of elements.
#[derive(Debug, PartialEq)]
pub struct TooCostly;

impl TooCostly {
    pub const ERROR: &str = "ERR the FILTER expression takes too much work";
}

/// The offset of the text to show with the complaint.
#[derive(Debug, PartialEq)]
pub struct SyntaxError(pub usize);

pub struct Filter {
    program: Program,
    /// Since `take_work`.
    work: usize,
    /// `None` once it is spent.
    allowance: Option<usize>,
}

impl Filter {
    /// The text is at most `MAX_LEN` bytes.
    pub fn parse(text: &[u8]) -> Result<Self, SyntaxError> {
        let tokens =
            lexer::tokens(text).map_err(|at| SyntaxError(if at < text.len() { at } else { 0 }))?;
        let program = parser::compile(tokens).ok_or(SyntaxError(0))?;
        Ok(Self { program, work: 0, allowance: Some(MAX_SEARCH_WORK) })
    }

    /// The answer means nothing if `take_work` then fails.
    pub fn accepts(&mut self, attributes: &[u8]) -> bool {
        let Some(allowance) = self.allowance else { return false };
        let mut fields: SmallVec<[_; 4]> = smallvec![None; self.program.fields.len()];
        let reading = attributes.len() * WORK_PER_ATTRIBUTE_BYTE;
        let (mut work, limit) = (fields.len() * INSTRUCTION_WORK, MAX_ELEMENT_WORK + reading);
        let accepts = attributes::extract(attributes, &self.program.fields, &mut fields).is_some()
            && self.run(&fields, &mut work, limit);
        self.work += work + reading;
        let allowance = allowance + EARNED_WORK.0 + EARNED_WORK.1 * attributes.len();
        self.allowance = allowance.checked_sub(work).filter(|_| work <= limit);
        accepts
    }

    /// The work done since the last call.
    pub fn take_work(&mut self) -> Result<usize, TooCostly> {
        self.allowance.map(|_| std::mem::take(&mut self.work)).ok_or(TooCostly)
    }

    fn run(&self, fields: &[Option<Value<'_>>], work: &mut usize, limit: usize) -> bool {
        let mut stack = SmallVec::<[Operand<'_>; 8]>::new();
        for instruction in &self.program.instructions {
            let mut pop = || stack.pop().expect("the parser has counted the operands");
            let result = match instruction {
                Instruction::Literal(value) => value.operand(),
                Instruction::Field(index) => {
                    fields[*index].as_ref().expect("all are there").operand()
                }
                Instruction::Apply(operator) => {
                    let right = pop();
                    let left = if *operator == Operator::Not { Operand::Null } else { pop() };
                    *work += INSTRUCTION_WORK + operator.work(left, right);
                    if *work > limit {
                        return false;
                    }
                    Operand::Number(operator.apply(left, right))
                }
            };
            stack.push(result);
        }
        stack[0].is_true()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILM: &[u8] =
        br#" {"skip":{"year":"}"}, "year":1984, "name":"Du\/ne", "tags":["a",2,[3],null], "seen":true, "by":null}"#;

    #[test]
    fn expressions_have_their_values() {
        let accepts = |text: &str| Filter::parse(text.as_bytes()).unwrap().accepts(FILM);
        for text in [
            ".year == 1984 and .seen",
            "1 + 2 * 3 == 7 && 7 % 4 - 1 == 2 && 1 / 4 == 25e-2",
            "2 ** 3 ** 2 == 512 and -2 ** 2 == 4",
            ".year -1 == (.year)-1",
            "0 and 0 or 1",
            "!0 == 1 and not not 2",
            ".name == 'Du/ne' and \"/n\" in .name",
            "'a' in .tags and 2 in .tags and '2' in .tags and null in .tags",
            ".year in [1, '1984',]",
            "(.by == null) and .by != 0 and !.by",
            "'10' > '9' and [] and !''",
        ] {
            assert!(accepts(text), "{text}");
        }
        for text in ["1 or .absent", ".skip", "3 in .tags", "1 in '1'", "'b' > 'a'", "0 / 0 >= 0"] {
            assert!(!accepts(text), "{text}");
        }
    }

    #[test]
    fn a_syntax_error_says_where() {
        let cases = [("", 0), ("1 +", 0), ("(1", 0), ("1)", 0), ("1 1", 0), ("1 $ 1", 2)];
        for (text, at) in cases.into_iter().chain([("1 == 'a", 0), ("1 = 1", 3), ("1 in [1 2]", 8)])
        {
            assert_eq!(Filter::parse(text.as_bytes()).err(), Some(SyntaxError(at)), "{text}");
        }
    }

    #[test]
    fn depth_needs_no_stack_and_work_is_limited() {
        let nested = |open: &str, close: &str| open.repeat(100_000) + "1" + &close.repeat(100_000);
        let attributes = format!(r#"{{"a":{},"b":{}}}"#, nested("[", "]"), nested("[", "]"));
        let mut deep = Filter::parse((nested("(1+", ")") + " and .b").as_bytes()).unwrap();
        assert!(deep.accepts(attributes.as_bytes()) && deep.take_work().is_ok());

        let long = format!(r#"{{"a":"{}"}}"#, "x".repeat(1 << 20));
        let mut costly = Filter::parse(("'y' in .a or ".repeat(1000) + "0").as_bytes()).unwrap();
        costly.accepts(long.as_bytes());
        assert_eq!(costly.take_work(), Err(TooCostly));
    }
}
