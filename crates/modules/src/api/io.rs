//! What a type's callbacks write to and read from: its stored form, its commands and its digest.

use super::variadic::{Arguments, slices};
use crate::context::Context;
use crate::ffi::{Buffer, Opaque, Out, Text, exports, put};
use crate::memory;
use crate::module::{HANDLES_IO_ERRORS, Module};
use crate::string::Str;
use minium_types::module::{Reader, Words, Writer};
use std::cell::{Cell, RefCell};
use std::ffi::c_int;

/// The key that a callback is about, if it is about one, and the key that it is being copied to.
#[derive(Clone, Copy, Default)]
pub struct Subject {
    pub key: Option<(usize, Str)>,
    pub copy: Option<(usize, Str)>,
}

pub enum Stream<'a> {
    Writer(&'a mut dyn Writer),
    Reader(&'a mut dyn Reader),
    Commands(Words<'a>),
    /// With the sequence so far.
    Digest(Words<'a>, Vec<Vec<u8>>),
}

pub struct Io<'a> {
    pub context: Context<'static>,
    subject: Subject,
    stream: RefCell<Stream<'a>>,
    pub has_failed: Cell<bool>,
}

impl<'a> Io<'a> {
    pub fn new(module: &'static Module, subject: Subject, stream: Stream<'a>) -> Self {
        let context = Context::new(Some(module), subject.key.map_or(0, |(db, _)| db));
        Self { context, subject, stream: stream.into(), has_failed: false.into() }
    }

    pub fn run<T>(&self, callback: impl FnOnce(&Self) -> T) -> Option<T> {
        self.context.run(|_| callback(self))
    }

    fn save(&self, write: impl FnOnce(&mut dyn Writer)) {
        if let Stream::Writer(writer) = &mut *self.stream.borrow_mut() {
            write(*writer);
        }
    }

    fn load<T>(&self, read: impl FnOnce(&mut dyn Reader) -> Option<T>) -> Option<T> {
        let part = match &mut *self.stream.borrow_mut() {
            Stream::Reader(reader) if !self.has_failed.get() => read(*reader),
            _ => None,
        };
        self.has_failed.set(part.is_none());
        part
    }

    /// Redis stops where a module that does not look for errors meets one. Here it reads on, and
    /// what it builds is thrown away.
    fn load_string(&self) -> Option<Vec<u8>> {
        let looks = self.context.module.is_some_and(|it| it.has_option(HANDLES_IO_ERRORS));
        self.load(|reader| reader.string()).or((!looks).then(Vec::new))
    }

    fn add_to_digest(&self, element: Vec<u8>) {
        if let Stream::Digest(_, sequence) = &mut *self.stream.borrow_mut() {
            sequence.push(element);
        }
    }
}

fn name_of(key: Option<(usize, Str)>) -> Option<Str> {
    key.map(|(_, name)| name)
}

fn db_of(key: Option<(usize, Str)>) -> c_int {
    key.map_or(-1, |(db, _)| db as c_int)
}

extern "C" fn SaveUnsigned(io: &Io<'_>, number: u64) {
    io.save(|writer| writer.unsigned(number));
}

extern "C" fn SaveSigned(io: &Io<'_>, number: i64) {
    io.save(|writer| writer.unsigned(number as u64));
}

extern "C" fn SaveDouble(io: &Io<'_>, number: f64) {
    io.save(|writer| writer.double(number));
}

extern "C" fn SaveFloat(io: &Io<'_>, number: f32) {
    io.save(|writer| writer.float(number));
}

extern "C" fn SaveString(io: &Io<'_>, string: Str) {
    io.save(|writer| writer.string(&string));
}

extern "C" fn SaveStringBuffer(io: &Io<'_>, text: Buffer, len: usize) {
    io.save(|writer| writer.string(text.take(len)));
}

#[unsafe(no_mangle)]
extern "C" fn minium_save_string(io: &Io<'_>, _: Text, text: Buffer, len: usize) -> Opaque {
    SaveStringBuffer(io, text, len);
    Opaque::NULL
}

extern "C" fn LoadUnsigned(io: &Io<'_>) -> u64 {
    io.load(|reader| reader.unsigned()).unwrap_or(0)
}

extern "C" fn LoadSigned(io: &Io<'_>) -> i64 {
    LoadUnsigned(io) as i64
}

extern "C" fn LoadDouble(io: &Io<'_>) -> f64 {
    io.load(|reader| reader.double()).unwrap_or(0.0)
}

extern "C" fn LoadFloat(io: &Io<'_>) -> f32 {
    io.load(|reader| reader.float()).unwrap_or(0.0)
}

extern "C" fn LoadString(io: &Io<'_>) -> Option<Str> {
    io.load_string().map(|text| Str::new(&text))
}

#[unsafe(no_mangle)]
extern "C" fn minium_load_string(io: &Io<'_>) -> Option<Str> {
    LoadString(io)
}

extern "C" fn LoadStringBuffer(io: &Io<'_>, len: Out<'_, usize>) -> Opaque {
    let text = io.load_string();
    put(len, text.as_ref().map_or(0, Vec::len));
    text.map_or(Opaque::NULL, |text| memory::copy_of(&text))
}

extern "C" fn IsIOError(io: &Io<'_>) -> c_int {
    io.has_failed.get().into()
}

#[unsafe(no_mangle)]
extern "C" fn minium_emit(io: &Io<'_>, name: Text, format: Text, arguments: Arguments) {
    match (&mut *io.stream.borrow_mut(), arguments.words(name, format)) {
        (Stream::Commands(emit), Some(words)) => emit(&slices(&words)),
        _ => io.has_failed.set(true),
    }
}

extern "C" fn DigestAddStringBuffer(io: &Io<'_>, text: Buffer, len: usize) {
    io.add_to_digest(text.take(len).to_vec());
}

extern "C" fn DigestAddLongLong(io: &Io<'_>, number: i64) {
    io.add_to_digest(number.to_string().into());
}

extern "C" fn DigestEndSequence(io: &Io<'_>) {
    if let Stream::Digest(end, sequence) = &mut *io.stream.borrow_mut() {
        end(&Vec::from_iter(std::mem::take(sequence).iter().map(Vec::as_slice)));
    }
}

extern "C" fn GetContextFromIO(io: &Io<'_>) -> Opaque {
    Opaque::to(&io.context)
}

extern "C" fn GetKeyNameFromIO(io: Option<&Io<'_>>) -> Option<Str> {
    name_of(io?.subject.key)
}

extern "C" fn GetDbIdFromIO(io: Option<&Io<'_>>) -> c_int {
    db_of(io.and_then(|io| io.subject.key))
}

extern "C" fn GetKeyNameFromDigest(io: Option<&Io<'_>>) -> Option<Str> {
    GetKeyNameFromIO(io)
}

extern "C" fn GetDbIdFromDigest(io: Option<&Io<'_>>) -> c_int {
    GetDbIdFromIO(io)
}

extern "C" fn GetKeyNameFromOptCtx(subject: &Subject) -> Option<Str> {
    name_of(subject.key)
}

extern "C" fn GetToKeyNameFromOptCtx(subject: &Subject) -> Option<Str> {
    name_of(subject.copy)
}

extern "C" fn GetDbIdFromOptCtx(subject: &Subject) -> c_int {
    db_of(subject.key)
}

extern "C" fn GetToDbIdFromOptCtx(subject: &Subject) -> c_int {
    db_of(subject.copy)
}

exports![
    SaveUnsigned,
    SaveSigned,
    SaveDouble,
    SaveFloat,
    SaveString,
    SaveStringBuffer,
    LoadUnsigned,
    LoadSigned,
    LoadDouble,
    LoadFloat,
    LoadString,
    LoadStringBuffer,
    IsIOError,
    DigestAddStringBuffer,
    DigestAddLongLong,
    DigestEndSequence,
    GetContextFromIO,
    GetKeyNameFromIO,
    GetDbIdFromIO,
    GetKeyNameFromDigest,
    GetDbIdFromDigest,
    GetKeyNameFromOptCtx,
    GetToKeyNameFromOptCtx,
    GetDbIdFromOptCtx,
    GetToDbIdFromOptCtx,
];
