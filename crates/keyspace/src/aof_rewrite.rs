//! Writes a key as the commands that would make it, for an append-only file with no RDB preamble.

use super::Record;
use super::request::{write_command, write_count, write_word};
use minium_base::config::Config;
use minium_base::{UnixMs, float};
use minium_types::frozen::{Frozen, Part};
use minium_types::module::{Cursor, Progress, SLICE_BYTES};
use minium_types::rdb::payload;
use minium_types::value::Value;
use minium_types::value::array::Array;
use minium_types::value::hash::Field;
use minium_types::value::stream::{Delivery, Entry, Group, Id, Producers, Stream};
use std::collections::BTreeSet;

const ELEMENTS_PER_COMMAND: usize = 64;

/// How far the writing of one key has come. Unless it is frozen, it must not change until it is done.
pub struct AofRewrite {
    slices: usize,
    /// An index, an offset or a scan cursor.
    cursor: u64,
    module_cursor: Cursor,
    /// Entries that are gone from their stream, but pending or known to a producer. XCLAIM, XNACK
    /// and XIDMPRECORD need a stand-in for each.
    gone: Vec<Id>,
    /// What follows the elements of a stream or an array that is frozen.
    closing: Vec<u8>,
}

/// Gathers elements into commands that all start alike.
struct Batches<'a> {
    out: &'a mut Vec<u8>,
    opening: [&'a [u8]; 2],
    pending: Vec<u8>,
    words: usize,
}

impl<'a> Batches<'a> {
    fn new(out: &'a mut Vec<u8>, name: &'a [u8], key: &'a [u8]) -> Self {
        Self { out, opening: [name, key], pending: Vec::new(), words: 0 }
    }

    fn push(&mut self, element: &[&[u8]]) {
        element.iter().for_each(|word| write_word(&mut self.pending, word));
        self.words += element.len();
        if self.words >= ELEMENTS_PER_COMMAND * element.len() {
            self.flush();
        }
    }

    /// `deadlines` takes the commands that must follow the batch.
    fn push_field(&mut self, field: Field<'_>, deadlines: &mut Vec<u8>) {
        self.push(&[field.name, field.value]);
        if let Some(deadline) = field.deadline.map(text) {
            let words = [b"HPEXPIREAT", self.opening[1], &deadline, b"FIELDS", b"1", field.name];
            write_command(deadlines, &words, &[]);
        }
    }

    fn push_indexed(&mut self, index: u64, value: &[u8]) {
        self.push(&[itoa::Buffer::new().format(index).as_bytes(), value]);
    }

    fn flush(&mut self) {
        if self.words > 0 {
            write_count(self.out, b'*', 2 + std::mem::take(&mut self.words));
            self.opening.iter().for_each(|word| write_word(self.out, word));
            self.out.append(&mut self.pending);
        }
    }
}

impl Drop for Batches<'_> {
    fn drop(&mut self) {
        self.flush();
    }
}

fn text(value: impl ToString) -> Vec<u8> {
    value.to_string().into_bytes()
}

pub fn write_deadline(out: &mut Vec<u8>, key: &[u8], deadline: Option<UnixMs>) {
    if let Some(deadline) = deadline {
        write_command(out, &[b"PEXPIREAT", key, &text(deadline)], &[]);
    }
}

pub fn id_text(id: Id) -> Vec<u8> {
    format!("{}-{}", id.ms, id.seq).into_bytes()
}

impl AofRewrite {
    pub fn of(record: &Record) -> Self {
        let gone = record.collection().map_or(Vec::new(), named_but_gone);
        let slices = record.footprint().div_ceil(SLICE_BYTES);
        Self { slices, cursor: 0, closing: Vec::new(), module_cursor: Cursor::default(), gone }
    }

    /// Writes all of a key.
    pub fn write_whole(out: &mut Vec<u8>, record: &Record, config: &Config) {
        let (mut rewrite, string) = (Self::of(record), record.string().unwrap_or_default());
        while !rewrite.write_value(out, record.key(), record.value(), string, config) {}
        write_deadline(out, record.key(), record.deadline());
    }

    /// Lets the value change from here on, if it can be frozen. It is then written by `write_frozen`.
    pub fn freeze(&mut self, key: &[u8], value: &mut Value) -> Option<Frozen> {
        match value {
            Value::Stream(stream) => self.closing = self.stream_closing(key, stream),
            Value::Array(array) => write_cursor(&mut self.closing, key, array),
            _ => {}
        }
        Frozen::of(value)
    }

