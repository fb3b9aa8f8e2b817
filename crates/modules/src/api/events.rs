//! Server events, timers, and descriptors to watch.

use super::clients::ClientInfo;
use super::keys::{OpenedKey, READ};
use crate::agenda::{self, READABLE, Timer, WRITABLE};
use crate::context::{Context, RUNNING};
use crate::ffi::{ERR, OK, Opaque, Out, Text, c_string, exports, ok_if, put, require, status};
use crate::hooks::{self, Need};
use crate::interface::{Client, host};
use crate::module::Module;
use crate::scope;
use crate::string::Held;
use minium_keyspace::OwnedKey;
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

/// By an event's id, how many subevents it has.
const SUBEVENTS: [u64; 18] = [2, 6, 2, 5, 2, 0, 2, 2, 0, 2, 2, 0, 3, 2, 3, 2, 1, 4];
/// The progress of a load, a replica's backup, a child process, and a load beside the old data.
const NEVER_SENT: [u64; 4] = [10, 12, 13, 14];
const CLIENT: u64 = 4;
const CRON: u64 = 8;
const EVENT_LOOP: u64 = 15;
const KEY: u64 = 17;

#[derive(Clone, Copy)]
pub enum Saving {
    InBackground,
    AppendOnlyFile,
    InForeground,
    Ended,
    Failed,
    FirstAppendOnlyFile,
}

#[derive(Clone, Copy)]
pub enum Loading {
    Snapshot,
    AppendOnlyFile,
    FromPrimary,
    Ended,
    Failed,
}

pub enum Event<'a> {
    Role {
        primary: Option<(String, u16)>,
        history: String,
        offset: u64,
    },
    Saving(Saving),
    /// With no `db`, of them all.
    Flush {
        db: Option<usize>,
        is_sync: bool,
        has_ended: bool,
    },
    Loading(Loading),
    Client {
        id: u64,
        client: Client,
        has_left: bool,
    },
    Shutdown,
    Replica {
        is_online: bool,
    },
    Link {
        is_up: bool,
    },
    Cron,
    Module {
        module: &'static Module,
        has_gone: bool,
    },
    Swap(usize, usize),
    Sleep {
        is_over: bool,
    },
    Settings(Vec<Vec<u8>>),
    Key {
        cause: u64,
        key: &'a OwnedKey,
    },
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Id {
    id: u64,
    version: u64,
}

type Callback = extern "C" fn(Opaque, Id, u64, Opaque);

/// Every event's data starts with its version, 1.
#[repr(C)]
struct Data<A, B = ()>(u64, A, B);

#[repr(C)]
struct RoleData(u64, c_int, Text, c_int, Text, Text, u64, u64);

static LISTENERS: Mutex<Vec<(&Module, Id, Callback)>> = Mutex::new(Vec::new());
/// A bit for each id that has a listener.
static WANTED: AtomicU32 = AtomicU32::new(0);
static IS_CRON_SET: AtomicBool = AtomicBool::new(false);

#[inline]
fn wants(id: u64) -> bool {
    WANTED.load(SeqCst) & 1 << id != 0
}

#[inline]
pub fn wants_clients() -> bool {
    wants(CLIENT)
}

