//! The target's side of a migration.

use super::MINIUM;
use super::apply::{Applied, Applier};
use super::attempt::{Attempt, Outcome, lasting, passing};
use super::safekeeping::{Checkpoint, Herald};
use super::wire::{Arrivals, TICK, Wire};
use crate::acl::{INTERNAL_USER, User};
use crate::cluster::decisions::install;
use crate::engine::slot_migrations::{Phase, SharedConnection};
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

const RETRY_DELAY: Duration = Duration::from_secs(1);
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(1);
const ACK_INTERVAL: Duration = Duration::from_millis(1);
/// With no more than this left to apply, it has as good as caught up.
const NEAR_BYTES: usize = 64 << 10;
const POLL: Duration = Duration::from_micros(200);
/// How long writers are kept waiting for the last writes to reach replicas. Only those writes are then at
/// risk, as any are in a failover.
const LAST_WRITES_PATIENCE: Duration = Duration::from_millis(500);

/// Redis's protocol. It tries again, from whichever node then has the slots, until it is cancelled.
pub fn pull(attempt: &Attempt) -> Outcome {
    loop {
        let cause = match pull_once(attempt) {
            Err(failure) if !failure.is_final => failure.cause,
            outcome => return outcome,
        };
        if attempt.migration.progress().error != cause {
            attempt.log(&format!("has failed, and will be tried again: {cause}"));
        }
        attempt.migration.enter(Phase::Retrying, Some(cause), attempt.host.now());
        std::thread::sleep(RETRY_DELAY);
        let cluster = attempt.cluster();
        let source = cluster.owners_of(&attempt.migration.slots).next().map(|node| node.id);
        let source = source.filter(|&id| cluster.owns_all(id, &attempt.migration.slots));
        let source = source.filter(|&id| id != cluster.myself().id);
        let mut progress = attempt.migration.progress();
        progress.source =
            source.ok_or_else(|| lasting("the slots are no longer one other node's"))?;
        progress.retries += usize::from(!progress.phase.is_over());
    }
}

fn log_in(attempt: &Attempt) -> Outcome<Wire> {
    let mut wire = Wire::dial(attempt, &attempt.address_of(attempt.nodes().0)?)?;
    let secret = attempt.cluster().secret().expect("it was drawn at start-up");
    wire.send_words(&[b"AUTH", INTERNAL_USER, &secret], &[]);
    wire.expect("AUTH", "+OK").map(|()| wire)
}

fn pull_once(attempt: &Attempt) -> Outcome {
    attempt.enter(Phase::Connecting).and_then(|()| attempt.check())?;
    let (main, id) = (&mut log_in(attempt)?, &attempt.migration.id);
    main.signal(&["CONF", "NODE-ID", &attempt.nodes().1.to_string(), "CAPA", MINIUM]);
    main.expect("CONF", "+OK")?;
    let mut target = Target::begin(attempt, None)?;
    let outcome = target.pull(main, id);
    target.end(main, outcome)
}

/// Valkey's protocol: the source has sent ESTABLISH.
pub fn accept(
    attempt: &Attempt,
    arrivals: Receiver<SharedConnection>,
    user: Option<Arc<User>>,
) -> Outcome {
    let wire = &mut Wire::accept(attempt, &Arrivals(arrivals, Arc::clone(&attempt.host)))?;
    let mut target = Target::begin(attempt, user)?;
    let outcome = target.accept(wire);
    target.end(wire, outcome)
}

struct Target<'a> {
    attempt: &'a Attempt,
    applier: Applier,
    herald: Herald,
    /// The source cannot have stopped writes much before this.
    caught_up_at: Instant,
}

