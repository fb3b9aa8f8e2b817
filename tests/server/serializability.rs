//! Records what concurrent clients saw, and checks that some one order explains all of it.
//!
//! Every key is a counter, so a reply names the version that was read or written. An operation must
//! then follow the write that it read, precede the next write, follow those before it on its
//! connection, and follow whatever was answered before it was sent. Such an order exists exactly
//! if these edges have no cycle.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::support::{Client, Server, Value, encode};

const CLIENTS: usize = 8;
const PIPELINES: usize = 400;
/// Anyone increments these. Each client also has two keys of its own, which it writes with MSET.
const COUNTERS: usize = 8;

const ON_DECLARED_KEYS: &str = "return {redis.call('incr', KEYS[1]), redis.call('get', KEYS[2])}";
const ON_ANY_KEYS: &str = "return {redis.call('incr', ARGV[1]), redis.call('get', ARGV[2])}";
/// The function `f` is replaced all the time, by one that needs only its keys' shards or by one that
/// needs them all.
const LIBRARY: &str = "#!lua name=l\nredis.register_function('f', function(keys, args) \
                       return {redis.call('incr', @[1]), redis.call('get', @[2])} end)";

#[derive(Clone, Copy, Debug)]
struct Access {
    key: usize,
    is_write: bool,
    version: i64,
}

#[derive(Debug)]
struct Operation {
    accesses: Vec<Access>,
    sent: usize,
    answered: usize,
}

/// Commands, and the accesses whose versions the last one's reply gives, unless they have them.
type Request = (Vec<Vec<String>>, Vec<Access>);

fn words(line: String) -> Vec<String> {
    line.split(' ').map(String::from).collect()
}

fn next_request(random: &mut fastrand::Rng, client: usize, own_version: &mut i64) -> Request {
    let mut keys: Vec<_> = (0..COUNTERS + 2 * CLIENTS).collect();
    random.shuffle(&mut keys[..COUNTERS]);
    random.shuffle(&mut keys[2..]);
    let (a, b, c) = (keys[0], keys[1], keys[2]);
    let read = |key| Access { key, is_write: false, version: 0 };
    let write = |key| Access { key, is_write: true, version: 0 };
    let script = |source: &str, count: usize| {
        vec![[vec!["EVAL".into(), source.into()], words(format!("{count} {a} {c}"))].concat()]
    };
    match random.usize(..12) {
        0..=1 => (vec![words(format!("INCR {a}"))], vec![write(a)]),
        2..=3 => (vec![words(format!("GET {c}"))], vec![read(c)]),
        4..=5 => {
            let names: Vec<_> = keys[..10].iter().map(usize::to_string).collect();
            (
                vec![words(format!("MGET {}", names.join(" ")))],
                keys[..10].iter().map(|&key| read(key)).collect(),
            )
        }
        6 => {
            *own_version += 1;
            let (first, version) = (COUNTERS + 2 * client, *own_version);
            let accesses = [first, first + 1].map(|key| Access { version, ..write(key) });
            (
                vec![words(format!("MSET {first} {version} {} {version}", first + 1))],
                accesses.into(),
            )
        }
        7 => {
            let lines = [
                "MULTI".into(),
                format!("INCR {a}"),
                format!("GET {c}"),
                format!("INCR {b}"),
                "EXEC".into(),
            ];
            (lines.map(words).into(), vec![write(a), read(c), write(b)])
        }
        8 => (script(ON_DECLARED_KEYS, 2), vec![write(a), read(c)]),
        9 => (script(ON_ANY_KEYS, 0), vec![write(a), read(c)]),
        _ => {
            let load = (random.usize(..20) == 0).then(|| load_library(random.bool()));
            let call = words(format!("FCALL f 2 {a} {c} {a} {c}"));
            (load.into_iter().chain([call]).collect(), vec![write(a), read(c)])
        }
    }
}

fn load_library(is_confined: bool) -> Vec<String> {
    let source = LIBRARY.replace('@', if is_confined { "keys" } else { "args" });
    [words("FUNCTION LOAD REPLACE".into()), vec![source]].concat()
}

fn versions(reply: &Value) -> Vec<i64> {
    match reply {
        Value::Array(items) => items.iter().flat_map(versions).collect(),
        Value::Integer(version) => vec![*version],
        Value::NullBulk => vec![0],
        Value::Status(_) => Vec::new(),
        other => vec![other.text().parse().expect("a version")],
    }
}

