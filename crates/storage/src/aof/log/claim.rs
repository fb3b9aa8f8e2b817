//! A lock that its holder can give up without its guard, as a fallback after a panic must.

use std::sync::{Condvar, Mutex};
use std::thread::{self, ThreadId};

#[derive(Default)]
pub struct Claim {
    state: Mutex<State>,
    is_free: Condvar,
}

#[derive(Default)]
struct State {
    holder: Option<ThreadId>,
    /// Counted because to notify nobody still takes a system call.
    waiters: usize,
}

pub struct Held<'a>(&'a Claim);

impl Claim {
    pub fn take(&self) -> Held<'_> {
        let mut state = self.state.lock().unwrap();
        state.waiters += 1;
        state = self.is_free.wait_while(state, |state| state.holder.is_some()).unwrap();
        (state.holder, state.waiters) = (Some(thread::current().id()), state.waiters - 1);
        Held(self)
    }

    /// It never overtakes a thread that is waiting.
    pub fn try_take(&self) -> Option<Held<'_>> {
        let mut state = self.state.lock().unwrap();
        (state.holder.is_none() && state.waiters == 0).then(|| {
            state.holder = Some(thread::current().id());
            Held(self)
        })
    }

    /// Another guard, if this thread is the holder. The first must never be dropped.
    pub fn inherit(&self) -> Option<Held<'_>> {
        let holder = self.state.lock().unwrap().holder;
        (holder == Some(thread::current().id())).then(|| Held(self))
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock().unwrap();
        state.holder = None;
        if state.waiters > 0 {
            self.0.is_free.notify_one();
        }
    }
}
