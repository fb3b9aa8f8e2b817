//! The commands between MULTI and EXEC. `job` queues and runs them.

use minium_keyspace::watch::Watch;
use std::any::Any;
use std::sync::Arc;

#[derive(Default)]
pub struct Transaction {
    /// Every word, back to back.
    pub(super) bytes: Vec<u8>,
    pub(super) word_ends: Vec<usize>,
    /// Each command's table entry, and how many words it has. The table lies above sessions.
    pub(super) commands: Vec<(&'static (dyn Any + Send + Sync), usize)>,
    /// The flags that any of its commands has.
    pub flags: u64,
    pub has_script: bool,
    /// The database that its last SELECT names, for the access rules.
    pub selected: Option<usize>,
    pub(super) needs_session: bool,
    /// A command was refused, so EXEC will be.
    pub is_doomed: bool,
}

impl Transaction {
    pub fn count(&self) -> usize {
        self.commands.len()
    }

    /// The bytes that it holds.
    pub fn size(&self) -> usize {
        self.bytes.len() + size_of_val(&self.word_ends[..]) + size_of_val(&self.commands[..])
    }
}

/// What a command took from its session when it was parsed, for use where its shards are held.
pub enum Job {
    Watch(Arc<Watch>),
    Exec(Box<Transaction>, Option<Arc<Watch>>),
}
