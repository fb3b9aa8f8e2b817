//! The patterns of BY and GET, which lead from an element to a string or to a field of a hash.

use super::before_nul;
use crate::engine::prelude::*;
use memchr::{memchr, memmem};
use minium_types::value::hash::Hash;
use smallvec::SmallVec;

#[derive(Clone, Copy)]
pub enum Pattern<'a> {
    /// `#`
    Element,
    /// `prefix*suffix` or `prefix*suffix->field`
    Key { prefix: &'a [u8], suffix: &'a [u8], field: Option<&'a [u8]> },
    /// Any other text, which finds nothing.
    Constant,
}

impl<'a> Pattern<'a> {
    pub fn parse(text: &'a [u8]) -> Self {
        let Some(star) = memchr(b'*', before_nul(text)) else {
            return if before_nul(text) == b"#" { Self::Element } else { Self::Constant };
        };
        let (prefix, rest) = (&text[..star], &text[star + 1..]);
        match memmem::find(before_nul(rest), b"->") {
            Some(arrow) if arrow + 2 < before_nul(rest).len() => {
                Self::Key { prefix, suffix: &rest[..arrow], field: Some(&rest[arrow + 2..]) }
            }
            _ => Self::Key { prefix, suffix: rest, field: None },
        }
    }

    /// A key of the wrong type counts as missing.
    pub fn look_up<'d>(self, db: &'d Db<'_>, element: &'d [u8]) -> Option<&'d [u8]> {
        let (prefix, suffix, field) = match self {
            Self::Element => return Some(element),
            Self::Constant => return None,
            Self::Key { prefix, suffix, field } => (prefix, suffix, field),
        };
        let mut name = SmallVec::<[u8; 128]>::from_slice(prefix);
        name.extend_from_slice(element);
        name.extend_from_slice(suffix);
        let record = db.read(Key::new(&name))?;
        match field {
            Some(field) => Some(record.collection::<Hash>().ok()?.get(field, db.now())?.value),
            None => record.string().ok(),
        }
    }
}
