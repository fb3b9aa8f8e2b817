//! Writes a key as the commands that would make it, for an append-only file with no RDB preamble.

use super::Record;
use super::request::{write_command, write_count, write_word};
use minium_base::config::Config;
use minium_base::float;
use minium_types::module::{Cursor, Progress, SLICE_BYTES};
use minium_types::rdb::payload;
use minium_types::value::Value;
use minium_types::value::stream::{Delivery, Group, Id, Stream};
use std::collections::BTreeSet;

const ELEMENTS_PER_COMMAND: usize = 64;

/// How far the writing of one key has come. The key must not change until it is done.
pub struct AofRewrite {
    slices: usize,
    /// An index, an offset or a scan cursor.
    cursor: u64,
    next_entry: Id,
    module_cursor: Cursor,
    /// Pending entries that are gone from their stream. XCLAIM needs a stand-in for each.
    gone: Vec<Id>,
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

pub fn id_text(id: Id) -> Vec<u8> {
    format!("{}-{}", id.ms, id.seq).into_bytes()
}

impl AofRewrite {
    pub fn of(record: &Record) -> Self {
        let gone = record.collection().map_or(Vec::new(), pending_but_gone);
        let slices = record.footprint().div_ceil(SLICE_BYTES);
        Self { slices, cursor: 0, next_entry: Id::ZERO, module_cursor: Cursor::default(), gone }
    }

    /// Writes whole commands, and says whether they were the last.
    pub fn write_next(&mut self, out: &mut Vec<u8>, record: &Record, config: &Config) -> bool {
        let is_done = self.write_value(out, record, config);
        if let Some(deadline) = record.deadline().filter(|_| is_done) {
            write_command(out, &[b"PEXPIREAT", record.key(), &text(deadline)], &[]);
        }
        is_done
    }

    fn write_value(&mut self, out: &mut Vec<u8>, record: &Record, config: &Config) -> bool {
        let (key, done, slices) = (record.key(), self.cursor as usize, self.slices);
        let share = |len: usize| if slices == 1 { usize::MAX } else { len.div_ceil(slices) };
        let mut next_of = |len: usize| {
            let end = done + share(len).min(len - done);
            self.cursor = if end == len { 0 } else { end as u64 };
            done..end
        };
        match record.value() {
            None | Some(Value::String(_) | Value::Bulk(_)) => {
                let string = record.string().unwrap_or_default();
                let name: &[u8] = if done == 0 { b"SET" } else { b"APPEND" };
                write_command(out, &[name, key, &string[next_of(string.len())]], &[]);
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
                self.cursor = hash.scan(self.cursor, share(hash.len()), |field| {
                    batches.push(&[field.name, field.value]);
                    if let Some(deadline) = field.deadline.map(text) {
                        let words = [b"HPEXPIREAT", key, &deadline, b"FIELDS", b"1", field.name];
                        write_command(&mut deadlines, &words, &[]);
                    }
                });
                drop(batches);
                out.append(&mut deadlines);
            }
            Some(Value::Stream(stream)) => {
                return self.write_entries(out, key, stream, share(stream.log().len()));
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

    fn write_entries(
        &mut self,
        out: &mut Vec<u8>,
        key: &[u8],
        stream: &Stream,
        count: usize,
    ) -> bool {
        let log = stream.log();
        let mut entries = log.range(self.next_entry, Id::MAX);
        let mut stand_in_before = |out: &mut Vec<u8>, bound: Option<Id>| {
            let is_due = |id: &&Id| bound.is_none_or(|bound| **id < bound);
            for &id in self.gone[self.cursor as usize..].iter().take_while(is_due) {
                write_command(out, &[b"XADD", key, &id_text(id), b"", b""], &[]);
                self.cursor += 1;
            }
        };
        for entry in entries.by_ref().take(count) {
            stand_in_before(out, Some(entry.id));
            let words = Vec::from_iter(entry.fields().flat_map(|(name, value)| [name, value]));
            write_command(out, &[b"XADD", key, &id_text(entry.id)], &words);
        }
        if let Some(next) = entries.next() {
            self.next_entry = next.id;
            return false;
        }
        stand_in_before(out, None);
        if log.is_empty() {
            // Only a group can make an empty stream without giving it a last ID.
            write_command(out, &[b"XGROUP", b"CREATE", key, b"-", b"0", b"MKSTREAM"], &[]);
            write_command(out, &[b"XGROUP", b"DESTROY", key, b"-"], &[]);
        }
        for (name, group) in stream.groups() {
            let mut write = |words: &[&[u8]]| write_command(out, words, &[]);
            write_progress(b"CREATE", key, name, group, &mut write);
            for consumer in group.consumers() {
                write(&[b"XGROUP", b"CREATECONSUMER", key, name, consumer.name()]);
            }
            for (&id, delivery) in group.pending().iter() {
                write_claim(key, name, group, (id, delivery), &mut write);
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
        let (last, deleted) = (id_text(log.last_id), id_text(log.max_deleted_id));
        let added = text(log.entries_added.clamp(log.len() as u64, i64::MAX as u64));
        let counters: [&[u8]; _] = [b"ENTRIESADDED", &added, b"MAXDELETEDID", &deleted];
        write_command(out, &[b"XSETID", key, &last], &counters);
        true
    }
}

/// In order of ID.
fn pending_but_gone(stream: &Stream) -> Vec<Id> {
    let log = stream.log();
    let pending = stream.groups().flat_map(|(_, group)| group.pending().keys().copied());
    let gone = pending.filter(|&id| id > Id::ZERO && id <= log.last_id && log.get(id).is_none());
    BTreeSet::from_iter(gone).into_iter().collect()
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

/// The XCLAIM that makes one delivery what it is.
pub fn write_claim(
    key: &[u8],
    name: &[u8],
    group: &Group,
    (id, delivery): (Id, &Delivery),
    write: &mut impl FnMut(&[&[u8]]),
) {
    let (owner, id) = (group[delivery.consumer].name(), id_text(id));
    let (time, count) = (text(delivery.time), text(delivery.count as i64));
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
