//! A core's empty buffers. It keeps them while the server's budget for working memory lasts, and lets
//! them all go when the housekeeper says so, which is about once a second after any traffic.

use super::Worker;
use crate::batch::Batch;
use minium_base::memory::{Account, budget};

/// A core looks at the budget each time that it has allocated, or freed, this much for clients.
const STEP: usize = 32 << 10;

#[derive(Default)]
pub struct Spares {
    #[expect(clippy::vec_box, reason = "batches move in and out")]
    batches: Vec<Box<Batch>>,
    /// What it has moved from the clients account to the spare one.
    bytes: usize,
    /// This thread's share of the clients account, when it last looked at the budget.
    tally: isize,
}

impl Worker<'_> {
    pub(super) fn spare_batch(&mut self) -> Box<Batch> {
        self.spares.batches.pop().unwrap_or_else(|| Batch::new(self.port, self.config.shards))
    }

    /// The batch has been cleared.
    #[inline]
    pub(super) fn keep_spare(&mut self, batch: Box<Batch>) {
        self.spares.batches.push(batch);
    }

    #[inline]
    pub(super) fn tend_spares(&mut self) {
        if self.has_tally_moved() {
            self.count_spares();
            let share = (budget::size() / 4 / self.config.shards).max(2 * STEP);
            if budget::check() && self.spares.bytes > share {
                self.release_spares();
            }
        }
    }

    #[inline]
    pub(super) fn is_over_budget(&self) -> bool {
        if self.has_tally_moved() { budget::check() } else { budget::is_spent() }
    }

    #[inline]
    fn has_tally_moved(&self) -> bool {
        Account::Clients.of_this_thread().abs_diff(self.spares.tally) > STEP
    }

    #[inline(never)]
    fn count_spares(&mut self) {
        let unused = self.filling.is_empty().then_some(&self.filling);
        let batches = self.spares.batches.iter().chain(unused).map(|batch| batch.capacity());
        let bytes = batches.sum::<usize>() + self.driver.spare_bytes();
        let before = std::mem::replace(&mut self.spares.bytes, bytes);
        Account::Clients.transfer(Account::Spare, bytes as isize - before as isize);
        self.spares.tally = Account::Clients.of_this_thread();
    }

    #[cold]
    pub(super) fn release_spares(&mut self) {
        self.spares.batches.clear();
        if self.filling.is_empty() {
            self.filling = Batch::new(self.port, self.config.shards);
        }
        self.driver.release_spares();
        self.connections.shrink();
        self.count_spares();
    }
}
