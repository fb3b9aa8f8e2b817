//! The forms in which values are sent.

use crate::engine::prelude::*;
use minium_json::text::{Printer, Style};
use minium_json::{Json, Number, Outcomes, View, path};

/// FORMAT's choices.
#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    /// One text for all the matches.
    String,
    /// A text for each.
    Strings,
    /// Numbers, booleans and null in RESP3's types, and other values as text.
    Expand1,
    Expand,
}

pub const WRONG_FORMAT: Error = Error::Fixed("ERR wrong reply format");
pub const NEEDS_RESP3: Error = Error::Fixed("ERR FORMAT argument is not supported on RESP2");

impl Format {
    pub fn parse(word: &[u8]) -> Result<Self, Error> {
        match word {
            b"STRING" => Ok(Self::String),
            b"STRINGS" => Ok(Self::Strings),
            b"EXPAND1" => Ok(Self::Expand1),
            b"EXPAND" => Ok(Self::Expand),
            _ => Err(WRONG_FORMAT),
        }
    }
}

/// A reply that a short request could make far longer than its document, and so has a limit.
pub struct Answer<'a> {
    pub reply: &'a mut Reply,
    pub style: Style<'a>,
    /// Of `reply.bytes`.
    limit: usize,
}

impl<'a> Answer<'a> {
    #[inline]
    pub fn new(db: &Db<'_>, reply: &'a mut Reply) -> Self {
        let limit = reply.bytes.len().saturating_add(db.config().proto_max_bulk_len);
        Self { reply, style: Style::default(), limit }
    }

    /// For a reply of values that have left their document.
    pub fn without_limit(reply: &'a mut Reply) -> Self {
        Self { reply, style: Style::default(), limit: usize::MAX }
    }

    pub fn check_len(&self) -> Outcome {
        if self.reply.bytes.len() > self.limit {
            Err(minium_json::Error::TooLong.into())
        } else {
            Ok(())
        }
    }

    /// A bulk string, which is printed where it is to be sent from.
    #[inline]
    pub fn text(
        &mut self,
        print: impl FnOnce(&mut Printer<'_>) -> Result<(), minium_json::Error>,
    ) -> Outcome {
        const HEADER: [u8; 5] = *b"$00\r\n";
        self.check_len()?;
        self.reply.raw(&HEADER);
        let (start, bytes) = (self.reply.bytes.len(), &mut self.reply.bytes);
        print(&mut Printer::new(bytes, &self.style, self.limit))?;
        match bytes.len() - start {
            len @ ..10 => {
                bytes[start - 3] += len as u8;
                bytes.remove(start - 4);
            }
            len @ ..100 => {
                bytes[start - 4] += len as u8 / 10;
                bytes[start - 3] += len as u8 % 10;
            }
            len => {
                drop(bytes.splice(start - 4..start - 2, itoa::Buffer::new().format(len).bytes()))
            }
        }
        self.reply.raw(b"\r\n");
        Ok(())
    }

    /// The first match for a legacy path, and else an array of them all.
    pub fn matches(&mut self, matches: &[Json<'_>], is_legacy: bool) -> Outcome {
        match matches {
            [] if is_legacy => Err(super::NO_PATH),
            _ => self.text(|printer| print_matches(printer, matches, is_legacy)),
        }
    }

    pub fn in_format(&mut self, json: Json<'_>, format: Format) -> Outcome {
        self.check_len()?;
        match (json.view(), format) {
            (_, Format::String | Format::Strings) => self.text(|printer| printer.value(json))?,
            (View::Null, _) => self.reply.null(),
            (View::Bool(flag), _) => self.reply.boolean(flag),
            (View::Number(value), _) => number(self.reply, value),
            (_, Format::Expand1) => self.text(|printer| printer.value(json))?,
            (View::String(string), _) => self.reply.bulk(string),
            (View::Array(len), _) => {
                self.reply.array(len);
                json.entries().try_for_each(|(_, element)| self.in_format(element, format))?;
            }
            (View::Object(len), _) => {
                self.reply.map(len);
                for (name, value) in json.entries() {
                    self.reply.bulk(name);
                    self.in_format(value, format)?;
                }
            }
        }
        Ok(())
    }

    /// As JSON.RESP gives it.
    pub fn nested(&mut self, json: Json<'_>) -> Outcome {
        let (len, opening) = match json.view() {
            View::Array(len) => (len, "["),
            View::Object(len) => (2 * len, "{"),
            View::Bool(flag) => {
                self.reply.simple(if flag { "true" } else { "false" });
                return Ok(());
            }
            _ => return self.in_format(json, Format::Expand),
        };
        self.check_len()?;
        self.reply.array(1 + len);
        self.reply.simple(opening);
        json.entries().try_for_each(|(name, value)| {
            if opening == "{" {
                self.reply.bulk(name);
            }
            self.nested(value)
        })
    }
}

/// There is a match, if the path is a legacy one.
#[inline]
pub fn print_matches(
    printer: &mut Printer<'_>,
    matches: &[Json<'_>],
    is_legacy: bool,
) -> Result<(), minium_json::Error> {
    if is_legacy { printer.value(matches[0]) } else { printer.array(matches.iter().copied()) }
}

pub fn number(reply: &mut Reply, number: Number) {
    match number {
        Number::Integer(number) => reply.integer(number),
        _ => reply.double(number.to_f64()),
    }
}

/// An array of them all. For a legacy path, the last that there is, or else `error`.
pub fn outcomes<T>(
    reply: &mut Reply,
    (path, error): (&[u8], Error),
    outcomes: Outcomes<T>,
    mut write: impl FnMut(&mut Reply, T) -> Outcome,
) -> Outcome {
    if path::is_legacy(path) {
        return write(reply, outcomes.into_iter().flatten().next_back().ok_or(error)?);
    }
    reply.array(outcomes.len());
    for outcome in outcomes {
        match outcome {
            Some(outcome) => write(reply, outcome)?,
            None => reply.null(),
        }
    }
    Ok(())
}

pub fn length(reply: &mut Reply, len: usize) -> Outcome {
    reply.count(len);
    Ok(())
}
