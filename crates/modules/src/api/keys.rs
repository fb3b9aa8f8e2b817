//! Open keys: their existence, deadlines, strings and module values. A handle holds only a name, and
//! looks it up each time, so nothing that the module does in between can leave it dangling.

use super::call_replies::CallReply;
use super::types::{Foreign, Type};
use crate::context::{Context, free_handle, new_handle, new_string};
use crate::ffi::{Buffer, ERR, Errno, Handle, Opaque, Out, exports, ok_if, put};
use crate::module::SIGNALS_CHANGES_ITSELF;
use crate::scope::{with_db, with_server};
use crate::string::{Held, Str};
use crate::waiting::{self, Signal};
use minium_base::UnixMs;
use minium_base::resp::Reply;
use minium_keyspace::reclaim::Cause;
use minium_keyspace::{Db, Event, Key, Record};
use minium_types::value::{self, Kind, Value};
use std::any::Any;
use std::cell::RefCell;
use std::ffi::c_int;

pub const READ: c_int = 1;
pub const WRITE: c_int = 2;
const NO_TOUCH: c_int = 1 << 16;
const NO_NOTIFY: c_int = 1 << 17;
const NO_STATS: c_int = 1 << 18;
const NO_EXPIRE: c_int = 1 << 19;
const NO_EFFECTS: c_int = 1 << 20;
const SEES_EXPIRED: c_int = 1 << 21;
const NO_DEADLINE: i64 = -1;

pub struct OpenedKey {
    context: Opaque,
    pub name: Held,
    hash: u64,
    db: usize,
    mode: c_int,
    /// That of a sorted set's range, or of a stream's.
    pub iterator: RefCell<Option<Box<dyn Any>>>,
}

impl OpenedKey {
    /// With no lookup.
    pub fn new(context: &Context<'_>, name: Held, mode: c_int) -> Self {
        let (hash, db) = (Key::new(&name).hash, context.db.get());
        Self { context: Opaque::to(context), name, hash, db, mode, iterator: None.into() }
    }

    pub fn context<'a>(&self) -> Handle<Context<'a>> {
        Handle::recover(self.context)
    }

    pub fn string(&self, text: &[u8]) -> Str {
        new_string(Some(&self.context()), text)
    }

    #[inline]
    fn key(&self) -> Key<'_> {
        Key { bytes: &self.name, hash: self.hash }
    }

    pub fn is_writable(&self) -> bool {
        self.mode & WRITE != 0
    }

    #[inline]
    pub fn look<T>(&self, look: impl FnOnce(&Record, &Db<'_>) -> T) -> Option<T> {
        with_db(self.db, |db| {
            let record = match self.mode & (NO_EXPIRE | NO_EFFECTS | SEES_EXPIRED) {
                0 => db.peek(self.key()),
                _ => self.without_expiring(db),
            };
            record.map(|record| look(record, db))
        })?
    }

    /// Its record. One that has expired is left where it is.
    fn without_expiring<'d>(&self, db: &'d Db<'_>) -> Option<&'d Record> {
        let sees_expired = self.mode & SEES_EXPIRED != 0 || db.is_replaying();
        db.stored(self.key()).filter(|record| sees_expired || !record.has_expired(db.now()))
    }

    pub fn kind(&self) -> Option<Kind> {
        self.look(|record, _| record.kind())
    }

    /// `None` unless it is open for writing.
    #[inline]
    pub fn change<T>(&self, change: impl FnOnce(&mut Db<'_>, Key<'_>) -> T) -> Option<T> {
        self.is_writable().then(|| with_db(self.db, |db| change(db, self.key())))?
    }

    /// Runs a built-in command on it. `before` are the words up to its name.
    pub fn edit(&self, before: &str, after: &[&[u8]]) -> Result<CallReply, Errno> {
        let (words, mut reply) =
            ([&[before.as_bytes(), &self.name], after].concat(), Reply::new(false));
        match with_server(|server| server.edit(self.db, &words, &mut reply)) {
            Some(true) => Ok(CallReply::new(reply.bytes, None)),
            Some(false) => Err(libc::EDOM),
            None => Err(libc::ENOTSUP),
        }
    }

    fn remove(&self, cause: Cause) -> c_int {
        ok_if(self.change(|db, key| db.slot(key).remove_for(cause)).is_some())
    }

    fn set_deadline(&self, deadline: impl FnOnce(UnixMs) -> Option<UnixMs>) -> c_int {
        let has_set = self.change(|db, key| {
            let (deadline, mut slot) = (deadline(db.wall_clock()), db.slot(key));
            slot.set_deadline(deadline);
            slot.exists()
        });
        ok_if(has_set == Some(true))
    }
}

/// Tells WATCH, caching clients and whoever waits on the key.
#[inline]
fn note_change(db: &mut Db<'_>, key: Key<'_>) {
    let changes = db.effects.tally.changes;
    db.changed(key, Event::UNANNOUNCED);
    // As in Redis, it is what a module replicates that counts.
    db.effects.tally.changes = changes;
    if waiting::signal(db.index(), key.bytes, Signal::Changed) {
        db.effects.unsettled.set(true);
    }
}

