//! The source's side of a migration.

use super::attempt::{Attempt, Outcome, lasting, passing};
use super::wire::{Arrivals, Signal, TICK, Wire};
use crate::cluster::decisions::install;
use crate::engine::slot_migrations::{Phase, SharedConnection};
use crate::engine::table::flags::{COMMAND_FLAGS, KEY_FLAGS};
use crate::engine::table::{self, Property};
use minium_cluster::TICK_MS;
use minium_keyspace::slot_export::{Next, Progress, Reach, SlotExport, Write};
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

/// How much is queued ahead of the socket.
const WINDOW: usize = 256 << 10;
/// How often new writes are looked for once the keys are sent, and the claim once they have stopped.
const STREAM_POLL: Duration = Duration::from_millis(1);
const CLAIM_POLL: Duration = Duration::from_micros(200);
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(1);
/// How long the other primaries get to answer, in a cluster that is down.
const LAST_CALL: Duration = Duration::from_secs(1);

/// Redis's protocol: the target has sent SYNC.
pub fn serve(attempt: &Attempt, arrivals: Receiver<SharedConnection>, is_minium: bool) -> Outcome {
    let arrivals = Arrivals(arrivals, Arc::clone(&attempt.host));
    let main = &mut Wire::accept(attempt, &arrivals)?;
    main.reply("+RDBCHANNELSYNCSLOTS");
    main.flush();
    let second = &mut Wire::accept(attempt, &arrivals)?;
    second.reply("+SLOTSSNAPSHOT");
    for (_, library) in attempt.host.server_state().scripting.functions.libraries() {
        second.send_words(&[b"FUNCTION", b"LOAD", b"REPLACE"], &[&library.source]);
    }
    let mut source = Source::begin(attempt, !is_minium)?;
    source.send_keys(second)?;
    while second.unsent() > 0 {
        second
            .wait(TICK)
            .or_else(|failure| if second.unsent() > 0 { Err(failure) } else { Ok(()) })?;
    }
    main.forgive_silence();
    source.stream(main, |source, main, signal| {
        second.flush();
        let Some([name, state, offset]) = signal.as_deref() else { return false };
        let is_applying = ["streaming-buffer", "wait-stream-eof"].contains(&state.as_str());
        let sent = main.bytes_sent + source.export.queued() as u64;
        let most_lag = attempt.host.config().cluster_slot_migration_handoff_max_lag_bytes as u64;
        name == "ack"
            && is_applying
            && offset.parse().is_ok_and(|offset| sent.saturating_sub(offset) <= most_lag)
    })?;
    let timeout = attempt.host.config().cluster_slot_migration_write_pause_timeout as u64;
    let deadline = source.freeze(main, Duration::from_millis(timeout))?;
    source.hand_over(main, "STREAM-EOF", deadline)
}

/// Valkey's protocol.
pub fn push(attempt: &Attempt) -> Outcome {
    let ((me, target), config) = (attempt.nodes(), attempt.host.config());
    attempt.enter(Phase::Connecting)?;
    let wire = &mut Wire::dial(attempt, &attempt.address_of(target)?)?;
    if !config.masterauth.is_empty() {
        let user = Some(config.masteruser.as_bytes()).filter(|user| !user.is_empty());
        wire.send_words(&[b"AUTH"], &Vec::from_iter(user.into_iter().chain([&*config.masterauth])));
        wire.expect("AUTH", "+OK")?;
    }
    let opening =
        ["ESTABLISH", "SOURCE", &me.to_string(), "NAME", &attempt.migration.id, "SLOTSRANGE"]
            .map(String::from);
    let ranges = attempt.migration.slots.ranges().into_iter();
    let bounds = ranges.flat_map(|range| [range.start().to_string(), range.end().to_string()]);
    wire.signal(&Vec::from_iter(opening.into_iter().chain(bounds)));
    wire.expect("ESTABLISH", "+OK")?;
    wire.signal(&["ACK"]);

    let mut source = Source::begin(attempt, false)?;
    source.send_keys(wire)?;
    let (mut is_asked, mut last_ack) = (false, Instant::now());
    source.stream(wire, |source, wire, signal| {
        if last_ack.elapsed() > KEEP_ALIVE_INTERVAL {
            last_ack = Instant::now();
            wire.signal(&["ACK"]);
        }
        is_asked |= signal.is_some_and(|words| words[0] == "request-pause");
        let most_unsent = attempt.host.config().slot_migration_max_failover_repl_bytes;
        // What came in the last moment is sent before the next look, and so does not count.
        let unsent =
            if source.is_drained { wire.unsent() } else { source.export.queued() + WINDOW };
        is_asked && usize::try_from(most_unsent).ok().is_none_or(|most| unsent <= most)
    })?;
    let timeout = 2 * attempt.host.config().cluster_manual_failover_timeout as u64;
    let deadline = source.freeze(wire, Duration::from_millis(timeout))?;
    wire.signal(&["PAUSED"]);
    loop {
        match signal_from(wire)? {
            Some(words) if words[0] == "request-failover" => break,
            Some(_) => {}
            None => wait_until(wire, deadline)?,
        }
    }
    source.hand_over(wire, "FAILOVER-GRANTED", Instant::now() + Duration::from_millis(timeout))
}

