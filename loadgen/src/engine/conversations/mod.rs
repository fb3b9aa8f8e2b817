//! Clients that read their replies: they hold conversations, consume messages and follow a
//! cluster's redirections.
//!
//! A measured client's batch is as many jobs as the pipeline is long, and each job goes through
//! its steps by itself. A consumer always has one job, unless it is a subscriber, which has none.

mod deliveries;
mod links;
mod replies;

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

pub use deliveries::Deliveries;

use super::cluster::{Redirect, SlotMap};
use super::connection::Connection;
use super::driver::Driver;
use super::schedule::Schedule;
use super::server::Server;
use super::tally::Tally;
use super::traffic::{Phase, Traffic};
use crate::workload::{Job, Jobs, Script};
use links::{Link, Links};

/// What all the threads have in common.
#[derive(Clone, Copy)]
pub struct Shared<'a> {
    pub server: &'a Server,
    pub script: &'a Script,
    pub deliveries: &'a Deliveries,
}

pub struct Conversations<'a> {
    shared: Shared<'a>,
    map: SlotMap,
    jobs: Jobs,
    clients: Vec<Client>,
    links: Links,
    flights: Vec<Flight>,
    /// Flights that are over, and can be used again.
    spare: Vec<usize>,
    /// Flights with a step to send.
    ready: Vec<usize>,
    /// For each node, flights that wait for enough others to fill a pipeline.
    gathered: Vec<VecDeque<usize>>,
    /// Of the measured clients.
    free: VecDeque<usize>,
    open: usize,
    /// Links of dropped clients, yet to be closed in the driver.
    closing: Vec<usize>,
    tally: Tally,
    phase: Phase,
    /// From the epoch of the messages to the start of the phase, in nanoseconds.
    offset: u64,
    /// Once this thread is done sending: the count of deliveries, and when that last changed.
    settling: Option<(u64, u64)>,
}

#[derive(Default)]
struct Client {
    /// Among all the threads' clients of its kind.
    number: usize,
    /// A consumer's conversation.
    consumes: Option<usize>,
    /// By node.
    links: Vec<Option<usize>>,
    jobs: usize,
    free_since: u64,
    is_dropped: bool,
}

/// A job on its way.
#[derive(Default)]
struct Flight {
    job: Job,
    state: State,
}

#[derive(Default)]
struct State {
    client: usize,
    /// Where its last step went, and so where a step without a key goes.
    node: usize,
    origin: u64,
    /// Replies to go in the step.
    awaited: usize,
    has_missed: bool,
    has_failed: bool,
    redirect: Option<Redirect>,
    first_redirected_at: Option<u64>,
}

impl<'a> Conversations<'a> {
    /// Connects the clients whose number is `thread` modulo `threads`, and has subscribers subscribe.
    pub fn connect(
        shared: Shared<'a>,
        map: SlotMap,
        jobs: Jobs,
        clients: usize,
        (thread, threads): (usize, usize),
    ) -> Result<(Self, Vec<Connection>)> {
        let mut own = Self {
            shared,
            gathered: vec![VecDeque::new(); map.nodes.len()],
            map,
            jobs,
            clients: Vec::new(),
            links: Links::default(),
            flights: Vec::new(),
            spare: Vec::new(),
            ready: Vec::new(),
            free: VecDeque::new(),
            open: 0,
            closing: Vec::new(),
            tally: Tally::default(),
            phase: Phase::WarmUp,
            offset: 0,
            settling: None,
        };
        let mut connections = Vec::new();
        for number in (thread..clients).step_by(threads) {
            let client = own.add_client(number, None);
            for node in 0..own.map.nodes.len() {
                connections.push(own.add_link(client, node)?);
            }
            own.free.push_back(client);
            own.open += 1;
        }
        for consumer in &shared.script.consumers {
            for number in (thread..consumer.clients).step_by(threads) {
                let client = own.add_client(number, Some(consumer.conversation));
                let id = own.begin(client, 0);
                let mut connection = own.add_link(client, own.node_for(id))?;
                if consumer.is_subscriber {
                    let Job { request, replies, .. } = &own.flights[id].job;
                    let reply = connection.exchange(request, *replies)?;
                    reply.map_err(|error| anyhow!("a subscription was refused: {error}"))?;
                    own.spare.push(id);
                } else {
                    own.ready.push(id);
                }
                connections.push(connection);
            }
        }
        Ok((own, connections))
    }

