//! What CONFIG SET does to the files that a restart needs, when `dir` or `appendonly` changes.

use crate::engine::{Error, Host, Outcome};
use minium_base::config::{Config, set_failure};

/// Returns once a restart with the `new` settings would find everything. Every shard is held.
pub fn follow(host: &dyn Host, old: &Config, new: &Config) -> Outcome {
    let (server_state, has_moved) = (host.server_state(), new.dir != old.dir);
    if !has_moved && new.appendonly == old.appendonly && new.dbfilename == old.dbfilename {
        return Ok(());
    } else if server_state.persistence.is_loading() {
        return Err(Error::Fixed("LOADING Redis is loading the dataset in memory"));
    }
    let failure = |cause: String| set_failure(if has_moved { "dir" } else { "appendonly" }, &cause);
    let move_log = || server_state.persistence.aof.follow(new);
    match server_state.cluster.as_ref().filter(|_| has_moved) {
        Some(membership) => membership.move_file(new, move_log),
        None => move_log(),
    }
    .map_err(|cause| failure(cause).into())
}
