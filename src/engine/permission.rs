//! Whether a user may make a request, and what they are told if not.

use super::context::Source;
use super::prelude::*;
use super::table::flags::{COMMAND_FLAGS, KEY_FLAGS};
use super::table::{Channels, Run, quotable};
use super::{ClientInfo, Host, Session, client_list};
use crate::acl::{Access, Context, Login, Reason, Refusal, Selector, User};

/// Why a request is refused, and the position of the word at fault. Of several selectors' denials,
/// the greatest is reported: that of the one which got furthest.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct Denial(Reason, usize);

/// All that [`User::plainly_may`] needs to know of a command whose one key follows its name.
#[derive(Clone, Copy)]
pub struct Simple {
    pub number: u16,
    /// The most that it may need, whatever its options.
    pub access: Access,
}

impl Simple {
    pub fn of(command: &Command) -> Option<Self> {
        match (command.run, command.route, command.keys) {
            (Run::Data(_), Route::FirstKey, [key]) if command.key_finder.is_none() => {
                Some(Self { number: command.number() as u16, access: access(key.flags)? })
            }
            _ => None,
        }
    }
}

/// `None` for a word that is placed like a key, and is not one.
fn access(key_flags: u64) -> Option<Access> {
    let reads = key_flags & const { KEY_FLAGS.parse("access") } != 0;
    let writes = key_flags & const { KEY_FLAGS.parse("update insert delete") } != 0;
    (key_flags & const { KEY_FLAGS.parse("not_key") } == 0).then_some(Access::new(reads, writes))
}

fn is_for_anybody(command: &Command) -> bool {
    command.flags & const { COMMAND_FLAGS.parse("no_auth") } != 0
}

/// The arity has been checked.
pub fn check(user: &User, db: usize, command: &Command, words: &[&[u8]]) -> Result<(), Denial> {
    let (number, mut furthest) = (command.number(), Denial(Reason::Database, 0));
    for selector in user.selectors() {
        match check_selector(selector, db, command, number, words) {
            Ok(()) => return Ok(()),
            Err(denial) if denial > furthest => furthest = denial,
            Err(_) => {}
        }
    }
    Err(furthest)
}

fn check_selector(
    selector: &Selector,
    db: usize,
    command: &Command,
    number: usize,
    words: &[&[u8]],
) -> Result<(), Denial> {
    if !selector.databases.are_all() {
        check_databases(selector, db, command, words)?;
    }
    if !selector.commands.allow(number, words.get(1).copied()) && !is_for_anybody(command) {
        return Err(Denial(Reason::Command, 0));
    }
    let mut refused_key = None;
    if !selector.keys.are_all() {
        command.for_each_key(words, |position| {
            let is_refused = |needed| !selector.keys.allow(words[position], needed);
            if refused_key.is_none()
                && access(command.key_flags(words, position)).is_some_and(is_refused)
            {
                refused_key = Some(Denial(Reason::Key, position));
            }
        });
    }
    let channels = &selector.channels;
    let refused_channel = match command.channels {
        _ if channels.allow_all() => None,
        Channels::None => command.loaded().and_then(|loaded| {
            let allows = |&(at, is_pattern): &(usize, bool)| match is_pattern {
                true => channels.allow_pattern(words[at]),
                false => channels.allow(words[at]),
            };
            loaded.definition.channels(words).into_iter().find(|it| !allows(it)).map(|(at, _)| at)
        }),
        Channels::First => (!channels.allow(words[1])).then_some(1),
        Channels::All => (1..words.len()).find(|&at| !channels.allow(words[at])),
        Channels::Patterns => (1..words.len()).find(|&at| !channels.allow_pattern(words[at])),
    };
    refused_key.or(refused_channel.map(|at| Denial(Reason::Channel, at))).map_or(Ok(()), Err)
}

#[cold]
fn check_databases(
    selector: &Selector,
    db: usize,
    command: &Command,
    words: &[&[u8]],
) -> Result<(), Denial> {
    let is_on_data = command.flags & const { COMMAND_FLAGS.parse("@keyspace @read @write") } != 0;
    let mut uses_selected = is_on_data || matches!(command.run, Run::Script(_) | Run::Loaded(_));
    command
        .for_each_key(words, |at| uses_selected |= access(command.key_flags(words, at)).is_some());
    let named = command.named_databases.map_or(Vec::new(), |find| find(words));
    // One that names databases and no key, such as SWAPDB, uses only those.
    uses_selected &= command.named_databases.is_none() || command.has_keys();
    if command.has(Property::UsesEveryDatabase) || uses_selected && !selector.databases.allow(db) {
        return Err(Denial(Reason::Database, 0));
    }
    // A word that is no database's number is left for the command to refuse.
    let index = |at: usize| words[at].integer().ok()?.try_into().ok();
    let refused =
        named.into_iter().find(|&at| index(at).is_some_and(|it| !selector.databases.allow(it)));
    refused.map_or(Ok(()), |at| Err(Denial(Reason::Database, at)))
}

