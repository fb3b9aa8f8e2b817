//! Turns a workload into request bytes.
//!
//! Each command is encoded once, as a template. A batch is copies of templates with their numbers
//! written in. When every request has the same layout, a connection's buffer keeps the copies from
//! one batch to the next and only the numbers are rewritten.

use std::sync::Arc;

use fastrand::Rng;

use super::numbers::Numbers;
use super::{Command, Load, NUMBER, TTL, VALUE, Workload};
use crate::reply::Expect;
use crate::units::Span;

#[derive(Clone)]
pub struct Requests {
    templates: Vec<Template>,
    total_weight: u64,
    /// Values are prefixes of this.
    filler: Arc<[u8]>,
    numbers: Numbers,
    rng: Rng,
}

#[derive(Clone)]
struct Template {
    pieces: Vec<Piece>,
    expect: Expect,
    /// The weight of this template and those before it.
    weight_so_far: u64,
}

/// Bytes of fixed length, then perhaps an argument whose length varies.
#[derive(Clone, Default)]
struct Piece {
    bytes: Vec<u8>,
    /// Where in `bytes` each twelve-digit number goes.
    slots: Vec<usize>,
    then: Option<Varying>,
}

#[derive(Clone, Copy)]
enum Varying {
    Value(Span),
    Ttl(Span),
}

impl Requests {
    pub fn new(workload: &Workload) -> Self {
        let filler = filler(workload.load.value_size.max);
        let mut total_weight = 0;
        let templates = workload.commands.iter().map(|command| {
            total_weight += u64::from(command.weight);
            let pieces = encode(command, &workload.load, &filler);
            Template { pieces, expect: command.expect, weight_so_far: total_weight }
        });
        let templates = templates.collect();
        Self {
            templates,
            total_weight,
            filler,
            numbers: Numbers::new(&workload.load),
            rng: Rng::with_seed(0),
        }
    }

    /// Restarts the stream. Sequential numbers go on as if `skipped` requests had been made.
    pub fn restart(&mut self, seed: u64, skipped: u64) {
        self.rng.seed(seed);
        let slots = self.templates[0].pieces.iter().map(|piece| piece.slots.len() as u64).sum();
        self.numbers.resume_after(skipped.wrapping_mul(slots));
    }

    /// Replaces the previous batch in `out` and `expected` with `count` new requests.
    pub fn fill(&mut self, count: usize, out: &mut Vec<u8>, expected: &mut Vec<Expect>) {
        let Self { templates, total_weight, filler, numbers, rng } = self;
        if let [Template { pieces, expect, .. }] = &templates[..]
            && let [piece @ Piece { then: None, .. }] = &pieces[..]
        {
            if expected.len() != count {
                (*out, *expected) = (piece.bytes.repeat(count), vec![*expect; count]);
            }
            for request in out.chunks_exact_mut(piece.bytes.len()) {
                piece.write_numbers(request, numbers, rng);
            }
            return;
        }
        out.clear();
        expected.clear();
        for _ in 0..count {
            let ticket = rng.u64(..*total_weight);
            let template = &templates[templates.partition_point(|t| t.weight_so_far <= ticket)];
            expected.push(template.expect);
            for piece in &template.pieces {
                let start = out.len();
                out.extend_from_slice(&piece.bytes);
                piece.write_numbers(&mut out[start..], numbers, rng);
                match piece.then {
                    Some(Varying::Value(size)) => {
                        push_bulk(out, &filler[..rng.u32(size.min..=size.max) as usize]);
                    }
                    Some(Varying::Ttl(ttl)) => {
                        let seconds = rng.u32(ttl.min..=ttl.max);
                        push_bulk(out, itoa::Buffer::new().format(seconds).as_bytes());
                    }
                    None => {}
                }
            }
        }
    }
}

impl Piece {
    #[inline(always)]
    fn write_numbers(&self, copy: &mut [u8], numbers: &mut Numbers, rng: &mut Rng) {
        for &slot in &self.slots {
            write_digits(&mut copy[slot..slot + NUMBER.len()], numbers.draw(rng));
        }
    }
}

