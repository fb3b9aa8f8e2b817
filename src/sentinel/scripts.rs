//! The processes of the notification and reconfiguration scripts.

use crate::engine::sentinel::SentinelState;
use minium_base::{log, process};
use minium_sentinel::ScriptId;
use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Stdio};

/// The exit code that stands for a script which could not be started. It is not tried again.
const NOT_STARTED: i32 = 2;

#[derive(Default)]
pub struct Scripts {
    waiting: BTreeMap<ScriptId, Vec<String>>,
    running: BTreeMap<ScriptId, Child>,
}

impl Scripts {
    /// No shell reads the words, and `PATH` is not searched.
    pub fn queue(&mut self, id: ScriptId, words: Vec<String>) {
        self.waiting.insert(id, words);
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// One at a time, with the links served between. On a busy machine a start is slow, and replies
    /// left unread would count as silence, whose events would start more scripts.
    pub fn start_next(&mut self, state: &SentinelState) {
        let Some((id, words)) = self.waiting.pop_first() else { return };
        let mut command = process::child(&Path::new(".").join(&words[0]));
        match command.args(&words[1..]).stdin(Stdio::null()).spawn() {
            Ok(child) => {
                state.lock().script_started(id, child.id());
                self.running.insert(id, child);
            }
            Err(error) => {
                log::warning(format_args!("Could not run {}: {error}", words[0]));
                state.lock().script_ended(id, 0, NOT_STARTED);
            }
        }
    }

    pub fn kill(&mut self, state: &SentinelState, id: ScriptId) {
        if self.waiting.remove(&id).is_some() {
            state.lock().script_ended(id, libc::SIGKILL, 0);
        }
        // It fails only for one that has ended by itself.
        _ = self.running.get_mut(&id).map(Child::kill);
    }

    pub fn reap(&mut self, state: &SentinelState) {
        self.running.retain(|&id, child| {
            let (signal, code) = match child.try_wait() {
                Ok(None) => return true,
                Ok(Some(status)) => (status.signal().unwrap_or(0), status.code().unwrap_or(0)),
                // With SIGCHLD ignored, the kernel has reaped it, and its status is gone.
                Err(_) => (0, 0),
            };
            state.lock().script_ended(id, signal, code);
            false
        });
    }
}
