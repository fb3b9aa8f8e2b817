//! Splits an expression into tokens.

use super::operator::{Operator, SPELLINGS};
use super::value::{Value, parse_number, quoted_len};

pub enum Token<'a> {
    Literal(Value<'static>),
    Field(&'a [u8]),
    Operator(Operator),
    Open,
    Close,
}

/// Fails with the offset that it had reached.
pub fn tokens(text: &[u8]) -> Result<Vec<Token<'_>>, usize> {
    let (mut lexer, mut tokens) = (Lexer { rest: text }, Vec::new());
    while lexer.peek().is_some() {
        let wants_operand = matches!(tokens.last(), None | Some(Token::Operator(_) | Token::Open));
        tokens.push(lexer.token(wants_operand).ok_or(text.len() - lexer.rest.len())?);
    }
    Ok(tokens)
}

struct Lexer<'a> {
    rest: &'a [u8],
}

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_-".contains(&byte)
}

impl<'a> Lexer<'a> {
    /// The next byte after any spaces.
    fn peek(&mut self) -> Option<u8> {
        self.take_while(|byte| byte.is_ascii_whitespace() || byte == 0x0b);
        self.rest.first().copied()
    }

    fn take(&mut self, len: usize) -> &'a [u8] {
        self.rest.split_off(..len).expect("there are that many")
    }

    fn take_while(&mut self, mut is_wanted: impl FnMut(u8) -> bool) -> &'a [u8] {
        self.take(self.rest.iter().take_while(|&&byte| is_wanted(byte)).count())
    }

    fn skip(&mut self, word: &str) -> bool {
        self.peek();
        self.rest.strip_prefix(word.as_bytes()).inspect(|rest| self.rest = rest).is_some()
    }

    fn token(&mut self, wants_operand: bool) -> Option<Token<'a>> {
        let rest = self.rest;
        Some(match rest {
            [b'0'..=b'9' | b'"' | b'\'', ..] => Token::Literal(self.scalar()?),
            [b'-', b'0'..=b'9', ..] if wants_operand => Token::Literal(self.scalar()?),
            [b'.', first, ..] if is_in_name(*first) => {
                self.take(1);
                Token::Field(self.take_while(is_in_name))
            }
            _ if self.skip("[") => Token::Literal(self.list()?),
            _ if self.skip("null") => Token::Literal(Value::Null),
            _ if self.skip("(") => Token::Open,
            _ if self.skip(")") => Token::Close,
            _ => Token::Operator(self.operator()?),
        })
    }

    fn operator(&mut self) -> Option<Operator> {
        let found = SPELLINGS.into_iter().find(|(spelling, _)| self.skip(spelling));
        if found.is_none() {
            // Redis quotes what comes after the word that it does not know.
            self.take_while(|byte| byte.is_ascii_alphabetic() || b"+-*%/!()<>=|&".contains(&byte));
        }
        Some(found?.1)
    }

    /// A backslash keeps a quote from ending a string, and stays in it.
    fn scalar(&mut self) -> Option<Value<'static>> {
        match self.peek()? {
            b'"' | b'\'' => {
                let len = quoted_len(self.rest);
                let quoted = self.take(len.unwrap_or(self.rest.len()));
                Some(Value::Text(quoted[1..len? - 1].to_vec().into()))
            }
            b'0'..=b'9' | b'-' => {
                let mut previous = b'e';
                let digits = self.take_while(|byte| {
                    let may_be_sign = b"eE".contains(&std::mem::replace(&mut previous, byte));
                    byte.is_ascii_digit()
                        || b".eE".contains(&byte)
                        || may_be_sign && b"+-".contains(&byte)
                });
                parse_number(digits).map(Value::Number)
            }
            _ => None,
        }
    }

    /// After its opening bracket.
    fn list(&mut self) -> Option<Value<'static>> {
        let mut items = Vec::new();
        while !self.skip("]") {
            items.push(self.scalar()?);
            if !self.skip(",") && self.peek()? != b']' {
                return None;
            }
        }
        Some(Value::List(items))
    }
}
