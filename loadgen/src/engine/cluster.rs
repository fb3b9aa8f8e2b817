//! Which node serves each slot, and the redirections that correct that.

use std::str::FromStr;

use super::address::Address;
use crate::frame::{items, scalars, values};
use crate::workload::{SLOTS, is_among, plain_request};

#[derive(Clone)]
pub struct SlotMap {
    pub nodes: Vec<Address>,
    owners: Vec<usize>,
}

/// Where a step is to be sent again.
#[derive(Clone, Copy)]
pub struct Redirect {
    pub node: usize,
    pub is_asking: bool,
}

fn parse<T: FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

impl SlotMap {
    pub fn of_one(address: Address) -> Self {
        Self { nodes: vec![address], owners: vec![0; SLOTS] }
    }

    /// Reads the reply that `asked` gave to CLUSTER SLOTS.
    pub fn from_reply(reply: &[u8], asked: &Address) -> Option<Self> {
        let mut map = Self { nodes: Vec::new(), owners: vec![0; SLOTS] };
        for range in items(reply) {
            let mut fields = items(range);
            let mut slot = || parse::<usize>(scalars(fields.next()?).next()?);
            let (first, last) = (slot()?, slot()?);
            let mut primary = items(fields.next()?).map(|field| scalars(field).next());
            let host = str::from_utf8(primary.next()?.unwrap_or_default()).ok()?;
            let node = map.node_at(host, parse(primary.next()??)?, asked.host());
            map.owners.get_mut(first..=last)?.fill(node);
        }
        (!map.nodes.is_empty()).then_some(map)
    }

    pub fn owner(&self, slot: u16) -> usize {
        self.owners[usize::from(slot)]
    }

    /// A node that gives no host means that of the one which was asked.
    fn node_at(&mut self, host: &str, port: u16, asked: &str) -> usize {
        let host = if matches!(host, "" | "?") { asked } else { host.trim_matches(['[', ']']) };
        let address = Address::Tcp { host: host.into(), port };
        self.nodes.iter().position(|known| *known == address).unwrap_or_else(|| {
            self.nodes.push(address);
            self.nodes.len() - 1
        })
    }

    /// What to do about an error from `node`, if it is MOVED, ASK or TRYAGAIN.
    #[cold]
    pub fn follow(&mut self, error: &[u8], node: usize) -> Option<Redirect> {
        let words = Vec::from_iter(str::from_utf8(error).ok()?.split(' '));
        let [kind @ ("MOVED" | "ASK"), slot, place] = words[..] else {
            return (words[0] == "TRYAGAIN").then_some(Redirect { node, is_asking: false });
        };
        let (host, port) = place.rsplit_once(':')?;
        let slot = slot.parse().ok().filter(|&slot: &usize| slot < SLOTS)?;
        let asked = self.nodes[node].host().to_owned();
        let node = self.node_at(host, port.parse().ok()?, &asked);
        if kind == "MOVED" {
            self.owners[slot] = node;
        }
        Some(Redirect { node, is_asking: kind == "ASK" })
    }
}

/// The commands of a request, each with the ASKING that must go before it. One lasts for a whole
/// transaction.
pub fn with_asking(request: &[u8]) -> impl Iterator<Item = (Option<Vec<u8>>, &[u8])> {
    let mut is_queued = false;
    values(request).map(move |command| {
        let asking = (!is_queued).then(|| plain_request(&["ASKING"]));
        let name = scalars(command).next().unwrap_or_default();
        is_queued = is_among("MULTI", name) || (is_queued && !is_among("EXEC DISCARD", name));
        (asking, command)
    })
}
