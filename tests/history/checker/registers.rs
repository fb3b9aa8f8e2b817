//! A register's keys are all from one write, which is neither yet to come nor long replaced.

use std::collections::BTreeSet;

use super::{Checked, Checker, Latest, require};
use crate::history::Outcome;

impl Checker<'_> {
    pub fn check_registers(&self) -> Checked {
        let operations = || self.history.operations.iter();
        let reads = || operations().filter_map(|it| Some((it, it.gets.as_ref()?)));
        for register in BTreeSet::from_iter(reads().map(|(_, (register, _))| register)) {
            let writes =
                operations().filter(|it| it.sets.as_ref() == Some(register) && self.is_certain(it));
            let latest = Latest::new(writes.map(|it| (it.end, (it.start, it.id))));
            for (read, (_, values)) in reads().filter(|(_, (its, _))| its == register) {
                require(
                    values.iter().all(|it| *it == values[0]),
                    "keys that are set together differ",
                    &[read],
                )?;
                let write = values[0]
                    .filter(|id| self.indexes.contains_key(id))
                    .map(|id| self.operation(id));
                let is_possible = write.is_some_and(|it| {
                    it.sets.as_ref() == Some(register)
                        && it.outcome != Outcome::Refused
                        && it.start < read.end
                });
                require(
                    is_possible || values[0].is_none(),
                    "a read saw what nobody had set",
                    &[read],
                )?;
                if let Some((start, newer)) = latest.before(self.sees_from(read)) {
                    let is_fresh =
                        write.is_some_and(|it| it.outcome == Outcome::Unknown || it.end > start);
                    require(
                        is_fresh,
                        "a read missed a later write",
                        &[self.operation(newer), read],
                    )?;
                }
            }
        }
        Ok(())
    }
}
