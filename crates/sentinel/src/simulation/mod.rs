//! Groups of sentinels under faults. `MINIUM_SEED` picks other runs, and `MINIUM_RUNS` sets how many.
//! A single run prints its events.

mod store;
mod world;

use crate::{Cause, Millis};
use world::{GROUP, Sabotage, Violation, World};

const FAULTS_PER_RUN: usize = 24;
const CONVERGENCE_LIMIT: Millis = 90_000;
/// Longer than a sentinel waits before it corrects a server, so that none is about to.
const STABLE_FOR: Millis = 10_000;

fn number_from_environment(name: &str) -> Option<u64> {
    Some(std::env::var(name).ok()?.parse().expect("a number"))
}

impl World {
    /// One in which everyone has found everyone else.
    fn settled(servers: usize, sentinels: usize, quorum: usize, seed: u64) -> Self {
        let mut world = Self::new(servers, sentinels, quorum, seed);
        world.stores.iter_mut().skip(1).for_each(|store| store.is_link_up = true);
        world.run_for(3000);
        for summary in world.sentinels.values().flat_map(|it| it.summaries()) {
            assert_eq!((summary.replicas + 1, summary.sentinels), (servers, sentinels));
        }
        world
    }

    /// The primary, if every sentinel names it and is at rest, and every other server follows it.
    fn agreed_primary(&self) -> Option<usize> {
        let primary = self.primary_of(*self.sentinels.keys().next()?);
        let are_agreed = self.sentinels.iter().all(|(&node, sentinel)| {
            let summary = &sentinel.summaries()[0];
            self.primary_of(node) == primary && summary.status == "ok" && !summary.is_failing_over
        });
        let are_in_place =
            self.stores.iter().enumerate().all(|(node, store)| match node == primary {
                true => store.following.is_none() && !store.is_paused(self.now),
                false => store.following == Some(primary) && store.is_link_up,
            });
        (are_agreed && are_in_place).then_some(primary)
    }

    fn converge(&mut self) -> Option<usize> {
        let (deadline, mut last, mut since) = (self.now + CONVERGENCE_LIMIT, None, self.now);
        while self.now < deadline {
            self.run_for(500);
            let agreed = self.agreed_primary();
            if agreed.is_none() || agreed != last {
                (last, since) = (agreed, self.now);
            } else if self.now - since >= STABLE_FOR {
                return agreed;
            }
        }
        None
    }

    fn inject_fault(&mut self, causes: &[Cause]) {
        let (servers, all) = (self.stores.len(), self.nodes.len());
        let (anyone, sentinel) = (self.random.usize(..all), self.random.usize(servers..all));
        let primary = self.stores.iter().position(|it| it.following.is_none()).unwrap_or(0);
        let kind = self.random.u8(..16);
        if self.is_traced {
            println!("{:>7} fault {kind}, of {anyone}, {sentinel} or {primary}", self.now);
        }
        match kind {
            0 | 1 => self.crash(primary),
            2 => self.crash(anyone),
            3..=5 => self.restart_all(),
            6 => self.nodes.iter_mut().for_each(|node| node.side = self.random.u8(..2)),
            7 => self.nodes[primary].side = 2,
            8 | 9 => self.nodes.iter_mut().for_each(|node| node.side = 0),
            10 => self.nodes[anyone].paused_until = self.now + self.random.i64(0..5000),
            11 => self.nodes[sentinel].clock_offset += self.random.i64(-6000..6000),
            12 => self.nodes[sentinel].is_disk_failing ^= true,
            13 => self.loss = self.random.bool().then(|| self.random.u32(5..100)),
            14 => self.max_latency = self.random.i64(1..500),
            _ => {
                let cause = *self.random.choice(causes).unwrap();
                self.request_failover(sentinel, cause);
                self.request_failover(anyone.max(servers), cause);
            }
        }
    }

    fn restart_all(&mut self) {
        for node in 0..self.nodes.len() {
            if self.nodes[node].is_down {
                self.start(node);
            }
        }
    }

    fn heal(&mut self) {
        (self.loss, self.crashes, self.max_latency) = (None, None, 20);
        self.nodes.iter_mut().for_each(|node| (node.side, node.is_disk_failing) = (0, false));
        self.restart_all();
    }

    fn count(&self, event: &str) -> usize {
        self.events.iter().filter(|(_, kind)| *kind == event).count()
    }
}

fn run(seed: u64, sabotage: Option<Sabotage>, is_traced: bool) -> World {
    let mut random = fastrand::Rng::with_seed(seed);
    let (servers, sentinels) = (random.usize(2..=4), random.usize(3..=5));
    let quorum = random.usize(1..=sentinels / 2 + 1);
    let mut world = World::settled(servers, sentinels, quorum, random.u64(..));
    (world.sabotage, world.is_traced) = (sabotage, is_traced);
    (world.crashes, world.max_latency) = (random.bool().then_some(4), random.i64(1..400));
    world.save_time = if random.bool() { random.i64(0..300) } else { 0 };
    let causes = &[Cause::Coordinated, Cause::Request, Cause::Forced][..random.usize(1..=3)];
    for _ in 0..FAULTS_PER_RUN {
        world.inject_fault(causes);
        world.run_for(random.i64(0..2500));
    }
    world.heal();
    if world.converge().is_none() {
        world.violations.push(Violation::NoConvergence);
    }
    world
}

