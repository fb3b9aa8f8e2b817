//! MIGRATE's talk with its target.

use super::options::Migration;
use crate::engine::{Error, Outcome};
use minium_base::config::Config;
use minium_keyspace::journal::write_command;
use minium_keyspace::{Db, Key};
use minium_net::dial::Channel;
use minium_types::rdb::payload;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};

const LONGEST_REPLY: u64 = 4096;

pub type Name = Vec<u8>;

#[derive(Default)]
pub struct Sender {
    /// The last target, and the connection to it.
    pub open: Option<((String, u16), BufReader<Channel>)>,
}

/// The keys that exist, and a RESTORE for each.
pub fn dump(db: &mut Db<'_>, keys: Vec<Name>, replaces: bool) -> (Vec<Name>, Vec<u8>) {
    let (mut found, mut requests, config) = (Vec::new(), Vec::new(), db.config());
    let name: &[u8] = if config.cluster_enabled { b"RESTORE-ASKING" } else { b"RESTORE" };
    for key in keys {
        let Some(record) = db.peek(Key::new(&key)) else { continue };
        let ttl = record.deadline().map_or(0, |deadline| (deadline - db.now()).max(1)).to_string();
        let payload =
            payload::of_value(record.value(), record.string().unwrap_or_default(), config);
        write_command(
            &mut requests,
            &[name, &key, ttl.as_bytes(), &payload],
            &[&b"REPLACE"[..]][..replaces.into()],
        );
        found.push(key);
    }
    (found, requests)
}

pub fn delete(db: &mut Db<'_>, keys: &[Name]) {
    for key in keys {
        if db.delete(Key::new(key)) {
            db.record(&[b"DEL", key], &[]);
        }
    }
}

impl Sender {
    fn connect(
        &mut self,
        migration: &Migration<'_>,
        config: &Config,
    ) -> io::Result<BufReader<Channel>> {
        let target = (migration.host.as_str(), migration.port);
        if let Some(((host, port), link)) = self.open.take() {
            let socket = &link.get_ref().socket;
            // Between requests it has nothing to say, so anything to read is its close.
            let peeked = rustix::net::recv(
                socket,
                &mut [0],
                rustix::net::RecvFlags::PEEK | rustix::net::RecvFlags::DONTWAIT,
            );
            if (host.as_str(), port) == target && peeked == Err(rustix::io::Errno::AGAIN) {
                socket.set_read_timeout(Some(migration.timeout))?;
                socket.set_write_timeout(Some(migration.timeout))?;
                return Ok(link);
            }
        }
        Channel::open(target, config.tls_cluster, config, migration.timeout).map(BufReader::new)
    }

    /// Adds the keys that the target has taken to `accepted`.
    pub fn send(
        &mut self,
        (migration, config): (&Migration<'_>, &Config),
        keys: Vec<Name>,
        requests: &[u8],
        accepted: &mut Vec<Name>,
    ) -> Outcome {
        let mut link = self
            .connect(migration, config)
            .or(Err(Error::Fixed("IOERR error or timeout connecting to the client")))?;
        let mut opening = Vec::new();
        if !migration.credentials.is_empty() {
            write_command(&mut opening, &[b"AUTH"], migration.credentials);
        }
        write_command(&mut opening, &[b"SELECT", migration.db], &[]);
        // After a failed SELECT, the keys would go into the wrong database.
        write(&mut link, &opening)?;
        (0..1 + usize::from(!migration.credentials.is_empty()))
            .try_for_each(|_| read_reply(&mut link)?)?;
        write(&mut link, requests)?;
        let mut outcome = Ok(());
        for key in keys {
            outcome = outcome.and(read_reply(&mut link)?.map(|()| accepted.push(key)));
        }
        // Another MIGRATE must not inherit a login.
        self.open = migration
            .credentials
            .is_empty()
            .then(|| ((migration.host.clone(), migration.port), link));
        outcome
    }
}

fn write(link: &mut BufReader<Channel>, bytes: &[u8]) -> Outcome {
    let written = link.get_mut().write_all(bytes).and_then(|()| link.get_mut().flush());
    written.or(Err(Error::Fixed("IOERR error or timeout writing to target instance")))
}

/// The outer error is the connection's, and the inner is the target's.
fn read_reply(link: &mut BufReader<Channel>) -> Result<Outcome, Error> {
    let mut line = Vec::new();
    let read = link.take(LONGEST_REPLY).read_until(b'\n', &mut line);
    let whole =
        read.and_then(|_| line.strip_suffix(b"\r\n").ok_or(ErrorKind::UnexpectedEof.into()));
    match whole.or(Err(Error::Fixed("IOERR error or timeout reading to target instance")))? {
        b"+OK" => Ok(Ok(())),
        other => Ok(Err(Error::joined(&[
            b"ERR Target instance replied with error: ",
            other.strip_prefix(b"-").unwrap_or(other),
        ]))),
    }
}
