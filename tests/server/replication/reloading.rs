//! A full sync into a replica that has data already, and one that meets a shortage.

use super::{pair, syncs};
use crate::support::data::{run, wait_for_rewrite};
use crate::support::replicas::{catch_up, wait_for_link};
use crate::support::{Client, Launch, Server, encode, eventually};
use rustix::process::Resource;

fn primary_with(keys: usize, bytes: usize) -> Server {
    let primary = Launch::minium(2).prompt().start();
    let fill = "for i = 1, ARGV[1] do redis.call('SET', i, string.rep('v', ARGV[2])) end";
    let mut client = primary.connect();
    client.send_raw(encode(&["EVAL", fill, "0", &keys.to_string(), &bytes.to_string()]));
    assert!(client.read().is_null());
    primary
}

fn follow(replica: &mut Client, primary: &Server) {
    run(replica, &format!("REPLICAOF 127.0.0.1 {}", primary.port()));
}

fn peak_kilobytes(server: &Server) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn a_second_full_sync_needs_no_second_copy_and_readers_see_one_or_the_other() {
    let primaries = [10_000, 10_001].map(|keys| primary_with(keys, 10_000));
    for (shards, load) in [(1, "disabled"), (4, "on-empty-db")] {
        let replica =
            Launch::minium(shards).prompt().flags(&["--repl-diskless-load", load]).start();
        let client = &mut replica.connect();
        follow(client, &primaries[0]);
        wait_for_link(client);
        assert_eq!(replica.dir().join("dump.rdb").exists(), load == "disabled");
        let before = peak_kilobytes(&replica);
        follow(client, &primaries[1]);
        eventually("it has the new data", || {
            let size = client.call("DBSIZE");
            assert!(if size.is_error() {
                size.text().starts_with("LOADING")
            } else {
                size.integer() >= 10_000
            });
            !size.is_error() && size.integer() == 10_001
        });
        assert!(peak_kilobytes(&replica) < before + 40_000, "from {before} kB");
        assert!(replica.dir().join("dump.rdb").exists());
    }
}

#[test]
fn the_files_of_a_replica_hold_the_new_data_after_a_second_sync() {
    let primary = primary_with(100, 10);
    let mut replica = Launch::minium(4).flags(&["--appendonly", "yes"]).start();
    let client = &mut replica.connect();
    run(client, "SET old 1");
    follow(client, &primary);
    wait_for_link(client);
    wait_for_rewrite(client);
    replica.crash_and_restart();
    replica.connect().check("DBSIZE", ":100\r\n");
    let copy = std::fs::read(replica.dir().join("dump.rdb")).unwrap();
    Launch::minium(1).file("dump.rdb", copy).start().connect().check("DBSIZE", ":100\r\n");
}

#[test]
fn a_replica_that_is_short_of_descriptors_or_disk_keeps_its_data_and_syncs_later() {
    for (resource, cause) in [(Resource::Nofile, "Too many open"), (Resource::Fsize, "too large")] {
        let (primary, replica) = (primary_with(20_000, 10), Server::with_flags(2, &["--save", ""]));
        let client = &mut replica.connect();
        run(client, "SET old 1");
        // A change of role raises the limit on descriptors again.
        primary.signal(libc::SIGSTOP);
        follow(client, &primary);
        let old =
            replica.set_limit(resource, Some(if resource == Resource::Fsize { 20_000 } else { 0 }));
        primary.signal(libc::SIGCONT);
        eventually("it fails", || replica.log().contains(cause));
        client.check("GET old", "$1\r\n1\r\n");
        replica.set_limit(resource, old);
        catch_up(&primary, &replica);
        client.check("DBSIZE", ":20000\r\n");
    }
}

#[test]
fn a_primary_that_is_short_of_disk_syncs_later() {
    let primary = primary_with(20_000, 10);
    run(&mut primary.connect(), "CONFIG SET repl-diskless-sync no");
    let old = primary.set_limit(Resource::Fsize, Some(20_000));
    let replica = Launch::minium(1).replica_of(primary.port()).start();
    eventually("it fails", || primary.log().contains("as its snapshot failed"));
    primary.set_limit(Resource::Fsize, old);
    catch_up(&primary, &replica);
    replica.connect().check("DBSIZE", ":20000\r\n");
}

#[test]
fn a_replica_whose_save_has_failed_tries_again_though_no_rule_is_met() {
    let (primary, replica) = pair(1, 2);
    let (client, file) = (&mut replica.connect(), replica.dir().join("dump.rdb"));
    std::fs::remove_file(&file).and_then(|()| std::fs::create_dir(&file)).unwrap();
    client.send_raw(encode(&["CONFIG", "SET", "save", "90000 1"]));
    client.expect(super::OK);
    run(client, "BGSAVE");
    eventually("it fails", || client.info("rdb_last_bgsave_status") == "err");
    run(&mut primary.connect(), "SET a 1");
    eventually("it lets go", || client.info("master_link_status") == "down");
    std::fs::remove_dir(&file).unwrap();
    catch_up(&primary, &replica);
    assert_eq!(syncs(&primary), [1, 1]);
}
