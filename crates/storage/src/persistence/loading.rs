//! Loads a snapshot, and records how that went.

use super::Persistence;
use crate::disk::snapshot_path;
use crate::load::{Loaded, Loader};
use minium_base::UnixMs;
use minium_base::config::Config;
use minium_keyspace::Shard;
use std::fs::File;
use std::io::Read;

impl Persistence {
    /// Adds the snapshot's keys to `shards`, which are all that there are. With `merges`, they
    /// replace keys of the same name. An error names the file, the offset and the cause.
    pub fn load(
        &self,
        shards: &mut [Box<Shard>],
        config: &Config,
        now: UnixMs,
        merges: bool,
        keeps_expired: bool,
    ) -> Result<Loaded, String> {
        let path = snapshot_path(config);
        let failure = |cause| format!("Could not load {}{cause}", path.display());
        let file = File::open(&path).map_err(|error| failure(format!(": {error}")))?;
        self.state().load_size = file.metadata().map_or(0, |about| about.len());
        let bytes_read = &self.loaded_bytes;
        let loader = Loader { config, now, keeps_expired, merges, bytes_read };
        self.run(&loader, file, shards).map_err(failure)
    }

    /// Like `load`, for the opening of an append-only file. An error follows the file's name.
    pub fn load_base(
        &self,
        source: impl Read,
        shards: &mut [Box<Shard>],
        config: &Config,
        now: UnixMs,
    ) -> Result<Loaded, String> {
        let bytes_read = &self.loaded_bytes;
        self.run(
            &Loader { config, now, keeps_expired: true, merges: false, bytes_read },
            source,
            shards,
        )
    }

    fn run(
        &self,
        loader: &Loader<'_>,
        source: impl Read,
        shards: &mut [Box<Shard>],
    ) -> Result<Loaded, String> {
        let loaded = loader.load(source, shards).map_err(|cause| format!(", {cause}"))?;
        let mut state = self.state();
        (state.keys_loaded, state.keys_expired_on_load) = (loaded.keys, loaded.expired_keys);
        Ok(loaded)
    }
}