    /// Like `write_value`.
    pub fn write_frozen(
        &mut self,
        out: &mut Vec<u8>,
        key: &[u8],
        frozen: &mut Frozen,
        value: &Value,
    ) -> bool {
        let name: &[u8] = match value {
            Value::List(_) => b"RPUSH",
            Value::Set(_) => b"SADD",
            Value::SortedSet(_) => b"ZADD",
            Value::Array(_) => b"ARMSET",
            _ => b"HSET",
        };
        let (mut batches, mut others) = (Batches::new(out, name, key), Vec::new());
        let is_done = frozen.read(value, |part| match part {
            Part::Bytes(bytes) => {
                let name: &[u8] = if self.cursor == 0 { b"SET" } else { b"APPEND" };
                write_command(&mut others, &[name, key, bytes], &[]);
                self.cursor += 1;
            }
            Part::Element(element) => batches.push(&[element]),
            Part::Scored(member, score) => batches.push(&[&float::format(score), member]),
            Part::Field(field) => batches.push_field(field, &mut others),
            Part::Indexed(index, value) => batches.push_indexed(index, value),
            Part::Node(node) => {
                node.entries_from(Id::ZERO).for_each(|it| self.write_entry(&mut others, key, it))
            }
        });
        drop(batches);
        out.append(&mut others);
        if is_done && matches!(value, Value::Stream(_) | Value::Array(_)) {
            self.write_stand_ins(out, key, None);
            out.append(&mut self.closing);
        }
        is_done
    }

    /// Writes whole commands for a collection, or else for `string`, and says whether they were the last.
    pub fn write_value(
        &mut self,
        out: &mut Vec<u8>,
        key: &[u8],
        value: Option<&Value>,
        string: &[u8],
        config: &Config,
    ) -> bool {
        let (done, slices) = (self.cursor as usize, self.slices);
        let share = |len: usize| if slices == 1 { usize::MAX } else { len.div_ceil(slices) };
        let mut next_of = |len: usize| {
            let end = done + share(len).min(len - done);
            self.cursor = if end == len { 0 } else { end as u64 };
            done..end
        };
        match value {
            None | Some(Value::String(_) | Value::Bulk(_)) => {
                write_command(out, &[b"SET", key, string], &[]);
            }
            Some(Value::List(list)) => {
                let mut batches = Batches::new(out, b"RPUSH", key);
                list.visit(next_of(list.len()), |element| batches.push(&[element]));
            }
            Some(Value::SortedSet(set)) => {
                let mut batches = Batches::new(out, b"ZADD", key);
                for (member, score) in set.range(next_of(set.len())) {
                    batches.push(&[&float::format(score), member]);
                }
            }
            Some(Value::Set(set)) => {
                let mut batches = Batches::new(out, b"SADD", key);
                self.cursor = set.scan(self.cursor, share(set.len()), |one| batches.push(&[one]));
            }
            Some(Value::Hash(hash)) => {
                let (mut batches, mut deadlines) = (Batches::new(out, b"HSET", key), Vec::new());
                let push = |field| batches.push_field(field, &mut deadlines);
                self.cursor = hash.scan(self.cursor, share(hash.len()), push);
                drop(batches);
                out.append(&mut deadlines);
            }
            Some(Value::Stream(stream)) => {
                stream.log().range(Id::ZERO, Id::MAX).for_each(|it| self.write_entry(out, key, it));
                self.write_stand_ins(out, key, None);
                out.append(&mut self.stream_closing(key, stream));
                return true;
            }
            Some(Value::Array(array)) => {
                let mut batches = Batches::new(out, b"ARMSET", key);
                array.range(0..=u64::MAX).for_each(|(at, value)| batches.push_indexed(at, value));
                drop(batches);
                write_cursor(out, key, array);
            }
            value @ Some(Value::Module(module)) => {
                let mut write = |words: &[&[u8]]| write_command(out, words, &[]);
                if let Some(progress) = module.0.rewrite(key, &mut write, &mut self.module_cursor) {
                    return progress == Progress::Done;
                }
                let payload = payload::of_value(value, &[], config);
                write_command(out, &[b"RESTORE", key, b"0", &payload], &[]);
            }
        }
        self.cursor == 0
    }

    fn write_entry(&mut self, out: &mut Vec<u8>, key: &[u8], entry: Entry<'_>) {
        self.write_stand_ins(out, key, Some(entry.id));
        let words = Vec::from_iter(entry.fields().flat_map(|(name, value)| [name, value]));
        write_command(out, &[b"XADD", key, &id_text(entry.id)], &words);
    }

    /// Those below `bound`, or all that are left.
    fn write_stand_ins(&mut self, out: &mut Vec<u8>, key: &[u8], bound: Option<Id>) {
        let is_due = |id: &&Id| bound.is_none_or(|bound| **id < bound);
        for &id in self.gone[self.cursor as usize..].iter().take_while(is_due) {
            write_command(out, &[b"XADD", key, &id_text(id), b"", b""], &[]);
            self.cursor += 1;
        }
    }

