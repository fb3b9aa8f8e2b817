//! A stretch of the primary's stream that ends between transactions. It is applied as one batch, so
//! its shards work at the same time, and readers see all of it or none.

use crate::engine::placement::{Destination, Placement};
use crate::engine::replication::Position;
use crate::engine::table::Property;
use crate::engine::table::{self, Naming};
use crate::engine::{Args, BackgroundHost, Caller, ClientInfo, Command, StreamChunk, Word};
use crate::persistence::replay;
use minium_base::config::Config;
use minium_base::resp::Reply;
use minium_keyspace::{Db, ShardSet};
use minium_storage::aof;
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, OnceLock};

/// How many commands ahead each step of a prefetch is made.
const PREFETCH_DISTANCE: usize = 8;

struct Step {
    command: &'static Command,
    words: Range<usize>,
    db: usize,
    /// Of its first key.
    hash: u64,
}

type Completion = (Arc<dyn BackgroundHost>, Sender<()>);

pub struct Chunk {
    epoch: u64,
    client_info: Arc<ClientInfo>,
    bytes: Vec<u8>,
    words: Vec<Range<usize>>,
    by_shard: Vec<Vec<Step>>,
    /// The first command that needs several shards, and all after it.
    gathered: Vec<Step>,
    pub end: Position,
    pub wants_ack: bool,
    /// Dropped when the chunk is done with, for the link to hear of that.
    completion: Mutex<Option<Completion>>,
    fault: OnceLock<String>,
}

pub struct Sent(Arc<Chunk>, Receiver<()>);

impl Sent {
    /// Returns why a command failed, if one did.
    pub fn wait(self) -> Option<String> {
        _ = self.1.recv();
        self.0.fault.get().cloned()
    }
}

impl Chunk {
    /// Takes what is whole from `buffer`, which starts at `start`. The text says what it stopped at,
    /// if that is something which can never be applied.
    pub fn take(
        buffer: &mut Vec<u8>,
        start: Position,
        epoch: u64,
        client_info: &Arc<ClientInfo>,
        config: &Config,
    ) -> (Option<Self>, Option<String>) {
        let mut refusal = None;
        let mut len = buffer.len();
        let brackets = ["multi", "exec"]
            .map(|own| table::aliases().map_or(own.as_bytes(), |it| it.name_for(own)));
        loop {
            let mut chunk = Self {
                epoch,
                client_info: Arc::clone(client_info),
                bytes: Vec::new(),
                words: Vec::new(),
                by_shard: (0..config.shards).map(|_| Vec::new()).collect(),
                gathered: Vec::new(),
                end: start,
                wants_ack: false,
                completion: Mutex::default(),
                fault: OnceLock::new(),
            };
            let origin = buffer.as_ptr().addr();
            match aof::run_whole(&buffer[..len], 0, brackets, &mut |words, _| {
                chunk.add(words, origin, config)
            }) {
                Ok(0) => return (None, refusal),
                Ok(whole) => {
                    let rest = buffer.split_off(whole);
                    chunk.bytes = std::mem::replace(buffer, rest);
                    chunk.end.offset += whole as u64;
                    return (Some(chunk), refusal);
                }
                Err((at, cause)) => {
                    refusal =
                        Some(format!("at offset {} of the stream, {cause}", start.offset + at));
                    len = at as usize;
                }
            }
        }
    }

    /// `origin` is the address of the bytes that `words` are slices of.
    fn add(&mut self, words: &[&[u8]], origin: usize, config: &Config) -> Result<(), String> {
        let Some(command) = replay::resolve(words, true, Naming::New)? else {
            self.wants_ack |=
                table::find_original(words[0]).is_some_and(|it| it.has(Property::AsksForAck));
            return Ok(());
        };
        if command.has(Property::SelectsDatabase) {
            let db = words[1].integer_in(0..=config.databases as i64 - 1);
            self.end.db =
                db.map_err(|_| "a database is selected that 'databases' leaves out")? as usize;
            return Ok(());
        }
        let (mut placement, mut hash) = (Placement::new(config.shards), None);
        placement.add_keys(command, &Args::new(words), |_, key, _| _ = hash.get_or_insert(key));
        let first = self.words.len();
        self.words.extend(words.iter().map(|word| {
            let start = word.as_ptr().addr() - origin;
            start..start + word.len()
        }));
        let step = Step {
            command,
            words: first..self.words.len(),
            db: self.end.db,
            hash: hash.unwrap_or(0),
        };
        let must_gather = command.may_hold_every_shard(words) || !self.gathered.is_empty();
        match placement.destination(0, must_gather) {
            Destination::Shard(shard) => self.by_shard[shard].push(step),
            Destination::Section(_) => self.gathered.push(step),
        }
        Ok(())
    }

