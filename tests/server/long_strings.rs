//! Strings long enough to be shared between a request, a key and its replies.

use crate::support::{Client, Launch, Server, Value, encode, eventually, on_both_drivers, seed};
use std::collections::HashMap;

const SHORTEST_SHARED: usize = 32 << 10;
const LONGEST_SHARED: usize = 16 << 20;

fn everywhere(test: impl Fn(&Server)) {
    for shards in [1, 4] {
        on_both_drivers(|| Launch::minium(shards).flags(&["--enable-debug-command", "yes"]), &test);
    }
}

fn text(rng: &mut fastrand::Rng, len: usize) -> Vec<u8> {
    let mut pattern = [0; 251];
    rng.fill(&mut pattern);
    let mut text = pattern.repeat(len / pattern.len() + 1);
    text.truncate(len);
    text
}

fn set(client: &mut Client, key: &str, value: &[u8]) {
    assert_eq!(client.call_args(&[b"SET", key.as_bytes(), value]), Value::ok());
}

fn framed(value: Option<&Vec<u8>>) -> Vec<u8> {
    value.map_or(b"$-1\r\n".to_vec(), |value| encode(&[value])["*1\r\n".len()..].to_vec())
}

/// Random requests, and the replies that they must get.
#[derive(Default)]
struct Model {
    strings: HashMap<u8, Vec<u8>>,
    requests: Vec<u8>,
    replies: Vec<u8>,
}

impl Model {
    fn add(&mut self, request: &[&[u8]], reply: impl AsRef<[u8]>) {
        self.requests.extend_from_slice(&encode(request));
        self.replies.extend_from_slice(reply.as_ref());
    }

    fn add_random(&mut self, rng: &mut fastrand::Rng) {
        let len = match rng.u8(..4) {
            0 => rng.usize(..100),
            1 => SHORTEST_SHARED - 40 + rng.usize(..80),
            2 => 99_998 + rng.usize(..4),
            _ => rng.usize(..400_000),
        };
        let (key, other, value) = (rng.u8(b'a'..=b'f'), rng.u8(b'a'..=b'f'), text(rng, len));
        let (old, of_other) = (framed(self.strings.get(&key)), framed(self.strings.get(&other)));
        let (k, ok) = (&[key][..], "+OK\r\n");
        match rng.u8(..14) {
            0..=2 => self.add(&[b"SET", k, &value], ok),
            3 => self.add(&[b"SETEX", k, b"1000", &value], ok),
            4 => self.add(&[b"SET", k, &value, b"GET", b"EX", b"1000"], old),
            5 => self.add(&[b"MSET", b"short", b"v", k, &value], ok),
            6..=8 => return self.add(&[b"GET", k], old),
            9 => {
                let reply = [b"*3\r\n", &old[..], b"$-1\r\n", &of_other].concat();
                return self.add(&[b"MGET", k, b"missing", &[other]], reply);
            }
            10 => {
                self.add(&[b"MULTI"], ok);
                self.add(&[b"GET", k], "+QUEUED\r\n");
                self.add(&[b"SET", k, &value], "+QUEUED\r\n");
                self.add(&[b"EXEC"], [b"*2\r\n", &old[..], ok.as_bytes()].concat());
            }
            11 => return self.add(&[b"EVAL", b"return redis.call('GET', KEYS[1])", b"1", k], old),
            12 => {
                let string = self.strings.entry(key).or_default();
                string.extend_from_slice(b"tail");
                let len = string.len();
                return self.add(&[b"APPEND", k, b"tail"], format!(":{len}\r\n"));
            }
            _ => {
                let deleted = u8::from(self.strings.remove(&key).is_some());
                return self.add(&[b"DEL", k], format!(":{deleted}\r\n"));
            }
        }
        self.strings.insert(key, value);
    }
}

#[test]
fn random_pipelines_cut_anywhere_get_the_replies_of_a_model() {
    everywhere(|server| {
        let (mut rng, mut model) = (fastrand::Rng::with_seed(seed()), Model::default());
        let mut client = server.connect();
        for _ in 0..60 {
            (0..rng.usize(1..16)).for_each(|_| model.add_random(&mut rng));
            let mut rest = &std::mem::take(&mut model.requests)[..];
            while !rest.is_empty() {
                let most = 1 << rng.u32(..21);
                client.send_raw(rest.split_off(..rng.usize(1..=most).min(rest.len())).unwrap());
            }
            client.expect(std::mem::take(&mut model.replies));
        }
        client.check("DEBUG RELOAD", "+OK\r\n");
        for (&key, string) in &model.strings {
            client.check(&format!("GET {}", key as char), framed(Some(string)));
        }
    });
}

