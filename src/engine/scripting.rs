//! What the server knows of scripts and functions.

use super::slow_scripts::SlowScripts;
use minium_lua::cache::Cache;
use minium_lua::functions::Functions;

#[derive(Default)]
pub struct Scripting {
    pub cache: Cache,
    pub functions: Functions,
    pub slow: SlowScripts,
}
