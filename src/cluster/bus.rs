//! The thread that drives the cluster's state machine: its sockets, its clock and its file.

use super::{chores, decisions};
use crate::engine::BackgroundHost;
use crate::engine::membership::{BusState, LinkFigures, Membership};
use minium_base::memory::Account;
use minium_base::{UnixMs, log};
use minium_cluster::wire::{self, Body, Message};
use minium_cluster::{Action, Arrival, LinkId, TICK_MS};
use minium_net::link::Link;
use minium_net::{dial, listener, tls};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::Socket;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::ToSocketAddrs;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// Two for each node of a cluster twice as large as any that works.
const MAX_LINKS: usize = 4096;
/// A working link is never silent for longer than half the node timeout.
const MIN_IDLE_TIMEOUT_MS: i64 = 60_000;

/// Call it once the data is loaded.
pub fn start(host: &Arc<dyn BackgroundHost>, listeners: Vec<Socket>) -> io::Result<()> {
    host.hold_every_shard(|host, db| {
        // After a take-over, the data and the slots agree already.
        if let Some(membership) = &host.server_state().cluster
            && !host.config().source.takes_over
        {
            let slots = db.slots_in_use();
            membership.lock(host).account_for(&slots);
        }
        decisions::install(host, db);
    });
    let own = Arc::clone(host);
    std::thread::Builder::new().name("slots".into()).spawn(move || chores::run(&own))?;
    let host = Arc::clone(host);
    let run = move || {
        let _account = Account::Server.enter();
        let membership = host.server_state().cluster.as_ref().expect("it was prepared");
        Bus { host: &*host, membership, listeners, links: BTreeMap::new(), config_version: 0 }.run()
    };
    std::thread::Builder::new().name("bus".into()).spawn(run).map(drop)
}

/// Saves a change that the bus has not got to. Call it when the cores have stopped.
pub fn finish(host: &dyn BackgroundHost) -> Result<(), String> {
    let Some(membership) = &host.server_state().cluster else { return Ok(()) };
    if matches!(membership.bus_state(), BusState::Suspended | BusState::Replaced) {
        // The file is, or may be, the new process's.
        return Ok(());
    }
    let is_needed =
        membership.lock(host).must_save && host.config().cluster_config_save_behavior == "sync";
    membership.save().or_else(|error| if is_needed { Err(unsaved(&error)) } else { Ok(()) })
}

fn unsaved(error: &io::Error) -> String {
    format!("Stopping, as the cluster's file cannot be saved: {error}")
}

struct Bus<'a> {
    host: &'a dyn BackgroundHost,
    membership: &'a Membership,
    listeners: Vec<Socket>,
    links: BTreeMap<LinkId, Link>,
    config_version: u64,
}

