//! The checker against histories that are made up, each right or wrong in one way.

use super::check;
use crate::history::{History, Id, Loss, Operation, Outcome, Time, Window};

/// Its id is its start.
fn during(start: Time, end: Time) -> Operation {
    Operation { id: start, start, end, ..Operation::default() }
}

impl Operation {
    fn appending(mut self, key: &str, place: usize) -> Self {
        self.appends.push(key.into());
        self.places.push(place);
        self
    }

    fn reading(mut self, key: &str, ids: &[Id]) -> Self {
        self.reads.push((key.into(), ids.into()));
        self
    }

    fn popping(self, id: Option<Id>) -> Self {
        Self { pops_from: vec!["q".into()], popped: id.map(|id| ("q".into(), id)), ..self }
    }

    fn setting(self) -> Self {
        Self { sets: Some("r".into()), ..self }
    }

    fn getting(self, values: [Id; 2]) -> Self {
        Self { gets: Some(("r".into(), values.map(Some).into())), ..self }
    }

    fn ending(self, outcome: Outcome) -> Self {
        Self { outcome, ..self }
    }
}

fn history(operations: &[Operation], last: &[(&str, &[Id])]) -> History {
    let last = last.iter().map(|&(key, ids)| (key.into(), ids.into())).collect();
    History { operations: operations.into(), last, ..History::default() }
}

#[track_caller]
fn refuted(history: &History, what: &str) {
    let violation = check(history).expect_err("a violation");
    assert!(violation.contains(what), "{violation}");
}

const CYCLE: &str = "must come before the next";

#[test]
fn shards_that_disagree_on_an_order_are_caught() {
    let [first, second] = [1, 2].map(|start| during(start, 9).appending("a", start as usize - 1));
    let agreeing = [first.clone().appending("b", 0), second.clone().appending("b", 1)];
    check(&history(&agreeing, &[("a", &[1, 2]), ("b", &[1, 2])])).unwrap();
    let torn = during(3, 9).reading("a", &[1]).reading("b", &[]);
    refuted(&history(&[&agreeing[..], &[torn]].concat(), &[("a", &[1, 2]), ("b", &[1, 2])]), CYCLE);
    let crossed = [first.appending("b", 1), second.appending("b", 0)];
    refuted(&history(&crossed, &[("a", &[1, 2]), ("b", &[2, 1])]), CYCLE);
    let skewed = [
        during(1, 9).reading("a", &[]).appending("b", 0),
        during(2, 9).reading("b", &[]).appending("a", 0),
    ];
    refuted(&history(&skewed, &[("a", &[2]), ("b", &[1])]), CYCLE);
    let mixed = [during(1, 9).setting(), during(2, 9).setting(), during(3, 9).getting([1, 2])];
    refuted(&history(&mixed, &[]), "set together differ");
}

#[test]
fn real_time_and_the_order_of_a_pipeline_count() {
    let write = |end| during(1, end).appending("a", 0);
    let (read, last) = (during(3, 5).reading("a", &[]), [("a", &[1][..])]);
    check(&history(&[write(4), read.clone()], &last)).unwrap();
    check(&history(&[write(2).ending(Outcome::Unknown), read.clone()], &last)).unwrap();
    refuted(&history(&[write(2), read.clone()], &last), CYCLE);
    refuted(&history(&[write(4), Operation { follows: Some(1), ..read }], &last), CYCLE);
    let stale = [during(1, 2).setting(), during(3, 4).setting(), during(5, 6).getting([1, 1])];
    refuted(&history(&stale, &[]), "missed a later write");
}

#[test]
fn a_reply_before_its_sync_is_caught() {
    let write = during(1, 2).appending("a", 0);
    refuted(&history(std::slice::from_ref(&write), &[]), "acknowledged write is lost");
    let unanswered = write.ending(Outcome::Unknown);
    check(&history(std::slice::from_ref(&unanswered), &[])).unwrap();
    refuted(&history(&[unanswered, during(3, 4).reading("a", &[1])], &[]), "did not last");
}

#[test]
fn a_key_that_is_lost_in_a_migration_is_caught() {
    let windows = vec![Window { node: 0, start: 0, end: 9, loss: Loss::Nothing }];
    let writes = [during(1, 2).appending("a", 0), during(3, 4).appending("a", 0)];
    refuted(&History { windows, ..history(&writes, &[("a", &[3])]) }, "acknowledged write is lost");
    refuted(&history(&[writes[0].clone().appending("b", 0)], &[("a", &[1])]), "only part");
    refuted(&history(&writes[..1], &[("a", &[1, 1])]), "twice");
    refuted(&history(&[writes[0].clone().ending(Outcome::Refused)], &[("a", &[1])]), "refused");
}

#[test]
fn a_failover_may_lose_only_the_unconfirmed_tail_of_its_window() {
    let failover = |operations: &[Operation], last: &[(&str, &[Id])]| History {
        windows: vec![Window { node: 0, start: 3, end: 9, loss: Loss::Tail }],
        ..history(operations, last)
    };
    let write = during(4, 5).appending("a", 0);
    check(&failover(&[write.clone(), during(6, 7).reading("a", &[4])], &[])).unwrap();
    for kept in [
        Operation { is_confirmed: true, ..write.clone() },
        Operation { node: 1, ..write.clone() },
        during(1, 2).appending("a", 0),
    ] {
        refuted(&failover(&[kept], &[]), "acknowledged write is lost");
    }
    refuted(
        &failover(&[write, during(6, 7).appending("b", 0)], &[("b", &[6])]),
        "a later one is not",
    );
    let too_stale = [during(1, 2).appending("a", 0), during(6, 7).reading("a", &[])];
    refuted(&failover(&too_stale, &[("a", &[1])]), CYCLE);
}

#[test]
fn a_queue_gives_each_element_once_and_in_order() {
    let pushes = [during(1, 2).appending("q:log", 0), during(3, 4).appending("q:log", 1)];
    let with = |pops: &[Operation], left: &[Id]| {
        history(&[&pushes, pops].concat(), &[("q:log", &[1, 3]), ("q", left)])
    };
    let pop = |start, id| during(start, start + 1).popping(id);
    check(&with(&[pop(5, Some(1)), pop(7, Some(3)), pop(9, None)], &[])).unwrap();
    check(&with(&[pop(5, None).ending(Outcome::Unknown)], &[3])).unwrap();
    refuted(&with(&[pop(5, Some(3)), pop(7, Some(1))], &[]), CYCLE);
    refuted(&with(&[pop(5, Some(1)), pop(7, Some(1))], &[3]), "popped twice");
    refuted(&with(&[pop(5, Some(3))], &[]), "has lost [1]");
    refuted(&with(&[pop(5, Some(1))], &[1, 3]), "still there");
    refuted(&with(&[pop(5, None)], &[1, 3]), "timed out");
}
