//! The latest stretch of the stream. All replicas read from this one copy.

use minium_base::memory::{Account, TAG_BYTES};
use std::collections::VecDeque;

const BLOCK: usize = (32 << 10) - TAG_BYTES;

/// An offset counts the bytes that the stream has had before it.
#[derive(Default)]
pub struct Backlog {
    /// All but the last are full.
    blocks: VecDeque<Vec<u8>>,
    start: u64,
    end: u64,
}

impl Backlog {
    pub fn at(offset: u64) -> Self {
        Self { blocks: VecDeque::new(), start: offset, end: offset }
    }

    pub fn start(&self) -> u64 {
        self.start
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    pub fn memory(&self) -> usize {
        self.blocks.len() * BLOCK
    }

    pub fn append(&mut self, mut bytes: &[u8]) {
        self.end += bytes.len() as u64;
        while !bytes.is_empty() {
            match self.blocks.back_mut().filter(|last| last.len() < BLOCK) {
                Some(last) => {
                    let (now, later) = bytes.split_at(bytes.len().min(BLOCK - last.len()));
                    last.extend_from_slice(now);
                    bytes = later;
                }
                None => {
                    let _account = Account::Journal.enter();
                    self.blocks.push_back(Vec::with_capacity(BLOCK));
                }
            }
        }
    }

    /// Some of the bytes from `offset` on, which are none only at the end.
    pub fn from(&self, offset: u64) -> &[u8] {
        let skipped = (offset - self.start) as usize;
        self.blocks.get(skipped / BLOCK).map_or(&[], |block| &block[skipped % BLOCK..])
    }

    /// Lets go of whole blocks before `offset`, which is not past the end.
    pub fn trim(&mut self, offset: u64) {
        while self.start + BLOCK as u64 <= offset {
            self.blocks.pop_front();
            self.start += BLOCK as u64;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_back_as_one_long_string() {
        let (mut random, origin) = (fastrand::Rng::with_seed(1), 1234);
        let (mut backlog, mut model) = (Backlog::at(origin), Vec::new());
        for _ in 0..200 {
            let len = random.choice([0, 1, 700, BLOCK, BLOCK + 1]).unwrap();
            let bytes = Vec::from_iter((0..len).map(|_| random.u8(..)));
            backlog.append(&bytes);
            model.extend(bytes);
            let mut offset = random.u64(backlog.start()..=backlog.end());
            backlog.trim(offset);
            let mut expected = &model[(offset - origin) as usize..];
            while let piece @ [_, ..] = backlog.from(offset) {
                assert_eq!(expected.split_off(..piece.len()), Some(piece));
                offset += piece.len() as u64;
            }
            assert!(expected.is_empty() && offset == backlog.end());
        }
    }
}
