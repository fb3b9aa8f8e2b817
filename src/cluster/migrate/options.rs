//! What a MIGRATE asks for.

use crate::engine::{Error, Word};
use std::ops::Range;
use std::time::Duration;

pub struct Migration<'a> {
    pub host: String,
    pub port: u16,
    pub db: &'a [u8],
    pub timeout: Duration,
    pub copies: bool,
    pub replaces: bool,
    /// The arguments of AUTH.
    pub credentials: &'a [&'a [u8]],
    pub keys: &'a [&'a [u8]],
}

/// Where each option starts. KEYS is the last, since it takes all that follows.
fn options<'a>(words: &'a [&[u8]]) -> impl Iterator<Item = usize> + 'a {
    let next = |&at: &usize| match words[at] {
        word if word.is("keys") => None,
        word => Some(at + 1 + usize::from(word.is("auth")) + 2 * usize::from(word.is("auth2"))),
    };
    let within = |at: Option<usize>| at.filter(|&at| at < words.len());
    std::iter::successors(within(Some(6)), move |at| within(next(at)))
}

pub fn key_positions(words: &[&[u8]]) -> Range<usize> {
    options(words).find(|&at| words[at].is("keys")).map_or(3..4, |at| at + 1..words.len())
}

impl<'a> Migration<'a> {
    pub fn parse(words: &'a [&'a [u8]]) -> Result<Self, Error> {
        let (mut copies, mut replaces, mut credentials) = (false, false, &words[..0]);
        for at in options(words) {
            match &words[at].to_ascii_lowercase()[..] {
                b"copy" => copies = true,
                b"replace" => replaces = true,
                b"auth" => credentials = words.get(at + 1..at + 2).ok_or(Error::SYNTAX)?,
                b"auth2" => credentials = words.get(at + 1..at + 3).ok_or(Error::SYNTAX)?,
                b"keys" if words[3].is_empty() => {}
                b"keys" => {
                    return Err(Error::Fixed(
                        "ERR When using MIGRATE KEYS option, the key argument must be set to the empty string",
                    ));
                }
                _ => return Err(Error::SYNTAX),
            }
        }
        let (millis, _) = (words[5].integer()?, words[4].integer()?);
        Ok(Self {
            host: String::from_utf8_lossy(words[1]).into(),
            port: words[2].integer().ok().and_then(|port| port.try_into().ok()).unwrap_or(0),
            db: words[4],
            timeout: Duration::from_millis(if millis > 0 {
                millis.min(i32::MAX.into()) as u64
            } else {
                1000
            }),
            copies,
            replaces,
            credentials,
            keys: &words[key_positions(words)],
        })
    }
}
