//! Which writes WAIT waits for.

use super::pair;
use crate::support::data::run;
use crate::support::eventually;

#[test]
fn wait_is_for_the_connections_own_last_write() {
    for shards in [1, 4, 16] {
        let (primary, replica) = pair(shards, 2);
        let [mut early, mut reader, mut late, mut waiter] = [(); 4].map(|()| primary.connect());
        early.send(&["SET a 1", "WAIT 1 0"]);
        early.expect("+OK\r\n:1\r\n");
        waiter.send(&["BLPOP jobs 0"]);
        eventually("it waits", || reader.info("blocked_clients") == "1");
        replica.signal(libc::SIGSTOP);
        run(&mut late, "RPUSH jobs one");
        waiter.read();
        for client in [&mut early, &mut reader] {
            client.send(&["GET a", "DEL none", "WAIT 1 0", "MULTI", "WAIT 1 0", "EXEC"]);
            client.expect("$1\r\n1\r\n:0\r\n:1\r\n+OK\r\n+QUEUED\r\n*1\r\n:1\r\n");
        }
        late.check("WAIT 1 10", ":0\r\n");
        waiter.check("WAIT 1 10", ":0\r\n");
        for writes in [
            &["MSET a 1 b 2 c 3"][..],
            &["RENAME a z"],
            &["MULTI", "INCR n", "EXEC"],
            &["EVAL return(redis.call('incr','n')) 0"],
            &["PUBLISH news 1"],
            &["FLUSHALL"],
            &["FLUSHALL"],
        ] {
            let replies = primary.connect().pipeline(&[writes, &["WAIT 1 10"]].concat());
            assert_eq!(replies[writes.len()].integer(), 0, "{writes:?}");
        }
        reader.send(&["SET b 1", "MULTI", "WAIT 1 0", "EXEC"]);
        reader.expect("+OK\r\n+OK\r\n+QUEUED\r\n*1\r\n:0\r\n");
        replica.signal(libc::SIGCONT);
        waiter.check("WAIT 1 0", ":1\r\n");
    }
}

#[test]
fn wait_in_a_script_counts_the_writes_that_were_pipelined_before_it() {
    let code = "return(redis.call('wait',1,0))";
    let library = format!("#!lua name=l\nredis.register_function('f', function() {code} end)");
    for shards in [1, 4, 16] {
        let (primary, replica) = pair(shards, 1);
        let admin = &mut primary.connect();
        admin.call_args(&["FUNCTION", "LOAD", &library]);
        let digest = admin.call_args(&["SCRIPT", "LOAD", code]);
        admin.check("WAIT 1 0", ":1\r\n");
        replica.signal(libc::SIGSTOP);
        // The longer pipeline spans batches.
        for reads in [0, 1500] {
            for script in [
                format!("EVAL {code} 0"),
                format!("EVAL {code}--{reads} 0"),
                format!("EVALSHA {} 0", digest.text()),
                "FCALL f 0".into(),
            ] {
                for (first, count) in [("INCR n", 0), ("DEL none", 1)] {
                    let lines = [vec![first], vec!["GET n"; reads], vec![&script, "ECHO end"]];
                    let replies = primary.connect().pipeline(&lines.concat());
                    assert_eq!(replies[reads + 1].integer(), count, "{first}, {script}");
                    assert_eq!(replies[reads + 2].text(), "end");
                }
                let replies = primary.connect().pipeline(&["INCR n", "MULTI", &script, "EXEC"]);
                assert_eq!(replies[3].items()[0].integer(), 0, "{script}");
            }
        }
    }
}
