//! Whole clusters on a pretend network and clock. `MINIUM_SEED` picks other runs.
//!
//! A link keeps its order, as TCP does. Loss is a link that breaks with messages on their way, and
//! a partition silently swallows all that is sent across it.

use super::wire::{self, Message};
use super::*;
use minium_base::slots::SLOTS;
use std::collections::{BTreeSet, HashMap};

const TIMEOUT: i64 = 1000;

enum Event {
    Connected,
    Closed,
    Message(Box<Message>),
}

/// A node, by its index, and one of its links.
type End = (usize, LinkId);

struct World {
    now: UnixMs,
    random: fastrand::Rng,
    seed: u64,
    nodes: Vec<Cluster>,
    files: Vec<String>,
    is_down: Vec<bool>,
    side: Vec<u8>,
    /// Each end's other end, and when the last thing that was sent to that arrives.
    links: HashMap<End, (End, UnixMs)>,
    events: BTreeMap<(UnixMs, u64), (End, Event)>,
    sent: u64,
    /// One message in this many breaks its link.
    loss: u32,
    /// Every claim that a primary has ever made, by its epoch.
    claims: BTreeMap<u64, BTreeMap<NodeId, SlotSet>>,
}

impl World {
    fn new(primaries: usize, replicas_each: usize, seed: u64) -> Self {
        let (now, size) = (1_000_000_000, primaries * (1 + replicas_each));
        let mut random = fastrand::Rng::with_seed(seed);
        let node = |index: usize| {
            let mut config = Config::default();
            (config.port, config.cluster_node_timeout) = (index as u16 + 1, TIMEOUT as usize);
            config.cluster_replica_validity_factor = 0;
            let mut node = Cluster::new(Arc::new(config), now, random.u64(..));
            node.set_epoch(index as u64 + 1).unwrap();
            let slots = (0..SLOTS).filter(|slot| slot * primaries / SLOTS == index);
            node.add_slots(&slots.map(|slot| slot as Slot).collect()).unwrap();
            node.meet(Address { host: "host".into(), port: 1, other_port: 0, bus_port: 10_001 });
            node
        };
        let mut world = Self {
            now,
            nodes: (0..size).map(node).collect(),
            random,
            seed,
            files: vec![String::new(); size],
            is_down: vec![false; size],
            side: vec![0; size],
            links: HashMap::new(),
            events: BTreeMap::new(),
            sent: 0,
            loss: u32::MAX,
            claims: BTreeMap::new(),
        };
        world.run_until("all have met", |world| {
            world
                .nodes
                .iter()
                .all(|it| it.nodes().filter(|it| it.handshake.is_none()).count() == size)
        });
        for index in primaries..size {
            let primary = world.nodes[index % primaries].my_id;
            world.nodes[index].replicate(primary.bytes(), false).unwrap();
        }
        world.converge();
        world
    }

    fn post(&mut self, at: UnixMs, to: End, event: Event) {
        self.sent += 1;
        self.events.insert((at, self.sent), (to, event));
    }

    fn cut(&mut self, end: End) {
        if let Some((other, _)) = self.links.remove(&end) {
            self.links.remove(&other);
            [end, other].into_iter().for_each(|end| self.post(self.now + 1, end, Event::Closed));
        }
    }

    fn carry_out(&mut self, from: usize) {
        let node = &mut self.nodes[from];
        node.has_news = false;
        if std::mem::take(&mut node.must_save) {
            let (me, claims) = (node.myself(), self.claims.entry(node.myself().epoch).or_default());
            for (_, slots) in claims.iter().filter(|(id, _)| **id != me.id) {
                assert!(
                    (slots & &me.slots).is_empty(),
                    "seed {}: two primaries in epoch {}",
                    self.seed,
                    me.epoch
                );
            }
            *claims.entry(me.id).or_default() |= &me.slots;
        }
        for action in std::mem::take(&mut node.actions) {
            match action {
                Action::Connect(link, _, port) => {
                    let to = usize::from(port) - 10_001;
                    if self.is_down[to] {
                        self.post(self.now + 1, (from, link), Event::Closed);
                    } else if self.side[from] == self.side[to] {
                        let ends = [(from, link), (to, self.nodes[to].new_link())];
                        self.links.extend([(ends[0], (ends[1], 0)), (ends[1], (ends[0], 0))]);
                        self.post(self.now + 2, ends[0], Event::Connected);
                    }
                }
                Action::Send(links, message) => {
                    links.into_iter().for_each(|link| self.send((from, link), &message))
                }
                Action::Close(link) => self.cut((from, link)),
                Action::Deliver(_) | Action::Log(_) => {}
            }
        }
    }

