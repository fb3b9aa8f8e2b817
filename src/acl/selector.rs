//! One set of permissions. A request is allowed if a single selector allows all of it.

use super::command_rules::CommandRules;
use super::databases::Databases;
use super::grammar::{Cause, Grammar, is_one_word};
use super::patterns::{Channels, Keys};

#[derive(Clone)]
pub struct Selector {
    pub commands: CommandRules,
    pub keys: Keys,
    pub channels: Channels,
    pub databases: Databases,
}

impl Selector {
    pub(super) fn new(grammar: Grammar<'_>) -> Self {
        Self {
            commands: CommandRules::new(false, grammar.catalogue),
            keys: Keys::default(),
            channels: Channels::new(grammar.grants_all_channels),
            databases: Databases::default(),
        }
    }

    pub(super) fn apply(&mut self, rule: &[u8], grammar: Grammar<'_>) -> Result<(), Cause> {
        match &rule.to_ascii_lowercase()[..] {
            _ if !is_one_word(rule) => return Err(Cause::Syntax),
            b"allkeys" | b"~*" => self.keys = Keys::all(),
            b"resetkeys" => self.keys = Keys::default(),
            b"allchannels" | b"&*" => self.channels = Channels::new(true),
            b"resetchannels" => self.channels = Channels::new(false),
            b"alldbs" => self.databases = Databases::default(),
            b"resetdbs" => self.databases = Databases::none(),
            [b'd', b'b', b'=', list @ ..] => self.databases = Databases::parse(list)?,
            b"allcommands" => self.commands = CommandRules::new(true, grammar.catalogue),
            b"nocommands" => self.commands = CommandRules::new(false, grammar.catalogue),
            [b'~' | b'%', ..] => self.keys.add(rule)?,
            [b'&', ..] => self.channels.add(&rule[1..])?,
            [b'+' | b'-', ..] => self.commands.apply(rule, grammar.catalogue)?,
            _ => return Err(Cause::Syntax),
        }
        Ok(())
    }

    /// Rules that make it anew, whatever `acl-pubsub-default` is.
    pub(super) fn describe(&self) -> Vec<Vec<u8>> {
        let reset = (!self.channels.allow_all()).then(|| b"resetchannels".to_vec());
        let mut rules = self.keys.describe();
        rules.extend(reset.into_iter().chain(self.channels.describe()));
        rules.extend(self.databases.describe());
        rules.extend(self.commands.describe());
        rules
    }
}
