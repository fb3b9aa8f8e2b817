//! The table of open sockets and their output, which both drivers keep.

use super::outbox::Spares;
use super::{Outbox, Token};
use minium_base::bulk::Bulk;
use minium_base::token_map::TokenMap;
use std::collections::VecDeque;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

/// `State` is whatever else the driver must remember.
pub struct Socket<State> {
    pub fd: OwnedFd,
    pub outbox: Outbox,
    pub is_paused: bool,
    pub is_corked: bool,
    pub is_direct: bool,
    /// It is to be detached, so nothing may be started that the kernel would hold on to.
    pub is_leaving: bool,
    /// The peer has sent all that it will.
    pub has_ended: bool,
    pub state: State,
    is_dirty: bool,
}

impl Socket<()> {
    pub fn new(fd: OwnedFd) -> Self {
        Self {
            fd,
            outbox: Outbox::default(),
            is_paused: false,
            is_corked: false,
            is_direct: false,
            is_leaving: false,
            has_ended: false,
            state: (),
            is_dirty: false,
        }
    }
}

impl<State> Socket<State> {
    pub fn wants_input(&self) -> bool {
        !self.is_paused && !self.has_ended && !self.is_leaving
    }

    #[inline]
    pub fn has_output(&self) -> bool {
        self.outbox.len() > 0 && !self.is_corked
    }

    fn with_new_state<New: Default>(self) -> Socket<New> {
        let Self { fd, outbox, is_paused, is_corked, is_direct, has_ended, .. } = self;
        let (is_leaving, is_dirty, state) = Default::default();
        Socket {
            fd,
            outbox,
            is_paused,
            is_corked,
            is_direct,
            is_leaving,
            has_ended,
            state,
            is_dirty,
        }
    }
}

#[derive(Default)]
pub struct Sockets<State> {
    pub open: TokenMap<Socket<State>>,
    pub spares: Spares,
    /// Sockets that the next flush must look at, in the order that they became so.
    dirty: VecDeque<Token>,
}

impl<State: Default> Sockets<State> {
    /// A socket's token is its descriptor, which no other socket of any driver has.
    pub fn insert(&mut self, socket: Socket<()>) -> Token {
        let token = socket.fd.as_raw_fd() as Token;
        self.open.insert(token, Box::new(socket.with_new_state()));
        self.mark_dirty(token);
        token
    }

    pub fn remove(&mut self, token: Token) -> Socket<()> {
        self.open.remove(token).with_new_state()
    }

    pub fn release_spares(&mut self) {
        self.spares = Spares::default();
        self.open.shrink();
        self.dirty.shrink_to(self.open.len());
    }

    #[inline]
    pub fn mark_dirty(&mut self, token: Token) -> &mut Socket<State> {
        let socket = &mut self.open[token];
        if !std::mem::replace(&mut socket.is_dirty, true) {
            self.dirty.push_back(token);
        }
        socket
    }

    #[inline]
    pub fn next_dirty(&mut self) -> Option<Token> {
        loop {
            let token = self.dirty.pop_front()?;
            if let Some(socket) = self.open.get_mut(token) {
                socket.is_dirty = false;
                return Some(token);
            }
        }
    }

    #[inline]
    pub fn output(&mut self, token: Token) -> &mut Vec<u8> {
        self.mark_dirty(token);
        self.open[token].outbox.back(&mut self.spares)
    }

    /// The kernel has taken this much of a socket's output.
    #[inline]
    pub fn advance(&mut self, token: Token, sent: usize) {
        let outbox = &mut self.open[token].outbox;
        outbox.advance(sent, &mut self.spares);
        if outbox.len() > 0 {
            self.mark_dirty(token);
        }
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
    fn set_leaving(&mut self, token: Token, is_leaving: bool);
    fn output(&mut self, token: Token) -> &mut Vec<u8>;
    fn lend(&mut self, token: Token, bulk: Bulk);
    fn unsent(&self, token: Token) -> usize;
}

impl<T: HasSockets> SocketTable for T {
    fn fd(&self, token: Token) -> BorrowedFd<'_> {
        self.sockets().open[token].fd.as_fd()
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

    fn set_leaving(&mut self, token: Token, is_leaving: bool) {
        self.sockets_mut().mark_dirty(token).is_leaving = is_leaving;
    }

    fn output(&mut self, token: Token) -> &mut Vec<u8> {
        self.sockets_mut().output(token)
    }

    fn lend(&mut self, token: Token, bulk: Bulk) {
        self.sockets_mut().mark_dirty(token).outbox.lend(bulk);
    }

    fn unsent(&self, token: Token) -> usize {
        self.sockets().open[token].outbox.len()
    }
}
