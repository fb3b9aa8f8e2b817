//! Puts the pieces that the shards send into one file: an RDB file, or one of commands.

use super::disk::{Disk, Draft};
use minium_base::config::Config;
use minium_base::{UnixMs, memory, scheduling};
use minium_keyspace::journal;
use minium_keyspace::snapshot_queue::{Piece, SnapshotQueue};
use minium_types::rdb::{self, Checksum, Output, file};
use std::collections::HashMap;
use std::io::{self, BufRead, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tempfile::SpooledTempFile;

/// A large value must be in one piece in the file. Past this size, it waits its turn on disk.
const MAX_HELD_IN_MEMORY: usize = 8 << 20;
/// How much of it is then read back at a time, and how much of its file is freed at a time.
const COPIED_AT_ONCE: usize = 128 << 10;
const FREED_AT_ONCE: usize = 2 << 20;

/// Takes a snapshot's bytes as they come.
pub trait Pipe: Send + Sync {
    /// It may take its time for as long as `may_wait` says so.
    fn send(&self, bytes: &[u8], may_wait: &dyn Fn() -> bool) -> io::Result<()>;
}

#[derive(Clone)]
pub enum Destination {
    File(PathBuf),
    Pipe(Arc<dyn Pipe>),
}

/// A snapshot that the shards have begun.
pub struct Snapshot {
    pub queue: Arc<SnapshotQueue>,
    pub config: Arc<Config>,
    pub instant: UnixMs,
    pub destination: Destination,
    /// The file whose owner and mode a new one takes.
    pub predecessor: PathBuf,
    pub syncs_as_it_goes: bool,
    /// One of Redis's versions of the format that holds the data. A file may turn out to need less.
    pub version: u16,
    /// The name and value of each remark that opens the file.
    pub notes: Vec<(&'static str, String)>,
    pub libraries: Vec<Vec<u8>>,
    /// Modules' own items, to stand before the keys and after them.
    pub auxiliary: [Vec<u8>; 2],
    /// How many keys and deadlines each database has.
    pub sizes: Vec<(usize, usize)>,
}

impl Snapshot {
    /// Returns only when every shard has finished, whether or not the file could be written.
    pub fn write(&self, disk: &Disk) -> io::Result<()> {
        let mut assembly = Assembly::start(self, disk);
        let (mut shards, mut version) = (self.config.shards, rdb::VERSION);
        while shards > 0 {
            if assembly.is_err() {
                self.queue.cancel();
            }
            let piece = self.queue.receive();
            if let Piece::Done { version: needed } = piece {
                (shards, version) = (shards - 1, version.max(needed));
            } else if let Ok(open) = &mut assembly
                && !self.queue.is_cancelled()
                && let Err(error) = open.add(piece)
            {
                assembly = Err(error);
            }
            give_way(&self.queue);
        }
        let assembly = assembly?;
        let outcome = (!self.queue.is_cancelled()).then(|| assembly.finish(version, self));
        // Calling a snapshot off removes its draft, which fails the rename if that is yet to come.
        let is_meant = |outcome: &io::Result<()>| outcome.is_ok() || !self.queue.is_cancelled();
        outcome.filter(is_meant).unwrap_or(Err(io::ErrorKind::Interrupted.into()))
    }

    pub fn draft_path(&self) -> PathBuf {
        self.directory().join(format!("temp-{}.rdb", std::process::id()))
    }

    fn directory(&self) -> &Path {
        match &self.destination {
            Destination::File(path) => path.parent().expect("a path inside a directory"),
            Destination::Pipe(_) => Path::new(&self.config.dir),
        }
    }
}

fn give_way(queue: &SnapshotQueue) {
    if queue.can_wait() {
        scheduling::give_way();
    }
}

struct Assembly<'a> {
    queue: &'a SnapshotQueue,
    body: Summed<'a>,
    is_rdb: bool,
    directory: &'a Path,
    selected: Option<usize>,
    /// Each is announced when its database is first selected.
    sizes: Vec<Option<(usize, usize)>>,
    large_values: HashMap<u64, SpooledTempFile>,
}

enum Medium<'a> {
    /// With the name that it will have.
    File(Draft<'a>, &'a Path),
    /// With the version that it has announced.
    Pipe(&'a dyn Pipe, &'a SnapshotQueue, u16),
}

impl Medium<'_> {
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::File(draft, _) => draft.write_all(bytes),
            Self::Pipe(pipe, queue, _) => pipe.send(bytes, &|| queue.can_wait()),
        }
    }

    fn finish(self, opening: &[u8]) -> io::Result<()> {
        if let Self::File(draft, path) = self { draft.publish(opening, path) } else { Ok(()) }
    }
}

