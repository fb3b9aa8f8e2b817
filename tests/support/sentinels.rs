//! A primary, its replicas and the sentinels that watch them, under the name `main`.

use super::replicas::wait_for_link;
use super::{Client, Launch, Server, Value, eventually};
use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

impl Launch {
    /// minium as a sentinel. It needs a `config`.
    pub fn sentinel() -> Self {
        Self::of(env!("CARGO_BIN_EXE_minium")).flags(&["--sentinel"])
    }
}

pub fn watching(port: u16, quorum: usize, down_after: u32) -> String {
    format!(
        "sentinel monitor main 127.0.0.1 {port} {quorum}\n\
         sentinel down-after-milliseconds main {down_after}\n\
         sentinel failover-timeout main 5000\n"
    )
}

pub fn primary_port(sentinel: &Server) -> u16 {
    sentinel.connect().call("SENTINEL GET-MASTER-ADDR-BY-NAME main").texts()[1].parse().unwrap()
}

/// The first is the primary of the others.
pub fn start_servers(launches: impl IntoIterator<Item = Launch>) -> Vec<Server> {
    let mut servers = Vec::<Server>::new();
    for launch in launches {
        let following = servers.first().map(|it| format!("replicaof 127.0.0.1 {}\n", it.port()));
        servers.push(launch.config(following.unwrap_or_default()).prompt().start());
    }
    servers[1..].iter().for_each(|replica| wait_for_link(&mut replica.connect()));
    servers
}

pub struct Deployment {
    pub servers: Vec<Server>,
    pub sentinels: Vec<Server>,
}

impl Deployment {
    /// The quorum is a majority. `lines` are added to each sentinel's file.
    pub fn start(
        servers: impl IntoIterator<Item = Launch>,
        sentinels: Vec<Launch>,
        down_after: u32,
        lines: &str,
    ) -> Self {
        let servers = start_servers(servers);
        let config = watching(servers[0].port(), sentinels.len() / 2 + 1, down_after) + lines;
        let sentinels =
            Vec::from_iter(sentinels.into_iter().map(|it| it.config(&config).start_bare()));
        let deployment = Self { servers, sentinels };
        deployment.hurry();
        deployment.settle();
        deployment
    }

    /// Shortens the waits for hellos, and with them that before a stray server is corrected.
    pub fn hurry(&self) {
        for sentinel in &self.sentinels {
            let periods = "publish-period 250 info-period 500 tilt-period 1000";
            sentinel.connect().check(&format!("SENTINEL DEBUG {periods}"), "+OK\r\n");
        }
    }

    /// Waits until every sentinel knows everyone and is at rest, and every replica is in place.
    #[track_caller]
    pub fn settle(&self) {
        eventually("the sentinels have settled", || {
            let port = primary_port(&self.sentinels[0]).to_string();
            self.sentinels.iter().all(|sentinel| {
                let mut client = sentinel.connect();
                let [primary, replicas, others] = ["MASTER", "REPLICAS", "SENTINELS"]
                    .map(|what| client.call(&format!("SENTINEL {what} main")));
                let has = |it: &Value, field, value| it.field(field).text() == value;
                let is_in_place = |it| {
                    has(it, "flags", "slave")
                        && has(it, "role-reported", "slave")
                        && has(it, "master-link-status", "ok")
                        && has(it, "master-port", &port)
                };
                // Valkey keeps `master_down` until the next failure.
                let others = others.items().iter().filter(|it| {
                    has(it, "flags", "sentinel") || has(it, "flags", "sentinel,master_down")
                });
                has(&primary, "flags", "master")
                    && has(&primary, "port", &port)
                    && replicas.items().iter().filter(|it| is_in_place(it)).count()
                        == self.servers.len() - 1
                    && others.count() == self.sentinels.len() - 1
            })
        });
    }

    /// Its index among the servers.
    pub fn primary(&self) -> usize {
        let port = primary_port(&self.sentinels[0]);
        self.servers.iter().position(|server| server.port() == port).expect("one of the servers")
    }

    #[track_caller]
    pub fn wait_for_switch_from(&self, old: usize) {
        let old = self.servers[old].port();
        eventually("there is a new primary", || {
            self.sentinels.iter().all(|sentinel| primary_port(sentinel) != old)
        });
    }

    /// Kills the primary, and brings it back once it has been replaced.
    #[track_caller]
    pub fn crash_primary(&mut self) {
        let old = self.primary();
        self.servers[old].crash();
        self.wait_for_switch_from(old);
        self.servers[old].crash_and_restart();
        self.settle();
    }

    /// Has a sentinel fail over `times` times while a client writes, and looks for every write that
    /// was acknowledged.
    #[track_caller]
    pub fn assert_requests_lose_nothing(&self, sentinel: usize, times: usize) {
        let (is_over, progress) = (AtomicBool::new(false), AtomicUsize::new(0));
        let fail_over = || {
            for _ in 0..times {
                let (old, before) = (self.primary(), progress.load(SeqCst));
                eventually("writes are taken", || progress.load(SeqCst) > before + 10);
                self.sentinels[sentinel].connect().check("SENTINEL FAILOVER main", "+OK\r\n");
                self.wait_for_switch_from(old);
                self.settle();
            }
        };
        let acknowledged = std::thread::scope(|scope| {
            let writer = scope.spawn(|| self.write_until(&is_over, &progress));
            let outcome = scope.spawn(fail_over).join();
            is_over.store(true, SeqCst);
            outcome.and(writer.join()).unwrap()
        });
        let kept = self.servers[self.primary()].connect().call("SMEMBERS written");
        let kept = HashSet::<usize>::from_iter(kept.texts().iter().map(|it| it.parse().unwrap()));
        assert_eq!(Vec::from_iter(acknowledged.iter().filter(|it| !kept.contains(it))), [&0; 0]);
    }

    /// As a client library does, it stays with a server until that refuses a write or hangs up.
    fn write_until(&self, is_over: &AtomicBool, progress: &AtomicUsize) -> Vec<usize> {
        let (mut acknowledged, mut numbers) = (Vec::new(), 0..);
        while !is_over.load(SeqCst) {
            let address = SocketAddr::from(([127, 0, 0, 1], primary_port(&self.sentinels[0])));
            if let Ok(mut client) = Client::connect(address) {
                acknowledged.extend(numbers.by_ref().take_while(|number| {
                    progress.fetch_add(1, SeqCst);
                    !is_over.load(SeqCst)
                        && client.try_send_raw(format!("SADD written {number}\r\n")).is_ok()
                        && client.try_read().is_ok_and(|reply| reply == Value::Integer(1))
                }));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        acknowledged
    }
}

/// A subscriber to all of a sentinel's events.
pub struct Events(Client);

impl Events {
    pub fn of(sentinel: &Server) -> Self {
        let mut client = sentinel.connect();
        client.call("PSUBSCRIBE *");
        Self(client)
    }

    /// Skips to the next event of a kind, and gives its message.
    #[track_caller]
    pub fn next(&mut self, kind: &str) -> String {
        loop {
            if let [_, _, channel, message] = self.0.read().texts()[..]
                && channel == kind
            {
                return message.into();
            }
        }
    }
}
