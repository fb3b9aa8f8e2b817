//! The format strings of `struct`, each of which lays out a C structure.

use super::{Builder, before_nul, numbers};

const WIDEST_INTEGER: usize = 32;

#[derive(Debug)]
pub enum Fault {
    /// With the format, which is argument 1, or with the data, which is 2.
    Argument(i32, String),
    Other(String),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Signed,
    Unsigned,
    Float,
    /// A string of the field's size. A size of 0 leaves it to the value, or to the field before.
    Characters,
    /// A string and a NUL.
    Terminated,
    Filler,
}

pub struct Field {
    pub kind: Kind,
    pub size: usize,
    /// How many bytes go before it, to align it.
    pub padding: usize,
    is_big_endian: bool,
}

pub struct Fields<'a> {
    rest: &'a [u8],
    is_big_endian: bool,
    alignment: usize,
}

impl<'a> Fields<'a> {
    pub fn new(format: &'a [u8]) -> Self {
        Self { rest: before_nul(format), is_big_endian: cfg!(target_endian = "big"), alignment: 1 }
    }

    /// The field that follows `offset` bytes.
    pub fn next(&mut self, offset: usize) -> Result<Option<Field>, Fault> {
        while let Some(&option) = self.rest.split_off_first() {
            let integer = if option.is_ascii_lowercase() { Kind::Signed } else { Kind::Unsigned };
            let (kind, size) = match option {
                b'b' | b'B' => (integer, 1),
                b'h' | b'H' => (integer, 2),
                b'l' | b'L' | b'T' => (integer, 8),
                b'i' | b'I' => match self.count_or(4)? {
                    size @ ..=WIDEST_INTEGER => (integer, size),
                    size => {
                        return Err(Fault::Other(format!(
                            "integral size {size} is larger than limit of {WIDEST_INTEGER}"
                        )));
                    }
                },
                b'f' => (Kind::Float, 4),
                b'd' => (Kind::Float, 8),
                b'c' => (Kind::Characters, self.count_or(1)?),
                b's' => (Kind::Terminated, 0),
                b'x' => (Kind::Filler, 1),
                _ => {
                    self.apply(option)?;
                    continue;
                }
            };
            let mask = if kind == Kind::Characters { 0 } else { size.clamp(1, self.alignment) - 1 };
            let padding = (mask + 1 - (offset & mask)) & mask;
            return Ok(Some(Field { kind, size, padding, is_big_endian: self.is_big_endian }));
        }
        Ok(None)
    }

    fn apply(&mut self, option: u8) -> Result<(), Fault> {
        match option {
            b' ' => {}
            b'>' | b'<' => self.is_big_endian = option == b'>',
            b'!' => match self.count_or(8)? {
                bytes if bytes.is_power_of_two() => self.alignment = bytes,
                bytes => {
                    return Err(Fault::Other(format!("alignment {bytes} is not a power of 2")));
                }
            },
            _ => {
                let complaint = format!("invalid format option '{}'", char::from(option));
                return Err(Fault::Argument(1, complaint));
            }
        }
        Ok(())
    }

    fn count_or(&mut self, default: usize) -> Result<usize, Fault> {
        let digits;
        (digits, self.rest) =
            self.rest.split_at(self.rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
        if digits.is_empty() {
            return Ok(default);
        }
        let count = String::from_utf8_lossy(digits).parse::<i32>();
        count.map(|count| count as usize).map_err(|_| Fault::Other("integral size overflow".into()))
    }
}

impl Field {
    pub fn write_number(&self, number: f64, packed: &mut Vec<u8>) {
        let bits = match (self.kind, self.size) {
            (Kind::Float, 4) => (number as f32).to_bits().into(),
            (Kind::Float, _) => number.to_bits(),
            _ => numbers::truncate_unsigned(number),
        };
        let start = packed.len();
        packed.extend(bits.to_le_bytes());
        packed.resize(start + self.size, 0);
        if self.is_big_endian {
            packed[start..].reverse();
        }
    }

    fn read_number(&self, bytes: &[u8]) -> f64 {
        let append = |bits: u64, byte: &u8| bits << 8 | u64::from(*byte);
        let bits = if self.is_big_endian {
            bytes.iter().fold(0, append)
        } else {
            bytes.iter().rfold(0, append)
        };
        match (self.kind, self.size) {
            (Kind::Float, 4) => f32::from_bits(bits as u32).into(),
            (Kind::Float, _) => f64::from_bits(bits),
            (Kind::Signed, size) => {
                let unused = 64 - 8 * size.clamp(1, 8);
                ((bits << unused) as i64 >> unused) as f64
            }
            _ => bits as f64,
        }
    }
}

/// Builds a value for each field, from offset `at` of `data`, and returns the offset after them.
pub fn decode(
    format: &[u8],
    data: &[u8],
    mut at: usize,
    builder: &mut impl Builder,
) -> Result<usize, Fault> {
    let too_short = || Fault::Argument(2, "data string too short".into());
    let (mut fields, mut values) = (Fields::new(format), 0);
    while let Some(field) = fields.next(at)? {
        at = at.saturating_add(field.padding);
        let rest = data.get(at..).ok_or_else(too_short)?;
        if !builder.has_room() {
            return Err(Fault::Other("stack overflow (too many results)".into()));
        }
        let size = match (field.kind, field.size) {
            (Kind::Characters, 0) => {
                let size = if values > 0 { builder.take_number() } else { None };
                let missing = || Fault::Other("format 'c0' needs a previous size".into());
                let size = numbers::truncate_unsigned(size.ok_or_else(missing)?);
                values -= 1;
                size as usize
            }
            (Kind::Terminated, _) => {
                let unfinished = || Fault::Other("unfinished string in data".into());
                memchr::memchr(0, rest).ok_or_else(unfinished)? + 1
            }
            (_, size) => size,
        };
        let bytes = rest.get(..size).ok_or_else(too_short)?;
        at += size;
        match field.kind {
            Kind::Filler => continue,
            Kind::Characters => builder.string(bytes),
            Kind::Terminated => builder.string(&bytes[..size - 1]),
            Kind::Signed | Kind::Unsigned | Kind::Float => builder.number(field.read_number(bytes)),
        }
        values += 1;
    }
    Ok(at)
}
