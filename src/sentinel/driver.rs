//! The thread that drives a sentinel's state machine: its sockets, its clock and its file.

use super::scripts::Scripts;
use super::{file, resolver};
use crate::engine::BackgroundHost;
use crate::engine::sentinel::{SentinelState, now};
use minium_base::log::{self, Level};
use minium_base::memory::Account;
use minium_cluster::wire::Publication;
use minium_keyspace::journal::write_command;
use minium_net::link::Link;
use minium_net::{dial, tls};
use minium_sentinel::wire::Value;
use minium_sentinel::{Action, LinkId, Millis, Sentinel};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;

const SAVE_RETRY_PERIOD: Millis = 1000;
/// A server that cannot be reached is tried several times a second.
const COMPLAINT_INTERVAL: Millis = 60_000;
/// As Redis's, for SENTINEL SIMULATE-FAILURE.
const SIMULATED_CRASH: i32 = 99;

/// Call it before any client is served.
pub fn start(host: Arc<dyn BackgroundHost>, mut sentinel: Sentinel) -> Result<(), String> {
    file::save(&*host, &mut sentinel)?;
    log::notice(format_args!("Sentinel ID is {}", sentinel.id()));
    let could_not_start = |error| format!("Could not start: {error}");
    let state = SentinelState::new(sentinel).map_err(could_not_start)?;
    host.server_state().sentinel.get_or_init(|| state);
    let run = move || {
        let _account = Account::Server.enter();
        let state = host.server_state().sentinel.get().expect("it was just set");
        let (links, scripts, save_failed_at, complained_at) = Default::default();
        Driver { host: &host, state, links, scripts, save_failed_at, complained_at }.run()
    };
    let thread = std::thread::Builder::new().name("sentinel".into());
    thread.spawn(run).map(drop).map_err(could_not_start)
}

struct Driver<'a> {
    host: &'a Arc<dyn BackgroundHost>,
    state: &'a SentinelState,
    links: BTreeMap<LinkId, Link>,
    scripts: Scripts,
    save_failed_at: Option<Millis>,
    complained_at: Option<Millis>,
}

