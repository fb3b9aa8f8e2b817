//! The writes of one run of commands, as the commands that would repeat them.

use crate::base::bytes;

/// A buffer that one huge command has stretched is cut back to this size.
const BYTES_KEPT: usize = 1 << 20;

#[derive(Default)]
pub struct Journal {
    /// Whether writes are recorded. It follows the held shards, and so changes at one ticket.
    pub is_on: bool,
    /// A script has asked for its own writes to be left out.
    pub is_muted: bool,
    /// What is recorded here belongs in the next file.
    pub turns_page: bool,
    /// The replies must wait until all that came before is on disk.
    pub wants_sync: bool,
    /// Whether a client made any of the writes, which expiry and eviction make too.
    pub has_clients_writes: bool,
    pub commands: usize,
    /// The databases of the first and the last command. The first has no SELECT before it.
    pub databases: Option<(usize, usize)>,
    pub bytes: Vec<u8>,
}

impl Journal {
    #[inline]
    pub fn push(&mut self, db: usize, first: &[&[u8]], rest: &[&[u8]]) {
        let (_, last) = self.databases.get_or_insert((db, db));
        if std::mem::replace(last, db) != db {
            write_select(&mut self.bytes, db);
        }
        write_command(&mut self.bytes, first, rest);
        self.commands += 1;
    }

    /// Records that the server has itself removed a key.
    pub fn push_loss(&mut self, db: usize, key: &[u8]) {
        if self.is_on {
            self.push(db, &[b"DEL", key], &[]);
        }
    }

    pub fn clear(&mut self) {
        let mut bytes = std::mem::take(&mut self.bytes);
        bytes.clear();
        bytes.shrink_to(BYTES_KEPT);
        *self = Self { bytes, ..Self::default() };
    }
}

/// Appends the words of `first` and then of `rest`, as one request.
#[inline]
pub fn write_command(out: &mut Vec<u8>, first: &[&[u8]], rest: &[&[u8]]) {
    write_count(out, b'*', first.len() + rest.len());
    for word in first.iter().chain(rest) {
        write_word(out, word);
    }
}

#[inline(always)]
pub(super) fn write_word(out: &mut Vec<u8>, word: &[u8]) {
    write_count(out, b'$', word.len());
    bytes::append(out, [word, b"\r\n"]);
}

#[inline(always)]
pub(super) fn write_count(out: &mut Vec<u8>, kind: u8, count: usize) {
    let digit = |number: usize| b'0' + number as u8;
    match count {
        0..10 => out.extend_from_slice(&[kind, digit(count), b'\r', b'\n']),
        10..100 => {
            out.extend_from_slice(&[kind, digit(count / 10), digit(count % 10), b'\r', b'\n'])
        }
        _ => bytes::append(out, [&[kind], itoa::Buffer::new().format(count).as_bytes(), b"\r\n"]),
    }
}

pub fn write_select(out: &mut Vec<u8>, db: usize) {
    write_command(out, &[b"SELECT", itoa::Buffer::new().format(db).as_bytes()], &[]);
}
