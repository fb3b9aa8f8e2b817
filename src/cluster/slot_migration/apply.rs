//! Runs the source's commands on the target, a slice at a time.

use super::attempt::{Attempt, Outcome, lasting};
use super::wire::{Request, Signal, TICK, Wire};
use crate::acl::{Login, User};
use crate::engine::context::NoWorker;
use crate::engine::table::Property;
use crate::engine::table::flags::COMMAND_FLAGS;
use crate::engine::{
    Caller, ClientInfo, Command, Host, Origin, Word, command_timer, durability, permission,
};
use crate::pubsub::Pushes;
use minium_base::log;
use minium_base::memory::Account;
use minium_base::resp::Reply;
use minium_base::slots::slot_of;
use minium_keyspace::eviction::MemoryState;
use minium_keyspace::{AllShards, Interest};
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// About a third of a millisecond's work.
const SLICE_BYTES: usize = 32 << 10;
const READ_AHEAD: usize = 256 << 10;
/// How long eviction gets to make room for the next slice.
const EVICTION_PATIENCE: Duration = Duration::from_secs(2);

pub struct Applier {
    attempt: Attempt,
    pub flush_count: u64,
    /// The source's user, if it logged in as one that may not do everything.
    user: Option<Arc<User>>,
    client_info: Arc<ClientInfo>,
    db: usize,
}

pub enum Applied {
    Commands,
    Signal(Signal),
    /// No whole command has arrived.
    Nothing,
}

struct Slice {
    bytes: Vec<u8>,
    /// Each with its database.
    commands: Vec<(&'static Command, usize, Vec<Range<usize>>)>,
}

impl Applier {
    pub fn new(attempt: &Attempt, flush_count: u64, user: Option<Arc<User>>) -> Self {
        let host = &attempt.host;
        let (login, totals) = (Login::new(host.users()), &host.server_state().client_totals);
        let client_info = Arc::new(ClientInfo::new(Origin::nowhere(host.now()), 0, login, totals));
        Self { attempt: attempt.clone(), flush_count, user, client_info, db: 0 }
    }

    /// Deals with the next of what has arrived.
    pub fn advance(&mut self, wire: &mut Wire) -> Outcome<Applied> {
        wire.receive(READ_AHEAD);
        let (mut len, mut commands) = (0, Vec::new());
        while len < SLICE_BYTES {
            match wire.request(len)? {
                Some(request) if request.is_signal() && len == 0 => {
                    return Ok(Applied::Signal(wire.take_signal(&request)));
                }
                Some(request) if request.is_signal() => break,
                Some(request) => {
                    len += request.len;
                    if let Some(command) = self.admit(&request, wire.unread())? {
                        commands.push((command, self.db, request.words));
                    }
                }
                None if len > 0 => break,
                None => {
                    // One long command may be all that was read.
                    let before = wire.unread().len();
                    wire.receive(before + READ_AHEAD);
                    if wire.unread().len() == before {
                        return Ok(Applied::Nothing);
                    }
                }
            }
        }
        if !commands.is_empty() {
            self.run(Slice { bytes: wire.unread()[..len].to_vec(), commands })?;
        }
        wire.consume(len);
        Ok(Applied::Commands)
    }

    /// `None` if there is nothing to run.
    fn admit(&mut self, request: &Request, bytes: &[u8]) -> Outcome<Option<&'static Command>> {
        let Some(command) = request.command else { return Ok(None) };
        let words =
            SmallVec::<[_; 16]>::from_iter(request.words.iter().map(|it| &bytes[it.clone()]));
        if command.has(Property::SelectsDatabase) {
            let db = words[1].integer_in(0..=self.attempt.host.config().databases as i64 - 1);
            self.db = db
                .or(Err(lasting("a database is selected that cluster-databases leaves out")))?
                as _;
            return Ok(None);
        }
        let (mut has_keys, mut is_astray) = (false, false);
        command.for_each_key(&words, |at| {
            has_keys = true;
            is_astray |= !self.attempt.migration.slots.contains(slot_of(words[at]));
        });
        let is = |flags: u64| command.flags & flags == flags;
        let is_scripting = is(const { COMMAND_FLAGS.parse("@scripting") });
        // Redis sends its function libraries before the keys.
        let loads_functions = is(const { COMMAND_FLAGS.parse("write denyoom @scripting") });
        if !loads_functions && (is_astray || !has_keys || is_scripting) {
            Err(lasting(format!("the source sent {}, which is not for these slots", command.name)))
        } else if self
            .user
            .as_ref()
            .is_some_and(|it| permission::check(it, self.db, command, &words).is_err())
        {
            Err(lasting(format!("the source's user may not run {} on these keys", command.name)))
        } else {
            Ok(Some(command))
        }
    }

    /// Waits while writes are paused.
    fn run(&self, slice: Slice) -> Outcome {
        let slice = Arc::new(slice);
        loop {
            self.wait_for_room()?;
            let (slice, client_info) = (Arc::clone(&slice), Arc::clone(&self.client_info));
            let attempt = self.attempt.clone();
            let has_run = self.attempt.hold(self.flush_count, move |host, db| {
                attempt.check()?;
                if db.is_paused() {
                    Ok(false)
                } else {
                    slice.run(host, db, &client_info).map(|()| true)
                }
            })?;
            if has_run {
                return Ok(());
            }
            std::thread::sleep(TICK);
        }
    }

    fn wait_for_room(&self) -> Outcome {
        let (host, started) = (&*self.attempt.host, Instant::now());
        loop {
            let (config, limit) = (host.config(), &host.server_state().keyspace.memory_limit);
            durability::check_disk(host, &config).or(Err(lasting("the disk is failing")))?;
            if config.maxmemory == 0 || limit.assess(&config) == MemoryState::Within {
                return Ok(());
            } else if limit.is_full(&config) || started.elapsed() > EVICTION_PATIENCE {
                return Err(lasting("the keys do not fit within maxmemory"));
            }
            // A worker that has a turn sees that eviction is due.
            self.attempt.host.hold_every_shard(|_, _| {});
            std::thread::sleep(TICK / 10);
        }
    }
}

impl Slice {
    fn run(
        &self,
        host: &dyn Host,
        db: &mut AllShards<'_>,
        client_info: &Arc<ClientInfo>,
    ) -> Outcome {
        let (mut pushes, mut no_worker) = (Pushes::default(), NoWorker);
        let (mut outcome, mut reply) = (Ok(()), Reply::new(false));
        let _account = Account::Data.enter();
        // Nobody may hear of a key that is hidden.
        let interest = db.effects.interest;
        db.observe(Interest::default());
        db.without_expiry(|db| {
            Caller::new(host, &mut no_worker, &mut pushes).replaying(client_info, |caller| {
                outcome = self.commands.iter().try_for_each(|(command, index, words)| {
                    let words = words.iter().map(|word| &self.bytes[word.clone()]);
                    reply.bytes.clear();
                    db.select(*index);
                    caller.call(db, command, &SmallVec::<[_; 16]>::from_iter(words), &mut reply);
                    if !command.has_keys() {
                        db.observe(Interest::default());
                    }
                    let Some(error) = reply.bytes.strip_prefix(b"-") else { return Ok(()) };
                    let error = log::user_data(error.trim_ascii_end());
                    Err(lasting(format!("the source's {} failed here: {error}", command.name)))
                });
            })
        });
        db.observe(interest);
        command_timer::flush();
        outcome
    }
}
