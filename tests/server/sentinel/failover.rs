//! Failovers, after a crash and on request.

use super::{OK, read_file};
use crate::support::replicas::catch_up;
use crate::support::sentinels::{Deployment, Events, primary_port};
use crate::support::{Launch, eventually};

/// So long that no server is ever found down.
const PATIENT: u32 = 600_000;

fn sentinels(count: usize) -> Vec<Launch> {
    (0..count).map(|_| Launch::sentinel()).collect()
}

#[test]
fn the_preferred_replica_takes_over_and_the_old_primary_follows_it() {
    let servers =
        ["100", "0", "100", "10"].map(|it| Launch::minium(1).flags(&["--replica-priority", it]));
    let mut group = Deployment::start(servers, sentinels(3), 1000, "");
    group.servers[0].connect().check("SET k v", OK);
    catch_up(&group.servers[0], &group.servers[3]);
    let mut events = Events::of(&group.sentinels[0]);
    group.crash_primary();
    let [old, new] = [0, 3].map(|index| group.servers[index].port());
    assert_eq!(events.next("+switch-master"), format!("main 127.0.0.1 {old} 127.0.0.1 {new}"));
    group.servers[0].connect().check("GET k", "$1\r\nv\r\n");
    assert!(read_file(&group.servers[0]).contains(&format!("replicaof 127.0.0.1 {new}")));

    group.servers.clear();
    group.sentinels.truncate(1);
    group.sentinels[0].crash_and_restart();
    let summary = group.sentinels[0].connect().info("master0");
    assert!(summary.ends_with(&format!(":{new},slaves=3,sentinels=3")), "{summary}");
}

#[test]
fn requested_failovers_lose_no_acknowledged_write() {
    let group = Deployment::start([1, 4, 16].map(Launch::minium), sentinels(3), PATIENT, "");
    group.assert_requests_lose_nothing(1, 3);
}

#[test]
fn a_request_is_called_off_if_the_replica_cannot_catch_up_and_force_goes_ahead() {
    let group = Deployment::start([1, 1].map(Launch::minium), sentinels(1), PATIENT, "");
    let (mut events, mut operator) =
        (Events::of(&group.sentinels[0]), group.sentinels[0].connect());
    operator.check("SENTINEL SET main failover-timeout 300", OK);
    group.servers[1].signal(libc::SIGSTOP);
    let mut client = group.servers[0].connect();
    client.check("SET k v", OK);
    operator.check("SENTINEL FAILOVER main", OK);
    events.next("-failover-abort-handover");
    client.check("SET k w", OK);
    assert_eq!(group.primary(), 0);

    group.servers[1].signal(libc::SIGCONT);
    group.settle();
    client.check("ACL SETUSER default -failover", OK);
    operator.check("SENTINEL SET main failover-timeout 60000", OK);
    operator.check("SENTINEL FAILOVER main COORDINATED", OK);
    events.next("-failover-abort-handover");
    assert!(group.sentinels[0].log().contains("NOPERM"));
    client.check("SET k x", OK);
    operator.check("SENTINEL FAILOVER main FORCE", OK);
    group.wait_for_switch_from(0);
    group.settle();
}

#[test]
fn a_primary_that_is_stuck_in_a_script_has_it_killed() {
    let busy = Launch::minium(1).flags(&["--busy-reply-threshold", "10"]);
    let group = Deployment::start([busy], sentinels(1), 300, "");
    let reply = group.servers[0].connect().call_args(&["EVAL", "while true do end", "0"]);
    assert!(reply.text().contains("SCRIPT KILL"), "{reply:?}");
}

#[test]
fn a_sentinel_that_has_stood_still_distrusts_its_timers() {
    let group = Deployment::start([Launch::minium(1)], sentinels(1), PATIENT, "");
    let (sentinel, port) = (&group.sentinels[0], group.servers[0].port());
    let (mut events, mut client) = (Events::of(sentinel), sentinel.connect());
    client.check("SENTINEL DEBUG tilt-trigger 400 tilt-period 1", OK);
    sentinel.signal(libc::SIGSTOP);
    std::thread::sleep(std::time::Duration::from_millis(500));
    sentinel.signal(libc::SIGCONT);
    assert_eq!(events.next("+tilt"), "#tilt mode entered");
    eventually("it is over", || client.info("sentinel_tilt") == "0");
    assert_eq!(primary_port(sentinel), port);
}
