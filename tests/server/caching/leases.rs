//! LEASE.GET, LEASE.SET and LEASE.RELEASE.

use super::OK;
use crate::support::data::run;
use crate::support::replicas::catch_up;
use crate::support::{Client, Launch, Value, at_1_and_4_shards, eventually};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const GET: &str = "LEASE.GET k 600000";
const WAIT: &str = "LEASE.GET k 600000 BLOCK 0";
const BUSY: &str = "*3\r\n$4\r\nbusy\r\n$-1\r\n$-1\r\n";
const HIT: &str = "*3\r\n$3\r\nhit\r\n$1\r\nv\r\n$-1\r\n";

#[track_caller]
fn token(reply: Value) -> String {
    assert_eq!(reply.items()[0].text(), "compute");
    reply.items()[2].text().into()
}

fn fill(client: &mut Client, token: &str) -> bool {
    client.call(&format!("LEASE.SET k {token} v EX 1000")).integer() == 1
}

fn await_blocked(admin: &mut Client, count: usize) {
    eventually("they wait", || admin.info("blocked_clients") == count.to_string());
}

#[test]
fn a_thousand_misses_cause_one_computation_and_one_more_if_its_holder_dies() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    at_1_and_4_shards(|server| {
        let mut admin = server.connect();
        let mut clients = Vec::from_iter((0..1000).map(|_| server.connect()));
        for holder_dies in [false, true] {
            run(&mut admin, "DEL k");
            let dead = holder_dies.then(|| token(server.connect().call("LEASE.GET k 500")));
            // Whichever is given the lease says so, and is then the only one that can be read.
            for (index, client) in clients.iter_mut().enumerate() {
                client.send(&[WAIT.into(), format!("RPUSH served {index}")]);
            }
            let holder: usize = admin.call("BLPOP served 0").texts()[1].parse().unwrap();
            await_blocked(&mut admin, 999);
            let lease = token(clients[holder].read());
            assert!(dead.is_none_or(|dead| !fill(&mut admin, &dead)));
            assert!(fill(&mut admin, &lease));
            for (index, client) in clients.iter_mut().enumerate() {
                client.expect(if index == holder { "" } else { HIT });
                client.read();
            }
            run(&mut admin, "DEL served");
        }
    });
}

#[test]
fn a_fill_that_lost_to_a_later_change_is_refused_and_a_waiter_takes_its_place() {
    at_1_and_4_shards(|server| {
        let (mut client, mut waiter) = (server.connect(), server.connect());
        for change in [
            &["DEL other k"][..],
            &["UNLINK k"],
            &["GETDEL k"],
            &["FLUSHALL"],
            &["SWAPDB 0 1"],
            &["MULTI", "SET k other", "DEL k", "EXEC"],
            &["EVAL redis.call('del',KEYS[1]) 1 k"],
            &["LEASE.RELEASE k TOKEN"],
        ] {
            let lease = token(client.call(GET));
            waiter.send(&[WAIT]);
            await_blocked(&mut client, 1);
            change.iter().for_each(|line| run(&mut client, &line.replace("TOKEN", &lease)));
            assert!(!fill(&mut client, &lease), "{change:?}");
            let next = token(waiter.read());
            assert!(fill(&mut client, &next) && !fill(&mut client, &next));
            run(&mut client, "DEL k");
        }
        for (write, reply) in [("MSET a 1 k v", HIT), ("SADD k v", "-WRONGTYPE")] {
            run(&mut client, "DEL k");
            let lease = token(client.call(GET));
            waiter.send(&[WAIT]);
            await_blocked(&mut client, 1);
            run(&mut client, write);
            waiter.expect(reply);
            assert!(!fill(&mut client, &lease));
        }
    });
}

#[test]
fn others_get_the_stale_value_or_are_told_that_it_is_busy() {
    at_1_and_4_shards(|server| {
        let mut client = server.connect();
        let lease = token(client.call(GET));
        client.check(GET, BUSY);
        client.check("LEASE.GET k 1000 BLOCK 1", BUSY);
        client.send(&["MULTI", WAIT, "EXEC", "LEASE.RELEASE k wrong", "SELECT 1", "DEL k"]);
        client.expect(format!("+OK\r\n+QUEUED\r\n*1\r\n{BUSY}:0\r\n+OK\r\n:0\r\n"));
        client.check("SELECT 0", OK);
        assert!(fill(&mut client, &lease));

        client.check(&format!("{WAIT} REFRESH 1000"), HIT);
        let early = format!("{WAIT} REFRESH 2000000");
        let reply = client.call(&early);
        assert_eq!(reply.items()[1].text(), "v");
        client.check(&early, HIT.replace("$3\r\nhit", "$5\r\nstale"));
        // Losing the old value to eviction costs no second computation.
        client.check("CONFIG SET maxmemory-policy allkeys-lru maxmemory 1", OK);
        eventually("it is evicted", || client.call("DBSIZE").integer() == 0);
        client.check(GET, BUSY);
        client.check("CONFIG SET maxmemory 0", OK);
        assert!(fill(&mut client, &token(reply)));
        for bad in ["0", "3600001", "1 BLOCK", "1 BLOCK -1", "1 REFRESH x", "1 OTHER 1"] {
            assert!(client.call(&format!("LEASE.GET k {bad}")).is_error(), "{bad}");
        }
    });
}

#[test]
fn a_fill_reaches_replicas_and_the_log_as_a_set() {
    let mut primary = Launch::minium(4).prompt().flags(&["--appendonly", "yes"]).start();
    let replica = Launch::minium(1).replica_of(primary.port()).start();
    catch_up(&primary, &replica);
    let mut client = primary.connect();
    let lease = token(client.call(GET));
    assert!(fill(&mut client, &lease));
    let deadline = client.call("PEXPIRETIME k");
    catch_up(&primary, &replica);
    assert!(replica.connect().call(GET).text().starts_with("READONLY"));
    primary.crash_and_restart();
    for server in [&primary, &replica] {
        assert_eq!(server.connect().call("PEXPIRETIME k"), deadline);
    }
}
