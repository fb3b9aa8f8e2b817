//! The scripts that are past `busy-reply-threshold`, for any core to report or to kill. Scripts on
//! different shards run at once, so there may be several.

use super::{Args, Busy, Error, Outcome};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

// A script leaves the first state for good, by writing or by being killed, whichever comes first.
const CLEAN: u8 = 0;
const WRITTEN: u8 = 1;
const KILLED: u8 = 2;

const UNKILLABLE: Error = Error::Fixed(
    "UNKILLABLE Sorry the script already executed write commands against the dataset. You can \
     either wait the script termination or kill the server in a hard way using the SHUTDOWN NOSAVE \
     command.",
);

#[derive(Default)]
pub struct SlowScripts(Mutex<Vec<Weak<Slow>>>);

/// It is listed until it is dropped.
pub struct Slow {
    pub kind: Busy,
    pub name: Vec<u8>,
    pub command: Vec<Vec<u8>>,
    pub started: Instant,
    state: AtomicU8,
}

impl Slow {
    /// Says whether the script may write, which it may unless it has been killed.
    pub fn begin_write(&self) -> bool {
        self.leave_clean_for(WRITTEN)
    }

    pub fn is_killed(&self) -> bool {
        self.state.load(Relaxed) == KILLED
    }

    fn leave_clean_for(&self, state: u8) -> bool {
        self.state
            .compare_exchange(CLEAN, state, Relaxed, Relaxed)
            .err()
            .is_none_or(|is| is == state)
    }
}

impl SlowScripts {
    pub fn add(
        &self,
        kind: Busy,
        name: &[u8],
        args: &Args<'_>,
        started: Instant,
        has_written: bool,
    ) -> Arc<Slow> {
        // Only a function's command is ever reported.
        let command = args.iter().filter(|_| kind == Busy::Function).map(|word| word.to_vec());
        let state = AtomicU8::new(if has_written { WRITTEN } else { CLEAN });
        let slow =
            Arc::new(Slow { kind, name: name.into(), command: command.collect(), started, state });
        let mut listed = self.0.lock().unwrap();
        listed.retain(|other| other.strong_count() > 0);
        listed.push(Arc::downgrade(&slow));
        slow
    }

    pub fn all(&self) -> Vec<Arc<Slow>> {
        self.0.lock().unwrap().iter().filter_map(Weak::upgrade).collect()
    }

    /// Kills each slow script of that kind that has not written, and fails unless that is all of them.
    pub fn kill(&self, kind: Busy) -> Outcome {
        let slow = self.all();
        let other =
            slow.first().ok_or(Error::Fixed("NOTBUSY No scripts in execution right now."))?;
        if other.kind != kind {
            let has_written = other.state.load(Relaxed) == WRITTEN;
            return Err(if has_written { UNKILLABLE } else { other.kind.refusal() });
        }
        if slow.iter().filter(|script| !script.leave_clean_for(KILLED)).count() > 0 {
            return Err(UNKILLABLE);
        }
        Ok(())
    }
}