impl<'a> Target<'a> {
    /// Waits until no old keys are left in the slots, and hides those.
    fn begin(attempt: &'a Attempt, user: Option<Arc<User>>) -> Outcome<Self> {
        let flush_count = loop {
            let own = attempt.clone();
            let begun = attempt.host.hold_every_shard(move |host, db| {
                let (slots, mut cluster) = (&own.migration.slots, own.cluster());
                own.check_against(&cluster)?;
                if cluster.is_importing_keys() {
                    return Err(passing("slots are being imported key by key"));
                } else if slots.overlaps(&cluster.transit.incoming)
                    || slots.overlaps(&cluster.transit.lost)
                {
                    return Ok(None);
                }
                let stale = (slots & &db.slots_in_use()).unless_empty();
                match &stale {
                    Some(stale) => cluster.mark_lost(stale),
                    None => cluster.begin_receiving(slots),
                }
                drop(cluster);
                install(host, db);
                Ok(stale.is_none().then(|| db.flush_count()))
            })?;
            match begun {
                Some(flush_count) => break flush_count,
                None => std::thread::sleep(TICK),
            }
        };
        let applier = Applier::new(attempt, flush_count, user);
        Ok(Self { attempt, applier, herald: Herald::default(), caught_up_at: Instant::now() })
    }

    /// After a crash, the file is what tells imported keys from those that were moved one by one.
    fn prepare(&mut self) -> Outcome {
        let saved = self.attempt.membership().save();
        saved.map_err(|error| lasting(format!("the cluster's file cannot be saved: {error}")))?;
        self.herald.announce_start(self.attempt);
        self.attempt.enter(Phase::Snapshot)
    }

    fn pull(&mut self, main: &mut Wire, id: &str) -> Outcome {
        let attempt = self.attempt;
        let ranges = attempt.migration.slots.ranges().into_iter();
        let bounds = ranges.flat_map(|range| [range.start().to_string(), range.end().to_string()]);
        main.forgive_silence();
        main.signal(&Vec::from_iter(["SYNC", id].map(String::from).into_iter().chain(bounds)));
        main.expect("SYNC", "+RDBCHANNELSYNCSLOTS")?;
        let start = main.bytes_used;
        self.prepare()?;

        let mut second = log_in(attempt)?;
        second.signal(&["RDBCHANNEL", id]);
        second.expect("RDBCHANNEL", "+SLOTSSNAPSHOT")?;
        // Redis sends the writes meanwhile, and would give up if they piled up there.
        let most_buffered = attempt.host.config().client_output_buffer_limit.replica.most_bytes();
        self.apply_until(&mut second, "snapshot-eof", |_, _| {
            main.receive(most_buffered);
            main.check_open()
        })?;
        drop(second);

        main.forgive_silence();
        let mut last_ack = None::<Instant>;
        self.follow(main, "stream-eof", |main, is_ready| {
            let interval = if is_ready { ACK_INTERVAL } else { KEEP_ALIVE_INTERVAL };
            if last_ack.is_none_or(|last| last.elapsed() >= interval) {
                // The source stops writes on the first, and passes over a state that it does not know.
                let state = if is_ready { "wait-stream-eof" } else { "accumulate-buffer" };
                main.signal(&["ACK", state, &(main.bytes_used - start).to_string()]);
                last_ack = Some(Instant::now());
            }
        })?;
        self.secure_last_writes();
        let pause = attempt.host.config().cluster_slot_migration_write_pause_timeout as u64;
        self.claim(main, Duration::from_millis(pause))
    }

    fn accept(&mut self, wire: &mut Wire) -> Outcome {
        self.prepare()?;
        wire.reply("+OK");
        wire.forgive_silence();
        let mut last_ack = Instant::now();
        let mut keep_alive = |wire: &mut Wire| {
            if last_ack.elapsed() >= KEEP_ALIVE_INTERVAL && wire.bytes_used > 0 {
                wire.signal(&["ACK"]);
                last_ack = Instant::now();
            }
        };
        self.apply_until(wire, "snapshot-eof", |wire, _| {
            keep_alive(wire);
            Ok(())
        })?;
        let mut has_asked = false;
        self.follow(wire, "paused", |wire, is_ready| {
            keep_alive(wire);
            if is_ready && !std::mem::replace(&mut has_asked, true) {
                wire.signal(&["REQUEST-PAUSE"]);
            }
        })?;
        self.secure_last_writes();
        wire.signal(&["REQUEST-FAILOVER"]);
        self.apply_until(wire, "failover-granted", |_, _| Ok(()))?;
        let pause = 2 * self.attempt.host.config().cluster_manual_failover_timeout as u64;
        self.claim(wire, Duration::from_millis(pause))
    }

