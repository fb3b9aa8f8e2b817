//! Puts new settings into effect.

use super::Shared;
use crate::engine::{Host, role};
use minium_base::config::{Config, set_failure};
use minium_base::memory::budget;
use minium_base::{log, process};
use std::sync::Arc;

impl Shared {
    /// Changes nothing if it fails.
    pub(super) fn replace_config(&self, mut config: Config) -> Result<(), String> {
        let current = &mut *self.config.lock().unwrap();
        let most_clients = process::make_room_for_clients(&config);
        if config.maxclients != current.maxclients && most_clients < config.maxclients {
            let cause = "The operating system is not able to handle the specified number of clients, try with";
            return Err(set_failure("maxclients", &format!("{cause} {most_clients}")));
        }
        if config.dir != current.dir {
            std::env::set_current_dir(&config.dir)
                .map_err(|error| set_failure("dir", &error.to_string()))?;
        }
        let followed = self.front_end.reconfigure(current, &config);
        followed.inspect_err(|_| _ = std::env::set_current_dir(&current.dir))?;
        if config.requirepass != current.requirepass {
            self.front_end.users.follow_requirepass(&config);
            self.spread_new_rules();
        }
        log::set_level(config.loglevel);
        self.title.follow(&config);
        budget::configure(config.maxmemory);
        self.server_state.keyspace.reclaimer.configure(&config);
        minium_lua::set_maxmemory(config.maxmemory);
        self.server_state.configure_stats(&config);
        config.source.just_set.clear();
        *current = Arc::new(config);
        self.server_state.replication.configure(Arc::clone(current));
        role::restrict(&self.server_state, self.now());
        self.refresh_workers();
        Ok(())
    }
}
