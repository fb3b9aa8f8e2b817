//! Queues a transaction's commands, and runs the second step of WATCH or EXEC where its shards are held.

use super::table::flags::COMMAND_FLAGS;
use super::table::{Command, Property, Run};
use super::transaction::{Job, Transaction};
use super::{Args, Caller, Error, Outcome, Word};
use minium_base::resp::Reply;
use minium_keyspace::Db;

/// The reply to an EXEC that was refused.
pub fn aborted(cause: &Error) -> Error {
    let text = cause.text("exec");
    let cause = text.strip_prefix(b"ERR ").unwrap_or(&text);
    Error::joined(&[b"EXECABORT Transaction discarded because of: ", cause])
}

impl Transaction {
    pub fn push(&mut self, command: &'static Command, words: &[&[u8]]) {
        let (min_bytes, min_words) = if self.commands.is_empty() { (248, 15) } else { (0, 0) };
        self.bytes.reserve(words.iter().map(|word| word.len()).sum::<usize>().max(min_bytes));
        self.word_ends.reserve(words.len().max(min_words));
        for word in words {
            self.bytes.extend_from_slice(word);
            self.word_ends.push(self.bytes.len());
        }
        self.commands.push((command, words.len()));
        self.flags |= command.flags;
        if command.has(Property::SelectsDatabase) {
            self.selected = words[1].integer().ok().and_then(|index| index.try_into().ok());
        }
        self.has_script |= matches!(command.run, Run::Script(_));
        self.needs_session |= matches!(command.run, Run::Client(_) | Run::Server(_));
    }

    pub fn needs_memory(&self) -> bool {
        self.flags & const { COMMAND_FLAGS.parse("denyoom") } != 0
    }

    pub fn for_each(&self, mut visit: impl FnMut(&'static Command, &[&[u8]])) {
        let mut start = 0;
        let mut all =
            self.word_ends.iter().map(|&end| &self.bytes[std::mem::replace(&mut start, end)..end]);
        let mut words = smallvec::SmallVec::<[_; 16]>::new();
        for &(command, count) in &self.commands {
            words.clear();
            words.extend(all.by_ref().take(count));
            visit(command.downcast_ref().expect("`push` took a command"), &words);
        }
    }
}

impl Job {
    /// Whether it must run on its connection's core, before any later command is parsed.
    pub fn needs_session(&self) -> bool {
        matches!(self, Self::Exec(queued, _) if queued.needs_session)
    }

    pub fn has_script(&self) -> bool {
        matches!(self, Self::Exec(queued, _) if queued.has_script)
    }

    pub fn run(
        &self,
        caller: &mut Caller<'_>,
        db: &mut Db<'_>,
        args: &Args<'_>,
        reply: &mut Reply,
    ) -> Outcome {
        match self {
            Self::Watch(watch) => {
                (1..args.len()).for_each(|position| db.watch(args.key(position), watch));
                reply.ok();
            }
            Self::Exec(transaction, watch) if transaction.needs_memory() && db.is_full() => {
                watch.iter().for_each(|watch| _ = db.end_watch(watch));
                return Err(aborted(&Error::OUT_OF_MEMORY));
            }
            Self::Exec(_, Some(watch)) if !db.end_watch(watch) => reply.null_array(),
            Self::Exec(transaction, _) => {
                let needs_session = self.needs_session();
                reply.array(transaction.count());
                let uncharged = caller.charges.uncharged_bytes;
                transaction.for_each(|command, words| {
                    let start = reply.bytes.len();
                    if needs_session {
                        // An earlier command of the transaction may have changed the settings.
                        let config = caller.host().config();
                        let mut current = db.with_config(&config);
                        caller.call_as_client(&mut current, command, words, reply);
                        let index = current.index();
                        db.select(index);
                    } else {
                        caller.call(db, command, words, reply);
                    }
                    if reply.bytes.len() > uncharged {
                        caller.charge_reply(
                            db.config(),
                            caller.client_info().owner.id,
                            reply,
                            start,
                        );
                    }
                });
            }
        }
        Ok(())
    }
}
