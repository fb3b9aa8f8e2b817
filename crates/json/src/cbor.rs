//! Reads the part of CBOR (RFC 8949) in which Redis 8.8 stores a document.
//!
//! Every length is definite. An array of numbers is a tagged string of bytes (RFC 8746).

use crate::MAX_DEPTH;
use crate::packed::{self, ARRAY, FALSE, NULL, Number, OBJECT, TRUE, Tape};
use crate::parse::close_object;
use crate::precision::Precision;

const BYTES: u8 = 2;
const TEXT: u8 = 3;

pub fn pack(mut input: &[u8]) -> Option<Tape> {
    let mut tape = Tape::new();
    item(&mut input, &mut tape, 0)?;
    input.is_empty().then_some(tape)
}

/// The major type, the five bits beside it, and the argument that those announce.
fn head(input: &mut &[u8]) -> Option<(u8, u8, u64)> {
    let first = *input.split_off_first()?;
    let argument = match first & 31 {
        small @ ..24 => small.into(),
        size @ 24..28 => {
            let bytes = input.split_off(..1 << (size - 24))?;
            bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
        }
        _ => return None,
    };
    Some((first >> 5, first & 31, argument))
}

fn string<'a>(input: &mut &'a [u8], major: u8) -> Option<&'a [u8]> {
    let (_, _, len) = head(input).filter(|head| head.0 == major)?;
    input.split_off(..len as usize).filter(|it| major == BYTES || str::from_utf8(it).is_ok())
}

fn item(input: &mut &[u8], tape: &mut Tape, depth: usize) -> Option<()> {
    if input.first()? >> 5 == TEXT {
        return string(input, TEXT).map(|text| packed::put_string(tape, text));
    }
    match head(input)? {
        (0, _, number) => packed::put_number(tape, number.into()),
        (1, _, number) => packed::put_number(tape, Number::Integer(!i64::try_from(number).ok()?)),
        (4..=6, ..) if depth == MAX_DEPTH => return None,
        (4, _, count) => {
            let start = packed::open(tape, ARRAY);
            (0..count).try_for_each(|_| item(input, tape, depth + 1))?;
            packed::close(tape, start, count as usize);
        }
        (5, _, count) => {
            let start = packed::open(tape, OBJECT);
            for _ in 0..count {
                packed::put_string(tape, string(input, TEXT)?);
                item(input, tape, depth + 1)?;
            }
            close_object(tape, start, count as usize);
        }
        (6, _, tag) => typed_array(tag, string(input, BYTES)?, tape)?,
        (7, simple @ 20..=22, _) => tape.push([FALSE, TRUE, NULL][usize::from(simple - 20)]),
        (7, size @ 25..=27, bits) => {
            let precision = [Precision::Fp16, Precision::Fp32, Precision::Fp64];
            let number = precision[usize::from(size - 25)].decode(bits);
            packed::put_number(tape, number.is_finite().then_some(Number::Float(number))?);
        }
        _ => return None,
    }
    Some(())
}

fn typed_array(tag: u64, bytes: &[u8], tape: &mut Tape) -> Option<()> {
    let (width, precision) = match tag {
        64 | 69..=72 | 77..=79 => (1 << (tag & 3), None),
        84 => (2, Some(Precision::Fp16)),
        85 => (4, Some(Precision::Fp32)),
        86 => (8, Some(Precision::Fp64)),
        // RedisJSON's own.
        0x1_0000 => (2, Some(Precision::Bf16)),
        _ => return None,
    };
    let (start, unused_bits) = (packed::open(tape, ARRAY), 64 - 8 * width);
    for element in bytes.len().is_multiple_of(width).then(|| bytes.chunks(width))? {
        let bits = element.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
        let number = match precision {
            Some(precision) => Number::Float(precision.narrow(precision.decode(bits))?),
            None if tag < 72 => bits.into(),
            None => Number::Integer((bits as i64) << unused_bits >> unused_bits),
        };
        packed::put_number(tape, number);
    }
    packed::close(tape, start, bytes.len() / width);
    Some(())
}
