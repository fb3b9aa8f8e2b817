//! Picks fields out of JSON text in one pass, which ends at the last that is wanted.
//!
//! Attributes are never checked when they are set, so this decides which faults hide an element. As
//! in Redis, those after the last wanted field do not, nor do most inside a value that is passed over.

use super::value::{Value, parse_number, quoted_len};
use std::borrow::Cow;

/// Fills `values` with the first field of each of the sorted `names`. It fails if one is missing,
/// or holds an object.
pub fn extract<'a>(
    json: &'a [u8],
    names: &[Box<[u8]>],
    values: &mut [Option<Value<'a>>],
) -> Option<()> {
    let (mut scanner, mut missing, mut separator) = (Scanner { rest: json }, names.len(), b'{');
    while missing > 0 {
        scanner.expect(std::mem::replace(&mut separator, b','))?;
        let name = scanner.string()?;
        scanner.expect(b':')?;
        match names.binary_search_by(|it| it[..].cmp(name)) {
            Ok(index) if values[index].is_none() => {
                values[index] = Some(scanner.value()?);
                missing -= 1;
            }
            _ => scanner.skip_value()?,
        }
    }
    Some(())
}

struct Scanner<'a> {
    rest: &'a [u8],
}

impl<'a> Scanner<'a> {
    /// The next byte after any spaces.
    fn peek(&mut self) -> Option<u8> {
        self.rest = self.rest.trim_ascii_start();
        self.rest.first().copied()
    }

    fn expect(&mut self, byte: u8) -> Option<()> {
        (self.peek()? == byte).then(|| self.rest = &self.rest[1..])
    }

    /// What is between its quotes.
    fn string(&mut self) -> Option<&'a [u8]> {
        self.peek().filter(|&byte| byte == b'"')?;
        let quoted = self.rest.split_off(..quoted_len(self.rest)?)?;
        Some(&quoted[1..quoted.len() - 1])
    }

    fn digits(&mut self) -> Option<&'a [u8]> {
        let is_digit = |byte: &&u8| matches!(byte, b'0'..=b'9' | b'+' | b'-' | b'.' | b'e' | b'E');
        let len = self.rest.iter().take_while(is_digit).count();
        self.rest.split_off(..len).filter(|digits| !digits.is_empty())
    }

    fn word(&mut self) -> Option<Value<'a>> {
        let len = self.rest.iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
        match self.rest.split_off(..len)? {
            b"true" => Some(Value::Number(1.0)),
            b"false" => Some(Value::Number(0.0)),
            b"null" => Some(Value::Null),
            _ => None,
        }
    }

    fn scalar(&mut self) -> Option<Value<'a>> {
        match self.peek()? {
            b'"' => Some(Value::Text(unescaped(self.string()?))),
            b'0'..=b'9' | b'+' | b'-' => parse_number(self.digits()?).map(Value::Number),
            _ => self.word(),
        }
    }

    fn value(&mut self) -> Option<Value<'a>> {
        if self.expect(b'[').is_none() {
            return self.scalar();
        }
        let (mut items, mut depth, mut is_at_start) = (Vec::new(), 1usize, true);
        loop {
            if self.expect(b'[').is_some() {
                items.extend((depth == 1).then(|| Value::List(Vec::new())));
                (depth, is_at_start) = (depth + 1, true);
                continue;
            }
            if !(std::mem::take(&mut is_at_start) && self.peek()? == b']') {
                let item = self.scalar()?;
                items.extend((depth == 1).then_some(item));
            }
            while self.expect(b']').is_some() {
                depth -= 1;
                if depth == 0 {
                    return Some(Value::List(items));
                }
            }
            self.expect(b',')?;
        }
    }

    fn skip_value(&mut self) -> Option<()> {
        let (open, close) = match self.peek()? {
            b'{' => (b'{', b'}'),
            b'[' => (b'[', b']'),
            b'"' => return self.string().map(drop),
            b't' | b'f' | b'n' => return self.word().map(drop),
            _ => return self.digits().map(drop),
        };
        let mut depth = 0usize;
        loop {
            self.rest = &self.rest[memchr::memchr3(open, close, b'"', self.rest)?..];
            if self.expect(open).is_some() {
                depth += 1;
            } else if self.expect(close).is_some() {
                depth -= 1;
            } else {
                self.string()?;
            }
            if depth == 0 {
                return Some(());
            }
        }
    }
}

/// As in Redis, `\u` is no escape, and gives a `u`.
fn unescaped(text: &[u8]) -> Cow<'_, [u8]> {
    if !text.contains(&b'\\') {
        return text.into();
    }
    let (mut bytes, mut plain) = (text.iter().copied(), Vec::with_capacity(text.len()));
    while let Some(byte) = bytes.next() {
        plain.push(match (byte == b'\\').then(|| bytes.next()).flatten() {
            None => byte,
            Some(b'b') => 0x08,
            Some(b'f') => 0x0c,
            Some(b'n') => b'\n',
            Some(b'r') => b'\r',
            Some(b't') => b'\t',
            Some(other) => other,
        });
    }
    plain.into()
}
