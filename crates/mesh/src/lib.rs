//! Runs every core's batches on every shard in one order. It knows no command and no socket.
//!
//! A core fills a `Batch` and submits it through its `Port`, naming the shards that it stops at.
//! The batch draws a ticket, and each shard runs the batches that stop there in ticket order.
//! A stop may also reserve its shard; once all have arrived, the batch's own core runs a section
//! that holds the reserved shards together. `docs/architecture.md` gives the argument for why the
//! order holds, and `tests` checks it under every interleaving.

mod input;
mod port;
mod shard_lock;
#[cfg(not(test))]
mod sync;
#[cfg(test)]
mod tests;
mod wake_state;

#[cfg(test)]
use tests::sync;

pub use input::{Batch, MAX_IN_FLIGHT, Ticket};
pub use port::{Mesh, Port, Stop};
