//! A thread's cache of command names as clients spell them, so that most lookups are two comparisons.

use super::permission::Simple;
use super::table::{self, Command};

/// A name of 3 to 16 bytes: its first and last bytes, which overlap to cover it, and its length.
type Spelling = (u64, u64, u8);

#[derive(Clone, Copy)]
struct Entry {
    first: u64,
    last: u64,
    len: u8,
    command: &'static Command,
    simple: Option<Simple>,
}

pub struct NameCache([Option<Entry>; 128]);

#[inline(always)]
fn spelling(name: &[u8]) -> Option<Spelling> {
    let (first, last) = match name.len() {
        3 => (u16::from_ne_bytes(*name.first_chunk()?).into(), name[2].into()),
        4..8 => (
            u32::from_ne_bytes(*name.first_chunk()?).into(),
            u32::from_ne_bytes(*name.last_chunk()?).into(),
        ),
        8..=16 => {
            (u64::from_ne_bytes(*name.first_chunk()?), u64::from_ne_bytes(*name.last_chunk()?))
        }
        _ => return None,
    };
    Some((first, last, name.len() as u8))
}

impl NameCache {
    pub const EMPTY: Self = Self([None; _]);

    /// The command called `name`, unless it is unknown or a module's, has subcommands, or is too
    /// long to cache.
    #[inline(always)]
    pub fn find(&mut self, name: &[u8]) -> Option<&'static Command> {
        self.entry(name).map(|entry| entry.command)
    }

    /// As `find`, for a command that the access rules can check quickly.
    #[inline(always)]
    pub fn find_simple(&mut self, name: &[u8]) -> Option<(&'static Command, Simple)> {
        self.entry(name).and_then(|entry| Some((entry.command, entry.simple?)))
    }

    #[inline(always)]
    fn entry(&mut self, name: &[u8]) -> Option<&Entry> {
        let (first, last, len) = spelling(name)?;
        let mixed = (first ^ last.rotate_left(29)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let slot = &mut self.0[(mixed >> 57) as usize];
        if slot.as_ref().is_none_or(|it| (it.first, it.last, it.len) != (first, last, len)) {
            std::hint::cold_path();
            let command =
                table::find_built_in(name).filter(|command| command.subcommands.is_empty())?;
            *slot = Some(Entry { first, last, len, command, simple: Simple::of(command) });
        }
        slot.as_ref()
    }
}
