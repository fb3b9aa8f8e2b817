//! MessagePack, without the binary and extension types, which the `cmsgpack` in Redis lacks too.

use super::{Builder, DEEPEST, numbers};

pub const NIL: u8 = 0xc0;
pub const FALSE: u8 = 0xc2;
pub const TRUE: u8 = 0xc3;
const FLOAT_32: u8 = 0xca;
const FLOAT_64: u8 = 0xcb;
// In each of these families, the next tag is followed by twice as many bytes.
const UNSIGNED_8: u8 = 0xcc;
const SIGNED_8: u8 = 0xd0;
const STRING_8: u8 = 0xd9;
const ARRAY_16: u8 = 0xdc;
const MAP_16: u8 = 0xde;
// These have a length in their low bits.
const SHORT_MAP: u8 = 0x80;
const SHORT_ARRAY: u8 = 0x90;
const SHORT_STRING: u8 = 0xa0;

type Complaint = &'static str;

/// Builds the first value in `packed`, and returns the bytes after it.
pub fn decode<'a>(packed: &'a [u8], builder: &mut impl Builder) -> Result<&'a [u8], Complaint> {
    let mut decoder = Decoder { rest: packed, builder };
    decoder.value(0)?;
    Ok(decoder.rest)
}

struct Decoder<'a, 'b, B> {
    rest: &'a [u8],
    builder: &'b mut B,
}

impl<'a, B: Builder> Decoder<'a, '_, B> {
    #[inline]
    fn take(&mut self, len: u64) -> Result<&'a [u8], Complaint> {
        self.rest.split_off(..len as usize).ok_or("Missing bytes in input.")
    }

    #[inline]
    fn unsigned(&mut self, width: u64) -> Result<u64, Complaint> {
        Ok(self.take(width)?.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    fn value(&mut self, depth: usize) -> Result<(), Complaint> {
        if depth > DEEPEST || !self.builder.has_room() {
            return Err("stack overflow (too many return values at once; \
                        use unpack_one or unpack_limit instead.)");
        }
        let tag = self.take(1)?[0];
        let number = match tag {
            ..SHORT_MAP | 0xe0.. => f64::from(tag as i8),
            // As in Redis, 64 bits are signed whatever their tag says.
            UNSIGNED_8..SIGNED_8 => self.unsigned(1 << (tag - UNSIGNED_8))? as i64 as f64,
            SIGNED_8..=0xd3 => {
                let width = 1 << (tag - SIGNED_8);
                let unused = 64 - 8 * width;
                ((self.unsigned(width)? << unused) as i64 >> unused) as f64
            }
            FLOAT_32 => f32::from_bits(self.unsigned(4)? as u32).into(),
            FLOAT_64 => f64::from_bits(self.unsigned(8)?),
            _ => return self.other_than_number(tag, depth),
        };
        self.builder.number(number);
        Ok(())
    }

    fn other_than_number(&mut self, tag: u8, depth: usize) -> Result<(), Complaint> {
        let len = match tag {
            SHORT_MAP..SHORT_STRING => u64::from(tag & 15),
            SHORT_STRING..NIL => u64::from(tag & 31),
            STRING_8..ARRAY_16 => self.unsigned(1 << (tag - STRING_8))?,
            ARRAY_16.. => self.unsigned(2 << (tag & 1))?,
            _ => 0,
        };
        match tag {
            NIL => self.builder.nil(),
            FALSE | TRUE => self.builder.boolean(tag == TRUE),
            SHORT_STRING..NIL | STRING_8..ARRAY_16 => {
                let string = self.take(len)?;
                self.builder.string(string);
            }
            SHORT_ARRAY..SHORT_STRING | ARRAY_16..MAP_16 => {
                self.builder.table();
                for position in 1..=len as usize {
                    self.value(depth + 1)?;
                    self.builder.end_element(position);
                }
            }
            SHORT_MAP..SHORT_ARRAY | MAP_16.. => {
                self.builder.table();
                for _ in 0..len {
                    self.value(depth + 1)?;
                    self.value(depth + 1)?;
                    self.builder.end_entry()?;
                }
            }
            _ => return Err("Bad data format in input."),
        }
        Ok(())
    }
}

/// Writes the tag of the narrowest member of a family that holds `bits`, and then `number`.
fn write_sized(first_tag: u8, first_width: u32, bits: u32, number: u64, packed: &mut Vec<u8>) {
    let width = bits.div_ceil(8).next_power_of_two().max(first_width);
    packed.push(first_tag + (width / first_width).ilog2() as u8);
    packed.extend(&number.to_be_bytes()[8 - width as usize..]);
}

fn write_unsigned(first_tag: u8, first_width: u32, number: u64, packed: &mut Vec<u8>) {
    write_sized(first_tag, first_width, 64 - number.leading_zeros(), number, packed);
}

/// Writes the shortest form that loses nothing.
pub fn write_number(number: f64, packed: &mut Vec<u8>) {
    match numbers::truncate(number) {
        whole if whole as f64 != number => {
            if f64::from(number as f32) == number {
                packed.push(FLOAT_32);
                packed.extend((number as f32).to_be_bytes());
            } else {
                packed.push(FLOAT_64);
                packed.extend(number.to_be_bytes());
            }
        }
        whole @ -32..128 => packed.push(whole as u8),
        whole @ 128.. => write_unsigned(UNSIGNED_8, 1, whole as u64, packed),
        whole => write_sized(SIGNED_8, 1, 65 - whole.leading_ones(), whole as u64, packed),
    }
}

pub fn write_string(string: &[u8], packed: &mut Vec<u8>) {
    match string.len() {
        len @ ..32 => packed.push(SHORT_STRING | len as u8),
        len => write_unsigned(STRING_8, 1, len as u64, packed),
    }
    packed.extend(string);
}

pub fn write_array_header(len: usize, packed: &mut Vec<u8>) {
    match len {
        ..16 => packed.push(SHORT_ARRAY | len as u8),
        _ => write_unsigned(ARRAY_16, 2, len as u64, packed),
    }
}

pub fn write_map_header(len: usize, packed: &mut Vec<u8>) {
    match len {
        ..16 => packed.push(SHORT_MAP | len as u8),
        _ => write_unsigned(MAP_16, 2, len as u64, packed),
    }
}
