//! What must wait until some batch has been answered: deliveries that would overtake replies which
//! were let out before them, and the actions that follow a change of access rules.

use super::mailbox::Delivery;
use minium_keyspace::waiters::ClientHandle;
use std::collections::VecDeque;
use std::sync::Arc;

/// What a core must do once the batches that it has begun are answered.
pub enum DeferredAction {
    /// Ends the subscriptions and waits that the rules no longer allow.
    Review,
    /// The last core to let go of this releases the connection.
    PassWorkerBarrier(Arc<ClientHandle>),
}

/// Each entry has the number of the batch that must be answered first.
#[derive(Default)]
pub struct Deliveries {
    postponed: VecDeque<(u64, Delivery)>,
    actions: VecDeque<(u64, DeferredAction)>,
    let_out_through: u64,
    answered_through: u64,
}

impl Deliveries {
    pub fn note_let_out(&mut self, number: u64) {
        self.let_out_through = self.let_out_through.max(number);
    }

    #[inline]
    pub fn note_answered(&mut self, number: u64) {
        self.answered_through = number;
    }

    /// Returns the delivery if it can be made now, and otherwise keeps it.
    #[inline]
    pub fn admit(&mut self, delivery: Delivery) -> Option<Delivery> {
        if self.answered_through >= self.let_out_through {
            return Some(delivery);
        }
        self.postponed.push_back((self.let_out_through, delivery));
        None
    }

    pub fn has_postponed(&self) -> bool {
        !self.postponed.is_empty()
    }

    #[inline]
    pub fn take_due(&mut self) -> Option<Delivery> {
        Some(self.postponed.pop_front_if(|(after, _)| *after <= self.answered_through)?.1)
    }

    pub fn defer(&mut self, after: u64, action: DeferredAction) {
        self.actions.push_back((after, action));
    }

    #[inline]
    pub fn has_actions(&self) -> bool {
        !self.actions.is_empty()
    }

    pub fn take_due_action(&mut self) -> Option<DeferredAction> {
        Some(self.actions.pop_front_if(|(after, _)| *after <= self.answered_through)?.1)
    }
}
