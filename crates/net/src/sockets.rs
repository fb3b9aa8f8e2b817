//! The table of open sockets and their output, which both drivers keep.

use super::outbox::Spares;
use super::{Outbox, Token};
use minium_base::bulk::Bulk;
use slab::Slab;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

/// `State` is whatever else the driver must remember.
pub struct Socket<State> {
    pub fd: OwnedFd,
    pub outbox: Outbox,
    pub is_paused: bool,
    pub is_corked: bool,
    pub is_direct: bool,
    /// The peer has sent all that it will.
    pub has_ended: bool,
    pub state: State,
    is_dirty: bool,
}

impl<State> Socket<State> {
    pub fn wants_input(&self) -> bool {
        !self.is_paused && !self.has_ended
    }

    #[inline]
    pub fn has_output(&self) -> bool {
        self.outbox.len() > 0 && !self.is_corked
    }
}

#[derive(Default)]
pub struct Sockets<State> {
    pub open: Slab<Socket<State>>,
    pub spares: Spares,
    /// Sockets that the next flush must look at, in the order that they became so.
    dirty: std::collections::VecDeque<Token>,
}

impl<State: Default> Sockets<State> {
    pub fn insert(&mut self, fd: OwnedFd) -> Token {
        let (outbox, state) = Default::default();
        self.open.insert(Socket {
            fd,
            outbox,
            is_paused: false,
            is_corked: false,
            is_direct: false,
            has_ended: false,
            state,
            is_dirty: false,
        }) as Token
    }

    pub fn release_spares(&mut self) {
        self.spares = Spares::default();
        if self.open.len() < self.open.capacity() / 4 {
            self.open.shrink_to_fit();
            self.dirty.shrink_to_fit();
        }
    }

    #[inline]
    pub fn mark_dirty(&mut self, token: Token) -> &mut Socket<State> {
        let socket = &mut self.open[token as usize];
        if !std::mem::replace(&mut socket.is_dirty, true) {
            self.dirty.push_back(token);
        }
        socket
    }

    #[inline]
    pub fn next_dirty(&mut self) -> Option<Token> {
        loop {
            let token = self.dirty.pop_front()?;
            if let Some(socket) = self.open.get_mut(token as usize) {
                socket.is_dirty = false;
                return Some(token);
            }
        }
    }

    #[inline]
    pub fn output(&mut self, token: Token) -> &mut Vec<u8> {
        self.mark_dirty(token);
        self.open[token as usize].outbox.back(&mut self.spares)
    }
}

pub trait HasSockets {
    type State: Default;

    fn sockets(&self) -> &Sockets<Self::State>;
    fn sockets_mut(&mut self) -> &mut Sockets<Self::State>;
}

/// The half of a transport that only touches its table, and so is the same for all.
pub trait SocketTable {
    fn fd(&self, token: Token) -> BorrowedFd<'_>;
    fn set_paused(&mut self, token: Token, is_paused: bool);
    fn set_direct(&mut self, token: Token, is_direct: bool);
    fn set_corked(&mut self, token: Token, is_corked: bool);
    fn output(&mut self, token: Token) -> &mut Vec<u8>;
    fn lend(&mut self, token: Token, bulk: Bulk);
    fn unsent(&self, token: Token) -> usize;
}

impl<T: HasSockets> SocketTable for T {
    fn fd(&self, token: Token) -> BorrowedFd<'_> {
        self.sockets().open[token as usize].fd.as_fd()
    }

    fn set_paused(&mut self, token: Token, is_paused: bool) {
        self.sockets_mut().mark_dirty(token).is_paused = is_paused;
    }

    fn set_direct(&mut self, token: Token, is_direct: bool) {
        self.sockets_mut().mark_dirty(token).is_direct = is_direct;
    }

    fn set_corked(&mut self, token: Token, is_corked: bool) {
        self.sockets_mut().mark_dirty(token).is_corked = is_corked;
    }

    fn output(&mut self, token: Token) -> &mut Vec<u8> {
        self.sockets_mut().output(token)
    }

    fn lend(&mut self, token: Token, bulk: Bulk) {
        self.sockets_mut().mark_dirty(token).outbox.lend(bulk);
    }

    fn unsent(&self, token: Token) -> usize {
        self.sockets().open[token as usize].outbox.len()
    }
}
