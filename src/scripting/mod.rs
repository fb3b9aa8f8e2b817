//! Lua scripts and function libraries. It knows no command: whoever runs a script lends a
//! [`Dispatcher`].
//!
//! A script keeps nothing between runs, so each thread has its own interpreter for scripts. A
//! library may keep state in its locals, so all libraries share one, which threads take in turn.

mod api;
mod arguments;
pub mod cache;
mod context;
mod convert;
pub mod formats;
mod frozen;
pub mod functions;
mod header;
mod interpreter;
mod library;
mod lua;
pub mod reach;
mod sandbox;

pub use header::{Flags, flags_of_script};

use crate::resp::Reply;

/// The stack that a thread needs to run scripts. Lua's C functions nest 200 deep, with an 8 KB buffer
/// each, and the innermost may then follow tables 8,000 deep.
pub const STACK_BYTES: usize = 32 << 20;

/// The longest string or reply that a script can have built for it in one step.
const LONGEST_STRING: usize = 1 << 30;

/// The server, as a running script sees it.
pub trait Dispatcher {
    /// Runs a command, and writes its reply or its error.
    fn call(&mut self, words: &[&[u8]], reply: &mut Reply);
    /// Whether the script's user may run a command, or the error if there is no such command.
    fn permits(&mut self, words: &[&[u8]]) -> Result<bool, &'static str>;
    /// Says where the script's further writes are to be recorded.
    fn propagate_to(&mut self, targets: Targets);
    /// Called many times a millisecond while a script runs. An error stops the script.
    fn poll(&mut self) -> Result<(), &'static str>;
}

#[derive(Clone, Copy)]
pub struct Targets {
    pub append_only_file: bool,
    pub replicas: bool,
}

/// What a script is called with.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub keys: &'a [&'a [u8]],
    pub arguments: &'a [&'a [u8]],
}

/// An error to reply with.
#[derive(Debug)]
pub struct Failure {
    /// It starts with its code, such as `ERR`.
    pub text: Vec<u8>,
    /// It is the error of a command that the script called, and was counted as that.
    pub is_from_command: bool,
}

impl Failure {
    #[cold]
    fn joined(pieces: &[&[u8]]) -> Self {
        Self { text: pieces.concat(), is_from_command: false }
    }
}

impl From<&str> for Failure {
    fn from(text: &str) -> Self {
        Self::joined(&[text.as_bytes()])
    }
}

/// As much of a string as C code sees.
fn before_nul(string: &[u8]) -> &[u8] {
    &string[..memchr::memchr(0, string).unwrap_or(string.len())]
}
