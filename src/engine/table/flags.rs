//! Sets of flags, written in the command table with the words that COMMAND INFO prints.

/// The names of one kind of flag, in the order that they are printed. A flag is a bit at its index.
pub struct FlagNames(pub &'static [&'static str]);

pub const COMMAND_FLAGS: FlagNames = FlagNames(&[
    "write",
    "readonly",
    "denyoom",
    "module",
    "admin",
    "pubsub",
    "noscript",
    "blocking",
    "loading",
    "stale",
    "skip_monitor",
    "skip_slowlog",
    "asking",
    "fast",
    "no_auth",
    "no_mandatory_keys",
    "no_async_loading",
    "no_multi",
    "movablekeys",
    "allow_busy",
    // ACL categories.
    "@keyspace",
    "@read",
    "@write",
    "@set",
    "@sortedset",
    "@list",
    "@hash",
    "@string",
    "@array",
    "@bitmap",
    "@hyperloglog",
    "@geo",
    "@stream",
    "@pubsub",
    "@admin",
    "@fast",
    "@slow",
    "@blocking",
    "@dangerous",
    "@connection",
    "@transaction",
    "@scripting",
    "@bloom",
    "@cuckoo",
    "@cms",
    "@topk",
    "@tdigest",
    "@json",
]);

pub const KEY_FLAGS: FlagNames = FlagNames(&minium_modules::definition::KEY_FLAGS);

impl FlagNames {
    /// The flags named in `words`, which spaces separate. An unknown name fails the build.
    pub const fn parse(&self, words: &str) -> u64 {
        let (mut flags, mut rest) = (0, words.as_bytes());
        while !rest.is_empty() {
            let mut len = 0;
            while len < rest.len() && rest[len] != b' ' {
                len += 1;
            }
            let (word, after) = rest.split_at(len);
            let mut index = 0;
            while !word.eq_ignore_ascii_case(self.0[index].as_bytes()) {
                index += 1;
                assert!(index < self.0.len(), "unknown flag");
            }
            flags |= 1 << index;
            rest = after.trim_ascii_start();
        }
        flags
    }

    pub fn names(&self, flags: u64) -> impl Iterator<Item = &'static str> + Clone {
        self.0
            .iter()
            .enumerate()
            .filter(move |(index, _)| flags & 1 << index != 0)
            .map(|(_, name)| *name)
    }
}

/// Adds the ACL categories that follow from a command's flags.
pub const fn with_implied_categories(mut flags: u64) -> u64 {
    const IMPLIED: [(u64, u64); 6] = {
        const fn implies(flag: &str, categories: &str) -> (u64, u64) {
            (COMMAND_FLAGS.parse(flag), COMMAND_FLAGS.parse(categories))
        }
        [
            implies("write", "@write"),
            implies("readonly", "@read"),
            implies("admin", "@admin @dangerous"),
            implies("pubsub", "@pubsub"),
            implies("fast", "@fast"),
            implies("blocking", "@blocking"),
        ]
    };
    let mut index = 0;
    while index < IMPLIED.len() {
        if flags & IMPLIED[index].0 != 0 {
            flags |= IMPLIED[index].1;
        }
        index += 1;
    }
    // What a script reads is judged command by command.
    if flags & const { COMMAND_FLAGS.parse("@scripting") } != 0 {
        flags &= !const { COMMAND_FLAGS.parse("@read") };
    }
    if flags & const { COMMAND_FLAGS.parse("fast") } == 0 {
        flags | const { COMMAND_FLAGS.parse("@slow") }
    } else {
        flags
    }
}
