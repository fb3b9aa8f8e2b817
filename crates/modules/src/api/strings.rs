//! Making, reading and freeing strings.

use crate::context::{Context, MaybeContext, give, new_string};
use crate::ffi::{Buffer, Opaque, Out, Text, exports, ok_if, put};
use crate::memory::{Alloc, Free};
use crate::string::Str;
use minium_base::{float, integer};
use std::ffi::c_int;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
pub struct StreamId(pub u64, pub u64);

impl StreamId {
    pub const MAX: Self = Self(u64::MAX, u64::MAX);

    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut parts = text.splitn(2, |&byte| byte == b'-').map(integer::parse_unsigned);
        match text {
            b"-" => Some(Self(0, 0)),
            b"+" => Some(Self::MAX),
            _ => Some(Self(parts.next()??, parts.next().unwrap_or(Some(0))?)),
        }
    }

    pub fn text(self) -> Vec<u8> {
        format!("{}-{}", self.0, self.1).into()
    }
}

fn give_back<T>(parsed: Option<T>, out: Out<'_, T>) -> c_int {
    ok_if(parsed.map(|value| put(out, value)).is_some())
}

extern "C" fn CreateString(context: MaybeContext<'_>, text: Buffer, len: usize) -> Str {
    new_string(context, text.take(len))
}

#[unsafe(no_mangle)]
extern "C" fn minium_new_string(
    context: MaybeContext<'_>,
    _: Text,
    text: Buffer,
    len: usize,
) -> Str {
    new_string(context, text.take(len))
}

#[unsafe(no_mangle)]
extern "C" fn minium_string_bytes(string: Option<Str>, len: Out<'_, usize>) -> Buffer {
    StringPtrLen(string, len)
}

#[unsafe(no_mangle)]
extern "C" fn minium_free_string(string: Str) {
    string.release();
}

extern "C" fn CreateStringFromLongLong(context: MaybeContext<'_>, number: i64) -> Str {
    new_string(context, itoa::Buffer::new().format(number).as_bytes())
}

extern "C" fn CreateStringFromULongLong(context: MaybeContext<'_>, number: u64) -> Str {
    new_string(context, itoa::Buffer::new().format(number).as_bytes())
}

extern "C" fn CreateStringFromDouble(context: MaybeContext<'_>, number: f64) -> Str {
    new_string(context, &float::format(number))
}

extern "C" fn CreateStringFromString(context: MaybeContext<'_>, string: Str) -> Str {
    new_string(context, &string)
}

extern "C" fn CreateStringFromStreamID(context: MaybeContext<'_>, id: &StreamId) -> Str {
    new_string(context, &id.text())
}

extern "C" fn FreeString(context: MaybeContext<'_>, string: Option<Str>) {
    if let Some(string) = string {
        context.inspect(|it| _ = it.disown(string.opaque()));
        string.release();
    }
}

extern "C" fn RetainString(context: MaybeContext<'_>, string: Str) {
    if !context.is_some_and(|it| it.disown(string.opaque())) {
        string.retain();
    }
}

extern "C" fn HoldString(context: MaybeContext<'_>, string: Str) -> Str {
    give(context, string.retain())
}

extern "C" fn StringPtrLen(string: Option<Str>, len: Out<'_, usize>) -> Buffer {
    let missing = c"(NULL string reply referenced in module)".to_bytes();
    Buffer::with_len(string.map_or(missing, Str::bytes), len)
}

extern "C" fn StringToLongLong(string: Str, out: Out<'_, i64>) -> c_int {
    give_back(integer::parse(&string), out)
}

extern "C" fn StringToULongLong(string: Str, out: Out<'_, u64>) -> c_int {
    give_back(integer::parse_unsigned(&string), out)
}

extern "C" fn StringToDouble(string: Str, out: Out<'_, f64>) -> c_int {
    give_back(float::parse(&string), out)
}

extern "C" fn StringToStreamID(string: Str, out: Out<'_, StreamId>) -> c_int {
    give_back(StreamId::parse(&string), out)
}

extern "C" fn StringCompare(first: Str, second: Str) -> c_int {
    first.bytes().cmp(second.bytes()) as c_int
}

extern "C" fn StringAppendBuffer(_: Opaque, string: Str, more: Buffer, len: usize) -> c_int {
    ok_if(string.append(more.take(len)))
}

extern "C" fn TrimStringAllocation(string: Option<Str>) {
    string.into_iter().for_each(Str::shrink_to_fit);
}

extern "C" fn MallocSizeString(string: Str) -> usize {
    string.footprint()
}

extern "C" fn AutoMemory(context: &Context<'_>) {
    context.frees_automatically.set(true);
}

extern "C" fn PoolAlloc(context: &Context<'_>, size: usize) -> Opaque {
    if size == 0 {
        return Opaque::NULL;
    }
    let block = Alloc(size);
    context.own(block, |block| Free(block));
    block
}

exports![
    CreateString,
    CreateStringFromLongLong,
    CreateStringFromULongLong,
    CreateStringFromDouble,
    CreateStringFromString,
    CreateStringFromStreamID,
    FreeString,
    RetainString,
    HoldString,
    StringPtrLen,
    StringToLongLong,
    StringToULongLong,
    StringToDouble,
    StringToStreamID,
    StringCompare,
    StringAppendBuffer,
    TrimStringAllocation,
    MallocSizeString,
    AutoMemory,
    PoolAlloc,
];
