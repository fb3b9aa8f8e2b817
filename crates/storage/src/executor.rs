//! The glommio executors of the threads that write files. Each runs one task at a time.

use crate::panics::{Fallback, with_fallback};
use glommio_ng::{GlommioError, LocalExecutor, LocalExecutorBuilder};
use std::time::Duration;

// An executor that is due to preempt just before it runs its only task goes to sleep without running
// it, for ever. Preemption falls due after a time, or after as many completions as its rings are deep.
// With one task there is nothing to preempt for, so both are put out of reach.
const PREEMPT_AFTER: Duration = Duration::from_secs(365 * 24 * 3600);
const RING_DEPTH: usize = 64;

pub fn start(fallback: &Fallback) -> Result<LocalExecutor, GlommioError<()>> {
    let builder = LocalExecutorBuilder::default().io_memory(0).ring_depth(RING_DEPTH);
    with_fallback(fallback, || builder.preempt_timer(PREEMPT_AFTER).make())
}
