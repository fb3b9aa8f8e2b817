//! A client that a module has blocked.

use crate::definition::{CommandFn, Definition};
use crate::ffi::Opaque;
use crate::module::Module;
use crate::output::Output;
use crate::string::Held;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Instant;

/// Takes a context, and the module's data or the block.
pub type DataFn = extern "C" fn(Opaque, Opaque);

/// Takes the reply in place of a client.
pub type Receiver = Box<dyn FnOnce(Output) + Send>;

pub type Sequel = Box<dyn FnOnce(&Arc<Block>) + Send>;

pub struct Block {
    pub this: Weak<Block>,
    pub id: u64,
    pub module: &'static Module,
    pub command: Option<&'static Definition>,
    pub words: Vec<Held>,
    pub client: u64,
    pub db: usize,
    pub resp3: bool,
    /// Empty unless it waits for keys.
    pub keys: Vec<Vec<u8>>,
    pub minds_deletion: bool,
    pub on_reply: Option<CommandFn>,
    pub on_timeout: Option<CommandFn>,
    pub free_data: Option<DataFn>,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    pub data: Opaque,
    pub on_disconnect: Option<DataFn>,
    /// What thread-safe contexts have written.
    pub output: Output,
    /// Set where the command was itself called by a module.
    pub receiver: Option<Receiver>,
    /// Runs in place of a reply, for a client that is logging in.
    pub sequel: Option<Sequel>,
    pub timer: Option<u64>,
    /// The client has its reply, or has gone.
    pub is_over: bool,
    pub is_disconnected: bool,
    /// The module has let go of it.
    pub is_released: bool,
    pub is_aborted: bool,
    pub nanos: u64,
    pub measured_since: Option<Instant>,
}

impl Block {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn share(&self) -> Arc<Self> {
        self.this.upgrade().expect("the module has not let go of it")
    }
}

impl State {
    /// Says whether the time was being measured.
    pub fn stop_measuring(&mut self) -> bool {
        let since = self.measured_since.take();
        self.nanos += since.map_or(0, |since| since.elapsed().as_nanos() as u64);
        since.is_some()
    }
}
