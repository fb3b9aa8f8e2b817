//! Runs commands on behalf of a connection, wherever its shards are held: the commands inside a
//! transaction or a script, and those that need more than their keys.

use super::command_timer;
use super::context::Source;
use super::context::{Caller, LocalWorker};
use super::output_limits::{self, ReplyCharges};
use super::permission;
use super::restrictions::Busy;
use super::restrictions::Restrictions;
use super::scripting::Scripting;
use super::session::ClusterFlags;
use super::table::{Command, Property, Run};
use super::{Args, Client, ClientInfo, Error, Host, Outcome, Session, journal, undeclared};
use crate::acl::User;
use crate::pubsub::Pushes;
use minium_base::config::Config;
use minium_base::memory::Account;
use minium_base::resp::Reply;
use minium_keyspace::{Db, Key};
use std::sync::Arc;

/// How many cached keys one command makes the server forget, to get under its limit.
const MAX_READERS_EVICTED: usize = 2000;

impl<'a> Caller<'a> {
    #[inline]
    pub fn new(
        host: &'a dyn Host,
        local_worker: &'a mut dyn LocalWorker,
        pushes: &'a mut Pushes,
    ) -> Self {
        Self {
            host,
            server_state: host.server_state(),
            local_worker,
            pushes,
            client_info: None,
            user: None,
            source: Source::Exec,
            is_tracked: false,
            cluster_flags: ClusterFlags::default(),
            is_replaying: false,
            failed_calls: Vec::new(),
            busy: None,
            charges: ReplyCharges::default(),
            modules: Default::default(),
        }
    }

    /// Runs one of a connection's own requests.
    pub fn on_behalf_of(
        &mut self,
        client_info: &'a Arc<ClientInfo>,
        user: &Option<Arc<User>>,
        is_tracked: bool,
        request: impl FnOnce(&mut Self) -> Outcome,
    ) -> Outcome {
        (self.client_info, self.is_tracked) = (Some(client_info), is_tracked);
        self.user.clone_from(user);
        let outcome = request(self);
        if let Some(busy) = self.busy.take() {
            self.end_busy(busy);
        }
        outcome
    }

    #[cold]
    pub(super) fn end_busy(&self, busy: Busy) {
        self.host.set_busy(busy, false);
        minium_modules::busy_text().lock().unwrap().take();
    }

    /// Runs commands that a primary, or an append-only file, has accepted already.
    pub fn replaying(&mut self, client_info: &Arc<ClientInfo>, work: impl FnOnce(&mut Caller<'_>)) {
        let mut caller =
            Caller { is_replaying: true, ..Caller::new(self.host, self.local_worker, self.pushes) };
        _ = caller.on_behalf_of(client_info, &None, false, |caller| {
            work(caller);
            Ok(())
        });
    }

    #[inline]
    pub fn check_write(&self, db: &Db<'_>) -> Outcome {
        if self.is_replaying {
            return Ok(());
        }
        super::admission::check_write(self.host, db.config(), self.restrictions())
    }

    #[inline]
    pub fn is_replaying(&self) -> bool {
        self.is_replaying
    }

    pub fn host(&self) -> &'a dyn Host {
        self.host
    }