fn describe(words: &[&[u8]]) -> Option<Write> {
    let command = table::find_original(words[0])?;
    let command = match command.subcommands {
        [] => command,
        _ => command.subcommand(words.get(1)?)?,
    };
    let (is, mut keys) = (|flags: u64| command.flags & flags != 0, smallvec::SmallVec::new());
    // PFCOUNT reads its key, and yet may change the count that is cached in it.
    let is_read = |at| {
        command.key_flags(words, at) & const { KEY_FLAGS.parse("RO") } != 0
            && is(const { COMMAND_FLAGS.parse("write") })
    };
    command.for_each_key(words, |at| keys.push((at, !is_read(at))));
    let reach = if command.has(Property::CrossesDatabases) {
        Reach::AnyDatabase
    } else if command.reads_any_key.is_some_and(|refusal| refusal(words).is_some()) {
        Reach::AnyKey
    } else {
        Reach::OwnKeys
    };
    let is_module = is(const { COMMAND_FLAGS.parse("@bloom @cuckoo @cms @topk @tdigest @json") });
    Some(Write { keys, reach, is_module })
}

fn signal_from(wire: &mut Wire) -> Outcome<Option<Signal>> {
    match wire.next_signal()? {
        Some(words) if words[0] == "fail" => {
            Err(lasting(format!("the target has given up: {:.300}", words[1..].join(" "))))
        }
        signal => Ok(signal),
    }
}

fn wait_until(wire: &mut Wire, deadline: Instant) -> Outcome {
    match Instant::now() < deadline {
        true => wire.wait(TICK),
        false => Err(passing("writes were paused for too long")),
    }
}

struct Source<'a> {
    attempt: &'a Attempt,
    export: Arc<SlotExport>,
    flush_count: u64,
    /// The last `feed` left nothing behind.
    is_drained: bool,
}

impl Drop for Source<'_> {
    fn drop(&mut self) {
        self.attempt.cluster().thaw(&self.attempt.migration.slots);
        let export = Arc::clone(&self.export);
        self.attempt.host.hold_every_shard(move |host, db| {
            export.abandon(db);
            db.set_exporting(export, false);
            install(host, db);
        });
        self.export.clear();
    }
}

impl<'a> Source<'a> {
    fn begin(attempt: &'a Attempt, is_for_redis: bool) -> Outcome<Self> {
        attempt.enter(Phase::Snapshot)?;
        let (slots, config) = (attempt.migration.slots.clone(), attempt.host.config());
        let export = Arc::new(SlotExport::new(slots, describe, is_for_redis, config));
        let own = Arc::clone(&export);
        let flush_count = attempt.host.hold_every_shard(move |_, db| {
            db.set_exporting(own, true);
            db.flush_count()
        });
        Ok(Self { attempt, export, flush_count, is_drained: true })
    }

    /// Sends the stream for as long as the socket takes it.
    fn feed(&mut self, wire: &mut Wire) -> Outcome {
        self.is_drained = false;
        while !self.is_drained && wire.unsent() < WINDOW {
            match self.export.take().map_err(lasting)? {
                Next::Commands(commands) => wire.send(&commands),
                Next::Slices(slices) => wire.send(&slices.concat()),
                Next::Unwritten => {
                    let export = Arc::clone(&self.export);
                    self.attempt.hold(self.flush_count, move |_, db| {
                        export.write_large(db);
                        Ok(())
                    })?;
                }
                Next::Nothing => self.is_drained = true,
            }
            // Each write that comes meanwhile would otherwise get a system call of its own.
            self.is_drained |= self.export.queued() == 0;
        }
        wire.flush();
        self.attempt.migration.progress().unsent_bytes = wire.unsent() + self.export.queued();
        Ok(())
    }

    fn send_keys(&mut self, wire: &mut Wire) -> Outcome {
        let mut progress = Progress::More;
        loop {
            self.feed(wire)?;
            while signal_from(wire)?.is_some() {}
            if wire.unsent() >= WINDOW {
                wire.wait(TICK)?;
                continue;
            }
            wire.forgive_silence();
            wire.check_open().and_then(|()| self.attempt.check())?;
            if self.is_drained && progress == Progress::Done {
                wire.signal(&["SNAPSHOT-EOF"]);
                return self.attempt.enter(Phase::Stream);
            } else if self.is_drained {
                if progress == Progress::HeldUp {
                    wire.wait(STREAM_POLL)?;
                }
                let export = Arc::clone(&self.export);
                progress =
                    self.attempt.hold(self.flush_count, move |_, db| Ok(export.advance(db)))?;
            }
        }
    }

