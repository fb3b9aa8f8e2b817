//! Users, what each may do, and the record of what was refused.
//!
//! A [`User`] never changes. A change of rules makes a new one and marks the old as outdated, so a
//! connection checks its commands against its own copy, without a lock. Commands are known here only
//! by their numbers in a [`Catalogue`].

mod catalogue;
mod command_rules;
mod databases;
mod declarations;
mod grammar;
mod login;
mod password;
mod patterns;
mod refusals;
mod selector;
mod user;
mod users;

pub use catalogue::{Catalogue, Entry};
pub use declarations::Declarations;
pub use grammar::{BadRule, Cause, Grammar};
pub use login::{INTERNAL_USER, Login};
pub use password::random_hex;
pub use patterns::Access;
pub use refusals::{Context, Reason, Refusal, Refusals};
pub use selector::Selector;
pub use user::{DEFAULT_USER, User};
pub use users::Users;
