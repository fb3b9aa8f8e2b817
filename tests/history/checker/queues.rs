//! Each element leaves its queue once, in the order of the pushes, and no pop times out beside one.

use std::collections::{BTreeSet, HashMap};

use super::{Checked, Checker, Latest, require, violation};
use crate::history::{Key, Outcome, log_of};

impl Checker<'_> {
    pub fn check_queues(&mut self) -> Checked {
        let operations = &self.history.operations;
        let queues = BTreeSet::from_iter(operations.iter().flat_map(|it| &it.pops_from));
        queues.into_iter().try_for_each(|queue| self.check_queue(queue))
    }

    fn check_queue(&mut self, queue: &Key) -> Checked {
        let (history, log) = (self.history, log_of(queue));
        let (pushed, left) = (history.last_of(&log), history.last_of(queue));
        if !pushed.ends_with(left) {
            return Err(format!("{queue} ends as {left:?}, which are not its last pushes"));
        }
        let gone = &pushed[..pushed.len() - left.len()];
        let pops = || history.operations.iter().filter(|it| it.pops_from.contains(queue));
        let (mut takers, mut doubtful) = (HashMap::new(), 0);
        for pop in pops() {
            match pop.popped.as_ref().filter(|(from, _)| from == queue) {
                Some(&(_, id)) if self.is_certain(pop) => {
                    let place = self.places.get(&(&log, id)).filter(|&&place| place < gone.len());
                    require(
                        place.is_some(),
                        "an element was popped that is still there, or never was",
                        &[pop],
                    )?;
                    if let Some(other) = takers.insert(id, pop) {
                        return Err(violation("an element was popped twice", &[other, pop]));
                    }
                }
                popped => {
                    doubtful += usize::from(popped.is_some() || pop.outcome == Outcome::Unknown)
                }
            }
        }
        if gone.len() > takers.len() + doubtful {
            let missing = Vec::from_iter(gone.iter().filter(|id| !takers.contains_key(id)));
            return Err(format!(
                "{queue} has lost {missing:?}, and only {doubtful} pops are in doubt"
            ));
        }
        let mut previous = None;
        for (id, pop) in gone.iter().filter_map(|id| Some((id, self.indexes[&takers.get(id)?.id])))
        {
            self.graph.add(self.indexes[id], pop);
            previous.replace(pop).into_iter().for_each(|previous| self.graph.add(previous, pop));
        }

        let pushes = pushed.iter().map(|&id| self.operation(id)).enumerate();
        let latest = Latest::new(
            pushes.filter(|it| it.1.outcome == Outcome::Done).map(|it| (it.1.end, it.0)),
        );
        for pop in pops()
            .filter(|it| it.outcome == Outcome::Done && it.popped.is_none() && !self.is_exposed(it))
        {
            if let Some(place) = latest.before(self.sees_from(pop)) {
                let is_taken_later =
                    takers.get(&pushed[place]).is_some_and(|it| it.start > pop.end);
                let what = "a pop timed out while an element was there";
                require(
                    place < gone.len() && !is_taken_later,
                    what,
                    &[self.operation(pushed[place]), pop],
                )?;
            }
        }
        Ok(())
    }
}
