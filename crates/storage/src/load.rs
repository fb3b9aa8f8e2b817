//! Loads an RDB file on all cores. One thread reads it, finds where each key ends and passes the keys
//! out by shard. Workers build the values, each in shards of its own.

use super::workers;
use minium_base::config::Config;
use minium_base::{UnixMs, log};
use minium_keyspace::{Db, Effects, Key, Shard};
use minium_types::rdb::file::{self, Format, Item};
use minium_types::rdb::module::Auxiliary;
use minium_types::rdb::{Checksum, Decoded, Fault, Input};
use std::fmt;
use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{SyncSender, channel, sync_channel};

/// Small enough to be still in the cache when the workers get to it.
const CHUNK_BYTES: usize = 512 << 10;
const CHUNKS_IN_FLIGHT: usize = 8;
/// How many keys ahead a worker prefetches its table.
const PREFETCH_DISTANCE: usize = 8;

pub struct Loader<'a> {
    pub config: &'a Config,
    pub now: UnixMs,
    /// Commands that are still to be replayed may need keys that have expired since.
    pub keeps_expired: bool,
    /// Whether a key that already exists is replaced, or is an error.
    pub merges: bool,
    pub bytes_read: &'a AtomicU64,
}

#[derive(Default)]
pub struct Loaded {
    pub keys: u64,
    pub expired_keys: u64,
    /// The source of each library of functions.
    pub libraries: Vec<Vec<u8>>,
    /// The notes about replication, each a name and a value.
    pub notes: Vec<(Vec<u8>, Vec<u8>)>,
    /// Whether minium wrote the file.
    pub is_miniums: bool,
    /// Where the RDB data ended.
    pub len: u64,
    /// What modules are to be given once every key is built.
    closing: Vec<Auxiliary>,
}

pub struct Failure {
    offset: u64,
    cause: String,
    /// The fault is the machine's and not the file's, so another try may succeed.
    pub may_pass: bool,
}

impl Failure {
    fn at(offset: u64, cause: impl ToString) -> Self {
        Self { offset, cause: cause.to_string(), may_pass: false }
    }

    fn of_system(offset: u64, error: io::Error) -> Self {
        Self { may_pass: true, ..Self::at(offset, error) }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "at offset {}: {}", self.offset, self.cause)
    }
}

/// One worker's keys in a chunk.
struct KeyBatch {
    chunk: Arc<Vec<u8>>,
    chunk_offset: u64,
    format: Format,
    /// Replicas are told of each expiry, so a file with a place in a stream loses no key unseen.
    keeps_expired: bool,
    keys: Vec<KeyEntry>,
}

struct KeyEntry {
    start: usize,
    hash: u64,
    db: u32,
    /// Among the worker's own.
    shard: u32,
}