    pub fn send(self, host: &Arc<dyn BackgroundHost>) -> Sent {
        let ((sender, receiver), chunk) = (mpsc::channel(), Arc::new(self));
        *chunk.completion.lock().unwrap() = Some((Arc::clone(host), sender));
        host.apply_chunk(Arc::<Self>::clone(&chunk));
        Sent(chunk, receiver)
    }

    fn run(&self, steps: &[Step], caller: &mut Caller<'_>, db: &mut Db<'_>) {
        let (mut words, mut reply) = (SmallVec::<[&[u8]; 16]>::new(), Reply::new(false));
        // Clients' own writes to a replica can make the primary's fail.
        let is_lenient =
            !db.config().replica_read_only && db.config().propagation_error_behavior == "ignore";
        for (index, step) in steps.iter().enumerate() {
            if let [only] = db.shards() {
                let records = |ahead: &Step| only.tables[ahead.db].records();
                steps
                    .get(index + 2 * PREFETCH_DISTANCE)
                    .inspect(|ahead| records(ahead).prefetch(ahead.hash));
                let likely = steps
                    .get(index + PREFETCH_DISTANCE)
                    .and_then(|ahead| records(ahead).likely(ahead.hash));
                likely.inspect(|record| record.prefetch());
            }
            words.clear();
            words.extend(
                self.words[step.words.clone()].iter().map(|word| &self.bytes[word.clone()]),
            );
            reply.bytes.clear();
            caller.pushes.cause.position = step.words.start as u32;
            db.select(step.db);
            db.note_placed(step.hash);
            caller.call(db, step.command, &words, &mut reply);
            if let Some(error) = reply.bytes.strip_prefix(b"-").filter(|_| !is_lenient) {
                let error = error.trim_ascii_end().escape_ascii();
                self.fault.get_or_init(|| {
                    format!("the primary's {} failed here: {error}", step.command.name)
                });
            }
        }
    }
}

impl StreamChunk for Chunk {
    /// The first shard is always among them, as it records the progress.
    fn shards(&self) -> ShardSet {
        let mut shards = ShardSet::default();
        (0..self.by_shard.len())
            .filter(|&shard| shard == 0 || !self.by_shard[shard].is_empty())
            .for_each(|shard| shards.insert(shard));
        shards
    }

    fn has_section(&self) -> bool {
        !self.gathered.is_empty()
    }

    /// Does nothing if the server has changed roles since.
    fn apply(self: Arc<Self>, caller: &mut Caller<'_>, db: &mut Db<'_>) {
        let (shard, is_section) = (db.shards()[0].index, caller.pushes.cause.is_in_section);
        let completion = (shard == 0).then(|| self.completion.lock().unwrap().take()).flatten();
        let replication = &caller.host().server_state().replication;
        if replication.epoch() != self.epoch {
            return;
        }
        let steps = if is_section { &self.gathered } else { &self.by_shard[shard] };
        db.without_expiry(|db| {
            caller.replaying(&self.client_info, |caller| self.run(steps, caller, db))
        });
        if let Some((host, sender)) = completion {
            replication.state().applied = Some(self.end);
            db.effects.journal.at_turn = Some(Box::new(move || {
                let logged = host.server_state().persistence.aof.log.sizes();
                let state = &mut host.server_state().replication.state();
                state.pass_on(&self.bytes);
                state.link.note_logged(logged.written + logged.pending as u64, self.end.offset);
                drop(sender);
            }));
        }
    }
}
