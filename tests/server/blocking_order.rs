//! A blocked client is served before any other command runs, whichever shards its keys are on.

use std::thread;

use fastrand::Rng;

use crate::blocking::{ELSEWHERE, blocked, blocked_clients};
use crate::support::data::run;
use crate::support::replicas::{catch_up, wait_for_link};
use crate::support::{Launch, Server, Value, eventually, seed};

fn at_1_4_and_16_shards(test: impl Fn(&Server)) {
    [1, 4, 16].into_iter().for_each(|shards| test(&Server::with_shards(shards)));
}

fn mentions(reply: &Value, text: &str) -> bool {
    format!("{reply:?}").contains(text)
}

/// The word for each of `ELSEWHERE` and one more key.
fn for_each_stream(id: &str) -> String {
    format!("{id} ").repeat(ELSEWHERE.split(' ').count() + 1)
}

#[test]
fn the_command_after_a_feed_finds_the_element_gone() {
    let (list, sorted_set) = ("RPUSH # job", "ZADD # 1 job");
    let waits = [
        (format!("BLPOP {ELSEWHERE} q 0"), list),
        (format!("BLMPOP 0 13 q {ELSEWHERE} RIGHT"), list),
        ("BLMOVE q done:# LEFT LEFT 0".into(), list),
        ("BRPOPLPUSH q done:# 0".into(), list),
        (format!("BZPOPMIN {ELSEWHERE} q 0"), sorted_set),
        (format!("BZMPOP 0 13 {ELSEWHERE} q MAX"), sorted_set),
    ];
    at_1_4_and_16_shards(|server| {
        let mut feeder = server.connect();
        for (wait, fill) in &waits {
            let (feed, stage) = (&fill.replace('#', "q"), &fill.replace('#', "{q}staged"));
            let arguments = feed.replace(" q", "").replace(' ', "','");
            let script =
                format!("EVAL redis.call('{}) 1 q", arguments.replacen(',', ",KEYS[1],", 1) + "'");
            let roads: [&[&str]; 9] = [
                &[feed],
                &["MULTI", feed, "EXEC"],
                &[&script],
                &[stage, "RENAME {q}staged q"],
                &[stage, "COPY {q}staged q"],
                &["SELECT 1", feed, "MOVE q 0", "SELECT 0"],
                &["SELECT 1", feed, "SWAPDB 0 1", "SELECT 0"],
                &[
                    stage,
                    "EVAL redis.call('restore',KEYS[2],0,redis.call('dump',KEYS[1])) 2 {q}staged q",
                ],
                &[stage, "SORT {q}staged ALPHA STORE q"],
            ];
            for (round, road) in roads[..if *fill == list { 9 } else { 8 }].iter().enumerate() {
                let mut waiter = blocked(server, &wait.replace('#', &round.to_string()));
                let lines = [road, &["DEL q", "FLUSHALL"][..]].concat();
                let replies = feeder.pipeline(&lines);
                assert!(!replies.iter().any(Value::is_error), "{lines:?}: {replies:?}");
                assert_eq!(replies[road.len()].integer(), 0, "{wait}, {road:?}");
                assert!(mentions(&waiter.read(), "job"), "{wait}, {road:?}");
            }
        }
    });
}

#[test]
fn the_first_key_to_be_fed_serves_and_the_others_keep_their_elements() {
    at_1_4_and_16_shards(|server| {
        let (mut feeder, mut rng) = (server.connect(), Rng::with_seed(seed()));
        for _ in 0..20 {
            let mut waiter = blocked(server, &format!("BRPOP {ELSEWHERE} 0"));
            let mut keys = Vec::from_iter(ELSEWHERE.split(' '));
            rng.shuffle(&mut keys);
            feeder.pipeline(&Vec::from_iter(keys.iter().map(|key| format!("LPUSH {key} job"))));
            assert_eq!(waiter.read().texts(), [keys[0], "job"]);
            feeder.check(&format!("DEL {ELSEWHERE}"), ":11\r\n");
        }
    });
}

#[test]
fn a_chain_of_moves_ends_before_the_next_command_even_if_it_starts_on_one_shard() {
    at_1_4_and_16_shards(|server| {
        let stops = Vec::from_iter(["{q}0", "{q}1"].into_iter().chain(ELSEWHERE.split(' ')));
        let link =
            |pair: &[&str]| blocked(server, &format!("BRPOPLPUSH {} {} 0", pair[0], pair[1]));
        let mut links = Vec::from_iter(stops.windows(2).map(link));
        let mut feeder = server.connect();
        feeder.send(&["LPUSH {q}0 job", "RPOP l", &format!("EXISTS {}", stops.join(" "))]);
        feeder.expect(":1\r\n$3\r\njob\r\n:0\r\n");
        links.iter_mut().for_each(|link| link.expect("$3\r\njob\r\n"));
    });
}

