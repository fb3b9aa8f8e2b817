//! The recipes in the docs that move data between Redis and minium, step by step.

use crate::cluster::{KEYS, admin, under_writes};
use crate::support::cluster::{Node, form, settle};
use crate::support::data::{Contents, run, wait_for_rewrite, write_sample};
use crate::support::replicas::{catch_up, wait_for_link};
use crate::support::{Client, Launch, Server, eventually};

const PASSWORDS: &str = "requirepass secret\nmasterauth secret\n";

fn log_in(server: &Server) -> Client {
    let mut client = server.connect();
    run(&mut client, "AUTH secret");
    client
}

fn role(server: &Server) -> String {
    log_in(server).call("ROLE").items()[0].text().into()
}

fn fail_over(old: &Server, new: &Server) {
    let client = &mut log_in(old);
    eventually("the replica is online", || client.info("slave0").contains("state=online"));
    run(client, &format!("FAILOVER TO 127.0.0.1 {}", new.port()));
    eventually("it is over", || client.info("master_failover_state") == "no-failover");
}

fn restart(server: &mut Server) {
    log_in(server).send(&["SHUTDOWN SAVE"]);
    server.wait_for_exit();
    server.crash_and_respawn();
    wait_until_loaded(server);
}

fn wait_until_loaded(server: &Server) {
    eventually("it has loaded", || server.answers() && log_in(server).info("loading") == "0");
}

#[test]
fn moving_from_redis_and_back_survives_a_restart_at_each_stage() {
    let mut redis = Launch::redis().config("requirepass secret\n").prompt().start();
    write_sample(&mut log_in(&redis), 2000);
    let launch = Launch::minium(4).config(PASSWORDS).prompt().flags(&["--appendonly", "yes"]);
    let mut minium = launch.spawn();
    wait_until_loaded(&minium);
    run(&mut log_in(&minium), &format!("REPLICAOF 127.0.0.1 {}", redis.port()));
    wait_for_link(&mut log_in(&minium));
    wait_for_rewrite(&mut log_in(&minium));

    // FAILOVER answers OK, and is then called off, which only ROLE shows.
    fail_over(&redis, &minium);
    assert_eq!([role(&redis), role(&minium)], ["master", "slave"]);
    run(&mut log_in(&redis), "CONFIG SET masterauth secret");
    wait_for_link(&mut log_in(&minium));
    fail_over(&redis, &minium);
    assert_eq!([role(&redis), role(&minium)], ["slave", "master"]);
    [&redis, &minium].iter().for_each(|it| run(&mut log_in(it), "CONFIG REWRITE"));

    run(&mut log_in(&minium), "SET moved 1");
    let expected = Contents::as_replayed(&mut log_in(&minium));
    restart(&mut minium);
    restart(&mut redis);
    assert_eq!([role(&redis), role(&minium)], ["slave", "master"]);
    wait_for_link(&mut log_in(&redis));
    fail_over(&minium, &redis);
    assert_eq!([role(&redis), role(&minium)], ["master", "slave"]);
    Contents::as_replayed(&mut log_in(&redis)).assert_equals(&expected, "back on Redis");
}

#[test]
fn a_replicaof_that_is_left_in_the_settings_does_not_undo_the_move() {
    for is_flag in [false, true] {
        let mut redis = Launch::redis().config(PASSWORDS).prompt().start();
        run(&mut log_in(&redis), "SET old 1");
        let launch = match is_flag {
            true => Launch::minium(2).config(PASSWORDS).replica_of(redis.port()),
            false => Launch::minium(2)
                .config(format!("{PASSWORDS}replicaof 127.0.0.1 {}\n", redis.port()))
                .prompt(),
        };
        let mut minium = launch.spawn();
        wait_until_loaded(&minium);
        wait_for_link(&mut log_in(&minium));
        fail_over(&redis, &minium);
        run(&mut log_in(&minium), "SET new 1");
        // It comes back as an empty primary.
        redis.crash_and_restart();
        for _ in 0..2 {
            restart(&mut minium);
            assert_eq!(role(&minium), "master");
            log_in(&minium).check("EXISTS old new", ":2\r\n");
        }
        assert!(minium.log().contains("Staying a primary despite 'replicaof"));

        run(&mut log_in(&minium), &format!("REPLICAOF 127.0.0.1 {}", redis.port()));
        wait_for_link(&mut log_in(&minium));
        restart(&mut minium);
        assert_eq!(role(&minium), "slave");
    }
}

#[test]
fn a_clusters_nodes_are_replaced_one_by_one_under_writes() {
    let mut nodes = form([(); 3].map(|()| Launch::redis()), 3);
    let counts = &mut [0; KEYS];
    for shards in [1, 2, 4] {
        let (new, old) = (Node::start(Launch::minium(shards)), nodes.remove(0));
        under_writes(&nodes[0], counts, || {
            let primary = format!("--cluster-slave --cluster-master-id {}", old.id());
            admin(&format!("add-node {} {} {primary}", new.address(), old.address()));
            wait_for_link(&mut new.connect());
            settle(nodes.iter().chain([&old, &new]));
            run(&mut new.connect(), "CLUSTER FAILOVER");
            eventually("they change places", || {
                [&new, &old].map(|it| it.connect().info("role")) == ["master", "slave"]
            });
            settle(nodes.iter().chain([&old, &new]));
        });
        admin(&format!("del-node {} {}", new.address(), old.id()));
        nodes.push(new);
        settle(&nodes);
    }
    under_writes(&nodes[0], counts, || {});
}

#[test]
fn a_node_is_replaced_in_place_either_way_whatever_its_peers_are_called() {
    let name = "r\u{e4}ck\u{a0}1/node_2.`a`-\\";
    let named = |launch: Launch| launch.flags(&["--cluster-announce-human-nodename", name]);
    let mut nodes = form([named(Launch::redis()), named(Launch::minium(2)), Launch::redis()], 2);
    let counts = &mut [0; KEYS];
    under_writes(&nodes[1], counts, || {});
    for is_to_minium in [true, false] {
        let file = nodes[0].dir().join("nodes.conf");
        eventually("it has both names", || {
            run(&mut nodes[0].connect(), "CLUSTER SAVECONFIG");
            std::fs::read_to_string(&file).unwrap().matches(name).count() == 2
        });
        let (id, server) = (nodes[0].id(), &mut nodes[0].server);
        server.connect().send(&["SHUTDOWN SAVE"]);
        server.wait_for_exit();
        if is_to_minium {
            server.switch_to_minium(4)
        } else {
            server.switch_to("redis-server", &[])
        }
        server.crash_and_restart();
        settle(&nodes);
        assert_eq!(nodes[0].id(), id);
        under_writes(&nodes[1], counts, || {});
        catch_up(&nodes[0], &nodes[2]);
    }
}
