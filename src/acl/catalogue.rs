//! The names that rules may use for commands and their categories.

#[derive(Clone)]
pub struct Catalogue {
    /// A command's number is its index here. A subcommand has an entry of its own.
    pub commands: Vec<Entry>,
    /// Each name, without its `@`, and its bit.
    pub categories: Vec<(&'static str, u64)>,
    /// Commands that Redis has and this server may lack. A rule that names one is kept, and does
    /// nothing, so that a list of users written for Redis still loads.
    pub foreign: &'static [&'static str],
    /// Any name is taken to be foreign, as it may be a module's that is not loaded.
    pub is_open: bool,
}

#[derive(Clone)]
pub struct Entry {
    /// In lower case. A subcommand's is `container|name`.
    pub name: &'static str,
    pub categories: u64,
}

impl Catalogue {
    pub fn category(&self, name: &[u8]) -> Option<u64> {
        let found =
            self.categories.iter().find(|(own, _)| name.eq_ignore_ascii_case(own.as_bytes()));
        found.map(|&(_, bit)| bit)
    }

    /// The numbers of the command called `name` and of its subcommands.
    pub(super) fn family(&self, name: &[u8]) -> Vec<usize> {
        self.numbers(|entry| is_within(entry.name.as_bytes(), name))
    }

    pub(super) fn numbers(&self, is_wanted: impl Fn(&Entry) -> bool) -> Vec<usize> {
        (0..self.commands.len()).filter(|&number| is_wanted(&self.commands[number])).collect()
    }

    pub(super) fn is_foreign(&self, name: &[u8]) -> bool {
        self.is_open || self.foreign.iter().any(|foreign| is_within(name, foreign.as_bytes()))
    }
}

/// Whether `name` is `family`, or `family|something`.
pub(super) fn is_within(name: &[u8], family: &[u8]) -> bool {
    matches!(name.strip_prefix(family), Some([] | [b'|', ..]))
}
