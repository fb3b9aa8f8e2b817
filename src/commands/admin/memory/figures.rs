//! One measurement of the server's memory, which INFO, MEMORY STATS and MEMORY DOCTOR share.

use crate::engine::server_state::ServerState;
use minium_base::memory::{self, Account, Usage};
use minium_keyspace::{Db, Table};

pub struct Figures {
    pub accounts: Usage,
    pub used: usize,
    pub peak: usize,
    pub at_start: usize,
    pub resident: usize,
    /// The part of `resident` that is not the program's own code.
    pub resident_data: usize,
    /// Resident memory that has been freed, or that nothing has yet used.
    pub waste: usize,
    /// The part of `waste` that is holes in slab pages.
    pub slack: usize,
    pub clients: usize,
    pub keys: usize,
    /// The size of the index of each database that has keys.
    pub indexes: Vec<(usize, usize)>,
}

impl Figures {
    pub fn measure(db: &Db<'_>, server_state: &ServerState) -> Self {
        let accounts = Usage::measure();
        let used = accounts.used();
        let (resident, resident_data) = memory::resident_and_data();
        let tables = |index: usize| db.shards().iter().map(move |shard| &shard.tables[index]);
        let all_tables = db.shards().iter().flat_map(|shard| &shard.tables);
        let index_bytes = |table: &Table| table.records().heap_bytes();
        Self {
            accounts,
            used,
            peak: memory::peak(),
            at_start: memory::at_start().used().min(used),
            resident,
            resident_data,
            waste: memory::waste_at(resident_data),
            slack: all_tables.clone().map(Table::slack).sum(),
            clients: server_state.client_totals.bytes(),
            keys: all_tables.map(Table::len).sum(),
            indexes: (0..db.config().databases)
                .filter(|&index| !tables(index).all(Table::is_empty))
                .map(|index| (index, tables(index).map(index_bytes).sum()))
                .collect(),
        }
    }

    pub fn index_bytes(&self) -> usize {
        self.indexes.iter().map(|(_, bytes)| bytes).sum()
    }

    pub fn overhead(&self) -> usize {
        let data = self.accounts[Account::Data].saturating_sub(memory::at_start()[Account::Data]);
        self.used - data.saturating_sub(self.index_bytes())
    }

    pub fn dataset(&self) -> usize {
        self.used - self.overhead()
    }

    /// Of what has been added since start-up.
    pub fn dataset_percent(&self) -> f64 {
        100.0 * ratio(self.dataset(), self.used - self.at_start)
    }

    pub fn peak_percent(&self) -> f64 {
        100.0 * ratio(self.used, self.peak)
    }

    /// What is allocated, with the holes that compaction could close.
    pub fn active(&self) -> usize {
        self.accounts.total() + self.waste.max(self.slack)
    }

    /// Each step from `used` to `resident`, as a ratio and in bytes, and last the whole way.
    pub fn steps(&self) -> [(f64, i64); 4] {
        let (active, data) = (self.active(), self.resident_data);
        [
            (active, self.accounts.total()),
            (data, active),
            (self.resident, data),
            (self.resident, self.used),
        ]
        .map(|(outer, inner)| (ratio(outer, inner), outer as i64 - inner as i64))
    }
}

fn ratio(part: usize, whole: usize) -> f64 {
    part as f64 / whole.max(1) as f64
}
