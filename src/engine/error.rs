//! The ways that a command can end without its usual reply.

use minium_base::resp::Reply;
use minium_keyspace::WrongType;
use minium_keyspace::waiters::Wait;
use std::borrow::Cow;

/// The dispatcher discards anything that a failed handler wrote, and replies with the error.
pub type Outcome = Result<(), Error>;

pub enum Error {
    /// The whole text, starting with a code such as `ERR`.
    Fixed(&'static str),
    Formatted(Box<[u8]>),
    /// A script passes on the error of a command that it called, which has been counted.
    Relayed(Box<[u8]>),
    /// The wrong number of arguments, where arity alone cannot tell.
    Arity,
    /// Not a failure: a blocking command found nothing, changed nothing, and wants to wait.
    Blocked(Box<Wait>),
}

impl Error {
    pub const SYNTAX: Error = Error::Fixed("ERR syntax error");
    pub const WRONG_TYPE: Error =
        Error::Fixed("WRONGTYPE Operation against a key holding the wrong kind of value");
    pub const NOT_INTEGER: Error = Error::Fixed("ERR value is not an integer or out of range");
    pub const NOT_FLOAT: Error = Error::Fixed("ERR value is not a valid float");
    pub const NOT_POSITIVE: Error = Error::Fixed("ERR value is out of range, must be positive");
    pub const OUT_OF_RANGE: Error = Error::Fixed("ERR value is out of range");
    pub const OVERFLOW: Error = Error::Fixed("ERR increment or decrement would overflow");
    pub const NO_SUCH_KEY: Error = Error::Fixed("ERR no such key");
    pub const OUT_OF_MEMORY: Error =
        Error::Fixed("OOM command not allowed when used memory > 'maxmemory'.");
    pub const STRING_TOO_LONG: Error =
        Error::Fixed("ERR string exceeds maximum allowed size (proto-max-bulk-len)");

    /// An error whose text is `pieces` joined, which may quote a client's bytes.
    #[cold]
    pub fn joined(pieces: &[&[u8]]) -> Self {
        Self::Formatted(pieces.concat().into())
    }

    #[cold]
    pub fn invalid_expire_time(command: &str) -> Self {
        format!("ERR invalid expire time in '{command}' command").into()
    }

    /// The complaint about a subcommand's arguments.
    #[cold]
    pub fn subcommand_syntax(words: &[&[u8]]) -> Self {
        let opening = b"ERR unknown subcommand or wrong number of arguments for '";
        Self::joined(&[opening, words[1], b"'. Try ", &words[0].to_ascii_uppercase(), b" HELP."])
    }

    /// The text that the failed `command` replies with.
    pub fn text(&self, command: &str) -> Cow<'_, [u8]> {
        match self {
            Self::Fixed(text) => text.as_bytes().into(),
            Self::Formatted(text) | Self::Relayed(text) => (&**text).into(),
            Self::Arity => {
                format!("ERR wrong number of arguments for '{command}' command").into_bytes().into()
            }
            Self::Blocked(_) => unreachable!("a wait is no failure"),
        }
    }

    pub fn write(&self, command: &str, reply: &mut Reply) {
        reply.error(&self.text(command));
    }
}

impl From<WrongType> for Error {
    fn from(_: WrongType) -> Self {
        Self::WRONG_TYPE
    }
}

impl From<String> for Error {
    fn from(text: String) -> Self {
        Self::Formatted(text.into_bytes().into())
    }
}

impl From<Wait> for Error {
    fn from(wait: Wait) -> Self {
        Self::Blocked(Box::new(wait))
    }
}
