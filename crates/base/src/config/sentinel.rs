//! What sets a sentinel's configuration apart. The meaning of its own lines is `minium_sentinel`'s.

use super::Config;
use super::source::{LineOrigin, SentinelLine};
use super::syntax::Cause;

const SENTINEL_PORT: u16 = 26379;

impl Config {
    /// The defaults of a sentinel, which is of use only if other machines can reach it.
    pub(super) fn into_sentinel(mut self) -> Self {
        self.source.sentinel = Some(Vec::new());
        (self.port, self.protected_mode) = (SENTINEL_PORT, false);
        (self.shards, self.source.default_shards) = (1, 1);
        self
    }

    pub fn is_sentinel(&self) -> bool {
        self.source.sentinel.is_some()
    }

    /// As `read_line`, with a `sentinel` line kept for later.
    pub(super) fn read_placed_line(
        &mut self,
        words: &[Vec<u8>],
        (origin, depth): (LineOrigin, usize),
        place: impl Fn() -> String,
    ) -> Result<(), Cause> {
        let read = match (words, &mut self.source.sentinel) {
            ([name, ..], _) if !name.eq_ignore_ascii_case(b"sentinel") => {
                self.read_line(words, depth)
            }
            ([], _) | ([_], Some(_)) => Ok(()),
            ([_, words @ ..], Some(lines)) => {
                lines.push(SentinelLine { words: words.to_vec(), place: place(), origin });
                Ok(())
            }
            (_, None) => Err("this is a sentinel's directive: start with --sentinel".into()),
        };
        read.map_err(|cause| format!("{}: {cause}", place()))
    }
}
