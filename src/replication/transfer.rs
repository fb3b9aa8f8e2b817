//! A snapshot as it comes from the primary: after its size, or between two marks.

use super::wire::{Reader, Wire, outdated, read_line, unexpected};
use std::io::{self, BufRead, Read, Write};
use tempfile::NamedTempFile;

const MARK_LEN: usize = 40;

enum End {
    After(u64),
    /// With the last bytes that came, which may turn out to be the mark.
    At(Vec<u8>, Vec<u8>),
}

/// The snapshot's bytes, and no more.
pub struct Transfer<'r, 'a> {
    reader: &'r mut Reader<'a>,
    end: End,
    /// Gets every byte that is read.
    pub copy: Option<NamedTempFile>,
}

impl<'r, 'a> Transfer<'r, 'a> {
    /// Waits for the snapshot to begin.
    pub fn open(reader: &'r mut Reader<'a>) -> io::Result<Self> {
        let header = read_line(reader)?;
        let size = header.strip_prefix('$').and_then(|size| size.parse().ok());
        let end = match (size, header.strip_prefix("$EOF:")) {
            (Some(size), _) => End::After(size),
            (_, Some(mark)) if mark.len() == MARK_LEN => End::At(mark.into(), Vec::new()),
            _ => return Err(unexpected("the request to sync", &header)),
        };
        let Wire { host, epoch, .. } = reader.get_ref();
        host.server_state().replication.state_in(*epoch).ok_or_else(outdated)?.link.transfer.1 =
            size;
        Ok(Self { reader, end, copy: None })
    }
}

impl Read for Transfer<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = match &mut self.end {
            End::After(left) => {
                let len = self.reader.take(*left).read(buffer)?;
                *left -= len as u64;
                len
            }
            End::At(mark, held) => {
                while held.len() <= MARK_LEN && held != mark {
                    let bytes = self.reader.fill_buf()?;
                    let len = bytes.len();
                    held.extend_from_slice(bytes);
                    self.reader.consume(len);
                }
                let len = buffer.len().min(held.len() - MARK_LEN);
                buffer[..len].copy_from_slice(held.drain(..len).as_slice());
                len
            }
        };
        self.copy.iter_mut().try_for_each(|copy| copy.write_all(&buffer[..len]))?;
        Ok(len)
    }
}
