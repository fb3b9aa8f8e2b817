//! What a command knows of its connection, and how it reaches the server above.

use crate::config::Config;
use std::sync::Arc;

/// A connection's own state.
#[derive(Default)]
pub struct Session {
    pub id: u64,
    pub db: usize,
    pub resp3: bool,
}

/// The server, as commands see it.
pub trait Host {
    fn config(&self) -> &Arc<Config>;
}

pub struct Client<'a> {
    pub session: &'a mut Session,
    pub host: &'a dyn Host,
}
