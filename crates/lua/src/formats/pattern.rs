//! Lua 5.1's string patterns. The stock matcher recurses without limit and cannot be interrupted,
//! so one pattern could overflow the stack, or backtrack for ever beyond the reach of SCRIPT KILL.

use super::before_nul;
use arrayvec::ArrayVec;
use std::ops::Range;

const MAX_CAPTURES: usize = 32;
/// How many captures and repeated items a match may pass through.
const DEEPEST: usize = 2000;
const STEPS_BETWEEN_POLLS: usize = 20_000;

#[derive(Debug, PartialEq)]
pub enum Fault {
    Malformed(&'static str),
    Interrupted,
}

pub enum Capture<'a> {
    Text(&'a [u8]),
    /// Of `()`, counted from 1.
    Position(usize),
}

#[derive(Clone, Copy)]
enum Span {
    Open(usize),
    Closed(usize, usize),
    Position(usize),
}

/// Where a match ends, if there is one.
type Matched = Result<Option<usize>, Fault>;

pub struct Matcher<'a, P> {
    subject: &'a [u8],
    pattern: &'a [u8],
    spans: ArrayVec<Span, MAX_CAPTURES>,
    steps: usize,
    may_go_on: P,
}

impl<'a, P: FnMut() -> bool> Matcher<'a, P> {
    /// A `^` has no special meaning here. `may_go_on` is asked now and then during a long search.
    pub fn new(subject: &'a [u8], pattern: &'a [u8], may_go_on: P) -> Self {
        Self { subject, pattern: before_nul(pattern), spans: ArrayVec::new(), steps: 0, may_go_on }
    }

    /// The first match that starts in `starts`.
    pub fn find(&mut self, starts: Range<usize>) -> Result<Option<Range<usize>>, Fault> {
        let opening = opening_class(self.pattern);
        for start in starts.start..starts.end.min(self.subject.len() + 1) {
            if let (Some(class), Some(&byte)) = (opening, self.subject.get(start))
                && !is_in_class(byte, class)
            {
                self.spend(class.len())?;
                continue;
            }
            self.spans.clear();
            if let Some(end) = self.matches(start, self.pattern, 0)? {
                return Ok(Some(start..end));
            }
        }
        Ok(None)
    }

    pub fn captures(&self) -> usize {
        self.spans.len()
    }

