//! MIGRATE: the command, and the thread that carries it out while its connection waits.

mod command;
mod options;
mod thread;
mod transfer;

pub use command::COMMANDS;
pub use thread::run;
