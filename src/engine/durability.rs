//! The refusal of writes while the disk is failing, and of most commands while it is read. Also the
//! end of the waits for writes to be safe.

use super::restrictions::Restrictions;
use super::{Error, Host, Outcome, blocking};
use minium_base::config::Config;

/// Fails if writes are stopped.
pub fn check_disk(host: &dyn Host, config: &Config) -> Outcome {
    let persistence = &host.server_state().persistence;
    if persistence.stops_writes(config) {
        return Err(Error::Fixed(
            "MISCONF Redis is configured to save RDB snapshots, but the last one failed, for a \
             reason that is in the log. Writes resume when a save succeeds, or with \
             stop-writes-on-bgsave-error set to no.",
        ));
    }
    let cause = persistence.aof.log.has_failed().then(|| persistence.aof.log.error()).flatten();
    cause.map_or(Ok(()), |cause| {
        Err(format!("MISCONF Errors writing to the AOF file: {cause}").into())
    })
}

/// A save, or a write to the append-only file, has failed.
pub fn restrict_writes(host: &dyn Host) {
    host.server_state().restrictions.set(Restrictions::DISK_FAILED, true);
}

pub fn set_loading(host: &dyn Host, is_loading: bool) {
    host.server_state().persistence.set_loading(is_loading);
    host.server_state().restrictions.set(Restrictions::LOADING, is_loading);
}

/// Answers each WAIT and WAITAOF that has all that it asked for.
pub fn serve_ack_waits(host: &dyn Host) {
    let server_state = host.server_state();
    let satisfied =
        server_state.replication.state().satisfied_waiters(&server_state.persistence.aof);
    for waiter in satisfied {
        if let Some(claim) = waiter.claim() {
            claim.serve(blocking::give_up(&waiter, None, host), &server_state.keyspace.blocked);
            host.tell_served(waiter.owner);
        }
    }
}
