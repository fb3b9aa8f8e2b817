//! SHA-1, for the formats that name it: scripts' digests and DEBUG DIGEST. It guards nothing.

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

pub fn of(bytes: &[u8]) -> [u8; 20] {
    digest(&SHA1_FOR_LEGACY_USE_ONLY, bytes).as_ref().try_into().expect("a SHA-1 has 20 bytes")
}