#[test]
fn strings_either_side_of_the_longest_shared_one_come_back_whole() {
    let server = Server::with_shards(2);
    let mut client = server.connect();
    for len in [LONGEST_SHARED, LONGEST_SHARED + 1] {
        let value = text(&mut fastrand::Rng::with_seed(seed()), len);
        set(&mut client, "k", &value);
        assert!(client.call("GET k").bytes() == value);
        client.check("OBJECT ENCODING k", "$3\r\nraw\r\n");
        assert!(client.call("MEMORY USAGE k").integer() as usize / len == 1);
    }
}

#[test]
fn a_reply_that_is_still_unsent_keeps_the_string_as_it_was() {
    everywhere(|server| {
        let value = text(&mut fastrand::Rng::with_seed(seed()), 1 << 20);
        let (mut writer, mut reader) = (server.connect(), server.connect());
        for change in ["SETRANGE k 5 x", "SETBIT k 0 1", "SET k v", "UNLINK k", "FLUSHALL"] {
            set(&mut writer, "k", &value);
            writer.check("COPY k copy REPLACE", ":1\r\n");
            writer.call("DEL asked");
            reader.send(&["GET k"; 12]);
            reader.send(&["INCR asked"]);
            eventually("the reads have run", || !writer.call("GET asked").is_null());
            assert!(!writer.call(change).is_error());
            assert!(change == "FLUSHALL" || writer.call("GET copy").bytes() == value);
            (0..12).for_each(|_| assert!(reader.read().bytes() == value, "after {change}"));
            reader.expect(":1\r\n");
        }
    });
}

#[test]
fn a_long_word_that_is_cut_short_stores_nothing() {
    everywhere(|server| {
        let value = vec![b'v'; 200_000];
        let (request, mut bystander) = (encode(&[&b"SET"[..], b"cut", &value]), server.connect());
        for (missing, reads_on) in [(1, true), (2, false), (100_000, true), (100_000, false)] {
            let mut client = server.connect();
            set(&mut client, "whole", &value);
            client.send_raw(&request[..request.len() - missing]);
            if reads_on {
                client.finish_sending();
                client.expect_closed();
            }
        }
        eventually("they have gone", || bystander.info("connected_clients") == "1");
        bystander.check("EXISTS cut", ":0\r\n");
    });
}

#[test]
fn requests_sent_before_a_half_close_are_all_answered() {
    everywhere(|server| {
        let (mut client, value) = (server.connect(), vec![b'v'; 200_000]);
        set(&mut client, "k", &value);
        client.send_raw([encode(&[&b"SET"[..], b"k", &value]), encode(&["GET", "k"])].concat());
        client.finish_sending();
        assert!(client.read_until_closed() == [b"+OK\r\n".to_vec(), framed(Some(&value))].concat());
    });
}

#[test]
fn what_follows_a_long_word_in_its_request_never_reaches_a_reply() {
    everywhere(|server| {
        let (mut client, value) = (server.connect(), vec![b'v'; 200_000]);
        set(&mut client, "k", &value);
        let mut request = encode(&[&b"SET"[..], b"k", &value]);
        request.splice(request.len() - 2.., *b"xy");
        client.send_raw(request);
        client.read();
        server.connect().check("GET k", framed(Some(&value)));
    });
}

#[test]
fn a_client_that_blocks_after_a_long_word_is_seen_to_leave() {
    everywhere(|server| {
        let (mut client, mut admin) = (server.connect(), server.connect());
        set(&mut client, "k", &[b'v'; 200_000]);
        client.send(&["BLPOP list 0"]);
        eventually("it blocks", || admin.info("blocked_clients") == "1");
        drop(client);
        eventually("it has gone", || admin.info("connected_clients") == "1");
    });
}

#[test]
fn shared_replies_count_as_output_and_towards_its_limit() {
    everywhere(|server| {
        let (mut client, mut admin) = (server.connect(), server.connect());
        set(&mut admin, "k", &vec![b'v'; 1 << 20]);
        client.call("GET k");
        eventually("the reply is counted", || {
            admin.info("total_net_output_bytes").parse::<usize>().unwrap() >> 20 == 1
        });
        admin.call_args(&["CONFIG", "SET", "client-output-buffer-limit", "normal 4mb 0 0"]);
        client.send(&["GET k"; 50]);
        eventually("it is closed", || {
            admin.info("client_output_buffer_limit_disconnections") == "1"
        });
    });
}

#[test]
fn long_strings_are_evicted_to_stay_inside_maxmemory() {
    for shards in [1, 4] {
        let flags = ["--maxmemory", "32mb", "--maxmemory-policy", "allkeys-lru"];
        let server = Server::with_flags(shards, &flags);
        let (mut client, value) = (server.connect(), vec![b'v'; 250_000]);
        (0..400).for_each(|key| set(&mut client, &key.to_string(), &value));
        eventually("it is inside the limit", || {
            client.info("used_memory").parse::<usize>().unwrap() <= 33 << 20
        });
        assert!((100..135).contains(&client.call("DBSIZE").integer()));
    }
}
