//! Subscriptions to channels, patterns and sharded channels.

use super::{Kind, Pushes, Recipients};
use minium_base::glob;
use minium_base::memory::Account;
use minium_base::resp::Reply;
use minium_keyspace::waiters::ClientHandle;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Channel,
    Pattern,
    Sharded,
}

impl Scope {
    pub const ALL: [Scope; 3] = [Scope::Channel, Scope::Pattern, Scope::Sharded];
}

type Name = Arc<[u8]>;

#[derive(Default)]
pub struct Channels {
    /// For each scope. A push shares its list of subscribers, which is copied only if it changes
    /// while the push is on its way.
    subscribers: [BTreeMap<Name, Arc<Vec<ClientHandle>>>; 3],
    by_client: BTreeMap<u64, Subscriber>,
}

struct Subscriber {
    owner: ClientHandle,
    names: [BTreeSet<Name>; 3],
    bytes: usize,
}

/// About what a subscription takes, besides its name.
const SUBSCRIPTION_BYTES: usize = 128;

fn place(subscribers: &[ClientHandle], owner: ClientHandle) -> Result<usize, usize> {
    subscribers.binary_search_by_key(&owner.id, |other| other.id)
}

impl Channels {
    /// How many clients have a subscription.
    pub fn clients(&self) -> usize {
        self.by_client.len()
    }

    /// Every name that has a subscriber.
    pub fn names(&self, scope: Scope) -> impl ExactSizeIterator<Item = &[u8]> {
        self.subscribers[scope as usize].keys().map(|name| &**name)
    }

    pub fn count_subscribers(&self, scope: Scope, name: &[u8]) -> usize {
        self.subscribers[scope as usize].get(name).map_or(0, |owners| owners.len())
    }

    pub fn names_of(&self, client: u64, scope: Scope) -> impl Iterator<Item = &Name> {
        self.by_client.get(&client).into_iter().flat_map(move |own| &own.names[scope as usize])
    }

    /// How many subscriptions a client has in each scope.
    pub fn counts_of(&self, client: u64) -> [usize; 3] {
        self.by_client.get(&client).map_or([0; 3], |own| own.names.each_ref().map(BTreeSet::len))
    }

    pub(super) fn bytes_of(&self, client: u64) -> usize {
        self.by_client.get(&client).map_or(0, |own| own.bytes)
    }

    pub fn subscribe(&mut self, owner: ClientHandle, scope: Scope, name: &[u8]) {
        let entry = self.subscribers[scope as usize].entry(name.into());
        let new = || Subscriber { owner, names: Default::default(), bytes: 0 };
        let own = self.by_client.entry(owner.id).or_insert_with(new);
        if own.names[scope as usize].insert(Arc::clone(entry.key())) {
            own.bytes += name.len() + SUBSCRIPTION_BYTES;
        }
        let owners = entry.or_default();
        if let Err(index) = place(owners, owner) {
            Arc::make_mut(owners).insert(index, owner);
        }
    }

    pub fn unsubscribe(&mut self, owner: ClientHandle, scope: Scope, name: &[u8]) {
        let Some(own) = self.by_client.get_mut(&owner.id) else { return };
        if own.names[scope as usize].remove(name) {
            own.bytes -= name.len() + SUBSCRIPTION_BYTES;
        }
        if own.names.iter().all(BTreeSet::is_empty) {
            self.by_client.remove(&owner.id);
        }
        self.strike_off(owner, scope, name);
    }

    /// Ends the subscriptions to the sharded channels that are not `is_served`. Returns each
    /// subscriber, with the frame that tells it so, less its first byte.
    pub fn end_sharded(
        &mut self,
        is_served: impl Fn(&[u8]) -> bool,
    ) -> Vec<(ClientHandle, Vec<u8>)> {
        let gone =
            self.subscribers[Scope::Sharded as usize].iter().filter(|(name, _)| !is_served(name));
        let gone = Vec::from_iter(
            gone.flat_map(|(name, owners)| owners.iter().map(|owner| (*owner, Arc::clone(name)))),
        );
        let end = |(owner, name): (ClientHandle, Name)| {
            self.unsubscribe(owner, Scope::Sharded, &name);
            let mut frame = Reply::default();
            frame.raw(b"3\r\n");
            [b"sunsubscribe", &*name].into_iter().for_each(|word| frame.bulk(word));
            frame.count(self.counts_of(owner.id)[Scope::Sharded as usize]);
            (owner, frame.bytes)
        };
        gone.into_iter().map(end).collect()
    }

    pub(super) fn forget(&mut self, client: u64) {
        let Some(Subscriber { owner, names: own, .. }) = self.by_client.remove(&client) else {
            return;
        };
        for (scope, names) in Scope::ALL.into_iter().zip(own) {
            names.iter().for_each(|name| self.strike_off(owner, scope, name));
        }
    }

    fn strike_off(&mut self, owner: ClientHandle, scope: Scope, name: &[u8]) {
        let subscribers = &mut self.subscribers[scope as usize];
        let Some(owners) = subscribers.get_mut(name) else { return };
        match place(owners, owner) {
            Ok(_) if owners.len() == 1 => _ = subscribers.remove(name),
            Ok(index) => _ = Arc::make_mut(owners).remove(index),
            Err(_) => {}
        }
    }

    /// Returns how many subscriptions the message reaches. `scope` is not `Pattern`.
    pub fn publish(
        &self,
        scope: Scope,
        channel: &[u8],
        message: &[u8],
        pushes: &mut Pushes,
    ) -> usize {
        let _account = Account::Clients.enter();
        let mut reached = 0;
        let mut send = |words: &[&[u8]], owners: &Arc<Vec<ClientHandle>>| {
            let mut frame = Reply::default();
            frame.bytes.reserve(words.iter().map(|word| word.len() + 16).sum());
            frame.raw(&[b'0' + words.len() as u8, b'\r', b'\n']);
            words.iter().for_each(|word| frame.bulk(word));
            pushes.add(Kind::Message, frame.bytes, Recipients::Many(Arc::clone(owners)));
            reached += owners.len();
        };
        if let Some(owners) = self.subscribers[scope as usize].get(channel) {
            send(
                &[if scope == Scope::Sharded { b"smessage" } else { b"message" }, channel, message],
                owners,
            );
        }
        if scope == Scope::Channel {
            for (pattern, owners) in &self.subscribers[Scope::Pattern as usize] {
                if glob::matches(pattern, channel) {
                    send(&[b"pmessage", pattern, channel, message], owners);
                }
            }
        }
        reached
    }
}
