//! The grammar of requests.

use crate::integer;

/// The longest inline request, and the longest header line.
const LONGEST_LINE: usize = 64 << 10;
/// Before AUTH: the most words in a request, its longest word, and its whole length.
const MAX_UNAUTHENTICATED_WORDS: usize = 10;
const LONGEST_UNAUTHENTICATED_WORD: usize = 16 << 10;
pub const LONGEST_UNAUTHENTICATED: usize = LONGEST_UNAUTHENTICATED_WORD + 1024;

/// A request that cannot be read. Its connection gets the error and is closed.
#[derive(Debug, PartialEq)]
pub enum ProtocolError {
    CountTooLong,
    BadCount,
    LengthTooLong,
    BadLength,
    NotBulk(u8),
    InlineTooLong,
    UnbalancedQuotes,
    UnauthenticatedCount,
    UnauthenticatedLength,
}

impl ProtocolError {
    pub fn text(&self) -> Vec<u8> {
        let cause: &[u8] = match *self {
            Self::CountTooLong => b"too big mbulk count string",
            Self::BadCount => b"invalid multibulk length",
            Self::LengthTooLong => b"too big bulk count string",
            Self::BadLength => b"invalid bulk length",
            Self::NotBulk(got) => &[b"expected '$', got '", &[got][..], b"'"].concat(),
            Self::InlineTooLong => b"too big inline request",
            Self::UnbalancedQuotes => b"unbalanced quotes in request",
            Self::UnauthenticatedCount => b"unauthenticated multibulk length",
            Self::UnauthenticatedLength => b"unauthenticated bulk length",
        };
        [b"ERR Protocol error: ", cause].concat()
    }
}

/// What was read and the bytes after it, or `None` if more bytes are needed.
pub type Parsed<'a, T> = Result<Option<(T, &'a [u8])>, ProtocolError>;

/// A header of `kind` with one or two digits, which is nearly all of them.
#[inline(always)]
fn short_header(input: &[u8], kind: u8) -> Option<(usize, &[u8])> {
    match *input {
        [first, digit @ b'0'..=b'9', b'\r', _, ref rest @ ..] if first == kind => {
            Some((usize::from(digit - b'0'), rest))
        }
        [first, tens @ b'1'..=b'9', ones @ b'0'..=b'9', b'\r', _, ref rest @ ..]
            if first == kind =>
        {
            Some((usize::from((tens - b'0') * 10 + (ones - b'0')), rest))
        }
        _ => None,
    }
}

fn header_line(input: &[u8], too_long: ProtocolError) -> Parsed<'_, &[u8]> {
    match input
        .iter()
        .take(24)
        .position(|&byte| byte == b'\r')
        .or_else(|| memchr::memchr(b'\r', input))
    {
        Some(end) => Ok(input.get(end + 2..).map(|rest| (&input[..end], rest))),
        None if input.len() > LONGEST_LINE => Err(too_long),
        None => Ok(None),
    }
}

/// Reads `*count`, at the start of `input`. A negative count is an empty request.
#[inline(always)]
pub fn count(input: &[u8]) -> Parsed<'_, usize> {
    #[inline(never)]
    fn long(input: &[u8]) -> Parsed<'_, usize> {
        let Some((line, rest)) = header_line(input, ProtocolError::CountTooLong)? else {
            return Ok(None);
        };
        let count = integer::parse(&line[1..]).filter(|&count| count <= i32::MAX.into());
        Ok(Some((count.ok_or(ProtocolError::BadCount)?.max(0) as usize, rest)))
    }
    short_header(input, b'*').map_or_else(|| long(input), |header| Ok(Some(header)))
}

/// Reads `$length` and the string. `longest` is at least 99.
#[inline(always)]
pub fn bulk(input: &[u8], longest: usize) -> Parsed<'_, &[u8]> {
    #[inline(never)]
    fn long(input: &[u8], longest: usize) -> Parsed<'_, usize> {
        let Some((line, rest)) = header_line(input, ProtocolError::LengthTooLong)? else {
            return Ok(None);
        };
        let digits = line.strip_prefix(b"$").ok_or(ProtocolError::NotBulk(input[0]))?;
        let len = integer::parse(digits).and_then(|len| usize::try_from(len).ok());
        Ok(Some((len.filter(|&len| len <= longest).ok_or(ProtocolError::BadLength)?, rest)))
    }
    let (len, rest) = match short_header(input, b'$') {
        Some(header) => header,
        None => match long(input, longest)? {
            Some(header) => header,
            None => return Ok(None),
        },
    };
    Ok(rest.split_at_checked(len + 2).map(|(string, rest)| (&string[..len], rest)))
}

/// How many more bytes the unfinished string at the start of `input` needs, if its length has come.
pub fn missing_of_bulk(input: &[u8]) -> usize {
    let Ok(Some(([_, digits @ ..], rest))) = header_line(input, ProtocolError::LengthTooLong)
    else {
        return 0;
    };
    integer::parse(digits).map_or(0, |len| (len.max(0) as usize + 2).saturating_sub(rest.len()))
}

/// Reads the line of an inline request, without its ending.
pub fn inline(input: &[u8]) -> Parsed<'_, &[u8]> {
    match memchr::memchr(b'\n', input) {
        Some(end) => {
            let line = &input[..end];
            Ok(Some((line.strip_suffix(b"\r").unwrap_or(line), &input[end + 1..])))
        }
        None if input.len() > LONGEST_LINE => Err(ProtocolError::InlineTooLong),
        None => Ok(None),
    }
}

/// Refuses the request at the start of `input`, whole or not, if it is larger than logging in needs.
pub fn check_unauthenticated(input: &[u8]) -> Result<(), ProtocolError> {
    let allowed = &input[..input.len().min(LONGEST_UNAUTHENTICATED)];
    let unfinished = |error| if input.len() > allowed.len() { Err(error) } else { Ok(()) };
    if input.first() != Some(&b'*') {
        return inline(allowed)?.map_or(unfinished(ProtocolError::InlineTooLong), |_| Ok(()));
    }
    let Some((words, mut rest)) = count(allowed)? else {
        return unfinished(ProtocolError::CountTooLong);
    };
    if words > MAX_UNAUTHENTICATED_WORDS {
        return Err(ProtocolError::UnauthenticatedCount);
    }
    for _ in 0..words {
        match bulk(rest, LONGEST_UNAUTHENTICATED_WORD) {
            Ok(Some((_, after))) => rest = after,
            Ok(None) => return unfinished(ProtocolError::UnauthenticatedLength),
            Err(_) => {
                return bulk(rest, i64::MAX as usize)
                    .and(Err(ProtocolError::UnauthenticatedLength));
            }
        }
    }
    Ok(())
}
