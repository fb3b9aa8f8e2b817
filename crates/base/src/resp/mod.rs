//! The wire protocol: requests in, replies out. It knows no socket and no command.

mod inbox;
mod late_reply;
mod parse;
mod reply;
mod requests;

pub use inbox::Inbox;
pub use late_reply::{Cost, LateReply, LateWriter, Progress};
pub use parse::{LONGEST_UNAUTHENTICATED, ProtocolError, check_unauthenticated};
pub use reply::{Lent, Loan, Mark, Reply};
pub use requests::Requests;