fn record(mut connection: Client, client: usize, seed: u64, clock: &AtomicUsize) -> Vec<Operation> {
    let mut random = fastrand::Rng::with_seed(seed.wrapping_add(client as u64));
    let (mut history, mut own_version) = (Vec::new(), 0);
    for _ in 0..PIPELINES {
        let requests: Vec<_> = (0..random.usize(1..12))
            .map(|_| next_request(&mut random, client, &mut own_version))
            .collect();
        let commands = requests.iter().flat_map(|(commands, _)| commands);
        let bytes: Vec<_> = commands.flat_map(|command| encode(command)).collect();
        let sent = clock.fetch_add(1, SeqCst);
        connection.send_raw(bytes);
        for (commands, mut accesses) in requests {
            let replies: Vec<_> = commands.iter().map(|_| connection.read()).collect();
            let seen = versions(replies.last().unwrap());
            accesses.iter_mut().zip(seen).for_each(|(access, version)| access.version = version);
            history.push(Operation { accesses, sent, answered: clock.fetch_add(1, SeqCst) });
        }
    }
    history
}

/// Why no one order explains the clients' histories, if none does.
fn find_fault(histories: &[Vec<Operation>]) -> Option<String> {
    let operations: Vec<_> = histories.iter().flatten().collect();
    // Each tick of the clock is a node too, after those of the operations.
    let tick = |time: usize| operations.len() + time;
    let nodes = tick(operations.iter().map(|operation| operation.answered).max()? + 1);
    let mut edges: Vec<_> = (tick(1)..nodes).map(|node| (node - 1, node)).collect();
    let mut first = 0;
    for history in histories {
        edges.extend((first + 1..first + history.len()).map(|node| (node - 1, node)));
        first += history.len();
    }
    let accesses = operations
        .iter()
        .enumerate()
        .flat_map(|(node, operation)| operation.accesses.iter().map(move |access| (node, *access)));
    let mut writers = HashMap::new();
    for (node, access) in accesses.clone().filter(|(_, access)| access.is_write) {
        if writers.insert((access.key, access.version), node).is_some() {
            return Some(format!("written twice: {access:?}"));
        }
    }
    for (node, Access { key, is_write, version }) in accesses {
        let seen = version - i64::from(is_write);
        match writers.get(&(key, seen)) {
            Some(&writer) => edges.push((writer, node)),
            None if seen > 0 => return Some(format!("nobody wrote version {seen} of key {key}")),
            None => {}
        }
        edges.extend(writers.get(&(key, version + 1)).map(|&writer| (node, writer)));
    }
    for (node, operation) in operations.iter().enumerate() {
        edges.extend([(tick(operation.sent), node), (node, tick(operation.answered))]);
    }
    let stuck = first_unorderable(nodes, &edges)?;
    Some(format!("a cycle comes at or before {:?}", operations.get(stuck)))
}

fn first_unorderable(nodes: usize, edges: &[(usize, usize)]) -> Option<usize> {
    let (mut successors, mut waits_for) = (vec![Vec::new(); nodes], vec![0; nodes]);
    for &(from, to) in edges {
        successors[from].push(to);
        waits_for[to] += 1;
    }
    let mut ready: Vec<_> = (0..nodes).filter(|&node| waits_for[node] == 0).collect();
    while let Some(node) = ready.pop() {
        for &next in &successors[node] {
            waits_for[next] -= 1;
            ready.extend((waits_for[next] == 0).then_some(next));
        }
    }
    waits_for.iter().position(|&count| count > 0)
}

#[test]
fn concurrent_histories_are_strictly_serializable() {
    let (server, seed, clock) =
        (Server::with_shards(4), crate::support::seed(), &AtomicUsize::new(0));
    let mut client = server.connect();
    assert_eq!(client.call_args(&load_library(true)).text(), "l");
    let histories: Vec<_> = std::thread::scope(|scope| {
        let start = |client| {
            let connection = server.connect();
            scope.spawn(move || record(connection, client, seed, clock))
        };
        let threads: Vec<_> = (0..CLIENTS).map(start).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!(find_fault(&histories), None, "seed {seed}");
    assert_ne!(client.info("total_connections_moved"), "0");
}

#[test]
fn the_checker_finds_a_torn_read_and_a_stale_one() {
    let operation = |is_write, versions: &[i64], sent, answered| {
        let access = |(key, &version)| Access { key, is_write, version };
        vec![Operation {
            accesses: versions.iter().enumerate().map(access).collect(),
            sent,
            answered,
        }]
    };
    let write = || operation(true, &[1, 1], 0, 2);
    assert!(find_fault(&[write(), operation(false, &[0, 0], 1, 3)]).is_none());
    assert!(find_fault(&[write(), operation(false, &[1, 0], 1, 3)]).is_some());
    assert!(find_fault(&[write(), operation(false, &[0, 0], 3, 4)]).is_some());
}
