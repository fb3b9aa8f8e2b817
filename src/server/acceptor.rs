//! The main thread's work: accepts connections, hands each to the least busy core, and waits for
//! the signal to stop. It is not a core's work, so that a busy core delays no new client.

use super::shared::{Message, Shared};
use crate::base::log;
use crate::commands::status::Counter;
use crate::commands::{Host, Origin};
use crate::config::Config;
use crate::net::listener::{self, Accepted};
use rustix::event::{PollFd, PollFlags, poll};
use socket2::Socket;
use std::fs::File;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const FULL: &str = "-ERR max number of clients reached\r\n";
const PROTECTED: &str = "-DENIED Redis is running in protected mode, in which a server with no password takes \
    connections from this machine only. Once it is out of reach of untrusted networks, set 'protected-mode no' \
    in its configuration, or with CONFIG SET from this machine.\r\n";
/// One listener's turn, before the others and the signals are looked at again.
const MOST_ACCEPTED_AT_ONCE: usize = 256;

struct Acceptor<'a> {
    shared: &'a Shared,
    next_id: u64,
    /// Given up when descriptors run out, so that a client can still be told why it is turned away.
    spare: Option<File>,
}

/// Returns when the server is to stop.
pub fn run(shared: &Shared, listeners: &[Socket], stop_signals: &OwnedFd) {
    let mut acceptor = Acceptor { shared, next_id: 1, spare: File::open("/dev/null").ok() };
    let fds = [stop_signals.as_fd(), shared.main_waker]
        .into_iter()
        .chain(listeners.iter().map(AsFd::as_fd));
    let mut watched: Vec<_> = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
    while !shared.is_stopping() {
        if poll(&mut watched, None).is_err() {
            continue;
        }
        if !watched[0].revents().is_empty() {
            log::warning(format_args!("Received a signal to stop"));
            return shared.shut_down();
        }
        for (listener, _) in
            listeners.iter().zip(&watched[2..]).filter(|(_, fd)| !fd.revents().is_empty())
        {
            acceptor.accept_from(listener);
        }
    }
}

impl Acceptor<'_> {
    fn accept_from(&mut self, listener: &Socket) {
        for _ in 0..MOST_ACCEPTED_AT_ONCE {
            match listener::accept(listener) {
                Ok(accepted) => self.admit(accepted, &self.shared.config()),
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => return,
                Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                    return self.turn_away_without_descriptors(listener);
                }
                Err(error) => log::verbose(format_args!("Could not accept a connection: {error}")),
            }
        }
    }

    fn turn_away_without_descriptors(&mut self, listener: &Socket) {
        self.spare = None;
        match listener.accept() {
            Ok((socket, _)) => self.refuse(&socket, FULL),
            // The listener may stay readable, and must not be polled in a tight loop.
            Err(_) => std::thread::sleep(Duration::from_millis(10)),
        }
        self.spare = File::open("/dev/null").ok();
    }

    fn refuse(&self, socket: &Socket, error: &str) {
        self.shared.status.cores[0].add(Counter::ConnectionsRejected, 1);
        // A client that has already gone needs no reason.
        _ = socket.send(error.as_bytes());
    }

    fn admit(&mut self, accepted: Accepted, config: &Config) {
        let Accepted { socket, peer, local } = accepted;
        let status = &self.shared.status;
        if status.connections() >= config.maxclients {
            return self.refuse(&socket, FULL);
        }
        let is_local = peer.is_none_or(|peer| peer.ip().to_canonical().is_loopback());
        if config.protected_mode && !is_local {
            return self.refuse(&socket, PROTECTED);
        }
        if peer.is_some()
            && let Err(error) = listener::tune_tcp(&socket, config.tcp_keepalive as u64)
        {
            return log::verbose(format_args!("Could not set up a connection: {error}"));
        }
        let describe = |address: Option<SocketAddr>| {
            address.map_or_else(|| format!("{}:0", config.unixsocket), |a| a.to_string())
        };
        let origin = Origin {
            id: self.next_id,
            fd: socket.as_raw_fd(),
            address: describe(peer),
            local_address: describe(local),
            is_unix: peer.is_none(),
            is_local,
            connected_at: self.shared.now(),
        };
        // Ties go round, so that short-lived connections are spread as well.
        let cores = status.cores.len();
        let in_turn = (0..cores).map(|offset| (self.next_id as usize + offset) % cores);
        let core =
            in_turn.min_by_key(|&core| status.cores[core].connections.load(Relaxed)).unwrap_or(0);
        self.next_id += 1;
        status.cores[core].connections.fetch_add(1, Relaxed);
        status.cores[core].add(Counter::ConnectionsReceived, 1);
        self.shared.post(core, Message::Adopt(socket.into(), origin));
    }
}