    /// A capture of the last match, `whole`, which itself stands in for the first if there are none.
    pub fn capture(&self, index: usize, whole: &Range<usize>) -> Result<Capture<'a>, Fault> {
        match self.spans.get(index) {
            Some(&Span::Closed(start, end)) => Ok(Capture::Text(&self.subject[start..end])),
            Some(&Span::Position(at)) => Ok(Capture::Position(at + 1)),
            Some(Span::Open(_)) => Err(Fault::Malformed("unfinished capture")),
            None if index == 0 => Ok(Capture::Text(&self.subject[whole.clone()])),
            None => Err(Fault::Malformed("invalid capture index")),
        }
    }

    #[inline]
    fn spend(&mut self, steps: usize) -> Result<(), Fault> {
        self.steps += steps;
        if self.steps > STEPS_BETWEEN_POLLS {
            self.steps = 0;
            return (self.may_go_on)().then_some(()).ok_or(Fault::Interrupted);
        }
        Ok(())
    }

    fn matches(&mut self, mut at: usize, mut pattern: &'a [u8], depth: usize) -> Matched {
        if depth > DEEPEST {
            return Err(Fault::Malformed("pattern too complex"));
        }
        let subject = self.subject;
        loop {
            let (len, rest) = match pattern {
                [] => return Ok(Some(at)),
                [b'$'] => return Ok((at == subject.len()).then_some(at)),
                [b'(', b')', rest @ ..] => return self.open(Span::Position(at), at, rest, depth),
                [b'(', rest @ ..] => return self.open(Span::Open(at), at, rest, depth),
                [b')', rest @ ..] => return self.close(at, rest, depth),
                [b'%', b'b', open, close, rest @ ..] => {
                    let len = balanced(&subject[at..], *open, *close);
                    self.spend(len.unwrap_or(subject.len() - at))?;
                    (len, rest)
                }
                [b'%', b'b', ..] => return Err(Fault::Malformed("unbalanced pattern")),
                [b'%', b'f', b'[', ..] => {
                    let (set, rest) = split_class(&pattern[2..])?;
                    let has = |at: usize| is_in_class(subject.get(at).copied().unwrap_or(0), set);
                    ((!has(at.wrapping_sub(1)) && has(at)).then_some(0), rest)
                }
                [b'%', b'f', ..] => {
                    return Err(Fault::Malformed("missing '[' after '%f' in pattern"));
                }
                [b'%', digit @ b'0'..=b'9', rest @ ..] => (self.repeated(at, *digit)?, rest),
                _ => {
                    let (class, rest) = split_class(pattern)?;
                    let is_next = subject.get(at).is_some_and(|&byte| is_in_class(byte, class));
                    match rest {
                        [b'*' | b'?' | b'-', rest @ ..] if !is_next => (Some(0), rest),
                        _ if !is_next => (None, rest),
                        [b'*', rest @ ..] => return self.longest(at, class, rest, depth),
                        [b'+', rest @ ..] => return self.longest(at + 1, class, rest, depth),
                        [b'-', rest @ ..] => return self.shortest(at, class, rest, depth),
                        [b'?', rest @ ..] => match self.matches(at + 1, rest, depth + 1)? {
                            None => (Some(0), rest),
                            end => return Ok(end),
                        },
                        _ => (Some(1), rest),
                    }
                }
            };
            self.spend(pattern.len() - rest.len())?;
            let Some(len) = len else { return Ok(None) };
            (at, pattern) = (at + len, rest);
        }
    }

    fn longest(&mut self, at: usize, class: &[u8], rest: &'a [u8], depth: usize) -> Matched {
        let mut end = at;
        while self.subject.get(end).is_some_and(|&byte| is_in_class(byte, class)) {
            self.spend(class.len())?;
            end += 1;
        }
        for at in (at..=end).rev() {
            if let Some(end) = self.matches(at, rest, depth + 1)? {
                return Ok(Some(end));
            }
        }
        Ok(None)
    }

    fn shortest(&mut self, mut at: usize, class: &[u8], rest: &'a [u8], depth: usize) -> Matched {
        loop {
            let end = self.matches(at, rest, depth + 1)?;
            if end.is_some() || self.subject.get(at).is_none_or(|&byte| !is_in_class(byte, class)) {
                return Ok(end);
            }
            self.spend(class.len())?;
            at += 1;
        }
    }

    fn open(&mut self, span: Span, at: usize, rest: &'a [u8], depth: usize) -> Matched {
        self.spans.try_push(span).map_err(|_| Fault::Malformed("too many captures"))?;
        let end = self.matches(at, rest, depth + 1)?;
        if end.is_none() {
            self.spans.pop();
        }
        Ok(end)
    }

    fn close(&mut self, at: usize, rest: &'a [u8], depth: usize) -> Matched {
        let mut spans = self.spans.iter().enumerate().rev();
        let Some((index, &Span::Open(start))) =
            spans.find(|(_, span)| matches!(span, Span::Open(_)))
        else {
            return Err(Fault::Malformed("invalid pattern capture"));
        };
        self.spans[index] = Span::Closed(start, at);
        let end = self.matches(at, rest, depth + 1)?;
        if end.is_none() {
            self.spans[index] = Span::Open(start);
        }
        Ok(end)
    }

    /// The length of the capture that `digit` names, if its text comes again at `at`.
    fn repeated(&mut self, at: usize, digit: u8) -> Matched {
        match self.spans.get(usize::from(digit.wrapping_sub(b'1'))) {
            Some(&Span::Closed(start, end)) => {
                self.spend((end - start) / 16)?;
                Ok(self.subject[at..].starts_with(&self.subject[start..end]).then_some(end - start))
            }
            Some(Span::Position(_)) => Ok(None),
            _ => Err(Fault::Malformed("invalid capture index")),
        }
    }
}

