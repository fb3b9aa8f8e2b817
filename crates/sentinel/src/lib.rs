//! One sentinel's side of Redis Sentinel's protocol, as a state machine. It is handed replies and the
//! time, and leaves actions for whoever has the sockets. It reads no clock and does no I/O.
//!
//! Its driver calls `set_time` before anything else that it calls. If `must_save`, it writes
//! `to_lines` to the file and then calls `saved`. Until it has, no new vote is given or counted.

#![forbid(unsafe_code)]

mod address;
mod admin;
mod context;
mod election;
mod failover;
mod file;
mod group;
mod handover;
mod hello;
mod monitor;
mod names;
mod probe;
mod reports;
mod scripts;
mod server;
mod settings;
pub mod wire;

#[cfg(test)]
mod simulation;

pub use address::Address;
pub use context::{Action, Crashes, LinkId, ScriptId};
pub use election::Opinion;
pub use group::Cause;
pub use reports::{Fields, PendingScript, Summary};
pub use settings::{Millis, Rejection, Settings, Timings};

use context::{Context, Name, Owner, Request};
use group::{Group, Stage};
use minium_base::log::Level;
use probe::Peers;
use std::collections::BTreeMap;
use std::net::IpAddr;
use wire::Value;

const TICK_PERIOD: Millis = 100;

pub struct Sentinel {
    cx: Context,
    groups: BTreeMap<Name, Group>,
    peers: Peers,
    allows_script_changes: bool,
    /// The driver's last reading.
    clock: Option<Millis>,
    tilts: u64,
}

impl Sentinel {
    /// One that watches nothing. It keeps `id` unless its file has another.
    pub fn new(id: &str, port: u16, own_password: &[u8], seed: u64) -> Self {
        let cx = Context {
            now: 0,
            my_id: id.into(),
            port,
            own_password: own_password.into(),
            current_epoch: 0,
            settings: Settings::default(),
            timings: Timings::default(),
            crashes: Crashes::default(),
            tilt_since: None,
            actions: Vec::new(),
            must_save: true,
            save_time: 0,
            links: BTreeMap::new(),
            lookups: BTreeMap::new(),
            scripts: Default::default(),
            last_id: 0,
            random: fastrand::Rng::with_seed(seed),
        };
        let (groups, peers) = Default::default();
        Self { cx, groups, peers, allows_script_changes: false, clock: None, tilts: 0 }
    }

    /// If the clock has jumped, or the process has stood still, then what looks like the silence of
    /// others may be its own. It goes into TILT: it keeps listening, and for a while decides nothing.
    pub fn set_time(&mut self, clock: Millis) {
        let (cx, step) = (&mut self.cx, clock - self.clock.replace(clock).unwrap_or(clock));
        cx.now += step.max(0);
        if step < 0 || step > cx.timings.tilt_trigger {
            (cx.tilt_since, self.tilts) = (Some(cx.now), self.tilts + 1);
            cx.emit(Level::Warning, "+tilt", "#tilt mode entered".into());
        } else if cx.tilt_since.take_if(|at| cx.now - *at >= cx.timings.tilt_period).is_some() {
            cx.emit(Level::Warning, "-tilt", "#tilt mode exited".into());
        }
    }

    /// How long after one `tick` the next is due.
    pub fn tick_period(&self) -> Millis {
        let is_handing_over = self.groups.values().any(|it| it.stage() == Some(Stage::Handover));
        if is_handing_over { handover::POLL_PERIOD } else { TICK_PERIOD }
    }

    pub fn tick(&mut self) {
        let cx = &mut self.cx;
        self.groups.values_mut().for_each(|group| group.advance(cx, &mut self.peers));
        let finished = cx.links.extract_if(.., |_, link| {
            link.closes_at.is_some_and(|at| link.pending.is_empty() || cx.now >= at)
        });
        cx.actions.extend(finished.map(|(id, _)| Action::Close(id)));
        cx.forget_old_lookups();
        cx.run_scripts();
    }

    pub fn take_actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.cx.actions)
    }

    pub fn has_actions(&self) -> bool {
        !self.cx.actions.is_empty()
    }

    pub fn must_save(&self) -> bool {
        self.cx.must_save
    }

    /// The lines that `to_lines` would now give are on disk, and it `took` so long to put them there.
    pub fn saved(&mut self, took: Millis) {
        (self.cx.must_save, self.cx.save_time) = (false, took.max(self.cx.save_time / 2));
        for group in self.groups.values_mut() {
            if std::mem::take(&mut group.vote.is_unsaved) {
                group.advance(&mut self.cx, &mut self.peers);
            }
        }
    }

    pub fn connected(&mut self, id: LinkId, own_ip: IpAddr) {
        let Some(link) = self.cx.links.get_mut(&id) else { return };
        link.own_ip = Some(own_ip);
        if let Owner::Group(name) = link.owner.clone() {
            self.advance(&name);
        }
    }

    pub fn closed(&mut self, id: LinkId) {
        if let Some(Owner::Group(name)) = self.cx.links.remove(&id).map(|link| link.owner) {
            self.advance(&name);
        }
    }

    pub fn receive(&mut self, id: LinkId, reply: Value) {
        let Some(link) = self.cx.links.get_mut(&id) else { return };
        link.heard_at = self.cx.now;
        match (link.pending.pop_front(), link.owner.clone()) {
            (None, _) => match &reply {
                Value::Array(items) if let [_, _, Value::Text(hello)] = &items[..] => {
                    self.take_hello(hello)
                }
                _ => self.cx.close(id),
            },
            (Some(request), Owner::Peer(peer)) => self.take_peer_reply(&peer, request, &reply),
            (Some(request), Owner::Group(name)) => {
                let group = self.groups.get_mut(&name);
                if group.is_some_and(|group| group.take_reply(&mut self.cx, id, request, reply)) {
                    self.advance(&name);
                }
            }
        }
    }

    fn take_peer_reply(&mut self, id: &str, request: Request, reply: &Value) {
        let (cx, Some(probe)) = (&mut self.cx, self.peers.get_mut(id)) else { return };
        match request {
            Request::Ping => probe.take_pong(cx, reply),
            Request::Auth => probe.complain(cx, "AUTH", reply),
            Request::Opinion { group: name, config_epoch, vote_epoch } => {
                probe.complain(cx, "SENTINEL IS-MASTER-DOWN-BY-ADDR", reply);
                // After a switch, it is an opinion of another server.
                let group = self.groups.get_mut(&name).filter(|it| it.config_epoch == config_epoch);
                group.into_iter().for_each(|it| it.take_opinion(cx.now, id, vote_epoch, reply));
                self.advance(&name);
            }
            _ => {}
        }
    }

    fn advance(&mut self, name: &str) {
        if let Some(group) = self.groups.get_mut(name) {
            group.advance(&mut self.cx, &mut self.peers);
        }
    }
}