    fn send(&mut self, from: End, message: &Message) {
        if self.random.u8(..) == 0 {
            let bytes = message.encode(Some(crate::Dialect::Redis));
            assert_eq!(wire::length(&bytes, 0), Ok(Some(bytes.len())));
            assert_eq!(Message::decode(&bytes).as_ref(), Ok(message));
        }
        let Some((to, last)) = self.links.get_mut(&from) else { return };
        let most_delay = if self.random.u8(..50) == 0 { TIMEOUT / 4 } else { 20 };
        *last = (*last).max(self.now + self.random.i64(1..most_delay));
        let (to, at) = (*to, *last);
        if self.random.u32(..self.loss) == 0 {
            self.cut(from);
        } else if self.side[from.0] == self.side[to.0] {
            self.post(at, to, Event::Message(Box::new(message.clone())));
        }
    }

    fn step(&mut self) {
        let end = self.now + TICK_MS;
        while let Some(entry) = self.events.first_entry().filter(|entry| entry.key().0 <= end) {
            self.now = entry.key().0;
            let ((index, link), event) = entry.remove();
            let node = &mut self.nodes[index];
            node.now = self.now;
            match event {
                _ if self.is_down[index] => continue,
                Event::Closed => node.closed(link),
                _ if !self.links.contains_key(&(index, link)) => continue,
                Event::Connected => node.connected(link),
                Event::Message(message) => {
                    node.receive(&Arrival { link, peer_host: "host", own_host: "host" }, *message)
                }
            }
            self.carry_out(index);
        }
        self.now = end;
        for index in 0..self.nodes.len() {
            if !self.is_down[index] {
                let node = &mut self.nodes[index];
                (node.now, node.data.is_settled) = (end, node.wants_pause());
                node.tick();
                self.carry_out(index);
            }
        }
    }

    fn run_for(&mut self, millis: i64) {
        (0..millis / TICK_MS).for_each(|_| self.step());
    }

    #[track_caller]
    fn run_until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        let deadline = self.now + 60 * TIMEOUT;
        while !holds(self) {
            assert!(
                self.now < deadline,
                "seed {}: never: {what}\n{}",
                self.seed,
                self.nodes[0].to_file()
            );
            self.step();
        }
    }

    fn working(&self) -> impl Iterator<Item = &Cluster> {
        self.nodes.iter().zip(&self.is_down).filter(|(_, is_down)| !**is_down).map(|(node, _)| node)
    }

    /// Every node is up, and sees each other as that sees itself.
    #[track_caller]
    fn converge(&mut self) {
        self.run_until("all agree", |world| {
            let agrees = |node: &Cluster, truth: &Node| {
                let seen = &node.nodes[&truth.id];
                (seen.primary, &seen.slots) == (truth.primary, &truth.slots)
                    && seen.health == Health::Good
            };
            world.working().all(Cluster::is_up)
                && world
                    .working()
                    .all(|node| world.working().all(|other| agrees(node, other.myself())))
        });
    }

    fn crash(&mut self, index: usize) {
        (self.is_down[index], self.files[index]) = (true, self.nodes[index].to_file());
        let ends = BTreeSet::from_iter(self.links.keys().copied().filter(|end| end.0 == index));
        ends.into_iter().for_each(|end| self.cut(end));
    }

    fn restart(&mut self, index: usize) {
        let mut node =
            Cluster::new(Arc::clone(&self.nodes[index].config), self.now, self.random.u64(..));
        node.read_file(&self.files[index]).unwrap();
        node.last_link = self.nodes[index].last_link;
        (self.nodes[index], self.is_down[index]) = (node, false);
    }

    /// Cuts a random minority of the primaries off, with some replicas, and then heals that.
    fn partition(&mut self) {
        let voters =
            Vec::from_iter((0..self.nodes.len()).filter(|&at| self.nodes[at].myself().is_voter()));
        let count = self.random.usize(1..=(voters.len() - 1) / 2);
        let minority = self.random.choose_multiple(voters, count);
        for index in 0..self.nodes.len() {
            let is_stranded = self.nodes[index].myself().is_replica && self.random.u8(..4) == 0;
            self.side[index] = u8::from(is_stranded || minority.contains(&index));
        }
        self.run_for(2 * TIMEOUT + 2 * TICK_MS);
        assert!(
            minority.iter().all(|&at| !self.nodes[at].is_up()),
            "seed {}: a minority serves",
            self.seed
        );
        let longer = self.random.i64(0..3 * TIMEOUT);
        self.run_for(longer);
        self.side.fill(0);
        self.converge();
    }
}