impl Bus<'_> {
    fn run(mut self) {
        let mut last_tick = 0;
        while !self.host.is_stopping() {
            let now = self.host.now();
            if now.abs_diff(last_tick) >= TICK_MS as u64 {
                last_tick = now;
                self.tick(now);
            }
            let must_suspend = self.membership.bus_state() == BusState::Suspending;
            self.act();
            if must_suspend && !self.sit_out_takeover() {
                return;
            }
            let (has_incoming, ready) =
                self.wait((last_tick + TICK_MS - self.host.now()).clamp(0, TICK_MS));
            ready.into_iter().for_each(|id| self.serve(id));
            if has_incoming {
                self.accept();
            }
        }
    }

    /// Says whether this process is the node still.
    fn sit_out_takeover(&self) -> bool {
        let mut state = self.membership.bus_state.lock().unwrap();
        if *state == BusState::Suspending {
            *state = BusState::Suspended;
        }
        drop(state);
        while self.membership.bus_state() == BusState::Suspended {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.membership.bus_state() != BusState::Replaced
    }

    /// Says whether a connection waits to be accepted, and which links are ready.
    fn wait(&self, millis: i64) -> (bool, Vec<LinkId>) {
        let mut watched = Vec::from_iter(
            self.links.values().map(|link| PollFd::new(&link.socket, link.interest())),
        );
        watched.extend(self.listeners.iter().map(|listener| PollFd::new(listener, PollFlags::IN)));
        watched.push(PollFd::from_borrowed_fd(self.host.bus_waker(), PollFlags::IN));
        // An interrupted wait leaves no events, and an eventfd that was not written has nothing to read.
        _ = poll(&mut watched, Some(&Timespec { tv_sec: 0, tv_nsec: millis * 1_000_000 }));
        _ = rustix::io::read(self.host.bus_waker(), &mut [0; 8]);
        let is_ready = |fd: &PollFd<'_>| !fd.revents().is_empty();
        let ready =
            self.links.keys().zip(&watched).filter(|(_, fd)| is_ready(fd)).map(|(id, _)| *id);
        (watched[self.links.len()..][..self.listeners.len()].iter().any(is_ready), ready.collect())
    }

    fn tick(&mut self, now: UnixMs) {
        let (version, config) = (self.host.config_version(), self.host.config());
        let timeout =
            MIN_IDLE_TIMEOUT_MS.max((config.cluster_node_timeout as i64).saturating_mul(2));
        let silent = Vec::from_iter(
            self.links
                .iter()
                .filter(|(_, link)| now - link.last_heard > timeout)
                .map(|(id, _)| *id),
        );
        silent.into_iter().for_each(|id| self.close(id));
        let figures = |link: &Link| LinkFigures {
            opened: link.opened,
            unsent: link.outbox.len(),
            capacity: link.outbox.capacity(),
        };
        *self.membership.links.lock().unwrap() =
            self.links.iter().map(|(id, link)| (*id, figures(link))).collect();
        let mut cluster = self.membership.lock(self.host);
        cluster.has_news |= std::mem::replace(&mut self.config_version, version) != version;
        cluster.tick();
    }

    fn accept(&mut self) {
        let (config, now) = (self.host.config(), self.host.now());
        let is_guarded =
            config.protected_mode && self.host.users().default_user().takes_any_password();
        for listener in &self.listeners {
            let Ok((socket, peer)) = listener.accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC)
            else {
                continue;
            };
            let is_local =
                peer.as_socket().is_some_and(|peer| peer.ip().to_canonical().is_loopback());
            let settings = || self.host.bus_tls().ok_or(ErrorKind::NotConnected.into());
            let session = config
                .tls_cluster
                .then(|| settings().and_then(|(server, _)| tls::accept(server)))
                .transpose();
            let session = session.and_then(|it| {
                listener::tune_tcp(&socket, config.tcp_keepalive as u64).map(|()| it)
            });
            if let Some(session) =
                session.ok().filter(|_| self.links.len() < MAX_LINKS && (is_local || !is_guarded))
            {
                self.links.insert(
                    self.membership.lock(self.host).new_link(),
                    Link::new(socket, session, false, now),
                );
            }
        }
    }

    fn connect(&self, host: &str, port: u16) -> io::Result<Link> {
        let (config, address) = (self.host.config(), (host, port).to_socket_addrs()?.next());
        let address = address.ok_or(ErrorKind::AddrNotAvailable)?;
        let socket = dial::begin(address, &config)?;
        let settings = || self.host.bus_tls().ok_or(ErrorKind::NotConnected.into());
        let session = config
            .tls_cluster
            .then(|| settings().and_then(|(_, client)| tls::connect(client, host)));
        Ok(Link::new(socket, session.transpose()?.map(Into::into), true, self.host.now()))
    }

    fn close(&mut self, id: LinkId) {
        self.links.remove(&id);
        self.membership.lock(self.host).closed(id);
    }

    fn serve(&mut self, id: LinkId) {
        let (link, mut messages) =
            (self.links.get_mut(&id).expect("it was just polled"), Vec::new());
        // A connection that was refused has no peer.
        let Ok([peer_host, own_host]) = &link.hosts() else { return self.close(id) };
        let longest_payload =
            self.host.config().proto_max_bulk_len.saturating_mul(2).min(u32::MAX as usize);
        let outcome = link.receive(|inbox| {
            let malformed = |_| io::Error::new(ErrorKind::InvalidData, "a message is malformed");
            let mut used = 0;
            while let Some(len) =
                wire::length(&inbox[used..], longest_payload).map_err(malformed)?
                && let Some(bytes) = inbox.get(used..used + len)
            {
                let message = Message::decode(bytes).map_err(malformed)?;
                self.membership.bus_bytes[1].add(&message.body, len);
                messages.push(message);
                used += len;
            }
            Ok(used)
        });
        let mut cluster = self.membership.lock(self.host);
        if std::mem::take(&mut link.is_connecting) {
            cluster.connected(id);
        }
        for message in messages {
            link.last_heard = cluster.now;
            cluster.receive(&Arrival { link: id, peer_host, own_host }, message);
        }
        drop(cluster);
        if let Err(error) = outcome {
            let is_fault = matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::Other);
            let level = if is_fault { log::Level::Warning } else { log::Level::Verbose };
            log::at(level, format_args!("Closed a bus link with {peer_host}: {error}"));
            self.close(id);
        }
    }

    fn send(&mut self, ids: &[LinkId], message: &Message) {
        let mut encoded = None;
        for id in ids {
            let Some(link) = self.links.get_mut(id) else { continue };
            let is_heartbeat = matches!(message.body, Body::Heartbeat(..));
            let dialect =
                is_heartbeat.then(|| self.membership.lock(self.host).dialect_on(*id)).flatten();
            encoded.take_if(|(last, _)| *last != dialect);
            let (_, bytes) = encoded.get_or_insert_with(|| (dialect, message.encode(dialect)));
            link.outbox.extend(&*bytes);
            self.membership.bus_bytes[0].add(&message.body, bytes.len());
        }
    }

    /// Does what the state machine has decided.
    fn act(&mut self) {
        let publications = std::mem::take(&mut *self.membership.publications.lock().unwrap());
        let mut cluster = self.membership.lock(self.host);
        publications.into_iter().for_each(|publication| cluster.publish(publication));
        let (must_save, has_news) =
            (std::mem::take(&mut cluster.must_save), std::mem::take(&mut cluster.has_news));
        let (actions, limit) =
            (std::mem::take(&mut cluster.actions), cluster.config.cluster_link_sendbuf_limit);
        drop(cluster);
        if must_save && let Err(error) = self.membership.save() {
            // A node that forgot its vote could give it twice.
            if self.host.config().cluster_config_save_behavior == "sync" {
                return self.host.fail(unsaved(&error));
            }
            log::warning(format_args!("Could not save the cluster's file: {error}"));
        }
        if has_news {
            self.host.run_everywhere(Box::new(decisions::install));
        }
        let mut delivered = Vec::new();
        for action in actions {
            match action {
                Action::Connect(id, host, port) => match self.connect(&host, port) {
                    Ok(link) => _ = self.links.insert(id, link),
                    Err(_) => self.close(id),
                },
                Action::Send(ids, message) => self.send(&ids, &message),
                Action::Close(id) => _ = self.links.remove(&id),
                Action::Deliver(publication) => delivered.push(publication),
                Action::Log(line) => log::notice(format_args!("{line}")),
            }
        }
        if !delivered.is_empty() && self.host.subscriptions().has_subscribers() {
            self.host.publish(delivered);
        }
        let mut over = Vec::new();
        for (id, link) in &mut self.links {
            let (has_failed, is_full) =
                (link.flush().is_err(), limit > 0 && link.outbox.len() > limit);
            self.membership.overflowed_links.fetch_add(is_full.into(), Relaxed);
            over.extend((has_failed || is_full).then_some(*id));
        }
        over.into_iter().for_each(|id| self.close(id));
    }
}
