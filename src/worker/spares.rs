//! A core's empty buffers. It keeps them while the server's budget for working memory lasts, and lets
//! them all go when the housekeeper says so, which is about once a second after any traffic.

use super::connections::Connections;
use super::pipeline::Pipeline;
use minium_base::memory::{Account, budget};
use minium_net::Driver;

/// A core looks at the budget each time that it has allocated, or freed, this much for clients.
const STEP: usize = 32 << 10;

/// The account of the buffers, which are with the pipeline and the driver.
#[derive(Default)]
pub struct Spares {
    /// What it has moved from the clients account to the spare one.
    bytes: usize,
    /// This thread's share of the clients account, when it last looked at the budget.
    tally: isize,
}

impl Spares {
    #[inline]
    pub fn is_over_budget(&self) -> bool {
        if self.has_tally_moved() { budget::check() } else { budget::is_spent() }
    }

    #[inline]
    pub fn has_tally_moved(&self) -> bool {
        Account::Clients.of_this_thread().abs_diff(self.tally) > STEP
    }

    /// Counts them again, and says whether they should be released.
    #[inline(never)]
    pub fn are_too_many(
        &mut self,
        pipeline: &Pipeline<'_>,
        driver: &Driver,
        workers: usize,
    ) -> bool {
        self.count(pipeline, driver);
        budget::check() && self.bytes > (budget::size() / 4 / workers).max(2 * STEP)
    }

    #[cold]
    pub fn release(
        &mut self,
        pipeline: &mut Pipeline<'_>,
        driver: &mut Driver,
        connections: &mut Connections,
    ) {
        pipeline.release_spares();
        driver.release_spares();
        connections.shrink();
        self.count(pipeline, driver);
    }

    fn count(&mut self, pipeline: &Pipeline<'_>, driver: &Driver) {
        let bytes = pipeline.spare_bytes() + driver.spare_bytes();
        let before = std::mem::replace(&mut self.bytes, bytes);
        Account::Clients.transfer(Account::Spare, bytes as isize - before as isize);
        self.tally = Account::Clients.of_this_thread();
    }
}
