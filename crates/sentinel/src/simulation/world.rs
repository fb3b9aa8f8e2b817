//! Sentinels and servers on a pretend network, clock and disk.
//!
//! A connection keeps its order, as TCP does. A partition or a pause holds its messages back, and
//! loss breaks it with messages on their way. Nodes are numbered, the servers first.

use super::store::{self, PORT, Store, host_of, node_at};
use crate::wire::{HELLO_CHANNEL, Value};
use crate::{Action, Cause, LinkId, Millis, Sentinel};
use minium_base::config::{LineOrigin, SentinelLine};
use std::collections::{BTreeMap, BTreeSet, VecDeque};

pub const GROUP: &str = "shop";
const STEP: Millis = 20;

/// A deliberate fault in voting, for showing that the checks can fail.
#[derive(Clone, Copy, PartialEq)]
pub enum Sabotage {
    VotesForEveryone,
    ForgetsVotesOnRestart,
}

#[derive(Debug, PartialEq)]
pub enum Violation {
    TwoLeaders { epoch: u64 },
    UnsavedVote { epoch: u64 },
    NoConvergence,
}

#[derive(Clone, Default)]
pub struct Node {
    pub is_down: bool,
    pub paused_until: Millis,
    pub side: u8,
    pub clock_offset: Millis,
    pub is_disk_failing: bool,
    file: Vec<Vec<Vec<u8>>>,
    next_tick: Millis,
    epoch: u64,
    candidacy: u64,
}

struct Connection {
    /// The sentinel that opened it, and its name for it until it closes it.
    from: usize,
    link: Option<LinkId>,
    to: usize,
    is_established: bool,
    is_broken: bool,
    is_subscribed: bool,
    transaction: Option<Vec<Vec<String>>>,
    requests: VecDeque<(Millis, Vec<String>)>,
    replies: VecDeque<(Millis, Value)>,
}

#[derive(Default)]
pub struct World {
    pub now: Millis,
    pub random: fastrand::Rng,
    pub nodes: Vec<Node>,
    pub stores: Vec<Store>,
    pub sentinels: BTreeMap<usize, Sentinel>,
    connections: Vec<Connection>,
    pub max_latency: Millis,
    /// How long a sentinel stands still for its disk before it sends anything more.
    pub save_time: Millis,
    /// One message in this many breaks its connection, and one save in this many goes with a crash.
    pub loss: Option<u32>,
    pub crashes: Option<u32>,
    pub sabotage: Option<Sabotage>,
    pub leaders: BTreeMap<u64, usize>,
    /// The failovers, by node and epoch, that an operator has allowed to do without votes.
    unelected: BTreeSet<(usize, u64)>,
    pub events: Vec<(usize, &'static str)>,
    pub violations: Vec<Violation>,
    pub is_traced: bool,
}

fn text(text: &str) -> Value {
    Value::Text(text.into())
}

impl World {
    /// Server 0 is the primary, and the sentinels know nothing else.
    pub fn new(servers: usize, sentinels: usize, quorum: usize, seed: u64) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        let mut world = Self { random, max_latency: STEP, ..Self::default() };
        let replica = Store { following: Some(0), saved_following: Some(0), ..Store::default() };
        world.stores = [vec![Store::default()], vec![replica; servers - 1]].concat();
        let lines = [
            format!("monitor {GROUP} {} {PORT} {quorum}", host_of(0)),
            format!("down-after-milliseconds {GROUP} 1000"),
            format!("failover-timeout {GROUP} 3000"),
        ];
        let file = lines.map(|line| line.split(' ').map(Vec::from).collect()).into();
        world.nodes = vec![Node { file, ..Node::default() }; servers + sentinels];
        (servers..servers + sentinels).for_each(|node| world.start(node));
        world
    }

    pub fn crash(&mut self, node: usize) {
        self.nodes[node].is_down = true;
        self.sentinels.remove(&node);
        for connection in &mut self.connections {
            connection.is_broken |= connection.to == node && connection.is_established;
            connection.link.take_if(|_| connection.from == node);
        }
    }

