//! Primaries and replicas, and a link between them that can be cut.

use super::data::run;
use super::{Client, Launch, Server, eventually};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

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
}

impl Relay {
    pub fn to(target: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let relay = Self {
            port: listener.local_addr().unwrap().port(),
            allowance: Arc::new(usize::MAX.into()),
        };
        let allowance = Arc::clone(&relay.allowance);
        std::thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect((Ipv4Addr::LOCALHOST, target)) else { continue };
                let ends = [&near, &far].map(|end| end.try_clone().unwrap());
                std::thread::spawn(move || pass_on(ends, &usize::MAX.into()));
                let allowance = Arc::clone(&allowance);
                std::thread::spawn(move || pass_on([far, near], &allowance));
            }
        });
        relay
    }

    /// Cuts the connection, once, after this many more bytes from the target.
    pub fn cut_after(&self, bytes: usize) {
        self.allowance.store(bytes, SeqCst);
    }

    pub fn has_cut(&self) -> bool {
        self.allowance.load(SeqCst) > usize::MAX / 2
    }
}

fn pass_on([mut from, mut to]: [TcpStream; 2], allowance: &AtomicUsize) {
    let mut buffer = [0; 16 << 10];
    to.set_nodelay(true).unwrap();
    while let Ok(len @ 1..) = from.read(&mut buffer) {
        let spend = |left: usize| Some(left.checked_sub(len).unwrap_or(usize::MAX));
        let left = allowance.fetch_update(SeqCst, SeqCst, spend).unwrap();
        if to.write_all(&buffer[..len.min(left)]).is_err() || left < len {
            break;
        }
    }
    [from, to].iter().for_each(|end| drop(end.shutdown(Shutdown::Both)));
}