/// The length of the text from an `open` at the start to the `close` that answers it.
fn balanced(text: &[u8], open: u8, close: u8) -> Option<usize> {
    let mut unclosed = 1;
    let inside = text.strip_prefix(&[open])?.iter().position(|&byte| {
        unclosed += if byte == close { -1 } else { isize::from(byte == open) };
        unclosed == 0
    });
    Some(inside? + 2)
}

/// The class that the first byte of every match is in, if the pattern opens with a short one.
#[inline]
fn opening_class(pattern: &[u8]) -> Option<&[u8]> {
    let (class, rest) = match pattern.strip_prefix(b"(").unwrap_or(pattern) {
        [b'(' | b')' | b'$' | b'[', ..] | [b'%', b'b' | b'f' | b'0'..=b'9', ..] => return None,
        rest @ [b'%', ..] => rest.split_at_checked(2)?,
        rest => rest.split_at_checked(1)?,
    };
    (!matches!(rest, [b'*' | b'?' | b'-', ..])).then_some(class)
}

/// Splits off the first item, which stands for one byte.
#[inline]
fn split_class(pattern: &[u8]) -> Result<(&[u8], &[u8]), Fault> {
    let len = match pattern {
        [b'%'] => return Err(Fault::Malformed("malformed pattern (ends with '%')")),
        [b'%', ..] => 2,
        [b'[', ..] => {
            let mut end = 1 + usize::from(pattern.get(1) == Some(&b'^'));
            // The first member may be `]` itself.
            loop {
                let missing = Fault::Malformed("malformed pattern (missing ']')");
                end += 1 + usize::from(*pattern.get(end).ok_or(missing)? == b'%');
                if pattern.get(end) == Some(&b']') {
                    break end + 1;
                }
            }
        }
        _ => 1,
    };
    Ok(pattern.split_at(len))
}

#[inline(always)]
fn is_in_class(byte: u8, class: &[u8]) -> bool {
    match class {
        [only] => *only == byte || *only == b'.',
        [b'%', name] => is_in_named_class(byte, *name),
        [_, b'^', members @ .., _] => !is_among(byte, members),
        _ => is_among(byte, &class[1..class.len() - 1]),
    }
}

fn is_among(byte: u8, mut members: &[u8]) -> bool {
    loop {
        let is_member;
        (is_member, members) = match members {
            [] => return false,
            [b'%', name, rest @ ..] => (is_in_named_class(byte, *name), rest),
            [b'%'] => return byte == b']',
            [first, b'-', last, rest @ ..] => ((*first..=*last).contains(&byte), rest),
            [only, rest @ ..] => (*only == byte, rest),
        };
        if is_member {
            return true;
        }
    }
}

/// For each byte, a bit for each letter that names a class with it.
const CLASSES_OF: [u32; 256] = {
    const fn bit(name: u8, is_member: bool) -> u32 {
        (is_member as u32) << (name - b'a')
    }
    let (mut classes, mut index) = ([0; 256], 0);
    while index < classes.len() {
        let byte = index as u8;
        classes[index] = bit(b'a', byte.is_ascii_alphabetic())
            | bit(b'c', byte.is_ascii_control())
            | bit(b'd', byte.is_ascii_digit())
            | bit(b'l', byte.is_ascii_lowercase())
            | bit(b'p', byte.is_ascii_punctuation())
            | bit(b's', matches!(byte, b' ' | b'\t'..=b'\r'))
            | bit(b'u', byte.is_ascii_uppercase())
            | bit(b'w', byte.is_ascii_alphanumeric())
            | bit(b'x', byte.is_ascii_hexdigit())
            | bit(b'z', byte == 0);
        index += 1;
    }
    classes
};

#[inline(always)]
fn is_in_named_class(byte: u8, name: u8) -> bool {
    match name.to_ascii_lowercase() {
        letter @ (b'a' | b'c' | b'd' | b'l' | b'p' | b's' | b'u' | b'w' | b'x' | b'z') => {
            (CLASSES_OF[usize::from(byte)] >> (letter - b'a') & 1 == 1) == (letter == name)
        }
        _ => name == byte,
    }
}
