//! What rules are read against, and why one may be refused.

use super::Catalogue;

/// What the meaning of a rule depends on.
#[derive(Clone, Copy)]
pub struct Grammar<'a> {
    pub catalogue: &'a Catalogue,
    /// Whether a new selector starts with every channel, as `acl-pubsub-default` says.
    pub grants_all_channels: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Syntax,
    UnknownName,
    ArgumentOfSubcommand,
    AfterAllKeys,
    AfterAllChannels,
    NoSuchPassword,
    BadHash,
    NoSuchDatabase,
    UnmatchedParenthesis,
}

impl Cause {
    pub fn text(self) -> &'static str {
        match self {
            Self::Syntax => "Syntax error",
            Self::UnknownName => "Unknown command or category name in ACL",
            Self::ArgumentOfSubcommand => "Allowing first-arg of a subcommand is not supported",
            Self::AfterAllKeys => {
                "Adding a pattern after the * pattern (or the 'allkeys' flag) is not valid and does not \
                 have any effect. Try 'resetkeys' to start with an empty list of patterns"
            }
            Self::AfterAllChannels => {
                "Adding a pattern after the * pattern (or the 'allchannels' flag) is not valid and does not \
                 have any effect. Try 'resetchannels' to start with an empty list of channels"
            }
            Self::NoSuchPassword => {
                "The password you are trying to remove from the user does not exist"
            }
            Self::BadHash => {
                "The password hash must be exactly 64 characters and contain only lowercase \
                 hexadecimal characters"
            }
            Self::NoSuchDatabase => "The provided database ID is out of range",
            Self::UnmatchedParenthesis => "Unmatched parenthesis in acl selector",
        }
    }
}

#[derive(Debug)]
pub struct BadRule {
    /// It may hold a password.
    pub rule: Vec<u8>,
    /// Of its first word, from 0.
    pub position: usize,
    pub cause: Cause,
}

/// Whether it would survive being written to a file of users, which has no quoting.
pub(super) fn is_one_word(text: &[u8]) -> bool {
    !text.iter().any(|byte| b" \t\n\x0b\x0c\r\0".contains(byte))
}
