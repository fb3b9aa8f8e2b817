use super::{OK, READ_ONLY, pair, syncs};
use crate::support::data::run;
use crate::support::replicas::catch_up;
use crate::support::{Server, eventually};

/// Counts up on several connections until each is refused. Returns how many were acknowledged.
fn count_until_refused(server: &Server, meanwhile: impl FnOnce()) -> usize {
    std::thread::scope(|scope| {
        let count = || {
            let mut client = server.connect();
            let mut once =
                || client.try_send_raw("INCR n\r\n").and_then(|()| client.try_read()).ok();
            std::iter::from_fn(|| once().filter(|reply| !reply.is_error())).count()
        };
        let writers = [scope.spawn(count), scope.spawn(count), scope.spawn(count)];
        eventually("all are writing", || server.connect().call("STRLEN n").integer() > 2);
        meanwhile();
        writers.map(|writer| writer.join().unwrap()).iter().sum()
    })
}

#[test]
fn failover_changes_places_under_load_and_loses_nothing() {
    let (primary, replica) = pair(4, 2);
    let count = count_until_refused(&primary, || primary.connect().check("FAILOVER", OK));
    eventually("it is over", || primary.connect().info("master_failover_state") == "no-failover");
    assert_eq!(replica.connect().call("INCR n").integer(), count as i64 + 1);
    catch_up(&replica, &primary);
    primary.connect().check("SET k v", READ_ONLY);
    assert_eq!(syncs(&replica), [0, 1]);
}

#[test]
fn a_failover_that_times_out_or_is_aborted_lets_writes_go_on() {
    let (primary, replica) = pair(2, 1);
    let (admin, writer) = (&mut primary.connect(), &mut primary.connect());
    assert!(admin.call("FAILOVER TO 127.0.0.1 1").text().contains("not a replica"));
    replica.signal(libc::SIGSTOP);
    run(writer, "SET k 1");
    admin.check("FAILOVER TIMEOUT 50", OK);
    writer.check("SET k 2", OK);
    admin.check("FAILOVER", OK);
    writer.send(&["SET k 3"]);
    admin.check("CLIENT UNPAUSE", OK);
    writer.expect_silence();
    assert_eq!(admin.info("master_failover_state"), "waiting-for-sync");
    admin.check("FAILOVER ABORT", OK);
    writer.expect(OK);
}

#[test]
fn shutdown_waits_for_replicas_and_can_be_called_off() {
    let (mut primary, replica) = pair(4, 1);
    let (admin, stopper) = (&mut primary.connect(), &mut primary.connect());
    replica.signal(libc::SIGSTOP);
    run(admin, "CONFIG SET shutdown-timeout 600");
    stopper.send(&["SET k v", "SHUTDOWN"]);
    stopper.expect(OK);
    eventually("it is called off", || !admin.call("SHUTDOWN ABORT").is_error());
    assert!(stopper.read().is_error());
    replica.signal(libc::SIGCONT);
    let count = count_until_refused(&primary, || primary.signal(libc::SIGTERM));
    assert!(primary.wait_for_exit().success());
    let kept: usize = replica.connect().call("GET n").text().parse().unwrap();
    assert!((count..=count + 3).contains(&kept));
}

#[test]
fn becoming_a_replica_ends_every_wait_and_every_write() {
    let (other, server) = (Server::with_shards(1), Server::with_shards(4));
    let (mut waiter, mut admin) = (server.connect(), server.connect());
    waiter.send(&["BLPOP a b 0"]);
    eventually("it waits", || admin.info("blocked_clients") == "1");
    // With this, the sync never begins.
    run(&mut other.connect(), "CONFIG SET repl-diskless-sync-delay 600");
    let mut seen = 0;
    let count = count_until_refused(&server, || {
        let replies =
            admin.pipeline(&[format!("REPLICAOF 127.0.0.1 {}", other.port()), "GET n".into()]);
        seen = replies[1].text().parse().unwrap();
    });
    assert_eq!(seen, count);
    assert!(waiter.read().text().starts_with("UNBLOCKED"));
    waiter.expect_closed();
}
