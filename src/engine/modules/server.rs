//! What the server does for modules where shards are held.

use super::host::{find_client, stand_in, user_of};
use crate::engine::context::{ModuleCalls, Source};
use crate::engine::restrictions::Restrictions;
use crate::engine::table::flags::COMMAND_FLAGS;
use crate::engine::table::{self, Command, Property, Run};
use crate::engine::{Args, Busy, Caller, Error, admission, command_timer};
use crate::engine::{journal, permission, redirection, undeclared};
use minium_base::Targets;
use minium_base::config::Config;
use minium_base::resp::Reply;
use minium_keyspace::{Class, Db, Notice};
use minium_modules::{Call, Called, Ending, Failure, Nesting, Server};
use std::sync::Arc;

/// Of modules within commands within modules, which share one stack.
const MAX_DEPTH: u8 = 32;

pub(super) struct Entered<'a, 'c, 'd> {
    caller: &'a mut Caller<'c>,
    db: &'a mut Db<'d>,
    /// The settings, once a call may have changed them.
    config: Option<Arc<Config>>,
}

pub(super) fn count_failure(command: &'static Command, failure: Option<Failure>) {
    match failure {
        Some(Failure::Own(text)) => command_timer::failed(command, Some(&text)),
        Some(Failure::Relayed) => command_timer::failed(command, None),
        None => {}
    }
}

impl<'a, 'c, 'd> Entered<'a, 'c, 'd> {
    #[inline]
    pub(super) fn new(caller: &'a mut Caller<'c>, db: &'a mut Db<'d>) -> Self {
        Self { caller, db, config: None }
    }

