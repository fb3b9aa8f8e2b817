//! A running script's side of the server: which commands it may call, and when it has run too long.

use crate::engine::FailedCall;
use crate::engine::command_timer;
use crate::engine::name_cache::NameCache;
use crate::engine::prelude::*;
use crate::engine::restrictions::Restrictions;
use crate::engine::slow_scripts::Slow;
use crate::engine::table::flags::COMMAND_FLAGS;
use crate::engine::{Busy, Caller, redirection, table};
use minium_base::Targets;
use minium_base::log;
use minium_base::slots::{Slot, slot_of};
use minium_lua::{Dispatcher, Failure, Flags};
use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

const KILLED: &str = "ERR Script killed by user with SCRIPT KILL...";
/// How often a slow script's core answers its sockets.
const SERVING_INTERVAL: Duration = Duration::from_micros(500);

/// A script or a function, and how it was called.
pub struct Invocation<'a> {
    pub kind: Busy,
    pub name: &'a [u8],
    /// `None` for a script with no `#!` line.
    pub flags: Option<Flags>,
    /// It was called by one of the `_RO` commands.
    pub is_read_only: bool,
    pub args: &'a Args<'a>,
}

struct Running<'a, 'c, 'd> {
    invocation: &'a Invocation<'a>,
    caller: &'a mut Caller<'c>,
    db: &'a mut Db<'d>,
    may_write: bool,
    /// The server was full when it started.
    lacks_memory: bool,
    has_written: bool,
    /// In a cluster, the slot that its keys must be in.
    slot: Option<Slot>,
    /// The first poll, which comes soon enough to spare short scripts a look at the clock.
    started: Option<Instant>,
    /// Once it is slow, with when its core last answered its sockets.
    slow: Option<(Arc<Slow>, Instant)>,
    /// The first reply to TIME, which stands still until the script is slow.
    time: Vec<u8>,
}

impl Invocation<'_> {
    /// Calls `run` with the script's dispatcher, unless its flags forbid it to start.
    #[inline]
    pub fn start(
        &self,
        caller: &mut Caller<'_>,
        db: &mut Db<'_>,
        run: impl FnOnce(&mut dyn Dispatcher) -> Result<(), Failure>,
    ) -> Outcome {
        if db.config().cluster_enabled
            && self.flags.is_some_and(|flags| flags.has(Flags::NO_CLUSTER))
        {
            return Err(Error::Fixed(
                "ERR Can not run script on cluster, 'no-cluster' flag is set.",
            ));
        }
        let declares_writes = self.flags.map(|flags| !flags.has(Flags::NO_WRITES));
        if self.is_read_only && declares_writes == Some(true) {
            return Err(Error::Fixed(
                "ERR Can not execute a script with write flag using *_ro command.",
            ));
        }
        if declares_writes == Some(true) {
            caller.check_write(db)?;
        }
        let allows_oom = self.flags.is_some_and(|flags| flags.has(Flags::ALLOW_OOM));
        let lacks_memory = !allows_oom && db.is_full();
        if lacks_memory && declares_writes == Some(true) {
            return Err(Error::OUT_OF_MEMORY);
        }
        let selected = db.index();
        db.is_in_script = true;
        let outcome = run(&mut Running {
            invocation: self,
            caller,
            db,
            may_write: declares_writes.unwrap_or(!self.is_read_only),
            lacks_memory,
            has_written: false,
            slot: None,
            started: None,
            slow: None,
            time: Vec::new(),
        });
        db.is_in_script = false;
        db.effects.journal.muted.set(Default::default());
        db.select(selected);
        Ok(outcome?)
    }
}

