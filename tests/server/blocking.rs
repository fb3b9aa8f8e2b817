//! Blocked clients: their order, their timeouts and their departures, whichever shards their keys are on.

use std::thread;

use crate::support::{
    Client, Launch, Server, Value, at_1_and_4_shards, eventually, on_both_drivers,
};

/// So many keys that they all but certainly fall on several shards.
pub const ELSEWHERE: &str = "a b c d e f g h i j k l";

pub fn blocked_clients(client: &mut Client) -> usize {
    client.info("blocked_clients").parse().unwrap()
}

/// Sends `lines`, one of which blocks, and returns once it has.
pub fn block_on(server: &Server, client: &mut Client, lines: &[&str]) {
    let mut observer = server.connect();
    let before = blocked_clients(&mut observer);
    client.send(lines);
    eventually("the client blocks", || blocked_clients(&mut observer) > before);
}

pub fn blocked(server: &Server, line: &str) -> Client {
    let mut client = server.connect();
    block_on(server, &mut client, &[line]);
    client
}

/// The element in the reply of any blocking list command.
fn element(reply: &Value) -> &str {
    match reply {
        Value::Bulk(_) => reply.text(),
        _ => element(reply.items().last().unwrap()),
    }
}

#[test]
fn waiters_are_served_in_the_order_they_came_whatever_else_they_wait_for() {
    at_1_and_4_shards(|server| {
        let mut waiters = Vec::from_iter((0..20).map(|turn| {
            let command = match turn % 4 {
                0 => format!("BLPOP {ELSEWHERE} queue 0"),
                1 => "BLPOP queue 0".to_owned(),
                2 => format!("BLMOVE queue done:{turn} LEFT LEFT 0"),
                _ => format!("BLMPOP 0 3 other:{turn} queue queue LEFT"),
            };
            blocked(server, &command)
        }));
        let mut feeder = server.connect();
        feeder.check("RPUSH queue 0 1 2 3 4 5 6 7 8 9", ":10\r\n");
        assert_eq!(blocked_clients(&mut feeder), 10);
        for number in 10..20 {
            feeder.check(&format!("RPUSH queue {number}"), ":1\r\n");
            feeder.check("EXISTS queue", ":0\r\n");
        }
        for (turn, waiter) in waiters.iter_mut().enumerate() {
            assert_eq!(element(&waiter.read()), turn.to_string());
        }
        // They have left their other keys too.
        feeder.check("RPUSH a stays", ":1\r\n");
        feeder.check("LLEN a", ":1\r\n");
    });
}

#[test]
fn a_chain_of_moves_has_run_by_the_time_its_feeder_is_answered() {
    at_1_and_4_shards(|server| {
        let link = |at: usize| blocked(server, &format!("BRPOPLPUSH {at} {} 0", at + 1));
        let mut links = Vec::from_iter((0..12).rev().map(link));
        let mut feeder = server.connect();
        feeder.check("LPUSH 0 token", ":1\r\n");
        feeder.check("KEYS *", "*1\r\n$2\r\n12\r\n");
        links.iter_mut().for_each(|link| link.expect("$5\r\ntoken\r\n"));
    });
}

#[test]
fn a_move_to_the_wrong_type_fails_and_leaves_the_element_to_the_next_waiter() {
    at_1_and_4_shards(|server| {
        let mut feeder = server.connect();
        feeder.check("SET string x", "+OK\r\n");
        let mut first = blocked(server, "BRPOPLPUSH queue string 0");
        let mut second = blocked(server, "BRPOP queue 0");
        feeder.check("RPUSH queue job", ":1\r\n");
        first.expect("-WRONGTYPE");
        assert_eq!(second.read().texts(), ["queue", "job"]);
    });
}

#[test]
fn a_list_that_arrives_by_any_road_wakes_its_waiter_and_nothing_else_does() {
    at_1_and_4_shards(|server| {
        let mut feeder = server.connect();
        for road in [
            &["RPUSH staged job", "RENAME staged queue"][..],
            &["RPUSH staged job", "COPY staged queue", "DEL staged"],
            &["SELECT 1", "RPUSH queue job", "MOVE queue 0", "SELECT 0"],
            &["SELECT 1", "RPUSH queue job", "SWAPDB 0 1", "SELECT 0"],
        ] {
            let mut waiter = blocked(server, &format!("BLPOP {ELSEWHERE} queue 0"));
            feeder.pipeline(&["SET queue string", "DEL queue", "FLUSHALL"]);
            assert_eq!(blocked_clients(&mut feeder), 1);
            road.iter().for_each(|step| assert!(!feeder.call(step).is_error()));
            assert_eq!(waiter.read().texts(), ["queue", "job"], "{road:?}");
        }
    });
}

#[test]
fn earlier_replies_go_out_at_once_and_later_commands_wait() {
    at_1_and_4_shards(|server| {
        let (mut waiter, mut feeder) = (server.connect(), server.connect());
        block_on(server, &mut waiter, &["INCR step", "BLPOP queue 0", "INCR step"]);
        waiter.expect(":1\r\n");
        feeder.check("GET step", "$1\r\n1\r\n");
        feeder.check("RPUSH queue job", ":1\r\n");
        waiter.expect("*2\r\n$5\r\nqueue\r\n$3\r\njob\r\n:2\r\n");
    });
}

