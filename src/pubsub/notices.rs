//! Turns what a command did to keys into pushes.

use super::{Pushes, Scope, Subscriptions};
use minium_base::memory::Account;
use minium_keyspace::{Effects, Notice};

impl Subscriptions {
    /// Empties `effects.notices`.
    pub fn announce(&self, effects: &mut Effects, pushes: &mut Pushes) {
        let (interest, _account) = (effects.interest, Account::Clients.enter());
        for notice in effects.notices.drain(..) {
            match notice {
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
