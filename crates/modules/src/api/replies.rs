//! Replying, in either protocol.

use crate::context::Context;
use crate::ffi::{Buffer, ERR, OK, Opaque, Text, exports};
use crate::string::Str;
use minium_base::float;
use minium_base::resp::Reply;
use std::ffi::{c_int, c_long};

type Header = fn(&mut Reply, usize);

const POSTPONED: c_long = -1;

#[inline]
fn reply(context: &Context<'_>, write: impl FnOnce(&mut Reply)) -> c_int {
    context.write(|output| write(&mut output.reply));
    OK
}

fn error(context: &Context<'_>, text: &[u8]) -> c_int {
    context.write(|output| output.error(text));
    OK
}

fn attribute(reply: &mut Reply, pairs: usize) {
    reply.raw(format!("|{pairs}\r\n").as_bytes());
}

fn begin(context: &Context<'_>, len: c_long, header: Header) -> c_int {
    context.write(|output| match len {
        POSTPONED => output.postponed.push(output.reply.mark()),
        _ => header(&mut output.reply, len.max(0) as usize),
    });
    OK
}

fn end(context: &Context<'_>, len: c_long, header: Header) {
    let is_matched = context.write(|output| {
        let mark = output.postponed.pop();
        mark.map(|mark| output.reply.insert_at(mark, |it| header(it, len.max(0) as usize)))
            .is_some()
    });
    if !is_matched {
        context.warn("A length was set, and no reply was waiting for one");
    }
}

macro_rules! aggregates {
    ($($begin:ident, $end:ident, $header:expr;)*) => {$(
        extern "C" fn $begin(context: &Context<'_>, len: c_long) -> c_int {
            begin(context, len, $header)
        }

        extern "C" fn $end(context: &Context<'_>, len: c_long) {
            end(context, len, $header);
        }
    )*};
}

aggregates! {
    ReplyWithArray, ReplySetArrayLength, Reply::array;
    ReplyWithMap, ReplySetMapLength, Reply::map;
    ReplyWithSet, ReplySetSetLength, Reply::set;
}

extern "C" fn ReplyWithAttribute(context: &Context<'_>, len: c_long) -> c_int {
    if context.write(|output| output.reply.resp3) { begin(context, len, attribute) } else { ERR }
}

extern "C" fn ReplySetAttributeLength(context: &Context<'_>, len: c_long) {
    if context.write(|output| output.reply.resp3) {
        end(context, len, attribute);
    }
}

extern "C" fn WrongArity(context: &Context<'_>) -> c_int {
    let name = context.command.map_or("", |command| command.name).as_bytes();
    error(context, &[b"ERR wrong number of arguments for '", name, b"' command"].concat())
}

extern "C" fn ReplyWithError(context: &Context<'_>, text: Text) -> c_int {
    error(context, text.bytes())
}

#[unsafe(no_mangle)]
extern "C" fn minium_reply_error(
    context: &Context<'_>,
    _: Text,
    text: Buffer,
    len: usize,
) -> Opaque {
    error(context, text.take(len));
    Opaque::NULL
}

#[unsafe(no_mangle)]
extern "C" fn minium_reply_number(
    context: &Context<'_>,
    _: Text,
    text: Buffer,
    len: usize,
) -> Opaque {
    reply(context, |reply| reply.double_text(text.take(len)));
    Opaque::NULL
}

/// A line break in it would let the text pass for another reply.
fn line(reply: &mut Reply, kind: u8, text: &[u8]) {
    let start = reply.bytes.len();
    reply.error(text);
    reply.bytes[start] = kind;
}

extern "C" fn ReplyWithSimpleString(context: &Context<'_>, text: Text) -> c_int {
    reply(context, |reply| line(reply, b'+', text.bytes()))
}

extern "C" fn ReplyWithLongLong(context: &Context<'_>, number: i64) -> c_int {
    reply(context, |reply| reply.integer(number))
}

extern "C" fn ReplyWithDouble(context: &Context<'_>, number: f64) -> c_int {
    reply(context, |reply| match number.is_nan() {
        true => reply.double_text(b"nan"),
        false => reply.double_text(&float::format(number)),
    })
}

extern "C" fn ReplyWithBool(context: &Context<'_>, flag: c_int) -> c_int {
    reply(context, |reply| reply.boolean(flag != 0))
}

extern "C" fn ReplyWithBigNumber(context: &Context<'_>, digits: Buffer, len: usize) -> c_int {
    let digits = digits.take(len);
    reply(context, |reply| if reply.resp3 { line(reply, b'(', digits) } else { reply.bulk(digits) })
}

extern "C" fn ReplyWithNull(context: &Context<'_>) -> c_int {
    reply(context, Reply::null)
}

extern "C" fn ReplyWithNullArray(context: &Context<'_>) -> c_int {
    reply(context, Reply::null_array)
}

extern "C" fn ReplyWithEmptyArray(context: &Context<'_>) -> c_int {
    reply(context, |reply| reply.array(0))
}

extern "C" fn ReplyWithEmptyString(context: &Context<'_>) -> c_int {
    reply(context, |reply| reply.bulk(b""))
}

extern "C" fn ReplyWithString(context: &Context<'_>, string: Str) -> c_int {
    reply(context, |reply| reply.bulk(&string))
}

extern "C" fn ReplyWithStringBuffer(context: &Context<'_>, text: Buffer, len: usize) -> c_int {
    reply(context, |reply| reply.bulk(text.take(len)))
}

extern "C" fn ReplyWithCString(context: &Context<'_>, text: Text) -> c_int {
    reply(context, |reply| reply.bulk_or_null(text.get()))
}

extern "C" fn ReplyWithVerbatimString(context: &Context<'_>, text: Buffer, len: usize) -> c_int {
    reply(context, |reply| reply.verbatim(text.take(len)))
}

extern "C" fn ReplyWithVerbatimStringType(
    context: &Context<'_>,
    text: Buffer,
    len: usize,
    format: Text,
) -> c_int {
    reply(context, |reply| {
        reply.verbatim(text.take(len));
        if reply.resp3 {
            let start = reply.bytes.len() - len - b"txt:\r\n".len();
            reply.bytes[start..start + 3].copy_from_slice(&[format.bytes(), b"   "].concat()[..3]);
        }
    })
}

exports![
    WrongArity,
    ReplyWithError,
    ReplyWithSimpleString,
    ReplyWithLongLong,
    ReplyWithDouble,
    ReplyWithBool,
    ReplyWithBigNumber,
    ReplyWithNull,
    ReplyWithNullArray,
    ReplyWithEmptyArray,
    ReplyWithEmptyString,
    ReplyWithString,
    ReplyWithStringBuffer,
    ReplyWithCString,
    ReplyWithVerbatimString,
    ReplyWithVerbatimStringType,
    ReplyWithArray,
    ReplySetArrayLength,
    ReplyWithMap,
    ReplySetMapLength,
    ReplyWithSet,
    ReplySetSetLength,
    ReplyWithAttribute,
    ReplySetAttributeLength,
];