fn edit(edit: impl FnOnce(&mut Vec<(&'static Module, Id, Callback)>)) {
    let listeners = &mut *LISTENERS.lock().unwrap();
    edit(listeners);
    WANTED.store(listeners.iter().fold(0, |all, (_, id, _)| all | 1 << id.id), SeqCst);
    hooks::set_need(
        Need::KeyEvent,
        if wants(KEY) { hooks::REMOVED | hooks::OVERWRITTEN } else { 0 },
    );
    set_cron();
}

fn set_cron() {
    if wants(CRON) && !IS_CRON_SET.swap(true, SeqCst) {
        let task = Box::new(|| {
            IS_CRON_SET.store(false, SeqCst);
            fire(&Event::Cron);
            set_cron();
        });
        agenda::add_timer(1000 / i64::from(hz()), Timer { owner: None, task });
    }
}

fn hz() -> i32 {
    host().config().hz.clamp(1, 500) as i32
}

pub fn forget(module: &Module) {
    edit(|listeners| listeners.retain(|(own, ..)| *own != module));
}

impl Event<'_> {
    /// With its subevent.
    fn id(&self) -> (u64, u64) {
        match *self {
            Self::Role { ref primary, .. } => (0, primary.is_some().into()),
            Self::Saving(stage) => (1, stage as u64),
            Self::Flush { has_ended, .. } => (2, has_ended.into()),
            Self::Loading(stage) => (3, stage as u64),
            Self::Client { has_left, .. } => (CLIENT, has_left.into()),
            Self::Shutdown => (5, 0),
            Self::Replica { is_online } => (6, (!is_online).into()),
            Self::Link { is_up } => (7, (!is_up).into()),
            Self::Cron => (CRON, 0),
            Self::Module { has_gone, .. } => (9, has_gone.into()),
            Self::Swap(..) => (11, 0),
            Self::Sleep { is_over } => (EVENT_LOOP, is_over.into()),
            Self::Settings(_) => (16, 0),
            Self::Key { cause, .. } => (KEY, cause),
        }
    }

    #[inline]
    pub fn is_wanted(&self) -> bool {
        wants(self.id().0)
    }

    fn with_data(&self, context: &Context<'_>, call: impl FnOnce(Opaque)) {
        match self {
            Self::Role { primary, history, offset } => {
                let (name, port) = primary.clone().unwrap_or_default();
                let (name, history) = (c_string(name.as_bytes()), c_string(history.as_bytes()));
                let [name, history, former] = [&*name, &history, c""].map(Text::of);
                let is_primary = primary.is_none().into();
                call(Opaque::to(&RoleData(
                    1,
                    is_primary,
                    name,
                    port.into(),
                    history,
                    former,
                    *offset,
                    0,
                )));
            }
            Self::Flush { db, is_sync, .. } => {
                call(Opaque::to(&Data(1, i32::from(*is_sync), db.map_or(-1, |db| db as i32))))
            }
            Self::Client { id, client, .. } => call(Opaque::to(&ClientInfo::of(*id, client))),
            Self::Cron => call(Opaque::to(&Data(1, hz(), ()))),
            Self::Module { module, .. } => {
                let name = c_string(module.name().as_bytes());
                call(Opaque::to(&Data(1, Text::of(&name), module.version())));
            }
            Self::Swap(first, second) => call(Opaque::to(&Data(1, *first as i32, *second as i32))),
            Self::Settings(names) => {
                let names = Vec::from_iter(names.iter().map(|name| c_string(name)));
                let texts = Vec::from_iter(names.iter().map(|name| Text::of(name)));
                call(Opaque::to(&Data(1, texts.len() as u32, texts.as_ptr())));
            }
            Self::Key { key, .. } => {
                context.db.set(key.db);
                call(Opaque::to(&Data(
                    1,
                    &OpenedKey::new(context, Held::new(&key.name), READ),
                    (),
                )));
            }
            _ => call(Opaque::NULL),
        }
    }
}

/// Tells its listeners now.
pub fn fire(event: &Event<'_>) {
    let (id, subevent) = event.id();
    let listeners = if wants(id) { LISTENERS.lock().unwrap().clone() } else { Vec::new() };
    for (module, own, callback) in listeners.into_iter().filter(|(_, own, _)| own.id == id) {
        if !matches!(event, Event::Module { module: subject, .. } if *subject == module) {
            let db = if let Event::Flush { db: Some(db), .. } = event { *db } else { 0 };
            let context = Context::new(Some(module), db);
            event.with_data(&context, |data| {
                _ = context.run(|it| callback(it, own, subevent, data))
            });
        }
    }
}

/// Tells its listeners soon, from any thread. A state of the link is told only if it is new.
#[inline]
pub fn post(event: Event<'static>) {
    static IS_LINK_UP: AtomicBool = AtomicBool::new(false);
    if matches!(event, Event::Link { is_up } if IS_LINK_UP.swap(is_up, SeqCst) == is_up) {
        return;
    }
    if event.is_wanted() {
        agenda::post(move || fire(&event));
    }
}

/// There is no one loop here. To a module, the server sleeps after each of its commands and timers.
#[inline]
pub fn pause() {
    if wants(EVENT_LOOP) {
        [false, true].into_iter().for_each(|is_over| fire(&Event::Sleep { is_over }));
    }
}

extern "C" fn SubscribeToServerEvent(
    context: &Context<'_>,
    event: Id,
    callback: Option<Callback>,
) -> c_int {
    let Some(module) = context.module.filter(|_| event.id < SUBEVENTS.len() as u64) else {
        return ERR;
    };
    edit(|listeners| {
        listeners.retain(|(own, id, _)| *own != module || id.id != event.id);
        listeners.extend(callback.map(|callback| (module, event, callback)));
    });
    OK
}

extern "C" fn IsSubEventSupported(event: Id, subevent: u64) -> c_int {
    let count = SUBEVENTS.get(event.id as usize).filter(|_| !NEVER_SENT.contains(&event.id));
    count.is_some_and(|&count| subevent < count).into()
}

extern "C" fn CreateTimer(
    context: &Context<'_>,
    millis: i64,
    callback: extern "C" fn(Opaque, Opaque),
    data: Opaque,
) -> u64 {
    let (module, db) = (context.module.or(RUNNING.get()), context.db.get());
    let task =
        Box::new(move || _ = Context::new(module, db).run(|context| callback(context, data)));
    agenda::add_timer(millis, Timer { owner: module.map(|module| (module, data)), task })
}

extern "C" fn StopTimer(context: &Context<'_>, id: u64, data: Out<'_, Opaque>) -> c_int {
    let found = GetTimerInfo(context, id, None, data) == OK;
    ok_if(found && agenda::take_timer(id).is_some())
}

extern "C" fn GetTimerInfo(
    context: &Context<'_>,
    id: u64,
    millis: Out<'_, u64>,
    data: Out<'_, Opaque>,
) -> c_int {
    let timer = context.module.and_then(|module| agenda::timer_of(module, id));
    ok_if(timer.map(|(own, left)| (put(data, own), put(millis, left.as_millis() as u64))).is_some())
}

fn check_descriptor(fd: c_int, mask: c_int) -> Result<(), c_int> {
    let most = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    require(u64::try_from(fd).is_ok_and(|fd| most.is_none_or(|most| fd < most)), libc::ERANGE)?;
    require(mask & !(READABLE | WRITABLE) == 0, libc::EINVAL)
}

/// These functions take no context, so their module is the one that is running, if one is.
fn run_as(module: Option<&'static Module>, code: impl FnOnce()) {
    match module {
        Some(_) => _ = Context::new(module, 0).run(|_| code()),
        None => scope::exclusively(code),
    }
}

extern "C" fn EventLoopAdd(
    fd: c_int,
    mask: c_int,
    callback: Option<extern "C" fn(c_int, Opaque, c_int)>,
    data: Opaque,
) -> c_int {
    status(|| {
        check_descriptor(fd, mask)?;
        let (callback, module) = (callback.ok_or(libc::EINVAL)?, RUNNING.get());
        let watcher = Arc::new(move |mask| run_as(module, || callback(fd, data, mask)));
        agenda::watch(fd, mask, Some((module, watcher)));
        Ok(())
    })
}

extern "C" fn EventLoopDel(fd: c_int, mask: c_int) -> c_int {
    status(|| check_descriptor(fd, mask).map(|()| agenda::watch(fd, mask, None)))
}

extern "C" fn EventLoopAddOneShot(callback: Option<extern "C" fn(Opaque)>, data: Opaque) -> c_int {
    status(|| {
        let (callback, module) = (callback.ok_or(libc::EINVAL)?, RUNNING.get());
        agenda::post(move || run_as(module, || callback(data)));
        Ok(())
    })
}

exports![
    SubscribeToServerEvent,
    IsSubEventSupported,
    CreateTimer,
    StopTimer,
    GetTimerInfo,
    EventLoopAdd,
    EventLoopDel,
    EventLoopAddOneShot,
];
