//! The source deletes its keys once the target has claimed them. By then they must be on the target's
//! replicas and in its append-only file, or a failure of the target would lose whole slots.

use super::attempt::Attempt;
use super::wire::TICK;
use crate::engine::Host;
use minium_base::Targets;
use std::sync::mpsc;

/// A point in the target's writes.
pub struct Checkpoint {
    stream: u64,
    /// If there is an append-only file.
    log: Option<u64>,
}

impl Checkpoint {
    /// Asks for everything so far to be synced and acknowledged.
    pub fn take(attempt: &Attempt) -> Self {
        let (sender, taken) = mpsc::channel();
        attempt.host.hold_in_turn(move |_, db| {
            let is_logged = db.effects.journal.on.has(Targets::FILE);
            db.effects.journal.wants_sync |= is_logged;
            Some(move |host: &dyn Host| {
                let log = is_logged.then(|| host.server_state().persistence.aof.log.appended());
                let mut state = host.server_state().replication.state();
                _ = sender.send(Self { stream: state.backlog.end(), log });
                state.ask_for_acks();
            })
        });
        taken.recv().expect("the turn has come")
    }

    pub fn is_safe(&self, attempt: &Attempt) -> bool {
        let cluster = attempt.cluster();
        // One that has no data yet cannot take over.
        let heirs = cluster.replicas_of(cluster.myself().id);
        let heirs = heirs.filter(|node| !node.has_failed() && node.offset > 0).count();
        drop(cluster);
        let server_state = attempt.host.server_state();
        let is_synced = |position| server_state.persistence.aof.log.synced() >= position;
        let is_on_disk = self.log.is_none_or(is_synced) || !attempt.host.config().appendonly;
        let state = server_state.replication.state();
        let online = state.replicas.iter().filter(|replica| replica.is_online()).count();
        is_on_disk && state.count_acks(self.stream, false) >= online.max(heirs)
    }
}

/// Tells replicas how an import stands, in Redis's words, so that they hide its keys and, if one takes
/// over, removes them.
#[derive(Default)]
pub struct Herald {
    told: Vec<u64>,
}

impl Herald {
    /// Tells those that have come since the last call.
    pub fn announce_start(&mut self, attempt: &Attempt) {
        let state = attempt.host.server_state().replication.state();
        let online = state.replicas.iter().filter(|replica| replica.is_online());
        let online = Vec::from_iter(online.map(|replica| replica.owner.id));
        drop(state);
        if online.iter().any(|id| !self.told.contains(id)) && announce(attempt, "connecting") {
            self.told = online;
        }
    }

    /// Waits out a pause.
    pub fn announce_end(&self, attempt: &Attempt, state: &'static str) {
        while !self.told.is_empty() && !announce(attempt, state) {
            std::thread::sleep(TICK);
        }
    }
}

/// It has a batch to itself, since a replica that lacks the command would drop a transaction that had it.
/// Returns false while writes are paused.
fn announce(attempt: &Attempt, state: &'static str) -> bool {
    let (migration, (source, target)) = (&attempt.migration, attempt.nodes());
    let text = format!(
        "{}:{source}:{target}:import:{state}:{}",
        migration.id,
        migration.slots.to_text(" ")
    );
    attempt.host.hold_every_shard(move |host, db| {
        if !db.is_paused() && !host.server_state().mode().is_replica() {
            db.record_for_replicas(&[
                b"CLUSTER",
                b"SYNCSLOTS",
                b"CONF",
                b"ASM-TASK",
                text.as_bytes(),
            ]);
        }
        !db.is_paused()
    })
}
