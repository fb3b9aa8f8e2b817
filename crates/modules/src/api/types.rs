//! A module's own data types, and their values as the keyspace holds them.

use super::io::{Io, Stream, Subject};
use crate::context::{Context, MaybeContext, new_string};
use crate::ffi::{Array, OK, Opaque, Text, exports};
use crate::module::Module;
use crate::string::{Held, Str};
use minium_types::module::{self, Cursor, Loaded, ModuleType, ModuleValue, Progress};
use minium_types::module::{Reader, Words, Writer};
use minium_types::rdb::module as stored;
use minium_types::value::{Collection, Value};
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::RwLock;
use std::sync::atomic::Ordering::SeqCst;

type Callback = Option<extern "C" fn(&Io<'_>, c_int)>;

/// `RedisModuleTypeMethods`, of which a module gives as many words as its version has.
#[repr(C)]
struct Methods {
    version: u64,
    load: Option<extern "C" fn(&Io<'_>, c_int) -> Opaque>,
    save: Option<extern "C" fn(&Io<'_>, Opaque)>,
    rewrite: Option<extern "C" fn(&Io<'_>, Str, Opaque)>,
    memory: Option<extern "C" fn(Opaque) -> usize>,
    digest: Option<extern "C" fn(&Io<'_>, Opaque)>,
    free: Option<extern "C" fn(Opaque)>,
    load_auxiliary: Option<extern "C" fn(&Io<'_>, c_int, c_int) -> c_int>,
    save_auxiliary: Callback,
    auxiliary_times: c_int,
    effort: Option<extern "C" fn(Str, Opaque) -> usize>,
    unlink: Option<extern "C" fn(Str, Opaque)>,
    copy: Option<extern "C" fn(Str, Str, Opaque) -> Opaque>,
    defragment: Opaque,
    memory2: Option<extern "C" fn(&Subject, Opaque, usize) -> usize>,
    effort2: Option<extern "C" fn(&Subject, Opaque) -> usize>,
    unlink2: Option<extern "C" fn(&Subject, Opaque)>,
    copy2: Option<extern "C" fn(&Subject, Opaque) -> Opaque>,
    save_auxiliary2: Callback,
}

const WORDS_BY_VERSION: [usize; 5] = [7, 10, 14, 18, 19];
/// What MEMORY USAGE samples by default.
const SAMPLES: usize = 5;

pub struct Type {
    stored: ModuleType,
    module: &'static Module,
    methods: Methods,
}

static TYPES: RwLock<Vec<&'static Type>> = RwLock::new(Vec::new());
/// SWAPDB renumbers tables and touches no value, so a value names its table by the number that it
/// had at first. This has that for each database which has been swapped.
static FIRST_NUMBERS: RwLock<BTreeMap<usize, usize>> = RwLock::new(BTreeMap::new());

fn first_number(db: usize) -> usize {
    FIRST_NUMBERS.read().unwrap().get(&db).copied().unwrap_or(db)
}

pub fn swap_databases(first: usize, second: usize) {
    let swapped = [(first, first_number(second)), (second, first_number(first))];
    FIRST_NUMBERS.write().unwrap().extend(swapped);
}

/// Lets its values be loaded.
pub fn publish(module: &Module) {
    let types = TYPES.read().unwrap();
    module::register(types.iter().filter(|it| it.module == module).map(|it| &it.stored));
}

pub fn forget(module: &Module) {
    TYPES.write().unwrap().retain(|it| it.module != module);
}

fn find(id: u64) -> Option<&'static Type> {
    let same_name = |it: &&Type| it.stored.id().is_some_and(|own| own >> 10 == id >> 10);
    TYPES.read().unwrap().iter().copied().find(same_name)
}

impl Type {
    /// `None` if the module fails, or reads what is not there.
    fn load(&self, reader: &mut dyn Reader, version: c_int, subject: Subject) -> Option<Opaque> {
        let (io, load) =
            (Io::new(self.module, subject, Stream::Reader(reader)), self.methods.load?);
        let value = io.run(|io| load(io, version)).filter(|value| !value.is_null())?;
        if io.has_failed.get() {
            self.free(value);
        }
        (!io.has_failed.get()).then_some(value)
    }

    fn save(&self, writer: &mut dyn Writer, value: Opaque, subject: Subject) {
        if let Some(save) = self.methods.save {
            Io::new(self.module, subject, Stream::Writer(writer)).run(|io| save(io, value));
        }
    }

    fn free(&self, value: Opaque) {
        self.methods.free.map(|free| self.module.run(|| free(value)));
    }
}

fn load(reader: &mut dyn Reader, version: u16) -> Loaded {
    let kind = find(reader.type_id()).ok_or("its module is not loaded")?;
    let (db, name) = module::take_key().unwrap_or_default();
    let name = Held::new(&name);
    let subject = Subject { key: Some((db, name.0)), copy: None };
    let value = kind.load(reader, version.into(), subject).ok_or("its module cannot read it")?;
    Ok(Box::new(Foreign::new(kind, value, db, name)))
}

/// The items that modules keep in a snapshot apart from any key, before or after all the keys.
pub fn save_auxiliary(when: u64) -> Vec<u8> {
    let (types, mut items) = (TYPES.read().unwrap().clone(), Vec::new());
    for kind in types.iter().filter(|it| it.methods.auxiliary_times as u64 & when != 0) {
        let Methods { save_auxiliary, save_auxiliary2, .. } = kind.methods;
        if let Some(save) = save_auxiliary2.or(save_auxiliary) {
            items.extend(stored::auxiliary(
                &kind.stored,
                when,
                save_auxiliary2.is_none(),
                |writer| {
                    let io = Io::new(kind.module, Subject::default(), Stream::Writer(writer));
                    io.run(|io| save(io, when as c_int));
                },
            ));
        }
    }
    items
}

/// `None` if no module knows the type, and otherwise whether it could read the item.
pub fn load_auxiliary(reader: &mut dyn Reader, when: u64) -> Option<bool> {
    let (kind, version) = (find(reader.type_id())?, module::name_and_version(reader.type_id()).1);
    let Some(load) = kind.methods.load_auxiliary else { return Some(false) };
    let io = Io::new(kind.module, Subject::default(), Stream::Reader(reader));
    Some(io.run(|io| load(io, version.into(), when as c_int)) == Some(OK) && !io.has_failed.get())
}

/// A key's value. It knows its key, which its callbacks may ask for at any time.
pub struct Foreign {
    pub kind: &'static Type,
    pub value: Opaque,
    table: usize,
    name: Held,
}

impl Foreign {
    pub fn new(kind: &'static Type, value: Opaque, db: usize, name: Held) -> Self {
        Self { kind, value, table: first_number(db), name }
    }

    fn subject(&self) -> Subject {
        let numbers = FIRST_NUMBERS.read().unwrap();
        let db = numbers.iter().find(|(_, first)| **first == self.table).map(|(db, _)| *db);
        Subject { key: Some((db.unwrap_or(self.table), self.name.0)), copy: None }
    }

    fn io<'a>(&self, stream: Stream<'a>) -> Io<'a> {
        Io::new(self.kind.module, self.subject(), stream)
    }
}

/// For a command's table entry. Round 0 fetches the `Foreign`, and round 1 the module's own value.
pub fn prefetch(value: &Value, _: &[&[u8]], round: u8) {
    match (value, round) {
        (Value::Module(module), 0) => minium_base::prefetch((&raw const *module.0).cast::<u8>()),
        _ => _ = Foreign::of(value).inspect(|it| minium_base::prefetch(it.value.0)),
    }
}

impl Drop for Foreign {
    fn drop(&mut self) {
        self.kind.free(self.value);
    }
}

impl ModuleValue for Foreign {
    fn module_type(&self) -> &'static ModuleType {
        &self.kind.stored
    }

    fn is_opaque(&self) -> bool {
        true
    }

    fn heap_bytes(&self) -> usize {
        let Type { module, methods, .. } = self.kind;
        let bytes = match (methods.memory2, methods.memory) {
            (Some(measure), _) => module.run(|| measure(&self.subject(), self.value, SAMPLES)),
            (_, measure) => measure.and_then(|measure| module.run(|| measure(self.value))),
        };
        // Sums of these must not overflow, whatever a module says.
        bytes.unwrap_or(0).min(1 << 48) + self.name.0.footprint()
    }

    fn allocations(&self) -> usize {
        let Type { module, methods, .. } = self.kind;
        let effort = match (methods.effort2, methods.effort) {
            (Some(effort), _) => module.run(|| effort(&self.subject(), self.value)),
            (_, effort) => effort.and_then(|effort| module.run(|| effort(self.name.0, self.value))),
        };
        // 0 asks for it always to be freed in the background.
        effort.map_or(1, |effort| effort.wrapping_sub(1).min(1 << 30) + 1)
    }

    fn copy(&self) -> Box<dyn ModuleValue> {
        unreachable!("an opaque value is copied only by `copy_to`")
    }

    fn copy_to(&self, db: usize, key: &[u8]) -> Loaded {
        let (Type { module, methods, .. }, name) = (self.kind, Held::new(key));
        let subject = Subject { copy: Some((db, name.0)), ..self.subject() };
        let value = match (methods.copy2, methods.copy) {
            (Some(copy), _) => module.run(|| copy(&subject, self.value)),
            (_, Some(copy)) => module.run(|| copy(self.name.0, name.0, self.value)),
            _ => return Err("ERR not supported for this module key"),
        };
        let value = value.filter(|it| !it.is_null()).ok_or("ERR module key failed to copy")?;
        Ok(Box::new(Self::new(self.kind, value, db, name)))
    }

    fn unlink(&self) {
        let Type { module, methods, .. } = self.kind;
        match (methods.unlink2, methods.unlink) {
            (Some(unlink), _) => module.run(|| unlink(&self.subject(), self.value)),
            (_, unlink) => unlink.and_then(|unlink| module.run(|| unlink(self.name.0, self.value))),
        };
    }

    fn move_to(&mut self, db: usize, key: &[u8]) {
        self.unlink();
        (self.table, self.name) = (first_number(db), Held::new(key));
    }

    fn save(&self, out: &mut dyn Writer, _: &mut Cursor) -> Progress {
        self.kind.save(out, self.value, self.subject());
        Progress::Done
    }

    /// Many modules give a callback that writes nothing, which must not lose the key.
    fn rewrite(&self, key: &[u8], command: Words<'_>, _: &mut Cursor) -> Option<Progress> {
        let (rewrite, key, mut count) = (self.kind.methods.rewrite?, Held::new(key), 0);
        let mut emit = |words: &[&[u8]]| {
            count += 1;
            command(words);
        };
        self.io(Stream::Commands(&mut emit)).run(|io| rewrite(io, key.0, self.value));
        (count > 0).then_some(Progress::Done)
    }

    fn digest(&self, sequence: Words<'_>) {
        if let Some(digest) = self.kind.methods.digest {
            self.io(Stream::Digest(sequence, Vec::new())).run(|io| digest(io, self.value));
        }
    }
}

extern "C" fn CreateDataType(
    context: &Context<'_>,
    name: Text,
    version: c_int,
    given: Array<Opaque>,
) -> Option<&'static Type> {
    let (module, mut words) = (context.loading()?, [Opaque::NULL; WORDS_BY_VERSION[4]]);
    let len = WORDS_BY_VERSION[given.take(1).first()?.0.addr().checked_sub(1)?.min(4)];
    words[..len].copy_from_slice(given.take(len));
    // SAFETY: these are the struct's first words, and null is `None` for each of the others.
    let methods = unsafe { std::mem::transmute::<[Opaque; _], Methods>(words) };
    let (name, versions) = (name.string().leak(), 0..=version.try_into().ok()?);
    let stored = ModuleType { name, versions, load, logged_errors: &[] };
    if find(stored.id()?).is_some() || module::registered().iter().any(|it| it.name == stored.name)
    {
        return None;
    }
    let kind = Box::leak(Box::new(Type { stored, module, methods }));
    module.has_types.store(true, SeqCst);
    TYPES.write().unwrap().push(kind);
    Some(kind)
}

extern "C" fn SaveDataTypeToString(context: MaybeContext<'_>, value: Opaque, kind: &Type) -> Str {
    new_string(context, &stored::write_parts(|writer| kind.save(writer, value, Subject::default())))
}

extern "C" fn LoadDataTypeFromStringEncver(string: Str, kind: &Type, version: c_int) -> Opaque {
    let load = |reader: &mut dyn Reader| kind.load(reader, version, Subject::default());
    stored::read_parts(&string, load).unwrap_or(Opaque::NULL)
}

extern "C" fn LoadDataTypeFromString(string: Str, kind: &Type) -> Opaque {
    LoadDataTypeFromStringEncver(string, kind, 0)
}

extern "C" fn GetTypeMethodVersion() -> c_int {
    WORDS_BY_VERSION.len() as c_int
}

exports![
    CreateDataType,
    SaveDataTypeToString,
    LoadDataTypeFromStringEncver,
    LoadDataTypeFromString,
    GetTypeMethodVersion,
];