impl Driver<'_> {
    fn run(mut self) {
        let mut ticked_at = 0;
        while !self.host.is_stopping() {
            if now() - ticked_at >= self.state.lock().tick_period() {
                ticked_at = now();
                self.scripts.reap(self.state);
                self.state.lock().tick();
            }
            self.act();
            self.scripts.start_next(self.state);
            let sentinel = self.state.lock();
            let has_work = sentinel.has_actions() || self.scripts.has_waiting();
            let patience = if has_work { 0 } else { sentinel.tick_period() };
            drop(sentinel);
            for id in self.wait((ticked_at + patience - now()).max(0)) {
                self.serve(id);
            }
        }
    }

    /// Returns the links that are ready.
    fn wait(&self, millis: Millis) -> Vec<LinkId> {
        let links = self.links.values().map(|link| PollFd::new(&link.socket, link.interest()));
        let mut watched = Vec::from_iter(links);
        watched.push(PollFd::new(&self.state.waker, PollFlags::IN));
        // An interrupted wait leaves no events, and an eventfd that was not written has nothing to read.
        _ = poll(&mut watched, Some(&Timespec { tv_sec: 0, tv_nsec: millis * 1_000_000 }));
        _ = rustix::io::read(&self.state.waker, &mut [0; 8]);
        let ready = self.links.keys().zip(&watched).filter(|(_, fd)| !fd.revents().is_empty());
        ready.map(|(id, _)| *id).collect()
    }

    fn connect(&self, address: SocketAddr) -> io::Result<Link> {
        let config = self.host.config();
        let socket = dial::begin(address, &config)?;
        // The files are read each time, so that a renewed certificate is taken up.
        let session = config.tls_replication.then(|| {
            let settings = tls::client_settings(&config);
            let settings = settings.map_err(|fault| io::Error::other(fault.to_string()))?;
            tls::connect(settings, &address.ip().to_string())
        });
        Ok(Link::new(socket, session.transpose()?.map(Into::into), true, self.host.now()))
    }

    fn close(&mut self, id: LinkId, error: &io::Error) {
        let peer =
            self.links.remove(&id).and_then(|link| link.socket.peer_addr().ok()?.as_socket());
        self.state.lock().closed(id);
        // A server that is down shows in events. A wrong certificate, or protocol, would not.
        let is_fault = matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::Other)
            || error.raw_os_error() == Some(libc::EMFILE);
        if is_fault && self.complained_at.is_none_or(|at| now() - at >= COMPLAINT_INTERVAL) {
            self.complained_at = Some(now());
            let peer = peer.map_or("a server".into(), |peer| peer.to_string());
            log::warning(format_args!("The link to {peer} failed: {error}"));
        }
    }

    fn serve(&mut self, id: LinkId) {
        if let Err(error) = self.read(id) {
            self.close(id, &error);
        }
    }

    fn read(&mut self, id: LinkId) -> io::Result<()> {
        let link = self.links.get_mut(&id).expect("it was just polled");
        if std::mem::take(&mut link.is_connecting) {
            // A connection that was refused has no peer.
            let own = link.socket.peer_addr().and_then(|_| link.socket.local_addr())?.as_socket();
            self.state
                .lock()
                .connected(id, own.ok_or(ErrorKind::NotConnected)?.ip().to_canonical());
        }
        link.receive(|bytes| {
            let malformed = |_| io::Error::new(ErrorKind::InvalidData, "its reply is not RESP");
            let (mut sentinel, mut rest) = (self.state.lock(), bytes);
            while let Some((reply, after)) = Value::parse(rest).map_err(malformed)? {
                sentinel.receive(id, reply);
                rest = after;
            }
            Ok(bytes.len() - rest.len())
        })
    }

    /// A sentinel that cannot save goes on watching, and telling clients what it knows.
    fn save_if_due(&mut self, sentinel: &mut Sentinel) {
        let may_try = self.save_failed_at.is_none_or(|at| now() - at >= SAVE_RETRY_PERIOD);
        if !sentinel.must_save() {
            self.save_failed_at = None;
        } else if may_try
            && let Err(cause) = file::save(&**self.host, sentinel)
            && self.save_failed_at.replace(now()).is_none()
        {
            log::warning(format_args!("{cause}. Until it can, this sentinel gives no vote."));
        }
    }

    /// Does what the state machine has decided.
    fn act(&mut self) {
        let mut sentinel = self.state.lock();
        self.save_if_due(&mut sentinel);
        let actions = sentinel.take_actions();
        drop(sentinel);
        let mut events = Vec::new();
        actions.into_iter().for_each(|action| self.carry_out(action, &mut events));
        if !events.is_empty() && self.host.subscriptions().has_subscribers() {
            self.host.publish(events);
        }
        self.flush();
    }

    fn carry_out(&mut self, action: Action, events: &mut Vec<Publication>) {
        match action {
            Action::Connect(id, address) => match self.connect(address) {
                Ok(link) => _ = self.links.insert(id, link),
                Err(error) => self.close(id, &error),
            },
            Action::Send(id, words) => {
                let mut request = Vec::new();
                write_command(&mut request, &Vec::from_iter(words.iter().map(Vec::as_slice)), &[]);
                self.links.get_mut(&id).into_iter().for_each(|link| link.outbox.extend(&request));
            }
            Action::Close(id) => _ = self.links.remove(&id),
            Action::Resolve(name) => resolver::resolve_in_background(self.host, &name),
            Action::Event(level, kind, message) => {
                log::at(level, format_args!("{kind} {message}"));
                let (channel, message) = (kind.as_bytes().into(), message.as_bytes().into());
                events.push(Publication { is_sharded: false, channel, message });
            }
            Action::Log(level, line) => log::at(level, format_args!("{line}")),
            Action::RunScript(id, words) => self.scripts.queue(id, words),
            Action::KillScript(id) => self.scripts.kill(self.state, id),
            Action::Crash => {
                self.flush();
                log::at(
                    Level::Warning,
                    format_args!("Exiting, as SENTINEL SIMULATE-FAILURE asked"),
                );
                std::process::exit(SIMULATED_CRASH);
            }
        }
    }

    fn flush(&mut self) {
        let failures =
            self.links.iter_mut().filter_map(|(id, link)| Some((*id, link.flush().err()?)));
        for (id, error) in Vec::from_iter(failures) {
            self.close(id, &error);
        }
    }
}
