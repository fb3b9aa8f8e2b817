//! JSON documents: their encoding, paths into them, updates, and RedisJSON's stored forms.
//!
//! A value of up to 4 KB is one run of bytes (`packed`). A larger array or object is a list of such
//! runs (`branch`). Readers see either as a [`Json`].

#![forbid(unsafe_code)]

mod branch;
mod cbor;
mod document;
mod error;
mod packed;
mod parse;
pub mod path;
mod precision;
mod stored;
#[cfg(test)]
mod tests;
pub mod text;
mod update;
mod view;

pub use document::Document;
pub use error::{Budget, Error};
pub use packed::Number;
pub use parse::Parsed;
pub use precision::Precision;
pub use stored::TYPES;
pub use update::{Arithmetic, Outcomes, Presence};
pub use view::{Json, View};

/// How many arrays and objects may be nested, as in RedisJSON.
pub const MAX_DEPTH: usize = 127;
