//! `import-mode` and CLIENT IMPORT-SOURCE.

use crate::support::data::run;
use crate::support::replicas::catch_up;
use crate::support::{Launch, Server, eventually};

#[test]
fn nothing_expires_for_the_source_of_an_import() {
    for shards in [1, 4] {
        let server = Launch::minium(shards).prompt().flags(&["--import-mode", "yes"]).start();
        let replica = Launch::minium(1).replica_of(server.port()).start();
        catch_up(&server, &replica);
        let [mut source, mut other] = [(); 2].map(|()| server.connect());
        run(&mut source, "CLIENT IMPORT-SOURCE ON");
        source.pipeline(&[
            "SET n 1 PXAT 1",
            "SET gone 1 PXAT 1",
            "HSET h f 1",
            "HPEXPIREAT h 1 FIELDS 1 f",
        ]);
        other.check("MGET n gone", "*2\r\n$-1\r\n$-1\r\n");
        other.check("HGET h f", "$-1\r\n");
        // Active expiry would have come by now.
        other.check("BLPOP none 0.2", "*-1\r\n");
        source.check("BLPOP none 0.001", "*-1\r\n");
        source.check("INCR n", ":2\r\n");
        source.check("TTL n", ":0\r\n");
        source.check("HINCRBY h f 1", ":2\r\n");
        source.check("EVAL return(redis.call('INCR',KEYS[1])) 1 n", ":3\r\n");
        source.pipeline(&["MULTI", "EXPIRE n 900", "HPERSIST h FIELDS 1 f", "EXEC"]);
        assert!((800..=900).contains(&source.call("TTL n").integer()));
        catch_up(&server, &replica);
        for client in [&mut other, &mut replica.connect()] {
            client.check("GET n", "$1\r\n3\r\n");
            client.check("HGET h f", "$1\r\n2\r\n");
            client.check("DBSIZE", ":3\r\n");
        }
        run(&mut other, "CONFIG SET import-mode no");
        eventually("the expired key is swept", || other.call("DBSIZE").integer() == 2);
        other.check("CLIENT IMPORT-SOURCE ON", "-ERR Server is not in import mode\r\n");
    }
}

#[test]
fn nothing_is_evicted_during_an_import() {
    let server = Server::with_flags(4, &["--maxmemory-policy", "allkeys-lru"]);
    let client = &mut server.connect();
    client.pipeline(&["SET k v", "CONFIG SET import-mode yes", "CONFIG SET maxmemory 1"]);
    assert!(client.call("SET other v").text().starts_with("OOM"));
    client.check("EXISTS k", ":1\r\n");
}
