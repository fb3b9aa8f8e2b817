//! A long string that a request, a key and any number of replies can share without a copy.
//!
//! It is kept between its RESP length line and its line ending. That is how it arrives in a request,
//! and so a reply is one run of bytes for the kernel to send.

use super::memory;
use std::ops::{Deref, RangeInclusive};
use std::sync::Arc;

/// Below these lengths, a copy costs less than a send of its own. Above them, the copy that the
/// first edit makes would be a stall.
pub const LENGTHS: RangeInclusive<usize> = 32 << 10..=16 << 20;

#[derive(Clone)]
pub struct Bulk {
    buffer: Arc<Vec<u8>>,
    start: u32,
    len: u32,
}

fn length_line(len: usize) -> String {
    format!("${len}\r\n")
}

impl Bulk {
    /// `None` if the string's length is not among `LENGTHS`.
    pub fn copy_of(string: &[u8]) -> Option<Self> {
        LENGTHS.contains(&string.len()).then(|| {
            let line = length_line(string.len());
            let buffer = Arc::new([line.as_bytes(), string, b"\r\n"].concat());
            Self { buffer, start: line.len() as u32, len: string.len() as u32 }
        })
    }

    /// Shares `buffer`, if `string` lies in it, properly framed, and little else does.
    pub fn within(buffer: &Arc<Vec<u8>>, string: &[u8]) -> Option<Self> {
        let (start, len) = (buffer.element_offset(string.first()?)?, string.len());
        let is_fit = LENGTHS.contains(&len)
            && buffer.capacity() <= len + len / 32
            && buffer[..start].ends_with(length_line(len).as_bytes())
            && buffer.get(start + len..)?.starts_with(b"\r\n");
        is_fit.then(|| {
            memory::count_as_data(buffer);
            Self { buffer: Arc::clone(buffer), start: start as u32, len: len as u32 }
        })
    }

    /// The string as a RESP reply.
    pub fn framed(&self) -> &[u8] {
        let line = "$\r\n".len() + self.len.ilog10() as usize + 1;
        &self.buffer[self.start as usize - line..(self.start + self.len) as usize + 2]
    }

    pub fn heap_bytes(&self) -> usize {
        let counts = 2 * size_of::<usize>();
        memory::footprint(self.buffer.capacity()) + memory::footprint(counts + size_of::<Vec<u8>>())
    }
}

impl Deref for Bulk {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.buffer[self.start as usize..][..self.len as usize]
    }
}
