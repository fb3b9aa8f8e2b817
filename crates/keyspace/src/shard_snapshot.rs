//! One shard's part in a snapshot: writes every key as it was at one instant, while commands go on.
//!
//! A cursor walks each table in order of hash position, a slice at a time. Behind it, keys are
//! written and may change freely. Ahead of it, a key that is about to change is written first, and
//! then flagged so that the walk passes over it. So is a key that is new.
//!
//! Invariant: only records ahead of a cursor are flagged, so a finished walk leaves no trace.

use super::aof_rewrite::AofRewrite;
use super::flushed::FlushedTable;
use super::snapshot_queue::{Piece, SnapshotQueue};
use super::table::rehash;
use super::{Key, Record, Table};
use minium_base::UnixMs;
use minium_base::config::Config;
use minium_base::memory::Account;
use minium_types::encoding::segmented::position;
use minium_types::rdb::{self, Output, Slices, file};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// How much memory one slice of the walk reads: one or two tenths of a millisecond's work.
const SLICE_BYTES: usize = 128 << 10;
/// How much all shards together gather before they send it, and the least for each.
const GATHERED_BYTES: usize = 256 << 10;
const MIN_PIECE_BYTES: usize = 4 << 10;
/// How many records ahead of the one being written are prefetched.
const PREFETCH_DISTANCE: usize = 16;

pub struct ShardSnapshot {
    /// The unfinished tables, by the number that each has now.
    live: BTreeMap<usize, Walk>,
    /// Those that were flushed before they were finished.
    flushed: Vec<(FlushedTable, Walk)>,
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
    /// The large value that the walk is in the middle of, and its key.
    large: Option<(Box<[u8]>, Large)>,
}

enum Large {
    /// With the name that its slices go by.
    Stored(u64, Slices),
    Commands(AofRewrite),
}