impl Running<'_, '_, '_> {
    #[inline]
    fn admit(&mut self, command: &'static Command, words: &[&[u8]]) -> Outcome {
        if !command.accepts(words.len()) {
            return Err(Error::Fixed("ERR Wrong number of args calling Redis command from script"));
        }
        if command.flags & const { COMMAND_FLAGS.parse("noscript") } != 0 {
            return Err(Error::Fixed("ERR This Redis command is not allowed from script"));
        }
        let writes = command.flags & const { COMMAND_FLAGS.parse("write") } != 0;
        if !self.may_write && (writes || command.has(Property::MayReplicate)) {
            return Err(Error::Fixed("ERR Write commands are not allowed from read-only scripts."));
        }
        if self.caller.restrictions().has(Restrictions::STALE)
            && command.flags & const { COMMAND_FLAGS.parse("stale") } == 0
            && !self.caller.is_replaying()
        {
            return Err(Error::Fixed("ERR Can not execute the command on a stale replica"));
        }
        if self.db.config().cluster_enabled && !self.db.is_replaying() {
            self.check_slot(command, words)?;
        }
        // Once it has written it is never refused memory, which would leave its work half done.
        if writes && !self.has_written && self.caller.may_call(self.db.index(), command, words) {
            self.caller.check_write(self.db)?;
            if self.lacks_memory && command.needs_memory() {
                return Err(Error::OUT_OF_MEMORY);
            }
            if self.slow.as_ref().is_some_and(|(slow, _)| !slow.begin_write()) {
                return Err(Error::Fixed(KILLED));
            }
            self.has_written = true;
        }
        Ok(())
    }

    /// A script cannot be redirected once it has begun.
    #[inline(never)]
    fn check_slot(&mut self, command: &'static Command, words: &[&[u8]]) -> Outcome {
        let Some(map) = self.db.slot_map() else { return Ok(()) };
        let cluster_flags = self.caller.cluster_flags;
        let outcome = redirection::check(
            self.caller.host(),
            map,
            self.db.config(),
            cluster_flags,
            Some(self.db),
            |visit| visit(command, words),
        );
        let Invocation { flags, args, .. } = self.invocation;
        let mut is_astray = false;
        if flags.is_some_and(|flags| !flags.has(Flags::ALLOW_CROSS_SLOT_KEYS)) {
            self.slot =
                self.slot.or(args.get(3).filter(|_| args[2] != b"0").map(|key| slot_of(key)));
            command.for_each_key(words, |at| {
                is_astray |= *self.slot.get_or_insert(slot_of(words[at])) != slot_of(words[at])
            });
        }
        let text = outcome.err().map(|error| error.text("").into_owned());
        Err(Error::Fixed(match text.as_deref() {
            None if !is_astray => return Ok(()),
            Some(text) if text.starts_with(b"CLUSTERDOWN") => {
                "ERR Script attempted to access keys while the cluster is down"
            }
            Some(text) if !text.starts_with(b"CROSSSLOT") => {
                "ERR Script attempted to access a non local key in a cluster node"
            }
            _ => "ERR Script attempted to access keys that do not hash to the same slot",
        }))
    }

    #[cold]
    fn become_slow(&self, started: Instant) -> Arc<Slow> {
        let &Invocation { kind, name, args, .. } = self.invocation;
        log::warning(format_args!(
            "Script {} has run for {} ms, so clients are now answered BUSY",
            String::from_utf8_lossy(name),
            started.elapsed().as_millis(),
        ));
        self.caller.scripting().slow.add(kind, name, args, started, self.has_written)
    }
}

#[cold]
fn refuse(command: Option<&'static Command>, error: &Error, reply: &mut Reply) {
    command_timer::rejected(command, &error.text(""));
    error.write("", reply);
}

thread_local! {
    static NAMES: RefCell<NameCache> = const { RefCell::new(NameCache::EMPTY) };
}

impl Running<'_, '_, '_> {
    #[inline]
    fn dispatch(&mut self, words: &[&[u8]], reply: &mut Reply) {
        let cached = NAMES.with_borrow_mut(|names| names.find(words[0]));
        let Some(command) = cached.or_else(|| table::resolve(words).ok()) else {
            return refuse(
                None,
                &Error::Fixed("ERR Unknown Redis command called from script"),
                reply,
            );
        };
        if let Err(error) = self.admit(command, words) {
            return refuse(Some(command), &error, reply);
        }
        self.caller.call(self.db, command, words, reply);
        if command.has(Property::FrozenInScript) && self.slow.is_none() {
            if self.time.is_empty() {
                self.time.clone_from(&reply.bytes);
            }
            reply.bytes.clone_from(&self.time);
        }
    }
}

impl Dispatcher for Running<'_, '_, '_> {
    fn call(&mut self, words: &[&[u8]], reply: &mut Reply) {
        match self.caller.filtered(words) {
            Some(words) => self.dispatch(&Vec::from_iter(words.iter().map(Vec::as_slice)), reply),
            None => self.dispatch(words, reply),
        }
        if self.caller.is_replaying()
            && let Some(error) = reply.bytes.strip_prefix(b"-")
        {
            let (name, error) = (words[0].to_vec(), error.trim_ascii_end().to_vec());
            self.caller.failed_calls.push(FailedCall { name, error });
        }
    }

    fn permits(&mut self, words: &[&[u8]]) -> Result<bool, &'static str> {
        let command = table::resolve(words)
            .map_err(|_| "ERR Invalid command passed to redis.acl_check_cmd()")?;
        if !command.accepts(words.len()) {
            return Err("ERR Wrong number of args for redis.acl_check_cmd()");
        }
        Ok(self.caller.may_call(self.db.index(), command, words))
    }

    fn propagate_to(&mut self, targets: Targets) {
        self.db.effects.journal.muted.set(Targets::ALL.with(targets, false));
    }

    fn poll(&mut self) -> Result<(), &'static str> {
        let now = Instant::now();
        let started = *self.started.get_or_insert(now);
        match &mut self.slow {
            Some((_, served)) if now - *served < SERVING_INTERVAL => {}
            Some((_, served)) => {
                *served = now;
                self.caller.serve_while_busy(self.invocation.kind);
            }
            None => {
                let threshold = self.db.config().busy_reply_threshold as u64;
                if threshold > 0 && now - started >= Duration::from_millis(threshold) {
                    self.slow = Some((self.become_slow(started), now));
                    self.caller.serve_while_busy(self.invocation.kind);
                }
            }
        }
        if self.slow.as_ref().is_some_and(|(slow, _)| slow.is_killed()) {
            Err(KILLED)
        } else {
            Ok(())
        }
    }
}
