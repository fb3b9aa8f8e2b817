//! The main thread's work: accepts connections, hands each to the least busy core, and waits for
//! the signal to stop. It is not a core's work, so that a busy core delays no new client.

use crate::engine::stats::Counter;
use crate::engine::{Host, Origin};
use crate::worker::mailbox::Message;
use crate::worker::shared::Shared;
use minium_base::log;
use minium_net::Stream;
use minium_net::listener::{self, Accepted};
use minium_net::tls::{self, Handshakes};
use rustix::event::{PollFd, PollFlags, poll};
use socket2::Socket;
use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const FULL: &str = "-ERR max number of clients reached\r\n";
const PROTECTED: &str = "-DENIED Redis is running in protected mode, in which a server with no password takes \
    connections from this machine only. From this machine or in its configuration, either set 'requirepass' \
    or, once it is out of reach of untrusted networks, 'protected-mode no'.\r\n";
/// How many are accepted before the signals are looked at again.
const MAX_ACCEPTED_AT_ONCE: usize = 256;
const CORES_PER_HANDSHAKE_THREAD: usize = 2;

struct Acceptor<'a> {
    shared: &'a Arc<Shared>,
    /// Started by the first TLS connection.
    handshakes: Option<Arc<Handshakes>>,
    /// Given up when descriptors run out, so that a client can still be told why it is turned away.
    spare: Option<File>,
}

/// Returns when the server is to stop.
pub fn run(shared: &Arc<Shared>, stop_signals: &OwnedFd) {
    let spare = File::open("/dev/null").ok();
    let mut acceptor = Acceptor { shared, handshakes: None, spare };
    let mut watched = [stop_signals.as_fd(), shared.main_waker, shared.front_end.listeners.as_fd()]
        .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    while !shared.is_stopping() {
        if poll(&mut watched, None).is_err() {
            continue;
        }
        if !watched[0].revents().is_empty() {
            super::signals::stop_on(shared, stop_signals);
        }
        acceptor.accept_waiting();
    }
}

impl Acceptor<'_> {
    fn accept_waiting(&mut self) {
        for _ in 0..MAX_ACCEPTED_AT_ONCE {
            match self
                .shared
                .front_end
                .listeners
                .accept()
                .and_then(|accepted| self.receive(accepted))
            {
                Ok(()) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                    return self.turn_away_without_descriptors();
                }
                Err(error) => log::verbose(format_args!("Could not accept a connection: {error}")),
            }
        }
    }

    fn turn_away_without_descriptors(&mut self) {
        self.spare = None;
        match self.shared.front_end.listeners.accept() {
            Ok(Accepted { socket, .. }) => refuse(self.shared, Stream { socket, tls: None }, FULL),
            // The listener may stay readable, and must not be polled in a tight loop.
            Err(_) => std::thread::sleep(Duration::from_millis(10)),
        }
        self.spare = File::open("/dev/null").ok();
    }

    fn receive(&mut self, Accepted { socket, peer, local, is_tls }: Accepted) -> io::Result<()> {
        let (shared, config) = (self.shared, self.shared.config());
        let in_handshake = self.handshakes.as_ref().map_or(0, |handshakes| handshakes.unfinished());
        if in_handshake + shared.server_state.connections() >= config.maxclients {
            refuse(shared, Stream { socket, tls: None }, FULL);
            return Ok(());
        }
        if peer.is_some() {
            listener::tune_tcp(&socket, config.tcp_keepalive as u64)?;
        }
        let describe = |address: Option<SocketAddr>| {
            address.map_or_else(|| format!("{}:0", config.unixsocket), |a| a.to_string())
        };
        let origin = Origin {
            id: shared.server_state.next_client_id.fetch_add(1, Relaxed),
            fd: socket.as_raw_fd(),
            address: describe(peer),
            local_address: describe(local),
            is_unix: peer.is_none(),
            is_tls,
            is_local: peer.is_none_or(|peer| peer.ip().to_canonical().is_loopback()),
            connected_at: shared.now(),
        };
        if is_tls {
            return self.begin_handshake(socket, origin);
        }
        admit(shared, Stream { socket, tls: None }, origin);
        Ok(())
    }

    fn begin_handshake(&mut self, socket: Socket, origin: Origin) -> io::Result<()> {
        let shared = Arc::clone(self.shared);
        let session = tls::accept(shared.front_end.tls().ok_or(io::ErrorKind::NotConnected)?)?;
        let threads = shared.mailboxes.len().div_ceil(CORES_PER_HANDSHAKE_THREAD);
        let handshakes = match &self.handshakes {
            Some(handshakes) => handshakes,
            None => self.handshakes.insert(Handshakes::start(threads)?),
        };
        handshakes.begin(socket, session, move |outcome| match outcome {
            Ok(stream) => admit(&shared, stream, origin),
            Err(error) => {
                // A health check that connects and leaves is no cause for a warning.
                let is_tls_fault = error.kind() == io::ErrorKind::Other;
                let level = if is_tls_fault { log::Level::Warning } else { log::Level::Verbose };
                log::at(
                    level,
                    format_args!("The TLS handshake with {} failed: {error}", origin.address),
                );
            }
        })
    }
}

fn refuse(shared: &Shared, stream: Stream, error: &str) {
    shared.server_state.cores[0].add(Counter::ConnectionsRejected, 1);
    stream.close_with(error.as_bytes());
}

fn admit(shared: &Shared, stream: Stream, origin: Origin) {
    let has_no_password = || shared.front_end.users.default_user().takes_any_password();
    if !origin.is_local && shared.config().protected_mode && has_no_password() {
        return refuse(shared, stream, PROTECTED);
    }
    // Ties go round, so that short-lived connections are spread as well.
    let cores = &shared.server_state.cores;
    let in_turn = (0..cores.len()).map(|offset| (origin.id as usize + offset) % cores.len());
    let core = in_turn.min_by_key(|&core| cores[core].connections.load(Relaxed)).unwrap_or(0);
    cores[core].connections.fetch_add(1, Relaxed);
    cores[core].add(Counter::ConnectionsReceived, 1);
    shared.post(core, Message::Adopt(stream, origin));
}
