//! Saving, loading and the append-only file: their commands and threads.

pub mod loading;
pub mod plan;
pub mod relocation;
pub mod replay;
pub mod replayers;
pub mod rewrite;
pub mod saving;
pub mod shutdown;
mod succession;
pub mod threads;
