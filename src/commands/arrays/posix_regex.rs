//! Reads a POSIX extended regular expression, with the usual escapes, and respells it for the
//! `regex` crate. The two differ in brackets, in bounds, and in what needs no backslash.

use crate::engine::Error;
use regex::bytes::{Regex, RegexBuilder};
use std::cell::RefCell;
use std::fmt::Write;
use std::rc::Rc;

const MAX_BOUND: u32 = 255;
/// Bounds multiply, so this keeps a short pattern from taking long to compile.
const MAX_COMPILED_BYTES: usize = 1 << 20;
/// How many expressions a thread keeps, and how large each may be.
const MAX_KEPT: usize = 4;
const MAX_KEPT_BYTES: usize = 16 << 10;
const MAX_KEPT_AUTOMATON_BYTES: usize = 128 << 10;
const CLASSES: [&str; 12] = [
    "alnum", "alpha", "blank", "cntrl", "digit", "graph", "lower", "print", "punct", "space",
    "upper", "xdigit",
];

const BAD_RANGE: &str = "Invalid character range";
const UNCLOSED_BRACKET: &str = "Missing ']'";
const UNCLOSED_GROUP: &str = "Missing ')'";
const MALFORMED: &str = "Invalid regexp";

type Parsed<T = ()> = Result<T, &'static str>;

struct Compiled {
    pattern: Box<[u8]>,
    ignores_case: bool,
    regex: Rc<Regex>,
}

thread_local! {
    /// The latest is the last. Compiling takes longer than searching a few hundred values.
    static RECENT: RefCell<Vec<Compiled>> = const { RefCell::new(Vec::new()) };
}

/// It matches bytes, in time that is linear in the text.
pub fn compile(pattern: &[u8], ignores_case: bool) -> Result<Rc<Regex>, Error> {
    RECENT.with_borrow_mut(|recent| {
        let is_same = |it: &Compiled| *it.pattern == *pattern && it.ignores_case == ignores_case;
        let compiled = match recent.iter().rposition(is_same) {
            Some(index) => recent.remove(index),
            None => match build(pattern, ignores_case, MAX_KEPT_BYTES) {
                Ok(regex) => Compiled { pattern: pattern.into(), ignores_case, regex },
                Err(_) => return build(pattern, ignores_case, MAX_COMPILED_BYTES),
            },
        };
        if recent.len() == MAX_KEPT {
            recent.remove(0);
        }
        Ok(Rc::clone(&recent.push_mut(compiled).regex))
    })
}

fn build(pattern: &[u8], ignores_case: bool, most_bytes: usize) -> Result<Rc<Regex>, Error> {
    let invalid = |cause| Error::from(format!("ERR invalid regular expression: {cause}"));
    if pattern.is_empty() {
        return Err(Error::Fixed("ERR regular expression is empty"));
    }
    let mut reader = Reader { rest: pattern, ..Reader::default() };
    reader.expression().map_err(invalid)?;
    match reader.back_reference {
        Some(number) if number > reader.groups => Err(invalid("Invalid back reference")),
        Some(_) => Err(Error::Fixed("ERR regular expression backreferences are not supported")),
        None => (RegexBuilder::new(&reader.out).unicode(false).dot_matches_new_line(true))
            .case_insensitive(ignores_case)
            .size_limit(most_bytes)
            .dfa_size_limit(most_bytes.max(MAX_KEPT_AUTOMATON_BYTES))
            .build()
            .map(Rc::new)
            .map_err(|_| invalid("Out of memory")),
    }
}

