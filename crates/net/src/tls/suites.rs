//! Cipher suites, chosen with OpenSSL's names.

use rustls::SupportedCipherSuite;
use rustls::crypto::ring::cipher_suite::*;

/// A suite's name, and the groups that it is in.
type Entry = (&'static str, &'static str, SupportedCipherSuite);

/// Groups that every suite here is in.
const COMMON: &str = "ALL DEFAULT HIGH ECDH ECDHE EECDH kECDHE kEECDH TLSv1.2";

static TLS12: [Entry; 6] = [
    (
        "ECDHE-ECDSA-AES128-GCM-SHA256",
        "ECDSA aECDSA AES AES128 AESGCM",
        TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,
    ),
    (
        "ECDHE-RSA-AES128-GCM-SHA256",
        "aRSA AES AES128 AESGCM",
        TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,
    ),
    (
        "ECDHE-ECDSA-AES256-GCM-SHA384",
        "ECDSA aECDSA AES AES256 AESGCM",
        TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,
    ),
    (
        "ECDHE-RSA-AES256-GCM-SHA384",
        "aRSA AES AES256 AESGCM",
        TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,
    ),
    (
        "ECDHE-ECDSA-CHACHA20-POLY1305",
        "ECDSA aECDSA CHACHA20",
        TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256,
    ),
    ("ECDHE-RSA-CHACHA20-POLY1305", "aRSA CHACHA20", TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256),
];

static TLS13: [(&str, SupportedCipherSuite); 3] = [
    ("TLS_AES_128_GCM_SHA256", TLS13_AES_128_GCM_SHA256),
    ("TLS_AES_256_GCM_SHA384", TLS13_AES_256_GCM_SHA384),
    ("TLS_CHACHA20_POLY1305_SHA256", TLS13_CHACHA20_POLY1305_SHA256),
];

fn words(list: &str) -> impl Iterator<Item = &str> {
    list.split([':', ',', ' ']).filter(|word| !word.is_empty())
}

/// The suites that `tls-ciphersuites` names, in its order.
pub fn for_tls13(list: &str) -> Vec<SupportedCipherSuite> {
    if list.is_empty() {
        return TLS13.iter().map(|&(_, suite)| suite).collect();
    }
    let find = |word| TLS13.iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
    words(list).filter_map(find).map(|&(_, suite)| suite).collect()
}

/// The suites that `tls-ciphers` leaves. A word adds the suites that are in all of its groups,
/// which `+` joins. After `-` it removes them, after `!` for good, and after `+` it moves them last.
pub fn for_tls12(list: &str) -> Vec<SupportedCipherSuite> {
    let (mut chosen, mut banned) = (Vec::new(), Vec::new());
    for word in words(if list.is_empty() { "DEFAULT" } else { list }) {
        let groups = word.trim_start_matches(['!', '-', '+']);
        let is_meant = |(name, own, _): &&Entry| {
            let is_in =
                |group| words(COMMON).chain(words(own)).chain([*name]).any(|it| it == group);
            groups.split('+').all(is_in)
        };
        for &(_, _, suite) in TLS12.iter().filter(is_meant) {
            let position = chosen.iter().position(|other| *other == suite);
            match (word.as_bytes()[0], position) {
                (b'!', _) => banned.push(suite),
                (b'-', Some(position)) => _ = chosen.remove(position),
                (b'+', Some(position)) => chosen[position..].rotate_left(1),
                (b'-' | b'+', None) | (_, Some(_)) => {}
                (_, None) => chosen.push(suite),
            }
        }
    }
    chosen.retain(|suite| !banned.contains(suite));
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cipher_list_adds_removes_and_reorders() {
        let cases: [(&str, &[usize]); 6] = [
            ("DEFAULT:!MEDIUM", &[0, 1, 2, 3, 4, 5]),
            ("EECDH+AESGCM+aRSA:EDH+AESGCM", &[1, 3]),
            ("!AES:HIGH", &[4, 5]),
            ("aRSA:-AES128:ECDHE-RSA-AES128-GCM-SHA256", &[3, 5, 1]),
            ("ECDSA:+AES", &[4, 0, 2]),
            ("RC4-MD5:!:+", &[]),
        ];
        for (list, expected) in cases {
            assert_eq!(for_tls12(list), Vec::from_iter(expected.iter().map(|&at| TLS12[at].2)));
        }
    }
}