fn seeds(count: u64) -> std::ops::Range<u64> {
    let first = std::env::var("MINIUM_SEED").map_or(1, |seed| seed.parse().unwrap());
    first..first + count
}

#[test]
fn small_clusters_converge_after_partitions_crashes_and_failovers() {
    for seed in seeds(12) {
        let mut world = World::new(3 + seed as usize % 3, 1 + seed as usize % 2, seed);
        world.loss = 200;
        for _ in 0..6 {
            let index = world.random.usize(..world.nodes.len());
            match world.random.u8(..4) {
                0 => {
                    world.crash(index);
                    let pause = world.random.i64(0..5 * TIMEOUT);
                    world.run_for(pause);
                    world.restart(index);
                }
                1 => {
                    _ = world.nodes[index].fail_over(Takeover::Agreed);
                    world.run_for(TIMEOUT);
                }
                _ => world.partition(),
            }
            world.converge();
        }
    }
}

#[test]
fn a_hundred_nodes_converge_after_a_partition() {
    let mut world = World::new(50, 1, seeds(1).start);
    world.loss = 2000;
    world.partition();
}

#[test]
fn the_replica_with_more_data_takes_over_and_a_spare_covers_an_orphan() {
    let mut world = World::new(3, 2, seeds(1).start);
    let slots = world.nodes[0].myself().slots.clone();
    world.nodes[6].data.offset = 100;
    world.crash(0);
    world.run_until("it has taken over", |world| world.nodes[6].myself().slots == slots);
    world.crash(3);
    let heir = world.nodes[6].my_id;
    world.run_until("it has a replica", |world| {
        world.working().any(|it| it.myself().primary == Some(heir))
    });
}

#[test]
fn a_moved_slot_and_a_forgotten_node_are_heard_of_everywhere() {
    let mut world = World::new(3, 1, seeds(1).start);
    let [from, to, spare] = [0, 1, 5].map(|index| world.nodes[index].my_id);
    world.nodes[1].begin_importing(7, from.bytes()).unwrap();
    world.nodes[0].begin_migrating(7, to.bytes()).unwrap();
    world.nodes[1].give_slot(7, to.bytes(), true).unwrap();
    world.converge();
    assert!(
        world.nodes[0].transit.lost.contains(7) && world.nodes[4].owner_of(7).unwrap().id == to
    );
    world.crash(5);
    world.nodes[0].forget(spare.bytes()).unwrap();
    world.run_until("all forget", |world| world.working().all(|node| node.node(spare).is_none()));
}

#[test]
fn a_heartbeat_from_before_a_takeover_leaves_no_slot_unserved() {
    let mut world = World::new(3, 1, seeds(1).start);
    let (replica, slots) = (world.nodes[3].my_id, world.nodes[0].myself().slots.clone());
    world.nodes[3].announce_to(|_| true);
    let Some(Action::Send(_, late)) = world.nodes[3].actions.pop() else { panic!("no heartbeat") };
    world.nodes[3].fail_over(Takeover::Agreed).unwrap();
    world.run_until("it has taken over", |world| world.nodes[3].myself().slots == slots);
    world.converge();
    for node in &mut world.nodes[..3] {
        let link = node.new_link();
        node.receive(&Arrival { link, peer_host: "host", own_host: "host" }, (*late).clone());
        assert!(node.is_up() && node.nodes[&replica].slots == slots);
    }
}
