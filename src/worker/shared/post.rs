//! Posts mail to a core, or to wherever its recipients are.

use super::Shared;
use crate::worker::mailbox::{Bundle, Delivery, Message};
use minium_keyspace::ShardSet;
use std::sync::Arc;

impl Shared {
    /// `core` counts only if the message names no connection.
    pub fn post(&self, core: usize, message: Message) {
        self.put(core, message).iter().for_each(|core| self.mesh.ring(core));
    }

    /// Like `post`, for a core that will look at its own mail without being rung.
    pub fn post_from(&self, own: usize, core: usize, message: Message) {
        let others = self.put(core, message).iter().filter(|&core| core != own);
        others.for_each(|core| self.mesh.ring(core));
    }

    pub fn post_to_all(&self, message: impl Fn() -> Message) {
        (0..self.mailboxes.len()).for_each(|core| self.post(core, message()));
    }

    /// Returns the cores that got it.
    fn put(&self, core: usize, message: Message) -> ShardSet {
        if let Message::Deliver(Delivery::Pushes { bundle, is_late, .. }) = message {
            return self.put_pushes(bundle, is_late);
        }
        let homes = message.recipient().map(|owner| (self.homes.lock(), owner));
        let core = homes.as_ref().map_or(core, |(homes, owner)| homes.core_of(*owner));
        self.mailboxes[core].put(message);
        ShardSet::from_iter([core])
    }

    fn put_pushes(&self, bundle: Arc<Bundle>, is_late: bool) -> ShardSet {
        let homes = self.homes.lock();
        let cores: ShardSet = match is_late {
            _ if self.mailboxes.len() == 1 => ShardSet::all(1),
            true => bundle.late_from.iter().map(|&(owner, _)| homes.core_of(owner)).collect(),
            false => {
                let recipients = bundle.pushes.iter().flat_map(|push| push.to.iter());
                recipients.map(|&owner| homes.core_of(owner)).collect()
            }
        };
        // The last core to let go of the bundle must find that it is the last.
        for (core, bundle) in cores.iter().zip(std::iter::repeat_n(bundle, cores.len())) {
            let delivery = Delivery::Pushes { bundle, is_late, moves: homes.moves() };
            self.mailboxes[core].put(Message::Deliver(delivery));
        }
        cores
    }
}
