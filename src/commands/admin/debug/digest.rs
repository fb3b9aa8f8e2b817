//! DEBUG DIGEST: checksums that depend on neither encodings nor shards, and that equal Redis's, so
//! that a data set can be compared before and after it moves between the two.

use crate::engine::Client;
use crate::engine::prelude::*;
use minium_base::{float, hex, sha1};
use minium_keyspace::Record;
use minium_types::value::stream::Id;
use minium_types::value::{Kind, Value};

/// Redis digests each empty index of an array, which could take for ever.
const MAX_DIGESTED_GAPS: u64 = 1 << 20;

#[derive(Default)]
struct Digest([u8; 20]);

impl Digest {
    /// The order of these calls makes no difference.
    fn include(&mut self, bytes: &[u8]) {
        let hash = sha1::of(bytes);
        self.0.iter_mut().zip(hash).for_each(|(own, new)| *own ^= new);
    }

    /// The order of these calls matters.
    fn append(&mut self, bytes: &[u8]) {
        self.include(bytes);
        self.0 = sha1::of(&self.0);
    }

    fn of(parts: &[&[u8]]) -> Self {
        let mut digest = Self::default();
        parts.iter().for_each(|part| digest.append(part));
        digest
    }

    fn append_record(&mut self, record: &Record) {
        let type_number: u32 = match record.kind() {
            Kind::String => 0,
            Kind::List => 1,
            Kind::Set => 2,
            Kind::SortedSet => 3,
            Kind::Hash => 4,
            Kind::Module => 5,
            Kind::Stream => 6,
            Kind::Array => 7,
        };
        self.append(&type_number.to_be_bytes());
        match record.value() {
            Some(value) => self.append_value(value),
            None => self.append(record.string().unwrap_or_default()),
        }
        if record.deadline().is_some() {
            self.include(b"!!expire!!");
        }
    }

    fn append_value(&mut self, value: &Value) {
        match value {
            Value::String(bytes) => self.append(bytes),
            Value::Bulk(bulk) => self.append(bulk),
            Value::List(list) => list.visit(0..list.len(), |element| self.append(element)),
            Value::Set(set) => set.for_each(|member| self.include(member)),
            Value::SortedSet(sorted_set) => {
                for (member, score) in sorted_set.iter() {
                    self.include(&Self::of(&[member, &float::format_as_float(score)]).0);
                }
            }
            Value::Hash(hash) => {
                for field in hash.iter() {
                    let mut digest = Self::of(&[field.name, field.value]);
                    if field.deadline.is_some() {
                        digest.include(b"!!hexpire!!");
                    }
                    self.include(&digest.0);
                }
            }
            Value::Stream(stream) => {
                for entry in stream.log().range(Id::ZERO, Id::MAX) {
                    self.append(format!("{}.{}", entry.id.ms, entry.id.seq).as_bytes());
                    for (name, value) in entry.fields() {
                        self.append(name);
                        self.append(value);
                    }
                }
            }
            Value::Array(array) => {
                let is_dense = array.len() - array.count() as u64 <= MAX_DIGESTED_GAPS;
                let mut next = 0;
                for (index, value) in array.range(0..=u64::MAX) {
                    match is_dense {
                        true => (next..index).for_each(|_| self.append(b"(null)")),
                        false => self.append(&index.to_be_bytes()),
                    }
                    self.append(value);
                    next = index + 1;
                }
            }
            Value::Module(module) => {
                let mut content = None;
                module.0.digest(&mut |sequence| {
                    content.get_or_insert_with(Self::default).include(&Self::of(sequence).0);
                });
                content.inspect(|content| self.include(&content.0));
            }
        }
    }

    fn write(&self, reply: &mut Reply) {
        reply.simple(&hex::encode(&self.0));
    }
}

/// Of the content alone, whatever its encoding.
pub fn digest_of_value(value: &Value) -> [u8; 20] {
    let mut digest = Digest::default();
    digest.append_value(value);
    digest.0
}

/// A key's record, even if it has expired. Looking changes nothing.
pub fn stored<'a>(db: &'a Db<'_>, key: Key<'_>) -> Option<&'a Record> {
    db.table_of(key).records().find(key.hash, |record| record.key() == key.bytes)
}

pub fn of_values(
    _: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    reply.array(args.len() - 2);
    for name in args.from(2) {
        let mut digest = Digest::default();
        stored(db, Key::new(name)).inspect(|record| digest.append_record(record));
        digest.write(reply);
    }
    Ok(())
}

pub fn of_everything(
    _: &mut Client<'_>,
    db: &mut AllShards<'_>,
    _: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let mut all = Digest::default();
    for index in 0..db.config().databases {
        let db = db.other(index);
        let mut records = db.tables().flat_map(|table| table.records().iter()).peekable();
        if records.peek().is_some() {
            all.append(&(index as u32).to_be_bytes());
        }
        for record in records {
            let mut digest = Digest::of(&[record.key()]);
            digest.append_record(record);
            all.include(&digest.0);
        }
    }
    all.write(reply);
    Ok(())
}