/// A request that finds keys only as it runs takes the right to read every key.
fn check_unnamed_keys(user: &User, db: usize, command: &Command, words: &[&[u8]]) -> Outcome {
    let reads_every_key = |selector: &Selector| {
        selector.keys.are_all_readable()
            && check_selector(selector, db, command, command.number(), words).is_ok()
    };
    match command.reads_any_key.and_then(|refusal| refusal(words)) {
        Some(error) if !user.selectors().any(reads_every_key) => Err(error),
        _ => Ok(()),
    }
}

/// Refuses a request as it is parsed, if its connection has not logged in or its user may not make it.
#[inline(never)]
pub fn admit(
    host: &dyn Host,
    session: &Session,
    command: &'static Command,
    words: &[&[u8]],
) -> Outcome {
    if session.login().must_authenticate() && !is_for_anybody(command) {
        return Err(Error::Fixed("NOAUTH Authentication required."));
    }
    let source = if session.transaction.is_some() { Source::Queueing } else { Source::Client };
    // A refusal is recorded with the connection's latest command.
    session.client_info.set_last_command(command);
    let db = session.transaction.as_ref().and_then(|queued| queued.selected).unwrap_or(session.db);
    enforce(host, &session.client_info, session.login().user(), (source, db), command, words)
}

/// Like `check`, and records a refusal.
#[inline(never)]
pub fn enforce(
    host: &dyn Host,
    client_info: &ClientInfo,
    user: &User,
    (source, db): (Source, usize),
    command: &Command,
    words: &[&[u8]],
) -> Outcome {
    let Err(denial @ Denial(reason, position)) = check(user, db, command, words) else {
        return if source == Source::Queueing {
            Ok(())
        } else {
            check_unnamed_keys(user, db, command, words)
        };
    };
    let context = match source {
        Source::Client => Context::TopLevel,
        Source::Queueing | Source::Exec => Context::Transaction,
        Source::Script => Context::Script,
        Source::Module => Context::Module,
    };
    let object = if position == 0 { command.name.as_bytes() } else { words[position] };
    record_refusal(host, client_info, Refusal::new(reason, context, object, &user.name));
    Err(denial.error(source, user, command, words))
}

/// Logs a new connection in as the first user that its certificate names. Otherwise it stays as it is.
pub fn log_in_by_certificate(host: &dyn Host, client_info: &ClientInfo, names: &[Vec<u8>]) {
    if let Some(login) = names.iter().find_map(|name| Login::without_password(host.users(), name)) {
        *client_info.login.lock().unwrap() = login;
    } else if let Some(name) = names.first() {
        record_refusal(
            host,
            client_info,
            Refusal::new(Reason::Certificate, Context::TopLevel, name, name),
        );
    }
}

#[cold]
pub fn record_refusal(host: &dyn Host, client_info: &ClientInfo, refusal: Refusal) {
    let (client, most) =
        (client_list::describe(client_info, host, host.now()), host.config().acllog_max_len);
    host.server_state().refusals.lock().unwrap().record(
        refusal,
        client.trim_end().into(),
        host.now(),
        most,
    );
}

impl Denial {
    /// Names the key or channel, which only ACL DRYRUN does.
    pub fn in_full(self, user: &User, command: &Command, words: &[&[u8]]) -> Vec<u8> {
        let Self(reason, position) = self;
        let (verb, object) = match reason {
            Reason::Database => {
                let object = if position == 0 { command.name.as_bytes() } else { words[position] };
                let middle = b" has no permissions to access database ";
                return [b"User ", &*user.name, middle, object].concat();
            }
            Reason::Command => ("run", command.name.as_bytes()),
            _ => ("access", quotable(words[position], usize::MAX)),
        };
        let (middle, end) =
            (format!(" has no permissions to {verb} the '"), format!("' {}", reason.name()));
        [b"User ", &*user.name, middle.as_bytes(), object, end.as_bytes()].concat()
    }

    fn error(self, source: Source, user: &User, command: &Command, words: &[&[u8]]) -> Error {
        let opening = match source {
            Source::Client | Source::Queueing | Source::Module => "NOPERM ",
            Source::Script => "ERR ACL failure in script: ",
            Source::Exec => {
                "NOPERM ACLs rules changed between the moment the transaction was accumulated and the \
                 EXEC call. This command is no longer allowed for the following reason: no permission to "
            }
        };
        let cause: &[u8] = match (source, self.0) {
            (Source::Exec, Reason::Key) => b"touch the specified keys",
            (Source::Exec, Reason::Channel) => b"access one of the channels used as arguments",
            (Source::Exec, Reason::Database) => b"access the database",
            (Source::Exec, _) => b"execute the command or subcommand",
            (_, Reason::Database) => b"No permissions to access database",
            (_, Reason::Key) => b"No permissions to access a key",
            (_, Reason::Channel) => b"No permissions to access a channel",
            _ => &self.in_full(user, command, words),
        };
        Error::joined(&[opening.as_bytes(), cause])
    }
}
