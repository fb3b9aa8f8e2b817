//! The operations that clients choose from: their commands, and what their replies mean.

use fastrand::Rng;

use crate::history::{Id, Key, Operation, Outcome, log_of};
use crate::support::Value;

/// The digits of an id in a log.
const WIDTH: usize = 8;
const LOGS: usize = 6;
pub const QUEUES: [&str; 2] = ["queue-a", "queue-b"];

/// After this many operations, clients go on to new logs, so that reads stay short.
const GENERATION: Id = 300;

/// Reads the first `ARGV[2]` keys, and appends to the rest.
const SCRIPT: &str = "local replies = {} for index, key in ipairs(KEYS) do \
    if index <= tonumber(ARGV[2]) then replies[index] = redis.call('GET', key) \
    else replies[index] = redis.call('APPEND', key, ARGV[1]) end end return replies";

/// Errors after which nothing has been done, unless they say that the command may have run.
const REFUSALS: &str =
    "ASK CLUSTERDOWN EXECABORT LOADING MASTERDOWN MISCONF MOVED READONLY TRYAGAIN UNBLOCKED";

pub type Command = Vec<String>;

#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// One command, whose reply is a list of reads and then of appends.
    Listing,
    Append,
    Transaction,
    /// The reads come between WATCH and MULTI.
    Watching,
    Pop,
    SetRegister,
    GetRegister,
}

pub struct Request {
    pub operation: Operation,
    pub commands: Vec<Command>,
    form: Form,
    reads: Vec<Key>,
}

pub fn command<'a>(words: &str, more: impl IntoIterator<Item = &'a String>) -> Command {
    words.split(' ').map(String::from).chain(more.into_iter().cloned()).collect()
}

pub fn ids_in(log: &Value) -> Option<Vec<Id>> {
    match log {
        Value::Bulk(bytes) => {
            bytes.0.chunks(WIDTH).map(|it| str::from_utf8(it).ok()?.parse().ok()).collect()
        }
        _ => log.is_null().then(Vec::new),
    }
}

impl Request {
    /// All its keys start with `prefix`.
    pub fn draw(id: Id, prefix: &str, may_watch: bool, random: &mut Rng) -> Self {
        let mut logs =
            Vec::from_iter((0..LOGS).map(|log| format!("{prefix}{}:{log}", id / GENERATION)));
        random.shuffle(&mut logs);
        let reads = Vec::from_iter(logs.drain(..random.usize(1..=3)));
        logs.truncate(random.usize(1..=3));
        let (value, queues) =
            ([format!("{id:0WIDTH$}")], QUEUES.map(|queue| format!("{prefix}{queue}")));
        let append = |key: &Key| command("APPEND", [key, &value[0]]);
        let transaction = |commands: Vec<Command>| {
            [vec![command("MULTI", [])], commands, vec![command("EXEC", [])]].concat()
        };
        let (gets, appends) =
            (reads.iter().map(|key| command("GET", [key])), logs.iter().map(append));
        let mut operation = Operation { id, ..Operation::default() };
        let (form, commands, reads, appends) = match random.u8(..16) {
            0..2 => (Form::Listing, vec![command("MGET", &reads)], reads, Vec::new()),
            2 => (Form::Append, vec![append(&logs[0])], Vec::new(), logs[..1].to_vec()),
            3..5 if may_watch => {
                let before = vec![command("WATCH", &reads), command("MGET", &reads)];
                (Form::Watching, [before, transaction(appends.collect())].concat(), reads, logs)
            }
            3..7 => (Form::Transaction, transaction(gets.chain(appends).collect()), reads, logs),
            7..9 => {
                let counts = [
                    SCRIPT.into(),
                    (reads.len() + logs.len()).to_string(),
                    reads.len().to_string(),
                ];
                let words =
                    counts[..2].iter().chain(&reads).chain(&logs).chain(&value).chain(&counts[2..]);
                (Form::Listing, vec![command("EVAL", words)], reads, logs)
            }
            9 => {
                let queue = &queues[random.usize(..2)];
                let commands = vec![append(&log_of(queue)), command("RPUSH", [queue, &value[0]])];
                (Form::Transaction, transaction(commands), Vec::new(), vec![log_of(queue)])
            }
            10 => {
                operation.pops_from = queues[random.usize(..2)..].to_vec();
                let timeout = ["0.01".to_owned()];
                (
                    Form::Pop,
                    vec![command("BLPOP", operation.pops_from.iter().chain(&timeout))],
                    Vec::new(),
                    Vec::new(),
                )
            }
            11..14 => {
                let mut keys = register_keys(prefix);
                random.shuffle(&mut keys);
                operation.sets = Some(prefix.into());
                let pairs = keys.iter().flat_map(|key| [key, &value[0]]);
                (Form::SetRegister, vec![command("MSET", pairs)], Vec::new(), Vec::new())
            }
            _ => return Self::get_register(id, prefix),
        };
        Self::new(Operation { appends, ..operation }, commands, form, reads)
    }

