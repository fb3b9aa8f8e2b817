//! What must come before what. An order that satisfies it all exists unless there is a cycle.

use std::collections::{HashMap, VecDeque};

#[derive(Default)]
pub struct Graph {
    successors: Vec<Vec<usize>>,
}

impl Graph {
    pub fn add(&mut self, before: usize, after: usize) {
        self.successors.resize(self.successors.len().max(before.max(after) + 1), Vec::new());
        if before != after {
            self.successors[before].push(after);
        }
    }

    /// The shortest cycle through some node that is on one.
    pub fn cycle(&self) -> Option<Vec<usize>> {
        let (nodes, edges) = (0..self.successors.len(), &self.successors);
        let mut waits_for = vec![0; nodes.len()];
        edges.iter().flatten().for_each(|&after| waits_for[after] += 1);
        let mut free = Vec::from_iter(nodes.clone().filter(|&node| waits_for[node] == 0));
        while let Some(node) = free.pop() {
            for &after in &edges[node] {
                waits_for[after] -= 1;
                free.extend((waits_for[after] == 0).then_some(after));
            }
        }
        // Each node that is left has a predecessor that is left, so going back ends up on a cycle.
        let left = nodes.filter(|&node| waits_for[node] > 0);
        let back =
            left.clone().flat_map(|node| edges[node].iter().map(move |&after| (after, node)));
        let back = HashMap::<_, _>::from_iter(back);
        let first = (0..back.len()).fold(left.min()?, |node, _| back[&node]);

        let (mut reached_from, mut pending) = (HashMap::new(), VecDeque::from([first]));
        while !reached_from.contains_key(&first) {
            let node = pending.pop_front()?;
            for &after in &edges[node] {
                reached_from.entry(after).or_insert_with(|| {
                    pending.push_back(after);
                    node
                });
            }
        }
        let before = |node: &usize| Some(reached_from[node]).filter(|&before| before != first);
        let mut cycle = Vec::from_iter(std::iter::successors(Some(first), before));
        cycle.reverse();
        Some(cycle)
    }
}
