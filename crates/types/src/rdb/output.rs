//! Writes the numbers and strings that `input` reads.

use super::input::{COMPRESSED, INT_8, INT_16, INT_32};
use super::{Dialect, lzf};
use crate::encoding::stream_node::Id;
use minium_base::{bytes, integer};

/// Shorter strings gain nothing from compression.
const SHORTEST_COMPRESSED: usize = 21;

#[derive(Default)]
pub struct Output {
    pub bytes: Vec<u8>,
    pub(super) compresses: bool,
    pub(super) dialect: Dialect,
    scratch: Vec<u8>,
}

impl Output {
    pub fn new(compresses: bool) -> Self {
        Self { compresses, ..Self::default() }
    }

    pub fn in_dialect(self, dialect: Dialect) -> Self {
        Self { dialect, ..self }
    }

    /// Takes Redis's tag, whatever the dialect.
    #[inline]
    pub(super) fn value_tag(&mut self, tag: u8) {
        self.byte(self.dialect.tag(tag));
    }

    #[inline]
    pub(super) fn byte(&mut self, byte: u8) {
        self.bytes.push(byte);
    }

    #[inline]
    pub(super) fn raw(&mut self, raw: &[u8]) {
        bytes::append(&mut self.bytes, [raw]);
    }

    #[inline]
    pub(super) fn length(&mut self, length: u64) {
        match length {
            0..0x40 => self.byte(length as u8),
            0x40..0x4000 => self.raw(&(length as u16 | 0x4000).to_be_bytes()),
            0x4000..=0xFFFF_FFFF => self.tagged(0x80, &(length as u32).to_be_bytes()),
            _ => self.tagged(0x81, &length.to_be_bytes()),
        }
    }

    #[inline]
    pub(super) fn count(&mut self, count: usize) {
        self.length(count as u64);
    }

    #[inline]
    pub(super) fn tagged(&mut self, tag: u8, raw: &[u8]) {
        bytes::append(&mut self.bytes, [&[tag], raw]);
    }

    #[inline]
    pub(super) fn string(&mut self, string: &[u8]) {
        if string.len() >= SHORTEST_COMPRESSED {
            if self.compresses && self.try_compressed(string) {
                return;
            }
        } else if let Some(number) = integer::parse(string).and_then(|n| i32::try_from(n).ok()) {
            let bytes = number.to_le_bytes();
            return match number {
                -0x80..0x80 => self.tagged(INT_8, &bytes[..1]),
                -0x8000..0x8000 => self.tagged(INT_16, &bytes[..2]),
                _ => self.tagged(INT_32, &bytes),
            };
        }
        if string.len() < 0x40 {
            return self.tagged(string.len() as u8, string);
        }
        self.count(string.len());
        self.raw(string);
    }

    fn try_compressed(&mut self, string: &[u8]) -> bool {
        let mut packed = std::mem::take(&mut self.scratch);
        packed.clear();
        packed.reserve(string.len().min(4096));
        let is_shorter = lzf::compress_if_shorter(string, &mut packed);
        if is_shorter {
            self.compressed_head(packed.len(), string.len());
            self.raw(&packed);
        }
        self.scratch = packed;
        is_shorter
    }

    pub(super) fn compressed_head(&mut self, stored: usize, len: usize) {
        self.byte(COMPRESSED);
        self.count(stored);
        self.count(len);
    }

    pub(super) fn id(&mut self, id: Id) {
        self.length(id.ms);
        self.length(id.seq);
    }

    pub(super) fn raw_id(&mut self, id: Id) {
        self.raw([id.ms.to_be_bytes(), id.seq.to_be_bytes()].as_flattened());
    }
}
