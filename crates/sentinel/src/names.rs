//! Host names. They are looked up beside the state machine, so a slow name server delays nothing else.

use crate::Sentinel;
use crate::address::Address;
use crate::context::{Action, Context, LONG_AGO, Lookup};
use crate::settings::Millis;
use std::net::IpAddr;

/// How old an answer may be when a message names the host, and when it cannot be reached.
const MAX_AGE: Millis = 10_000;
const MAX_AGE_WHEN_UNREACHABLE: Millis = 1000;
const KEPT_FOR: Millis = 60_000;
/// Each takes the driver a thread.
const MAX_PENDING: usize = 32;

impl Context {
    /// The address that a message names. `None` while its name is first looked up, since only then
    /// can it be told whether that is a known server. Messages are repeated, so none need wait.
    pub fn locate(&mut self, (host, port): (&str, u16)) -> Option<Address> {
        let mut address = Address::new(host, port)?;
        if address.ip.is_none() {
            address.ip = self.look_up(host, MAX_AGE)?;
        }
        Some(address)
    }

    /// Follows a name to wherever it now leads.
    pub fn relocate(&mut self, address: &mut Address) {
        if address.has_name() {
            let found = self.look_up(&address.host, MAX_AGE_WHEN_UNREACHABLE).flatten();
            address.ip = found.or(address.ip);
        }
    }

    /// The last answer, if there has been one.
    fn look_up(&mut self, name: &str, max_age: Millis) -> Option<Option<IpAddr>> {
        let has_room = self.lookups.values().filter(|it| it.is_pending).count() < MAX_PENDING;
        let is_new = !self.lookups.contains_key(name);
        let unasked = Lookup { ip: None, asked_at: LONG_AGO, is_pending: false, has_answer: false };
        let lookup = self.lookups.entry(name.into()).or_insert(unasked);
        if !self.settings.resolves_names {
            lookup.asked_at = self.now;
            if is_new {
                self.warn(format!("Ignoring the host name {name}, since resolve-hostnames is off"));
            }
            return None;
        }
        let is_due = !lookup.has_answer || self.now - lookup.asked_at >= max_age;
        if is_due && has_room && !lookup.is_pending {
            (lookup.asked_at, lookup.is_pending) = (self.now, true);
            self.actions.push(Action::Resolve(name.into()));
        }
        lookup.has_answer.then_some(lookup.ip)
    }

    pub fn forget_old_lookups(&mut self) {
        self.lookups.retain(|_, it| it.is_pending || self.now - it.asked_at < KEPT_FOR);
    }
}

impl Sentinel {
    pub fn resolved(&mut self, name: &str, ip: Option<IpAddr>) {
        let Some(lookup) = self.cx.lookups.get_mut(name) else { return };
        let is_first = !std::mem::replace(&mut lookup.has_answer, true);
        let is_lost = ip.is_none() && (is_first || lookup.ip.is_some());
        (lookup.ip, lookup.is_pending) = (ip, false);
        if is_lost {
            self.cx.warn(format!("Could not resolve the host name {name}"));
        }
        if is_first {
            // It may be a replica's, which a primary's last INFO listed in vain.
            self.groups.values_mut().for_each(|group| group.primary.info_asked_at = LONG_AGO);
        }
    }
}
