//! Keyspace events, and the jobs that they leave for the end of a command.

use super::events::{self, Event};
use crate::agenda;
use crate::context::Context;
use crate::ffi::{ERR, OK, Opaque, Text, c_string, exports, ok_if};
use crate::hooks::{self, IS_UNSETTLED, Need};
use crate::interface::{Server, host};
use crate::module::{Module, TAKES_NESTED_EVENTS};
use crate::scope::{self, with_db, with_server};
use crate::string::{Held, Str};
use crate::waiting::{self, Signal};
use minium_keyspace::{Class, Notice, OwnedKey};
use std::collections::{BTreeSet, VecDeque};
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

const ALL_FLAGS: c_int = (1 << 15) - 1;

struct Subscriber {
    module: &'static Module,
    classes: u16,
    callback: extern "C" fn(Opaque, c_int, Text, Str) -> c_int,
    is_running: AtomicBool,
}

static SUBSCRIBERS: Mutex<Vec<Arc<Subscriber>>> = Mutex::new(Vec::new());
/// Events that came while only some shards were held.
static LATE: Mutex<VecDeque<(u16, &str, OwnedKey)>> = Mutex::new(VecDeque::new());
static JOBS: Mutex<VecDeque<agenda::Task>> = Mutex::new(VecDeque::new());

fn edit(edit: impl FnOnce(&mut Vec<Arc<Subscriber>>)) {
    let subscribers = &mut *SUBSCRIBERS.lock().unwrap();
    edit(subscribers);
    hooks::set_need(Need::Subscribers, subscribers.iter().fold(0, |all, it| all | it.classes));
}

pub fn forget(module: &Module) {
    edit(|subscribers| subscribers.retain(|subscriber| subscriber.module != module));
}

fn subscribers_to(class: u16) -> Vec<Arc<Subscriber>> {
    SUBSCRIBERS.lock().unwrap().iter().filter(|it| it.classes & class != 0).cloned().collect()
}

/// Every shard is held.
fn tell(class: u16, name: &str, key: &OwnedKey) {
    let removal = match class {
        hooks::GENERIC if name == minium_keyspace::Event::DEL.1 => Some(0),
        hooks::EXPIRED => Some(1),
        hooks::EVICTED => Some(2),
        hooks::OVERWRITTEN => Some(3),
        _ => None,
    };
    removal.inspect(|&cause| events::fire(&Event::Key { cause, key }));
    for subscriber in subscribers_to(class) {
        let Subscriber { module, callback, is_running, .. } = &*subscriber;
        let was_running = is_running.swap(true, SeqCst);
        if !was_running || module.has_option(TAKES_NESTED_EVENTS) {
            let (name, held) = (c_string(name.as_bytes()), Held::new(&key.name));
            let context = Context::new(Some(module), key.db);
            context.run(|context| callback(context, class.into(), Text::of(&name), held.0));
        }
        is_running.store(was_running, SeqCst);
    }
}

/// Tells modules of an event of one of the classes in `hooks::interest`. Where only some shards are
/// held, they hear of it a moment later.
pub fn notify(server: &mut dyn Server, class: u16, name: &'static str, key: OwnedKey) {
    let signal = match class {
        hooks::NEW => Signal::Ready,
        _ if class & hooks::REMOVED != 0 => Signal::Removed,
        _ => Signal::Changed,
    };
    if waiting::signal(key.db, &key.name, signal) {
        server.db(0).effects.unsettled.set(true);
    }
    if hooks::subscribed() & class == 0 {
        return;
    }
    if server.db(0).holds_every_shard() {
        return scope::enter(server, || {
            tell_late();
            tell(class, name, &key);
        });
    }
    let late = &mut *LATE.lock().unwrap();
    if late.is_empty() {
        agenda::post(tell_late);
    }
    late.push_back((class, name, key));
}

fn tell_late() {
    let late = std::mem::take(&mut *LATE.lock().unwrap());
    late.into_iter().for_each(|(class, name, key)| tell(class, name, &key));
}