    #[inline]
    pub fn scripting(&self) -> &'a Scripting {
        &self.server_state.scripting
    }

    #[inline]
    pub fn restrictions(&self) -> Restrictions {
        self.server_state.restrictions.get()
    }

    pub fn client_info(&self) -> &'a Arc<ClientInfo> {
        self.client_info.expect("a request is running")
    }

    /// Whether the access rules would let it call this.
    pub fn may_call(&self, db: usize, command: &Command, words: &[&[u8]]) -> bool {
        self.user.as_ref().is_none_or(|user| permission::check(user, db, command, words).is_ok())
    }

    /// For a script that is past `busy-reply-threshold`, to call every millisecond or so. From the
    /// first call until the request is over, every core answers -BUSY.
    pub fn serve_while_busy(&mut self, busy: Busy) {
        if self.busy.is_none() {
            self.busy = Some(busy);
            self.host.set_busy(busy, true);
        }
        self.local_worker.serve_while_busy();
    }

    /// Runs a command inside a script or a transaction, and writes its reply or its error. The
    /// arity has been checked, and the shards are held: all of them, if `Command::holds_every_shard`.
    /// The protocol is `reply`'s. SELECT changes `db`, and nothing changes the connection.
    #[inline]
    pub fn call(
        &mut self,
        db: &mut Db<'_>,
        command: &'static Command,
        words: &[&[u8]],
        reply: &mut Reply,
    ) {
        self.nest(db, command, words, reply, false);
    }

    /// Like `call`, for a primary's command. A quick one is only counted, as a client's would be, so
    /// follow the last with `command_timer::flush`.
    #[inline]
    pub fn call_replayed(
        &mut self,
        db: &mut Db<'_>,
        command: &'static Command,
        args: &Args<'_>,
        reply: &mut Reply,
    ) {
        let is_counted = |server_state| {
            command_timer::count_in_run(command)
                || command_timer::is_quick(command, server_state)
                    && command_timer::join_run(command)
        };
        let Run::Data(handler) = command.run else { return self.call(db, command, args, reply) };
        if self.restrictions().has(Restrictions::MONITORED) || !is_counted(self.server_state) {
            return self.call(db, command, args, reply);
        }
        let start = reply.mark();
        let outcome = journal::around(db, command, args, |db| handler(db, args, reply));
        let outcome =
            if db.has_undeclared_key() { undeclared::check(db, command.name) } else { outcome };
        if let Err(error) = outcome {
            reply.rewind(start);
            error.report(command, reply);
        }
        self.finish(db, command, args);
    }

    /// Like `call`, in a section, for a transaction that may change its connection.
    pub fn call_as_client(
        &mut self,
        db: &mut Db<'_>,
        command: &'static Command,
        words: &[&[u8]],
        reply: &mut Reply,
    ) {
        let session = self.local_worker.session(self.client_info());
        (self.is_tracked, self.user) = (session.is_tracked(), session.restricted_user());
        db.set_no_touch(session.is_no_touch);
        self.nest(db, command, words, reply, true);
    }

    #[inline]
    fn nest(
        &mut self,
        db: &mut Db<'_>,
        command: &'static Command,
        words: &[&[u8]],
        reply: &mut Reply,
        as_client: bool,
    ) {
        if let Some(user) = &self.user
            && let Err(error) = permission::enforce(
                self.host,
                self.client_info(),
                user,
                (self.source, db.index()),
                command,
                words,
            )
        {
            command_timer::rejected(Some(command), &error.text(command.name));
            return error.write(command.name, reply);
        }
        let args = Args::new(words);
        // What is replayed was routed by these very keys.
        if !db.holds_every_shard()
            && !self.is_replaying
            && let Err(error) = undeclared::check_nested(db, command, &args)
        {
            command_timer::rejected(Some(command), &error.text(command.name));
            return error.write(command.name, reply);
        }
        let start = reply.mark();
        self.show_monitors(db, command, words, false);
        let was_nested = std::mem::replace(&mut db.effects.is_nested, true);
        let account = command.uses_scratch_memory().then(|| Account::Clients.enter());
        let (outcome, nanos) = journal::around(db, command, words, |db| {
            let timed = command_timer::time(|| self.run(db, command, &args, reply, as_client));
            // As in Redis, what modules write on hearing of a change is recorded before it.
            if db.effects.interest.modules != 0 {
                self.announce(db);
            }
            timed
        });
        drop(account);
        db.effects.is_nested = was_nested;
        self.show_monitors(db, command, words, true);
        command_timer::record(
            command,
            nanos,
            words,
            (self.server_state, self.client_info().owner.id),
        );
        let outcome =
            if db.has_undeclared_key() { undeclared::check(db, command.name) } else { outcome };
        if let Err(error) = outcome {
            reply.rewind(start);
            match error {
                Error::Blocked(_) if command.has(Property::NullWhenNested) => reply.null(),
                Error::Blocked(_) => reply.null_array(),
                _ => error.report(command, reply),
            }
        }
        self.finish(db, command, words);
    }

    /// Shows monitors a command that is about to run, if it is a script, or else one that has run.
    #[inline(always)]
    pub fn show_monitors(
        &mut self,
        db: &Db<'_>,
        command: &Command,
        words: &[&[u8]],
        has_run: bool,
    ) {
        let is_script = matches!(command.run, Run::Script(_));
        if is_script != has_run && self.restrictions().has(Restrictions::MONITORED) {
            let client = matches!(self.source, Source::Exec).then(|| &**self.client_info());
            self.server_state.show_monitors(command, words, (db.index(), client), self.pushes);
        }
    }

    /// Calls a command's handler, whichever kind it is.
    #[inline]
    pub fn run(
        &mut self,
        db: &mut Db<'_>,
        command: &'static Command,
        args: &Args<'_>,
        reply: &mut Reply,
        as_client: bool,
    ) -> Outcome {
        match command.run {
            Run::Loaded(loaded) => self.run_loaded(db, command, loaded, args, reply),
            Run::Client(_) if command.has(Property::ChangesUser) && as_client => self
                .run_with_judges(db, args, |caller, db| {
                    caller.run_on_session(db, command, args, reply, true)
                }),
            Run::Data(handler) => handler(db, args, reply),
            Run::Hosted(handler) => handler(self, db, args, reply),
            Run::Script(handler) => {
                self.source = Source::Script;
                let outcome = handler(self, db, args, reply);
                self.source = Source::Exec;
                outcome
            }
            Run::Client(_) | Run::Server(_) => {
                self.run_on_session(db, command, args, reply, as_client)
            }
            Run::Container | Run::Prepared(_) => Err(Error::Arity),
        }
    }

    fn run_on_session(
        &mut self,
        db: &mut Db<'_>,
        command: &Command,
        args: &Args<'_>,
        reply: &mut Reply,
        as_client: bool,
    ) -> Outcome {
        let (host, client_info, mut detached) = (self.host, self.client_info(), None);
        let session = if as_client {
            self.local_worker.session(client_info)
        } else {
            detached.insert(Session::detached(client_info, db.index(), reply.resp3))
        };
        // Not the batch's settings, which an earlier CONFIG SET in this section may have replaced.
        let client = &mut Client { session, config: &host.config(), host };
        let outcome = match command.run {
            Run::Client(handler) => handler(client, args, reply),
            Run::Server(handler) => {
                let all = &mut db.all_shards().expect("it was routed to every shard");
                handler(client, all, args, reply)
            }
            _ => unreachable!("it needs no session"),
        };
        db.select(client.session.db);
        let config = host.config();
        db.observe(host.subscriptions().interest(&config));
        limit_readers(db, config.tracking_table_max_keys);
        outcome
    }

    /// After each command, nested or not: tells listeners what it did, and notes what it read.
    #[inline]
    pub fn finish(&mut self, db: &mut Db<'_>, command: &Command, words: &[&[u8]]) {
        if db.effects.unsettled.get() {
            self.announce(db);
        }
        if self.is_tracked {
            self.add_reader(db, command, words, self.client_info().owner.id);
        }
        if self.pushes.uncounted_bytes > output_limits::PUSH_STEP {
            output_limits::check_pushes(self.host, db.config(), self.pushes);
        }
    }

    /// Charges `client` for the reply that begins at `start`, or drops that if it has been closed.
    pub fn charge_reply(&mut self, config: &Config, client: u64, reply: &mut Reply, start: usize) {
        self.charges.charge((self.host, config), client, reply, start);
    }

    pub fn announce(&mut self, db: &mut Db<'_>) {
        db.settle_reads();
        db.effects.absent.clear();
        if !db.effects.notices.is_empty() {
            if db.effects.interest.modules != 0 {
                return self.announce_with_modules(db);
            }
            self.host.subscriptions().announce(db.effects, self.pushes);
        }
    }

    pub fn add_reader(&mut self, db: &mut Db<'_>, command: &Command, words: &[&[u8]], client: u64) {
        // A script's reads are noted one by one.
        if command.is_read_only() {
            command
                .for_each_key(words, |position| db.add_reader(Key::new(words[position]), client));
            limit_readers(db, db.config().tracking_table_max_keys);
            self.announce(db);
        }
    }
}

fn limit_readers(db: &mut Db<'_>, limit: usize) {
    if limit > 0 {
        db.limit_readers(limit, MAX_READERS_EVICTED);
    }
}