fn encode(command: &Command, load: &Load, filler: &[u8]) -> Vec<Piece> {
    if command.inline {
        let bytes = format!("{}\r\n", command.words.join(" ")).into_bytes();
        return vec![Piece { bytes, ..Piece::default() }];
    }
    let mut pieces = Vec::new();
    let mut piece = Piece::default();
    push_header(&mut piece.bytes, b'*', command.words.len());
    for word in &command.words {
        match (word.as_str(), load.ttl) {
            (VALUE, _) if load.value_size.is_fixed() => push_bulk(&mut piece.bytes, filler),
            (VALUE, _) => piece.then = Some(Varying::Value(load.value_size)),
            (TTL, Some(ttl)) if ttl.is_fixed() => {
                push_bulk(&mut piece.bytes, ttl.to_string().as_bytes())
            }
            (TTL, Some(ttl)) => piece.then = Some(Varying::Ttl(ttl)),
            _ => {
                push_bulk(&mut piece.bytes, word.as_bytes());
                if load.keyspace.is_some() {
                    let start = piece.bytes.len() - word.len() - 2;
                    piece.slots.extend(word.match_indices(NUMBER).map(|(at, _)| start + at));
                }
            }
        }
        if piece.then.is_some() {
            pieces.push(std::mem::take(&mut piece));
        }
    }
    pieces.extend(Some(piece).filter(|piece| !piece.bytes.is_empty()));
    pieces
}

/// The letters that values are made of.
pub fn filler(length: u32) -> Arc<[u8]> {
    let mut letters = Rng::with_seed(0);
    (0..length).map(|_| letters.alphabetic() as u8).collect()
}

/// One request with no placeholders.
pub fn plain_request(words: &[impl AsRef<str>]) -> Vec<u8> {
    let mut out = Vec::new();
    push_header(&mut out, b'*', words.len());
    words.iter().for_each(|word| push_bulk(&mut out, word.as_ref().as_bytes()));
    out
}

#[inline]
pub fn push_header(out: &mut Vec<u8>, marker: u8, length: usize) {
    out.push(marker);
    out.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
    out.extend_from_slice(b"\r\n");
}

#[inline]
pub fn push_bulk(out: &mut Vec<u8>, bytes: &[u8]) {
    push_header(out, b'$', bytes.len());
    out.extend_from_slice(bytes);
    out.extend_from_slice(b"\r\n");
}

#[inline(always)]
pub fn write_digits(slot: &mut [u8], number: u64) {
    const HALF: u64 = 100_000_000;
    if number < HALF {
        slot[..4].copy_from_slice(b"0000");
        slot[4..].copy_from_slice(&eight_digits(number));
    } else {
        slot[..4].copy_from_slice(&eight_digits(number / HALF)[4..]);
        slot[4..].copy_from_slice(&eight_digits(number % HALF));
    }
}

/// Splits the number into two lanes of four digits, four of two and eight of one, dividing all the
/// lanes of a step with one multiplication.
#[inline(always)]
fn eight_digits(number: u64) -> [u8; 8] {
    let fours = (number / 10_000) | (number % 10_000) << 32;
    let hundreds = ((fours * 10_486) >> 20) & 0x7f_0000_007f;
    let twos = hundreds | (fours - hundreds * 100) << 16;
    let tens = ((twos * 103) >> 10) & 0x000f_000f_000f_000f;
    (tens | (twos - tens * 10) << 8 | u64::from_le_bytes([b'0'; 8])).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_written_as_twelve_digits() {
        let mut rng = Rng::with_seed(1);
        let every_lane = (0..10_000).map(|n| n * 1_0001_0001);
        let any_length = (0..10_000).map(|n| rng.u64(..10u64.pow(n % 12 + 1)));
        for number in every_lane.chain(any_length).chain([99_999_999, 100_000_000]) {
            let mut slot = [0; 12];
            write_digits(&mut slot, number);
            assert_eq!(slot, format!("{number:012}").as_bytes());
        }
    }
}
