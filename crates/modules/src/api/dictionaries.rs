//! Ordered dictionaries, for a module's own use.

use crate::context::{MaybeContext, free_handle, new_handle, new_string};
use crate::ffi::{Buffer, Handle, Opaque, Out, Text, exports, ok_if, put};
use crate::string::Str;
use minium_base::memory::footprint;
use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::ops::Bound::{Excluded, Included, Unbounded};

type Map = BTreeMap<Box<[u8]>, Opaque>;

/// A module may read one from several threads at once, so there is no flag to say that it is borrowed.
#[derive(Default)]
struct Dictionary(UnsafeCell<Map>);

impl Dictionary {
    fn map(&self) -> &Map {
        // SAFETY: no module changes one while it is read, and no borrow outlasts a function here.
        unsafe { &*self.0.get() }
    }

    fn edit<T>(&self, edit: impl FnOnce(&mut Map) -> T) -> T {
        // SAFETY: likewise.
        edit(unsafe { &mut *self.0.get() })
    }

    /// The key that an operator such as `>=` picks.
    fn seek(&self, operator: &[u8], key: &[u8]) -> Option<(&[u8], Opaque)> {
        let range = |bounds| self.map().range::<[u8], (_, _)>(bounds);
        let found = match operator {
            b"^" => self.map().first_key_value(),
            b"$" => self.map().last_key_value(),
            b">" => range((Excluded(key), Unbounded)).next(),
            b">=" => range((Included(key), Unbounded)).next(),
            b"<" => range((Unbounded, Excluded(key))).next_back(),
            b"<=" => range((Unbounded, Included(key))).next_back(),
            b"=" | b"==" => self.map().get_key_value(key),
            _ => None,
        };
        found.map(|(key, value)| (&**key, *value))
    }
}

/// It keeps a key and not a place, so the dictionary may change under it.
struct Walk {
    dictionary: Handle<Dictionary>,
    key: Vec<u8>,
    /// `key` has been sought, and has yet to be given.
    is_fresh: bool,
    has_ended: bool,
}

impl Walk {
    fn step(&mut self, forwards: bool, data: Out<'_, Opaque>) -> Option<&[u8]> {
        let operator: &[u8] = if forwards { b">=" } else { b"<=" };
        let operator = &operator[..1 + usize::from(std::mem::take(&mut self.is_fresh))];
        let found = self.dictionary.seek(operator, &self.key).filter(|_| !self.has_ended);
        self.has_ended = found.is_none();
        let (key, value) = found?;
        key.clone_into(&mut self.key);
        // The key is lent as a buffer, which some modules read as a C string.
        self.key.push(0);
        self.key.pop();
        put(data, value);
        Some(&self.key)
    }
}

extern "C" fn CreateDict(context: MaybeContext<'_>) -> Handle<Dictionary> {
    new_handle(context, Dictionary::default())
}

extern "C" fn FreeDict(context: MaybeContext<'_>, dictionary: Handle<Dictionary>) {
    free_handle(context, dictionary);
}

extern "C" fn DictSize(dictionary: &Dictionary) -> u64 {
    dictionary.map().len() as u64
}

extern "C" fn MallocSizeDict(dictionary: &Dictionary) -> usize {
    // A node is about two thirds full.
    let entry = |key: &[u8]| footprint(key.len()) + size_of::<(Box<[u8]>, Opaque)>() * 3 / 2;
    size_of::<Dictionary>() + dictionary.map().keys().map(|key| entry(key)).sum::<usize>()
}

extern "C" fn DictSetC(dictionary: &Dictionary, key: Buffer, len: usize, value: Opaque) -> c_int {
    let is_new = !dictionary.map().contains_key(key.take(len));
    ok_if(is_new && dictionary.edit(|map| map.insert(key.take(len).into(), value)).is_none())
}

extern "C" fn DictReplaceC(
    dictionary: &Dictionary,
    key: Buffer,
    len: usize,
    value: Opaque,
) -> c_int {
    ok_if(dictionary.edit(|map| map.insert(key.take(len).into(), value)).is_none())
}

extern "C" fn DictGetC(
    dictionary: &Dictionary,
    key: Buffer,
    len: usize,
    is_absent: Out<'_, c_int>,
) -> Opaque {
    let found = dictionary.map().get(key.take(len)).copied();
    put(is_absent, found.is_none().into());
    found.unwrap_or(Opaque::NULL)
}