impl Loader<'_> {
    /// Adds the file's keys to `shards`, which are all that there are.
    pub fn load(&self, source: impl Read, shards: &mut [Box<Shard>]) -> Result<Loaded, Failure> {
        let share = workers::share_of(shards.len());
        std::thread::scope(|scope| {
            let (mut threads, mut builders) = (Vec::new(), Vec::new());
            for own in shards.chunks_mut(share) {
                // A thread is given its shards only once it has started.
                let ((give, given), (sender, batches)) =
                    (channel(), sync_channel(CHUNKS_IN_FLIGHT));
                let build = move || self.build(given.recv().expect("its shards"), batches);
                threads.push(match workers::spawn(scope, build) {
                    Ok(builder) => {
                        give.send(own).expect("it waits for them");
                        builders.push(builder);
                        Worker::Thread(sender)
                    }
                    Err(_) => Worker::Distributor(own),
                });
            }
            let mut outcome = Distributor::new(self, threads, share).distribute(source);
            for builder in builders {
                match (&mut outcome, builder.join().expect("no worker panics")) {
                    (Ok(all), Ok(own)) => {
                        all.keys += own.keys;
                        all.expired_keys += own.expired_keys;
                    }
                    (Err(first), Err(other)) if first.offset < other.offset => {}
                    (_, Err(failure)) => outcome = Err(failure),
                    (Err(_), Ok(_)) => {}
                }
            }
            let loaded = outcome?;
            let given = loaded.closing.iter().try_for_each(Auxiliary::load);
            given.map_err(|cause| Failure::at(loaded.len, cause)).map(|()| loaded)
        })
    }

    /// Reads the file through and builds no value. That finds an unknown type, and most damage.
    pub fn check(&self, source: impl Read) -> Result<Loaded, Failure> {
        Distributor::new(self, Vec::new(), 1).distribute(source)
    }

    fn build(
        &self,
        shards: &mut [Box<Shard>],
        batches: impl IntoIterator<Item = KeyBatch>,
    ) -> Result<Loaded, Failure> {
        let (mut loaded, mut effects) = (Loaded::default(), Effects::default());
        for batch in batches {
            for (index, entry) in batch.keys.iter().enumerate() {
                if let Some(ahead) = batch.keys.get(index + PREFETCH_DISTANCE) {
                    let table = &shards[ahead.shard as usize].tables[ahead.db as usize];
                    table.records().prefetch(ahead.hash);
                }
                let shard = std::slice::from_mut(&mut shards[entry.shard as usize]);
                let db = &mut Db::new(shard, self.config, &mut effects, self.now);
                db.select(entry.db as usize);
                db.note_placed(entry.hash);
                self.build_key(db, &batch, entry, &mut loaded)?;
            }
        }
        Ok(loaded)
    }

    #[inline]
    fn build_key(
        &self,
        db: &mut Db<'_>,
        batch: &KeyBatch,
        entry: &KeyEntry,
        loaded: &mut Loaded,
    ) -> Result<(), Failure> {
        let input = &mut Input(&batch.chunk[entry.start..]);
        let Ok(Item::Key(head)) = file::read_item(input, batch.format.dialect) else {
            unreachable!("the reader took it for one")
        };
        let failure = |fault| {
            let name = log::user_data(&head.key[..head.key.len().min(128)]);
            let cause = format!("{fault}, in the key \"{name}\"");
            Failure::at(batch.chunk_offset + entry.start as u64, cause)
        };
        if head.is_of_module() {
            minium_types::module::note_key(db.index(), &head.key);
        }
        let value = batch.format.decode_value(input, head.tag, self.config);
        let value = value.map_err(failure)?;
        if !batch.keeps_expired && head.deadline.is_some_and(|deadline| deadline < self.now) {
            loaded.expired_keys += 1;
        } else if !matches!(value, Decoded::Empty) {
            let mut slot = db.slot(Key { bytes: &head.key, hash: entry.hash });
            if slot.exists() && !self.merges {
                return Err(failure(Fault::Damaged("a name comes twice")));
            }
            slot.restore(value, head.deadline, head.usage, (self.config, self.now));
            loaded.keys += 1;
        }
        Ok(())
    }
}

/// Who builds the keys of a share of the shards.
enum Worker<'a> {
    Thread(SyncSender<KeyBatch>),
    /// No thread could start for these.
    Distributor(&'a mut [Box<Shard>]),
}

struct Distributor<'a> {
    loader: &'a Loader<'a>,
    workers: Vec<(Worker<'a>, Vec<KeyEntry>)>,
    /// The worker of each shard, and the shard's place among that worker's.
    homes: Vec<(usize, u32)>,
    db: u32,
    loaded: Loaded,
}