    pub fn get_register(id: Id, prefix: &str) -> Self {
        let (operation, commands) =
            (Operation { id, ..<_>::default() }, vec![command("MGET", &register_keys(prefix))]);
        Self::new(operation, commands, Form::GetRegister, vec![prefix.into()])
    }

    fn new(operation: Operation, commands: Vec<Command>, form: Form, reads: Vec<Key>) -> Self {
        let request = Vec::from_iter(commands.iter().map(|words| words.join(" "))).join("; ");
        Self {
            operation: Operation { request: request.replace(SCRIPT, "SCRIPT"), ..operation },
            commands,
            form,
            reads,
        }
    }

    /// `replies` has one for each command, or is short if the connection failed.
    pub fn conclude(&mut self, replies: &[Value]) {
        let unexpected = || Outcome::Unexpected(format!("{replies:?}"));
        let errors = || replies.iter().filter(|reply| reply.is_error()).map(Value::text);
        let is_refusal = |error: &str| REFUSALS.split(' ').any(|kind| error.starts_with(kind));
        self.operation.outcome = match replies.get(self.commands.len() - 1) {
            None => Outcome::Unknown,
            Some(_) if errors().any(|error| error.contains("may have run")) => Outcome::Unknown,
            Some(Value::Error(_)) if errors().any(is_refusal) => Outcome::Refused,
            Some(Value::NullArray) if self.form == Form::Watching => Outcome::Refused,
            // The transaction has run, though what came before it was refused.
            Some(Value::Array(_)) if self.form == Form::Watching && errors().any(is_refusal) => {
                Outcome::Unknown
            }
            Some(last) => self.read(replies, last).map_or_else(unexpected, |()| Outcome::Done),
        };
    }

    fn read(&mut self, replies: &[Value], last: &Value) -> Option<()> {
        let items = |reply: &Value| match reply {
            Value::Array(items) => Some(items.clone()),
            _ => None,
        };
        let operation = &mut self.operation;
        let listing = match self.form {
            Form::Listing | Form::Transaction => items(last)?,
            Form::Append => vec![last.clone()],
            Form::Watching => [items(&replies[1])?, items(last)?].concat(),
            Form::SetRegister => return (*last == Value::ok()).then_some(()),
            Form::Pop if last.is_null() => return Some(()),
            Form::Pop => {
                let [queue, element] = &items(last)?[..] else { return None };
                operation.popped = Some((queue.text().into(), *ids_in(element)?.first()?));
                return Some(());
            }
            Form::GetRegister => {
                let values =
                    items(last)?.iter().map(|it| Some(ids_in(it)?.pop())).collect::<Option<_>>()?;
                operation.gets = Some((self.reads[0].clone(), values));
                return Some(());
            }
        };
        let (reads, lengths) = listing.split_at_checked(self.reads.len())?;
        for (key, log) in self.reads.iter().zip(reads) {
            operation.reads.push((key.clone(), ids_in(log)?));
        }
        for length in lengths.get(..operation.appends.len())? {
            let &Value::Integer(length) = length else { return None };
            operation.places.push((length as usize / WIDTH).checked_sub(1)?);
        }
        Some(())
    }
}

fn register_keys(prefix: &str) -> Vec<Key> {
    (0..4).map(|key| format!("{prefix}register:{key}")).collect()
}