    pub fn start(&mut self, node: usize) {
        (self.nodes[node].is_down, self.nodes[node].paused_until) = (false, 0);
        if let Some(store) = self.stores.get_mut(node) {
            return store.restart();
        }
        let is_forgetful = self.sabotage == Some(Sabotage::ForgetsVotesOnRestart);
        let kept =
            self.nodes[node].file.iter().filter(|it| !is_forgetful || it[0] != b"leader-epoch");
        let lines = Vec::from_iter(kept.map(|words| SentinelLine {
            words: words.clone(),
            place: String::new(),
            origin: LineOrigin::File,
        }));
        let id = format!("{:040x}", self.random.u128(..));
        let mut sentinel = Sentinel::new(&id, PORT, b"", self.random.u64(..));
        sentinel.timings().tilt_period = 4000;
        sentinel.load(&lines, &|_| false).unwrap();
        self.nodes[node].file = sentinel.to_lines();
        self.nodes[node].next_tick = self.now + self.random.i64(0..100);
        self.sentinels.insert(node, sentinel);
    }

    pub fn request_failover(&mut self, node: usize, cause: Cause) -> bool {
        if !self.is_running(node) || self.sentinel(node).fail_over(GROUP.as_bytes(), cause).is_err()
        {
            return false;
        }
        if cause != Cause::Coordinated {
            let epoch = self.sentinels[&node].cx.current_epoch;
            self.unelected.insert((node, epoch));
        }
        true
    }

    /// The server that a sentinel takes for the primary.
    pub fn primary_of(&self, node: usize) -> usize {
        node_at(&self.sentinels[&node].primary_address(GROUP.as_bytes()).unwrap().0)
    }

    fn is_running(&self, node: usize) -> bool {
        !self.nodes[node].is_down && self.now >= self.nodes[node].paused_until
    }

    fn are_joined(&self, one: usize, other: usize) -> bool {
        self.nodes[one].side == self.nodes[other].side
    }

    fn one_in(&mut self, odds: Option<u32>) -> bool {
        odds.is_some_and(|odds| self.random.u32(..odds) == 0)
    }

    fn arrival(&mut self) -> Millis {
        self.now + self.random.i64(0..self.max_latency)
    }

    fn sentinel(&mut self, node: usize) -> &mut Sentinel {
        let sentinel = self.sentinels.get_mut(&node).unwrap();
        sentinel.set_time(self.now + self.nodes[node].clock_offset);
        sentinel
    }

    pub fn run_for(&mut self, time: Millis) {
        for _ in 0..time / STEP {
            self.now += STEP;
            (0..self.stores.len()).for_each(|node| self.replicate(node));
            (0..self.connections.len()).for_each(|index| self.deliver(index));
            self.connections
                .retain(|it| it.link.is_some() || !it.is_broken && !it.requests.is_empty());
            (self.stores.len()..self.nodes.len()).for_each(|node| self.drive(node));
        }
    }

    fn replicate(&mut self, node: usize) {
        let (now, is_running) = (self.now, self.is_running(node));
        let source = self.stores[node].following.filter(|&primary| {
            let is_fed =
                self.stores[primary].following.is_none() || self.stores[primary].is_link_up;
            is_running && is_fed && self.is_running(primary) && self.are_joined(node, primary)
        });
        let offset = source.filter(|_| self.random.u8(..4) == 0).map(|it| self.stores[it].offset);
        let store = &mut self.stores[node];
        store.is_link_up = source.is_some() && (store.is_link_up || offset.is_some());
        store.link_up_at = store.is_link_up.then_some(now).or(store.link_up_at);
        store.offset = offset.unwrap_or(store.offset);
        store.offset += u64::from(is_running && store.following.is_none() && !store.is_paused(now));
        store.handover.take_if(|(_, deadline)| now > *deadline);
        if let (offset, Some((target, _))) = (store.offset, store.handover)
            && let Store { is_link_up: true, following, offset: copied, .. } = self.stores[target]
            && (is_running, following, copied) == (true, Some(node), offset)
        {
            self.stores[target].follow(None);
            self.stores[node].follow(Some(target));
            self.stores[node].handover = None;
        }
    }