    /// Forwards writes until the target `is_ready` for the last of them.
    fn stream(
        &mut self,
        wire: &mut Wire,
        mut is_ready: impl FnMut(&Self, &mut Wire, Option<Signal>) -> bool,
    ) -> Outcome {
        loop {
            self.feed(wire)?;
            let signal = signal_from(wire)?;
            let has_heard = signal.is_some();
            if is_ready(self, wire, signal) {
                return Ok(());
            } else if !has_heard {
                let has_more = !self.is_drained && wire.unsent() < WINDOW;
                wire.wait(if has_more { Duration::ZERO } else { STREAM_POLL })?;
            }
        }
    }

    /// Stops writes to the slots and queues the last of them. Returns when they must go on.
    fn freeze(&mut self, wire: &mut Wire, timeout: Duration) -> Outcome<Instant> {
        let (attempt, export) = (self.attempt, Arc::clone(&self.export));
        let deadline = Instant::now() + timeout.min(Duration::from_secs(u32::MAX.into()));
        attempt.enter(Phase::Frozen)?;
        attempt.migration.progress().frozen_at = Some(attempt.host.now());
        let target = attempt.nodes().1;
        attempt.cluster().freeze(&attempt.migration.slots, target).map_err(passing)?;
        attempt.host.hold_every_shard(install);
        attempt.host.worker_barrier();
        attempt.hold(self.flush_count, move |_, db| {
            db.set_exporting(export, false);
            Ok(())
        })?;
        loop {
            self.feed(wire)?;
            if self.is_drained && wire.unsent() == 0 {
                return Ok(deadline);
            } else if wire.unsent() > 0 {
                while signal_from(wire)?.is_some() {}
                wait_until(wire, deadline)?;
            }
        }
    }

    /// Lets the target claim the slots with `signal`, and waits until it has, or surely never will.
    fn hand_over(&mut self, wire: &mut Wire, signal: &str, deadline: Instant) -> Outcome {
        let attempt = self.attempt;
        wire.check_open().and_then(|()| attempt.check())?;
        attempt.enter(Phase::Committed)?;
        wire.signal(&[signal]);
        while Instant::now() < deadline {
            wire.flush();
            if let Some(outcome) = self.verdict() {
                return outcome;
            }
            // The connection's end says nothing, and neither does anything else but this.
            while let Ok(Some(words)) = wire.next_signal() {
                if words[0] == "fail" {
                    let cause = words[1..].join(" ");
                    return Err(passing(format!("the target has given up: {cause:.300}")));
                }
            }
            std::thread::sleep(CLAIM_POLL);
        }
        self.keep_slots()
    }

    /// `None` while the slots are still this node's.
    fn verdict(&self) -> Option<Outcome> {
        let ((me, target), slots) = (self.attempt.nodes(), &self.attempt.migration.slots);
        let cluster = self.attempt.cluster();
        if cluster.owns_all(target, slots) {
            Some(Ok(()))
        } else if cluster.node(me).is_none_or(|me| !me.slots.overlaps(slots)) {
            Some(Err(passing("the slots have gone to another node")))
        } else {
            None
        }
    }

    /// The target may have made its claim where this node has not heard it. Writes go on only when most
    /// primaries know of none, or when the cluster is down and so refuses them.
    fn keep_slots(&self) -> Outcome {
        let (attempt, started) = (self.attempt, Instant::now());
        let (since, mut had_majority) = (attempt.host.now(), false);
        loop {
            let verdict = self.verdict();
            let mut cluster = attempt.cluster();
            if let Some(outcome) = verdict {
                return outcome;
            } else if had_majority && cluster.owns_all(attempt.nodes().0, &attempt.migration.slots)
            {
                cluster.outbid();
                break;
            } else if had_majority || !cluster.is_up() && started.elapsed() > LAST_CALL {
                break;
            }
            // Redis sends the claim just after its answer, so one more round goes by.
            had_majority = cluster.has_majority_answered(since);
            cluster.ping_voters();
            drop(cluster);
            attempt.host.wake_bus();
            std::thread::sleep(Duration::from_millis(TICK_MS as u64));
        }
        // The new epoch must outlast a crash, as the writes that follow it will.
        attempt.membership().save().map_err(lasting)?;
        attempt.host.wake_bus();
        self.verdict().unwrap_or_else(|| Err(passing("the target did not claim the slots in time")))
    }
}
