//! Leases, as commands see them. A client's write to the key ends one, and so does a DEL that finds nothing.

use super::Db;
use crate::Key;
use crate::leases::Lease;
use minium_base::UnixMs;

impl Db<'_> {
    /// The lease that holds on the key, if there is one.
    pub fn lease(&self, key: Key<'_>) -> Option<Lease> {
        self.shards[self.position_of(key)?].watches.leases().get(self.index, key, self.now)
    }

    /// `None` if the key's shard has too many.
    pub fn grant_lease(&mut self, key: Key<'_>, deadline: UnixMs) -> Option<Lease> {
        let position = self.position_of(key)?;
        let shard = &mut self.shards[position];
        shard.next_sweep = shard.next_sweep.min(deadline);
        self.effects.is_observed = true;
        shard.watches.edit_leases(|leases| {
            // Sweeps may be off.
            leases.purge(self.now);
            leases.grant(self.index, key, deadline)
        })
    }

    /// Ends any lease on the key, and has those who wait for it try again.
    #[cold]
    pub fn end_lease(&mut self, key: Key<'_>) {
        let Some(position) = self.position_of(key) else { return };
        let shard = &mut self.shards[position];
        if !shard.watches.leases().is_empty() {
            shard.watches.edit_leases(|leases| leases.end(self.index, key));
            shard.wake(self.index, key, self.effects);
        }
    }
}
