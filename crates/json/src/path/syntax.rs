//! Compiles a path. Spaces may stand between any two tokens.
//!
//! ```text
//! path      = "$" segment*
//! segment   = "." member | ".." member | "[" selector "]"
//! member    = name | "*" | "[" selector "]"
//! selector  = "*" | "?" either | string ("," string)* | integer ("," integer)*
//!           | integer? ":" integer? (":" positive?)?
//! either    = both ("||" both)*
//! both      = test ("&&" test)*
//! test      = "(" either ")" | term (("==" | "!=" | "<" | "<=" | ">" | ">=" | "=~") term)?
//! term      = ("@" | "$") (name | "*")? segment* | decimal | string | "true" | "false" | "null"
//! ```

use crate::error::Error;
use crate::packed::{self, FALSE, NULL, Number, TRUE, Tape};
use smallvec::SmallVec;
use std::borrow::Cow;

/// Of filters and parentheses.
const MAX_NESTING: usize = 32;
/// Compiled, a path takes some tens of times its length.
const MAX_LEN: usize = 1 << 20;

pub type Segments<'p> = SmallVec<[Segment<'p>; 4]>;

pub enum Segment<'p> {
    Names(SmallVec<[Cow<'p, [u8]>; 1]>),
    Indexes(SmallVec<[i64; 2]>),
    Slice {
        start: i64,
        end: i64,
        stride: usize,
    },
    All,
    /// The value itself and all that are inside it.
    Descendants,
    Filter(Box<Condition<'p>>),
}

pub enum Condition<'p> {
    Any(Vec<Condition<'p>>),
    Every(Vec<Condition<'p>>),
    Exists(Term<'p>),
    Compare(Term<'p>, Operator, Term<'p>),
}

pub enum Term<'p> {
    FromCurrent(Vec<Segment<'p>>),
    FromRoot(Vec<Segment<'p>>),
    /// A packed value.
    Literal(Vec<u8>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Operator {
    Equal,
    Unequal,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Matches,
}

const OPERATORS: [(&str, Operator); 7] = [
    ("==", Operator::Equal),
    ("!=", Operator::Unequal),
    ("<=", Operator::LessOrEqual),
    ("<", Operator::Less),
    (">=", Operator::GreaterOrEqual),
    (">", Operator::Greater),
    ("=~", Operator::Matches),
];

/// Whether a name that has it may go without quotes.
#[inline(always)]
pub fn is_name_byte(byte: u8) -> bool {
    static IS_NAME: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], 0u8);
        while byte < 128 {
            table[byte as usize] = byte.is_ascii_alphanumeric()
                || matches!(byte, b'#'..=b'%' | b'+' | b'-' | b'/' | b':' | b'^'..=b'`' | b'~');
            byte += 1;
        }
        table
    };
    IS_NAME[usize::from(byte)]
}

pub fn parse(text: &[u8], is_legacy: bool) -> Result<Segments<'_>, Error> {
    if text.len() > MAX_LEN {
        return Err(Error::Path("ERR the path is longer than 1 MB".into()));
    }
    let (mut parser, mut segments) = (Parser { rest: text, nesting: 0 }, Segments::new());
    let prefix_len = match text {
        [b'.'] => return Ok(segments),
        _ if !is_legacy => 0,
        [b'.', ..] => 1,
        _ => 2,
    };
    let mut whole = || {
        match prefix_len {
            0 => parser.rest = &text[1..],
            2 => segments.push(parser.member()?),
            _ => {}
        }
        parser.segments(&mut segments)?;
        if parser.rest.is_empty() { Ok(()) } else { Err("EOI, '..'") }
    };
    match whole() {
        Ok(()) => Ok(segments),
        Err(expected) => {
            let at = prefix_len + text.len() - parser.rest.len();
            let place = format!("Error occurred at position {at}, Error at position {at}");
            Err(Error::Path(format!("{place}: expected one of the following: {expected}").into()))
        }
    }
}

/// Or what was expected.
type Parse<T> = Result<T, &'static str>;

struct Parser<'p> {
    rest: &'p [u8],
    nesting: usize,
}

impl<'p> Parser<'p> {
    fn peek(&mut self) -> Option<u8> {
        self.take_while(|byte| byte == b' ');
        self.rest.first().copied()
    }

    fn take_while(&mut self, test: impl Fn(u8) -> bool) -> &'p [u8] {
        let taken;
        (taken, self.rest) =
            self.rest.split_at(self.rest.iter().take_while(|&&it| test(it)).count());
        taken
    }

    fn eat(&mut self, token: &str) -> bool {
        self.peek();
        self.rest.strip_prefix(token.as_bytes()).map(|rest| self.rest = rest).is_some()
    }

    fn segments(&mut self, segments: &mut impl Extend<Segment<'p>>) -> Parse<()> {
        loop {
            if self.eat("..") {
                segments.extend([Segment::Descendants]);
            } else if !self.eat(".") && self.peek() != Some(b'[') {
                return Ok(());
            }
            segments.extend([self.member()?]);
        }
    }

    fn member(&mut self) -> Parse<Segment<'p>> {
        if self.eat("*") {
            return Ok(Segment::All);
        } else if self.eat("[") {
            let selector = self.selector()?;
            return if self.eat("]") { Ok(selector) } else { Err("']'") };
        }
        match self.take_while(is_name_byte) {
            [] => Err("<string>, '*'"),
            name => Ok(Segment::Names(SmallVec::from_buf([name.into()]))),
        }
    }

    fn selector(&mut self) -> Parse<Segment<'p>> {
        if self.eat("*") {
            return Ok(Segment::All);
        } else if self.eat("?") {
            return Ok(Segment::Filter(Box::new(self.either()?)));
        } else if let Some(b'"' | b'\'') = self.peek() {
            return self.list(",", Self::string).map(Segment::Names);
        }
        let (before, start) = (self.rest, self.integer());
        if !self.eat(":") {
            start.ok_or("'<string>[,<string>,...]', '<number>', ['start:end:steps'], '*'")?;
            self.rest = before;
            return self.list(",", |it| it.integer().ok_or("'<number>'")).map(Segment::Indexes);
        }
        let end = self.integer().unwrap_or(i64::MAX);
        match self.eat(":").then(|| self.integer()).flatten().unwrap_or(1) {
            ..=0 => Err("a step above 0"),
            stride => {
                Ok(Segment::Slice { start: start.unwrap_or(0), end, stride: stride as usize })
            }
        }
    }

    fn list<T, C: Default + Extend<T>>(
        &mut self,
        separator: &str,
        item: impl Fn(&mut Self) -> Parse<T>,
    ) -> Parse<C> {
        let mut items = C::default();
        loop {
            items.extend([item(self)?]);
            if !self.eat(separator) {
                return Ok(items);
            }
        }
    }

    /// The text of a number, which has no leading zero.
    fn numeral(&mut self, may_have_fraction: bool) -> Option<&'p str> {
        self.peek()?;
        let digits_from =
            |at: usize| self.rest[at..].iter().take_while(|it| it.is_ascii_digit()).count();
        let sign = usize::from(self.rest[0] == b'-');
        let mut len = match self.rest.get(sign)? {
            b'0' => sign + 1,
            b'1'..=b'9' => sign + digits_from(sign),
            _ => return None,
        };
        if let (true, [b'.', b'0'..=b'9', ..]) = (may_have_fraction, &self.rest[len..]) {
            len += 1 + digits_from(len + 1);
        }
        str::from_utf8(self.rest.split_off(..len)?).ok()
    }

    fn integer(&mut self) -> Option<i64> {
        let text = self.numeral(false)?;
        Some(text.parse().unwrap_or(if text.starts_with('-') { i64::MIN } else { i64::MAX }))
    }

    /// A backslash escapes only itself and the quote.
    fn string(&mut self) -> Parse<Cow<'p, [u8]>> {
        let quote = self.peek().filter(|it| b"\"'".contains(it)).ok_or("<string>")?;
        let is_plain = |byte| byte != quote && byte != b'\\';
        self.rest = &self.rest[1..];
        let mut string = Cow::Borrowed(self.take_while(is_plain));
        loop {
            match *self.rest {
                [b'\\', escaped, ..] if !is_plain(escaped) => {
                    self.rest = &self.rest[2..];
                    string.to_mut().push(escaped);
                    string.to_mut().extend_from_slice(self.take_while(is_plain));
                }
                [closing, ..] if closing == quote => break self.rest = &self.rest[1..],
                _ => return Err("a closing quote, an escaped quote, an escaped backslash"),
            }
        }
        if str::from_utf8(&string).is_ok() { Ok(string) } else { Err("a string in UTF-8") }
    }

    fn either(&mut self) -> Parse<Condition<'p>> {
        if self.nesting == MAX_NESTING {
            return Err("at most 32 nested filters and parentheses");
        }
        self.nesting += 1;
        let alternatives = self.list("||", |it| it.list("&&", Self::test).map(Condition::Every))?;
        self.nesting -= 1;
        Ok(Condition::Any(alternatives))
    }

    fn test(&mut self) -> Parse<Condition<'p>> {
        if self.eat("(") {
            let inner = self.either()?;
            return if self.eat(")") { Ok(inner) } else { Err("')'") };
        }
        let left = self.term()?;
        Ok(match OPERATORS.iter().find(|(token, _)| self.eat(token)) {
            Some(&(_, operator)) => Condition::Compare(left, operator, self.term()?),
            None => Condition::Exists(left),
        })
    }

    fn term(&mut self) -> Parse<Term<'p>> {
        let is_current = self.eat("@");
        if is_current || self.eat("$") {
            let mut segments = Vec::new();
            if self.peek().is_some_and(|byte| byte == b'*' || is_name_byte(byte)) {
                segments.push(self.member()?);
            }
            self.segments(&mut segments)?;
            return Ok(if is_current {
                Term::FromCurrent(segments)
            } else {
                Term::FromRoot(segments)
            });
        }
        let (mut tape, words) = (Tape::new(), [("true", TRUE), ("false", FALSE), ("null", NULL)]);
        if let Some(b'"' | b'\'') = self.peek() {
            packed::put_string(&mut tape, &self.string()?);
        } else if let Some(text) = self.numeral(true) {
            let float = || text.parse().map(|it: f64| Number::Float(it.clamp(f64::MIN, f64::MAX)));
            let number = text.parse().map(Number::Integer).or_else(|_| float());
            packed::put_number(&mut tape, number.or(Err("'<number>'"))?);
        } else {
            let word = words.iter().find(|(word, _)| self.eat(word));
            tape.push(word.ok_or("'@', '$', '<number>', <string>, true, false, null")?.1);
        }
        Ok(Term::Literal(tape.into_vec()))
    }
}