    fn add_client(&mut self, number: usize, consumes: Option<usize>) -> usize {
        self.clients.push(Client { number, consumes, ..Client::default() });
        self.clients.len() - 1
    }

    fn add_link(&mut self, client: usize, node: usize) -> Result<Connection> {
        let connection = self.shared.server.connect_to(&self.map.nodes[node])?;
        self.set_link(client, node, self.links.all.len());
        Ok(connection)
    }

    fn set_link(&mut self, client: usize, node: usize, index: usize) {
        let links = &mut self.clients[client].links;
        links.resize(links.len().max(node + 1), None);
        links[node] = Some(index);
        super::driver::place(&mut self.links.all, index, Link::new(client, node));
    }

    fn begin(&mut self, client: usize, origin: u64) -> usize {
        let id = self.spare.pop().unwrap_or_else(|| {
            self.flights.push(Flight::default());
            self.flights.len() - 1
        });
        let (flight, Client { number, consumes, .. }) =
            (&mut self.flights[id], &self.clients[client]);
        self.jobs.begin(&mut flight.job, *consumes, *number, self.offset + origin);
        let node = if flight.job.slot.is_some() { 0 } else { number % self.gathered.len() };
        flight.state = State { client, node, origin, ..State::default() };
        id
    }

    fn node_for(&self, id: usize) -> usize {
        let Flight { job, state } = &self.flights[id];
        match state.redirect {
            Some(redirect) => redirect.node,
            None => job.slot.map_or(state.node, |slot| self.map.owner(slot)),
        }
    }

    /// Readies a batch that is all for one node, so that a pipeline is as deep as on a single
    /// server. No more jobs are drawn than the `later` batches will take.
    fn gather(&mut self, client: usize, size: usize, later: u64, origin: u64) {
        let mut held = self.gathered.iter().map(VecDeque::len).sum::<usize>() as u64;
        let mut full = self.gathered.iter().position(|flights| flights.len() >= size);
        while full.is_none() && held < later.saturating_add(size as u64) {
            let id = self.begin(client, origin);
            let node = self.node_for(id) % self.gathered.len();
            self.gathered[node].push_back(id);
            full = (self.gathered[node].len() >= size).then_some(node);
            held += 1;
        }
        let nodes = self.gathered[full.unwrap_or(0)..].iter_mut();
        for id in nodes.flat_map(|flights| std::iter::from_fn(|| flights.pop_front())).take(size) {
            let state = &mut self.flights[id].state;
            (state.client, state.origin) = (client, origin);
            self.ready.push(id);
        }
    }

    fn dispatch(&mut self, id: usize, driver: &mut impl Driver, now: u64) -> Result<()> {
        let (node, client) = (self.node_for(id), self.flights[id].state.client);
        let index = match self.clients[client].links.get(node).copied().flatten() {
            Some(index) if !std::mem::take(&mut self.flights[id].job.reconnects) => index,
            old => {
                let connection = self.shared.server.reconnect_to(&self.map.nodes[node])?;
                let index = old.unwrap_or(self.links.all.len());
                driver.open(index, connection)?;
                self.set_link(client, node, index);
                index
            }
        };
        let Flight { job, state } = &mut self.flights[id];
        job.database.take_if(|_| self.shared.server.session.dbnum.is_some());
        let is_asking = state.redirect.take().is_some_and(|redirect| redirect.is_asking);
        (state.node, state.awaited) = (node, job.replies);
        self.links.write(index, id, job, is_asking, now);
        Ok(())
    }

