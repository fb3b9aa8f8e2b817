//! Data types beyond the built-in ones, which Redis calls module types.
//!
//! Such a type implements [`ModuleValue`], describes itself in a [`ModuleType`], and is registered
//! along with its commands. Commands then reach it as they do a list or a hash.

use std::any::Any;
use std::cell::Cell;
use std::ops::RangeInclusive;
use std::sync::RwLock;

/// About how much of a large value's memory one slice of a save or a rewrite covers.
pub const SLICE_BYTES: usize = 128 << 10;

/// A key's value. It is freed by being dropped, on another thread if it has many allocations.
pub trait ModuleValue: Any + Send + Sync {
    fn module_type(&self) -> &'static ModuleType;

    /// The name that OBJECT ENCODING gives.
    fn encoding(&self) -> &'static str {
        "raw"
    }

    /// The memory that it owns, as the allocator counts it, apart from `Self`. It must be quick.
    fn heap_bytes(&self) -> usize;

    /// About how many allocations it owns.
    fn allocations(&self) -> usize;

    /// For COPY, and for defragmenting a small value.
    fn copy(&self) -> Box<dyn ModuleValue>;

    /// COPY's, for a type that needs to know the new key, or that may refuse with this reply.
    fn copy_to(&self, _db: usize, _key: &[u8]) -> Loaded {
        Ok(self.copy())
    }

    /// Whether it is a loaded module's, which may change it unseen. It is then never defragmented,
    /// and a snapshot writes it at one go.
    fn is_opaque(&self) -> bool {
        false
    }

    /// Its key is being removed or overwritten, other than by a flush.
    fn unlink(&self) {}

    /// It has been given to another key.
    fn move_to(&mut self, _db: usize, _key: &[u8]) {}

    /// See `Value::relocate_piece`. By default, a large value stays where it is.
    fn relocate_piece(&mut self, _cursor: &mut u64) -> Option<usize> {
        None
    }

    /// Writes the next slice of its stored form. It does not change until it has said `Done`.
    fn save(&self, out: &mut dyn Writer, cursor: &mut Cursor) -> Progress;

    /// Lets a large value be saved as it is now, while it goes on changing; see `crate::frozen`. By
    /// default it cannot be, and a command that changes it first waits for all of it to be written.
    fn freeze(&mut self) -> Option<Box<dyn FrozenModule>> {
        None
    }

    /// Ends what `freeze` began.
    fn thaw(&mut self) {}

    /// Whether Redis 8 has its type however it was built, and so never drops it for lack of a module.
    fn is_part_of_redis(&self) -> bool {
        false
    }

    /// Whether it carries long reads. If so, it finishes them when it is dropped.
    fn is_being_read(&self) -> bool {
        false
    }

    /// Writes one slice of a long read, and says whether any is left.
    fn advance_read(&mut self) -> bool {
        false
    }

    /// Like `save`, writes the next of the commands that would make it at `key`. By default it has none,
    /// and its stored form is written whole, in a RESTORE.
    fn rewrite(&self, _key: &[u8], _command: Words<'_>, _cursor: &mut Cursor) -> Option<Progress> {
        None
    }

    /// Gives its content to DEBUG DIGEST. Order matters within a sequence, but not between them.
    fn digest(&self, _sequence: Words<'_>) {}
}

/// A value as it was when it was frozen.
pub trait FrozenModule: Send {
    /// Writes the next slice of the stored form. `live` is the value as it is now.
    fn save(&mut self, live: &dyn ModuleValue, out: &mut dyn Writer) -> Progress;
}

pub struct ModuleType {
    /// Nine letters, digits, `-` or `_`. TYPE gives it, and a stored value's ID spells it.
    pub name: &'static str,
    /// Those of the stored form that `load` reads, below 1024. `save` writes the last.
    pub versions: RangeInclusive<u16>,
    pub load: fn(input: &mut dyn Reader, version: u16) -> Loaded,
    /// Errors after which Redis's module logs a command all the same, so that a replay must go on.
    pub logged_errors: &'static [&'static str],
}

