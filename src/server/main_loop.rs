//! The main thread's work: waits for the signal to stop, and accepts connections while several cores
//! are active.

use crate::worker::shared::Shared;
use rustix::event::{PollFd, PollFlags, poll};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

/// Returns when the server is to stop.
pub fn run(shared: &Arc<Shared>, stop_signals: &OwnedFd) {
    let mut watched = [stop_signals.as_fd(), shared.main_waker, shared.front_end.listeners.as_fd()]
        .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    shared.acceptor.open(shared);
    while !shared.is_stopping() {
        let accepts = shared.server_state.active_cores() > 1;
        if poll(&mut watched[..2 + usize::from(accepts)], None).is_err() {
            continue;
        }
        let [has_signal, is_woken, has_incoming] =
            watched.each_ref().map(|fd| !fd.revents().is_empty());
        if has_signal {
            super::signals::stop_on(shared, stop_signals);
        }
        if is_woken {
            rustix::io::read(shared.main_waker, &mut [0; 8]).expect("the eventfd is readable");
        }
        if accepts && has_incoming {
            shared.acceptor.accept_waiting(None);
        }
    }
}
