//! Bytes that wait to be written, in the buffers that they came in.

use rustix::io::{Errno, pwritev};
use std::borrow::Cow;
use std::fs::File;
use std::io::{self, IoSlice};
use std::os::unix::fs::FileExt;

/// Anything shorter is quicker to copy than to hand to the kernel by itself.
const MIN_PIECE: usize = 4 << 10;

#[derive(Clone, Default)]
pub struct Pieces {
    buffers: Vec<Vec<u8>>,
    len: usize,
}

impl Pieces {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn push(&mut self, bytes: Cow<'_, [u8]>) {
        self.len += bytes.len();
        match (bytes, self.buffers.last_mut()) {
            (Cow::Owned(own), _) if own.len() >= MIN_PIECE.max(own.capacity() / 4) => {
                self.buffers.push(own)
            }
            (bytes, Some(last)) if last.capacity() - last.len() >= bytes.len() => {
                last.extend_from_slice(&bytes)
            }
            (bytes, _) => {
                let mut buffer = Vec::with_capacity(bytes.len().max(MIN_PIECE));
                buffer.extend_from_slice(&bytes);
                self.buffers.push(buffer);
            }
        }
    }

    pub fn append(&mut self, mut later: Self) {
        self.len += later.len;
        self.buffers.append(&mut later.buffers);
    }

    pub fn slices(&self) -> impl Iterator<Item = &[u8]> {
        self.buffers.iter().map(Vec::as_slice)
    }

    /// Copies of its bytes, each `size` long but for the last.
    pub fn blocks(&self, size: usize) -> impl Iterator<Item = Vec<u8>> {
        let (mut buffers, mut rest) = (self.buffers.iter(), &[][..]);
        (0..self.len).step_by(size).map(move |start| {
            let len = size.min(self.len - start);
            let mut block = Vec::with_capacity(len);
            while block.len() < len {
                if rest.is_empty() {
                    rest = buffers.next().expect("`len` counts them");
                }
                let (taken, left) = rest.split_at(rest.len().min(len - block.len()));
                block.extend_from_slice(taken);
                rest = left;
            }
            block
        })
    }

    pub fn write_at(&self, file: &File, mut offset: u64) -> io::Result<()> {
        if let [only] = &self.buffers[..] {
            return file.write_all_at(only, offset);
        }
        let mut slices = Vec::from_iter(self.buffers.iter().map(|buffer| IoSlice::new(buffer)));
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            // It takes as many slices as the kernel allows.
            match pwritev(file, rest, offset) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => {
                    IoSlice::advance_slices(&mut rest, written);
                    offset += written as u64;
                }
                Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_pieces_than_one_call_takes_are_written_in_order() {
        let (mut random, mut pieces, mut model) =
            (fastrand::Rng::with_seed(1), Pieces::default(), vec![0; 7]);
        for _ in 0..3000 {
            let len = random.choice([0, 15, MIN_PIECE - 1, MIN_PIECE]).unwrap();
            let bytes = vec![random.u8(..); len];
            model.extend_from_slice(&bytes);
            pieces.push(if random.bool() { bytes.into() } else { bytes.as_slice().into() });
        }
        let file = tempfile::NamedTempFile::new().unwrap();
        pieces.write_at(file.as_file(), 7).unwrap();
        assert!(pieces.buffers.len() > 1024 && pieces.len() == model.len() - 7);
        assert!(std::fs::read(file.path()).unwrap() == model);
        assert!(pieces.blocks(10_000).eq(model[7..].chunks(10_000)));
    }
}
