//! Three primaries under `appendfsync always`, among which slots move while nodes fail. The nodes
//! reach each other through proxies.

use fastrand::Rng;
use minium_base::slots::slot_of;

use crate::alone::pause;
use crate::clients::{Deployment, allow, record};
use crate::history::{History, Loss};
use crate::proxy::Proxy;
use crate::support::cluster::{Node, settle};
use crate::support::slot_moves::Protocol;
use crate::support::{Launch, PATIENCE, Value, data::run, eventually};

const PREFIXES: [&str; 3] = ["{a}", "{b}", "{c}"];

#[derive(Clone, Copy, Debug)]
enum Move {
    Whole(Protocol, Option<Fault>),
    KeyByKey,
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Pause,
    Partition,
}

struct Member {
    node: Node,
    /// For its client port, and for its bus.
    proxies: [Proxy; 2],
}

pub fn through_resharding(random: &mut Rng) -> History {
    let mut members = form(random);
    let deployment = Deployment {
        ports: members.iter().map(|it| [it.node.port(), it.proxies[0].port]).collect(),
        prefixes: &PREFIXES,
        find: &|random| Some(random.usize(..3)),
        is_cluster: true,
        replicas: 0,
        timeout: PATIENCE,
    };
    let mut moves =
        vec![Move::KeyByKey, Move::Whole(Protocol::Pull, None), Move::Whole(Protocol::Push, None)];
    for fault in [Fault::Kill, Fault::Pause, Fault::Partition] {
        moves.push(Move::Whole(
            if random.bool() { Protocol::Pull } else { Protocol::Push },
            Some(fault),
        ));
    }
    random.shuffle(&mut moves);
    record(&deployment, random, |run, random| {
        for kind in moves {
            let prefix = *random.choice(&PREFIXES).unwrap();
            let from = owner(&members, prefix);
            let (to, start) = ((from + random.usize(1..3)) % 3, run.barrier());
            run.note((kind, prefix, from, to));
            match kind {
                Move::KeyByKey => move_keys(&members, [from, to], prefix, random),
                Move::Whole(protocol, fault) => {
                    move_slot(&mut members, [from, to], prefix, protocol, fault, random)
                }
            }
            let has_moved = owner(&members, prefix) != from;
            let end = run.barrier();
            // The source goes on reading until it hears that the target has taken over.
            if has_moved && matches!(kind, Move::Whole(..)) {
                run.add_window(from, start, end, Loss::Nothing);
            }
            run.await_progress();
        }
    })
}

fn form(random: &mut Rng) -> Vec<Member> {
    let start = |index: usize| {
        let proxies = [(); 2].map(|()| Proxy::new());
        let [port, bus_port] = proxies.each_ref().map(|proxy| proxy.port.to_string());
        let launch = Launch::minium(*random.choice(&[1, 4]).unwrap())
            .flags(&[
                "--appendonly",
                "yes",
                "--appendfsync",
                "always",
                "--cluster-announce-ip",
                "127.0.0.1",
            ])
            .flags(&["--cluster-announce-port", &port, "--cluster-announce-bus-port", &bus_port]);
        let node = Node::start(launch);
        proxies[0].lead_to(node.port());
        proxies[1].lead_to(node.bus_port);
        let [first, end] = [index, index + 1].map(|index| index * 16384 / 3);
        run(&mut node.connect(), &format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
        run(&mut node.connect(), &format!("CLUSTER ADDSLOTSRANGE {first} {}", end - 1));
        Member { node, proxies }
    };
    let members = Vec::from_iter((0..3).map(start));
    for (one, other) in [(0, 1), (0, 2), (1, 2)] {
        let [port, bus_port] = members[other].proxies.each_ref().map(|proxy| proxy.port);
        run(&mut members[one].node.connect(), &format!("CLUSTER MEET 127.0.0.1 {port} {bus_port}"));
    }
    members
}

/// Waits until the nodes agree, and one of them takes writes to the slot.
fn owner(members: &[Member], prefix: &str) -> usize {
    let (line, mut owners) = (format!("INCR {prefix}probes"), Vec::new());
    eventually("one node serves the slot", || {
        settle(members.iter().map(|member| &member.node));
        owners =
            Vec::from_iter((0..3).filter(|&at| !members[at].node.connect().call(&line).is_error()));
        owners.len() == 1
    });
    owners[0]
}

fn move_slot(
    members: &mut [Member],
    [from, to]: [usize; 2],
    prefix: &str,
    protocol: Protocol,
    fault: Option<Fault>,
    random: &mut Rng,
) {
    let (slot, target) = (slot_of(prefix.as_bytes()), members[to].node.id());
    let (leader, start, cancel) = match protocol {
        Protocol::Pull => (to, format!("MIGRATION IMPORT {slot} {slot}"), "MIGRATION CANCEL ALL"),
        Protocol::Push => (
            from,
            format!("MIGRATESLOTS SLOTSRANGE {slot} {slot} NODE {target}"),
            "CANCELSLOTMIGRATIONS",
        ),
    };
    // It is refused while the node is still clearing up after the move before.
    if members[leader].node.connect().call(&format!("CLUSTER {start}")).is_error() {
        return;
    }
    allow(random.u64(..15), || false);
    // Now and then a fault outlasts the node timeout.
    let millis = if random.u8(..8) == 0 { 2500 } else { random.u64(20..300) };
    let victim = &mut members[if random.bool() { from } else { to }];
    match fault {
        None => {}
        Some(Fault::Kill) => victim.node.server.crash_and_restart(),
        Some(Fault::Pause) => pause(&victim.node, millis),
        Some(Fault::Partition) => {
            victim.proxies.iter().for_each(Proxy::freeze);
            allow(millis, || false);
            victim.proxies.iter().for_each(|proxy| proxy.thaw(random.bool()));
        }
    }
    let is_over = |node: &Node| {
        let states = ["", "completed", "success", "failed", "canceled", "cancelled"];
        states.contains(&&*protocol.latest(node).0)
    };
    allow(2000, || is_over(&members[leader].node));
    eventually("the move is over", || {
        members[leader].node.connect().call(&format!("CLUSTER {cancel}"));
        is_over(&members[from].node) && is_over(&members[to].node)
    });
}

/// As `redis-cli --cluster reshard` does, with a pause of either node on the way.
fn move_keys(members: &[Member], [from, to]: [usize; 2], prefix: &str, random: &mut Rng) {
    let slot = slot_of(prefix.as_bytes());
    let (source, target) = (&members[from].node, &members[to].node);
    let set = |node: &Node, state: &str, other: &Node| {
        let line = format!("CLUSTER SETSLOT {slot} {state} {}", other.id());
        eventually(&line, || node.connect().call(&line) == Value::ok());
    };
    set(target, "IMPORTING", source);
    set(source, "MIGRATING", target);
    pause(if random.bool() { source } else { target }, random.u64(..50));
    let mut client = source.connect();
    eventually("the keys have moved", || {
        let keys = client.call(&format!("CLUSTER GETKEYSINSLOT {slot} 16")).texts().join(" ");
        let port = members[to].proxies[0].port;
        if !keys.is_empty() {
            client.call(&format!("MIGRATE 127.0.0.1 {port} \"\" 0 600000 KEYS {keys}"));
        }
        keys.is_empty()
    });
    [target, source].into_iter().for_each(|node| set(node, "NODE", target));
}
