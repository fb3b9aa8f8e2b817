//! A pretend data server: as much of replication, pauses and FAILOVER as a sentinel can see.

use crate::Millis;
use std::fmt::Write;

pub const PORT: u16 = 6379;

pub fn host_of(node: usize) -> String {
    format!("10.0.0.{node}")
}

pub fn node_at(host: &str) -> usize {
    host.rsplit('.').next().unwrap().parse().unwrap()
}

#[derive(Clone, Default)]
pub struct Store {
    pub boots: u32,
    pub following: Option<usize>,
    /// As its configuration file has it.
    pub saved_following: Option<usize>,
    pub is_link_up: bool,
    pub link_up_at: Option<Millis>,
    /// On a primary, how many writes it has acknowledged.
    pub offset: u64,
    pub paused_until: Millis,
    /// FAILOVER's target and deadline.
    pub handover: Option<(usize, Millis)>,
}

impl Store {
    pub fn restart(&mut self) {
        let Self { boots, saved_following, offset, .. } = *self;
        let following = saved_following;
        *self = Self { boots: boots + 1, following, saved_following, offset, ..Self::default() };
    }

    pub fn follow(&mut self, primary: Option<usize>) {
        if self.following != primary {
            (self.following, self.is_link_up) = (primary, false);
        }
    }

    pub fn is_paused(&self, now: Millis) -> bool {
        now < self.paused_until || self.handover.is_some()
    }
}

pub fn info(stores: &[Store], node: usize, now: Millis) -> String {
    let store = &stores[node];
    let state = store.handover.map_or("no-failover", |_| "waiting-for-sync");
    let mut text = format!(
        "run_id:{node}-{}\r\nmaster_repl_offset:{}\r\nmaster_failover_state:{state}\r\nrole:{}\r\n",
        store.boots,
        store.offset,
        store.following.map_or("master", |_| "slave"),
    );
    if let Some(primary) = store.following {
        let (host, status) = (host_of(primary), if store.is_link_up { "up" } else { "down" });
        let seconds = store.link_up_at.map_or(-1, |at| (now - at) / 1000);
        _ = write!(
            text,
            "master_host:{host}\r\nmaster_port:{PORT}\r\nmaster_link_status:{status}\r\n\
             master_link_down_since_seconds:{seconds}\r\n"
        );
    }
    for (index, other) in stores.iter().enumerate() {
        if other.following == Some(node) && other.is_link_up {
            _ = write!(text, "slave{index}:ip={},port={PORT},state=online\r\n", host_of(index));
        }
    }
    text
}
