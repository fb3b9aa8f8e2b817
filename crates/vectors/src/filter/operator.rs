//! The operators: their spellings, their precedence and their results.

use super::value::Operand;

#[derive(Clone, Copy, PartialEq)]
pub enum Operator {
    Or,
    And,
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
    In,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Power,
    Not,
}

use Operator::*;

/// None comes after a spelling that it starts with.
pub const SPELLINGS: [(&str, Operator); 19] = [
    ("or", Or),
    ("||", Or),
    ("and", And),
    ("&&", And),
    ("==", Equal),
    ("!=", Unequal),
    ("<=", AtMost),
    ("<", Less),
    (">=", AtLeast),
    (">", Greater),
    ("in", In),
    ("+", Add),
    ("-", Subtract),
    ("**", Power),
    ("*", Multiply),
    ("/", Divide),
    ("%", Remainder),
    ("not", Not),
    ("!", Not),
];

/// Of comparing two values, or of `%` or `**`, apart from the bytes of strings.
const ITEM_WORK: usize = 32;
/// Of reading a string as a number.
const CONVERSION_WORK: usize = 1024;

impl Operator {
    fn precedence(self) -> u8 {
        match self {
            Or => 0,
            And => 1,
            Equal | Unequal | Less | AtMost | Greater | AtLeast | In => 2,
            Add | Subtract => 3,
            Multiply | Divide | Remainder => 4,
            Power => 5,
            Not => 6,
        }
    }

    /// Whether it takes the operand between itself and the `next` operator.
    pub fn binds_before(self, next: Self) -> bool {
        self.precedence() >= next.precedence() && (self, next) != (Power, Power)
    }

    /// `Not` has only a right operand.
    pub fn apply(self, left: Operand<'_>, right: Operand<'_>) -> f64 {
        match self {
            Or => (left.is_true() || right.is_true()).into(),
            And => (left.is_true() && right.is_true()).into(),
            Not => (!right.is_true()).into(),
            Equal => left.equals(right).into(),
            Unequal => (!left.equals(right)).into(),
            Less => (left.number() < right.number()).into(),
            AtMost => (left.number() <= right.number()).into(),
            Greater => (left.number() > right.number()).into(),
            AtLeast => (left.number() >= right.number()).into(),
            In => is_in(left, right).into(),
            Add => left.number() + right.number(),
            Subtract => left.number() - right.number(),
            Multiply => left.number() * right.number(),
            Divide => left.number() / right.number(),
            Remainder => left.number() % right.number(),
            Power => left.number().powf(right.number()),
        }
    }

    /// The most that `apply` can take.
    pub fn work(self, left: Operand<'_>, right: Operand<'_>) -> usize {
        let comparing = |left, right| match (left, right) {
            (Operand::Text(a), Operand::Text(b)) => ITEM_WORK + a.len().min(b.len()),
            (Operand::Text(_), _) | (_, Operand::Text(_)) => CONVERSION_WORK,
            _ => ITEM_WORK,
        };
        match (self, left, right) {
            (Or | And | Not, ..) => 0,
            (In, _, Operand::List(items)) => {
                items.iter().map(|it| comparing(left, it.operand())).sum()
            }
            (In, Operand::Text(part), Operand::Text(text)) => 4 * (part.len() + text.len()),
            (Equal | Unequal, ..) => comparing(left, right),
            _ => comparing(left, Operand::Null) + comparing(right, Operand::Null),
        }
    }
}

fn is_in(item: Operand<'_>, whole: Operand<'_>) -> bool {
    match (item, whole) {
        (_, Operand::List(items)) => items.iter().any(|other| item.equals(other.operand())),
        (Operand::Text(part), Operand::Text(text)) => memchr::memmem::find(text, part).is_some(),
        _ => false,
    }
}
