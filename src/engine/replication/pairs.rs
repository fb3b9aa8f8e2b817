//! Replicas that take their snapshot on a second connection, each of which is listed as a `Replica`.
//!
//! In Redis's protocol the second connection names the main one, and the stream starts to flow when
//! the snapshot begins. In Valkey's, the second is told the snapshot's offset, and the main one then
//! names it and asks for a partial sync from there.

use super::replica::hard_limit;
use super::{Phase, Replica, State};
use minium_base::UnixMs;

/// Keeps the stream from `offset` on for a main connection that has yet to ask for it. A short snapshot
/// may be over by then, so this outlasts the snapshot's connection.
pub struct Reservation {
    pub channel: u64,
    pub offset: u64,
    pub since: UnixMs,
}

/// In place of a connection, for a replica of the process that this one has replaced.
const INHERITED: u64 = u64::MAX;

impl State {
    /// How many replicas could go on without a snapshot, and the least offset that one may ask for.
    pub fn resumable(&self) -> (usize, u64) {
        let online = self.replicas.iter().filter(|it| it.is_online() && !it.greeting.is_old);
        let awaited = self.reservations.iter().filter(|it| it.channel == INHERITED);
        let offsets = online.map(|it| it.acked).chain(awaited.map(|it| it.offset));
        (offsets.clone().count(), offsets.fold(self.backlog.end(), u64::min))
    }

    /// Keeps the stream for those of the process that this one replaces, until as many have come.
    pub fn await_replicas(&mut self, count: usize, offset: u64, since: UnixMs) {
        let reservation = |_| Reservation { channel: INHERITED, offset, since };
        self.reservations = (0..count).map(reservation).collect();
    }

    /// Whether `main` has been told to open a second connection, and has not yet.
    pub fn awaits_channel(&self, main: u64) -> bool {
        let awaits = |it: &Replica| it.phase == Phase::Pairing && it.greeting.partner.is_none();
        self.replicas.iter().any(|it| it.owner.id == main && awaits(it))
    }

    pub fn has_reservation(&self, channel: u64) -> bool {
        self.reservations.iter().any(|it| it.channel == channel)
    }

    /// Lists a replica, and pairs it with the connection that it has named, if that is there.
    pub fn add_replica(&mut self, mut replica: Replica) {
        let (id, named) = (replica.owner.id, replica.greeting.partner.take());
        self.reservations.retain(|it| Some(it.channel) != named);
        let is_channel = replica.greeting.is_snapshot_channel;
        if !is_channel {
            let awaited = self.reservations.iter().position(|it| it.channel == INHERITED);
            awaited.into_iter().for_each(|index| _ = self.reservations.remove(index));
        }
        let fits = |it: &&mut Replica| {
            it.greeting.is_snapshot_channel != is_channel && it.greeting.partner.is_none()
        };
        if let Some(partner) = named.and_then(|named| self.replica(named)).filter(fits) {
            (partner.greeting.partner, replica.greeting.partner) = (Some(id), named);
            if replica.phase == Phase::Online {
                replica.phase = Phase::Buffering;
            }
        }
        self.replicas.push(replica);
    }

    /// A connection is no longer listed. Its partner goes too, unless the snapshot was complete.
    pub fn part_with(&mut self, gone: &Replica, now: UnixMs) {
        self.reservations.retain(|it| it.channel != gone.owner.id || gone.has_snapshot);
        let is_partner = |it: &Replica| Some(it.owner.id) == gone.greeting.partner;
        let Some(index) = self.replicas.iter().position(is_partner) else { return };
        let partner = &mut self.replicas[index];
        (partner.greeting.partner, partner.last_heard) = (None, now);
        match partner.phase {
            Phase::Buffering if gone.has_snapshot => {
                partner.phase = Phase::Online;
                partner.announce(true);
            }
            Phase::Online => {}
            _ => self.drop_replica(index, "its other connection has gone"),
        }
    }

    pub fn expire_reservations(&mut self, now: UnixMs) {
        let (end, config) = (self.backlog.end(), &self.config);
        self.reservations.retain(|it| {
            (now - it.since) / 1000 <= config.repl_timeout as i64
                && end - it.offset <= hard_limit(config) as u64
        });
        self.trim();
    }
}
