//! Certificate chains, sound and faulty, with the verdicts that OpenSSL gives them. They are written
//! here, since no one version of `openssl` makes every kind.

use super::{Launch, Value, reserve_port};
use pkcs8::der::pem::{LineEnding, encode_string};
use ring::digest::{SHA256, digest};
use ring::signature::{Ed25519KeyPair, KeyPair};

/// A certificate is written `name[<signer] trait...`, and one without a signer signs itself.
pub struct Case {
    /// The peer's own certificate, and any that it sends along.
    pub sent: &'static [&'static str],
    pub trusted: &'static [&'static str],
    /// Whether the peer is accepted as a client, and as a server.
    pub verdicts: [bool; 2],
}

const fn case(
    sent: &'static [&'static str],
    trusted: &'static [&'static str],
    verdicts: [bool; 2],
) -> Case {
    Case { sent, trusted, verdicts }
}

const YES: [bool; 2] = [true; 2];
const NO: [bool; 2] = [false; 2];
const ROOT: &str = "root ca";
const MIDDLE: &str = "middle<root ca";
const LEAF: &str = "leaf<root";
const LOW_LEAF: &str = "leaf<middle";

pub const CASES: &[Case] = &[
    case(&[LEAF], &[ROOT], YES),
    case(&[LEAF], &["other ca"], NO),
    case(&[LEAF, ROOT], &["other ca"], NO),
    case(&["leaf<root forged"], &[ROOT], NO),
    // Dates.
    case(&["leaf<root expired"], &[ROOT], NO),
    case(&["leaf<root early"], &[ROOT], NO),
    case(&[LEAF], &["other ca", "root ca expired"], NO),
    case(&[LEAF], &["root ca early"], NO),
    case(&[LOW_LEAF, "middle<root ca expired"], &[ROOT], NO),
    case(&[LOW_LEAF], &["middle<root ca early", ROOT], NO),
    case(&[LOW_LEAF], &[MIDDLE, "root ca expired"], NO),
    case(&[LEAF], &["root ca expired", ROOT], YES),
    case(&[LEAF], &[ROOT, "root ca expired"], YES),
    case(&[LOW_LEAF, "middle<root ca expired"], &[MIDDLE, ROOT], YES),
    // Intermediates.
    case(&[LOW_LEAF, MIDDLE], &[ROOT], YES),
    case(&[LOW_LEAF, ROOT, "other ca", MIDDLE], &[ROOT], YES),
    case(&[LOW_LEAF], &[MIDDLE, ROOT], YES),
    case(&[LOW_LEAF], &[ROOT], NO),
    case(&[LOW_LEAF, MIDDLE], &[MIDDLE], NO),
    case(&[LEAF], &[LEAF], NO),
    // Who may sign.
    case(&[LOW_LEAF, "middle<root not-ca"], &[ROOT], NO),
    case(&[LOW_LEAF, "middle<root"], &[ROOT], NO),
    case(&[LOW_LEAF, "middle<root v1"], &[ROOT], NO),
    case(&[LOW_LEAF, "middle<root signs-certificates"], &[ROOT], NO),
    case(&[LOW_LEAF], &["middle<root not-ca", ROOT], NO),
    case(&[LOW_LEAF, "middle<root ca signs-data"], &[ROOT], NO),
    case(&[LEAF], &["root not-ca"], NO),
    case(&[LEAF], &["root"], NO),
    case(&[LEAF], &["root signs-certificates"], YES),
    case(&[LEAF], &["root ca signs-data"], NO),
    case(&[LEAF], &["root last-ca"], YES),
    case(&[LOW_LEAF, MIDDLE], &["root last-ca"], NO),
    case(&["leaf<low", "low<middle ca", "middle<root last-ca"], &[ROOT], NO),
    case(&["leaf<root in-domain"], &["root ca only-domain"], YES),
    case(&["leaf<root outside-domain"], &["root ca only-domain"], NO),
    // Purposes.
    case(&["leaf<root for-clients"], &[ROOT], [true, false]),
    case(&["leaf<root for-servers"], &[ROOT], [false, true]),
    case(&[LOW_LEAF, "middle<root ca for-clients"], &[ROOT], [true, false]),
    case(&[LEAF], &["root ca for-servers"], [false, true]),
    case(&["leaf<root signs-data netscape-server"], &[ROOT], [false, true]),
    case(&["leaf<root signs-certificates"], &[ROOT], NO),
    case(&["leaf<root unknown-critical"], &[ROOT], NO),
    case(&[LEAF], &["root ca unknown-critical"], NO),
    // Made at home.
    case(&["leaf<root v1"], &[ROOT], YES),
    case(&["leaf<root v1"], &["root v1"], YES),
    case(&["leaf<root ca"], &[ROOT], YES),
    case(&[ROOT], &[ROOT], YES),
    case(&["own v1"], &["own v1"], YES),
    case(&["own not-ca"], &["own not-ca"], YES),
    case(&["own ca expired"], &["own ca expired"], NO),
    case(&["own ca"], &[ROOT], NO),
];

fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    let header = match (content.len() as u16).to_be_bytes() {
        [0, len @ ..128] => vec![tag, len],
        [0, len] => vec![tag, 0x81, len],
        [high, low] => vec![tag, 0x82, high, low],
    };
    [header, content].concat()
}

fn sequence(parts: &[&[u8]]) -> Vec<u8> {
    der(0x30, parts)
}

const ED25519: &[u8] = b"\x30\x05\x06\x03\x2b\x65\x70";

fn key_pair(name: &str) -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(digest(&SHA256, name.as_bytes()).as_ref()).unwrap()
}

/// The private key of a certificate, in PEM.
pub fn key(certificate: &str) -> String {
    let name = certificate.split(['<', ' ']).next().unwrap();
    let seed = der(4, &[&der(4, &[digest(&SHA256, name.as_bytes()).as_ref()])]);
    encode_string("PRIVATE KEY", LineEnding::LF, &sequence(&[b"\x02\x01\0", ED25519, &seed]))
        .unwrap()
}

fn extension(name: &str) -> Vec<u8> {
    let purpose = |last: u8| sequence(&[&der(6, &[b"\x2b\x06\x01\x05\x05\x07\x03", &[last]])]);
    let domain = |name: &str| sequence(&[&der(0x82, &[name.as_bytes()])]);
    let (id, value): (&[u8], _) = match name {
        "ca" => (b"\x55\x1d\x13", sequence(&[b"\x01\x01\xff"])),
        "last-ca" => (b"\x55\x1d\x13", sequence(&[b"\x01\x01\xff\x02\x01\0"])),
        "not-ca" => (b"\x55\x1d\x13", sequence(&[])),
        "signs-data" => (b"\x55\x1d\x0f", der(3, &[b"\x07\x80"])),
        "signs-certificates" => (b"\x55\x1d\x0f", der(3, &[b"\x02\x04"])),
        "for-servers" => (b"\x55\x1d\x25", purpose(1)),
        "for-clients" => (b"\x55\x1d\x25", purpose(2)),
        "netscape-server" => (b"\x60\x86\x48\x01\x86\xf8\x42\x01\x01", der(3, &[b"\x06\x40"])),
        "in-domain" => (b"\x55\x1d\x11", domain("db.inside.test")),
        "outside-domain" => (b"\x55\x1d\x11", domain("db.outside.test")),
        "only-domain" => (b"\x55\x1d\x1e", sequence(&[&der(0xa0, &[&domain("inside.test")])])),
        "unknown-critical" => (b"\x2a\x03\x04", sequence(&[])),
        "v1" | "expired" | "early" | "forged" => return Vec::new(),
        _ => panic!("no trait is called {name}"),
    };
    sequence(&[&der(6, &[id]), b"\x01\x01\xff", &der(4, &[&value])])
}

