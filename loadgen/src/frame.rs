//! Finds whole RESP values and looks inside them, for the clients that act on what they are told.

use crate::reply::{Fault, MAX_LINE};

const MAX_FRAME: usize = 1 << 30;

/// A whole value at the start of some bytes.
#[derive(Clone, Copy, Default)]
pub struct Frame {
    pub len: usize,
    /// Where its first error starts, at any depth.
    error_at: Option<usize>,
    /// Whether there is more in it than nils and aggregates.
    pub has_content: bool,
}

impl Frame {
    pub fn error(self, value: &[u8]) -> Option<&[u8]> {
        scalars(&value[self.error_at?..]).next()
    }
}

/// Remembers how far it has looked, so that a value which comes in pieces is read once.
#[derive(Default)]
pub struct Framer {
    so_far: Frame,
    /// Elements to go after the next one.
    later: u64,
}

impl Framer {
    /// Until it returns a frame, each call must be given the same bytes, or more.
    #[inline]
    pub fn next(&mut self, bytes: &[u8]) -> Result<Option<Frame>, Fault> {
        loop {
            let frame = &mut self.so_far;
            let Some(element) = Element::read(&bytes[frame.len..])? else { return Ok(None) };
            if matches!(element.marker, b'-' | b'!') {
                frame.error_at.get_or_insert(frame.len);
            }
            frame.has_content |= element.text.is_some();
            frame.len += element.len;
            if frame.len > MAX_FRAME {
                return Err(Fault::TooLarge);
            }
            match self.later.saturating_add(element.children).checked_sub(1) {
                Some(later) => self.later = later,
                None => return Ok(Some(std::mem::take(frame))),
            }
        }
    }
}

/// A scalar, or the head of an aggregate.
struct Element<'a> {
    marker: u8,
    len: usize,
    text: Option<&'a [u8]>,
    children: u64,
}

impl<'a> Element<'a> {
    #[inline]
    fn read(bytes: &'a [u8]) -> Result<Option<Self>, Fault> {
        let Some(end) = bytes.iter().position(|&byte| byte == b'\n') else {
            return if bytes.len() > MAX_LINE { Err(Fault::NotResp) } else { Ok(None) };
        };
        let &[marker, ref line @ .., b'\r'] = &bytes[..end] else { return Err(Fault::NotResp) };
        let length = || {
            let push =
                |n: u64, &digit: &u8| Some(n * 10 + u64::from((digit as char).to_digit(10)?));
            let digits = Some(line).filter(|line| (1..=10).contains(&line.len()));
            digits.and_then(|digits| digits.iter().try_fold(0, push)).ok_or(Fault::NotResp)
        };
        let mut element = Self { marker, len: end + 1, text: None, children: 0 };
        match (marker, line) {
            (b'$' | b'*', b"-1") | (b'_', b"") => {}
            (b'+' | b'-' | b':' | b',' | b'#' | b'(', _) => element.text = Some(line),
            (b'$' | b'=' | b'!', _) => {
                element.len += length()? as usize + 2;
                if element.len > MAX_FRAME {
                    return Err(Fault::TooLarge);
                }
                let Some(payload) = bytes.get(end + 1..element.len) else { return Ok(None) };
                element.text = Some(payload.strip_suffix(b"\r\n").ok_or(Fault::NotResp)?);
            }
            (b'*' | b'~' | b'>', _) => element.children = length()?,
            (b'%', _) => element.children = 2 * length()?,
            // An attribute is taken together with the value that it describes.
            (b'|', _) => element.children = 2 * length()? + 1,
            _ => return Err(Fault::NotResp),
        }
        Ok(Some(element))
    }
}

/// The strings and numbers of a value, at any depth. Their order is the same in RESP2 and RESP3.
pub fn scalars(mut value: &[u8]) -> impl Iterator<Item = &[u8]> {
    let elements = std::iter::from_fn(move || {
        let element = Element::read(value).ok()??;
        value = &value[element.len..];
        Some(element.text)
    });
    elements.flatten()
}

/// The whole values that follow each other in `bytes`.
pub fn values(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let frame = Framer::default().next(bytes).ok()??;
        bytes.split_off(..frame.len)
    })
}

/// The elements of an aggregate.
pub fn items(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    let head = Element::read(value).ok().flatten();
    values(&value[head.map_or(value.len(), |head| head.len)..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_whole_only_with_its_last_byte() {
        for (value, error, has_content) in [
            ("+OK\r\n", None, true),
            ("$4\r\n-\r\n-\r\n", None, true),
            ("*2\r\n$-1\r\n*1\r\n_\r\n", None, false),
            ("*2\r\n:1\r\n-ERR no\r\n", Some("ERR no"), true),
            ("|1\r\n+a\r\n+b\r\n%1\r\n+k\r\n!2\r\nno\r\n", Some("no"), true),
        ] {
            let (bytes, mut framer) = (format!("{value}+next\r\n").into_bytes(), Framer::default());
            assert!((0..value.len()).all(|len| framer.next(&bytes[..len]).unwrap().is_none()));
            let frame = framer.next(&bytes).unwrap().unwrap();
            assert_eq!((frame.len, frame.has_content), (value.len(), has_content), "{value}");
            assert_eq!(frame.error(&bytes), error.map(str::as_bytes));
        }
    }

    #[test]
    fn broken_values_are_faults() {
        for value in ["HTTP/1.1\r\n", "$3\r\nabcd\r\n", "\n", "*-2\r\n", "$9999999999\r\n"] {
            assert!(Framer::default().next(value.as_bytes()).is_err(), "{value}");
        }
    }
}
