//! Reading the reply of a command that a module has called.

use crate::context::{Context, free_handle, new_string};
use crate::ffi::{Buffer, ERR, Handle, OK, Opaque, Out, exports, ok_if, put};
use crate::interface::Failure;
use crate::string::Str;
use minium_base::{float, integer};
use std::any::Any;
use std::ffi::c_int;
use std::ops::Range;
use std::sync::Arc;

const UNKNOWN: c_int = -1;
const STRING: c_int = 0;
const ERROR: c_int = 1;
const INTEGER: c_int = 2;
const ARRAY: c_int = 3;
const NULL: c_int = 4;
const MAP: c_int = 5;
const SET: c_int = 6;
const BOOL: c_int = 7;
const DOUBLE: c_int = 8;
const BIG_NUMBER: c_int = 9;
const VERBATIM: c_int = 10;
const ATTRIBUTE: c_int = 11;
const PROMISE: c_int = 12;

/// Of aggregates within aggregates. A deeper one reads as null.
const MAX_DEPTH: usize = 1000;

#[derive(Default)]
pub struct CallReply {
    /// The whole reply, and a NUL.
    source: Arc<[u8]>,
    kind: c_int,
    whole: Range<usize>,
    text: Range<usize>,
    pub items: Vec<CallReply>,
    attribute: Option<Box<CallReply>>,
    needs_resp3: bool,
    is_root: bool,
    /// The command never ran, so its error is yet to be counted.
    pub is_refusal: bool,
    /// The context that frees it and the strings made from it, if one does.
    owner: Option<Opaque>,
    pub promise: Option<Arc<dyn Any + Send + Sync>>,
}

impl CallReply {
    pub fn new(mut bytes: Vec<u8>, context: Option<&Context<'_>>) -> Self {
        bytes.push(0);
        let owner = context.filter(|it| it.frees_automatically.get()).map(Opaque::to);
        let parsed = Self::parse(&bytes.into(), 0, owner, 0);
        Self { is_root: true, owner, ..parsed.unwrap_or(Self { kind: NULL, ..Self::default() }) }
    }

    pub fn promised(promise: Arc<dyn Any + Send + Sync>, context: &Context<'_>) -> Self {
        Self { kind: PROMISE, promise: Some(promise), ..Self::new(Vec::new(), Some(context)) }
    }

    fn parse(
        source: &Arc<[u8]>,
        start: usize,
        owner: Option<Opaque>,
        depth: usize,
    ) -> Option<Self> {
        let line = start + 1..start + memchr::memchr(b'\r', source.get(start..)?)?;
        let (mark, mut end) = (source[start], line.end + 2);
        let len = integer::parse(source.get(line.clone())?).and_then(|it| usize::try_from(it).ok());
        let kind = match (mark, len) {
            (b'+', _) | (b'$', Some(_)) => STRING,
            (b'-', _) => ERROR,
            (b':', _) => INTEGER,
            (b'*' | b'>', Some(_)) => ARRAY,
            (b'%', _) => MAP,
            (b'~', _) => SET,
            (b'#', _) => BOOL,
            (b',', _) => DOUBLE,
            (b'(', _) => BIG_NUMBER,
            (b'=', _) => VERBATIM,
            (b'|', _) => ATTRIBUTE,
            _ => NULL,
        };
        let (source, needs_resp3) = (Arc::clone(source), !b"+-:$*".contains(&mark));
        let mut reply = Self { source, kind, text: line, needs_resp3, owner, ..Self::default() };
        if let (b'$' | b'=', Some(len)) = (mark, len) {
            (reply.text, end) = (end..end + len, end + len + 2);
        }
        let mut next = |reply: &Self| {
            let item =
                (depth < MAX_DEPTH).then(|| Self::parse(&reply.source, end, owner, depth + 1));
            item.flatten().inspect(|item| end = item.whole.end)
        };
        if let ARRAY | SET | MAP | ATTRIBUTE = kind {
            for _ in 0..len? * if let MAP | ATTRIBUTE = kind { 2 } else { 1 } {
                let item = next(&reply)?;
                reply.needs_resp3 |= item.needs_resp3;
                reply.items.push(item);
            }
        }
        if kind == ATTRIBUTE {
            let described = next(&reply)?;
            reply = Self { attribute: Some(reply.into()), needs_resp3: true, ..described };
        }
        (end < reply.source.len()).then_some(Self { whole: start..end, ..reply })
    }

    pub fn text(&self) -> &[u8] {
        &self.source[self.text.clone()]
    }

    pub fn integer(&self) -> i64 {
        integer::parse(self.text()).unwrap_or(0)
    }

    pub fn string(&self) -> Option<&[u8]> {
        (self.kind == STRING).then(|| self.text())
    }

    fn context<'a>(&self) -> Option<Handle<Context<'a>>> {
        self.owner.map(Handle::recover)
    }

    fn pair<'a>(&'a self, index: usize, key: Out<'_, &'a Self>, value: Out<'_, &'a Self>) -> c_int {
        let pair = self.items.as_chunks().0.get(index);
        ok_if(pair.map(|[first, second]| (put(key, first), put(value, second))).is_some())
    }
}

fn of_kind(reply: Option<&CallReply>, kind: c_int) -> Option<&CallReply> {
    reply.filter(|reply| reply.kind == kind)
}

extern "C" fn FreeCallReply(reply: Option<Handle<CallReply>>) {
    if let Some(reply) = reply.filter(|reply| reply.is_root) {
        free_handle(reply.context().as_deref(), reply);
    }
}