fn certificate(description: &str) -> String {
    let mut words = description.split(' ');
    let (names, traits) = (words.next().unwrap(), words.collect::<Vec<_>>());
    let (subject, signer) = names.split_once('<').unwrap_or((names, names));
    let name = |name: &str| {
        sequence(&[&der(
            0x31,
            &[&sequence(&[b"\x06\x03\x55\x04\x03", &der(12, &[name.as_bytes()])])],
        )])
    };
    let dates = match (traits.contains(&"expired"), traits.contains(&"early")) {
        (true, _) => [2001, 2002],
        (_, true) => [2998, 2999],
        _ => [2001, 2999],
    };
    let [from, to] = dates.map(|year| match year {
        ..2050 => der(0x17, &[format!("{:02}0101000000Z", year % 100).as_bytes()]),
        _ => der(0x18, &[format!("{year}0101000000Z").as_bytes()]),
    });
    let extensions: Vec<_> = traits.iter().flat_map(|name| extension(name)).collect();
    let body = sequence(&[
        if traits.contains(&"v1") { b"" } else { b"\xa0\x03\x02\x01\x02" },
        &der(2, &[b"\x01", &digest(&SHA256, description.as_bytes()).as_ref()[..8]]),
        ED25519,
        &name(signer),
        &sequence(&[&from, &to]),
        &name(subject),
        &sequence(&[ED25519, &der(3, &[b"\0", key_pair(subject).public_key().as_ref()])]),
        &if extensions.is_empty() { extensions } else { der(0xa3, &[&sequence(&[&extensions])]) },
    ]);
    let signature = key_pair(if traits.contains(&"forged") { subject } else { signer }).sign(&body);
    let whole = sequence(&[&body, ED25519, &der(3, &[b"\0", signature.as_ref()])]);
    encode_string("CERTIFICATE", LineEnding::LF, &whole).unwrap()
}

pub fn pem(descriptions: &[&str]) -> String {
    descriptions.iter().map(|description| certificate(description)).collect()
}

/// Has a server show `sent` and trust `trusted`, on its TLS port and for MIGRATE.
pub fn with_tls(launch: Launch, sent: &[&str], trusted: &[&str]) -> Launch {
    let files = "tls-cert-file own.crt\ntls-key-file own.key\ntls-ca-cert-file ca.crt";
    launch
        .config(format!("{files}\ntls-cluster yes\n"))
        .file("own.crt", pem(sent))
        .file("own.key", key(sent[0]))
        .file("ca.crt", pem(trusted))
}

/// The certificate of a server that judges its peer.
pub const JUDGE: &str = "judge ca";

/// Whether `judge` accepts `peer` as a client, and as a server.
pub fn verdicts(judge: Launch, peer: Launch, protocol: &str) -> [bool; 2] {
    let [judge, peer] = [judge, peer].map(|launch| {
        let (reservation, port) = reserve_port();
        let port = port.to_string();
        let server = launch.flags(&["--tls-port", &port, "--tls-protocols", protocol]).start();
        (server, port, reservation)
    });
    [(&peer, &judge), (&judge, &peer)].map(|((from, ..), (_, port, _))| {
        let mut client = from.connect();
        client.call("SET k v");
        client.call(&format!("MIGRATE 127.0.0.1 {port} k 0 10000 REPLACE")) == Value::ok()
    })
}

/// Every case must get its verdicts from such a server.
pub fn check_cases(judge: impl Fn() -> Launch, protocol: &str) {
    let wrong = CASES.iter().filter(|case| {
        let peer = with_tls(Launch::minium(1), case.sent, &[JUDGE]);
        verdicts(with_tls(judge(), &[JUDGE], case.trusted), peer, protocol) != case.verdicts
    });
    let wrong: Vec<_> = wrong.map(|case| (case.sent, case.trusted)).collect();
    assert!(wrong.is_empty(), "{wrong:?}");
}