/// A value, or what is wrong with its stored form.
pub type Loaded = Result<Box<dyn ModuleValue>, &'static str>;

/// Takes one list of strings at each call.
pub type Words<'a> = &'a mut dyn FnMut(&[&[u8]]);

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Progress {
    More,
    Done,
}

/// How far a save or a rewrite has come, in whatever form suits the type.
#[derive(Default)]
pub struct Cursor(Option<Box<dyn Any + Send + Sync>>);

impl Cursor {
    /// At the first slice, it is the default.
    pub fn state<T: Any + Send + Sync + Default>(&mut self) -> &mut T {
        let state = self.0.get_or_insert_with(|| Box::new(T::default()));
        state.downcast_mut().expect("the same type at every slice")
    }
}

/// Takes the parts of a stored value. A signed number is stored as the unsigned one with its bits.
pub trait Writer {
    fn unsigned(&mut self, number: u64);
    fn float(&mut self, number: f32);
    fn double(&mut self, number: f64);
    fn string(&mut self, string: &[u8]);
    /// Starts a string whose `len` bytes follow through `string_piece`, in this slice or later ones.
    fn begin_string(&mut self, len: usize);
    fn string_piece(&mut self, piece: &[u8]);
}

/// Gives those parts back, or `None` if the next is missing or of another kind. A client can supply
/// them, so no count among them is safe to make room for.
pub trait Reader {
    /// What the value starts with.
    fn type_id(&self) -> u64;
    fn unsigned(&mut self) -> Option<u64>;
    fn float(&mut self) -> Option<f32>;
    fn double(&mut self) -> Option<f64>;
    fn string(&mut self) -> Option<Vec<u8>>;
}

static REGISTERED: RwLock<Vec<&'static ModuleType>> = RwLock::new(Vec::new());

/// Lets values of these types be loaded. One that is registered already is passed over.
pub fn register(types: impl IntoIterator<Item = &'static ModuleType>) {
    let known = &mut *REGISTERED.write().unwrap();
    for new in types {
        if !known.iter().any(|&old| std::ptr::eq(old, new)) {
            // A name comes again for versions that are read but not written.
            let is_older = |old: &&ModuleType| old.versions.end() < new.versions.start();
            let is_unique = known.iter().filter(|old| old.name == new.name).all(is_older);
            assert!(is_unique && new.id().is_some(), "{} cannot be a module type", new.name);
            known.push(new);
        }
    }
}

pub fn registered() -> Vec<&'static ModuleType> {
    REGISTERED.read().unwrap().clone()
}

thread_local! {
    static KEY: Cell<Option<(usize, Vec<u8>)>> = const { Cell::new(None) };
}

/// Says whose value this thread is about to load, which a loaded module may ask.
pub fn note_key(db: usize, name: &[u8]) {
    KEY.set(Some((db, name.into())));
}

pub fn take_key() -> Option<(usize, Vec<u8>)> {
    KEY.take()
}

/// An ID is a name's nine letters, at six bits each, and ten bits of version.
const LETTERS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
const VERSIONS: u64 = 1 << 10;

impl ModuleType {
    /// What its stored values start with, unless its name or version does not fit in one.
    pub fn id(&self) -> Option<u64> {
        let version = u64::from(*self.versions.end());
        let name = self.name.bytes().try_fold(0, |name, letter| {
            Some(name << 6 | LETTERS.iter().position(|&known| known == letter)? as u64)
        })?;
        (self.name.len() == 9 && version < VERSIONS).then(|| name * VERSIONS + version)
    }
}

pub fn name_and_version(id: u64) -> (String, u16) {
    let letter = |index| char::from(LETTERS[(id >> (58 - 6 * index)) as usize & 63]);
    ((0..9).map(letter).collect(), (id % VERSIONS) as u16)
}

/// The registered type that can load a value with this ID, and the value's version.
pub fn find(id: u64) -> Option<(&'static ModuleType, u16)> {
    let (name, version) = name_and_version(id);
    let types = REGISTERED.read().unwrap();
    Some((*types.iter().find(|it| it.name == name && it.versions.contains(&version))?, version))
}
