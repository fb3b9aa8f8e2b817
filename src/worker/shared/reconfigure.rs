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
        if let Err(error) = process::adjust_oom_score(Some(current), &config) {
            log::warning(format_args!("Could not apply oom-score-adj: {error}"));
            // A change of role must go ahead.
            if let Some(name) = config.source.just_set.iter().find(|it| it.starts_with("oom-")) {
                return Err(set_failure(
                    name,
                    "Failed to set current oom_score_adj. Check server logs.",
                ));
            }
        }
        let undo_score = |_: &String| _ = process::adjust_oom_score(Some(&config), current);
        if config.dir != current.dir {
            std::env::set_current_dir(&config.dir)
                .map_err(|error| set_failure("dir", &error.to_string()))
                .inspect_err(undo_score)?;
        }
        let followed = self.front_end.reconfigure(current, &config);
        followed
            .inspect_err(undo_score)
            .inspect_err(|_| _ = std::env::set_current_dir(&current.dir))?;
        if config.requirepass != current.requirepass {
            self.front_end.users.follow_requirepass(&config);
            self.spread_new_rules();
        }
        log::configure(config.loglevel, config.log_style());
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
