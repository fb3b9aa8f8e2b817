//! Whether a command may run now, decided before it is routed, so that it never fails on one shard
//! only. None of this is asked while the session is plain and the server has no restriction.

use super::mode::Mode;
use super::restrictions::Restrictions;
use super::table::flags::COMMAND_FLAGS;
use super::table::{Command, Property, Run};
use super::{
    Busy, Client, ClientInfo, Error, Host, Outcome, Session, durability, job, permission,
    redirection,
};

use minium_base::config::Config;
use minium_lua::Flags;

pub const STALE: Error = Error::Fixed(
    "MASTERDOWN Link with MASTER is down and replica-serve-stale-data is set to 'no'.",
);

/// The checks come in Redis's order, since the first to fail chooses the error.
#[inline]
pub fn check(
    client: &mut Client<'_>,
    mode: &Mode,
    restrictions: Restrictions,
    command: &'static Command,
    words: &[&[u8]],
) -> Outcome {
    let session = &*client.session;
    let is = |flags: u64| command.flags & flags != 0;
    if !command.accepts(words.len()) {
        return Err(Error::Arity);
    }
    if !session.is_free() {
        permission::admit(client.host, session, command, words)?;
    }
    if session.transaction.is_some() && is(const { COMMAND_FLAGS.parse("no_multi") }) {
        return Err(Error::Fixed("ERR Command not allowed inside a transaction"));
    }
    // It is checked again where it runs. This is for queueing, and to come before a replica's refusal.
    if let Some(map) = &mode.slot_map {
        redirection::check(
            client.host,
            map,
            client.config,
            session.cluster_flags,
            None,
            |visit| visit(command, words),
        )?;
    }
    if session.follows_redirects {
        check_role(client, mode, command, words)?;
    }
    // Outside a transaction, memory is checked where the command runs.
    if session.transaction.is_some()
        && command.needs_memory()
        && client.config.maxmemory > 0
        && client.host.server_state().keyspace.memory_limit.is_full(client.config)
    {
        return Err(Error::OUT_OF_MEMORY);
    }
    let needs = if restrictions.is_empty() {
        Needs::default()
    } else {
        Needs::of(client.host, session, command, words)
    };
    if needs.writes {
        check_write(client.host, client.config, restrictions)?;
    } else if restrictions.has(Restrictions::DISK_FAILED) && command.has(Property::ChecksDisk) {
        durability::check_disk(client.host, client.config)?;
    }
    if session.is_subscribed && !session.resp3 && !command.has(Property::AllowedWhileSubscribed) {
        let allowed = "only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed";
        return Err(
            format!("ERR Can't execute '{}': {allowed} in this context", command.name).into()
        );
    }
    if restrictions.has(Restrictions::STALE) && needs.fresh_data {
        return Err(STALE);
    }
    if restrictions.has(Restrictions::LOADING) && needs.loaded_data {
        return Err(Error::Fixed("LOADING Redis is loading the dataset in memory"));
    }
    let allows_busy = || {
        is(const { COMMAND_FLAGS.parse("allow_busy") })
            && command.allow_busy_if.is_none_or(|test| test(words))
    };
    if restrictions.is_busy() && !allows_busy() {
        let is_script = restrictions.has(Restrictions::BUSY_SCRIPTS);
        return Err(if is_script { Busy::Script } else { Busy::Function }.refusal());
    }
    if (session.is_monitor || session.is_replica)
        && (is(const { COMMAND_FLAGS.parse("readonly") })
            || command.may_replicate(client.host, words))
    {
        return Err(Error::Fixed("ERR Replica can't interact with the keyspace"));
    }
    Ok(())
}