    #[cold]
    fn drop(&mut self, index: usize, cause: impl ToString) {
        let client = &mut self.clients[index];
        if std::mem::replace(&mut client.is_dropped, true) {
            return;
        }
        self.closing.extend(client.links.iter().flatten());
        self.free.retain(|&free| free != index);
        self.open -= usize::from(client.consumes.is_none());
        self.tally.dropped += 1;
        self.tally.lost += client.jobs as u64;
        self.tally.first_drop.get_or_insert_with(|| cause.to_string());
        self.shared.deliveries.is_broken.store(true, SeqCst);
    }
}

impl Traffic for Conversations<'_> {
    fn restart(&mut self, phase: Phase, seed: u64, skipped: u64, start: Instant) {
        let deliveries = self.shared.deliveries;
        self.jobs.restart(seed, skipped, deliveries.of(phase).mark);
        (self.phase, self.settling) = (phase, None);
        self.offset = start.duration_since(deliveries.epoch).as_nanos() as u64;
        self.clients.iter_mut().for_each(|client| client.free_since = 0);
        self.gathered.iter_mut().for_each(|flights| self.spare.extend(flights.drain(..)));
    }

    fn free(&self) -> usize {
        self.free.len()
    }

    fn open(&self) -> usize {
        self.open
    }

    fn send(&mut self, _: &mut impl Driver, schedule: &mut Schedule, now: u64) {
        let Some(client) = self.free.pop_front() else { return };
        let origin = schedule.intended().inspect(|&due| {
            self.tally.send_lag.saturating_record(now - due.max(self.clients[client].free_since));
        });
        let (origin, size) = (origin.unwrap_or(now), schedule.take() as usize);
        self.clients[client].jobs = size;
        if self.shared.script.is_plain {
            return self.gather(client, size, schedule.remaining(), origin);
        }
        for _ in 0..size {
            let id = self.begin(client, origin);
            self.ready.push(id);
        }
    }

    fn flush(&mut self, driver: &mut impl Driver, now: u64) {
        for at in 0..self.ready.len() {
            let (id, client) = (self.ready[at], self.flights[self.ready[at]].state.client);
            if !self.clients[client].is_dropped
                && let Err(error) = self.dispatch(id, driver, now)
            {
                self.drop(client, format!("{error:#}"));
            }
        }
        self.ready.clear();
        self.links.flush(driver);
        self.closing.drain(..).for_each(|index| driver.close(index));
    }

    fn receive(&mut self, index: usize, input: io::Result<&[u8]>, now: u64) {
        let client = self.links.all[index].client;
        match input {
            _ if self.clients[client].is_dropped => {}
            Ok([]) => self.drop(client, super::HUNG_UP),
            Ok(input) => self.read(index, input, now).unwrap_or_else(|it| self.drop(client, it)),
            Err(error) => self.drop(client, error),
        }
    }

    fn drop_silent(&mut self, now: u64, timeout: Duration) {
        for index in 0..self.links.all.len() {
            let Link { client, awaited, active_at, .. } = &self.links.all[index];
            // A consumer may block for as long as it likes.
            let is_waiting = !awaited.is_empty() && self.clients[*client].consumes.is_none();
            if is_waiting && Duration::from_nanos(now.saturating_sub(*active_at)) > timeout {
                self.drop(*client, super::silence(timeout));
            }
        }
    }

    fn is_settled(&mut self, now: u64, timeout: Duration) -> bool {
        let Shared { script, deliveries, .. } = self.shared;
        let counts = deliveries.of(self.phase);
        let made = counts.made.load(SeqCst);
        let (before, changed_at) = self.settling.get_or_insert_with(|| {
            counts.senders.fetch_sub(1, SeqCst);
            (made, now)
        });
        if std::mem::replace(before, made) != made {
            *changed_at = now;
        }
        script.consumers.is_empty()
            || deliveries.is_broken.load(SeqCst)
            || (counts.senders.load(SeqCst) == 0 && counts.missing() == 0)
            || Duration::from_nanos(now - *changed_at) > timeout
    }

    fn tally(&mut self) -> &mut Tally {
        &mut self.tally
    }
}
