//! Carries out MIGRATE, one at a time, on a thread that may wait for the network.
//!
//! Writes to the keys are held back from before they are read until they are deleted. Reads of them,
//! and all other commands, go on.

use super::command::Migration;
use crate::engine::command_timer;
use crate::engine::{BackgroundHost, Command, Error, Outcome, pause};
use minium_base::resp::Reply;
use minium_keyspace::journal::write_command;
use minium_keyspace::waiters::Waiter;
use minium_keyspace::watch::Watch;
use minium_keyspace::{Db, Key};
use minium_net::dial::Channel;
use minium_types::rdb::payload;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

const IDLE_LIMIT: Duration = Duration::from_secs(10);
const LONGEST_REPLY: u64 = 4096;

type Name = Vec<u8>;

struct Migrator<'a> {
    host: &'a dyn BackgroundHost,
    /// The last target, and the connection to it.
    open: Option<((String, u16), BufReader<Channel>)>,
}

pub fn run(host: &dyn BackgroundHost, waiters: &Receiver<Arc<Waiter>>) {
    command_timer::attach(host.server_state());
    let mut migrator = Migrator { host, open: None };
    loop {
        match waiters.recv_timeout(if migrator.open.is_some() { IDLE_LIMIT } else { Duration::MAX })
        {
            Ok(waiter) => migrator.serve(waiter),
            Err(RecvTimeoutError::Timeout) => migrator.open = None,
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

/// The keys that exist, and a RESTORE for each.
fn dump(
    db: &mut Db<'_>,
    keys: Vec<Name>,
    replaces: bool,
    watch: &Arc<Watch>,
) -> (Vec<Name>, Vec<u8>) {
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
        watch.intend(db.index(), &key, config.shards);
        db.watch(Key::new(&key), watch);
        found.push(key);
    }
    (found, requests)
}

impl Migrator<'_> {
    fn serve(&mut self, waiter: Arc<Waiter>) {
        let words = Vec::from_iter(waiter.words.iter().map(Vec::as_slice));
        let Ok(migration) = Migration::parse(&words) else {
            unreachable!("it was parsed before it waited")
        };
        let migrating = Arc::new(migration.keys.iter().map(|key| key.to_vec()).collect());
        self.host.hold_every_shard(|host, db| pause::hold_keys(host, db, Some(migrating)));
        self.host.worker_barrier();
        let mut reply = Reply::default();
        let (command, outcome) =
            (Command::of(&waiter), self.transfer(&migration, waiter.db, &mut reply));
        outcome.unwrap_or_else(|error| error.report(command, &mut reply));
        command_timer::record(command, 0, &words, (self.host.server_state(), waiter.owner.id));
        command_timer::flush();
        let waiter = Arc::clone(&waiter);
        self.host.hold_every_shard(move |host, db| {
            pause::hold_keys(host, db, None);
            if let Some(claim) = waiter.claim() {
                claim.serve(reply.bytes, &db.keyspace().blocked);
                db.effects.served.push(Arc::clone(&waiter));
            }
        });
    }

    fn transfer(&mut self, migration: &Migration<'_>, index: usize, reply: &mut Reply) -> Outcome {
        let mut keys = Vec::from_iter(migration.keys.iter().map(|key| key.to_vec()));
        let (mut replaces, mut outcome, mut status) = (migration.replaces, Ok(()), "NOKEY");
        loop {
            let watch = Arc::<Watch>::default();
            let own = Arc::clone(&watch);
            let (sent, requests) = self
                .host
                .hold_every_shard(move |_, db| dump(&mut db.other(index), keys, replaces, &own));
            let mut accepted = Vec::new();
            if !sent.is_empty() {
                status = "OK";
                outcome = outcome.and(self.send(migration, sent, &requests, &mut accepted));
            }
            if self.conclude(index, if migration.copies { &[] } else { &accepted }, &watch) {
                return outcome.map(|()| reply.simple(status));
            }
            // A blocked client that was served meanwhile has written to one of them.
            (keys, replaces) = (accepted, true);
        }
    }

    /// Deletes the keys, unless one has changed. A pause, as for a failover, is waited out.
    fn conclude(&self, index: usize, keys: &[Name], watch: &Arc<Watch>) -> bool {
        loop {
            let (keys, watch) = (keys.to_vec(), Arc::clone(watch));
            let outcome = self.host.hold_every_shard(move |host, db| {
                let (db, config) = (&mut db.other(index), host.config());
                if db.is_paused() {
                    return None;
                }
                let is_read_only =
                    host.server_state().mode().is_replica() && config.replica_read_only;
                let is_unchanged = db.end_watch(&watch);
                let may_delete = is_unchanged && !is_read_only;
                for key in keys.iter().filter(|_| may_delete) {
                    if db.delete(Key::new(key)) {
                        db.record(&[b"DEL", key], &[]);
                    }
                }
                Some(is_unchanged || keys.is_empty())
            });
            match outcome {
                Some(is_done) => return is_done,
                None => std::thread::sleep(Duration::from_millis(10)),
            }
        }
    }

    fn connect(&mut self, migration: &Migration<'_>) -> io::Result<BufReader<Channel>> {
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
        let config = self.host.config();
        Channel::open(target, config.tls_cluster, &config, migration.timeout).map(BufReader::new)
    }

    /// Adds the keys that the target has taken to `accepted`.
    fn send(
        &mut self,
        migration: &Migration<'_>,
        keys: Vec<Name>,
        requests: &[u8],
        accepted: &mut Vec<Name>,
    ) -> Outcome {
        let mut link = self
            .connect(migration)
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
