//! Queues commands that block, and runs them again when their keys have changed.

use super::command_timer;
use smallvec::SmallVec;

use super::table::Run;
use super::{Args, Caller, Command, Error, Host, journal, undeclared};

use minium_base::memory::Account;
use minium_base::resp::Reply;
use minium_keyspace::wait_graph::Declaration;
use minium_keyspace::waiters::{CallMode, ClientHandle, Wait, Waiter};
use minium_keyspace::{AllShards, Db, Key, Record, ShardSet};
use minium_types::value::Kind;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Puts a command that has just returned `wait` at the back of its keys' queues.
pub fn enqueue(
    db: &mut Db<'_>,
    command: &'static Command,
    words: &[&[u8]],
    wait: Wait,
    call_mode: CallMode,
    owner: ClientHandle,
    declaration: Option<Arc<Declaration>>,
) -> Arc<Waiter> {
    let _account = Account::Clients.enter();
    let mut shards = ShardSet::default();
    command.for_each_key(words, |position| {
        shards.insert(Key::new(words[position]).shard(db.config().shards))
    });
    let waiter =
        Waiter::new(wait, (command, words), db.index(), call_mode, shards, owner, declaration);
    let waiter = db.keyspace().blocked.add(waiter);
    waiter.keys().map(Key::new).for_each(|key| db.waiters_of(key).add(key, &waiter));
    waiter
}

/// Takes a waiter off its keys, all of whose shards are held.
pub fn dequeue(db: &mut Db<'_>, waiter: &Waiter) {
    waiter.keys().map(Key::new).for_each(|key| db.waiters_of(key).remove(key, waiter));
}

/// Deals with what a whole command left behind: news for listeners, and waiters that it fed.
#[cold]
pub fn settle(caller: &mut Caller<'_>, db: &mut Db<'_>) {
    while db.effects.unsettled.replace(false) {
        // No command is running, but the next must not be failed for it.
        _ = undeclared::check(db, "a background task");
        caller.announce(db);
        while let Some(key) = db.effects.ready.pop_front() {
            let (db, key) = (&mut db.other(key.db), Key::new(&key.name));
            db.require(key);
            let kind = kind_of(db, key);
            if let Some(kind) = kind {
                serve_queue(caller, db, key, kind, false);
            }
            if kind != Some(Kind::Stream) {
                serve_queue(caller, db, key, Kind::Stream, true);
            }
        }
        if minium_modules::is_unsettled() {
            caller.with_modules(db, minium_modules::settle);
        }
    }
}

fn kind_of(db: &Db<'_>, key: Key<'_>) -> Option<Kind> {
    db.peek(key).map(Record::kind)
}

/// Serves those who wait for `kind` on `key`, oldest first. It `is_lost` if the key holds no such value.
fn serve_queue(
    caller: &mut Caller<'_>,
    db: &mut Db<'_>,
    key: Key<'_>,
    kind: Kind,
    mut is_lost: bool,
) {
    let (index, mut arrival) = (db.index(), 0);
    while (!is_lost || kind == Kind::Stream)
        && let Some(waiter) = db.waiters_of(key).next(index, key, kind, arrival)
    {
        arrival = waiter.arrival;
        if is_lost && !waiter.wait.minds_loss {
            continue;
        }
        let Some(claim) = waiter.claim() else { continue };
        if !waiter.call_mode.is_no_touch
            && Command::of(&waiter).waits_on.is_some_and(|waits_on| waits_on(db, key, &waiter))
        {
            continue;
        }
        let holds_all = db.holds_every_shard() || waiter.shards.iter().all(|shard| db.holds(shard));
        // Expiry and eviction hold only the key's shard, but that key alone makes the command fail.
        // So does an alarm, for which that stream alone is read.
        assert!(
            holds_all || kind == Kind::Stream,
            "a write holds the shards of those that it feeds"
        );
        let words: SmallVec<[_; 16]> = if holds_all {
            waiter.words.iter().collect()
        } else {
            waiter.words_for_stream(key.bytes).into()
        };
        if let Some(reply) = run_again(caller, db, &waiter, &words) {
            claim.serve(reply, &db.keyspace().blocked);
            if holds_all {
                dequeue(db, &waiter);
            } else {
                db.effects.still_queued.push(Arc::clone(&waiter));
            }
            db.effects.served.push(Arc::clone(&waiter));
        }
        is_lost = kind_of(db, key) != Some(kind);
    }
}

/// The reply, unless the command would block again.
fn run_again(
    caller: &mut Caller<'_>,
    db: &mut Db<'_>,
    waiter: &Waiter,
    words: &[&[u8]],
) -> Option<Vec<u8>> {
    let db = &mut db.other(waiter.db);
    db.set_no_touch(waiter.call_mode.is_no_touch);
    let command @ Command { run: Run::Data(handler), .. } = Command::of(waiter) else {
        unreachable!("only data commands block");
    };
    let mut reply = Reply::new(waiter.call_mode.resp3);
    let account = Account::Clients.enter();
    reply.bytes.reserve(120);
    drop(account);
    let (outcome, nanos) = journal::around(db, command, words, |db| {
        command_timer::time(|| handler(db, &Args::new(words), &mut reply))
    });
    let outcome = undeclared::check(db, command.name).and(outcome);
    caller.pushes.cause.client = waiter.owner.id;
    caller.announce(db);
    if waiter.call_mode.is_tracked {
        caller.add_reader(db, command, words, waiter.owner.id);
    }
    match outcome {
        Ok(()) => {}
        Err(Error::Blocked(_)) => return None,
        Err(error) => {
            reply.bytes.clear();
            error.report(command, &mut reply);
        }
    }
    command_timer::record(command, nanos, words, (caller.host().server_state(), waiter.owner.id));
    Some(reply.bytes)
}

/// The reply to a wait that ends unserved: a timeout's, or `error`.
pub fn give_up(waiter: &Waiter, error: Option<Error>, host: &dyn Host) -> Vec<u8> {
    let server_state = host.server_state();
    command_timer::attach(server_state);
    let words: Vec<&[u8]> = waiter.words.iter().collect();
    let command = Command::of(waiter);
    let mut reply = Reply::new(waiter.call_mode.resp3);
    match (error, command.timeout_reply) {
        (Some(error), _) => error.report(command, &mut reply),
        (None, Some(write)) => write(host, waiter, &mut reply),
        (None, None) => reply.null_array(),
    }
    command_timer::record(command, 0, &words, (server_state, waiter.owner.id));
    command_timer::flush();
    reply.bytes
}

/// Ends a wait from outside, and says whether it was still on.
pub fn interrupt(
    host: &dyn Host,
    db: &mut AllShards<'_>,
    waiter: &Arc<Waiter>,
    error: Option<Error>,
) -> bool {
    let Some(claim) = waiter.claim() else { return false };
    claim.serve(give_up(waiter, error, host), &host.server_state().keyspace.blocked);
    dequeue(db, waiter);
    waiter.wait.module.iter().for_each(|it| minium_modules::blocks::abandon(it.block));
    db.effects.served.push(Arc::clone(waiter));
    true
}

/// The server has become a replica, on which a waiter must take nothing. Its connection is closed, so
/// that the client looks for the new primary.
pub fn evict_all(host: &dyn Host, db: &mut AllShards<'_>) {
    let text = "UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)";
    for waiter in host.server_state().keyspace.blocked.all() {
        waiter.is_last.store(true, Relaxed);
        interrupt(host, db, &waiter, Some(Error::Fixed(text)));
    }
}