    /// The commands that follow a stream's entries.
    fn stream_closing(&self, key: &[u8], stream: &Stream) -> Vec<u8> {
        let (log, mut closing) = (stream.log(), Vec::new());
        let out = &mut closing;
        if log.is_empty() {
            // Only a group can make an empty stream without giving it a last ID.
            write_command(out, &[b"XGROUP", b"CREATE", key, b"-", b"0", b"MKSTREAM"], &[]);
            write_command(out, &[b"XGROUP", b"DESTROY", key, b"-"], &[]);
        }
        let (last, deleted) = (id_text(log.last_id), id_text(log.max_deleted_id));
        let added = log.entries_added.clamp(log.len() as u64, i64::MAX as u64);
        if stream.groups().len() > 0 {
            // A group cannot be said to have read more than was ever added.
            let added = text(added.max((log.len() + self.gone.len()) as u64));
            write_command(out, &[b"XSETID", key, &last, b"ENTRIESADDED", &added], &[]);
        }
        if let Some(producers) = stream.producers().filter(|it| it.is_worth_storing()) {
            write_producers(out, key, producers);
        }
        for (name, group) in stream.groups() {
            let mut write = |words: &[&[u8]]| write_command(out, words, &[]);
            write_progress(b"CREATE", key, name, group, &mut write);
            for consumer in group.consumers() {
                write(&[b"XGROUP", b"CREATECONSUMER", key, name, consumer.name()]);
            }
            let owned = group.pending().iter().filter(|(_, it)| it.consumer.is_some());
            for pending in owned.map(|(&id, it)| (id, it)).chain(group.released()) {
                write_claim(key, name, group, pending, &mut write);
            }
        }
        // Trimming, unlike XDEL, leaves no trace in the greatest deleted ID.
        let first = log.first().map_or(Id::MAX, |entry| entry.id);
        for &id in self.gone.iter().filter(|&&id| id > first) {
            write_command(out, &[b"XDEL", key, &id_text(id)], &[]);
        }
        if !self.gone.is_empty() {
            write_command(out, &[b"XTRIM", key, b"MAXLEN", &text(log.len())], &[]);
        }
        let added = text(added);
        let counters: [&[u8]; _] = [b"ENTRIESADDED", &added, b"MAXDELETEDID", &deleted];
        write_command(out, &[b"XSETID", key, &last], &counters);
        closing
    }
}

fn write_cursor(out: &mut Vec<u8>, key: &[u8], array: &Array) {
    if array.cursor() > 0 {
        write_command(out, &[b"ARSEEK", key, &text(array.cursor())], &[]);
    }
}

/// In order of ID.
fn named_but_gone(stream: &Stream) -> Vec<Id> {
    let log = stream.log();
    let pending = stream.groups().flat_map(|(_, group)| group.pending().keys().copied());
    let producers = stream.producers().into_iter().flat_map(Producers::iter);
    let known = producers.flat_map(|(_, records)| records.map(|(_, id)| id));
    let gone = pending
        .chain(known)
        .filter(|&id| id > Id::ZERO && id <= log.last_id && log.get(id).is_none());
    BTreeSet::from_iter(gone).into_iter().collect()
}

fn write_producers(out: &mut Vec<u8>, key: &[u8], producers: &Producers) {
    let (seconds, records) =
        (text(producers.retention().seconds), text(producers.retention().records));
    write_command(
        out,
        &[b"XCFGSET", key, b"IDMP-DURATION", &seconds, b"IDMP-MAXSIZE", &records],
        &[],
    );
    for (name, records) in producers.iter() {
        for (message, id) in records {
            write_command(out, &[b"XIDMPRECORD", key, name, message, &id_text(id)], &[]);
        }
    }
}

/// The XGROUP `subcommand` that puts a group where it is.
pub fn write_progress(
    subcommand: &[u8],
    key: &[u8],
    name: &[u8],
    group: &Group,
    write: &mut impl FnMut(&[&[u8]]),
) {
    let read = text(group.progress.entries_read.and_then(|n| n.try_into().ok()).unwrap_or(-1i64));
    write(&[
        b"XGROUP",
        subcommand,
        key,
        name,
        &id_text(group.progress.last_id),
        b"ENTRIESREAD",
        &read,
    ]);
}

/// The XCLAIM or XNACK that makes one delivery what it is.
pub fn write_claim(
    key: &[u8],
    name: &[u8],
    group: &Group,
    (id, delivery): (Id, &Delivery),
    write: &mut impl FnMut(&[&[u8]]),
) {
    let (owner, id) = (group.owner_of(delivery), id_text(id));
    let (time, count) = (text(delivery.time), text(delivery.count as i64));
    if delivery.consumer.is_none() {
        let release: [&[u8]; _] =
            [b"XNACK", key, name, b"FAIL", b"IDS", b"1", &id, b"RETRYCOUNT", &count, b"FORCE"];
        return write(&release);
    }
    write(&[
        b"XCLAIM",
        key,
        name,
        owner,
        b"0",
        &id,
        b"TIME",
        &time,
        b"RETRYCOUNT",
        &count,
        b"FORCE",
        b"JUSTID",
    ]);
}
