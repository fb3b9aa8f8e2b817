//! Writes values as text, to the byte as RedisJSON does.

use crate::branch::Branch;
use crate::error::Error;
use crate::packed::{self, Number};
use crate::view::{Entries, Json, View};
use minium_base::bytes::append;
use std::sync::Arc;

/// JSON.GET's options. The default is minified.
#[derive(Clone, Copy, Default)]
pub struct Style<'a> {
    pub indent: &'a [u8],
    pub newline: &'a [u8],
    /// After a colon.
    pub space: &'a [u8],
}

pub struct Printer<'a> {
    out: &'a mut Vec<u8>,
    style: &'a Style<'a>,
    /// It fails once `out` is longer.
    limit: usize,
    level: usize,
}

impl<'a> Printer<'a> {
    #[inline]
    pub fn new(out: &'a mut Vec<u8>, style: &'a Style<'a>, limit: usize) -> Self {
        Self { out, style, limit, level: 0 }
    }

    #[inline]
    pub fn value(&mut self, json: Json<'_>) -> Result<(), Error> {
        match json.view() {
            View::Null => self.out.extend_from_slice(b"null"),
            View::Bool(true) => self.out.extend_from_slice(b"true"),
            View::Bool(false) => self.out.extend_from_slice(b"false"),
            View::Number(number) => write_number(self.out, number),
            View::String(string) => write_string(self.out, string),
            View::Array(_) => return self.array(json.entries().map(|(_, element)| element)),
            View::Object(_) => return self.object(json.entries(), Self::value),
        }
        Ok(())
    }

    pub fn array<'j>(&mut self, elements: impl Iterator<Item = Json<'j>>) -> Result<(), Error> {
        self.container(*b"[]", elements, Self::value)
    }

    /// `write` writes a member's value.
    pub fn object<'n, T>(
        &mut self,
        members: impl Iterator<Item = (&'n [u8], T)>,
        mut write: impl FnMut(&mut Self, T) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.container(*b"{}", members, |printer, (name, value)| {
            write_string(printer.out, name);
            printer.out.push(b':');
            if !printer.style.space.is_empty() {
                printer.out.extend_from_slice(printer.style.space);
            }
            write(printer, value)
        })
    }

    #[inline(never)]
    fn container<T>(
        &mut self,
        [opening, closing]: [u8; 2],
        entries: impl Iterator<Item = T>,
        mut write: impl FnMut(&mut Self, T) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut is_empty = true;
        self.out.push(opening);
        self.level += 1;
        for entry in entries {
            if !std::mem::take(&mut is_empty) {
                self.out.push(b',');
            }
            self.break_line()?;
            write(self, entry)?;
        }
        self.level -= 1;
        if !is_empty {
            self.break_line()?;
        }
        self.out.push(closing);
        Ok(())
    }

    #[inline]
    fn break_line(&mut self) -> Result<(), Error> {
        let Style { indent, newline, .. } = self.style;
        let len = newline.len() + indent.len() * self.level;
        if self.out.len() + len > self.limit {
            return Err(Error::TooLong);
        }
        if len > 0 {
            self.out.extend_from_slice(newline);
            (0..self.level).for_each(|_| self.out.extend_from_slice(indent));
        }
        Ok(())
    }
}

pub fn write_minified(out: &mut Vec<u8>, json: Json<'_>) {
    Printer::new(out, &Style::default(), usize::MAX).value(json).expect("there is no limit");
}

#[inline]
pub fn write_number(out: &mut Vec<u8>, number: Number) {
    match number {
        Number::Integer(number) => append(out, [itoa::Buffer::new().format(number).as_bytes()]),
        Number::Unsigned(number) => append(out, [itoa::Buffer::new().format(number).as_bytes()]),
        Number::Float(number) => append(out, [ryu::Buffer::new().format_finite(number).as_bytes()]),
    }
}

#[inline(always)]
fn needs_escape(byte: u8) -> bool {
    (byte < b' ') | (byte == b'"') | (byte == b'\\')
}

/// Tests eight bytes at a time.
#[inline(always)]
fn is_plain(string: &[u8]) -> bool {
    let Some(last) = string.last_chunk::<8>() else {
        return !string.iter().any(|&byte| needs_escape(byte));
    };
    let each = |byte: u8| u64::from_ne_bytes([byte; 8]);
    let below = |word: u64, bound| word.wrapping_sub(each(bound)) & !word & each(0x80);
    let special = |word: &[u8; 8]| {
        let word = u64::from_ne_bytes(*word);
        below(word, b' ') | below(word ^ each(b'"'), 1) | below(word ^ each(b'\\'), 1)
    };
    string.as_chunks().0.iter().fold(special(last), |found, word| found | special(word)) == 0
}

#[inline]
fn write_string(out: &mut Vec<u8>, string: &[u8]) {
    if is_plain(string) { append(out, [b"\"", string, b"\""]) } else { write_escaped(out, string) }
}

fn write_escaped(out: &mut Vec<u8>, string: &[u8]) {
    out.push(b'"');
    for stretch in string.split_inclusive(|&byte| needs_escape(byte)) {
        let Some((&byte, plain)) = stretch.split_last().filter(|it| needs_escape(*it.0)) else {
            out.extend_from_slice(stretch);
            continue;
        };
        let hex = |digit: u8| b"0123456789abcdef"[usize::from(digit)];
        match b"\"\\\x08\x0c\n\r\t".iter().position(|&known| known == byte) {
            Some(index) => append(out, [plain, &[b'\\', b"\"\\bfnrt"[index]]]),
            None => append(out, [plain, b"\\u00", &[hex(byte >> 4), hex(byte & 15)]]),
        }
    }
    out.push(b'"');
}

/// A branch's minified text, a few pieces at a time.
#[derive(Clone)]
pub(crate) struct Slices {
    /// The branches that are open, each with the index of its next piece.
    open: Vec<(Arc<Branch>, usize)>,
}

impl Slices {
    pub fn of(branch: &Arc<Branch>) -> Self {
        Self { open: vec![(Arc::clone(branch), 0)] }
    }

    /// Writes until `out` is longer than `len`, and says whether the text has ended.
    pub fn write(&mut self, out: &mut Vec<u8>, len: usize) -> bool {
        while out.len() <= len
            && let Some((branch, next)) = self.open.last_mut()
        {
            let [opening, closing] = if branch.is_object { *b"{}" } else { *b"[]" };
            out.extend((*next == 0).then_some(opening));
            let Some(piece) = branch.pieces.get(*next) else {
                out.push(closing);
                self.open.pop();
                continue;
            };
            *next += 1;
            let mut position = piece.start;
            let mut begin_entry = |out: &mut Vec<u8>, name: Option<&[u8]>| {
                out.extend((position > 0).then_some(b','));
                position += 1;
                if let Some(name) = name {
                    write_string(out, name);
                    out.push(b':');
                }
            };
            if let Some(child) = piece.child.clone() {
                begin_entry(out, branch.is_object.then(|| packed::string(&piece.bytes)));
                self.open.push((child, 0));
                continue;
            }
            for (name, value) in Entries::of_run(&piece.bytes, branch.is_object) {
                begin_entry(out, branch.is_object.then_some(name));
                write_minified(out, value);
            }
        }
        self.open.is_empty()
    }
}
