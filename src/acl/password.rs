//! Passwords, which are kept only as their SHA-256.

use minium_base::hex;
use ring::digest::{SHA256, digest};
use ring::rand::{SecureRandom, SystemRandom};
use subtle::{Choice, ConstantTimeEq};

#[derive(Clone, PartialEq)]
pub struct Hash([u8; 64]);

impl Hash {
    pub fn of(password: &[u8]) -> Self {
        Self::parse(hex::encode(digest(&SHA256, password).as_ref()).as_bytes()).expect("64 digits")
    }

    /// From 64 hexadecimal digits in lower case.
    pub fn parse(digits: &[u8]) -> Option<Self> {
        let are_valid = digits.iter().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
        digits.try_into().ok().filter(|_| are_valid).map(Self)
    }

    pub fn digits(&self) -> &[u8] {
        &self.0
    }

    /// Takes the same time wherever the hashes differ, and whichever of them is equal.
    pub fn is_among(&self, hashes: &[Self]) -> bool {
        hashes.iter().fold(Choice::from(0), |found, other| found | self.0.ct_eq(&other.0)).into()
    }
}

/// Digits from the operating system's generator, which are fit to be a password.
pub fn random_hex(digits: usize) -> Option<String> {
    let mut bytes = vec![0; digits.div_ceil(2)];
    SystemRandom::new().fill(&mut bytes).ok()?;
    Some(hex::encode(&bytes)[..digits].into())
}
