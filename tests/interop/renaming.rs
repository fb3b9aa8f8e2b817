//! One configuration with `rename-command` lines, shared between Redis and minium.

use crate::support::data::{Contents, run};
use crate::support::replicas::{catch_up, wait_for_link};
use crate::support::{Launch, Server};

/// Renamed, swapped, removed, and given the name of one that was removed.
const RENAMES: &str = "appendonly yes\nappendfsync always\n\
    rename-command SADD put\nrename-command XADD Note\nrename-command EXPIRE limit\n\
    rename-command LPUSH tmp\nrename-command RPUSH lpush\nrename-command tmp rpush\n\
    rename-command FLUSHALL \"\"\nrename-command FLUSHDB flushall\nrename-command FUNCTION fn\n";

/// Redis records these under their own names, and so cannot read its own records.
const RENAMES_OF_REWRITES: &str = "rename-command MULTI begin\nrename-command EXEC commit\n\
    rename-command DEL erase\nrename-command PEXPIREAT until\nrename-command SREM \"\"\n\
    rename-command PSETEX setex2\n";

fn write(server: &Server, [multi, exec]: [&str; 2]) {
    let client = &mut server.connect();
    let script = "EVAL redis.call('put','t',1);redis.call('rpush','l','e') 0";
    for line in ["SET kept 1", "SELECT 1", "SET wiped 1", "flushall", "put s a b", "SPOP t"] {
        run(client, line);
    }
    for line in ["lpush l a b", "rpush l c", "note x * f v", "limit l 900", "fn FLUSH", script] {
        run(client, line);
    }
    for line in [multi, "lpush l d", "SET gone 1", "GETDEL gone", "SELECT 2", "put s c", exec] {
        run(client, line);
    }
}

fn assert_written(server: &Server) {
    let client = &mut server.connect();
    client.check("DBSIZE", ":1\r\n");
    run(client, "SELECT 1");
    client.check("DBSIZE", ":4\r\n");
    assert_eq!(client.call("LRANGE l 0 -1").texts(), ["e", "c", "a", "b", "d"]);
    assert!(client.call("TTL l").integer() > 0);
}

fn settings() -> [(String, [&'static str; 2]); 2] {
    [
        (RENAMES.into(), ["MULTI", "EXEC"]),
        (format!("{RENAMES}{RENAMES_OF_REWRITES}"), ["begin", "commit"]),
    ]
}

#[test]
fn each_loads_the_log_of_the_other() {
    for (config, brackets) in settings() {
        let mut server = Launch::redis().config(&config).start();
        write(&server, brackets);
        server.switch_to_minium(4);
        server.crash_and_restart();
        assert_written(&server);
        // The same file now has the records of both.
        server.connect().pipeline(&["SELECT 3", "lpush more a", "rpush more b"]);
        let expected = Contents::as_replayed(&mut server.connect());
        server.crash_and_restart();
        Contents::as_replayed(&mut server.connect()).assert_equals(&expected, "the shared log");

        let mut server = Launch::minium(4).config(&config).start();
        write(&server, brackets);
        server.switch_to("redis-server", &[]);
        server.crash_and_restart();
        assert_written(&server);
    }
}

#[test]
fn each_follows_the_other() {
    for (config, brackets) in settings() {
        let (redis, minium) = (Launch::redis, Launch::minium);
        for (primary, replica) in
            [(redis(), minium(4)), (minium(4), redis()), (minium(1), minium(4))]
        {
            let primary = primary.config(&config).prompt().start();
            let replica = replica.config(&config).replica_of(primary.port()).start();
            wait_for_link(&mut replica.connect());
            write(&primary, brackets);
            catch_up(&primary, &replica);
            assert_written(&replica);
        }
    }
}