struct Writer {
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
        let live = in_use.map(|db| (db, Walk { db, cursor: 0, large: None })).collect();
        let (out, version) =
            (Output::new(config.rdbcompression).in_dialect(queue.dialect), rdb::VERSION);
        let piece_bytes = (GATHERED_BYTES / config.shards).max(MIN_PIECE_BYTES);
        let writer = Writer {
            queue,
            config,
            instant: now,
            out,
            piece_bytes,
            out_db: 0,
            out_keys: 0,
            version,
        };
        Self { live, flushed: Vec::new(), opened: None, opened_name: Vec::new(), writer, due: 0 }
    }

    /// Call it before `key` is changed, made or removed.
    #[cold]
    #[inline(never)]
    pub(crate) fn before_write(&mut self, tables: &[Table], db: usize, key: Key<'_>) {
        self.flag_opened(tables);
        if let Some(walk) = self.live.get_mut(&db).filter(|walk| walk.is_before(key.hash)) {
            if let Some(record) = tables[db].find(key) {
                walk.write_early(record, &mut self.writer);
            }
            self.opened = Some((db, key.hash));
            key.bytes.clone_into(&mut self.opened_name);
        }
    }

    /// Call it before expiry changes or removes `record` in place, and after `flag_opened`.
    pub(crate) fn before_expiry(&mut self, db: usize, record: &Record) {
        if let Some(walk) = self.live.get_mut(&db).filter(|walk| walk.is_before(rehash(record))) {
            walk.write_early(record, &mut self.writer);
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

    /// Call it before a table is emptied. If the walk still needs the table, it takes it away.
    pub(crate) fn before_flush(&mut self, tables: &mut [Table], db: usize) {
        self.flag_opened(tables);
        if let Some(walk) = self.live.remove(&db) {
            self.flushed.push((FlushedTable::new(tables[db].take_all()), walk));
        }
    }

    /// Whether the walk must wait a moment for the disk.
    pub(crate) fn rests(&mut self, now: UnixMs) -> bool {
        let is_measured = self.flushed.iter().all(|(flushed, _)| flushed.is_measured());
        let is_backed_up = is_measured && self.writer.queue.is_backed_up();
        self.due = if is_backed_up { now + 1 } else { 0 };
        is_backed_up
    }

    /// Writes one slice, and says whether it was the last.
    pub(crate) fn advance(&mut self, tables: &[Table]) -> bool {
        self.flag_opened(tables);
        let writer = &mut self.writer;
        let _account = Account::Snapshot.enter();
        if let Some((flushed, _)) = self.flushed.iter_mut().find(|(it, _)| !it.is_measured()) {
            flushed.measure_slice();
        } else if let Some((flushed, walk)) = self.flushed.last_mut() {
            if writer.queue.is_cancelled() || walk.advance(&flushed.table, writer) {
                self.flushed.pop();
            }
        } else if let Some(mut first) = self.live.first_entry() {
            let table = &tables[*first.key()];
            if first.get_mut().advance(table, writer) {
                first.remove();
            }
        }
        let is_done = self.live.is_empty() && self.flushed.is_empty();
        if is_done {
            writer.send_keys();
            writer.queue.send(Piece::Done { version: writer.version });
        }
        is_done
    }
}

impl Walk {
    fn is_before(&self, hash: u64) -> bool {
        self.cursor <= position(hash)
    }

    /// Writes all that is left of a record ahead of the cursor.
    fn write_early(&mut self, record: &Record, writer: &mut Writer) {
        if record.is_saved() {
            return;
        }
        let _account = Account::Snapshot.enter();
        let begun = self.large.take_if(|(key, _)| **key == *record.key()).map(|(_, large)| large);
        if let Some(mut large) = begun.or_else(|| writer.write(self.db, record)) {
            while !writer.write_slice(self.db, record, &mut large) {}
        }
        record.set_saved(true);
    }

    /// Writes one slice, and says whether the table is finished.
    fn advance(&mut self, table: &Table, writer: &mut Writer) -> bool {
        if let Some((key, large)) = &mut self.large {
            let record = table.find(Key::new(key)).expect("a change would have finished it");
            if writer.write_slice(self.db, record, large) {
                record.set_saved(true);
                self.large = None;
            }
            return false;
        }
        let (records, next) = table.records.rest_of_segment(self.cursor, rehash);
        records.iter().take(PREFETCH_DISTANCE).for_each(|record| record.prefetch());
        let mut spent = 0;
        for (index, record) in records.iter().enumerate() {
            records.get(index + PREFETCH_DISTANCE).inspect(|ahead| ahead.prefetch());
            if record.is_saved() {
                continue;
            }
            if spent < SLICE_BYTES.min(4 * writer.piece_bytes) {
                spent += record.footprint();
                self.large =
                    writer.write(self.db, record).map(|large| (record.key().into(), large));
                if self.large.is_none() {
                    continue;
                }
            }
            // The cursor moves by whole segments, so the flags keep the place within this one.
            records[..index].iter().for_each(|done| done.set_saved(true));
            return false;
        }
        records.iter().for_each(|record| record.set_saved(false));
        self.cursor = next;
        next == 0
    }
}

impl Writer {
    /// Writes a record, unless its value is large: that is left to `write_slice`.
    #[inline]
    fn write(&mut self, db: usize, record: &Record) -> Option<Large> {
        if self.queue.is_cancelled()
            || record.has_expired(self.instant) && !self.queue.keeps_expired
        {
            return None;
        }
        if self.queue.takes_commands {
            let mut large = Large::Commands(AofRewrite::of(record));
            return (!self.write_slice(db, record, &mut large)).then_some(large);
        }
        if let Some(slices) = record.value().and_then(Slices::of) {
            return Some(Large::Stored(self.queue.name_large_value(), slices));
        }
        self.select(db);
        let head = self.head(record);
        file::write_head(&mut self.out, &head);
        rdb::encode(&mut self.out, record.value(), record.string().unwrap_or_default());
        None
    }

    /// Says whether that was the last.
    fn write_slice(&mut self, db: usize, record: &Record, large: &mut Large) -> bool {
        match large {
            _ if self.queue.is_cancelled() => true,
            Large::Commands(aof_rewrite) => {
                self.select(db);
                aof_rewrite.write_next(&mut self.out.bytes, record, &self.config)
            }
            &mut Large::Stored(name, ref mut slices) => {
                let value = record.value().expect("only a `Value` is large");
                let mut out =
                    Output::new(self.config.rdbcompression).in_dialect(self.queue.dialect);
                let is_done = slices.write_next(&mut out, value);
                self.queue
                    .send(Piece::Slice { value: name, bytes: std::mem::take(&mut out.bytes) });
                if is_done {
                    file::write_head(&mut out, &self.head(record));
                    slices.write_head(&mut out, value);
                    self.queue.send(Piece::Large { value: name, db, head: out.bytes });
                }
                is_done
            }
        }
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
