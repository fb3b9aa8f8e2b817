//! From a finished batch to the journal.

use super::Worker;
use super::sequencer::Writes;
use crate::batch::Batch;
use crate::engine::table;
use minium_keyspace::journal::Targets;

impl Worker<'_> {
    /// Takes what the batch's parts have recorded.
    pub(super) fn take_writes(&self, batch: &mut Batch) -> Option<Writes> {
        let persistence = &self.shared.server_state.persistence;
        let syncs_always = persistence.sync_policy(&self.config) == "always";
        let stamp = self.config.aof_timestamp_enabled.then(|| self.time.unix());
        let (mut taken, id) = (None, (self.port.core(), batch.number));
        batch.for_each_part(|part| {
            let journal = &mut part.effects.journal;
            if !journal.is_blank() {
                let writes = taken.get_or_insert(Writes { stamp, batch: id, ..Writes::default() });
                let entry = match journal.rotates_aof {
                    true => writes.after_rotation.insert(Default::default()),
                    false => &mut writes.entry,
                };
                entry.add(journal, Targets::FILE, table::aliases());
                writes.for_replicas.add(journal, Targets::REPLICAS, table::aliases());
                writes.at_turn = writes.at_turn.take().or(journal.at_turn.take());
                writes.must_write |= journal.has_clients_writes && journal.on.has(Targets::FILE);
                writes.must_sync |=
                    journal.wants_sync || syncs_always && journal.has_clients_writes;
                journal.clear();
            }
        });
        taken
    }

    /// The batch's writes were made, and could not be logged. No reply would be true, so its
    /// connections are closed, as they would be by a crash.
    pub(super) fn disown(&mut self, number: u64) {
        let batch = self.in_flight.iter().find(|batch| batch.number == number);
        let runs = &batch.expect("a held batch is in flight").common.runs;
        for owner in Vec::from_iter(runs.iter().map(|run| run.owner)) {
            if self.connections.has(owner) {
                self.drop_connection(owner.token);
            }
        }
        self.let_out(number);
    }
}
