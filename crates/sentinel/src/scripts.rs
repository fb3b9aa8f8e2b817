//! The queue of notification and reconfiguration scripts.

use crate::Sentinel;
use crate::context::{Action, Context, Script, ScriptId};
use minium_base::log::Level;

/// Past this, the oldest script that is waiting is dropped.
const MAX_QUEUED: usize = 256;
const MAX_RUNNING: usize = 16;
const MAX_RUNS: u32 = 10;
/// The exit code with which a script asks to be run again later.
const TRY_AGAIN: i32 = 1;

impl Context {
    pub fn queue_script(&mut self, words: Vec<String>) {
        let (id, at) = (self.new_id(), self.now);
        let script = Script { id, words, pid: 0, is_running: false, is_killed: false, at, runs: 0 };
        self.scripts.push_back(script);
        if self.scripts.len() > MAX_QUEUED
            && let Some(oldest) = self.scripts.iter().position(|script| !script.is_running)
        {
            self.scripts.remove(oldest);
        }
    }

    pub fn running_scripts(&self) -> usize {
        self.scripts.iter().filter(|script| script.is_running).count()
    }

    pub fn run_scripts(&mut self) {
        let mut room = MAX_RUNNING - self.running_scripts();
        for script in &mut self.scripts {
            let age = self.now - script.at;
            if script.is_running && !script.is_killed && age > self.timings.script_max_runtime {
                script.is_killed = true;
                let message = format!("{} {}", script.words[0], script.pid);
                self.actions.push(Action::Event(Level::Warning, "-script-timeout", message));
                self.actions.push(Action::KillScript(script.id));
            } else if !script.is_running && age >= 0 && room > 0 {
                room -= 1;
                (script.is_running, script.at, script.runs) = (true, self.now, script.runs + 1);
                self.actions.push(Action::RunScript(script.id, script.words.clone()));
            }
        }
    }
}

impl Sentinel {
    pub fn script_started(&mut self, id: ScriptId, pid: u32) {
        self.cx.scripts.iter_mut().filter(|it| it.id == id).for_each(|script| script.pid = pid);
    }

    /// `signal` is 0 unless one ended it.
    pub fn script_ended(&mut self, id: ScriptId, signal: i32, code: i32) {
        let cx = &mut self.cx;
        let Some(index) = cx.scripts.iter().position(|script| script.id == id) else { return };
        let script = &mut cx.scripts[index];
        if (signal != 0 || code == TRY_AGAIN) && script.runs < MAX_RUNS {
            (script.pid, script.is_running, script.is_killed) = (0, false, false);
            script.at = cx.now + (cx.timings.script_retry_delay << (script.runs - 1));
        } else if let Some(script) = cx.scripts.remove(index).filter(|_| signal != 0 || code != 0) {
            let message = format!("{} {signal} {code}", script.words[0]);
            cx.emit(Level::Warning, "-script-error", message);
        }
    }
}
