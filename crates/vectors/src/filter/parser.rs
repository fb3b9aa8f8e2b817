//! Puts tokens in postfix order, without recursion, so that no depth overflows a stack.

use super::lexer::Token;
use super::operator::Operator;
use super::value::Value;

pub enum Instruction {
    Literal(Value<'static>),
    /// An index into the program's fields.
    Field(usize),
    Apply(Operator),
}

/// It leaves one value.
pub struct Program {
    /// Sorted, and each once.
    pub fields: Vec<Box<[u8]>>,
    pub instructions: Vec<Instruction>,
}

pub fn compile(tokens: Vec<Token<'_>>) -> Option<Program> {
    let mut fields = Vec::from_iter(tokens.iter().filter_map(|token| match token {
        Token::Field(name) => Some(*name),
        _ => None,
    }));
    fields.sort_unstable();
    fields.dedup();
    // An open parenthesis waits as `None`.
    let (mut instructions, mut waiting) = (Vec::new(), Vec::<Option<Operator>>::new());
    let mut wants_operand = true;
    for token in tokens {
        let was_wanted = wants_operand;
        wants_operand = matches!(token, Token::Operator(_) | Token::Open);
        match (token, was_wanted) {
            (Token::Literal(value), true) => instructions.push(Instruction::Literal(value)),
            (Token::Field(name), true) => {
                instructions.push(Instruction::Field(fields.partition_point(|it| *it < name)));
            }
            (Token::Open, true) => waiting.push(None),
            (Token::Operator(Operator::Not), true) => waiting.push(Some(Operator::Not)),
            (Token::Operator(next), false) if next != Operator::Not => {
                while let Some(Some(operator)) =
                    waiting.pop_if(|top| top.is_some_and(|it| it.binds_before(next)))
                {
                    instructions.push(Instruction::Apply(operator));
                }
                waiting.push(Some(next));
            }
            (Token::Close, false) => {
                while let Some(operator) = waiting.pop()? {
                    instructions.push(Instruction::Apply(operator));
                }
            }
            _ => return None,
        }
    }
    for operator in waiting.into_iter().rev() {
        instructions.push(Instruction::Apply(operator?));
    }
    let fields = fields.into_iter().map(Box::from).collect();
    (!wants_operand).then_some(Program { fields, instructions })
}