#[derive(Default)]
struct Reader<'a> {
    rest: &'a [u8],
    out: String,
    /// How many groups are open, and how many capture.
    depth: usize,
    groups: usize,
    back_reference: Option<usize>,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    fn skip(&mut self, start: &[u8]) -> bool {
        self.rest.strip_prefix(start).map(|rest| self.rest = rest).is_some()
    }

    fn take_while(&mut self, most: usize, test: impl Fn(&u8) -> bool) -> &'a [u8] {
        let len = self.rest.iter().take(most).take_while(|byte| test(byte)).count();
        self.rest.split_off(..len).unwrap_or_default()
    }

    /// `None` if there are no digits. It saturates.
    fn number(&mut self, radix: u32, most_digits: usize) -> Option<u32> {
        let digits = self.take_while(most_digits, |&byte| char::from(byte).is_digit(radix));
        let values = digits.iter().filter_map(|&digit| char::from(digit).to_digit(radix));
        values.reduce(|number, digit| number.saturating_mul(radix).saturating_add(digit))
    }

    fn literal(&mut self, byte: u8) {
        match byte.is_ascii_alphanumeric() {
            true => self.out.push(byte.into()),
            false => write!(self.out, r"\x{byte:02x}").expect("a String takes any text"),
        }
    }

    fn expression(&mut self) -> Parsed {
        // A repetition with nothing before it repeats the empty text.
        let mut has_operand = false;
        while let Some(byte) = self.next() {
            match byte {
                b'*' | b'+' | b'?' | b'{' => {
                    self.out.push_str(if has_operand { "" } else { "(?:)" });
                    self.repetition(byte)?;
                }
                b'(' => self.open_group()?,
                b')' if self.depth > 0 => {
                    self.depth -= 1;
                    self.out.push(')');
                }
                b'|' | b'.' | b'^' | b'$' => self.out.push(byte.into()),
                b'[' => self.bracket()?,
                b'\\' => self.escape()?,
                _ => self.literal(byte),
            }
            has_operand = !matches!(byte, b'(' | b'|');
        }
        if self.depth == 0 { Ok(()) } else { Err(UNCLOSED_GROUP) }
    }

    fn repetition(&mut self, operator: u8) -> Parsed {
        if operator == b'{' {
            self.bounds()?;
        } else {
            self.out.push(operator.into());
        }
        // Only whether it matches is asked, so being lazy makes no difference.
        if !self.skip(b"?") && matches!(self.rest, [b'*' | b'+', ..]) {
            return Err("Invalid use of repetition operators");
        }
        // Nor may a further `?` be taken for laziness.
        self.out.push('?');
        Ok(())
    }

    fn bounds(&mut self) -> Parsed {
        const BAD_BOUNDS: &str = "Invalid contents of {}";
        let least = self.number(10, usize::MAX);
        let has_comma = self.skip(b",");
        let most = if has_comma { self.number(10, usize::MAX) } else { least };
        if most.is_some_and(|most| Some(most) < least) {
            return Err(BAD_BOUNDS);
        } else if least.max(most) > Some(MAX_BOUND) {
            return Err("Maximum repetition in {} larger than 255");
        }
        match self.next() {
            None => return Err("Missing '}'"),
            Some(b'}') if least.is_some() || has_comma => {}
            Some(_) => return Err(BAD_BOUNDS),
        }
        let most = most.map(|most| most.to_string()).unwrap_or_default();
        write!(self.out, "{{{},{most}}}", least.unwrap_or(0)).expect("a String takes any text");
        Ok(())
    }

    fn open_group(&mut self) -> Parsed {
        let (mut is_open, mut is_on, mut flags) = (true, true, "");
        if self.skip(b"?#") {
            self.take_while(usize::MAX, |&byte| byte != b')');
            return self.next().map(drop).ok_or(MALFORMED);
        } else if self.skip(b"?") {
            loop {
                match self.next() {
                    Some(b'i') => flags = if is_on { "i" } else { "-i" },
                    Some(b'-') => is_on = false,
                    Some(b':') => break,
                    Some(b')') => break is_open = false,
                    _ => return Err(MALFORMED),
                }
            }
        } else {
            self.groups += 1;
        }
        self.depth += usize::from(is_open);
        if is_open || !flags.is_empty() {
            self.out.extend(["(?", flags, if is_open { ":" } else { ")" }]);
        }
        Ok(())
    }

    fn escape(&mut self) -> Parsed {
        let letter = self.next().ok_or("Trailing backslash")?;
        let controls = [(b't', 9), (b'n', 10), (b'r', 13), (b'f', 12), (b'a', 7), (b'e', 27)];
        match letter {
            b'w' | b'W' | b's' | b'S' | b'd' | b'D' | b'b' | b'B' | b'<' | b'>' => {
                self.out.extend(['\\', letter.into()]);
            }
            b'0'..=b'9' => {
                self.back_reference = self.back_reference.max(Some(usize::from(letter - b'0')));
            }
            b'x' => {
                let is_braced = self.skip(b"{");
                let number = self.number(16, if is_braced { usize::MAX } else { 2 }).unwrap_or(0);
                if is_braced && !self.skip(b"}") {
                    return Err("Missing '}'");
                }
                self.literal(u8::try_from(number).or(Err(MALFORMED))?);
            }
            b'Q' => {
                self.out.push_str("(?:)");
                while !self.skip(br"\E")
                    && let Some(byte) = self.next()
                {
                    self.literal(byte);
                }
            }
            _ => self.literal(controls.iter().find(|it| it.0 == letter).map_or(letter, |it| it.1)),
        }
        Ok(())
    }

    /// A backslash is itself here, and so is a `]` that comes first.
    fn bracket(&mut self) -> Parsed {
        let opening = if self.skip(b"^") { "[^" } else { "[" };
        self.out.push_str(opening);
        let start = self.out.len();
        loop {
            let is_first = self.out.len() == start;
            match *self.rest {
                [] => return Err(UNCLOSED_BRACKET),
                [b']', ..] if !is_first => break,
                [least, b'-', most, ..] if most != b']' => {
                    if least > most {
                        return Err(BAD_RANGE);
                    }
                    self.literal(least);
                    self.out.push('-');
                    self.literal(most);
                    self.rest = &self.rest[3..];
                }
                [b'[', b'.' | b'=', ..] => return Err("Unknown collating element"),
                [b'[', b':', ..] => {
                    self.skip(b"[:");
                    let name = self.take_while(usize::MAX, |&byte| byte != b':');
                    let known = CLASSES.into_iter().find(|class| class.as_bytes() == name);
                    let known = known.filter(|_| self.skip(b":]"));
                    self.out.extend(["[:", known.ok_or("Unknown character class name")?, ":]"]);
                }
                [b'-', next, ..] if next != b']' && !is_first => return Err(BAD_RANGE),
                [byte, ..] => {
                    self.literal(byte);
                    self.next();
                }
            }
        }
        self.next();
        self.out.push(']');
        Ok(())
    }
}