extern "C" fn DictDelC(
    dictionary: &Dictionary,
    key: Buffer,
    len: usize,
    old: Out<'_, Opaque>,
) -> c_int {
    ok_if(dictionary.edit(|map| map.remove(key.take(len))).map(|value| put(old, value)).is_some())
}

extern "C" fn DictIteratorStartC(
    dictionary: Handle<Dictionary>,
    operator: Text,
    key: Buffer,
    len: usize,
) -> Box<Walk> {
    let mut walk = Box::new(Walk { dictionary, key: Vec::new(), is_fresh: true, has_ended: true });
    DictIteratorReseekC(&mut walk, operator, key, len);
    walk
}

/// As in Redis, it returns 1 unless the operator means nothing.
extern "C" fn DictIteratorReseekC(
    walk: &mut Walk,
    operator: Text,
    key: Buffer,
    len: usize,
) -> c_int {
    let found = walk.dictionary.seek(operator.bytes(), key.take(len)).map(|(key, _)| key.to_vec());
    (walk.is_fresh, walk.has_ended, walk.key) = (true, found.is_none(), found.unwrap_or_default());
    operator.bytes().first().is_some_and(|first| b"^$<>=".contains(first)).into()
}

extern "C" fn DictIteratorStop(_: Box<Walk>) {}

extern "C" fn DictNextC(walk: &mut Walk, len: Out<'_, usize>, data: Out<'_, Opaque>) -> Buffer {
    walk.step(true, data).map_or(Buffer::NULL, |key| Buffer::with_len(key, len))
}

extern "C" fn DictPrevC(walk: &mut Walk, len: Out<'_, usize>, data: Out<'_, Opaque>) -> Buffer {
    walk.step(false, data).map_or(Buffer::NULL, |key| Buffer::with_len(key, len))
}

extern "C" fn DictNext(
    context: MaybeContext<'_>,
    walk: &mut Walk,
    data: Out<'_, Opaque>,
) -> Option<Str> {
    walk.step(true, data).map(|key| new_string(context, key))
}

extern "C" fn DictPrev(
    context: MaybeContext<'_>,
    walk: &mut Walk,
    data: Out<'_, Opaque>,
) -> Option<Str> {
    walk.step(false, data).map(|key| new_string(context, key))
}

extern "C" fn DictCompareC(walk: &Walk, operator: Text, key: Buffer, len: usize) -> c_int {
    let wanted = b"<=>"[(walk.key[..].cmp(key.take(len)) as isize + 1) as usize];
    ok_if(!walk.has_ended && operator.bytes().contains(&wanted))
}

/// Makes the twin of each function, which takes a string for a buffer and its length.
macro_rules! with_strings {
    ($($name:ident = $twin:ident($($before:ident: $first:ty),*; $($after:ident: $last:ty)?) -> $result:ty;)*) => {$(
        extern "C" fn $name($($before: $first,)* key: Option<Str>, $($after: $last)?) -> $result {
            let key = key.map_or(&[][..], Str::bytes);
            $twin($($before,)* Buffer::of(key), key.len(), $($after)?)
        }
    )*};
}

with_strings! {
    DictSet = DictSetC(dictionary: &Dictionary; value: Opaque) -> c_int;
    DictReplace = DictReplaceC(dictionary: &Dictionary; value: Opaque) -> c_int;
    DictGet = DictGetC(dictionary: &Dictionary; is_absent: Out<'_, c_int>) -> Opaque;
    DictDel = DictDelC(dictionary: &Dictionary; old: Out<'_, Opaque>) -> c_int;
    DictIteratorStart = DictIteratorStartC(dictionary: Handle<Dictionary>, operator: Text;) -> Box<Walk>;
    DictIteratorReseek = DictIteratorReseekC(walk: &mut Walk, operator: Text;) -> c_int;
    DictCompare = DictCompareC(walk: &Walk, operator: Text;) -> c_int;
}

exports![
    CreateDict,
    FreeDict,
    DictSize,
    MallocSizeDict,
    DictSetC,
    DictReplaceC,
    DictGetC,
    DictDelC,
    DictIteratorStartC,
    DictIteratorReseekC,
    DictIteratorStop,
    DictNextC,
    DictPrevC,
    DictNext,
    DictPrev,
    DictCompareC,
    DictSet,
    DictReplace,
    DictGet,
    DictDel,
    DictIteratorStart,
    DictIteratorReseek,
    DictCompare,
];