    fn deliver(&mut self, index: usize) {
        let Connection { from, to, is_established, .. } = self.connections[index];
        if !self.are_joined(from, to) {
            return;
        }
        if !is_established && self.is_running(from) {
            let connection = &mut self.connections[index];
            (connection.is_established, connection.is_broken) = (true, self.nodes[to].is_down);
            if let Some(link) = connection.link.filter(|_| !connection.is_broken) {
                self.sentinel(from).connected(link, host_of(from).parse().unwrap());
            }
        }
        while let Connection { is_established: true, is_broken: false, requests, .. } =
            &self.connections[index]
            && let Some((at, words)) = requests.front()
            && *at <= self.now
            && self.is_running(to)
            && !(words[0] == "PUBLISH"
                && self.stores.get(to).is_some_and(|it| it.is_paused(self.now)))
        {
            let (_, words) = self.connections[index].requests.pop_front().unwrap();
            let reply = match to < self.stores.len() {
                true => self.answer_as_server(index, words),
                false => self.answer_as_sentinel(to, &words),
            };
            let (at, is_lost) = (self.arrival(), self.one_in(self.loss));
            self.connections[index].is_broken |= is_lost;
            self.connections[index].replies.extend((!is_lost).then_some((at, reply)));
        }
        let Some(link) = self.connections[index].link.filter(|_| self.is_running(from)) else {
            return;
        };
        while let Some((_, reply)) =
            self.connections[index].replies.pop_front_if(|it| it.0 <= self.now)
        {
            self.sentinel(from).receive(link, reply);
        }
        if self.connections[index].is_broken && self.connections[index].replies.is_empty() {
            self.connections[index].link = None;
            self.sentinel(from).closed(link);
        }
    }

    fn answer_as_server(&mut self, index: usize, words: Vec<String>) -> Value {
        let (now, connection) = (self.now, &mut self.connections[index]);
        if let Some(queued) = connection.transaction.as_mut().filter(|_| words[0] != "EXEC") {
            queued.push(words);
            return text("QUEUED");
        }
        let (node, store) = (connection.to, &mut self.stores[connection.to]);
        match Vec::from_iter(words.iter().map(String::as_str))[..] {
            ["PING"] => return text("PONG"),
            ["INFO", ..] => return Value::Text(store::info(&self.stores, node, now)),
            ["MULTI"] => connection.transaction = Some(Vec::new()),
            ["EXEC"] => {
                let queued = connection.transaction.take().unwrap().into_iter();
                return Value::Array(queued.map(|it| self.answer_as_server(index, it)).collect());
            }
            ["SUBSCRIBE", HELLO_CHANNEL] => connection.is_subscribed = true,
            ["PUBLISH", HELLO_CHANNEL, hello] => {
                let at = self.arrival();
                for it in self.connections.iter_mut().filter(|it| it.to == node && it.is_subscribed)
                {
                    let message = ["message", HELLO_CHANNEL, hello].map(text).into();
                    it.replies.extend((!it.is_broken).then_some((at, Value::Array(message))));
                }
            }
            ["SLAVEOF", ..] | ["FAILOVER", "TO", ..] if store.handover.is_some() => {
                return Value::Error("ERR failing over".into());
            }
            ["SLAVEOF", host, _] => store.follow((host != "NO").then(|| node_at(host))),
            ["CONFIG", "REWRITE"] => store.saved_following = store.following,
            ["FAILOVER", "TO", ..] if store.following.is_some() => {
                return Value::Error("ERR a replica".into());
            }
            ["FAILOVER", "TO", host, _, "TIMEOUT", limit] => {
                store.handover = Some((node_at(host), now + limit.parse::<Millis>().unwrap()))
            }
            ["FAILOVER", "ABORT"] => store.handover = None,
            ["CLIENT", "PAUSE", time, "WRITE"] => {
                store.paused_until = now + time.parse::<Millis>().unwrap()
            }
            ["CLIENT", "UNPAUSE"] => store.paused_until = 0,
            ["CLIENT", "KILL", ..] => {
                for (other, it) in self.connections.iter_mut().enumerate() {
                    it.is_broken |= it.to == node && it.is_established && other != index;
                }
            }
            ["CLIENT", "SETNAME", _] => {}
            _ => panic!("a server was sent {words:?}"),
        }
        text("OK")
    }

