//! Reads a value, however it is laid out.

use crate::branch::{Branch, Piece};
use crate::error::{Budget, Error};
use crate::packed::{self, ARRAY, FALSE, LONG_STRING, NULL, Number, OBJECT, Step, TRUE, Tape};

#[derive(Clone, Copy)]
pub enum Json<'a> {
    /// Exactly one value.
    Packed(&'a [u8]),
    Branch(&'a Branch),
}

#[derive(Clone, Copy, PartialEq)]
pub enum View<'a> {
    Null,
    Bool(bool),
    Number(Number),
    /// UTF-8.
    String(&'a [u8]),
    /// With its length.
    Array(usize),
    Object(usize),
}

impl<'a> Json<'a> {
    #[inline(always)]
    pub fn view(self) -> View<'a> {
        match self {
            Self::Branch(branch) if branch.is_object => View::Object(branch.len()),
            Self::Branch(branch) => View::Array(branch.len()),
            Self::Packed(value) => match value[0] {
                ..0x80 | LONG_STRING => View::String(packed::string(value)),
                NULL => View::Null,
                FALSE => View::Bool(false),
                TRUE => View::Bool(true),
                ARRAY => View::Array(packed::contents(value, 0).0),
                OBJECT => View::Object(packed::contents(value, 0).0),
                _ => View::Number(packed::number(value)),
            },
        }
    }

    pub fn type_name(self) -> &'static str {
        match self.view() {
            View::Null => "null",
            View::Bool(_) => "boolean",
            View::Number(Number::Float(_)) => "number",
            View::Number(_) => "integer",
            View::String(_) => "string",
            View::Array(_) => "array",
            View::Object(_) => "object",
        }
    }

    /// The memory that it takes in its document.
    pub fn size(self) -> usize {
        match self {
            Self::Packed(value) => value.len(),
            Self::Branch(branch) => branch.weight().bytes,
        }
    }

    #[inline(always)]
    fn packed_at(bytes: &'a [u8], at: usize) -> Self {
        Self::Packed(&bytes[at..packed::end_of(bytes, at)])
    }

    /// The value that `step` leads to, and its position.
    #[inline(always)]
    pub(crate) fn child(self, step: Step<'_>) -> Option<(usize, Self)> {
        match self {
            Self::Packed(bytes) => {
                let (position, value) = packed::find(bytes, 0, step)?;
                Some((position, Self::packed_at(bytes, value)))
            }
            Self::Branch(branch) => {
                let (position, index, value) = branch.find(step)?;
                let Piece { bytes, child, .. } = &branch.pieces[index];
                let child = child.as_deref().map(Self::Branch);
                Some((position, child.unwrap_or_else(|| Self::packed_at(bytes, value))))
            }
        }
    }

    /// An object's members, or an array's elements with empty names. Any other value has none.
    #[inline]
    pub fn entries(self) -> Entries<'a> {
        match self {
            Self::Packed(value) if value[0] < ARRAY => Entries::of_run(&[], false),
            Self::Packed(value) => {
                Entries::of_run(&value[packed::contents(value, 0).1], value[0] == OBJECT)
            }
            Self::Branch(branch) => {
                Entries { run: &[], pieces: &branch.pieces, is_object: branch.is_object }
            }
        }
    }

    pub(crate) fn entries_from(
        self,
        mut position: usize,
    ) -> impl Iterator<Item = (&'a [u8], Self)> {
        let mut entries = self.entries();
        if let Self::Branch(branch) = self {
            entries.pieces = &entries.pieces[branch.piece_with(position)..];
            position -= entries.pieces.first().map_or(0, |piece| piece.start);
        }
        entries.skip(position)
    }

    /// Writes it as one packed value, whatever its size.
    pub(crate) fn flatten(self, tape: &mut Tape) {
        match self {
            Self::Packed(value) => tape.extend_from_slice(value),
            Self::Branch(branch) => {
                let start = packed::open(tape, if branch.is_object { OBJECT } else { ARRAY });
                for piece in &branch.pieces {
                    tape.extend_from_slice(&piece.bytes);
                    piece.child.iter().for_each(|child| Json::Branch(child).flatten(tape));
                }
                packed::close(tape, start, branch.len());
            }
        }
    }

    /// The order of members does not count. `same` says whether two numbers are equal.
    pub(crate) fn equals(
        self,
        other: Json<'_>,
        same: fn(Number, Number) -> bool,
        budget: &mut Budget,
    ) -> Result<bool, Error> {
        budget.charge(1)?;
        match (self.view(), other.view()) {
            (View::Number(own), View::Number(other)) => return Ok(same(own, other)),
            (View::String(own), View::String(other)) if own.len() == other.len() => {
                budget.charge(own.len() / 64)?;
                return Ok(own == other);
            }
            (own, other) if own != other => return Ok(false),
            (View::Object(len), _) => {
                for (name, own) in self.entries() {
                    budget.charge_lookup(len)?;
                    budget.charge(name.len() / 64)?;
                    match other.child(Step::Name(name)) {
                        Some((_, other)) if own.equals(other, same, budget)? => {}
                        _ => return Ok(false),
                    }
                }
            }
            _ => {
                for ((_, own), (_, other)) in self.entries().zip(other.entries()) {
                    if !own.equals(other, same, budget)? {
                        return Ok(false);
                    }
                }
            }
        }
        Ok(true)
    }

    /// In an array, the first index of `wanted` from `start` to before `end`, as JSON.ARRINDEX reads
    /// them. An integer does not equal a float here.
    pub fn index_of(
        self,
        wanted: Json<'_>,
        [start, end]: [i64; 2],
        budget: &mut Budget,
    ) -> Result<Option<usize>, Error> {
        let View::Array(len @ 1..) = self.view() else { return Ok(None) };
        let start = clamped(start, len).min(len - 1);
        let end = if end == 0 { len } else { clamped(end, len) };
        budget.charge_lookup(start)?;
        for (index, (_, element)) in (start..end).zip(self.entries_from(start)) {
            if element.equals(wanted, |own, other| own == other, budget)? {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }
}

/// A position from 0 to `len`. A negative index counts from the end.
pub fn clamped(index: i64, len: usize) -> usize {
    if index < 0 {
        len.saturating_sub(index.unsigned_abs() as usize)
    } else {
        len.min(index as usize)
    }
}

#[derive(Clone)]
pub struct Entries<'a> {
    run: &'a [u8],
    pieces: &'a [Piece],
    is_object: bool,
}

impl<'a> Entries<'a> {
    pub(crate) fn of_run(run: &'a [u8], is_object: bool) -> Self {
        Self { run, pieces: &[], is_object }
    }

    #[inline(always)]
    fn take_value(&mut self) -> &'a [u8] {
        let (value, rest) = self.run.split_at(packed::end_of(self.run, 0));
        self.run = rest;
        value
    }
}

impl<'a> Iterator for Entries<'a> {
    type Item = (&'a [u8], Json<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let mut child = None;
        if self.run.is_empty() {
            let piece = self.pieces.split_off_first()?;
            (self.run, child) = (&piece.bytes, piece.child.as_deref());
        }
        let name = if self.is_object { packed::string(self.take_value()) } else { &[] };
        Some((name, child.map_or_else(|| Json::Packed(self.take_value()), Json::Branch)))
    }
}
