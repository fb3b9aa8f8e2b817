use super::{OK, pair, replica_of, syncs};
use crate::support::data::{self, Contents, run, wait_for_rewrite};
use crate::support::replicas::{Relay, catch_up, wait_for_link};
use crate::support::{Launch, Server, eventually};

fn assert_equal(primary: &Server, replica: &Server) {
    catch_up(primary, replica);
    let [ours, theirs] = [primary, replica].map(|it| Contents::as_replayed(&mut it.connect()));
    theirs.assert_equals(&ours, "the replica");
}

#[test]
fn every_type_arrives_by_either_kind_of_snapshot_and_by_the_stream() {
    for (diskless, load) in [("yes", "swapdb"), ("no", "disabled")] {
        let primary = Launch::minium(4).prompt().flags(&["--repl-diskless-sync", diskless]).start();
        let client = &mut primary.connect();
        data::write_sample(client, 8000);
        data::write_field_deadlines(client, 8000);
        data::write_library(client);
        let replica = Launch::minium(3).prompt().flags(&["--repl-diskless-load", load]).start();
        run(&mut replica.connect(), "SET own 1");
        replica.connect().check(&format!("REPLICAOF 127.0.0.1 {}", primary.port()), OK);
        assert_equal(&primary, &replica);
        assert_eq!(replica.dir().join("dump.rdb").exists(), load == "disabled");
        assert_eq!(replica.connect().call("FUNCTION LIST").items().len(), 1);
        run(client, "FLUSHALL");
        data::write_sample(client, 8000);
        data::write_field_deadlines(client, 8000);
        data::write_filters(client, 100);
        data::write_documents(client, 100);
        data::write_sketches(client, 100);
        assert_equal(&primary, &replica);
        assert_eq!(syncs(&primary), [1, 0]);
    }
}

#[test]
fn a_full_sync_that_breaks_off_leaves_the_old_data_whole() {
    let (primary, replica) = (Launch::minium(2).prompt().start(), Server::with_shards(4));
    let (relay, client) = (Relay::to(primary.port()), &mut replica.connect());
    data::write_sample(&mut primary.connect(), 8000);
    relay.cut_after(100_000);
    run(client, "SET old 1");
    run(client, &format!("REPLICAOF 127.0.0.1 {}", relay.port));
    eventually("it breaks off", || replica.log().contains("could not be loaded"));
    // It tries again after a second, so one reply must show both.
    eventually("it is not loading", || {
        let reply = client.pipeline(&["MULTI", "KEYS *", "DBSIZE", "EXEC"]).remove(3);
        !reply.is_error() && {
            let is_new = reply.items()[1] == primary.connect().call("DBSIZE");
            assert!(is_new || reply.items()[0].texts() == ["old"]);
            true
        }
    });
    assert_equal(&primary, &replica);
    assert_eq!(syncs(&primary), [2, 0]);
}

#[test]
fn a_dropped_link_resumes_while_the_backlog_reaches_back_far_enough() {
    let (primary, replica) = pair(4, 2);
    let client = &mut primary.connect();
    client.pipeline(&["SELECT 3", "SET a 1"]);
    replica.connect().check("CLIENT KILL TYPE master", ":1\r\n");
    run(client, "SET b 2");
    assert_equal(&primary, &replica);
    assert_eq!(syncs(&primary), [1, 1]);

    replica.signal(libc::SIGSTOP);
    client.check("CLIENT KILL TYPE replica", ":1\r\n");
    eventually("it has gone", || client.info("connected_slaves") == "0");
    run(client, &format!("SET large {}", "v".repeat(2 << 20)));
    replica.signal(libc::SIGCONT);
    assert_equal(&primary, &replica);
    assert_eq!(syncs(&primary), [2, 1]);
}

#[test]
fn a_clean_restart_of_either_side_needs_no_snapshot() {
    let (mut primary, mut replica) = pair(2, 4);
    primary.connect().pipeline(&["SELECT 2", "SET a 1", "SET brief 1 PX 300"]);
    catch_up(&primary, &replica);
    replica.connect().send(&["SHUTDOWN SAVE"]);
    replica.wait_for_exit();
    primary.connect().pipeline(&["SELECT 2", "INCR a"]);
    replica.crash_and_restart();
    assert_equal(&primary, &replica);
    assert_eq!(syncs(&primary), [1, 1]);

    primary.connect().send(&["SELECT 2", "INCR a", "SET brief 2 PX 30", "SHUTDOWN SAVE"]);
    primary.wait_for_exit();
    primary.crash_and_restart();
    run(&mut primary.connect(), "SET later 1");
    let client = &mut replica.connect();
    eventually("the key that lapsed meanwhile goes", || client.info("db2").starts_with("keys=1,"));
    assert_equal(&primary, &replica);
    assert_eq!(syncs(&primary), [0, 1]);
}

