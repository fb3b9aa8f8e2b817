//! SHA-1, for the formats that name it: scripts' digests and DEBUG DIGEST. It guards nothing.

use sha1::{Digest, Sha1};

pub fn of(bytes: &[u8]) -> [u8; 20] {
    Sha1::digest(bytes).into()
}
