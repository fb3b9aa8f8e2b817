//! LZF, the compression of RDB strings and list nodes: literals, and copies from earlier output.
//!
//! ```text
//! 000LLLLL, bytes                 L + 1 literal bytes
//! LLLddddd dddddddd               L + 2 bytes from d + 1 back, for L from 1 to 6
//! 111ddddd LLLLLLLL dddddddd      L + 9 bytes from d + 1 back
//! ```
//!
//! A copy never reaches before its own block, so compressed blocks can simply be joined.

use minium_base::bytes;

const LONGEST_LITERAL: usize = 32;
const LONGEST_COPY: usize = 264;
const FARTHEST: usize = 1 << 13;
/// Four bytes are compared at once. A copy of three would save one byte at most.
const SHORTEST_COPY: usize = 4;

/// Appends `source`, compressed. That is longer than `source` where nothing repeats.
pub fn compress(source: &[u8], out: &mut Vec<u8>) {
    let rest = compress_up_to_last_copy(source, out);
    literals(rest, out);
}

/// Fills `out`, which is empty, and says whether that saves more than a compressed string's head.
pub fn compress_if_shorter(source: &[u8], out: &mut Vec<u8>) -> bool {
    let rest = compress_up_to_last_copy(source, out);
    let is_shorter = out.len() + rest.len() + rest.len() / LONGEST_LITERAL + 5 <= source.len();
    if is_shorter {
        literals(rest, out);
    }
    is_shorter
}

/// Each call starts from a blank table, so that equal strings give equal bytes. Blanking it would
/// be most of the work for a short string, if it were not sized to suit.
fn compress_up_to_last_copy<'a>(source: &'a [u8], out: &mut Vec<u8>) -> &'a [u8] {
    match source.len() {
        0..=128 => find_copies::<64>(source, out),
        129..=2048 => find_copies::<512>(source, out),
        _ => find_copies::<4096>(source, out),
    }
}

fn find_copies<'a, const SLOTS: usize>(source: &'a [u8], out: &mut Vec<u8>) -> &'a [u8] {
    let word_at = |at: usize| source[at..].first_chunk().map(|word| u32::from_le_bytes(*word));
    // The low bits of where each hash was last seen. A stale slot only fails the comparison.
    let mut seen = [0u16; SLOTS];
    let (mut at, mut written, mut misses) = (1, 0, 0);
    while at + SHORTEST_COPY <= source.len()
        && let Some(word) = word_at(at)
    {
        let slot = &mut seen[(word.wrapping_mul(0x9E37_79B1) >> (32 - SLOTS.ilog2())) as usize];
        let distance = usize::from((at as u16).wrapping_sub(std::mem::replace(slot, at as u16)));
        if !(1..=FARTHEST).contains(&distance) || word_at(at - distance) != Some(word) {
            // The longer nothing has repeated, the less of the input is looked at.
            misses += 1;
            at += 1 + (misses >> 5).min(31);
            continue;
        }
        let ahead = &source[at..source.len().min(at + LONGEST_COPY)];
        let len = common_prefix(ahead, &source[at - distance..]);
        literals(&source[written..at], out);
        let [high, low] = (distance as u16 - 1).to_be_bytes();
        match len - 2 {
            short @ ..7 => out.extend([(short as u8) << 5 | high, low]),
            long => out.extend([7 << 5 | high, (long - 7) as u8, low]),
        }
        at += len;
        (written, misses) = (at, 0);
    }
    &source[written..]
}

#[inline]
fn common_prefix(shorter: &[u8], longer: &[u8]) -> usize {
    let mut len = 0;
    for (left, right) in shorter.as_chunks().0.iter().zip(longer.as_chunks().0) {
        let difference = u64::from_le_bytes(*left) ^ u64::from_le_bytes(*right);
        if difference != 0 {
            return len + difference.trailing_zeros() as usize / 8;
        }
        len += 8;
    }
    len + shorter[len..].iter().zip(&longer[len..]).take_while(|(a, b)| a == b).count()
}

#[inline]
fn literals(source: &[u8], out: &mut Vec<u8>) {
    for run in source.chunks(LONGEST_LITERAL) {
        bytes::append(out, [&[run.len() as u8 - 1], run]);
    }
}

/// The `len` bytes that `source` stands for. Room is made as they appear, since `len` may be a lie.
pub fn expand(mut source: &[u8], len: usize) -> Option<Vec<u8>> {
    let mut out = Vec::with_capacity(len.min(source.len().max(1024) * 4));
    while let Some(&control) = source.split_off_first() {
        let (kind, low_bits) = (usize::from(control >> 5), usize::from(control & 31));
        let mut count = match kind {
            0 => low_bits + 1,
            7 => usize::from(*source.split_off_first()?) + 9,
            short => short + 2,
        };
        if count > out.capacity() - out.len() {
            let left = len.checked_sub(out.len()).filter(|&left| left >= count)?;
            out.reserve_exact(left.min(out.len()).max(count));
        }
        if kind == 0 {
            bytes::append(&mut out, [source.split_off(..count)?]);
            continue;
        }
        let distance = (low_bits << 8 | usize::from(*source.split_off_first()?)) + 1;
        let start = out.len().checked_sub(distance)?;
        if distance == 1 {
            out.resize(out.len() + count, out[start]);
            continue;
        }
        // A copy that overlaps itself repeats a pattern, which doubles with each pass.
        while count > 0 {
            let piece = count.min(out.len() - start);
            out.extend_from_within(start..start + piece);
            count -= piece;
        }
    }
    (out.len() == len).then_some(out)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_of_any_length_and_redundancy_come_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for len in (0..300).chain([2048, 2049, 9000, 70_000, 200_000]) {
            for alphabet in [1, 2, 7, 255] {
                let source = Vec::from_iter((0..len).map(|_| random.u8(..alphabet)));
                let mut packed = Vec::new();
                compress(&source, &mut packed);
                assert!(alphabet > 1 || packed.len() < 8 + len / 80);
                assert_eq!(expand(&packed, len + 1), None);
                assert_eq!(expand(&packed, len), Some(source));
            }
        }
    }

    #[test]
    fn a_false_length_or_a_copy_from_before_the_start_is_refused() {
        assert_eq!(expand(b"\x00a\x20\x00", 4).as_deref(), Some(&b"aaaa"[..]));
        assert_eq!(expand(b"\x00a\x20\x00", 3), None);
        assert_eq!(expand(b"\x00a\x20\x00", usize::MAX), None);
        assert_eq!(expand(b"\x00a\x20\x01", 4), None);
    }
}
