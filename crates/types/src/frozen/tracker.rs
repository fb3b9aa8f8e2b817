//! Joins a collection that goes on changing to the walk that reads it as it was.

use minium_base::memory::Account;
use std::sync::{Arc, Mutex};

/// A collection that tells a walk of each change, before making it. Its `Drop` calls `leave_to_walk`.
pub trait Freezable: Default {
    /// How far the reading has come, and what has changed ahead of that.
    type Walk;

    fn tracker(&mut self) -> &mut Tracker<Self>;

    fn start_walk(&mut self, walk: Self::Walk) -> View<Self> {
        let shared = Arc::new(Mutex::new(Shared { walk, remains: None }));
        *self.tracker() = Tracker(Some(Arc::clone(&shared)));
        View(shared)
    }

    fn thaw(&mut self) {
        *self.tracker() = Tracker(None);
    }

    /// If a walk still needs the collection, moves all of it there.
    #[inline]
    fn leave_to_walk(&mut self) {
        if let Some(shared) = self.tracker().0.take() {
            shared.lock().unwrap().remains = Some(std::mem::take(self));
        }
    }
}

/// Only whoever holds the value's shard takes its lock, so nobody waits for it.
struct Shared<C: Freezable> {
    walk: C::Walk,
    /// The collection, once its value has dropped it for another form.
    remains: Option<C>,
}

/// The collection's end of the link. A copy of the collection has none.
#[derive(Default)]
pub struct Tracker<C: Freezable>(Option<Arc<Mutex<Shared<C>>>>);

impl<C: Freezable> Clone for Tracker<C> {
    fn clone(&self) -> Self {
        Self(None)
    }
}

impl<C: Freezable> Tracker<C> {
    #[inline(always)]
    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    /// Calls `note` if there is a walk.
    #[inline(always)]
    pub fn tell(&self, note: impl FnOnce(&mut C::Walk)) {
        #[cold]
        #[inline(never)]
        fn tell<C: Freezable>(shared: &Mutex<Shared<C>>, note: impl FnOnce(&mut C::Walk)) {
            let _account = Account::Snapshot.enter();
            note(&mut shared.lock().unwrap().walk);
        }
        if let Some(shared) = &self.0 {
            tell(shared, note);
        }
    }
}

/// The reader's end of the link.
pub struct View<C: Freezable>(Arc<Mutex<Shared<C>>>);

impl<C: Freezable> View<C> {
    /// `live` is whatever is in the collection's place by now.
    pub fn read<R>(&self, live: Option<&C>, read: impl FnOnce(&mut C::Walk, &C) -> R) -> R {
        let Shared { walk, remains } = &mut *self.0.lock().unwrap();
        read(walk, remains.as_ref().or(live).expect("it is in its place until it is dropped"))
    }
}