#[test]
fn a_chain_shares_one_history_through_a_promotion() {
    let (first, second) = pair(1, 4);
    first.connect().pipeline(&["SELECT 5", "SET a 1"]);
    catch_up(&first, &second);
    let third = Launch::minium(2).replica_of(second.port()).start();
    wait_for_link(&mut third.connect());
    first.connect().pipeline(&["SELECT 5", "INCR a"]);
    assert_equal(&first, &third);

    run(&mut first.connect(), "CONFIG SET repl-ping-replica-period 3600");
    catch_up(&first, &second);
    second.connect().pipeline(&["REPLICAOF NO ONE", "SET b 1"]);
    first.connect().check(&format!("REPLICAOF 127.0.0.1 {}", second.port()), OK);
    assert_equal(&second, &first);
    assert_equal(&second, &third);
    assert_eq!(syncs(&second), [1, 2]);
}

#[test]
fn a_replicas_append_only_file_follows_a_full_sync() {
    let primary = Launch::minium(2).prompt().start();
    let mut replica = Launch::minium(4).flags(&["--appendonly", "yes"]).start();
    let (writer, client) = (&mut primary.connect(), &mut replica.connect());
    run(writer, "SET first 1");
    client.pipeline(&["SET own 1".into(), format!("REPLICAOF 127.0.0.1 {}", primary.port())]);
    wait_for_link(client);
    wait_for_rewrite(client);
    writer.pipeline(&["INCR first", "SET second 1"]);
    writer.check("WAITAOF 0 1 0", "*2\r\n:0\r\n:1\r\n");
    replica.crash_and_restart();
    Contents::of(&mut replica.connect()).assert_equals(&Contents::of(writer), "the log");
}

#[test]
fn a_replica_logs_in_and_keeps_its_password_out_of_the_log() {
    let primary = Launch::minium(1).prompt().start();
    run(&mut primary.connect(), "ACL SETUSER copy on >right +psync +replconf +ping");
    let launch = Launch::minium(1).replica_of(primary.port());
    let replica = launch.flags(&["--masteruser", "copy", "--masterauth", "mistaken"]).start();
    eventually("it is refused", || replica.log().contains("WRONGPASS"));
    run(&mut replica.connect(), "CONFIG SET masterauth right");
    wait_for_link(&mut replica.connect());
    assert!(primary.connect().call("CLIENT LIST TYPE replica").text().contains("user=copy"));
    assert!(!replica.log().contains("mistaken"));
}

#[test]
fn the_backlog_is_freed_when_no_replica_comes_back() {
    let (primary, replica) = pair(2, 1);
    let client = &mut primary.connect();
    run(client, "CONFIG SET repl-backlog-ttl 1");
    drop(replica);
    eventually("it is freed", || client.info("repl_backlog_active") == "0");
    run(client, "SET a 1");
    let replica = replica_of(&primary, 1);
    run(client, "SET b 1");
    assert_equal(&primary, &replica);
}

#[test]
fn config_rewrite_records_each_change_of_role() {
    let primary = Launch::minium(1).prompt().start();
    let mut server = Launch::minium(1).config("").start();
    for (target, role) in
        [(format!("127.0.0.1 {}", primary.port()), "slave"), ("no one".into(), "master")]
    {
        run(&mut server.connect(), &format!("REPLICAOF {target}"));
        run(&mut server.connect(), "CONFIG REWRITE");
        let file = std::fs::read_to_string(server.dir().join("test.conf")).unwrap();
        assert!(file.contains(&format!("replicaof {target}")), "{file}");
        server.crash_and_restart();
        assert_eq!(server.connect().call("ROLE").items()[0].text(), role);
    }
}

#[test]
fn a_primary_logs_each_sync_and_each_loss_with_its_cause() {
    let (primary, replica) = pair(2, 1);
    let expect = |text: &str| {
        let text = text.replace('@', &format!("127.0.0.1:{}", replica.port()));
        eventually(&text, || primary.log().contains(&text));
    };
    expect("The replica @ asks to sync, and gets a full sync, as it has nothing to go on from");
    expect("The replica @ is in sync");
    run(&mut primary.connect(), "CLIENT KILL TYPE replica");
    expect("Lost the replica @, as its connection was reset or killed");
    expect("The replica @ asks to sync, and gets a partial sync");
    catch_up(&primary, &replica);
    run(&mut replica.connect(), "REPLICAOF NO ONE");
    expect("Lost the replica @, as it closed the connection");
}
