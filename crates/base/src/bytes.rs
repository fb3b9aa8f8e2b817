//! Copying and comparing short byte strings inline, where a call to libc would cost more than the work.

use std::ptr;

/// Copies the first and last `N` bytes, which overlap and so cover any length from `N` to `2 * N`.
///
/// # Safety
/// `source` has at least `N` bytes, and `target` has room for all of it.
#[inline(always)]
unsafe fn copy_ends<const N: usize>(source: &[u8], target: *mut u8) {
    let last = source.len() - N;
    // SAFETY: both pieces are inside both buffers.
    unsafe {
        ptr::copy_nonoverlapping(source.as_ptr(), target, N);
        ptr::copy_nonoverlapping(source.as_ptr().add(last), target.add(last), N);
    }
}

/// # Safety
/// `target` has room for `source`, and does not overlap it.
#[inline(always)]
pub unsafe fn copy_to(source: &[u8], target: *mut u8) {
    // SAFETY: each arm copies exactly the bytes of `source`.
    unsafe {
        let len = source.len();
        if len > 32 {
            if len > 64 {
                ptr::copy_nonoverlapping(source.as_ptr(), target, len)
            } else {
                copy_ends::<32>(source, target)
            }
        } else if len >= 16 {
            copy_ends::<16>(source, target);
        } else if len >= 8 {
            copy_ends::<8>(source, target);
        } else if len >= 4 {
            copy_ends::<4>(source, target);
        } else if len > 0 {
            for at in [0, len / 2, len - 1] {
                target.add(at).write(source[at]);
            }
        }
    }
}

/// `copy_from_slice`, inline.
#[inline(always)]
pub fn copy(source: &[u8], target: &mut [u8]) {
    assert!(source.len() == target.len());
    // SAFETY: the lengths are equal, and a mutable slice overlaps no other.
    unsafe { copy_to(source, target.as_mut_ptr()) }
}

/// Appends `pieces` to `buffer`, with one check of its capacity.
#[inline(always)]
pub fn append<const N: usize>(buffer: &mut Vec<u8>, pieces: [&[u8]; N]) {
    buffer.reserve(pieces.iter().map(|piece| piece.len()).sum());
    let (start, mut len) = (buffer.as_mut_ptr(), buffer.len());
    // SAFETY: there is room for every piece, and each byte up to the new length is written.
    unsafe {
        for piece in pieces {
            copy_to(piece, start.add(len));
            len += piece.len();
        }
        buffer.set_len(len);
    }
}

/// Appends the first `head_len` bytes of `head`, then `body`, then CRLF.
#[inline(always)]
pub fn append_line(buffer: &mut Vec<u8>, (head, head_len): ([u8; 8], usize), body: &[u8]) {
    buffer.reserve(head.len() + body.len() + 2);
    let (len, head_len) = (buffer.len(), head_len % head.len());
    // SAFETY: there is room for the whole head, and each byte up to the new length is written.
    unsafe {
        let start = buffer.as_mut_ptr().add(len);
        start.cast::<[u8; 8]>().write(head);
        copy_to(body, start.add(head_len));
        start.add(head_len + body.len()).cast::<[u8; 2]>().write(*b"\r\n");
        buffer.set_len(len + head_len + body.len() + 2);
    }
}

#[inline(always)]
pub fn equal(left: &[u8], right: &[u8]) -> bool {
    fn ends_equal<const N: usize>(left: &[u8], right: &[u8]) -> bool {
        (left.first_chunk::<N>() == right.first_chunk())
            & (left.last_chunk::<N>() == right.last_chunk())
    }
    left.len() == right.len()
        && match left.len() {
            8..=16 => ends_equal::<8>(left, right),
            17..=32 => ends_equal::<16>(left, right),
            _ => left == right,
        }
}

/// The number of positions that a search tests at once.
pub const WINDOW: usize = 32;

/// The first position that holds `tag` followed by `needle`, and that `accept` agrees to.
///
/// Positions are sifted by the tag and the needle's last two bytes, where similar names tend to
/// differ. `needle` is not empty, and `bytes` is longer than it by at least a `WINDOW`.
#[inline(always)]
pub fn find_tagged(
    bytes: &[u8],
    tag: u8,
    needle: &[u8],
    mut accept: impl FnMut(usize) -> bool,
) -> Option<usize> {
    let len = needle.len();
    let next_to_last = if len == 1 { tag } else { needle[len - 2] };
    let probes = [(0, tag), (len - 1, next_to_last), (len, needle[len - 1])];
    let last_window = bytes.len() - len - WINDOW;
    let mut next = 0;
    while next < last_window + WINDOW {
        let window = next.min(last_window);
        let mut candidates = matches_in_window(&bytes[window..], probes) >> (next - window);
        while candidates != 0 {
            let at = next + candidates.trailing_zeros() as usize;
            if equal(&bytes[at + 1..][..len], needle) && accept(at) {
                return Some(at);
            }
            candidates &= candidates - 1;
        }
        next += WINDOW;
    }
    None
}

/// A bit for each of the first `WINDOW` positions, set if every probe's byte is at its distance from there.
#[inline(always)]
fn matches_in_window<const N: usize>(bytes: &[u8], probes: [(usize, u8); N]) -> u32 {
    let windows = probes.map(|(distance, byte)| (&bytes[distance..distance + WINDOW], byte));
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE2, and each load is one half of a window.
    unsafe {
        use std::arch::x86_64::*;
        let half = |start: usize| {
            let all = windows.iter().fold(_mm_set1_epi8(-1), |all, (window, byte)| {
                let loaded = _mm_loadu_si128(window.as_ptr().add(start).cast());
                _mm_and_si128(all, _mm_cmpeq_epi8(loaded, _mm_set1_epi8(*byte as i8)))
            });
            (_mm_movemask_epi8(all) as u32) << start
        };
        half(0) | half(WINDOW / 2)
    }
    #[cfg(not(target_arch = "x86_64"))]
    (0..WINDOW).fold(0, |bits, at| {
        let all = windows.iter().fold(true, |all, (window, byte)| all & (window[at] == *byte));
        bits | u32::from(all) << at
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_length_is_copied_and_compared_whole() {
        for len in 0..100 {
            let source = Vec::from_iter(0..len);
            let mut copy = Vec::new();
            super::append(&mut copy, [&source]);
            assert!(copy == source && super::equal(&copy, &source));
            for at in 0..copy.len() {
                copy[at] ^= 1;
                assert!(!super::equal(&copy, &source));
                copy[at] ^= 1;
            }
        }
    }
}
