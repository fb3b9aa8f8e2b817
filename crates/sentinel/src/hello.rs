//! Hellos, by which sentinels find each other and learn of failovers. They are published on every
//! server of a group, and sent straight to each sentinel that is already known.

use crate::Sentinel;
use crate::address::Address;
use crate::context::{Context, LONG_AGO, NO_RENAMES, Name, Renames, Request};
use crate::group::{Group, Watcher};
use crate::probe::{Peers, Probe};
use crate::settings::Millis;
use crate::wire::{HELLO_CHANNEL, Hello};
use minium_base::log::Level;

/// As many groups as this may share a link to a sentinel without being short of room on it.
pub(crate) const MAX_SHARERS: usize = 100;

impl Group {
    pub fn send_hellos(&mut self, cx: &mut Context, peers: &Peers) {
        let primary = self.primary.address().clone();
        let mut greet = |probe: &Probe, sharers, renames: &Renames, sent_at: &mut Millis| {
            if cx.since(*sent_at) < cx.timings.hello_period || !probe.has_room(cx, sharers) {
                return;
            }
            let Some(own) = cx.own_address(probe.link) else { return };
            let hello = Hello {
                sender: (&own.host, own.port),
                id: &cx.my_id,
                current_epoch: cx.current_epoch,
                group: &self.name,
                primary: (&cx.settings.host_of(&primary), primary.port),
                config_epoch: self.config_epoch,
            }
            .to_string();
            *sent_at = cx.now;
            cx.send(probe.link, renames, Request::Unimportant, &["PUBLISH", HELLO_CHANNEL, &hello]);
        };
        for (id, watcher) in &mut self.watchers {
            greet(&peers[id], MAX_SHARERS, NO_RENAMES, &mut watcher.hello_sent_at);
        }
        // PUBLISH waits while writes are paused, and the pings behind it would too.
        let is_paused = self.failover.as_ref().is_some_and(|it| it.handover.ordered_at.is_some());
        let primary = (!is_paused).then_some(&mut self.primary);
        for server in primary.into_iter().chain(&mut self.replicas) {
            greet(&server.probe, 1, &self.options.renames, &mut server.hello_sent_at);
        }
    }

    fn adopt_primary(&mut self, cx: &mut Context, peers: &Peers, hello: &Hello<'_>) {
        let Some(address) = cx.locate(hello.primary) else { return };
        let is_other = !address.is_same(self.primary.address());
        if hello.config_epoch == self.config_epoch {
            if is_other && self.config_epoch > 0 {
                self.break_tie(cx, &address);
            }
            return;
        }
        (self.config_epoch, cx.must_save) = (hello.config_epoch, true);
        if self.failover.as_ref().is_some_and(|it| is_other || it.epoch <= hello.config_epoch) {
            self.end_failover(cx);
        }
        if is_other {
            let sender = self.describe_watcher(cx, hello.id, &peers[hello.id].address);
            self.emit(cx, Level::Warning, "+config-update-from", sender);
            self.switch_to(cx, peers, address, "observer");
        }
    }

    /// Two failovers that did without votes can have the same epoch, and then neither side would
    /// ever yield. One side moves on to a new epoch; chance keeps both from doing so in step.
    fn break_tie(&mut self, cx: &mut Context, rival: &Address) {
        let is_sound = !self.primary.is_down() && !self.primary.report.is_replica;
        // An address that is not known may be another way to reach the same server.
        let is_real = self.find_replica(rival).is_some();
        let may_act = cx.tilt_since.is_none() && self.failover.is_none();
        if is_sound && is_real && may_act && cx.random.bool() {
            self.raise_epoch(cx, cx.current_epoch.saturating_add(1));
            self.config_epoch = cx.current_epoch;
            self.watchers.values_mut().for_each(|watcher| watcher.hello_sent_at = LONG_AGO);
        }
    }
}

impl Sentinel {
    /// Takes a hello that a client has published, or that came through a server.
    pub fn take_hello(&mut self, text: &str) {
        let Some(hello) = Hello::parse(text) else { return };
        if *self.cx.my_id == *hello.id || !self.groups.contains_key(hello.group) {
            return;
        }
        let Some(address) = self.cx.locate(hello.sender) else { return };
        self.note_peer(&hello, &address);

        let (cx, group) = (&mut self.cx, self.groups.get_mut(hello.group).expect("it was found"));
        match group.watchers.get_mut(hello.id) {
            Some(watcher) => watcher.hello_heard_at = cx.now,
            None => {
                group.watchers.insert(hello.id.into(), Watcher::new(cx.now));
                cx.must_save = true;
                let about = group.describe_watcher(cx, hello.id, &address);
                group.emit(cx, Level::Notice, "+sentinel", about);
            }
        }
        group.raise_epoch(cx, hello.current_epoch.max(hello.config_epoch));
        if hello.config_epoch >= group.config_epoch {
            group.adopt_primary(cx, &self.peers, &hello);
        }
    }

    /// Keeps one entry for each id and one for each address, so that nobody is counted twice.
    fn note_peer(&mut self, hello: &Hello<'_>, address: &Address) {
        if self.peers.get(hello.id).is_some_and(|known| known.address.is_same(address)) {
            return;
        }
        let (cx, group) = (&mut self.cx, &self.groups[hello.group]);
        let displaced = self.peers.iter().find(|(_, peer)| peer.address.is_same(address));
        let displaced: Option<Name> = displaced.map(|(id, _)| id.clone());
        if let Some(id) = &displaced {
            let about = group.describe_watcher(cx, id, address);
            group.emit(cx, Level::Notice, "+sentinel-invalid-addr", about);
        }
        if let Some(old) = self.peers.insert(hello.id.into(), Probe::new(address.clone(), cx.now)) {
            cx.close(old.link);
            let (about, host) = (group.describe_primary(cx), cx.settings.host_of(address));
            let message = format!("{about} ip {host} port {} for {}", address.port, hello.id);
            group.emit(cx, Level::Notice, "+sentinel-address-switch", message);
        }
        cx.must_save = true;
        if let Some(id) = displaced {
            self.peers.remove(&id).inspect(|peer| cx.close(peer.link));
            self.groups.values_mut().for_each(|group| _ = group.watchers.remove(&id));
        }
    }
}
