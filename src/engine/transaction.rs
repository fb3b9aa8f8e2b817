//! The commands between MULTI and EXEC.

use super::Command;
use super::table::Run;
use super::table::flags::COMMAND_FLAGS;
use minium_keyspace::watch::Watch;
use std::sync::Arc;

#[derive(Default)]
pub struct Transaction {
    /// Every word, back to back.
    bytes: Vec<u8>,
    word_ends: Vec<usize>,
    /// Each command, and how many words it has.
    commands: Vec<(&'static Command, usize)>,
    /// The flags that any of its commands has.
    pub flags: u64,
    /// A command was refused, so EXEC will be.
    pub is_doomed: bool,
}

impl Transaction {
    pub fn push(&mut self, command: &'static Command, words: &[&[u8]]) {
        self.bytes.reserve(words.iter().map(|word| word.len()).sum::<usize>().max(256));
        self.word_ends.reserve(words.len().max(16));
        for word in words {
            self.bytes.extend_from_slice(word);
            self.word_ends.push(self.bytes.len());
        }
        self.commands.push((command, words.len()));
        self.flags |= command.flags;
    }

    pub fn count(&self) -> usize {
        self.commands.len()
    }

    /// The bytes that it holds.
    pub fn size(&self) -> usize {
        self.bytes.len() + size_of_val(&self.word_ends[..]) + size_of_val(&self.commands[..])
    }

    pub fn needs_memory(&self) -> bool {
        self.flags & const { COMMAND_FLAGS.parse("denyoom") } != 0
    }

    pub fn has(&self, test: impl Fn(Run) -> bool) -> bool {
        self.commands.iter().any(|(command, _)| test(command.run))
    }

    pub fn for_each(&self, mut visit: impl FnMut(&'static Command, &[&[u8]])) {
        let mut start = 0;
        let mut all =
            self.word_ends.iter().map(|&end| &self.bytes[std::mem::replace(&mut start, end)..end]);
        let mut words = smallvec::SmallVec::<[_; 16]>::new();
        for &(command, count) in &self.commands {
            words.clear();
            words.extend(all.by_ref().take(count));
            visit(command, &words);
        }
    }
}

/// What a command took from its session when it was parsed, for use where its shards are held.
pub enum Job {
    Watch(Arc<Watch>),
    Exec(Box<Transaction>, Option<Arc<Watch>>),
}
