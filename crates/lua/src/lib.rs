//! Lua scripts and function libraries. It knows no command: whoever runs a script lends a
//! [`Dispatcher`].
//!
//! A script keeps nothing between runs, so each thread has its own interpreter for scripts. A
//! library may keep state in its locals, so libraries share one, which threads take in turn.

mod api;
mod arguments;
mod budget;
mod buffer;
pub mod cache;
mod context;
mod convert;
mod digest;
pub mod formats;
mod frozen;
pub mod functions;
mod header;
mod interface;
mod interpreter;
pub mod key_analysis;
mod library;
mod lua;
mod polling;
mod sandbox;

pub use budget::set_maxmemory;
pub use header::{Flags, flags_of_script};
pub use interface::{Dispatcher, Failure, Inputs, STACK_BYTES};

/// Gives back what a burst left in the heaps. A background thread calls it twice a second, or more.
pub fn release_memory(functions: &functions::Functions) {
    if budget::sweep() {
        functions.collect_garbage();
    }
}