    fn answer_as_sentinel(&mut self, node: usize, words: &[String]) -> Value {
        match Vec::from_iter(words.iter().map(String::as_str))[..] {
            ["PING"] => return text("PONG"),
            ["PUBLISH", HELLO_CHANNEL, hello] => self.sentinel(node).take_hello(hello),
            ["SENTINEL", "is-master-down-by-addr", host, _, epoch, candidate] => {
                return self.give_opinion(node, (host, PORT), epoch.parse().unwrap(), candidate);
            }
            ["CLIENT", "SETNAME", _] => {}
            _ => panic!("a sentinel was sent {words:?}"),
        }
        text("OK")
    }

    fn give_opinion(&mut self, node: usize, primary: (&str, u16), epoch: u64, id: &str) -> Value {
        if id != "*" {
            if self.sabotage == Some(Sabotage::VotesForEveryone) {
                self.sentinel(node).groups.get_mut(GROUP).unwrap().vote.epoch = 0;
            }
            self.sentinel(node).consider_vote(primary, epoch, id);
        }
        let has_saved = self.save(node);
        let opinion = self.sentinel(node).opinion(primary, id != "*");
        let on_disk = self.nodes[node].file.iter().find(|line| line[0] == b"leader-epoch").unwrap();
        if opinion.epoch > str::from_utf8(&on_disk[2]).unwrap().parse().unwrap() {
            self.violations.push(Violation::UnsavedVote { epoch });
        }
        if has_saved && self.one_in(self.crashes) {
            self.crash(node);
            self.start(node);
        }
        let (is_down, leader) = (opinion.is_down.into(), opinion.leader.as_deref().unwrap_or("*"));
        Value::Array(vec![
            Value::Integer(is_down),
            text(leader),
            Value::Integer(opinion.epoch as i64),
        ])
    }

    fn save(&mut self, node: usize) -> bool {
        let is_saved = self.sentinels[&node].must_save() && !self.nodes[node].is_disk_failing;
        if is_saved {
            self.nodes[node].file = self.sentinels[&node].to_lines();
            let took = self.save_time;
            self.sentinel(node).saved(took);
        }
        is_saved
    }

    fn drive(&mut self, node: usize) {
        if !self.is_running(node) {
            return;
        }
        if self.now >= self.nodes[node].next_tick {
            self.sentinel(node).tick();
            self.nodes[node].next_tick = self.now + self.sentinels[&node].tick_period();
        }
        if self.sentinels[&node].must_save() && self.one_in(self.crashes) {
            self.crash(node);
            return self.start(node);
        }
        if self.save(node) && self.save_time > 0 {
            return self.nodes[node].paused_until = self.now + self.save_time;
        }
        for action in self.sentinels.get_mut(&node).unwrap().take_actions() {
            self.carry_out(node, action);
        }
    }

    fn connection(&mut self, node: usize, link: LinkId) -> Option<&mut Connection> {
        self.connections.iter_mut().find(|it| it.from == node && it.link == Some(link))
    }

    fn carry_out(&mut self, node: usize, action: Action) {
        match action {
            Action::Connect(link, address) => self.connections.push(Connection {
                from: node,
                link: Some(link),
                to: node_at(&address.ip().to_string()),
                is_established: false,
                is_broken: false,
                is_subscribed: false,
                transaction: None,
                requests: VecDeque::new(),
                replies: VecDeque::new(),
            }),
            Action::Send(link, words) => {
                let words = words.into_iter().map(|word| String::from_utf8(word).unwrap());
                let request = (self.arrival(), words.collect());
                self.connection(node, link).map(|it| it.requests.push_back(request)).unwrap_or(());
            }
            // What it has sent may still arrive, however late.
            Action::Close(link) => self.connection(node, link).map_or((), |it| it.link = None),
            Action::Event(_, kind, message) => self.observe(node, kind, &message),
            _ => {}
        }
    }

    fn observe(&mut self, node: usize, kind: &'static str, message: &str) {
        if self.is_traced {
            println!("{:>7} {node}: {kind} {message}", self.now);
        }
        self.events.push((node, kind));
        let Node { epoch, candidacy, .. } = &mut self.nodes[node];
        match kind {
            "+new-epoch" => *epoch = message.parse().unwrap(),
            "+try-failover" => *candidacy = *epoch,
            "+elected-leader" if !self.unelected.contains(&(node, *candidacy)) => {
                let rival = self.leaders.insert(*candidacy, node);
                self.violations.extend(rival.map(|_| Violation::TwoLeaders { epoch: *candidacy }));
            }
            _ => {}
        }
    }
}
