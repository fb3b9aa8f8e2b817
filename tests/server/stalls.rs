//! Long work that is kept off the cores, or cut into slices, and that must still come out right.

use crate::support::Server;

const DEBUG: &[&str] = &["--enable-debug-command", "yes"];

#[test]
fn a_flush_with_sync_is_answered_once_another_thread_has_freed_the_keys() {
    for shards in [1, 4] {
        let mut server = Server::with_flags(shards, &[DEBUG, &["--appendonly", "yes"]].concat());
        let mut client = server.connect();
        for flush in ["FLUSHALL SYNC", "FLUSHDB SYNC"] {
            client.pipeline(&["DEBUG POPULATE 30000", "CONFIG RESETSTAT"]);
            let replies = client.pipeline(&[flush, "INFO", "SET after 1", "DEL after"]);
            assert_eq!(replies[0].text(), "OK");
            for line in ["lazyfree_pending_objects:0\r\n", "lazyfreed_objects:30000\r\n"] {
                assert!(replies[1].text().contains(line), "{line} in {}", replies[1].text());
            }
        }
        client.call("DEBUG POPULATE 30000");
        client.send(&["CLIENT REPLY SKIP", "FLUSHDB SYNC"]);
        client.check("DBSIZE", ":0\r\n");
        client.pipeline(&["DEBUG POPULATE 30000", "MULTI", "FLUSHALL SYNC"]);
        client.check("EXEC", "*1\r\n+OK\r\n");
        client.pipeline(&["SET old 1", "DEBUG POPULATE 30000", "FLUSHALL SYNC", "SET new 1"]);
        server.crash_and_restart();
        server.connect().check("KEYS *", "*1\r\n$3\r\nnew\r\n");
    }
}
