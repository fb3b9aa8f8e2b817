//! Decides whether a history is strictly serializable, apart from what its windows allow.
//!
//! The logs' last values say which writes took effect, and in what order. Each read then falls
//! between two writes, each pop after its push and the pop before, and each operation after those
//! that had ended when it started. Those constraints must have no cycle.

mod graph;
mod queues;
mod registers;
mod tests;

use std::collections::HashMap;

use crate::history::{History, Id, Loss, Operation, Outcome, Time, Window};
use graph::Graph;

/// An `Err` describes a violation.
type Checked<T = ()> = Result<T, String>;

struct Checker<'a> {
    history: &'a History,
    /// Each operation's place in the history, which is its node in the graph.
    indexes: HashMap<Id, usize>,
    /// Each id's place in each log.
    places: HashMap<(&'a str, Id), usize>,
    /// Whether each operation is known to be part of the order.
    is_ordered: Vec<bool>,
    graph: Graph,
}

/// Sums the history up, if nothing is wrong with it.
pub fn check(history: &History) -> Checked<String> {
    let operations = &history.operations;
    let mut checker = Checker {
        history,
        indexes: operations.iter().enumerate().map(|(index, it)| (it.id, index)).collect(),
        places: HashMap::new(),
        is_ordered: vec![false; operations.len()],
        graph: Graph::default(),
    };
    checker.place_writes()?;
    let mut lost = Vec::new();
    for (index, operation) in operations.iter().enumerate() {
        checker.is_ordered[index] = checker.order_by_logs(index, operation, &mut lost)?;
    }
    checker.check_tails(&lost)?;
    checker.check_queues()?;
    checker.check_registers()?;
    checker.order_by_time();
    if let Some(cycle) = checker.graph.cycle() {
        let cycle = Vec::from_iter(cycle.iter().filter_map(|&node| operations.get(node)));
        return Err(violation(
            "each of these must come before the next, and the last before the first",
            &cycle,
        ));
    }
    let count = |outcome| operations.iter().filter(|it| it.outcome == outcome).count();
    let [done, refused, unknown] = [Outcome::Done, Outcome::Refused, Outcome::Unknown].map(count);
    let (faults, windows, lost) = (history.faults.len(), history.windows.len(), lost.len());
    Ok(format!(
        "{faults} faults, {windows} windows; {done} done, {refused} refused, \
         {unknown} unknown, {lost} lost as allowed"
    ))
}

fn violation(what: &str, operations: &[&Operation]) -> String {
    operations.iter().fold(format!("{what}:"), |text, operation| format!("{text}\n  {operation}"))
}

fn require(holds: bool, what: &str, operations: &[&Operation]) -> Checked {
    if holds { Ok(()) } else { Err(violation(what, operations)) }
}

/// Of values that each became certain at some time, finds the greatest before a given one.
struct Latest<T>(Vec<(Time, T)>);

impl<T: Ord + Copy> Latest<T> {
    fn new(entries: impl Iterator<Item = (Time, T)>) -> Self {
        let mut entries = Vec::from_iter(entries);
        entries.sort();
        (1..entries.len()).for_each(|at| entries[at].1 = entries[at].1.max(entries[at - 1].1));
        Self(entries)
    }

    fn before(&self, time: Time) -> Option<T> {
        self.0[..self.0.partition_point(|entry| entry.0 < time)].last().map(|entry| entry.1)
    }
}