#[test]
fn a_reader_of_several_streams_gets_an_entry_that_the_next_command_removes() {
    at_1_4_and_16_shards(|server| {
        let mut feeder = server.connect();
        for key in ELSEWHERE.split(' ').chain(["q"]) {
            run(&mut feeder, &format!("XGROUP CREATE {key} group $ MKSTREAM"));
        }
        let mut readers = [("XREAD", "$"), ("XREADGROUP GROUP group me", ">")].map(|(read, id)| {
            blocked(
                server,
                &format!("{read} BLOCK 0 STREAMS {ELSEWHERE} q {}", for_each_stream(id)),
            )
        });
        feeder.send(&["XADD q 1-1 job 1", "XREADGROUP GROUP group rival STREAMS q >", "DEL q"]);
        feeder.expect("$3\r\n1-1\r\n*-1\r\n:1\r\n");
        readers.iter_mut().for_each(|reader| assert!(mentions(&reader.read(), "job")));
    });
}

#[test]
fn a_group_s_reader_fails_as_soon_as_one_of_its_streams_is_lost() {
    at_1_4_and_16_shards(|server| {
        let mut feeder = server.connect();
        let create = |key| format!("XGROUP CREATE {key} group $ MKSTREAM");
        feeder.pipeline(&Vec::from_iter(ELSEWHERE.split(' ').map(create)));
        for (loss, error) in [
            (&["DEL x y q z", &create("q"), "DEL q"][..], "NOGROUP No such key 'q'"),
            (&["DEL q c", &create("c")], "NOGROUP No such key 'c'"),
            (&["MSET x 1 q 2 y 3", "DEL q"], "WRONGTYPE"),
            (&["PEXPIRE q 5"], "NOGROUP No such key 'q'"),
        ] {
            run(&mut feeder, &create("q"));
            let streams = format!("STREAMS {ELSEWHERE} q {}", for_each_stream(">"));
            let mut reader =
                blocked(server, &format!("XREADGROUP GROUP group me BLOCK 0 {streams}"));
            assert!(!feeder.pipeline(loss).iter().any(Value::is_error));
            assert!(reader.read().text().starts_with(error), "{loss:?}");
            assert_eq!(blocked_clients(&mut feeder), 0);
        }
    });
}

/// A seeded mix of waits and pipelines, whose every reply must be the same as on one shard.
#[test]
fn pipelines_among_blocked_clients_are_answered_as_on_one_shard() {
    let transcript = |shards| {
        let (server, mut rng) = (Server::with_shards(shards), Rng::with_seed(seed()));
        let (mut feeder, mut replies) = (server.connect(), Vec::new());
        let mut draw = |forms: &[&str]| {
            let letters = forms[rng.usize(..forms.len())].chars();
            String::from_iter(letters.map(|it| if it == '#' { rng.char('a'..='f') } else { it }))
        };
        for round in 0..40 {
            let waits = ["BLPOP # 0", "BRPOP # # # 0", "BLMOVE # # LEFT RIGHT 0", "BZPOPMIN # # 0"];
            let mut waiters = Vec::from_iter((0..5).map(|_| {
                let mut waiter = server.connect();
                let (id, before) =
                    (waiter.call("CLIENT ID").integer(), blocked_clients(&mut feeder));
                waiter.send(&[draw(&waits)]);
                eventually("it blocks", || blocked_clients(&mut feeder) > before);
                (id, waiter)
            }));
            let forms = [
                "RPUSH # #",
                "RPUSH # # #",
                "LPUSH # #",
                "LPOP #",
                "LLEN #",
                "DEL # #",
                "EXISTS # # #",
                "MGET # #",
                "MSET # 1 x 2",
                "SET # 1",
                "ZADD # 1 #",
                "RENAME # #",
                "RPOPLPUSH # #",
                "INCR x",
                "PING",
            ];
            let mut lines = Vec::from_iter((0..12).map(|_| draw(&forms)));
            lines.extend(waiters.iter().map(|(id, _)| format!("CLIENT UNBLOCK {id}")));
            lines.push("FLUSHALL".into());
            let mut answers = feeder.pipeline(&lines);
            answers.extend(waiters.iter_mut().map(|(_, waiter)| waiter.read()));
            replies.push((round, lines[..12].to_vec(), answers));
        }
        replies
    };
    let expected = transcript(1);
    for shards in [4, 16] {
        for (got, expected) in transcript(shards).iter().zip(&expected) {
            assert_eq!(got, expected, "seed {}, {shards} shards", seed());
        }
    }
}