#[test]
fn a_wait_that_times_out_gives_a_null_and_takes_nothing_later() {
    on_both_drivers(
        || Launch::minium(4),
        |server| {
            let mut patient = blocked(server, "BLPOP queue 1000");
            let spread = format!("BRPOP queue {ELSEWHERE} 0.01");
            let lines = ["BLPOP queue 0.01", &spread, "BLMOVE queue a LEFT LEFT 0.0001", "PING"];
            for (mut client, null) in
                [(server.connect(), "*-1\r\n"), (server.connect_resp3(), "_\r\n")]
            {
                client.send(&lines);
                client.expect(null.repeat(3) + "+PONG\r\n");
            }
            let mut feeder = server.connect();
            assert_eq!(blocked_clients(&mut feeder), 1);
            feeder.check("RPUSH queue first second", ":2\r\n");
            feeder.check("LLEN queue", ":1\r\n");
            assert_eq!(patient.read().texts(), ["queue", "first"]);
        },
    );
}

#[test]
fn a_waiter_that_hangs_up_takes_nothing() {
    on_both_drivers(
        || Launch::minium(4),
        |server| {
            let mut feeder = server.connect();
            drop(
                [format!("BLPOP queue {ELSEWHERE} 0"), "BLPOP queue 1000".into()]
                    .map(|line| blocked(server, &line)),
            );
            eventually("both are forgotten", || blocked_clients(&mut feeder) == 0);
            feeder.check("RPUSH queue job", ":1\r\n");
            feeder.check("LLEN queue", ":1\r\n");
        },
    );
}

#[test]
fn client_unblock_ends_a_wait_once_as_a_timeout_or_as_an_error() {
    at_1_and_4_shards(|server| {
        let (mut waiter, mut admin) = (server.connect(), server.connect());
        let id = waiter.call("CLIENT ID").integer();
        let error = "-UNBLOCKED client unblocked via CLIENT UNBLOCK\r\n";
        for (reason, reply) in [("", "*-1\r\n"), ("TIMEOUT", "*-1\r\n"), ("ERROR", error)] {
            block_on(server, &mut waiter, &[&format!("BLPOP {ELSEWHERE} 1000"), "PING"]);
            admin.check(&format!("CLIENT UNBLOCK {id} {reason}"), ":1\r\n");
            admin.check(&format!("CLIENT UNBLOCK {id} {reason}"), ":0\r\n");
            waiter.expect(format!("{reply}+PONG\r\n"));
        }
        admin.check("RPUSH a job", ":1\r\n");
        admin.check("LLEN a", ":1\r\n");
    });
}

#[test]
fn no_job_is_lost_or_doubled_while_pushes_timeouts_and_unblocks_race() {
    const JOBS: usize = 600;
    const QUEUES: &str = "q0 q1 q2 q3 q4 q5";
    let server = Server::with_shards(4);
    let mut taken = thread::scope(|scope| {
        let (mut feeder, mut workers, mut ids) = (server.connect(), Vec::new(), Vec::new());
        for timeout in ["0", "0", "0.001", "0.001", "0.002", "0.002"] {
            let mut worker = server.connect();
            ids.push(worker.call("CLIENT ID").integer());
            let queues = if workers.len() % 2 == 0 { QUEUES } else { "q0" };
            workers.push(scope.spawn(move || {
                let replies =
                    std::iter::repeat_with(|| worker.call(&format!("BLPOP {queues} {timeout}")));
                let jobs = replies.filter(|reply| !reply.is_null());
                Vec::from_iter(jobs.map_while(|reply| element(&reply).parse::<usize>().ok()))
            }));
        }
        for job in 0..JOBS {
            let unblock = format!("CLIENT UNBLOCK {}", ids[job % 5]);
            feeder.pipeline(&[format!("RPUSH q{} {job}", job % 6), unblock]);
        }
        eventually("the queues are empty", || feeder.call("DBSIZE").integer() == 0);
        feeder.call(&format!("RPUSH q0 {}", "stop ".repeat(workers.len())));
        Vec::from_iter(workers.into_iter().flat_map(|worker| worker.join().unwrap()))
    });
    taken.sort_unstable();
    assert_eq!(taken, Vec::from_iter(0..JOBS));
}

#[test]
fn waiters_on_different_shards_that_stay_blocked_do_not_hold_up_the_feeder() {
    let server = Server::with_shards(4);
    let far_ahead =
        |other| blocked(&server, &format!("XREAD BLOCK 0 STREAMS feed {other} 9-0 9-0"));
    let mut waiters = Vec::from_iter(ELSEWHERE.split(' ').map(far_ahead));
    let mut feeder = server.connect();
    feeder.check("XADD feed 1-1 field value", "$3\r\n1-1\r\n");
    assert_eq!(blocked_clients(&mut feeder), waiters.len());
    feeder.check("XADD feed 9-1 field value", "$3\r\n9-1\r\n");
    waiters.iter_mut().for_each(|waiter| assert_eq!(waiter.read().items().len(), 1));
}
