//! How the journal shows each write to the slots that are on their way to another node.

use minium_base::memory::Account;
use smallvec::SmallVec;
use std::sync::Arc;

pub trait Export: Send + Sync {
    /// The write's shards are still held, so writes to any one key come in their order.
    fn see(&self, db: usize, words: &[&[u8]]);
}

pub(crate) type Exports = Option<Arc<[Arc<dyn Export>]>>;

#[cold]
pub(crate) fn offer(exports: &Exports, db: usize, first: &[&[u8]], rest: &[&[u8]]) {
    let _account = Account::Journal.enter();
    let words = SmallVec::<[_; 16]>::from_iter(first.iter().chain(rest).copied());
    exports.iter().flat_map(|all| all.iter()).for_each(|export| export.see(db, &words));
}
