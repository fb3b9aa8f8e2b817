//! The writing of one large value into a snapshot or a slot migration, a slice at a time.
//!
//! The value is frozen, so commands may go on changing it. The save has its own copy of the key and
//! the deadline, and goes wherever the value goes: to another key, another shard, or out of the keyspace.

use crate::Record;
use crate::aof_rewrite::{AofRewrite, write_deadline};
use crate::request::write_command_head;
use crate::snapshot_queue::{Piece, SnapshotQueue};
use crate::state::reclaim::Reclaimer;
use minium_base::UnixMs;
use minium_base::config::Config;
use minium_base::memory::Account;
use minium_types::frozen::Frozen;
use minium_types::rdb::payload::FrozenPayload;
use minium_types::rdb::{FrozenSlices, Slices};
use minium_types::value::Value;
use std::ops::Range;
use std::sync::Arc;

/// A string is copied so quickly that only a longer one is worth freezing.
const MAX_SMALL_STRING: usize = 128 << 10;

/// Whether a value is for a `ValueSave`, as a collection of over `max_bytes` is.
#[inline]
pub(crate) fn is_large(value: &Value, max_bytes: usize) -> bool {
    match value {
        // Expiry changes a hash in place, and a listpack cannot be frozen.
        Value::Hash(hash) if hash.is_packed() => false,
        Value::Module(module) if module.0.is_opaque() => false,
        Value::String(_) | Value::Bulk(_) => value.heap_bytes() > MAX_SMALL_STRING,
        _ => value.heap_bytes() > max_bytes,
    }
}

pub struct ValueSave {
    queue: Arc<SnapshotQueue>,
    config: Arc<Config>,
    /// The database's number at the snapshot's instant.
    db: usize,
    form: Form,
    is_done: bool,
}

enum Form {
    Stored {
        name: u64,
        head: Vec<u8>,
        body: Body,
    },
    Commands {
        key: Box<[u8]>,
        deadline: Option<UnixMs>,
        rewrite: AofRewrite,
        frozen: Option<Frozen>,
    },
    /// One RESTORE, whose payload has `len` bytes so far.
    Restore {
        name: u64,
        key: Box<[u8]>,
        deadline: Option<UnixMs>,
        payload: Box<FrozenPayload>,
        len: usize,
    },
}

enum Body {
    Frozen(FrozenSlices),
    /// Of a value that cannot be frozen.
    Unchanged(Slices),
}

impl ValueSave {
    /// `head` is all of the record's stored form but the value.
    pub(crate) fn begin(
        record: &mut Record,
        db: usize,
        head: Vec<u8>,
        (queue, config): (&Arc<SnapshotQueue>, &Arc<Config>),
    ) -> Box<Self> {
        let value = record.value_mut().filter(|_| queue.takes_commands);
        let form = if let Some(payload) = value.and_then(|it| FrozenPayload::of(it, config)) {
            let (key, deadline) = (Box::from(record.key()), record.deadline());
            let (name, payload) = (queue.name_large_value(), Box::new(payload));
            Form::Restore { name, key, deadline, payload, len: 0 }
        } else if queue.takes_commands {
            let (key, deadline) = (Box::from(record.key()), record.deadline());
            let mut rewrite = AofRewrite::of(record);
            let frozen = record.value_mut().and_then(|value| rewrite.freeze(&key, value));
            Form::Commands { key, deadline, rewrite, frozen }
        } else {
            let value = record.value_mut().expect("only a `Value` is large");
            let frozen = FrozenSlices::of(value, &mut queue.output(config));
            let body = frozen.map_or_else(|| Body::Unchanged(Slices::of(value)), Body::Frozen);
            Form::Stored { name: queue.name_large_value(), head, body }
        };
        queue.begin_work();
        let (queue, config) = (Arc::clone(queue), Arc::clone(config));
        Box::new(Self { queue, config, db, form, is_done: false })
    }