/// What reading a chunk stopped at.
enum Stop {
    /// The file's end marker, and the checksum after it.
    End(u64),
    Fault(Fault),
    Refusal(String),
}

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl<'a> Distributor<'a> {
    fn new(loader: &'a Loader<'a>, threads: Vec<Worker<'a>>, share: usize) -> Self {
        let workers = threads.into_iter().map(|worker| (worker, Vec::new())).collect();
        let homes = (0..loader.config.shards).map(|shard| (shard / share, (shard % share) as u32));
        Self { loader, workers, homes: homes.collect(), db: 0, loaded: Loaded::default() }
    }

    fn distribute(mut self, mut source: impl Read) -> Result<Loaded, Failure> {
        let (mut checksum, mut offset) = (Checksum::default(), 0);
        let mut read = |rest: &[u8], offset| {
            self.loader.bytes_read.store(offset, Relaxed);
            next_chunk(&mut source, rest).map_err(|error| Failure::of_system(offset, error))
        };
        let (mut chunk, mut is_last) = read(&[], 0)?;
        let mut format = Format::read(&mut Input(&chunk), self.loader.config)
            .map_err(|fault| Failure::at(0, fault))?;
        let mut start = file::HEADER_LEN;
        loop {
            let stop = loop {
                match self.distribute_item(&chunk, start, &mut format) {
                    Ok(end) => start = end,
                    Err(stop) => break stop,
                }
            };
            let chunk_offset = offset;
            offset += start as u64;
            let keeps_expired = self.loader.keeps_expired || !self.loaded.notes.is_empty();
            for (worker, keys) in &mut self.workers {
                let (chunk, keys) = (Arc::clone(&chunk), std::mem::take(keys));
                // For tests of what happens during a long load.
                let delay = self.loader.config.key_load_delay * keys.len() as u64;
                std::thread::sleep(std::time::Duration::from_micros(delay));
                let format = format.clone();
                let batch = KeyBatch { chunk, chunk_offset, format, keeps_expired, keys };
                match worker {
                    // One that has stopped has an earlier failure to report.
                    Worker::Thread(sender) => {
                        sender.send(batch).map_err(|error| Failure::at(u64::MAX, error))?
                    }
                    Worker::Distributor(shards) => {
                        let built = self.loader.build(shards, [batch])?;
                        self.loaded.keys += built.keys;
                        self.loaded.expired_keys += built.expired_keys;
                    }
                }
            }
            checksum.update(&chunk[..start]);
            match stop {
                Stop::Fault(Fault::Truncated) if !is_last => {
                    (chunk, is_last) = read(&chunk[start..], offset)?;
                    start = 0;
                }
                Stop::Fault(fault) => return Err(Failure::at(offset, fault)),
                Stop::Refusal(cause) => return Err(Failure::at(offset, cause)),
                Stop::End(stored) => {
                    checksum.update(&[file::END]);
                    if self.loader.config.rdbchecksum && stored != 0 && stored != checksum.value() {
                        return Err(Failure::at(offset + 1, "the checksum does not match"));
                    }
                    let len = offset + if format.has_checksum { 9 } else { 1 };
                    return Ok(Loaded { len, ..self.loaded });
                }
            }
        }
    }

    /// Returns where the item that is at `start` ends.
    #[inline]
    fn distribute_item(
        &mut self,
        chunk: &[u8],
        start: usize,
        format: &mut Format,
    ) -> Result<usize, Stop> {
        let (input, config) = (&mut Input(&chunk[start..]), self.loader.config);
        match file::read_item(input, format.dialect)? {
            Item::Key(head) => {
                format.skip_value(input, head.tag)?;
                let key = Key::new(&head.key);
                let (worker, shard) = self.homes[key.shard(config.shards)];
                if let Some((_, keys)) = self.workers.get_mut(worker) {
                    keys.push(KeyEntry { start, hash: key.hash, db: self.db, shard });
                }
            }
            Item::Select(db) if db < config.databases as u64 => self.db = db as u32,
            Item::Select(db) => {
                let count = config.databases;
                return Err(Stop::Refusal(format!(
                    "it has database {db}, and 'databases' is {count}"
                )));
            }
            Item::Library(source) => self.loaded.libraries.push(source.into_vec()),
            Item::Template(id, names) => format.templates.define(id, names)?,
            Item::ModuleData(_) if self.workers.is_empty() => {}
            Item::ModuleData(data) if data.follows_keys() => self.loaded.closing.push(data),
            Item::ModuleData(data) => data.load().map_err(Stop::Refusal)?,
            Item::Note(name, value) if name.starts_with(b"repl-") => {
                self.loaded.notes.push((name.into_vec(), value.into_vec()));
            }
            Item::Note(name, _) => self.loaded.is_miniums |= *name == *b"minium-ver",
            Item::Remark => {}
            Item::End => return Err(Stop::End(format.read_checksum(input)?)),
        }
        Ok(chunk.len() - input.0.len())
    }
}

/// `rest`, which is an unfinished item, and more after it. Also says whether the source has ended.
fn next_chunk(source: &mut impl Read, rest: &[u8]) -> io::Result<(Arc<Vec<u8>>, bool)> {
    // Doubling keeps the work of looking through a large value again in proportion to its size.
    let wanted = rest.len().max(CHUNK_BYTES);
    let mut chunk = Vec::with_capacity(rest.len() + wanted);
    chunk.extend_from_slice(rest);
    let read = source.take(wanted as u64).read_to_end(&mut chunk)?;
    Ok((Arc::new(chunk), read < wanted))
}