#[test]
fn no_epoch_has_two_leaders_and_all_agree_once_the_faults_end() {
    let first = number_from_environment("MINIUM_SEED").unwrap_or(1);
    let (runs, mut elections) = (number_from_environment("MINIUM_RUNS").unwrap_or(25), 0);
    for seed in first..first + runs {
        let world = run(seed, None, runs == 1);
        assert_eq!(world.violations, [], "MINIUM_SEED={seed} MINIUM_RUNS=1");
        elections += world.leaders.len();
    }
    println!("{runs} runs had {elections} elected leaders");
    assert!(runs == 1 || elections > 0);
}

#[test]
fn a_broken_vote_is_caught() {
    for sabotage in [Sabotage::VotesForEveryone, Sabotage::ForgetsVotesOnRestart] {
        let caught = (1..2000).find(|&seed| {
            let violations = run(seed, Some(sabotage), false).violations;
            violations.iter().any(|it| matches!(it, Violation::TwoLeaders { .. }))
        });
        println!("Two leaders with seed {}", caught.expect("no run had two leaders"));
    }
}

#[test]
fn the_replica_with_the_most_data_takes_over_promptly_and_the_old_primary_follows() {
    for seed in 0..5 {
        let mut world = World::settled(4, 3, 2, seed);
        world.crash(0);
        world.stores[2].offset += 1000;
        world.run_for(1900);
        assert!((4..7).all(|node| world.primary_of(node) == 2), "seed {seed}");
        world.start(0);
        assert_eq!((world.converge(), world.leaders.len()), (Some(2), 1));
    }
}

#[test]
fn replicas_are_repointed_one_at_a_time() {
    let mut world = World::settled(5, 3, 2, 1);
    world.crash(0);
    world.run_for(5000);
    let steps = ["+slave-reconf-sent", "+slave-reconf-done"];
    let seen = world.events.iter().map(|(_, kind)| *kind).filter(|kind| steps.contains(kind));
    assert_eq!(Vec::from_iter(seen), steps.repeat(3));
}

#[test]
fn a_tie_beside_a_dead_sentinel_is_soon_tried_again() {
    let mut ties = 0;
    for seed in 0..10 {
        let mut world = World::settled(2, 3, 2, seed);
        for sentinel in world.sentinels.values_mut() {
            sentinel.set(GROUP.as_bytes(), &[b"failover-timeout", b"180000"], &|_| false).unwrap();
        }
        [0, 2].into_iter().for_each(|node| world.crash(node));
        world.max_latency = 400;
        world.run_for(20_000);
        assert_eq!([3, 4].map(|node| world.primary_of(node)), [1, 1], "seed {seed}");
        ties += world.count("-failover-abort-not-elected");
    }
    assert!(ties > 0);
}

#[test]
fn candidates_allow_for_a_slow_disk() {
    for seed in 0..5 {
        let mut world = World::new(2, 5, 3, seed);
        world.save_time = 300;
        world.run_for(8000);
        world.crash(0);
        world.run_for(5000);
        assert_eq!((world.count("+try-failover"), world.primary_of(2)), (1, 1), "seed {seed}");
    }
}

#[test]
fn a_minority_promotes_nobody() {
    let mut world = World::settled(3, 5, 1, 1);
    [1, 2, 3, 4].into_iter().for_each(|node| world.nodes[node].side = 1);
    world.run_for(20_000);
    assert!(world.count("-failover-abort-not-elected") > 0);
    assert_eq!(world.count("+elected-leader"), 0);
}

#[test]
fn sentinels_decide_nothing_for_a_while_after_their_clocks_jump() {
    for jump in [-3_600_000, 3_600_000] {
        let mut world = World::settled(2, 3, 2, 1);
        world.nodes.iter_mut().for_each(|node| node.clock_offset = jump);
        world.crash(0);
        world.run_for(3900);
        assert_eq!((world.count("+tilt"), world.count("+sdown")), (3, 0));
        world.run_for(2000);
        assert_eq!((world.count("-tilt"), world.primary_of(2)), (3, 1));
    }
}

#[test]
fn a_requested_failover_loses_no_write_even_if_its_leader_dies() {
    for delay in (0..400).step_by(40) {
        let mut world = World::settled(3, 3, 2, delay as u64);
        assert!(world.request_failover(3, Cause::Request));
        for elapsed in (0..1000).step_by(20) {
            if elapsed == delay {
                world.crash(3);
            }
            world.run_for(20);
            let primaries = world.stores.iter().filter(|store| store.following.is_none());
            let [primary] = Vec::from_iter(primaries)[..] else { panic!("not one primary") };
            assert!(world.stores.iter().all(|store| store.offset <= primary.offset));
        }
        let successor = world.stores.iter().position(|store| store.following.is_none());
        world.heal();
        assert_eq!(world.converge(), successor, "after {delay} ms");
    }
}

#[test]
fn a_request_does_without_a_dead_primary_and_without_votes_that_cannot_be_had() {
    let mut world = World::settled(2, 3, 2, 1);
    [0, 3, 4].into_iter().for_each(|node| world.crash(node));
    world.run_for(2000);
    assert!(!world.request_failover(2, Cause::Coordinated));
    assert!(world.request_failover(2, Cause::Request));
    world.run_for(1500);
    assert_eq!(world.primary_of(2), 1);
}
