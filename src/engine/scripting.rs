//! What the server knows of scripts and functions.

use super::slow_scripts::SlowScripts;
use minium_lua::cache::Cache;
use minium_lua::functions::Functions;
use std::sync::atomic::AtomicU64;

#[derive(Default)]
pub struct Scripting {
    pub cache: Cache,
    pub functions: Functions,
    pub slow: SlowScripts,
    /// How many batches that may change the functions have been submitted, and how many have run.
    /// A call that was routed by its function is safe if the first is still what the second was then.
    pub changes_begun: AtomicU64,
    pub changes_done: AtomicU64,
}
