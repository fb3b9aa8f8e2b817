//! The keys that modules' blocked clients and blocked calls wait on.

use crate::hooks::{self, IS_UNSETTLED, Need};
use crate::scope;
use minium_keyspace::Key;
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

#[derive(Clone, Copy, PartialEq)]
pub enum Signal {
    /// The key is new, or a module says that it is worth a look.
    Ready,
    Changed,
    Removed,
}

/// Takes the key, what has happened to it, and whether it exists now.
pub type Waker = Arc<dyn Fn(&[u8], Signal, bool) + Send + Sync>;

type Place = (usize, Vec<u8>);

struct State {
    /// Each key's waiters, by ids that are in order of arrival.
    queues: BTreeMap<Place, BTreeMap<u64, Waker>>,
    signals: VecDeque<(Place, Signal)>,
}

static STATE: Mutex<State> =
    Mutex::new(State { queues: BTreeMap::new(), signals: VecDeque::new() });
static HAS_WAITERS: AtomicBool = AtomicBool::new(false);

fn edit_queues(edit: impl FnOnce(&mut BTreeMap<Place, BTreeMap<u64, Waker>>)) {
    let queues = &mut STATE.lock().unwrap().queues;
    edit(queues);
    if HAS_WAITERS.swap(!queues.is_empty(), SeqCst) == queues.is_empty() {
        let classes = hooks::NEW | hooks::REMOVED | hooks::LIST | hooks::SORTED_SET | hooks::STREAM;
        hooks::set_need(Need::Waiters, if queues.is_empty() { 0 } else { classes });
    }
}

pub fn add(id: u64, db: usize, keys: &[Vec<u8>], waker: &Waker) {
    edit_queues(|queues| {
        for key in keys {
            queues.entry((db, key.clone())).or_default().insert(id, Arc::clone(waker));
        }
    });
}

pub fn remove(id: u64, db: usize, keys: &[Vec<u8>]) {
    edit_queues(|queues| {
        for place in keys.iter().map(|key| (db, key.clone())) {
            if let Some(queue) = queues.get_mut(&place)
                && queue.remove(&id).is_some()
                && queue.is_empty()
            {
                queues.remove(&place);
            }
        }
    });
}

/// Says whether anybody waits on the key.
#[inline]
pub fn signal(db: usize, key: &[u8], signal: Signal) -> bool {
    HAS_WAITERS.load(SeqCst) && add_signal((db, key.to_vec()), signal)
}

fn add_signal(place: Place, signal: Signal) -> bool {
    let State { queues, signals } = &mut *STATE.lock().unwrap();
    let is_awaited = queues.contains_key(&place);
    let entry = (place, signal);
    if is_awaited && !signals.contains(&entry) {
        signals.push_back(entry);
        IS_UNSETTLED.store(true, SeqCst);
    }
    is_awaited
}

/// After whole databases have changed.
pub fn signal_all(is_meant: impl Fn(usize) -> bool, signal: Signal) {
    let State { queues, signals } = &mut *STATE.lock().unwrap();
    for place in queues.keys().filter(|(db, _)| is_meant(*db)) {
        signals.push_back((place.clone(), signal));
        IS_UNSETTLED.store(true, SeqCst);
    }
}

/// Wakes the waiters of one key, and says whether there was one. Every shard is held.
pub fn serve_next() -> bool {
    let Some((place, signal)) = STATE.lock().unwrap().signals.pop_front() else { return false };
    let after = |id: u64| {
        let state = STATE.lock().unwrap();
        state.queues.get(&place)?.range(id + 1..).next().map(|(id, it)| (*id, Arc::clone(it)))
    };
    let mut last = 0;
    while let Some((id, waker)) = after(last) {
        let exists = scope::with_db(place.0, |db| db.peek(Key::new(&place.1)).is_some());
        waker(&place.1, signal, exists == Some(true));
        last = id;
    }
    true
}
