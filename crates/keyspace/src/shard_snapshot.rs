//! One shard's part in a snapshot: writes every key as it was at one instant, while commands go on.
//!
//! A cursor walks each table in order of hash position, a slice at a time. Behind it, keys are
//! written and may change freely. Ahead of it, a key that is about to change is written first, and
//! then flagged so that the walk passes over it. So is a key that is new.
//!
//! A large value is not written on the spot, but frozen and left to a `ValueSave`. RENAME can take one
//! of those to any shard, so a shard that has nothing left to write lingers until none has.
//!
//! Invariant: only records ahead of a cursor are flagged, so a finished walk leaves no trace.

use super::aof_rewrite::AofRewrite;
use super::flushed::FlushedTable;
use super::snapshot_queue::{Piece, SnapshotQueue};
use super::state::reclaim::Reclaimer;
use super::table::rehash;
use super::table::saving::Saving;
use super::value_save::{ValueSave, is_large};
use super::{Key, Record, Table};
use minium_base::UnixMs;
use minium_base::config::Config;
use minium_base::memory::Account;
use minium_types::encoding::segmented::position;
use minium_types::rdb::{self, Output, file};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// How much memory one slice of the walk reads: one or two tenths of a millisecond's work.
const SLICE_BYTES: usize = 128 << 10;
/// A collection that is larger than this is frozen, not written, when a command is about to change it.
/// One batch may change hundreds.
const MAX_WRITTEN_EARLY: usize = 16 << 10;
/// In milliseconds.
const LINGER_INTERVAL: i64 = 5;
/// How much all shards together gather before they send it, and the least for each.
const GATHERED_BYTES: usize = 256 << 10;
const MIN_PIECE_BYTES: usize = 4 << 10;
/// How many records ahead of the one being written are prefetched.
const PREFETCH_DISTANCE: usize = 16;

pub struct ShardSnapshot {
    /// The unfinished tables, by the number that each has now.
    live: BTreeMap<usize, Walk>,
    /// Those that were flushed before they were finished.
    flushed: Vec<(FlushedTable, Option<Walk>)>,
    /// It counts among the queue's unfinished work.
    is_walking: bool,
    /// The key that was last opened for writing. Whatever record it has by now needs its flag.
    opened: Option<(usize, u64)>,
    opened_name: Vec<u8>,
    writer: Writer,
    /// When the walk should next take a step.
    pub(crate) due: UnixMs,
}

struct Walk {
    /// The table's number at the snapshot's instant.
    db: usize,
    cursor: u32,
}

struct Writer {
    reclaimer: Arc<Reclaimer>,
    queue: Arc<SnapshotQueue>,
    config: Arc<Config>,
    instant: UnixMs,
    /// Whole keys of `out_db` that have yet to be sent.
    out: Output,
    piece_bytes: usize,
    out_db: usize,
    out_keys: u64,
    version: u16,
}

impl ShardSnapshot {
    pub(crate) fn new(
        tables: &[Table],
        queue: Arc<SnapshotQueue>,
        config: Arc<Config>,
        now: UnixMs,
    ) -> Self {
        let in_use = (0..tables.len()).filter(|&db| !tables[db].is_empty());
        let live = in_use.map(|db| (db, Walk { db, cursor: 0 })).collect();
        let (out, version) = (queue.output(&config), rdb::VERSION);
        queue.begin_work();
        let piece_bytes = (GATHERED_BYTES / config.shards).max(MIN_PIECE_BYTES);
        let writer = Writer {
            reclaimer: Arc::clone(&tables[0].keyspace.reclaimer),
            queue,
            config,
            instant: now,
            out,
            piece_bytes,
            out_db: 0,
            out_keys: 0,
            version,
        };
        Self {
            live,
            flushed: Vec::new(),
            is_walking: true,
            opened: None,
            opened_name: Vec::new(),
            writer,
            due: 0,
        }
    }

