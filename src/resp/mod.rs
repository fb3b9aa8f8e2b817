//! The wire protocol: requests in, replies out. It knows no socket and no command.

mod reply;

pub use reply::{Mark, Reply};
