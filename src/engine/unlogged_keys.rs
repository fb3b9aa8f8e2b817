//! The keys of writes that a failing log has yet to sync. Under `appendfsync always`, nobody may read them.

use super::Host;
use super::table::flags::COMMAND_FLAGS;
use super::table::{self, Command, Property, Run};
use hashbrown::HashSet;
use minium_keyspace::Key;
use minium_keyspace::aliases::OWN_NAME_MARK;
use minium_storage::aof;

/// It tells no databases apart, since MOVE, COPY and SELECT cross them.
#[derive(Clone, Default)]
pub struct UnloggedKeys {
    hashes: HashSet<u64>,
    /// One of the writes names no keys, as with FLUSHDB.
    has_all: bool,
}

impl UnloggedKeys {
    /// Adds the keys of a stretch of the log, or every key if its bytes cannot be had.
    pub fn add(&mut self, logged: Option<&[u8]>) {
        let is_understood = logged.is_some_and(|bytes| {
            let mut add = |words: &[&[u8]], _: u64| self.add_command(words).ok_or_else(String::new);
            aof::run_whole(bytes, 0, [b"multi", b"exec"], &mut add) == Ok(bytes.len())
        });
        self.has_all |= !is_understood;
    }

    fn add_command(&mut self, words: &[&[u8]]) -> Option<()> {
        let name = words[0].strip_prefix(OWN_NAME_MARK).unwrap_or(words[0]);
        let mut command = table::find_original(name)?;
        if !command.subcommands.is_empty() {
            command = command.subcommand(words.get(1)?)?;
        }
        if command.has(Property::SelectsDatabase) {
            return Some(());
        }
        let stays_with_keys = command.accepts(words.len())
            && command.has_keys()
            && !command.may_hold_every_shard(words);
        stays_with_keys.then(|| {
            command.for_each_key(words, |at| _ = self.hashes.insert(Key::new(words[at]).hash))
        })
    }

    /// Whether the request's reply may depend on one of the writes.
    pub fn are_seen_by(&self, host: &dyn Host, command: &Command, words: &[&[u8]]) -> bool {
        let is_read_only = command.flags & const { COMMAND_FLAGS.parse("readonly") } != 0;
        let mut is_seen = match command.run {
            Run::Script(_) | Run::Loaded(_) => {
                self.has_all || command.holds_every_shard(host, words)
            }
            Run::Data(_) | Run::Hosted(_) => {
                (is_read_only || command.has_keys()) && command.holds_every_shard(host, words)
                    || command.has(Property::ShowsData)
            }
            Run::Server(_) => command.has(Property::ShowsData),
            Run::Prepared(_) | Run::Client(_) | Run::Container => return false,
        };
        command.for_each_key(words, |at| {
            is_seen |= self.has_all || self.hashes.contains(&Key::new(words[at]).hash)
        });
        is_seen
    }
}
