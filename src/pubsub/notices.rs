//! Turns what a command did to keys into pushes.

use super::{Pushes, Scope, Subscriptions};
use minium_base::memory::Account;
use minium_keyspace::{Effects, Event, Interest, Notice, OwnedKey};

impl Subscriptions {
    /// Empties `effects.notices`.
    pub fn announce(&self, effects: &mut Effects, pushes: &mut Pushes) {
        let (interest, _account) = (effects.interest, Account::Clients.enter());
        for notice in effects.notices.drain(..) {
            match notice {
                Notice::Event(_, event) if !interest.publishes(event) => {}
                Notice::Event(key, event) => {
                    let (mut db, channels) = (itoa::Buffer::new(), self.channels());
                    let (db, event) = (db.format(key.db).as_bytes(), event.1.as_bytes());
                    for (letter, start, topic, message) in [
                        (b'K', b"__keyspace@", &*key.name, event),
                        (b'E', b"__keyevent@", event, &*key.name),
                    ] {
                        if interest.events.has(letter) {
                            let channel = [start, db, b"__:", topic].concat();
                            channels.publish(Scope::Channel, &channel, message, pushes);
                        }
                    }
                }
                Notice::Fields(key, event, names) => {
                    let channels = self.channels();
                    field_messages(&key, event, &names, interest, |channel, message| {
                        channels.publish(Scope::Channel, channel, message, pushes);
                    });
                }
                Notice::Stale { name, readers, is_clients_doing } => {
                    let author = if is_clients_doing { pushes.cause.client } else { 0 };
                    self.trackers().invalidate(&name, &readers, author, pushes);
                    if interest.broadcasts {
                        pushes.broadcast.push((name, author));
                    }
                }
                Notice::Forgotten { name, readers } => {
                    self.trackers().invalidate(&name, &readers, 0, pushes)
                }
                Notice::Flush => self.trackers().invalidate_all(pushes),
            }
        }
    }
}

/// Calls `publish` with each channel that names a hash's changed fields, and its message.
fn field_messages(
    key: &OwnedKey,
    event: Event,
    names: &[Box<[u8]>],
    interest: Interest,
    mut publish: impl FnMut(&[u8], &[u8]),
) {
    let sized = |name: &[u8]| [name.len().to_string().as_bytes(), b":", name].concat();
    let list = Vec::from_iter(names.iter().map(|name| sized(name))).join(&b',');
    let (db, key, event) = (key.db, &*key.name, event.1.as_bytes());
    let mut send = |kind: &str, topic: &[&[u8]], message: &[&[u8]]| {
        let start = format!("__subkey{kind}@{db}__:").into_bytes();
        publish(&[start, topic.concat()].concat(), &message.concat());
    };
    if interest.events.has(b'S') {
        send("space", &[key], &[event, b"|", &list]);
    }
    if interest.events.has(b'T') {
        send("event", &[event], &[&sized(key), b"|", &list]);
    }
    // A line break in the key would make the channel ambiguous.
    if interest.events.has(b'I') && !key.contains(&b'\n') {
        names.iter().for_each(|name| send("spaceitem", &[key, b"\n", name], &[event]));
    }
    if interest.events.has(b'V') {
        send("spaceevent", &[event, b"|", key], &[&list]);
    }
}
