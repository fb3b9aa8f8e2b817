//! Writes commands as RESP requests.

use minium_base::bytes;

/// Appends the words of `first` and then of `rest`, as one request.
#[inline]
pub fn write_command(out: &mut Vec<u8>, first: &[&[u8]], rest: &[&[u8]]) {
    write_count(out, b'*', first.len() + rest.len());
    for word in first.iter().chain(rest) {
        write_word(out, word);
    }
}

/// Appends a request up to where its last word, of `len` bytes, begins.
pub(crate) fn write_command_head(out: &mut Vec<u8>, first: &[&[u8]], len: usize) {
    write_count(out, b'*', first.len() + 1);
    first.iter().for_each(|word| write_word(out, word));
    write_count(out, b'$', len);
}

#[inline(always)]
pub(crate) fn write_word(out: &mut Vec<u8>, word: &[u8]) {
    write_count(out, b'$', word.len());
    bytes::append(out, [word, b"\r\n"]);
}

#[inline(always)]
pub(crate) fn write_count(out: &mut Vec<u8>, kind: u8, count: usize) {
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