extern "C" fn CallReplyType(reply: Option<&CallReply>) -> c_int {
    reply.map_or(UNKNOWN, |reply| reply.kind)
}

extern "C" fn CallReplyLength(reply: &CallReply) -> usize {
    match reply.kind {
        STRING | ERROR => reply.text.len(),
        MAP | ATTRIBUTE => reply.items.len() / 2,
        _ => reply.items.len(),
    }
}

extern "C" fn CallReplyArrayElement(reply: Option<&CallReply>, index: usize) -> Option<&CallReply> {
    of_kind(reply, ARRAY)?.items.get(index)
}

extern "C" fn CallReplySetElement(reply: Option<&CallReply>, index: usize) -> Option<&CallReply> {
    of_kind(reply, SET)?.items.get(index)
}

extern "C" fn CallReplyMapElement<'a>(
    reply: Option<&'a CallReply>,
    index: usize,
    key: Out<'_, &'a CallReply>,
    value: Out<'_, &'a CallReply>,
) -> c_int {
    of_kind(reply, MAP).map_or(ERR, |reply| reply.pair(index, key, value))
}

extern "C" fn CallReplyAttributeElement<'a>(
    reply: Option<&'a CallReply>,
    index: usize,
    key: Out<'_, &'a CallReply>,
    value: Out<'_, &'a CallReply>,
) -> c_int {
    of_kind(reply, ATTRIBUTE).map_or(ERR, |reply| reply.pair(index, key, value))
}

extern "C" fn CallReplyAttribute(reply: &CallReply) -> Option<&CallReply> {
    reply.attribute.as_deref()
}

extern "C" fn CallReplyInteger(reply: Option<&CallReply>) -> i64 {
    of_kind(reply, INTEGER).map_or(i64::MIN, CallReply::integer)
}

extern "C" fn CallReplyDouble(reply: Option<&CallReply>) -> f64 {
    of_kind(reply, DOUBLE).map_or(i64::MIN as f64, |it| float::parse(it.text()).unwrap_or(f64::NAN))
}

extern "C" fn CallReplyBool(reply: Option<&CallReply>) -> c_int {
    of_kind(reply, BOOL).map_or(c_int::MIN, |reply| c_int::from(reply.text() == b"t"))
}

extern "C" fn CallReplyBigNumber(reply: Option<&CallReply>, len: Out<'_, usize>) -> Buffer {
    of_kind(reply, BIG_NUMBER).map_or(Buffer::NULL, |reply| Buffer::with_len(reply.text(), len))
}

extern "C" fn CallReplyVerbatim(
    reply: Option<&CallReply>,
    len: Out<'_, usize>,
    format: Out<'_, Buffer>,
) -> Buffer {
    let parts = of_kind(reply, VERBATIM).and_then(|reply| reply.text().split_at_checked(4));
    parts.map_or(Buffer::NULL, |(kind, text)| {
        put(format, Buffer::of(kind));
        Buffer::with_len(text, len)
    })
}

extern "C" fn CallReplyStringPtr(reply: Option<&CallReply>, len: Out<'_, usize>) -> Buffer {
    let reply = reply.filter(|reply| matches!(reply.kind, STRING | ERROR));
    reply.map_or(Buffer::NULL, |reply| Buffer::with_len(reply.text(), len))
}

extern "C" fn CallReplyProto(reply: &CallReply, len: Out<'_, usize>) -> Buffer {
    Buffer::with_len(&reply.source[reply.whole.clone()], len)
}

extern "C" fn CreateStringFromCallReply(reply: Option<&CallReply>) -> Option<Str> {
    let reply = reply.filter(|reply| matches!(reply.kind, STRING | ERROR | INTEGER))?;
    Some(new_string(reply.context().as_deref(), reply.text()))
}

extern "C" fn ReplyWithCallReply(context: &Context<'_>, reply: &CallReply) -> c_int {
    context.write(|output| {
        if reply.needs_resp3 && !output.reply.resp3 {
            return ERR;
        }
        if reply.is_refusal {
            output.error(reply.text());
        } else if reply.whole.is_empty() {
            output.reply.null();
        } else {
            output.reply.raw(&reply.source[reply.whole.clone()]);
        }
        if reply.kind == ERROR {
            output.failure.get_or_insert(Failure::Relayed);
        }
        OK
    })
}

exports![
    FreeCallReply,
    CallReplyType,
    CallReplyLength,
    CallReplyArrayElement,
    CallReplySetElement,
    CallReplyMapElement,
    CallReplyAttributeElement,
    CallReplyAttribute,
    CallReplyInteger,
    CallReplyDouble,
    CallReplyBool,
    CallReplyBigNumber,
    CallReplyVerbatim,
    CallReplyStringPtr,
    CallReplyProto,
    CreateStringFromCallReply,
    ReplyWithCallReply,
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_reads_whole_and_any_shorter_one_as_null() {
        let bytes = b"|1\r\n+k\r\n#t\r\n%1\r\n$4\r\na\r\nb\r\n*2\r\n:-7\r\n$-1\r\n";
        let reply = CallReply::new(bytes.to_vec(), None);
        assert_eq!((reply.kind, reply.items[0].text()), (MAP, &b"a\r\nb"[..]));
        assert_eq!((reply.items[1].items[0].integer(), reply.items[1].items[1].kind), (-7, NULL));
        assert_eq!(reply.attribute.unwrap().items[1].kind, BOOL);
        (0..bytes.len())
            .for_each(|len| assert_eq!(CallReply::new(bytes[..len].into(), None).kind, NULL));
    }
}