/// Tells those who ask of every key that there is, after a load. Every shard is held.
pub fn tell_loaded() {
    if subscribers_to(hooks::LOADED).is_empty() {
        return;
    }
    for db in 0..host().config().databases {
        let keys = with_db(db, |view| {
            let records = view.tables().flat_map(|table| table.records().iter());
            Vec::from_iter(records.map(|record| OwnedKey { db, name: record.key().into() }))
        });
        keys.iter().flatten().for_each(|key| tell(hooks::LOADED, "loaded", key));
    }
}

/// Call it when a whole command is over. It runs the jobs that were left, and serves waiters.
#[inline]
pub fn settle(server: &mut dyn Server) {
    if !is_unsettled() {
        return;
    }
    if !server.db(0).holds_every_shard() {
        return agenda::post(|| {});
    }
    IS_UNSETTLED.store(false, SeqCst);
    scope::enter(server, || {
        loop {
            let job = JOBS.lock().unwrap().pop_front();
            if job.map(|job| job()).is_none() && !waiting::serve_next() {
                break;
            }
        }
    });
}

#[inline]
pub fn is_unsettled() -> bool {
    IS_UNSETTLED.load(SeqCst)
}

extern "C" fn SubscribeToKeyspaceEvents(
    context: &Context<'_>,
    classes: c_int,
    callback: extern "C" fn(Opaque, c_int, Text, Str) -> c_int,
) -> c_int {
    let Some(module) = context.module else { return ERR };
    let (classes, is_running) = ((classes & ALL_FLAGS) as u16, false.into());
    edit(|subscribers| {
        subscribers.push(Arc::new(Subscriber { module, classes, callback, is_running }))
    });
    OK
}

extern "C" fn GetKeyspaceNotificationFlagsAll() -> c_int {
    ALL_FLAGS
}

extern "C" fn GetNotifyKeyspaceEvents() -> c_int {
    let (events, letters) = (host().config().notify_keyspace_events, b"KEg$lshzxetm dn");
    (0..letters.len()).filter(|&bit| events.has(letters[bit])).map(|bit| 1 << bit).sum()
}

/// An event's name lasts for ever, and a module has few.
pub fn lasting(name: String) -> &'static str {
    static NAMES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let names = &mut *NAMES.lock().unwrap();
    names.get(&*name).copied().unwrap_or_else(|| {
        let name = &*name.leak();
        names.insert(name);
        name
    })
}

extern "C" fn NotifyKeyspaceEvent(
    context: &Context<'_>,
    classes: c_int,
    name: Text,
    key: Str,
) -> c_int {
    let is_heard = with_db(context.db.get(), |db| {
        let (interest, class) = (db.effects.interest, Class::of_module_flags(classes as u16));
        let is_heard = interest.wants(minium_keyspace::Event(class, ""));
        if is_heard {
            let key = OwnedKey { db: db.index(), name: key.bytes().into() };
            let event = minium_keyspace::Event(class, lasting(name.string()));
            db.effects.notices.push(Notice::Event(key, event));
        }
        is_heard
    });
    if is_heard == Some(true) {
        with_server(|server| server.announce());
    }
    ok_if(is_heard.is_some())
}

extern "C" fn AddPostNotificationJob(
    context: &Context<'_>,
    job: extern "C" fn(Opaque, Opaque),
    data: Opaque,
    free: Option<extern "C" fn(Opaque)>,
) -> c_int {
    let (module, db, standing) = (context.module, context.db.get(), host().standing());
    if standing.is_loading || standing.link.is_some() && host().config().replica_read_only {
        return ERR;
    }
    JOBS.lock().unwrap().push_back(Box::new(move || {
        Context::new(module, db).run(|context| {
            job(context, data);
            free.inspect(|free| free(data));
        });
    }));
    IS_UNSETTLED.store(true, SeqCst);
    if with_db(db, |db| db.effects.unsettled.set(true)).is_none() {
        agenda::post(|| {});
    }
    OK
}

exports![
    SubscribeToKeyspaceEvents,
    GetKeyspaceNotificationFlagsAll,
    GetNotifyKeyspaceEvents,
    NotifyKeyspaceEvent,
    AddPostNotificationJob,
];
