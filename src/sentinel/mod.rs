//! The server as a sentinel. It serves clients as ever, with a shorter command table and no data,
//! while one more thread drives the state machine of `minium_sentinel`.

mod commands;
mod driver;
mod file;
mod resolver;
mod scripts;

pub use commands::{COMMANDS, info_text};
pub use driver::start;
pub use file::prepare;