    /// The checks come in Redis's order.
    fn admit(&mut self, call: &Call<'_>) -> Result<&'static Command, (i32, Error)> {
        let (words, caller) = (call.words, &*self.caller);
        let (host, config) = (caller.host, self.config.as_deref().unwrap_or(self.db.config()));
        let command = table::resolve(words).map_err(|error| (libc::ENOENT, error))?;
        let name = command.name;
        let is = |flags: u64| command.flags & flags != 0;
        let refuse = |code, text: String| Err((code, text.into()));
        if !command.accepts(words.len()) {
            return refuse(
                libc::EINVAL,
                format!("ERR wrong number of arguments for '{name}' command"),
            );
        }
        if caller.modules.depth > MAX_DEPTH {
            return refuse(libc::ELOOP, "ERR Modules' calls are nested too deeply".into());
        }
        if call.is_scripted && is(const { COMMAND_FLAGS.parse("noscript") }) {
            return refuse(
                libc::ESPIPE,
                format!("ERR command '{name}' is not allowed on script mode"),
            );
        }
        let writes =
            is(const { COMMAND_FLAGS.parse("write") }) || command.declares_writes(host, words);
        let is_full = || config.maxmemory > 0 && self.db.keyspace().memory_limit.is_full(config);
        if call.obeys_maxmemory && command.needs_memory() && !caller.is_replaying && is_full() {
            return Err((libc::ENOSPC, Error::OUT_OF_MEMORY));
        }
        if call.is_read_only && writes {
            return refuse(
                libc::ENOSPC,
                format!("ERR Write command '{name}' was called while write is not allowed."),
            );
        }
        if call.is_scripted && writes && !caller.is_replaying {
            admission::check_write(host, config, caller.restrictions())
                .map_err(|it| (libc::ESPIPE, it))?;
        }
        let needs_fresh_data = call.is_scripted && !is(const { COMMAND_FLAGS.parse("stale") });
        if needs_fresh_data && caller.restrictions().has(Restrictions::STALE) {
            return Err((libc::ESPIPE, admission::STALE));
        }
        if let Some(user) = &call.user {
            let client_info = find_client(host, call.client).unwrap_or_else(|| stand_in(host));
            permission::enforce(
                host,
                &client_info,
                &user_of(user),
                (Source::Module, call.db),
                command,
                words,
            )
            .map_err(|error| (libc::EACCES, error))?;
        }
        if let Some(map) =
            self.db.slot_map().filter(|_| config.cluster_enabled && !caller.is_replaying)
            && let Err(error) = redirection::check(
                host,
                map,
                config,
                caller.cluster_flags,
                Some(self.db),
                |visit| visit(command, words),
            )
        {
            return match error.text(name).starts_with(b"CLUSTERDOWN") {
                true => refuse(
                    libc::ENETDOWN,
                    format!("ERR Can not execute a command '{name}' while the cluster is down"),
                ),
                false => refuse(
                    libc::EPERM,
                    "ERR Attempted to access a non local key in a cluster node".into(),
                ),
            };
        }
        if command.has(Property::StartsStream)
            || command.has(Property::BeginsTransaction)
            || matches!(command.run, Run::Prepared(_))
        {
            return refuse(
                libc::EPERM,
                format!(
                    "ERR {} isn't allowed for a DENY BLOCKING client",
                    name.to_ascii_uppercase()
                ),
            );
        }
        if !self.db.holds_every_shard() {
            undeclared::check_nested(self.db, command, &Args::new(words))
                .map_err(|it| (libc::EPERM, it))?;
        }
        Ok(command)
    }
}

/// Like `Caller::call`, and a command that blocks says so.
fn run_call(
    caller: &mut Caller<'_>,
    db: &mut Db<'_>,
    command: &'static Command,
    call: &Call<'_>,
    reply: &mut Reply,
) -> Called {
    let (words, muted) = (call.words, db.effects.journal.muted.get());
    db.effects.journal.muted.set(muted.with(Targets::ALL.with(call.targets, false), true));
    let was_nested = std::mem::replace(&mut db.effects.is_nested, true);
    caller.modules.may_block = call.may_block && command.loaded().is_some();
    let (outcome, nanos) = journal::around(db, command, words, |db| {
        let timed =
            command_timer::time(|| caller.run(db, command, &Args::new(words), reply, false));
        caller.announce(db);
        timed
    });
    db.effects.is_nested = was_nested;
    db.effects.journal.muted.set(muted);
    caller.show_monitors(db, command, words, true);
    match outcome {
        Ok(()) => {}
        Err(Error::Blocked(wait))
            if call.may_block && (wait.module.is_some() || !wait.keys.is_empty()) =>
        {
            return Called::Blocked(wait);
        }
        Err(error) => {
            reply.bytes.clear();
            match error {
                Error::Blocked(_) if command.has(Property::NullWhenNested) => reply.null(),
                Error::Blocked(_) => reply.null_array(),
                _ => error.report(command, reply),
            }
        }
    }
    if !(caller.is_replaying && caller.restrictions().has(Restrictions::LOADING)) {
        command_timer::record(command, nanos, words, (caller.server_state, call.client));
    }
    caller.finish(db, command, words);
    Called::Replied
}

impl Server for Entered<'_, '_, '_> {
    #[inline]
    fn db(&mut self, index: usize) -> Db<'_> {
        match &self.config {
            None => self.db.other(index),
            Some(config) => {
                let mut db = self.db.with_config(config);
                db.select(index);
                db
            }
        }
    }

    fn call(&mut self, call: &Call<'_>, reply: &mut Reply) -> Called {
        let command = match self.admit(call) {
            Ok(_) if call.is_dry_run => return Called::Allowed,
            Ok(command) => command,
            Err((code, error)) => return Called::Refused(code, error.text("").into_owned()),
        };
        let (outer, mut config) = (&mut *self.caller, self.config.clone());
        if matches!(command.run, Run::Script(_)) && !call.obeys_maxmemory {
            let current = config.as_deref().unwrap_or(self.db.config());
            config = (current.maxmemory > 0)
                .then(|| Arc::new(Config { maxmemory: 0, ..current.clone() }))
                .or(config);
        }
        let config = config.as_deref().unwrap_or(self.db.config());
        let db = &mut self.db.with_config(config);
        db.select(call.db);
        // Whatever a command does to its connection must not reach the module's client.
        let has_client =
            outer.client_info.is_some_and(|it| it.owner.id == call.client && call.client != 0);
        let keeps_client = has_client && !matches!(command.run, Run::Client(_) | Run::Server(_));
        let own = (!keeps_client).then(|| stand_in(outer.host));
        let mut caller = Caller {
            client_info: own.as_ref().or(outer.client_info),
            user: call.user.as_ref().map(user_of).filter(|user| !user.is_unrestricted()),
            is_tracked: outer.is_tracked && keeps_client,
            cluster_flags: outer.cluster_flags,
            is_replaying: outer.is_replaying,
            busy: outer.busy.take(),
            modules: ModuleCalls { waiting_client: 0, ..outer.modules },
            ..Caller::new(outer.host, outer.local_worker, outer.pushes)
        };
        let called = run_call(&mut caller, db, command, call, reply);
        outer.busy = caller.busy;
        if matches!(command.run, Run::Server(_)) {
            self.config = Some(outer.host.config());
        }
        called
    }

    fn edit(&mut self, index: usize, words: &[&[u8]], reply: &mut Reply) -> bool {
        let Some(Command { run: Run::Data(handler), .. }) = table::find_original(words[0]) else {
            unreachable!("modules edit keys with data commands")
        };
        let db = &mut self.db(index);
        let (effects, tally) = (&*db.effects, &db.effects.tally);
        let (muted, earlier) = (effects.journal.muted.replace(Targets::ALL), effects.notices.len());
        let (changes, hits, misses) = (tally.changes, tally.hits.get(), tally.misses.get());
        let outcome = handler(db, &Args::new(words), reply);
        db.settle_reads();
        let is_own = |notice: &mut Notice| match notice {
            Notice::Event(_, event) => !matches!(event.0, Class::New | Class::Expired),
            other => matches!(other, Notice::Fields(..)),
        };
        db.effects.notices.extract_if(earlier.., is_own).for_each(drop);
        if !db.has_undeclared_key() {
            db.effects.journal.muted.set(muted);
        }
        db.effects.tally.changes = changes;
        db.effects.tally.hits.set(hits);
        db.effects.tally.misses.set(misses);
        outcome.is_ok()
    }

    fn announce(&mut self) {
        self.caller.announce(self.db);
    }

    fn nesting(&self) -> Nesting {
        Nesting {
            client: self.caller.client_info.map_or(0, |it| it.owner.id),
            is_in_script: self.db.is_in_script,
            is_in_transaction: self.caller.modules.is_in_transaction,
            is_replayed: self.caller.is_replaying,
        }
    }

    fn is_waiting(&self, client: u64, block: u64) -> bool {
        let waiter = self.caller.server_state.keyspace.blocked.of_client(client);
        waiter.is_some_and(|waiter| waiter.wait.module.as_ref().is_some_and(|it| it.block == block))
    }

    fn end_wait(&mut self, Ending { client, block, reply, failure, nanos }: Ending) {
        let state = self.caller.server_state;
        let waiter =
            state.keyspace.blocked.of_client(client).filter(|_| self.is_waiting(client, block));
        if let Some(waiter) = waiter
            && let Some(claim) = waiter.claim()
        {
            let is_answered = reply.is_some();
            claim.serve(reply.unwrap_or_default(), &state.keyspace.blocked);
            if is_answered {
                let (command, words) = (Command::of(&waiter), Vec::from_iter(waiter.words.iter()));
                command_timer::record(command, nanos, &words, (state, client));
                count_failure(command, failure);
            }
            // Its module may have written for it earlier, from a thread.
            let config = self.db.config();
            self.db.effects.journal.wants_sync |=
                config.appendonly && state.persistence.sync_policy(config) == "always";
            self.db.effects.served.push(Arc::clone(&waiter));
        }
    }

    fn serve_while_busy(&mut self) {
        self.caller.serve_while_busy(Busy::Script);
    }
}
