//! The name by which a script is cached.

use minium_base::{hex, sha1};

/// A SHA-1 in lower-case hexadecimal.
pub type Digest = [u8; 40];

pub fn digest(source: &[u8]) -> Digest {
    sha1::of(source).map(hex::digits).as_flattened().try_into().expect("two digits a byte")
}
