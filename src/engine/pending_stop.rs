//! A SHUTDOWN that has been accepted and not yet carried out.

use minium_base::UnixMs;

/// It waits, with writes paused, for the stream to settle and for replicas to catch up.
pub struct PendingStop {
    pub saves: bool,
    /// Stop even if the save fails.
    pub is_forced: bool,
    /// Ask a replica to take its slots.
    pub hands_over: bool,
    pub deadline: UnixMs,
}