impl Drop for OpenedKey {
    #[inline]
    fn drop(&mut self) {
        if !self.context().module.is_some_and(|it| it.has_option(SIGNALS_CHANGES_ITSELF)) {
            self.change(note_change);
        }
    }
}

extern "C" fn OpenKey(context: &Context<'_>, name: Str, mode: c_int) -> Option<Handle<OpenedKey>> {
    let opened = OpenedKey::new(context, Held::share(name), mode);
    let exists = with_db(opened.db, |db| {
        let (key, is_off) = (opened.key(), |effect| mode & (effect | NO_EFFECTS) != 0);
        if is_off(NO_TOUCH) {
            db.access = db.access.untouched();
        }
        let (counts, events) =
            ((db.effects.tally.hits.get(), db.effects.tally.misses.get()), db.effects.interest);
        if is_off(NO_NOTIFY) {
            db.effects.interest = Default::default();
        }
        let is_expired = || db.stored(key).is_some_and(|record| record.has_expired(db.now()));
        let exists = if is_off(NO_EXPIRE | SEES_EXPIRED) && is_expired() {
            opened.without_expiring(db).is_some()
        } else if opened.is_writable() {
            db.slot(key).exists()
        } else {
            db.read(key).is_some()
        };
        db.effects.interest = events;
        if is_off(NO_STATS) {
            db.effects.tally.hits.set(counts.0);
            db.effects.tally.misses.set(counts.1);
        }
        exists
    });
    (exists == Some(true) || opened.is_writable()).then(|| new_handle(Some(context), opened))
}

extern "C" fn GetOpenKeyModesAll() -> c_int {
    READ | WRITE | NO_TOUCH | NO_NOTIFY | NO_STATS | NO_EXPIRE | NO_EFFECTS | SEES_EXPIRED
}

extern "C" fn CloseKey(key: Option<Handle<OpenedKey>>) {
    key.into_iter().for_each(|key| free_handle(Some(&key.context()), key));
}

extern "C" fn KeyExists(context: &Context<'_>, name: Str) -> c_int {
    (with_db(context.db.get(), |db| db.inspect(Key::new(&name)).is_some()) == Some(true)).into()
}

extern "C" fn SignalModifiedKey(context: &Context<'_>, name: Str) -> c_int {
    ok_if(with_db(context.db.get(), |db| note_change(db, Key::new(&name))).is_some())
}

extern "C" fn KeyType(key: Option<&OpenedKey>) -> c_int {
    match key.and_then(OpenedKey::kind) {
        None => 0,
        Some(Kind::String) => 1,
        Some(Kind::List) => 2,
        Some(Kind::Hash) => 3,
        Some(Kind::Set) => 4,
        Some(Kind::SortedSet) => 5,
        Some(Kind::Module) => 6,
        Some(Kind::Stream) => 7,
        Some(Kind::Array) => 8,
    }
}

pub extern "C" fn ValueLength(key: Option<&OpenedKey>) -> usize {
    let len = |record: &Record, _: &Db<'_>| match record.value() {
        Some(Value::List(list)) => list.len(),
        Some(Value::Hash(hash)) => hash.len(),
        Some(Value::Set(set)) => set.len(),
        Some(Value::SortedSet(set)) => set.len(),
        Some(Value::Stream(stream)) => stream.log().len(),
        Some(Value::Array(array)) => array.count(),
        _ => record.string().map_or(0, <[u8]>::len),
    };
    key.and_then(|key| key.look(len)).unwrap_or(0)
}

extern "C" fn DeleteKey(key: &OpenedKey) -> c_int {
    key.remove(Cause::Server)
}

extern "C" fn UnlinkKey(key: &OpenedKey) -> c_int {
    key.remove(Cause::Unlink)
}

extern "C" fn GetAbsExpire(key: Option<&OpenedKey>) -> i64 {
    key.and_then(|key| key.look(|record, _| record.deadline())?).unwrap_or(NO_DEADLINE)
}

extern "C" fn GetExpire(key: Option<&OpenedKey>) -> i64 {
    let left = |record: &Record, db: &Db<'_>| Some((record.deadline()? - db.wall_clock()).max(0));
    key.and_then(|key| key.look(left)?).unwrap_or(NO_DEADLINE)
}

extern "C" fn SetAbsExpire(key: &OpenedKey, time: i64) -> c_int {
    if time < NO_DEADLINE { ERR } else { key.set_deadline(|_| (time >= 0).then_some(time.max(1))) }
}

extern "C" fn SetExpire(key: &OpenedKey, millis: i64) -> c_int {
    let deadline = |now: UnixMs| (millis >= 0).then(|| now.saturating_add(millis));
    if millis < NO_DEADLINE { ERR } else { key.set_deadline(deadline) }
}

