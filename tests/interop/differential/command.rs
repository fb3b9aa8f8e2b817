//! A generated command, and the rule by which its two replies are compared.

use std::fmt;

use crate::support::{Bytes, Value};

/// Builds a [`Command`] from anything that is [`Args`]: `command!["SET", key, 5, Some("NX")]`.
#[macro_export]
macro_rules! command {
    ($($args:expr),+ $(,)?) => { $crate::differential::Command::default()$(.with($args))+ };
}

/// Zero or more arguments: text, bytes, numbers, and options, vectors and tuples of them.
pub trait Args {
    fn append_to(self, args: &mut Vec<Vec<u8>>);
}

macro_rules! displayed_args {
    ($($type:ty),+) => {$(
        impl Args for $type {
            fn append_to(self, args: &mut Vec<Vec<u8>>) {
                args.push(self.to_string().into_bytes());
            }
        }
    )+};
}
displayed_args!(&str, String, &String, i32, i64, u32, u64, usize, f64);

macro_rules! tuple_args {
    ($($type:ident $index:tt),+) => {
        impl<$($type: Args),+> Args for ($($type,)+) {
            fn append_to(self, args: &mut Vec<Vec<u8>>) {
                $(self.$index.append_to(args);)+
            }
        }
    };
}
tuple_args!(A 0, B 1);
tuple_args!(A 0, B 1, C 2);
tuple_args!(A 0, B 1, C 2, D 3);

impl Args for Vec<u8> {
    fn append_to(self, args: &mut Vec<Vec<u8>>) {
        args.push(self);
    }
}

impl<T: Args> Args for Vec<T> {
    fn append_to(self, args: &mut Vec<Vec<u8>>) {
        self.into_iter().for_each(|item| item.append_to(args));
    }
}

impl<T: Args> Args for Option<T> {
    fn append_to(self, args: &mut Vec<Vec<u8>>) {
        self.into_iter().for_each(|item| item.append_to(args));
    }
}

/// Lets the branches of a `match` build groups of options with different shapes.
impl Args for Command {
    fn append_to(self, args: &mut Vec<Vec<u8>>) {
        args.extend(self.args);
    }
}

type Normaliser = Box<dyn Fn(&mut Value)>;

/// By default the two replies must be the same bytes. Errors always must.
#[derive(Default)]
pub struct Command {
    pub args: Vec<Vec<u8>>,
    normalisers: Vec<Normaliser>,
    tolerance: u64,
    pub(super) verbatim: bool,
    pub(super) is_newer: bool,
    pub next: Option<Box<Command>>,
}

impl Command {
    pub fn with(mut self, args: impl Args) -> Self {
        args.append_to(&mut self.args);
        self
    }

    /// Rewrites each reply that is not an error before the two are compared.
    pub fn normalised(mut self, normalise: impl Fn(&mut Value) + 'static) -> Self {
        self.normalisers.push(Box::new(normalise));
        self
    }

    /// The reply's elements may come in any order.
    pub fn unordered(self) -> Self {
        self.normalised(|reply| sort_groups(reply, 1))
    }

    /// The reply is a map, or a flat array of pairs, in any order.
    pub fn unordered_pairs(self) -> Self {
        self.normalised(|reply| sort_groups(reply, 2))
    }

    /// The reply is a random choice, so only its types and counts are compared.
    pub fn shape_only(self) -> Self {
        self.normalised(blank)
    }

    /// Positive integers in the reply come from a clock, and may differ by `tolerance`.
    pub fn within(mut self, tolerance: u64) -> Self {
        self.tolerance = tolerance;
        self
    }

    /// Keeps the mutator off a command that a changed argument could make block, or vary.
    pub fn verbatim(mut self) -> Self {
        self.verbatim = true;
        self
    }

    /// Redis 7.4 and Valkey cannot replay it, or cannot hold what it stores.
    pub fn newer(self) -> Self {
        self.newer_if(true)
    }

    pub fn newer_if(mut self, is_newer: bool) -> Self {
        self.is_newer |= is_newer;
        self
    }

    /// Sends `next` straight afterwards, and mutates neither. After a random write, such as SPOP,
    /// it brings the two servers' data together again.
    pub fn then(mut self, next: Command) -> Self {
        self.next = Some(Box::new(match self.next.take() {
            Some(earlier) => earlier.then(next),
            None => next,
        }));
        self.verbatim()
    }

    pub(super) fn accepts(&self, ours: &Value, theirs: &Value) -> bool {
        if ours == theirs || ours.is_error() || theirs.is_error() {
            return ours == theirs;
        }
        // A list that has shrunk may change back sooner than Redis's, and Redis counts a key's name
        // towards the size of an `embstr`: see docs/differences.md.
        let encodings =
            [["listpack", "quicklist"], ["embstr", "raw"]].map(|it| it.map(Value::bulk));
        if encodings.iter().any(|[our, their]| (our, their) == (ours, theirs)) {
            return !self.verbatim;
        }
        let (mut ours, mut theirs) = (ours.clone(), theirs.clone());
        for normalise in &self.normalisers {
            normalise(&mut ours);
            normalise(&mut theirs);
        }
        close_gaps(&mut ours, &mut theirs, self.tolerance);
        ours == theirs
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.args.iter().try_for_each(|arg| write!(f, "{:?} ", Bytes(arg.clone())))
    }
}

/// Sorts an aggregate's elements in groups of `size`, and leaves any other reply alone.
pub fn sort_groups(reply: &mut Value, size: usize) {
    if let Some(items) = reply.items_mut() {
        let mut groups: Vec<_> = items.chunks(size).collect();
        groups.sort();
        *items = groups.concat();
    }
}

/// Erases the content of every string and number in `reply`.
pub fn blank(reply: &mut Value) {
    match reply {
        Value::Bulk(bytes) | Value::Verbatim(bytes) => bytes.0.clear(),
        Value::Double(text) => text.clear(),
        Value::Integer(integer) => *integer = 0,
        other => other.items_mut().into_iter().flatten().for_each(blank),
    }
}

fn close_gaps(ours: &mut Value, theirs: &mut Value, tolerance: u64) {
    if let (Value::Integer(our @ 1..), Value::Integer(their @ 1..)) = (&mut *ours, &*theirs) {
        if our.abs_diff(*their) <= tolerance {
            *our = *their;
        }
    } else if let (Some(ours), Some(theirs)) = (ours.items_mut(), theirs.items_mut()) {
        ours.iter_mut().zip(theirs).for_each(|(our, their)| close_gaps(our, their, tolerance));
    }
}
