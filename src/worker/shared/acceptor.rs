//! Accepts connections, and hands each to the active core with the fewest.
//!
//! While only the first core is active it does this itself, which saves a connection two wake-ups.
//! Otherwise the main thread does, so that a busy core delays no new client.

use super::Shared;
use crate::engine::stats::Counter;
use crate::engine::{Host, Origin};
use crate::worker::mailbox::Message;
use minium_base::log;
use minium_net::Stream;
use minium_net::listener::Accepted;
use minium_net::tls::{self, Handshakes};
use socket2::Socket;
use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

const FULL: &str = "-ERR max number of clients reached\r\n";
const PROTECTED: &str = "-DENIED Redis is running in protected mode, in which a server with no password takes \
    connections from this machine only. From this machine or in its configuration, either set 'requirepass' \
    or, once it is out of reach of untrusted networks, 'protected-mode no'.\r\n";
/// How many are accepted before other work is looked at again.
const MAX_ACCEPTED_AT_ONCE: usize = 32;
const CORES_PER_HANDSHAKE_THREAD: usize = 2;

#[derive(Default)]
pub struct Acceptor {
    /// Until the server has started and this is set, nobody accepts.
    server: OnceLock<Arc<Shared>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Started by the first TLS connection.
    handshakes: Option<Arc<Handshakes>>,
    /// Given up when descriptors run out, so that a client can still be told why it is turned away.
    spare: Option<File>,
}

impl Acceptor {
    pub fn open(&self, shared: &Arc<Shared>) {
        self.state.lock().unwrap().spare = File::open("/dev/null").ok();
        self.server.get_or_init(|| Arc::clone(shared));
        shared.mesh.ring(0);
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.server.get().is_some()
    }

    /// `core` is the caller's own, if it is one.
    pub fn accept_waiting(&self, core: Option<usize>) {
        let shared = self.server.get().expect("it is open");
        let state = &mut *self.state.lock().unwrap();
        for _ in 0..MAX_ACCEPTED_AT_ONCE {
            match shared.front_end.listeners.accept().and_then(|it| state.receive(shared, core, it))
            {
                Ok(()) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                    return state.turn_away_without_descriptors(shared);
                }
                Err(error) => log::verbose(format_args!("Could not accept a connection: {error}")),
            }
        }
    }
}

impl State {
    fn turn_away_without_descriptors(&mut self, shared: &Shared) {
        self.spare = None;
        match shared.front_end.listeners.accept() {
            Ok(Accepted { socket, .. }) => refuse(shared, Stream { socket, tls: None }, FULL),
            // The listener may stay readable, and must not be polled in a tight loop.
            Err(_) => std::thread::sleep(Duration::from_millis(10)),
        }
        self.spare = File::open("/dev/null").ok();
    }

    fn receive(
        &mut self,
        shared: &Arc<Shared>,
        core: Option<usize>,
        Accepted { socket, peer, local, is_tls }: Accepted,
    ) -> io::Result<()> {
        let config = shared.config();
        let in_handshake = self.handshakes.as_ref().map_or(0, |handshakes| handshakes.unfinished());
        if in_handshake + shared.server_state.connections() >= config.maxclients {
            refuse(shared, Stream { socket, tls: None }, FULL);
            return Ok(());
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
            return self.begin_handshake(shared, socket, origin);
        }
        admit(shared, core, Stream { socket, tls: None }, origin);
        Ok(())
    }

    fn begin_handshake(
        &mut self,
        shared: &Arc<Shared>,
        socket: Socket,
        origin: Origin,
    ) -> io::Result<()> {
        let shared = Arc::clone(shared);
        let session = tls::accept(shared.front_end.tls().ok_or(io::ErrorKind::NotConnected)?)?;
        let threads = shared.mailboxes.len().div_ceil(CORES_PER_HANDSHAKE_THREAD);
        let handshakes = match &self.handshakes {
            Some(handshakes) => handshakes,
            None => self.handshakes.insert(Handshakes::start(threads)?),
        };
        handshakes.begin(socket, session, move |outcome| match outcome {
            Ok(stream) => admit(&shared, None, stream, origin),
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

fn admit(shared: &Shared, own: Option<usize>, stream: Stream, origin: Origin) {
    let has_no_password = || shared.front_end.users.default_user().takes_any_password();
    if !origin.is_local && shared.config().protected_mode && has_no_password() {
        return refuse(shared, stream, PROTECTED);
    }
    // Ties go round, so that short-lived connections are spread as well.
    let cores = &shared.server_state.cores[..shared.server_state.active_cores()];
    let in_turn = (0..cores.len()).map(|offset| (origin.id as usize + offset) % cores.len());
    let core = in_turn.min_by_key(|&core| cores[core].connections.load(Relaxed)).unwrap_or(0);
    cores[core].connections.fetch_add(1, Relaxed);
    cores[core].add(Counter::ConnectionsReceived, 1);
    match own {
        Some(own) => shared.post_from(own, core, Message::Adopt(stream, origin)),
        None => shared.post(core, Message::Adopt(stream, origin)),
    }
}
