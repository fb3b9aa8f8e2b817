//! A module's command, as the module has described it.

use crate::ffi::Opaque;
use crate::module::Module;
use minium_base::integer;
use minium_base::resp::Reply;
use std::ffi::{CString, c_int};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

/// Takes a context, the words, and how many there are.
pub type CommandFn = extern "C" fn(Opaque, Opaque, c_int) -> c_int;

/// A key spec's flags are the bits of these names, in a module as in the server.
pub const KEY_FLAGS: [&str; 11] = [
    "RO",
    "RW",
    "OW",
    "RM",
    "access",
    "update",
    "insert",
    "delete",
    "not_key",
    "incomplete",
    "variable_flags",
];
/// `RW access update`, which is assumed where a module says nothing.
pub const ANY_USE: u64 = 0b11_0010;
pub const NOT_KEY: u64 = 1 << 8;
pub const VARIABLE_FLAGS: u64 = 1 << 10;

pub struct Definition {
    /// In lower case. A subcommand's is `container|name`.
    pub name: &'static str,
    pub module: &'static Module,
    /// As COMMAND INFO names them, with spaces between.
    pub flags: String,
    pub may_replicate: bool,
    /// Its handler, when asked, says where its keys are.
    pub finds_keys: bool,
    pub(crate) finds_channels: bool,
    pub(crate) c_name: CString,
    /// A container has none.
    pub(crate) handler: Option<CommandFn>,
    pub(crate) details: Mutex<Details>,
    /// A bit for each position that any call has redacted. The last stands for all later ones too.
    pub(crate) secrets: AtomicU64,
}

