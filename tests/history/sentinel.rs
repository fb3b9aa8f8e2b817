//! A primary, two replicas and three sentinels. All but the clients reach a server through its proxy.
//!
//! Between faults, the sentinels are too patient to fail over, however slow the machine. Which
//! primaries they replaced during one is read from their logs.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;

use crate::clients::{Deployment, Link, allow, record};
use crate::history::{History, Loss};
use crate::proxy::Proxy;
use crate::support::sentinels::{self, primary_port, watching};
use crate::support::{Launch, PATIENCE, Server, Value, data::run, eventually};

const PATIENT: u32 = 600_000;
const IMPATIENT: u32 = 300;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    /// With its last writes still on their way to the replicas.
    KillPrimary,
    PausePrimary,
    CutOffPrimary,
    Handover,
    KillReplica,
}

pub fn through_failovers(random: &mut Rng) -> History {
    let proxies = [(); 3].map(|()| Proxy::new());
    let start = |(index, proxy): (usize, &Proxy)| {
        let primary = (index > 0).then(|| format!("replicaof 127.0.0.1 {}\n", proxies[0].port));
        let flags = ["--appendonly", "yes", "--appendfsync", "always"];
        let launch = Launch::minium(*random.choice(&[1, 4]).unwrap()).prompt().flags(&flags);
        let launch = launch.flags(&["--replica-announce-port", &proxy.port.to_string()]);
        let server = launch.config(primary.unwrap_or_default()).start();
        proxy.lead_to(server.port());
        server
    };
    let servers = Vec::from_iter(proxies.iter().enumerate().map(start));
    servers[1..].iter().for_each(|it| crate::support::replicas::wait_for_link(&mut it.connect()));
    let config = watching(proxies[0].port, 2, PATIENT);
    let sentinels = Vec::from_iter((0..3).map(|_| Launch::sentinel().config(&config).start_bare()));
    let mut group = sentinels::Deployment { servers, sentinels };
    group.hurry();
    group.settle();

    let node_at = |port| proxies.iter().position(|proxy| proxy.port == port);
    let sentinel_ports = Vec::from_iter(group.sentinels.iter().map(Server::port));
    let find = |random: &mut Rng| {
        let mut link = Link::to(*random.choice(&sentinel_ports)?, PATIENCE).ok()?;
        node_at(link.call("SENTINEL GET-MASTER-ADDR-BY-NAME main")?.texts()[1].parse().ok()?)
    };
    let deployment = Deployment {
        ports: group
            .servers
            .iter()
            .zip(&proxies)
            .map(|(it, proxy)| [it.port(), proxy.port])
            .collect(),
        prefixes: &[""],
        find: &find,
        is_cluster: false,
        replicas: 2,
        timeout: Duration::from_millis(250),
    };
    let third = *random.choice(&[Fault::PausePrimary, Fault::KillReplica]).unwrap();
    let mut faults = [Fault::KillPrimary, Fault::CutOffPrimary, Fault::Handover, third];
    random.shuffle(&mut faults);
    record(&deployment, random, |run, random| {
        for fault in faults {
            let primary = node_at(primary_port(&group.sentinels[0])).expect("one of the servers");
            let logged = Vec::from_iter(group.sentinels.iter().map(|it| it.log().len()));
            let start = run.barrier();
            replicate_all(&group.servers[primary]);
            run.note((fault, primary));
            cause(fault, &mut group, primary, &proxies[primary], random);
            group.settle();
            let (end, switches) = (run.barrier(), switches(&group, &logged));
            let loss = match fault {
                Fault::Handover | Fault::KillReplica => Loss::Nothing,
                _ if switches.len() == 1 => Loss::Tail,
                _ => Loss::Tails,
            };
            for (old, _) in switches {
                run.add_window(node_at(old).expect("one of the servers"), start, end, loss);
            }
            run.await_progress();
        }
    })
}

/// What came before a window may then not be lost in it.
fn replicate_all(primary: &Server) {
    // A sentinel may end the connection, and a primary that was not replaced may still be starting.
    let confirm = || {
        let mut link = Link::to(primary.port(), PATIENCE).ok()?;
        link.call("INCR barriers").filter(|reply| !reply.is_error())?;
        link.call("WAIT 2 1000")
    };
    eventually("the replicas have it all", || confirm() == Some(Value::Integer(2)));
}

/// Causes a fault, gives the sentinels time to act on it, and ends it.
fn cause(
    fault: Fault,
    group: &mut sentinels::Deployment,
    primary: usize,
    proxy: &Proxy,
    random: &mut Rng,
) {
    let sentinels::Deployment { servers, sentinels } = group;
    let await_switch = || {
        allow(4000, || sentinels.iter().all(|sentinel| primary_port(sentinel) != proxy.port));
        allow(100, || false);
    };
    let await_failover = || {
        let set = |millis| {
            let line = format!("SENTINEL SET main down-after-milliseconds {millis}");
            sentinels.iter().for_each(|sentinel| run(&mut sentinel.connect(), &line));
        };
        set(IMPATIENT);
        await_switch();
        set(PATIENT);
    };
    match fault {
        Fault::KillPrimary => {
            proxy.freeze();
            allow(random.u64(..50), || false);
            servers[primary].crash();
            proxy.thaw(false);
            await_failover();
            servers[primary].crash_and_respawn();
        }
        Fault::PausePrimary => {
            servers[primary].signal(libc::SIGSTOP);
            await_failover();
            servers[primary].signal(libc::SIGCONT);
        }
        Fault::CutOffPrimary => {
            proxy.freeze();
            await_failover();
            proxy.thaw(random.bool());
        }
        Fault::Handover => {
            let sentinel = &sentinels[random.usize(..3)];
            if !sentinel.connect().call("SENTINEL FAILOVER main COORDINATED").is_error() {
                await_switch();
            }
        }
        Fault::KillReplica => servers[(primary + random.usize(1..3)) % 3].crash_and_respawn(),
    }
}

/// The old and the new port of each switch that a sentinel has logged past its place in `logged`.
fn switches(group: &sentinels::Deployment, logged: &[usize]) -> BTreeSet<(u16, u16)> {
    let logs = String::from_iter(
        group.sentinels.iter().zip(logged).map(|(it, &from)| it.log().split_off(from)),
    );
    let ports = |line: &str| {
        let words = Vec::from_iter(line.split_once("+switch-master main ")?.1.split(' '));
        Some((words[1].parse().ok()?, words[3].parse().ok()?))
    };
    logs.lines().filter_map(ports).collect()
}
