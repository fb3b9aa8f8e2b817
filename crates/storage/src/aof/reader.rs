//! Reads the commands of an append-only file, and hands over a transaction only once it is whole.

use minium_base::integer;
use minium_keyspace::aliases::OWN_NAME_MARK;
use std::io::{self, Read};
use std::ops::Range;

const CHUNK_BYTES: usize = 1 << 20;
/// No count has more digits than fit in this.
const LONGEST_HEADER: usize = 24;

/// How a file ended.
#[derive(Debug, PartialEq)]
pub enum Ending {
    Whole,
    /// Only so many bytes are whole commands and transactions.
    CutOff(u64),
}

/// The offset of the command at fault, and the cause.
pub type Damage = (u64, String);

enum Stop {
    Short,
    Malformed,
}

/// Offers `take` more and more of `source`, which starts at `offset`, with the offset of the buffer.
/// It removes what is whole from the front.
pub fn read_in_chunks(
    mut source: impl Read,
    mut offset: u64,
    mut take: impl FnMut(&mut Vec<u8>, u64) -> Result<(), Damage>,
) -> Result<Ending, Damage> {
    let mut buffer = Vec::new();
    loop {
        // Doubling keeps the work of looking through a large command again in proportion to it.
        let wanted = buffer.len().max(CHUNK_BYTES);
        buffer.reserve(wanted);
        let read = (&mut source).take(wanted as u64).read_to_end(&mut buffer);
        let is_last = read.map_err(|error: io::Error| (offset, error.to_string()))? < wanted;
        let len = buffer.len();
        take(&mut buffer, offset)?;
        offset += (len - buffer.len()) as u64;
        if is_last {
            return Ok(if buffer.is_empty() { Ending::Whole } else { Ending::CutOff(offset) });
        }
    }
}

/// Calls `run` with each command but MULTI and EXEC, and its offset. `source` starts at `offset`.
pub fn read_commands(
    source: impl Read,
    offset: u64,
    mut run: impl FnMut(&[&[u8]], u64) -> Result<(), String>,
) -> Result<Ending, Damage> {
    read_in_chunks(source, offset, |buffer, offset| {
        let used = run_whole(buffer, offset, [b"multi", b"exec"], &mut run)?;
        buffer.drain(..used);
        Ok(())
    })
}

/// As `read_commands`, for bytes at hand. Returns how many of them it has dealt with. `multi`
/// and `exec` are further names for those two.
pub fn run_whole(
    bytes: &[u8],
    offset: u64,
    [multi, exec]: [&[u8]; 2],
    run: &mut impl FnMut(&[&[u8]], u64) -> Result<(), String>,
) -> Result<usize, Damage> {
    let (mut rest, mut used, mut is_in_transaction) = (bytes, 0, false);
    let (mut words, mut commands) = (Vec::new(), Vec::<(Range<usize>, u64)>::new());
    loop {
        let (first, at) = (words.len(), offset + (bytes.len() - rest.len()) as u64);
        match read_command(&mut rest, &mut words) {
            Ok(()) => {}
            Err(Stop::Short) => return Ok(used),
            Err(Stop::Malformed) => return Err((at, "a command is malformed".into())),
        }
        let is = |names: [&[u8]; 2]| {
            let [word] = words[first..] else { return false };
            let word = word.strip_prefix(OWN_NAME_MARK).unwrap_or(word);
            names.iter().any(|name| word.eq_ignore_ascii_case(name))
        };
        match (is([b"multi", multi]), is([b"exec", exec])) {
            (true, _) if is_in_transaction => return Err((at, "a MULTI is inside another".into())),
            (_, true) if !is_in_transaction => return Err((at, "an EXEC has no MULTI".into())),
            (true, _) | (_, true) => is_in_transaction = !is_in_transaction,
            _ if words.len() > first => commands.push((first..words.len(), at)),
            _ => {}
        }
        if !is_in_transaction {
            for (range, at) in commands.drain(..) {
                run(&words[range], at).map_err(|cause| (at, cause))?;
            }
            words.clear();
            used = bytes.len() - rest.len();
        }
    }
}

/// A line that starts with `#` is a remark, and has no words. One that gives the next command's own
/// name becomes that command's first word.
fn read_command<'a>(rest: &mut &'a [u8], words: &mut Vec<&'a [u8]>) -> Result<(), Stop> {
    let (first, mut own_name) = (words.len(), None);
    if rest.starts_with(b"#") {
        let end = memchr::memchr(b'\n', rest).ok_or(Stop::Short)?;
        own_name = Some(rest[..end].trim_ascii_end()).filter(|it| it.starts_with(OWN_NAME_MARK));
        *rest = &rest[end + 1..];
        if own_name.is_none() {
            return Ok(());
        }
    }
    let count @ 1.. = read_count(rest, b'*')? else { return Err(Stop::Malformed) };
    for _ in 0..count {
        let len = read_count(rest, b'$')?;
        let line = rest.split_off(..len + 2).ok_or(Stop::Short)?;
        words.push(line.strip_suffix(b"\r\n").ok_or(Stop::Malformed)?);
    }
    words[first] = own_name.unwrap_or(words[first]);
    Ok(())
}

#[inline(always)]
fn read_count(rest: &mut &[u8], kind: u8) -> Result<usize, Stop> {
    let (count, after) = match **rest {
        [first, ones @ b'0'..=b'9', b'\r', b'\n', ref after @ ..] if first == kind => {
            (ones - b'0', after)
        }
        [first, tens @ b'1'..=b'9', ones @ b'0'..=b'9', b'\r', b'\n', ref after @ ..]
            if first == kind =>
        {
            ((tens - b'0') * 10 + (ones - b'0'), after)
        }
        _ => return read_any_count(rest, kind),
    };
    *rest = after;
    Ok(count.into())
}

fn read_any_count(rest: &mut &[u8], kind: u8) -> Result<usize, Stop> {
    if *rest.first().ok_or(Stop::Short)? != kind {
        return Err(Stop::Malformed);
    }
    let Some(end) = rest.iter().take(LONGEST_HEADER).position(|&byte| byte == b'\n') else {
        return Err(if rest.len() < LONGEST_HEADER { Stop::Short } else { Stop::Malformed });
    };
    let count = rest[1..end].strip_suffix(b"\r").and_then(integer::parse);
    *rest = &rest[end + 1..];
    count.and_then(|count| count.try_into().ok()).ok_or(Stop::Malformed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_cut_anywhere_runs_only_what_is_whole() {
        let command = |name: &str| format!("*1\r\n${}\r\n{name}\r\n", name.len());
        let transaction = ["MULTI", "b", "c", "exec"].map(command).concat();
        let units =
            [(command("a"), 1), ("#TS:1\r\n".into(), 1), (transaction, 3), (command("d"), 4)];
        let file = String::from_iter(units.iter().map(|(bytes, _)| bytes.as_str()));
        let (mut start, mut before) = (0, 0);
        for (bytes, count) in &units {
            for cut in start..start + bytes.len() {
                let mut ran = 0;
                let ending = read_commands(&file.as_bytes()[..cut], 0, |_, _| {
                    ran += 1;
                    Ok(())
                });
                let expected =
                    if cut == start { Ending::Whole } else { Ending::CutOff(start as u64) };
                assert_eq!((ending, ran), (Ok(expected), before));
            }
            (start, before) = (start + bytes.len(), *count);
        }
    }
}
