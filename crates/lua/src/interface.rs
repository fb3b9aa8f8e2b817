//! What the server and the interpreters hand each other.

use minium_base::Targets;
use minium_base::resp::Reply;

/// The stack that a thread needs to run scripts. Lua's C functions nest 200 deep, with an 8 KB buffer
/// each, and the innermost may then follow tables 8,000 deep.
pub const STACK_BYTES: usize = 32 << 20;

/// The longest source, or string that a native builds, whatever memory there is. Lua's lexer and
/// MessagePack count in 32 bits.
pub const MAX_STRING: usize = 1 << 30;

/// What an interpreter runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Scripts,
    Functions,
}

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
    pub(crate) fn joined(pieces: &[&[u8]]) -> Self {
        Self { text: pieces.concat(), is_from_command: false }
    }
}

impl From<&str> for Failure {
    fn from(text: &str) -> Self {
        Self::joined(&[text.as_bytes()])
    }
}
