//! A key's content in a few bytes, which do not depend on how a server encodes it.

use crate::commands::digest_of_value;
use minium_base::config::Config;
use minium_base::sha1;
use minium_sketches::t_digest::TDigest;
use minium_sketches::top_k::TopK;
use minium_types::rdb::Decoded;
use minium_types::rdb::payload::{self, Payload};
use minium_types::value::stream::Stream;
use minium_types::value::{Collection, Value};
use minium_vectors::VectorSet;
use std::ops::Bound;

#[derive(PartialEq)]
pub struct Fingerprint {
    pub content: [u8; 20],
    /// Empty if the server is too old to tell.
    pub deadline: Vec<u8>,
}

/// What minium cannot load is taken as it is, and so equals nothing that minium holds.
pub fn of_payload(bytes: &[u8], config: &Config) -> [u8; 20] {
    match Payload::open(bytes, config).map(|payload| payload.value(config)) {
        Some(Ok(Decoded::String(text))) => sha1::of(&[b"string", &sha1::of(&text)[..]].concat()),
        Some(Ok(Decoded::Value(value))) => {
            let (kind, digest) = (value.kind() as u8, digest_of_value(&value));
            sha1::of(&[&[kind], &digest[..], &details(&value, config)].concat())
        }
        _ => sha1::of(bytes),
    }
}

/// What DEBUG DIGEST leaves out.
fn details(value: &Value, config: &Config) -> Vec<u8> {
    match value {
        Value::Hash(hash) => {
            let mut deadlines =
                Vec::from_iter(hash.iter().filter_map(|it| Some((it.name, it.deadline?))));
            deadlines.sort_unstable();
            format!("{deadlines:?}").into()
        }
        Value::Stream(stream) => progress(stream).into(),
        Value::Array(array) => array.cursor().to_le_bytes().into(),
        // In Redis, chance decides the one's counts, and reads decide when the other is merged.
        _ if let Some(list) = TopK::of(value) => format!("{:?}", list.shape()).into(),
        _ if let Some(it) = TDigest::of(value) => {
            format!("{:?}", (it.compression(), it.observations(), it.range())).into()
        }
        Value::Module(_) => match VectorSet::of(value) {
            Some(set) => shape_and_norms(set),
            None => payload::of_value(Some(value), &[], config),
        },
        _ => Vec::new(),
    }
}

/// Without the links, which Redis draws at random.
fn shape_and_norms(set: &VectorSet) -> Vec<u8> {
    let members = set.names_from(Bound::Unbounded).filter_map(|name| set.get(name));
    let floats = members.flat_map(|it| [it.norm()].into_iter().chain(it.raw().1));
    format!("{:?}", set.shape()).bytes().chain(floats.flat_map(f32::to_le_bytes)).collect()
}

/// Without times, counts of deliveries and idle consumers, of which Redis does not tell its replicas.
fn progress(stream: &Stream) -> String {
    let mut text = format!("{:?}", stream.log().last_id);
    for (name, group) in stream.groups() {
        text += &format!("{name:?} {:?}", group.progress.last_id);
        text.extend(group.pending().keys().map(|id| format!("{id:?}")));
        for consumer in group.consumers() {
            text.extend(
                consumer.pending().iter().map(|id| format!("{:?} {id:?}", consumer.name())),
            );
        }
    }
    text
}