    /// `between` is called after each slice, and is told whether all that has arrived is applied.
    fn apply_until(
        &mut self,
        wire: &mut Wire,
        end: &str,
        mut between: impl FnMut(&mut Wire, bool) -> Outcome,
    ) -> Outcome {
        loop {
            let started = Instant::now();
            self.herald.announce_start(self.attempt);
            let is_idle = match self.applier.advance(wire)? {
                Applied::Signal(words) if words[0] == end => return Ok(()),
                Applied::Nothing => true,
                _ => false,
            };
            if is_idle && self.attempt.migration.progress().phase < Phase::Frozen {
                self.caught_up_at = started;
            }
            between(wire, is_idle)?;
            wire.flush();
            if is_idle {
                wire.wait(ACK_INTERVAL)?;
            }
        }
    }

    /// Applies the writes that follow the keys. `report` is told whether the source may now stop them.
    fn follow(
        &mut self,
        wire: &mut Wire,
        end: &str,
        mut report: impl FnMut(&mut Wire, bool),
    ) -> Outcome {
        let attempt = self.attempt;
        attempt.enter(Phase::Stream)?;
        let (mut checkpoint, mut is_safe, mut first_ready) = (None, false, None);
        self.apply_until(wire, end, |wire, is_idle| {
            let is_near = is_idle || wire.unread().len() < NEAR_BYTES;
            if is_near && !is_safe {
                let (point, taken) =
                    checkpoint.get_or_insert_with(|| (Checkpoint::take(attempt), Instant::now()));
                is_safe = point.is_safe(attempt);
                if !is_safe && taken.elapsed().as_secs() > attempt.host.config().repl_timeout as u64
                {
                    return Err(passing(
                        "a replica, or the append-only file, did not get the keys",
                    ));
                }
            }
            first_ready = first_ready.or((is_near && is_safe).then(Instant::now));
            report(wire, is_near && is_safe);
            Ok(())
        })?;
        self.caught_up_at = self.caught_up_at.max(first_ready.unwrap_or(self.caught_up_at));
        attempt.enter(Phase::Frozen)
    }

    fn secure_last_writes(&self) {
        let (checkpoint, started) = (Checkpoint::take(self.attempt), Instant::now());
        while !checkpoint.is_safe(self.attempt) && started.elapsed() < LAST_WRITES_PATIENCE {
            std::thread::sleep(POLL);
        }
    }

    /// The source takes writes again `pause` after it stopped them.
    fn claim(&self, wire: &mut Wire, pause: Duration) -> Outcome {
        wire.receive(usize::MAX);
        wire.check_open()?;
        let (attempt, caught_up_at) = (self.attempt.clone(), self.caught_up_at);
        self.attempt.hold(self.applier.flush_count, move |host, db| {
            let mut cluster = attempt.cluster();
            attempt.check_against(&cluster)?;
            if db.is_paused() || cluster.wants_pause() {
                return Err(passing("writes are paused here"));
            } else if caught_up_at.elapsed() > pause / 2 {
                return Err(passing("the source may be taking writes again"));
            }
            attempt.enter(Phase::Committed)?;
            cluster.claim(&attempt.migration.slots);
            host.wake_bus();
            Ok(())
        })?;
        // The bus saves the claim, and then puts it into effect.
        let mode = || self.attempt.host.server_state().mode();
        let is_hidden = |hidden: &_| self.attempt.migration.slots.overlaps(hidden);
        while mode().slot_map.as_ref().is_some_and(|map| map.hidden.as_ref().is_some_and(is_hidden))
            && self
                .attempt
                .cluster()
                .owns_all(self.attempt.nodes().1, &self.attempt.migration.slots)
        {
            std::thread::sleep(POLL);
        }
        Ok(())
    }

    fn end(self, wire: &mut Wire, outcome: Outcome) -> Outcome {
        let attempt = self.attempt;
        if let Err(failure) = &outcome {
            // It will make no claim, so the source need not wait for one.
            wire.signal(&["FAIL", &failure.cause]);
            wire.flush();
        }
        self.herald.announce_end(attempt, if outcome.is_ok() { "completed" } else { "failed" });
        if outcome.is_err() {
            let mut cluster = attempt.cluster();
            let slots = &attempt.migration.slots & &cluster.transit.incoming;
            cluster.mark_lost(&slots);
            attempt.host.wake_bus();
        }
        outcome
    }
}
