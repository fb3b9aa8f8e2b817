//! Joins a collection that goes on changing to the walks that read it as it was.

use minium_base::memory::Account;
use std::collections::VecDeque;
use std::iter::repeat_n;
use std::sync::{Arc, Mutex};

/// A collection that tells its walks of each change, before making it. Its `Drop` calls `leave_to_walk`.
pub trait Freezable: Default {
    /// How far the reading has come, and what has changed ahead of that.
    type Walk;

    fn tracker(&mut self) -> &mut Tracker<Self>;

    /// For a snapshot.
    fn start_walk(&mut self, walk: Self::Walk) -> View<Self> {
        let shared = Arc::new(Mutex::new(Shared { walk, remains: None }));
        self.tracker().change(|walks| walks.save = Some(Arc::clone(&shared)));
        View(shared)
    }

    /// Ends the snapshot's walk.
    fn thaw(&mut self) {
        if self.tracker().is_on() {
            self.tracker().change(|walks| walks.save = None);
        }
    }

    /// For a command. Each call of `step` reads a slice, and says whether the read is over.
    fn start_read(&mut self, walk: Self::Walk, step: Step<Self>) {
        self.tracker().change(|walks| walks.reads.push_back((walk, step)));
    }

    /// Gives the oldest read one step, and says whether any is left.
    fn advance_read(&mut self) -> bool {
        let mut tracker = std::mem::take(self.tracker());
        let has_more = tracker.change(|walks| {
            walks.reads.pop_front_if(|(walk, step)| step(walk, self));
            !walks.reads.is_empty()
        });
        *self.tracker() = tracker;
        has_more
    }

    /// Finishes its reads, and moves all of it to a snapshot that still needs it. A large collection
    /// is dropped on the reclaim thread, so no core waits for this.
    #[inline]
    fn leave_to_walk(&mut self) {
        #[cold]
        fn leave<C: Freezable>(collection: &mut C) {
            while collection.advance_read() {}
            if let Some(save) = collection.tracker().change(|walks| walks.save.take()) {
                save.lock().unwrap().remains = Some(std::mem::take(collection));
            }
        }
        if self.tracker().is_on() {
            leave(self);
        }
    }
}

pub type Step<C> = Box<dyn FnMut(&mut <C as Freezable>::Walk, &C) -> bool + Send>;

/// Only whoever holds the value's shard takes its lock, so nobody waits for it.
struct Shared<C: Freezable> {
    walk: C::Walk,
    /// The collection, once its value has dropped it for another form.
    remains: Option<C>,
}

struct Walks<C: Freezable> {
    save: Option<Arc<Mutex<Shared<C>>>>,
    /// Oldest first.
    reads: VecDeque<(C::Walk, Step<C>)>,
}

/// The collection's end of the links, which is `None` without any. A copy of the collection has none.
#[derive(Default)]
pub struct Tracker<C: Freezable>(Option<Box<Mutex<Walks<C>>>>);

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

    pub fn has_reads(&self) -> bool {
        self.0.as_ref().is_some_and(|walks| !walks.lock().unwrap().reads.is_empty())
    }

    fn change<R>(&mut self, change: impl FnOnce(&mut Walks<C>) -> R) -> R {
        let none = || Box::new(Mutex::new(Walks { save: None, reads: VecDeque::new() }));
        let walks = self.0.get_or_insert_with(none).get_mut().unwrap();
        let outcome = change(walks);
        if walks.save.is_none() && walks.reads.is_empty() {
            self.0 = None;
        }
        outcome
    }

    /// Calls `note` for each walk.
    #[inline(always)]
    pub fn tell(&self, mut note: impl FnMut(&mut C::Walk)) {
        self.give((), |walk, ()| note(walk));
    }

    /// Like `tell`, with a copy of `item` for each.
    #[inline(always)]
    pub fn give<T: Clone>(&self, item: T, note: impl FnMut(&mut C::Walk, T)) {
        #[cold]
        #[inline(never)]
        fn give<C: Freezable, T: Clone>(
            walks: &Mutex<Walks<C>>,
            item: T,
            mut note: impl FnMut(&mut C::Walk, T),
        ) {
            let Walks { save, reads } = &mut *walks.lock().unwrap();
            let mut items = repeat_n(item, reads.len() + usize::from(save.is_some()));
            let _account = Account::Clients.enter();
            reads.iter_mut().zip(&mut items).for_each(|((walk, _), item)| note(walk, item));
            let _account = Account::Snapshot.enter();
            if let Some((save, item)) = save.as_ref().zip(items.next()) {
                note(&mut save.lock().unwrap().walk, item);
            }
        }
        if let Some(walks) = &self.0 {
            give(walks, item, note);
        }
    }
}

/// A snapshot's end of its link.
pub struct View<C: Freezable>(Arc<Mutex<Shared<C>>>);

impl<C: Freezable> View<C> {
    /// `live` is whatever is in the collection's place by now.
    pub fn read<R>(&self, live: Option<&C>, read: impl FnOnce(&mut C::Walk, &C) -> R) -> R {
        let Shared { walk, remains } = &mut *self.0.lock().unwrap();
        read(walk, remains.as_ref().or(live).expect("it is in its place until it is dropped"))
    }
}