/// Outside a cluster, a replica sends writes to its primary, and reads too unless READONLY came first.
#[cold]
fn check_role(client: &Client<'_>, mode: &Mode, command: &Command, words: &[&[u8]]) -> Outcome {
    let Some((host, port)) = mode.primary().filter(|_| !client.config.cluster_enabled) else {
        return Ok(());
    };
    let (session, reads) = (&*client.session, const { COMMAND_FLAGS.parse("readonly") });
    let queued = session.transaction.as_ref().filter(|_| command.has(Property::RunsTransaction));
    let flags = queued.map_or(command.flags, |queued| queued.flags);
    let is_redirected = Needs::of(client.host, session, command, words).writes
        || flags & reads != 0 && !session.cluster_flags.reads_replica;
    if is_redirected { Err(format!("REDIRECT {host}:{port}").into()) } else { Ok(()) }
}

/// What a command, or the transaction that it runs, is known to need of the server.
#[derive(Default)]
struct Needs {
    writes: bool,
    fresh_data: bool,
    loaded_data: bool,
}

impl Needs {
    #[inline]
    fn of(host: &dyn Host, session: &Session, command: &Command, words: &[&[u8]]) -> Self {
        let mut needs = Self::default();
        match &session.transaction {
            Some(queued) if command.has(Property::RunsTransaction) => {
                queued.for_each(|it, words| needs.add(host, it, words))
            }
            _ => needs.add(host, command, words),
        }
        needs
    }

    #[inline]
    fn add(&mut self, host: &dyn Host, command: &Command, words: &[&[u8]]) {
        self.writes |= command.flags & const { COMMAND_FLAGS.parse("write") } != 0;
        self.fresh_data |= command.flags & const { COMMAND_FLAGS.parse("stale") } == 0;
        self.loaded_data |= command.flags & const { COMMAND_FLAGS.parse("loading") } == 0;
        if matches!(command.run, Run::Script(_)) {
            let flags = command.declared_flags(host, words);
            self.writes |= command.declares_writes(host, words);
            self.fresh_data |= flags.is_none_or(|flags| !flags.has(Flags::ALLOW_STALE));
        }
    }
}

/// Fails if the disk, or the server's role, forbids writes.
#[inline]
pub fn check_write(host: &dyn Host, config: &Config, restrictions: Restrictions) -> Outcome {
    if restrictions.has(Restrictions::DISK_FAILED) {
        durability::check_disk(host, config)?;
    }
    if restrictions.has(Restrictions::FEW_REPLICAS) {
        Err(Error::Fixed("NOREPLICAS Not enough good replicas to write."))
    } else if restrictions.has(Restrictions::READ_ONLY) {
        Err(Error::Fixed("READONLY You can't write against a read only replica."))
    } else {
        Ok(())
    }
}

/// The reply to a command that was refused before it could run or be queued.
#[cold]
pub fn refuse(client: &mut Client<'_>, command: Option<&Command>, error: Error) -> Error {
    if command.is_some_and(|command| command.has(Property::RunsTransaction)) {
        client.session.end_transaction(client.host);
        return job::aborted(&error);
    }
    if let Some(transaction) = &mut client.session.transaction {
        transaction.is_doomed = true;
    }
    error
}

impl Busy {
    pub fn refusal(self) -> Error {
        if let Some(text) = &*minium_modules::busy_text().lock().unwrap() {
            return format!("BUSY {text}").into();
        }
        let kind = if self == Self::Script { "SCRIPT" } else { "FUNCTION" };
        let advice = format!("You can only call {kind} KILL or SHUTDOWN NOSAVE.");
        format!("BUSY Redis is busy running a script. {advice}").into()
    }
}

impl ClientInfo {
    /// Whether the command is to find expired keys alive. A wait must be timed by the real clock.
    #[cold]
    pub fn imports_with(&self, command: &Command) -> bool {
        !command.may_block()
            && !matches!(command.run, Run::Server(_))
            && self.profile.lock().unwrap().is_import_source
    }
}

impl Session {
    /// Ends what CLIENT CACHING began, unless `command` is only another preamble.
    #[inline]
    pub fn note_done(&mut self, command: &Command) {
        if let Some(tracking) = &mut self.tracking
            && tracking.is_exception
            && self.transaction.is_none()
            && !command.parent().is_some_and(|parent| parent.has(Property::KeepsCachingChoice))
        {
            tracking.is_exception = false;
        }
    }
}
