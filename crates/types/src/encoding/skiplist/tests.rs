use super::Skiplist;
use fastrand::Rng;
use std::collections::{BTreeSet, HashMap};

/// A skiplist beside a simple model of it. Scores are whole, so that the model can order them.
#[derive(Default)]
struct Pair {
    list: Skiplist,
    scores: HashMap<Vec<u8>, i32>,
}

impl Pair {
    fn set(&mut self, name: Vec<u8>, score: i32) {
        let expected = self.scores.insert(name.clone(), score).map(f64::from);
        self.list.update(&name, |old| {
            assert_eq!(old, expected);
            Some(score.into())
        });
    }

    fn remove(&mut self, name: &[u8]) {
        assert_eq!(self.list.remove(name), self.scores.remove(name).is_some());
    }

    fn remove_range(&mut self, ranks: std::ops::Range<usize>) {
        for (name, _) in self.list.range(ranks.clone(), false) {
            self.scores.remove(name).unwrap();
        }
        self.list.remove_range(ranks);
    }

    fn check(&self, rng: &mut Rng) {
        let ordered: BTreeSet<_> = self.scores.iter().map(|(name, &score)| (score, name)).collect();
        let model = Vec::from_iter(ordered.iter().map(|&(score, name)| (&name[..], score.into())));
        let (list, len) = (&self.list, model.len());
        assert_eq!(list.len(), len);
        assert!(list.range(0..len, false).eq(model.iter().copied()));
        assert!(list.range(0..len, true).eq(model.iter().copied().rev()));
        for rank in std::iter::repeat_with(|| rng.usize(..len)).take(len.min(200)) {
            let (name, score) = model[rank];
            assert_eq!(list.rank(name), Some((rank, score)));
            assert_eq!(list.range(rank..len, false).next(), Some((name, score)));
            let below = model.partition_point(|entry| entry.1 < score);
            let up_to = model.partition_point(|entry| entry.1 <= score);
            assert_eq!(list.partition_by_score(|other| other < score), below);
            assert_eq!(list.partition_by_score(|other| other <= score), up_to);
            if up_to - below == len {
                assert_eq!(list.partition_by_name(|other| other < name), rank);
            }
        }
    }
}

/// Names of several lengths, on both sides of the longest that is kept inline.
fn name(number: usize) -> Vec<u8> {
    format!("{number}{}", "-".repeat(number % 23)).into_bytes()
}

#[test]
fn it_follows_a_model_as_it_grows_to_three_lanes_and_shrinks_to_nothing() {
    const NAMES: usize = 9000;
    let rng = &mut Rng::with_seed(1);
    for scores in [1, 40, 1_000_000] {
        let mut pair = Pair::default();
        for removals in [0, 0, 1, 5, 10, 10, 10, 2, 0] {
            for _ in 0..NAMES {
                let name = name(rng.usize(..NAMES));
                if rng.u8(..10) < removals {
                    pair.remove(&name);
                } else if let Some(&old) = pair.scores.get(&name).filter(|_| rng.bool()) {
                    pair.set(name, (old + rng.i32(0..100)) % scores);
                } else {
                    pair.set(name, rng.i32(0..scores));
                }
            }
            pair.check(rng);
            pair.list = pair.list.clone();
        }
        while !pair.list.is_empty() {
            let start = rng.usize(..pair.list.len());
            pair.remove_range(start..pair.list.len().min(start + rng.usize(1..3000)));
            pair.check(rng);
        }
        assert!(pair.list.heap_bytes() < 2000);
    }
}

#[test]
fn a_queue_keeps_its_order_and_its_nodes_full_in_either_direction() {
    let rng = &mut Rng::with_seed(1);
    for direction in [1, -1] {
        let mut pair = Pair::default();
        for time in 0..20_000 {
            pair.set(name(time), time as i32 * direction);
            if time >= 6000 {
                pair.remove_range(if direction == 1 { 0..1 } else { 6000..6001 });
            }
        }
        pair.check(rng);
        assert!(pair.list.lanes.node_count() < 110);
    }
}

#[test]
fn random_scores_fill_three_quarters_of_the_slots() {
    let (rng, mut pair) = (&mut Rng::with_seed(1), Pair::default());
    (0..20_000).for_each(|number| pair.set(name(number), rng.i32(..)));
    pair.check(rng);
    assert!(pair.list.lanes.node_count() * super::node::SLOTS * 3 / 4 < 20_000);
}

#[test]
fn a_scan_visits_each_member_that_stays_while_others_come_and_go() {
    let rng = &mut Rng::with_seed(1);
    let mut pair = Pair::default();
    (0..6000).for_each(|number| pair.set(name(number), number as i32));
    let (mut cursor, mut seen) = (0, BTreeSet::new());
    loop {
        cursor = pair.list.scan(cursor, 50, |name, score| {
            assert_eq!(f64::from(pair.scores[name]), score);
            seen.insert(name.to_vec());
        });
        if cursor == 0 {
            break;
        }
        for _ in 0..20 {
            pair.remove(&name(rng.usize(3000..9000)));
            pair.set(name(rng.usize(3000..9000)), rng.i32(..));
        }
    }
    assert!((0..3000).all(|number| seen.contains(&name(number))));
}