    pub(crate) fn is_for(&self, queue: &Arc<SnapshotQueue>) -> bool {
        Arc::ptr_eq(&self.queue, queue)
    }

    /// If not, the save must be finished before the value changes.
    pub(crate) fn is_frozen(&self) -> bool {
        match &self.form {
            Form::Stored { body, .. } => matches!(body, Body::Frozen(_)),
            Form::Commands { frozen, .. } => frozen.is_some(),
            Form::Restore { .. } => true,
        }
    }

    /// Call it before the bytes at `changed` change in a string.
    pub(crate) fn before_edit(&mut self, string: &[u8], changed: Range<usize>) {
        let _account = Account::Snapshot.enter();
        match &mut self.form {
            Form::Stored { body: Body::Frozen(slices), .. } => slices.before_edit(string, changed),
            Form::Commands { frozen: Some(frozen), .. } => frozen.before_edit(string, changed),
            _ => {}
        }
    }

    /// Writes one slice, and returns itself unless that was the last.
    pub(crate) fn advance(
        mut self: Box<Self>,
        value: &mut Value,
        reclaimer: &Reclaimer,
    ) -> Option<Box<Self>> {
        let _account = Account::Snapshot.enter();
        if !self.queue.is_cancelled() && !self.write_slice(value, reclaimer) {
            return Some(self);
        }
        value.thaw();
        self.is_done = true;
        self.queue.end_work();
        if self.queue.is_cancelled() || self.queue.takes_commands {
            reclaimer.free_uncounted(self);
        }
        None
    }

    pub(crate) fn finish(mut self: Box<Self>, value: &mut Value, reclaimer: &Reclaimer) {
        while let Some(unfinished) = self.advance(value, reclaimer) {
            self = unfinished;
        }
    }

    /// Says whether that was the last.
    fn write_slice(&mut self, value: &Value, reclaimer: &Reclaimer) -> bool {
        let Self { queue, config, db, form, .. } = self;
        let mut out = queue.output(config);
        match form {
            Form::Commands { key, deadline, rewrite, frozen } => {
                let is_done = match frozen {
                    Some(frozen) => rewrite.write_frozen(&mut out.bytes, key, frozen, value),
                    None => rewrite.write_value(&mut out.bytes, key, Some(value), &[], config),
                };
                write_deadline(&mut out.bytes, key, deadline.filter(|_| is_done));
                queue.send(Piece::Keys { db: *db, bytes: out.bytes });
                is_done
            }
            Form::Restore { name, key, deadline, payload, len } => {
                let (mut bytes, is_done) =
                    payload.next_slice(value, |it| reclaimer.free_uncounted(it));
                *len += bytes.len();
                if is_done {
                    bytes.extend(b"\r\n");
                    write_deadline(&mut bytes, key, *deadline);
                }
                queue.send(Piece::Slice { value: *name, bytes });
                if is_done {
                    write_command_head(&mut out.bytes, &[b"RESTORE", key, b"0"], *len);
                    queue.send(Piece::Large { value: *name, db: *db, head: out.bytes });
                }
                is_done
            }
            Form::Stored { name, head, body } => {
                let is_done = match body {
                    Body::Frozen(slices) => {
                        slices.write_next(&mut out, value, |spent| reclaimer.free_uncounted(spent))
                    }
                    Body::Unchanged(slices) => slices.write_next(&mut out, value),
                };
                let bytes = std::mem::take(&mut out.bytes);
                queue.send(Piece::Slice { value: *name, bytes });
                if is_done {
                    out.bytes = std::mem::take(head);
                    if let Body::Frozen(slices) = body {
                        slices.write_head(&mut out);
                    }
                    queue.send(Piece::Large { value: *name, db: *db, head: out.bytes });
                }
                is_done
            }
        }
    }
}

/// A snapshot must not be kept without one of its values.
impl Drop for ValueSave {
    fn drop(&mut self) {
        if !self.is_done {
            self.queue.cancel();
            self.queue.end_work();
        }
    }
}
