//! Short-lived threads that share the shards between them, for a load or a foreground save.

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use std::sync::LazyLock;
use std::thread::{Builder, Scope, ScopedJoinHandle};

static PROCESSORS: LazyLock<(Option<CpuSet>, usize)> = LazyLock::new(|| {
    (sched_getaffinity(None).ok(), std::thread::available_parallelism().map_or(1, usize::from))
});

/// Notes which processors the process may use. Call it from a thread that is not pinned.
pub fn survey() {
    LazyLock::force(&PROCESSORS);
}

/// How many shards each worker takes.
pub fn share_of(shards: usize) -> usize {
    shards.div_ceil(PROCESSORS.1)
}

pub fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    work: impl FnOnce() -> T + Send + 'scope,
) -> std::io::Result<ScopedJoinHandle<'scope, T>> {
    spawn_as(Builder::new(), scope, work)
}

pub fn spawn_as<'scope, T: Send + 'scope>(
    thread: Builder,
    scope: &'scope Scope<'scope, '_>,
    work: impl FnOnce() -> T + Send + 'scope,
) -> std::io::Result<ScopedJoinHandle<'scope, T>> {
    thread.name("storage-worker".into()).spawn_scoped(scope, || {
        // A thread that a core starts is pinned with it. If it stays so, it is only slower.
        _ = PROCESSORS.0.as_ref().map(|all| sched_setaffinity(None, all));
        work()
    })
}