impl<'a> Checker<'a> {
    fn operation(&self, id: Id) -> &'a Operation {
        &self.history.operations[self.indexes[&id]]
    }

    fn window(&self, operation: &Operation) -> Option<&'a Window> {
        let covers = |it: &&Window| {
            it.node == operation.node && (it.start..it.end).contains(&operation.start)
        };
        self.history.windows.iter().find(covers)
    }

    /// Whether it may have seen writes that were then lost.
    fn is_exposed(&self, operation: &Operation) -> bool {
        self.window(operation).is_some_and(|window| window.loss != Loss::Nothing)
    }

    /// Whether what it wrote must last.
    fn is_certain(&self, operation: &Operation) -> bool {
        operation.outcome == Outcome::Done
            && (operation.is_confirmed || !self.is_exposed(operation))
    }

    /// It must see whatever had ended by then.
    fn sees_from(&self, operation: &Operation) -> Time {
        let writes = !operation.appends.is_empty() || operation.popped.is_some();
        self.window(operation).filter(|_| !writes).map_or(operation.start, |window| window.start)
    }

    fn place_writes(&mut self) -> Checked {
        let is_queue = |key| self.history.last.contains_key(&crate::history::log_of(key));
        for (key, ids) in self.history.last.iter().filter(|(key, _)| !is_queue(key)) {
            for (place, &id) in ids.iter().enumerate() {
                let writer = self.indexes.contains_key(&id).then(|| self.operation(id));
                let writer = writer.filter(|it| it.appends.contains(key));
                let writer =
                    writer.ok_or_else(|| format!("{key} has {id}, which nobody put there"))?;
                require(
                    writer.outcome != Outcome::Refused,
                    "a refused write took effect",
                    &[writer],
                )?;
                let is_first = self.places.insert((key, id), place).is_none();
                require(is_first, "a write took effect twice", &[writer])?;
            }
            ids.windows(2)
                .for_each(|pair| self.graph.add(self.indexes[&pair[0]], self.indexes[&pair[1]]));
        }
        Ok(())
    }

    /// Returns whether the operation is part of the order.
    fn order_by_logs(
        &mut self,
        index: usize,
        operation: &'a Operation,
        lost: &mut Vec<&'a Operation>,
    ) -> Checked<bool> {
        let Operation { id, outcome, appends, reads, .. } = operation;
        let require = |holds, what: &str| require(holds, what, &[operation]);
        require(!matches!(outcome, Outcome::Unexpected(_)), "a reply makes no sense")?;
        let places =
            Vec::from_iter(appends.iter().filter_map(|key| self.places.get(&(key, *id)).copied()));
        require(
            places.is_empty() || places.len() == appends.len(),
            "only part of a write is there",
        )?;
        if *outcome != Outcome::Done {
            return Ok(!places.is_empty());
        }
        if places.len() < appends.len() {
            require(!self.is_certain(operation), "an acknowledged write is lost")?;
            lost.push(operation);
            return Ok(false);
        }
        require(places == operation.places, &format!("a write has moved, to {places:?}"))?;
        let has_strayed =
            |(key, ids): &&(String, Vec<Id>)| !self.history.last_of(key).starts_with(ids);
        if let Some((key, _)) = reads.iter().find(has_strayed) {
            let what = format!(
                "a read saw what did not last, as {key} ends as {:?}",
                self.history.last_of(key)
            );
            return require(appends.is_empty() && self.is_exposed(operation), &what)
                .map(|()| false);
        }
        for (key, ids) in reads {
            ids.last().into_iter().for_each(|seen| self.graph.add(self.indexes[seen], index));
            let unseen = self.history.last_of(key).get(ids.len());
            unseen.into_iter().for_each(|unseen| self.graph.add(index, self.indexes[unseen]));
        }
        Ok(operation.popped.is_none() || self.is_certain(operation))
    }

    /// A node that has lost a write has lost all that it took afterwards.
    fn check_tails(&self, lost: &[&Operation]) -> Checked {
        for window in self.history.windows.iter().filter(|window| window.loss == Loss::Tail) {
            let is_inside =
                |it: &Operation| self.window(it).is_some_and(|its| std::ptr::eq(its, window));
            let Some(first) = lost.iter().filter(|it| is_inside(it)).min_by_key(|it| it.end) else {
                continue;
            };
            let mut kept = self.history.operations.iter().zip(&self.is_ordered).filter(|it| *it.1);
            let is_later =
                |it: &Operation| is_inside(it) && !it.appends.is_empty() && it.start > first.end;
            if let Some((later, _)) = kept.find(|it| is_later(it.0)) {
                return Err(violation("a write is lost, and a later one is not", &[first, later]));
            }
        }
        Ok(())
    }

    /// Each instant is a node too, so that real time takes two edges for each operation.
    fn order_by_time(&mut self) {
        let operations = &self.history.operations;
        let instant = |time: Time| operations.len() + time as usize;
        let last = operations.iter().map(|it| it.end).max().unwrap_or(0);
        (0..last).for_each(|time| self.graph.add(instant(time), instant(time + 1)));
        for (index, operation) in operations.iter().enumerate().filter(|it| self.is_ordered[it.0]) {
            self.graph.add(instant(self.sees_from(operation)), index);
            if operation.outcome == Outcome::Done {
                self.graph.add(index, instant(operation.end));
            }
            let before = operation.follows.map(|id| self.indexes[&id]);
            if let Some(before) = before.filter(|&before| self.is_ordered[before]) {
                self.graph.add(before, index);
            }
        }
    }
}