/// All that follows the header, whose version a file learns only at the end.
struct Summed<'a>(Medium<'a>, Checksum);

impl Write for Summed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.update(bytes);
        self.0.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<'a> Assembly<'a> {
    fn start(snapshot: &'a Snapshot, disk: &'a Disk) -> io::Result<Self> {
        let (config, directory) = (&snapshot.config, snapshot.directory());
        let version = snapshot.queue.dialect.version(snapshot.version);
        let mut medium = match &snapshot.destination {
            Destination::File(path) => Medium::File(
                Draft::create(
                    disk,
                    snapshot.draft_path(),
                    &snapshot.predecessor,
                    snapshot.syncs_as_it_goes,
                )?,
                path,
            ),
            Destination::Pipe(pipe) => Medium::Pipe(&**pipe, &snapshot.queue, version),
        };
        let (mut out, is_rdb) =
            (Output::new(config.rdbcompression), !snapshot.queue.takes_commands);
        if is_rdb {
            medium.write_all(&file::header(version))?;
            snapshot.notes.iter().for_each(|(name, value)| file::write_note(&mut out, name, value));
            file::write_note(&mut out, "redis-bits", usize::BITS);
            file::write_note(&mut out, "ctime", snapshot.instant / 1000);
            file::write_note(&mut out, "used-mem", memory::used());
            snapshot.libraries.iter().for_each(|source| file::write_library(&mut out, source));
            out.bytes.extend(&snapshot.auxiliary[0]);
        } else {
            for source in &snapshot.libraries {
                journal::write_command(&mut out.bytes, &[b"FUNCTION", b"LOAD", source], &[]);
            }
        }
        let mut body = Summed(medium, Checksum::default());
        body.write_all(&out.bytes)?;
        let sizes = snapshot.sizes.iter().copied().map(Some).collect();
        let (queue, large_values) = (&*snapshot.queue, HashMap::new());
        Ok(Self { queue, body, is_rdb, directory, selected: None, sizes, large_values })
    }

    fn add(&mut self, piece: Piece) -> io::Result<()> {
        match piece {
            Piece::Keys { db, bytes } => self.write_in(db, &bytes),
            Piece::Slice { value, bytes } => {
                let spool = || tempfile::spooled_tempfile_in(MAX_HELD_IN_MEMORY, self.directory);
                self.large_values.entry(value).or_insert_with(spool).write_all(&bytes)
            }
            Piece::Large { value, db, head } => {
                let slices = self.large_values.remove(&value).expect("slices come first");
                self.write_in(db, &head)?;
                self.copy_in(slices)
            }
            Piece::Done { .. } => Ok(()),
        }
    }

    fn copy_in(&mut self, mut slices: SpooledTempFile) -> io::Result<()> {
        let len = slices.stream_position()? as usize;
        slices.rewind()?;
        let mut reader = io::BufReader::with_capacity(COPIED_AT_ONCE, &mut slices);
        while let chunk @ [_, ..] = reader.fill_buf()? {
            let copied = chunk.len();
            self.body.write_all(chunk)?;
            reader.consume(copied);
            give_way(self.queue);
        }
        // Closing a long file would free all its pages in one system call.
        for kept in (0..len).step_by(FREED_AT_ONCE).rev() {
            slices.set_len(kept as u64)?;
            give_way(self.queue);
        }
        Ok(())
    }

    fn write_in(&mut self, db: usize, bytes: &[u8]) -> io::Result<()> {
        if self.selected.replace(db) != Some(db) {
            let mut out = Output::default();
            if self.is_rdb {
                file::write_select(&mut out, db);
                if let Some((keys, deadlines)) = self.sizes[db].take() {
                    file::write_sizes(&mut out, keys, deadlines);
                }
            } else {
                journal::write_select(&mut out.bytes, db);
            }
            self.body.write_all(&out.bytes)?;
        }
        self.body.write_all(bytes)
    }

    fn finish(mut self, version: u16, snapshot: &Snapshot) -> io::Result<()> {
        if !self.is_rdb {
            return self.body.0.finish(&[]);
        }
        self.body.write_all(&snapshot.auxiliary[1])?;
        self.body.write_all(&[file::END])?;
        let Summed(mut medium, checksum) = self.body;
        let header = file::header(if let Medium::Pipe(.., announced) = medium {
            announced
        } else {
            snapshot.queue.dialect.version(version)
        });
        let checksum = if snapshot.config.rdbchecksum { checksum.value_after(&header) } else { 0 };
        medium.write_all(&checksum.to_le_bytes())?;
        medium.finish(&header)
    }
}
