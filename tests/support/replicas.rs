//! Primaries and replicas, and a link between them that can be cut.

use super::data::run;
use super::{Client, Launch, Server, Value, eventually};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

impl Launch {
    /// It starts a full sync as soon as it is asked, and saves only when it is told to.
    pub fn prompt(self) -> Self {
        self.flags(&["--repl-diskless-sync-delay", "0", "--save", ""])
    }

    pub fn replica_of(self, port: u16) -> Self {
        self.prompt().flags(&["--replicaof", "127.0.0.1", &port.to_string()])
    }
}

#[track_caller]
pub fn wait_for_link(replica: &mut Client) {
    eventually("the link is up", || replica.info("master_link_status") == "up");
}

/// Returns once the replica has every write that the primary has answered.
#[track_caller]
pub fn catch_up(primary: &Server, replica: &Server) {
    let (primary, replica) = (&mut primary.connect(), &mut replica.connect());
    wait_for_link(replica);
    // Redis holds the stream back until it has an ACK, and this asks for one.
    run(primary, "WAIT 0 0");
    eventually("the replica has caught up", || {
        ["master_replid", "master_repl_offset"]
            .iter()
            .all(|it| primary.info(it) == replica.info(it))
    });
}

/// Passes connections on to a port. It lasts as long as the test's process.
pub struct Relay {
    pub port: u16,
    allowance: Arc<AtomicUsize>,
    holds_second: Arc<AtomicBool>,
}

impl Relay {
    pub fn to(target: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let relay = Self {
            port: listener.local_addr().unwrap().port(),
            allowance: Arc::new(usize::MAX.into()),
            holds_second: Arc::default(),
        };
        let (allowance, holds) = (Arc::clone(&relay.allowance), Arc::clone(&relay.holds_second));
        std::thread::spawn(move || {
            for (index, near) in listener.incoming().flatten().enumerate() {
                let Ok(far) = TcpStream::connect((Ipv4Addr::LOCALHOST, target)) else { continue };
                let ends = [&near, &far].map(|end| end.try_clone().unwrap());
                std::thread::spawn(move || pass_on(ends, &usize::MAX.into(), &false.into()));
                let allowance = Arc::clone(&allowance);
                let is_held = if index == 1 { Arc::clone(&holds) } else { Arc::default() };
                std::thread::spawn(move || pass_on([far, near], &allowance, &is_held));
            }
        });
        relay
    }

    /// Cuts the connection, once, after this many more bytes from the target.
    pub fn cut_after(&self, bytes: usize) {
        self.allowance.store(bytes, SeqCst);
    }

    /// Holds up what the target sends on the second connection, but for the first few kilobytes.
    pub fn hold_second(&self, is_held: bool) {
        self.holds_second.store(is_held, SeqCst);
    }

    pub fn has_cut(&self) -> bool {
        self.allowance.load(SeqCst) > usize::MAX / 2
    }
}

fn pass_on([mut from, mut to]: [TcpStream; 2], allowance: &AtomicUsize, is_held: &AtomicBool) {
    let (mut buffer, mut total) = ([0; 16 << 10], 0);
    to.set_nodelay(true).unwrap();
    while let Ok(len @ 1..) = from.read(&mut buffer) {
        let spend = |left: usize| Some(left.checked_sub(len).unwrap_or(usize::MAX));
        let left = allowance.fetch_update(SeqCst, SeqCst, spend).unwrap();
        if to.write_all(&buffer[..len.min(left)]).is_err() || left < len {
            break;
        }
        total += len;
        while total > 2000 && is_held.load(SeqCst) {
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
    }
    [from, to].iter().for_each(|end| drop(end.shutdown(Shutdown::Both)));
}

/// Holds up a snapshot of `megabytes`, while more is written than the primary would keep for a replica.
/// `buffer_field` is where the replica's INFO shows how much of the stream it has put by.
pub fn sync_on_two_connections(
    primary: Launch,
    replica: Launch,
    megabytes: u8,
    buffer_field: &str,
) {
    let limits = ["--client-output-buffer-limit", "replica 6mb 0 0", "--repl-backlog-size", "1mb"];
    let primary = primary.prompt().flags(&limits).flags(&["--rdbcompression", "no"]).start();
    let (relay, writer) = (Relay::to(primary.port()), &mut primary.connect());
    run(writer, "SELECT 3");
    (0..megabytes).for_each(|key| run(writer, &format!("SETRANGE old{key} 1000000 v")));
    relay.hold_second(true);
    let replica = replica.replica_of(relay.port).start();
    let client = &mut replica.connect();
    eventually("the stream is flowing", || {
        run(writer, &format!("SET piece {}", "v".repeat(10_000)));
        let info = client.call("INFO everything");
        info.text().contains(buffer_field) && !info.text().contains(&format!("{buffer_field}:0"))
    });
    for count in 1..=10 {
        writer.pipeline(&[format!("SET piece {}", "v".repeat(1_000_000)), "INCR count".into()]);
        let kept = |client: &mut Client| client.info(buffer_field).parse::<usize>().unwrap();
        eventually("the replica has put it by", || kept(client) >= count * 1_000_000);
    }
    assert_eq!(client.info("master_link_status"), "down");
    relay.hold_second(false);
    catch_up(&primary, &replica);
    writer.check("WAIT 1 0", ":1\r\n");
    client.send(&["SELECT 3", "GET count", "DBSIZE"]);
    client.expect(format!("+OK\r\n$2\r\n10\r\n:{}\r\n", megabytes + 2));
    eventually("one connection is left", || writer.info("connected_slaves") == "1");
    assert!(writer.info("slave0").contains("state=online"));
    assert_eq!(writer.info("sync_full"), "1");
}

/// The primary is to have no PSYNC.
pub fn follow_without_psync(primary: Launch) {
    let primary = primary.prompt().flags(&["--rename-command", "PSYNC", ""]).start();
    let writer = &mut primary.connect();
    run(writer, "INCR count");
    let replica = Launch::minium(4).replica_of(primary.port()).start();
    let client = &mut replica.connect();
    for count in ["2", "3"] {
        wait_for_link(client);
        run(writer, "INCR count");
        eventually("it arrives", || client.call("GET count") == Value::bulk(count));
        run(writer, "CLIENT KILL TYPE replica");
    }
}