    /// Call it before `key` is changed, made or removed.
    #[cold]
    #[inline(never)]
    pub(crate) fn before_write(&mut self, tables: &mut [Table], db: usize, key: Key<'_>) {
        self.flag_opened(tables);
        if let Some(walk) = self.live.get_mut(&db).filter(|walk| walk.is_before(key.hash)) {
            let table = &mut tables[db];
            if let Some(place) = table.locate(key) {
                walk.write_early(table.records.at_mut(place), &mut table.saving, &mut self.writer);
            }
            self.opened = Some((db, key.hash));
            key.bytes.clone_into(&mut self.opened_name);
        }
    }

    /// Call it before expiry changes or removes `record` in place, and after `flag_opened`.
    pub(crate) fn before_expiry(&mut self, db: usize, record: &mut Record, saving: &mut Saving) {
        if let Some(walk) = self.live.get_mut(&db).filter(|walk| walk.is_before(rehash(record))) {
            walk.write_early(record, saving, &mut self.writer);
        }
    }

    pub(crate) fn flag_opened(&mut self, tables: &[Table]) {
        if let Some((db, hash)) = self.opened.take()
            && let Some(record) = tables[db].find(Key { bytes: &self.opened_name, hash })
        {
            record.set_saved(true);
        }
    }

    /// Call it before two tables change places.
    pub(crate) fn before_swap(&mut self, tables: &[Table], first: usize, second: usize) {
        self.flag_opened(tables);
        let walks = [(second, self.live.remove(&first)), (first, self.live.remove(&second))];
        self.live.extend(walks.into_iter().filter_map(|(db, walk)| Some((db, walk?))));
    }

    /// Call it before a table is emptied. If the snapshot still needs the table, it takes it away.
    pub(crate) fn before_flush(&mut self, tables: &mut [Table], db: usize) {
        self.flag_opened(tables);
        let walk = self.live.remove(&db);
        if walk.is_some() || tables[db].saving.is_on() {
            self.flushed.push((FlushedTable::new(tables[db].take_all()), walk));
        }
    }

    /// Writes one slice, unless it must wait a moment for the disk. Says whether the shard's part is over.
    pub(crate) fn step(&mut self, tables: &mut [Table], now: UnixMs) -> bool {
        let is_measured = self.flushed.iter().all(|(flushed, _)| flushed.is_measured());
        if is_measured && self.writer.queue.is_backed_up() {
            self.due = now + 1;
        } else if self.advance(tables) {
            self.due = 0;
        } else if self.writer.queue.has_unfinished_work() {
            self.due = now + LINGER_INTERVAL;
        } else {
            self.finish(tables);
            return true;
        }
        false
    }

    /// Writes all that is left. Unless other shards have finished too, every shard must be held.
    pub(crate) fn finish(&mut self, tables: &mut [Table]) {
        while self.advance(tables) {}
        self.writer.queue.send(Piece::Done { version: self.writer.version });
    }

    /// Writes one slice, and says whether there was one.
    fn advance(&mut self, tables: &mut [Table]) -> bool {
        self.flag_opened(tables);
        let (writer, _account) = (&mut self.writer, Account::Snapshot.enter());
        let is_cancelled = writer.queue.is_cancelled();
        let unmeasured = self.flushed.iter_mut().find(|(it, _)| !it.is_measured());
        if let Some((flushed, _)) = unmeasured.filter(|_| !is_cancelled) {
            flushed.measure_slice();
        } else if let Some(table) = tables.iter_mut().find(|table| table.saving.is_on()) {
            table.advance_saving(|_| true);
        } else if let Some((flushed, walk)) = self.flushed.last_mut() {
            if flushed.table.saving.is_on() {
                flushed.table.advance_saving(|_| true);
            } else if let Some(unfinished) = walk.as_mut().filter(|_| !is_cancelled) {
                if unfinished.advance(&mut flushed.table, writer) {
                    *walk = None;
                }
            } else {
                self.flushed.pop();
            }
        } else if let Some(mut first) = self.live.first_entry() {
            let table = &mut tables[*first.key()];
            if first.get_mut().advance(table, writer) {
                first.remove();
            }
        } else {
            if std::mem::take(&mut self.is_walking) {
                writer.send_keys();
                writer.queue.end_work();
            }
            return false;
        }
        true
    }
}