/// A wait on `queue` that spans shards.
fn draw_wait(rng: &mut Rng, queue: &str) -> String {
    match rng.bool() {
        true => format!("BRPOPLPUSH {queue} done:{} 0", rng.u8(..8)),
        false => format!("BRPOP {ELSEWHERE} {queue} 0"),
    }
}

#[test]
fn no_other_core_takes_a_blocked_client_s_job_and_the_log_and_replicas_agree() {
    const JOBS: usize = 150;
    let flags = ["--appendonly", "yes", "--appendfsync", "no"];
    let mut primary = Launch::minium(4).prompt().flags(&flags).start();
    let replica = Launch::minium(4).replica_of(primary.port()).start();
    wait_for_link(&mut replica.connect());
    thread::scope(|scope| {
        let (mut feeder, mut worker) = (primary.connect(), primary.connect());
        let producer = scope.spawn(move || {
            let mut rng = Rng::with_seed(seed());
            for job in 0..JOBS {
                worker.send(&[draw_wait(&mut rng, "q")]);
                eventually("it blocks", || blocked_clients(&mut feeder) == 1);
                feeder.send(&[format!("LPUSH q job{job}"), "LPUSH done:0 mark".into()]);
                assert!(mentions(&worker.read(), &format!("job{job}")));
                assert_eq!([feeder.read().integer(), feeder.read().integer().min(1)], [1, 1]);
            }
        });
        let mut rivals = [(); 3].map(|()| primary.connect());
        while !producer.is_finished() {
            rivals.iter_mut().for_each(|it| it.send(&["LPOP q", "EXISTS q a b", "DEL q c d"]));
            rivals.iter_mut().for_each(|it| it.expect("$-1\r\n:0\r\n:0\r\n"));
        }
    });
    let lists = |server: &Server| {
        let reads = (0..8).map(|list| format!("LRANGE done:{list} 0 -1")).chain(["DBSIZE".into()]);
        server.connect().pipeline(&Vec::from_iter(reads))
    };
    catch_up(&primary, &replica);
    let expected = lists(&primary);
    assert_eq!(lists(&replica), expected);
    primary.crash_and_restart();
    assert_eq!(lists(&primary), expected);
}

/// A worker that had blocked before the job came has it. A later one finds it gone, and blocks.
#[test]
fn a_feed_that_races_with_the_start_of_a_wait_comes_wholly_before_or_after_it() {
    let server = Server::with_shards(4);
    thread::scope(|scope| {
        for pair in 0..3 {
            let (mut worker, mut feeder) = (server.connect(), server.connect());
            scope.spawn(move || {
                let mut rng = Rng::with_seed(seed() + pair);
                for job in 0..400 {
                    let queue = format!("{pair}:{job}");
                    worker.send(&[draw_wait(&mut rng, &queue)]);
                    (0..rng.usize(..3)).for_each(|_| thread::yield_now());
                    let (push, pop) = (format!("LPUSH {queue} first"), format!("LPOP {queue}"));
                    let is_served = feeder.pipeline(&[push, pop])[1].is_null();
                    if !is_served {
                        feeder.check(&format!("LPUSH {queue} second"), ":1\r\n");
                    }
                    assert!(mentions(&worker.read(), if is_served { "first" } else { "second" }));
                }
            });
        }
    });
}

#[test]
fn a_replica_s_reader_of_several_streams_sees_whole_transactions() {
    let primary = Launch::minium(4).prompt().start();
    let replica = Launch::minium(4).replica_of(primary.port()).start();
    wait_for_link(&mut replica.connect());
    let streams = format!("STREAMS {ELSEWHERE} q {}", for_each_stream("$"));
    let mut reader = blocked(&replica, &format!("XREAD BLOCK 0 {streams}"));
    let adds = ELSEWHERE.split(' ').map(|key| format!("XADD {key} * job 1"));
    let lines = Vec::from_iter(["MULTI".into()].into_iter().chain(adds).chain(["EXEC".into()]));
    primary.connect().pipeline(&lines);
    assert_eq!(reader.read().items().len(), 12);
}
