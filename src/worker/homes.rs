//! Which core has each connection.
//!
//! Mail for a connection is put in its core's mailbox under this lock. A connection moves under it
//! too, and only while its old core has no mail waiting. So it gets each message once, and in order.

use minium_keyspace::waiters::ClientHandle;
use minium_net::Token;
use std::sync::{Mutex, MutexGuard};

#[derive(Default)]
#[repr(align(128))]
pub struct Homes(Mutex<HomeTable>);

#[derive(Default)]
pub struct HomeTable {
    by_token: Vec<u8>,
    moves: u64,
}

impl Homes {
    pub fn lock(&self) -> MutexGuard<'_, HomeTable> {
        self.0.lock().unwrap()
    }
}

impl HomeTable {
    /// Any core, if the connection has closed.
    #[inline]
    pub fn core_of(&self, owner: ClientHandle) -> usize {
        self.by_token.get(owner.token as usize).map_or(0, |&core| core.into())
    }

    pub fn set(&mut self, token: Token, core: usize) {
        self.by_token.resize(self.by_token.len().max(token as usize + 1), 0);
        self.by_token[token as usize] = core as u8;
    }

    /// How many connections have moved.
    pub fn moves(&self) -> u64 {
        self.moves
    }

    /// Returns `moves`, which counts this one.
    pub fn move_to(&mut self, token: Token, core: usize) -> u64 {
        self.set(token, core);
        self.moves += 1;
        self.moves
    }
}
