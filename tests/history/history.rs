//! What the clients did and saw.
//!
//! Every write stores its operation's id. A **log** is a string that is only appended to, so its
//! last value gives the order of its writes. A **queue** is a list, whose pushes are also appended
//! to a log. A **register** is several keys that are always set together.

use std::collections::HashMap;
use std::fmt;

pub type Id = u64;
pub type Key = String;

/// A reading of a counter that all the clients share.
pub type Time = u64;

#[derive(Clone, Debug, Default)]
pub struct Operation {
    pub id: Id,
    pub node: usize,
    pub start: Time,
    pub end: Time,
    /// The operation before it in the same pipeline.
    pub follows: Option<Id>,
    pub request: String,
    pub outcome: Outcome,
    /// Whether WAIT found it on every replica.
    pub is_confirmed: bool,
    pub appends: Vec<Key>,
    /// For each of those, how many ids the reply said came before.
    pub places: Vec<usize>,
    pub reads: Vec<(Key, Vec<Id>)>,
    pub pops_from: Vec<Key>,
    pub popped: Option<(Key, Id)>,
    pub sets: Option<Key>,
    /// A register, and the value of each of its keys.
    pub gets: Option<(Key, Vec<Option<Id>>)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Outcome {
    #[default]
    Done,
    /// It has certainly had no effect.
    Refused,
    /// It may have taken effect, at any time after its start.
    Unknown,
    /// A reply that nothing explains.
    Unexpected(String),
}

/// A time in which a node was being replaced, or was giving slots away. Its reads may be as old as
/// the window.
#[derive(Clone, Debug)]
pub struct Window {
    pub node: usize,
    pub start: Time,
    pub end: Time,
    pub loss: Loss,
}

/// What may be lost of the writes that the node took in a window, and that WAIT did not confirm.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    Nothing,
    /// All from some point on.
    Tail,
    /// There were several failovers, and so several tails.
    Tails,
}

#[derive(Default)]
pub struct History {
    pub operations: Vec<Operation>,
    pub windows: Vec<Window>,
    pub faults: Vec<(Time, String)>,
    /// What each log and each queue held at the end.
    pub last: HashMap<Key, Vec<Id>>,
}

pub fn log_of(queue: &str) -> Key {
    format!("{queue}:log")
}

impl History {
    pub fn last_of(&self, key: &str) -> &[Id] {
        self.last.get(key).map_or(&[], Vec::as_slice)
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { id, node, start, end, request, outcome, places, reads, popped, gets, .. } = self;
        write!(out, "#{id}, {start} to {end} on node {node}: {request} => {outcome:?}")?;
        write!(out, "{}", if self.is_confirmed { ", confirmed" } else { "" })?;
        places.iter().try_for_each(|place| write!(out, ", appended at {place}"))?;
        reads.iter().try_for_each(|(key, ids)| write!(out, ", {key} = {ids:?}"))?;
        popped.iter().try_for_each(|(key, id)| write!(out, ", popped {id} from {key}"))?;
        gets.iter().try_for_each(|(_, values)| write!(out, ", got {values:?}"))
    }
}

impl fmt::Display for History {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.faults.iter().try_for_each(|(time, fault)| writeln!(out, "At {time}: {fault}"))?;
        self.windows.iter().try_for_each(|window| writeln!(out, "{window:?}"))?;
        self.operations.iter().try_for_each(|operation| writeln!(out, "{operation}"))?;
        self.last.iter().try_for_each(|(key, ids)| writeln!(out, "At the end, {key} = {ids:?}"))
    }
}
