//! A core's cache of command names as clients spell them, so that most lookups are two comparisons.

use crate::commands::table::{self, Command};

/// A name of 3 to 16 bytes: its first and last bytes, which overlap to cover it, and its length.
type Spelling = (u64, u64, usize);

pub struct Names([Option<(Spelling, &'static Command)>; 128]);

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
    Some((first, last, name.len()))
}

impl Default for Names {
    fn default() -> Self {
        Self([None; _])
    }
}

impl Names {
    /// The command called `name`, unless it is unknown, has subcommands, or is too long to cache.
    #[inline(always)]
    pub fn find(&mut self, name: &[u8]) -> Option<&'static Command> {
        let spelling = spelling(name)?;
        let mixed = (spelling.0 ^ spelling.1.rotate_left(29)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let entry = &mut self.0[(mixed >> 57) as usize];
        match *entry {
            Some((cached, command)) if cached == spelling => Some(command),
            _ => {
                std::hint::cold_path();
                let command = table::find(name).filter(|command| command.subcommands.is_empty())?;
                *entry = Some((spelling, command));
                Some(command)
            }
        }
    }
}
