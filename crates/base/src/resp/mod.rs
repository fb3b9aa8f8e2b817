//! The wire protocol: requests in, replies out. It knows no socket and no command.

mod inbox;
mod parse;
mod reply;
mod requests;

pub use inbox::Inbox;
pub use parse::{LONGEST_UNAUTHENTICATED, ProtocolError, check_unauthenticated};
pub use reply::{Loan, Mark, Reply};
pub use requests::Requests;