fn usage<T>(
    key: &OpenedKey,
    is_lfu: bool,
    work: impl FnOnce(&Record, &Db<'_>) -> T,
) -> Option<Option<T>> {
    key.look(|record, db| {
        (db.config().maxmemory_policy.is_lfu() == is_lfu).then(|| work(record, db))
    })
}

extern "C" fn GetLRU(key: &OpenedKey, millis: Out<'_, i64>) -> c_int {
    let idle = usage(key, false, |record, db| i64::from(record.idle_seconds(db.now())) * 1000);
    put(millis, idle.flatten().unwrap_or(-1));
    ok_if(idle.is_some())
}

extern "C" fn SetLRU(key: &OpenedKey, millis: i64) -> c_int {
    let set =
        |record: &Record, db: &Db<'_>| record.set_idle_seconds(millis as u64 / 1000, db.now());
    ok_if(millis >= 0 && usage(key, false, set).flatten().is_some())
}

extern "C" fn GetLFU(key: &OpenedKey, count: Out<'_, i64>) -> c_int {
    let frequency = usage(key, true, |record, db| record.frequency(db.now(), db.config()).into());
    put(count, frequency.flatten().unwrap_or(-1));
    ok_if(frequency.is_some())
}

extern "C" fn SetLFU(key: &OpenedKey, count: i64) -> c_int {
    let set = |count| usage(key, true, |record, db| record.set_frequency(count, db.now()))?;
    ok_if(count.try_into().ok().and_then(set).is_some())
}

extern "C" fn StringSet(key: &OpenedKey, string: Str) -> c_int {
    ok_if(key.change(|db, key| db.slot(key).set_string(&string, None)).is_some())
}

extern "C" fn StringDMA(key: Option<&OpenedKey>, len: Out<'_, usize>, mode: c_int) -> Buffer {
    let span = |bytes: &[u8]| (Buffer::of(bytes), bytes.len());
    let found = match key.map(|key| (key, key.look(|record, _| record.string().ok().map(span)))) {
        None | Some((_, None)) => Some(span(c"".to_bytes())),
        Some((key, Some(Some(_)))) if mode & WRITE != 0 => with_db(key.db, |db| {
            let string = db.slot(key.key()).into_rewritable_string().ok()?;
            Some((Buffer::of_mut(string), string.len()))
        })
        .flatten(),
        Some((_, Some(found))) => found,
    };
    found.map_or(Buffer::NULL, |(start, found_len)| {
        put(len, found_len);
        start
    })
}

extern "C" fn StringTruncate(key: &OpenedKey, len: usize) -> c_int {
    let resized = key.change(|db, key| {
        let is_allowed = len <= db.config().proto_max_bulk_len;
        let slot = is_allowed.then(|| db.slot(key))?;
        if len > 0 || slot.exists() {
            let string = slot.into_rewritable_string().ok()?;
            value::lengthen(string, len);
            string.truncate(len);
        }
        Some(())
    });
    ok_if(resized.flatten().is_some())
}

fn foreign<T>(key: Option<&OpenedKey>, read: impl FnOnce(&Foreign) -> T) -> Option<T> {
    key?.look(|record, _| record.collection().ok().map(read))?
}

extern "C" fn ModuleTypeGetType(key: Option<&OpenedKey>) -> Option<&'static Type> {
    foreign(key, |value| value.kind)
}

extern "C" fn ModuleTypeGetValue(key: Option<&OpenedKey>) -> Opaque {
    foreign(key, |value| value.value).unwrap_or(Opaque::NULL)
}

extern "C" fn ModuleTypeSetValue(opened: &OpenedKey, kind: &'static Type, value: Opaque) -> c_int {
    let stored = opened.change(|db, key| {
        let value = Foreign::new(kind, value, opened.db, Held::share(opened.name.0));
        db.slot(key).set(value, None);
    });
    ok_if(stored.is_some())
}

extern "C" fn ModuleTypeReplaceValue(
    key: &OpenedKey,
    kind: &Type,
    new: Opaque,
    old: Out<'_, Opaque>,
) -> c_int {
    let replaced = key.change(|db, key| {
        let value = db.get_mut::<Foreign>(key).ok()?.filter(|it| std::ptr::eq(it.kind, kind))?;
        Some(std::mem::replace(&mut value.value, new))
    });
    ok_if(replaced.flatten().map(|value| put(old, value)).is_some())
}

extern "C" fn GetKeyNameFromModuleKey(key: Option<&OpenedKey>) -> Option<Str> {
    key.map(|key| key.name.0)
}

extern "C" fn GetDbIdFromModuleKey(key: Option<&OpenedKey>) -> c_int {
    key.map_or(-1, |key| key.db as c_int)
}

exports![
    OpenKey,
    GetOpenKeyModesAll,
    CloseKey,
    KeyExists,
    SignalModifiedKey,
    KeyType,
    ValueLength,
    DeleteKey,
    UnlinkKey,
    GetAbsExpire,
    GetExpire,
    SetAbsExpire,
    SetExpire,
    GetLRU,
    SetLRU,
    GetLFU,
    SetLFU,
    StringSet,
    StringDMA,
    StringTruncate,
    ModuleTypeGetType,
    ModuleTypeGetValue,
    ModuleTypeSetValue,
    ModuleTypeReplaceValue,
    GetKeyNameFromModuleKey,
    GetDbIdFromModuleKey,
];
