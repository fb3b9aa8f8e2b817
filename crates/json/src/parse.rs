//! Packs text as serde_json reads it, with no tree in between.

use crate::document::Document;
use crate::error::Error;
use crate::packed::{self, ARRAY, FALSE, NULL, Number, OBJECT, TRUE, Tape};
use crate::precision::Precision;
use crate::view::{Entries, Json, View};
use hashbrown::HashMap;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use smallvec::SmallVec;
use std::fmt;

/// A value that is in no document.
#[derive(Default)]
pub struct Parsed {
    pub(crate) tape: Tape,
    /// How many containers are nested in it.
    pub(crate) depth: usize,
}

impl Parsed {
    /// The parser's own limit on nesting is `MAX_DEPTH`.
    #[inline]
    pub fn new(text: &[u8]) -> Result<Self, Error> {
        let mut parsed = Self::default();
        parsed.read(text, None).map(|()| parsed)
    }

    /// Fills an empty one. With a precision, it rounds the numbers that each array starts with, which
    /// are all of them in an array of numbers.
    #[inline(never)]
    pub fn read(&mut self, text: &[u8], precision: Option<Precision>) -> Result<(), Error> {
        let mut parser = serde_json::Deserializer::from_slice(text);
        let packed = Packer { parsed: self, depth: 0, precision }.deserialize(&mut parser);
        packed.and_then(|()| parser.end()).map_err(|error| match str::from_utf8(text) {
            Ok(_) => Error::Syntax(error.to_string().into()),
            Err(_) => Error::Syntax("Couldn't parse as UTF-8 string".into()),
        })
    }

    pub fn operand(text: &[u8]) -> Result<Self, Error> {
        Self::new(text).map_err(|error| Error::Operand(error.text().into()))
    }

    pub fn json(&self) -> Json<'_> {
        Json::Packed(&self.tape)
    }

    pub fn to_document(&self) -> Document {
        Document::from_packed(&self.tape)
    }
}

/// Ends an object. A name that it has twice keeps its first position and its last value.
pub(crate) fn close_object(tape: &mut Tape, start: usize, count: usize) {
    let members = Entries::of_run(&tape[start..], true);
    if count <= 32 {
        let mut seen = SmallVec::<[&[u8]; 32]>::new();
        members.clone().for_each(|(name, _)| seen.extend((!seen.contains(&name)).then_some(name)));
        if seen.len() == count {
            drop(seen);
            return packed::close(tape, start, count);
        }
    }
    let mut last_values = HashMap::with_capacity(count);
    last_values.extend(members.clone());
    let (distinct, mut kept) = (last_values.len(), Tape::new());
    if distinct < count {
        for (name, _) in members {
            if let Some(value) = last_values.remove(name) {
                packed::put_string(&mut kept, name);
                value.flatten(&mut kept);
            }
        }
    }
    drop(last_values);
    if distinct < count {
        tape.truncate(start);
        tape.extend_from_slice(&kept);
    }
    packed::close(tape, start, distinct);
}

struct Packer<'a> {
    parsed: &'a mut Parsed,
    /// How many containers are around the value.
    depth: usize,
    precision: Option<Precision>,
}

impl Packer<'_> {
    fn open(&mut self, tag: u8) -> usize {
        self.parsed.depth = self.parsed.depth.max(self.depth + 1);
        packed::open(&mut self.parsed.tape, tag)
    }

    fn inner(&mut self) -> Packer<'_> {
        Packer { parsed: self.parsed, depth: self.depth + 1, precision: self.precision }
    }

    #[inline]
    fn number<E>(self, number: Number) -> Result<(), E> {
        packed::put_number(&mut self.parsed.tape, number);
        Ok(())
    }

    /// Rounds the last value, which starts at `at`, and says whether it was a number.
    fn narrow<E: de::Error>(&mut self, at: usize, precision: Precision) -> Result<bool, E> {
        let tape = &mut self.parsed.tape;
        let View::Number(number) = Json::Packed(&tape[at..]).view() else {
            return Ok(false);
        };
        let name = ["BF16", "F16", "F32", "F64"][precision as usize];
        let narrowed = precision.narrow(number.to_f64());
        let narrowed =
            narrowed.ok_or_else(|| E::custom(format!("value out of range for {name}")))?;
        tape.truncate(at);
        packed::put_number(tape, Number::Float(narrowed));
        Ok(true)
    }
}

impl<'de> DeserializeSeed<'de> for Packer<'_> {
    type Value = ();

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Packer<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("any JSON value")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.parsed.tape.push(NULL);
        Ok(())
    }

    fn visit_bool<E>(self, value: bool) -> Result<(), E> {
        self.parsed.tape.push(if value { TRUE } else { FALSE });
        Ok(())
    }

    fn visit_i64<E>(self, number: i64) -> Result<(), E> {
        self.number(Number::Integer(number))
    }

    fn visit_u64<E>(self, number: u64) -> Result<(), E> {
        self.number(number.into())
    }

    fn visit_f64<E>(self, number: f64) -> Result<(), E> {
        self.number(Number::Float(number))
    }

    #[inline]
    fn visit_str<E>(self, string: &str) -> Result<(), E> {
        packed::put_string(&mut self.parsed.tape, string.as_bytes());
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut elements: A) -> Result<(), A::Error> {
        let (start, mut count, mut narrowing) = (self.open(ARRAY), 0, self.precision);
        let mut at = start;
        while elements.next_element_seed(self.inner())?.is_some() {
            if let Some(precision) = narrowing
                && !self.narrow(at, precision)?
            {
                narrowing = None;
            }
            (at, count) = (self.parsed.tape.len(), count + 1);
        }
        packed::close(&mut self.parsed.tape, start, count);
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<(), A::Error> {
        let (start, mut count) = (self.open(OBJECT), 0);
        while members.next_key_seed(self.inner())?.is_some() {
            members.next_value_seed(self.inner())?;
            count += 1;
        }
        close_object(&mut self.parsed.tape, start, count);
        Ok(())
    }
}
