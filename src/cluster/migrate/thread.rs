//! Carries out MIGRATE, one at a time, on a thread that may wait for the network.
//!
//! Writes to the keys are held back from before they are read until they are deleted. Reads of them,
//! and all other commands, go on.

use super::options::Migration;
use super::transfer::{Name, Sender, delete, dump};
use crate::engine::{BackgroundHost, Command, Outcome, command_timer, pause};
use minium_base::resp::Reply;
use minium_keyspace::Key;
use minium_keyspace::waiters::Waiter;
use minium_keyspace::watch::Watch;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

const IDLE_LIMIT: Duration = Duration::from_secs(10);

struct Migrator<'a> {
    host: &'a dyn BackgroundHost,
    sender: Sender,
}

pub fn run(host: &dyn BackgroundHost, waiters: &Receiver<Arc<Waiter>>) {
    command_timer::attach(host.server_state());
    let mut migrator = Migrator { host, sender: Sender::default() };
    loop {
        let is_open = migrator.sender.open.is_some();
        match waiters.recv_timeout(if is_open { IDLE_LIMIT } else { Duration::MAX }) {
            Ok(waiter) => migrator.serve(waiter),
            Err(RecvTimeoutError::Timeout) => migrator.sender.open = None,
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

impl Migrator<'_> {
    fn serve(&mut self, waiter: Arc<Waiter>) {
        let words = Vec::from_iter(waiter.words.iter());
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
            let (sent, requests) = self.host.hold_every_shard(move |_, db| {
                let db = &mut db.other(index);
                let (found, requests) = dump(db, keys, replaces);
                for key in &found {
                    own.intend(index, key, db.config().shards);
                    db.watch(Key::new(key), &own);
                }
                (found, requests)
            });
            let mut accepted = Vec::new();
            if !sent.is_empty() {
                status = "OK";
                let target = (migration, &*self.host.config());
                outcome = outcome.and(self.sender.send(target, sent, &requests, &mut accepted));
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
                if is_unchanged && !is_read_only {
                    delete(db, &keys);
                }
                Some(is_unchanged || keys.is_empty())
            });
            match outcome {
                Some(is_done) => return is_done,
                None => std::thread::sleep(Duration::from_millis(10)),
            }
        }
    }
}