/// What can be set after a command is made, until its module has loaded.
#[derive(Default)]
pub struct Details {
    pub arity: i32,
    pub categories: Vec<String>,
    pub key_specs: Vec<KeySpec>,
    pub tips: String,
    pub subcommands: Vec<&'static Definition>,
    /// Its fields in COMMAND DOCS.
    pub docs: Vec<(&'static str, Node)>,
    pub(crate) has_info: bool,
}

#[derive(Clone)]
pub struct KeySpec {
    pub notes: Option<String>,
    pub flags: u64,
    pub begin: Begin,
    pub find: Find,
}

#[derive(Clone)]
pub enum Begin {
    Unknown,
    Index(isize),
    /// The search goes backwards if `from` is negative.
    Keyword {
        keyword: String,
        from: isize,
    },
}

#[derive(Clone, Copy)]
pub enum Find {
    Unknown,
    Range { last: isize, step: isize, limit: isize },
    Counted { count_at: isize, first: isize, step: isize },
}

/// A part of a command's description.
pub enum Node {
    Text(String),
    Number(i64),
    Flags(Vec<&'static str>),
    List(Vec<Node>),
    Set(Vec<Node>),
    Map(Vec<(&'static str, Node)>),
}

impl Node {
    pub fn write(&self, reply: &mut Reply) {
        match self {
            Self::Text(text) => reply.text(text),
            Self::Number(number) => reply.integer(*number),
            Self::Flags(names) => {
                reply.set(names.len());
                names.iter().for_each(|name| reply.simple(name));
            }
            Self::List(items) | Self::Set(items) => {
                let header = if matches!(self, Self::Set(_)) { Reply::set } else { Reply::array };
                header(reply, items.len());
                items.iter().for_each(|item| item.write(reply));
            }
            Self::Map(fields) => {
                reply.map(fields.len());
                for (name, value) in fields {
                    reply.text(name);
                    value.write(reply);
                }
            }
        }
    }
}

impl Definition {
    pub fn details(&self) -> MutexGuard<'_, Details> {
        self.details.lock().unwrap()
    }

    pub fn is_secret(&self, position: usize) -> bool {
        self.secrets.load(Relaxed) & 1 << position.min(63) != 0
    }

    pub(crate) fn make_secret(&self, position: usize) {
        self.secrets.fetch_or(1 << position.min(63), Relaxed);
    }

    /// The first key, the last and the step, and whether those find every key.
    pub fn key_range(&self) -> ([isize; 3], bool) {
        let details = self.details();
        let (mut all, mut is_whole) = ([0; 3], !self.finds_keys);
        for spec in &details.key_specs {
            match (&spec.begin, spec.find) {
                (&Begin::Index(first), Find::Range { last, step, .. })
                    if details.key_specs.len() == 1
                        || step == 1 && (all[0] == 0 || first == all[1] + 1) =>
                {
                    let last = if last < 0 { last } else { first + last };
                    all = [if all[0] == 0 { first } else { all[0] }, last, step];
                }
                _ => is_whole = false,
            }
        }
        (all, is_whole)
    }
}

impl KeySpec {
    /// A malformed request may have none.
    pub fn positions(&self, words: &[&[u8]]) -> Option<impl Iterator<Item = usize> + use<>> {
        let len = words.len() as isize;
        let start = match &self.begin {
            Begin::Unknown => return None,
            Begin::Index(index) => *index,
            Begin::Keyword { keyword, from } => {
                let is_it =
                    |at: &isize| words[*at as usize].eq_ignore_ascii_case(keyword.as_bytes());
                let found = match *from {
                    0.. => (*from..len).find(is_it),
                    _ => (1..=len + from).rev().find(is_it),
                };
                found? + 1
            }
        };
        let (first, last, step) = match self.find {
            Find::Unknown => return None,
            Find::Range { last: last @ 0.., step, .. } => (start, start + last, step),
            Find::Range { last, step, limit } => {
                (start, start + (len - start) / limit.max(1) + last, step)
            }
            Find::Counted { count_at, first, step } => {
                let count = integer::parse(words.get(usize::try_from(start + count_at).ok()?)?)?;
                let span = (count.clamp(0, len as i64) as isize - 1) * step.max(1);
                (start + first, start + first + span, step)
            }
        };
        Some((first.max(1)..=last.min(len - 1)).step_by(step.max(1) as usize).map(|at| at as usize))
    }

    /// As COMMAND INFO has it.
    pub fn describe(&self) -> Node {
        let part = |kind: &str, spec| {
            Node::Map(vec![("type", Node::Text(kind.into())), ("spec", Node::Map(spec))])
        };
        let number = |name, number: isize| (name, Node::Number(number as i64));
        let begin = match &self.begin {
            Begin::Unknown => part("unknown", vec![]),
            Begin::Index(index) => part("index", vec![number("index", *index)]),
            Begin::Keyword { keyword, from } => {
                let keyword = ("keyword", Node::Text(keyword.clone()));
                part("keyword", vec![keyword, number("startfrom", *from)])
            }
        };
        let find = match self.find {
            Find::Unknown => part("unknown", vec![]),
            Find::Range { last, step, limit } => part(
                "range",
                vec![number("lastkey", last), number("keystep", step), number("limit", limit)],
            ),
            Find::Counted { count_at, first, step } => {
                let start = [number("keynumidx", count_at), number("firstkey", first)];
                part("keynum", start.into_iter().chain([number("keystep", step)]).collect())
            }
        };
        let notes = self.notes.clone().map(|notes| ("notes", Node::Text(notes)));
        let flags = ("flags", Node::Flags(names_of(self.flags, &KEY_FLAGS)));
        let rest = [flags, ("begin_search", begin), ("find_keys", find)];
        Node::Map(notes.into_iter().chain(rest).collect())
    }
}

/// Those whose bits are set.
pub fn names_of(flags: u64, names: &[&'static str]) -> Vec<&'static str> {
    (0..names.len()).filter(|bit| flags & 1 << bit != 0).map(|bit| names[bit]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_spec_finds_only_words_that_are_there() {
        let found = |begin, find, line: &str| {
            let words = Vec::from_iter(line.split(' ').map(str::as_bytes));
            let spec = KeySpec { notes: None, flags: 0, begin, find };
            Vec::from_iter(spec.positions(&words).into_iter().flatten())
        };
        let after = |from| Begin::Keyword { keyword: "KEYS".into(), from };
        let (rest, counted) = (
            Find::Range { last: -1, step: 2, limit: 0 },
            Find::Counted { count_at: 0, first: 1, step: 1 },
        );
        assert_eq!(found(Begin::Index(1), rest, "c a 1 b 2"), [1, 3]);
        assert_eq!(found(Begin::Index(9), rest, "c a"), [0; 0]);
        assert_eq!(found(after(1), counted, "c keys 2 a b keys 1 d"), [3, 4]);
        assert_eq!(found(after(-1), counted, "c keys 2 a b keys 1 d"), [7]);
        assert_eq!(found(after(1), counted, "c keys 9223372036854775807 a"), [3]);
        assert_eq!(found(after(-9), counted, "c keys -1"), [0; 0]);
    }
}
