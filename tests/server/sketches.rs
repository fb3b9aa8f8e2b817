//! The CF, CMS, TOPK and TDIGEST commands. `crates/sketches` holds each to its bound.

use crate::json::converse;
use crate::support::data::{self, Contents, run};
use crate::support::replicas::catch_up;
use crate::support::{Launch, Server, Value, at_1_and_4_shards};

#[test]
fn a_cuckoo_filter_counts_forgets_and_fills_up() {
    let lines = "
        CF.RESERVE k 3 => -Capacity must be in the range [2 * BUCKETSIZE, 1073741824]
        CF.RESERVE k 9 BUCKETSIZE 256 => -BUCKETSIZE: value must be in the range [1, 255]
        CF.RESERVE k 1073741824 => -ERR Insufficient memory to create filter
        CF.INSERT k NOCREATE ITEMS a => -ERR not found
        CF.RESERVE k 4 EXPANSION 0 => +OK
        CF.INSERT k ITEMS a a a => *3|:1|:1|:-1
        CF.ADD k a => -Filter is full
        CF.ADDNX k a => :0
        CF.DEL k a => :1
        CF.COUNT k a => :2
        CF.MEXISTS k a b => *2|:1|:0
        CF.DEL missing a => -Not found";
    at_1_and_4_shards(|server| {
        converse(&mut server.connect(), lines);
        converse(
            &mut server.connect_resp3(),
            "CF.INSERT k ITEMS a a => *2|#t|#f\nCF.INSERTNX k ITEMS a => *1|:0",
        );
    });
}

#[test]
fn a_cuckoo_filter_is_copied_a_piece_at_a_time() {
    let server = Server::with_shards(4);
    let client = &mut server.connect();
    data::write_sketches(client, 40_000);
    for key in ["cuckoo:grown", "cuckoo:large"] {
        let mut iterator = "0".to_owned();
        while let [Value::Integer(next @ 1..), piece] =
            client.call(&format!("CF.SCANDUMP {key} {iterator}")).items()
        {
            iterator = next.to_string();
            let mut load = |at: &str| {
                client.call_args(&[b"CF.LOADCHUNK", &b"copy"[..], at.as_bytes(), piece.bytes()])
            };
            assert!(
                load("999999999").is_error()
                    && load("-1").is_error()
                    && load(&iterator) == Value::ok()
            );
        }
        assert!(client.call("DUMP copy") == client.call(&format!("DUMP {key}")), "{key}");
        client.check("DEL copy", ":1\r\n");
    }
}

#[test]
fn sketches_merge_across_shards() {
    let lines = "
        CMS.INITBYPROB a 0.001 0.01 => +OK
        CMS.INCRBY a x 5 y 1 x 2 => *3|:5|:1|:7
        CMS.INCRBY a x 1 y -1 => -CMS: Number cannot be negative
        COPY a b => :1
        COPY a c => :1
        CMS.MERGE c 2 a b WEIGHTS 3 -1 => +OK
        CMS.MERGE c 2 a b WEIGHTS 1 -2 => -CMS: MERGE overflow
        CMS.QUERY c x y z => *3|:14|:2|:0
        CMS.INFO c => *6|+width|:2000|+depth|:7|+count|:16
        CMS.INCRBY c x 4294967295 => *1|-CMS: INCRBY overflow
        CMS.INITBYDIM huge 4294967295 9 => -CMS: Insufficient memory to create the key
        TDIGEST.CREATE d => +OK
        TDIGEST.MIN d => $3|nan
        TDIGEST.ADD d 10 20 30 => +OK
        TDIGEST.ADD d 40 inf => -ERR T-Digest: val parameter needs to be a finite number
        TDIGEST.MERGE e 2 d d => +OK
        TDIGEST.MERGE e 2 d a => -WRONGTYPE Operation against a key holding the wrong kind of value
        TDIGEST.QUANTILE e 1 0.5 0 => *3|$2|30|$2|20|$2|10
        TDIGEST.RANK e 5 20 35 => *3|:-1|:3|:6
        TDIGEST.BYREVRANK e 2 6 => *2|$2|20|$4|-inf
        TDIGEST.CDF e 20 => *1|$3|0.5
        TDIGEST.TRIMMED_MEAN e 0.4 1 => $2|25
        TDIGEST.CREATE huge COMPRESSION 100001 => -ERR T-Digest: allocation failed";
    for shards in [1, 4, 16] {
        converse(&mut Server::with_shards(shards).connect(), lines);
    }
}

#[test]
fn a_top_k_list_names_what_it_pushes_out() {
    let lines = "
        TOPK.ADD k a => -TopK: key does not exist
        TOPK.RESERVE k 4294967295 => -ERR Insufficient memory to create topk data structure
        TOPK.RESERVE k 2 50 4 0.9 => +OK
        TOPK.INCRBY k a 3 b 1 c 2 => *3|_|_|$1|b
        TOPK.LIST k WITHCOUNT => *4|$1|a|:3|$1|c|:2
        TOPK.QUERY k a b => *2|#t|#f
        TOPK.COUNT k b => *1|:1
        TOPK.INFO k => %4|+k|:2|+width|:50|+depth|:4|+decay|,0.9";
    at_1_and_4_shards(|server| {
        let client = &mut server.connect_resp3();
        converse(client, lines);
        let reply = client.call("TOPK.INCRBY k a 1 b 100001 c 1");
        assert!(matches!(reply.items(), [Value::Null, error] if error.is_error()));
    });
}

#[test]
fn a_replica_and_a_log_answer_as_the_primary_does_whenever_it_was_read_or_saved() {
    let random = &mut fastrand::Rng::with_seed(crate::support::seed());
    let mut primary = Launch::minium(4).prompt().flags(&["--appendonly", "yes"]).start();
    let client = &mut primary.connect();
    client.pipeline(&["TOPK.RESERVE top 5 4 2 0.8", "TDIGEST.CREATE digest COMPRESSION 10"]);
    client.pipeline(&["CF.RESERVE filter 8", "CMS.INITBYDIM counts 9 2", "JSON.SET doc $ [[]]"]);
    let mut work = |client: &mut crate::support::Client| {
        let line = |_| {
            let n = random.u32(..60);
            let lines = [
                format!("TOPK.ADD top {n}"),
                format!("TOPK.INCRBY top {n} {n}"),
                format!("TDIGEST.ADD digest {n} {}", random.f64()),
                "TDIGEST.QUANTILE digest 0.5".into(),
                "TDIGEST.MERGE merged 1 digest".into(),
                format!("CF.ADD filter {n}"),
                format!("CF.DEL filter {n}"),
                format!("CMS.INCRBY counts {n} 1"),
                format!("JSON.ARRAPPEND doc $[0] {}", random.f64()),
                "JSON.NUMMULTBY doc $..* 1.1".into(),
                "JSON.DEL doc $[0][?(@>1.5)]".into(),
            ];
            random.choice(lines).unwrap()
        };
        client.pipeline(&Vec::from_iter((0..700).map(line)));
    };
    work(client);
    let replica = Launch::minium(1).replica_of(primary.port()).start();
    catch_up(&primary, &replica);
    run(client, "BGREWRITEAOF");
    data::wait_for_rewrite(client);
    work(client);
    catch_up(&primary, &replica);
    let state = |server: &Server| {
        let client = &mut server.connect();
        (Contents::of(client), client.pipeline(&["DUMP top", "DUMP merged", "TDIGEST.INFO digest"]))
    };
    let expected = state(&primary);
    assert!(state(&replica) == expected);
    primary.crash_and_restart();
    assert!(state(&primary) == expected);
}