impl Walk {
    fn is_before(&self, hash: u64) -> bool {
        self.cursor <= position(hash)
    }

    /// Deals with a record ahead of the cursor.
    fn write_early(&self, record: &mut Record, saving: &mut Saving, writer: &mut Writer) {
        if record.is_saved() {
            return;
        }
        let _account = Account::Snapshot.enter();
        if !writer.write(self.db, record, MAX_WRITTEN_EARLY) {
            writer.begin_large(self.db, record, saving);
        }
        record.set_saved(true);
    }

    /// Writes one slice, and says whether the table is finished.
    fn advance(&mut self, table: &mut Table, writer: &mut Writer) -> bool {
        let (records, next) = table.records.rest_of_segment(self.cursor, rehash);
        records.iter().take(PREFETCH_DISTANCE).for_each(|record| record.prefetch());
        let mut spent = 0;
        for (index, record) in records.iter().enumerate() {
            records.get(index + PREFETCH_DISTANCE).inspect(|ahead| ahead.prefetch());
            if record.is_saved() {
                continue;
            }
            let is_spent = spent >= SLICE_BYTES.min(4 * writer.piece_bytes);
            if !is_spent && writer.write(self.db, record, SLICE_BYTES) {
                spent += record.footprint();
                continue;
            }
            // The cursor moves by whole segments, so the flags keep the place within this one.
            records[..index].iter().for_each(|done| done.set_saved(true));
            if let Some(place) = table.locate(Key::new(record.key())).filter(|_| !is_spent) {
                self.write_early(table.records.at_mut(place), &mut table.saving, writer);
            }
            return false;
        }
        records.iter().for_each(|record| record.set_saved(false));
        self.cursor = next;
        next == 0
    }
}

impl Writer {
    /// Writes a record, unless its value has over `max_bytes`. Says whether it is dealt with.
    #[inline]
    fn write(&mut self, db: usize, record: &Record, max_bytes: usize) -> bool {
        if self.queue.is_cancelled()
            || record.has_expired(self.instant) && !self.queue.keeps_expired
        {
            return true;
        }
        if record.value().is_some_and(|value| is_large(value, max_bytes)) {
            return false;
        }
        self.select(db);
        if self.queue.takes_commands {
            AofRewrite::write_whole(&mut self.out.bytes, record, &self.config);
        } else {
            let head = self.head(record);
            file::write_head(&mut self.out, &head);
            rdb::encode(&mut self.out, record.value(), record.string().unwrap_or_default());
        }
        true
    }

    /// Leaves a record's value for its table to write, a slice at a time.
    fn begin_large(&mut self, db: usize, record: &mut Record, saving: &mut Saving) {
        let mut head = self.queue.output(&self.config);
        file::write_head(&mut head, &self.head(record));
        saving.finish_for(record, &self.reclaimer);
        let save = ValueSave::begin(record, db, head.bytes, (&self.queue, &self.config));
        saving.add(record.key(), save);
    }

    #[inline]
    fn select(&mut self, db: usize) {
        if db != self.out_db || self.out.bytes.len() >= self.piece_bytes {
            self.send_keys();
            self.out_db = db;
        }
    }

    #[inline]
    fn head<'a>(&mut self, record: &'a Record) -> file::Head<&'a [u8]> {
        let head = record.stored_head(self.instant, &self.config);
        self.version = self.version.max(rdb::version_for(head.tag));
        self.out_keys += 1;
        head
    }

    fn send_keys(&mut self) {
        self.queue.keys_written.fetch_add(std::mem::take(&mut self.out_keys), Relaxed);
        if !self.out.bytes.is_empty() {
            // A buffer that one long string has stretched is not kept.
            let bytes = if self.out.bytes.len() > 2 * self.piece_bytes {
                std::mem::take(&mut self.out.bytes)
            } else {
                self.out.bytes.clone()
            };
            self.out.bytes.clear();
            self.queue.send(Piece::Keys { db: self.out_db, bytes });
        }
    }
}
