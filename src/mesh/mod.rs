//! Runs every core's batches on every shard in one order. It knows no command and no socket.
//!
//! A core fills a `Batch` and submits it through its `Port`, naming the shards that it stops at.
//! The batch draws a ticket, and each shard runs the batches that stop there in ticket order.
//! A stop may also reserve its shard; once all have arrived, the batch's own core runs a section
//! that holds the reserved shards together. `docs/architecture.md` gives the argument for why the
//! order holds, and `tests/loom` checks these files under every interleaving.

mod baton;
mod bell;
mod port;
mod station;
mod sync;

pub use port::{Mesh, Port, Stop};
pub use station::{Batch, MOST_IN_FLIGHT, Ticket};
