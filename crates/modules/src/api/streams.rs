//! Streams, through an open key.

use super::call_replies::CallReply;
use super::collections::{decimal, existing, usable};
use super::keys::OpenedKey;
use super::strings::StreamId;
use crate::ffi::{Array, Errno, Out, attempt, exports, put, require, status};
use crate::string::Str;
use libc::{EBADF, EDOM, EFBIG, EINVAL, ENOENT};
use minium_types::value::Kind;
use std::ffi::{c_int, c_long};

const AUTOMATIC_ID: c_int = 1;
const EXCLUSIVE: c_int = 1;
const REVERSE: c_int = 2;
const APPROXIMATE: c_int = 1;

struct Walk {
    /// What is left of it, or `None` if nothing is.
    bounds: Option<(StreamId, StreamId)>,
    is_reverse: bool,
    /// With the fields and values that have yet to be read.
    entry: Option<(StreamId, std::vec::IntoIter<CallReply>)>,
}

fn moved(id: StreamId, by: i128) -> Option<StreamId> {
    let number = (u128::from(id.0) << 64 | u128::from(id.1)).checked_add_signed(by)?;
    Some(StreamId((number >> 64) as u64, number as u64))
}

fn with_walk<T>(
    key: Option<&OpenedKey>,
    work: impl FnOnce(&OpenedKey, &mut Walk) -> Result<T, Errno>,
) -> Result<T, Errno> {
    let key = existing(key, Kind::Stream, false)?;
    work(key, key.iterator.borrow_mut().as_mut().and_then(|it| it.downcast_mut()).ok_or(EBADF)?)
}

fn delete(key: &OpenedKey, id: StreamId) -> Result<(), Errno> {
    require(key.edit("XDEL", &[&id.text()])?.integer() == 1, ENOENT)
}

extern "C" fn StreamAdd(
    key: Option<&OpenedKey>,
    flags: c_int,
    id: Array<StreamId>,
    pairs: Array<Str>,
    count: i64,
) -> c_int {
    status(|| {
        let (is_automatic, pairs) = (flags == AUTOMATIC_ID, pairs.take(count.saturating_mul(2)));
        let has_id = !id.opaque().is_null();
        require(flags & !AUTOMATIC_ID == 0 && (is_automatic || has_id), EINVAL)?;
        require(count > 0 && !pairs.is_empty(), EINVAL)?;
        let wanted = if is_automatic { b"*".into() } else { id.take(1)[0].text() };
        let words =
            Vec::from_iter([&wanted[..]].into_iter().chain(pairs.iter().map(|it| it.bytes())));
        let reply = usable(key, Kind::Stream, true)?.edit("XADD", &words);
        let added =
            StreamId::parse(reply.map_err(|_| if is_automatic { EFBIG } else { EDOM })?.text());
        added.into_iter().for_each(|added| id.fill(has_id.into(), || added));
        Ok(())
    })
}

extern "C" fn StreamDelete(key: Option<&OpenedKey>, id: Option<&StreamId>) -> c_int {
    status(|| {
        let (id, key) = (id.ok_or(EINVAL)?, existing(key, Kind::Stream, true)?);
        require(key.iterator.borrow().is_none(), EBADF).and_then(|()| delete(key, *id))
    })
}

extern "C" fn StreamIteratorStart(
    key: Option<&OpenedKey>,
    flags: c_int,
    start: Option<&StreamId>,
    end: Option<&StreamId>,
) -> c_int {
    status(|| {
        require(flags & !(EXCLUSIVE | REVERSE) == 0, EINVAL)?;
        let (key, inset) = (existing(key, Kind::Stream, false)?, i128::from(flags & EXCLUSIVE));
        require(key.iterator.borrow().is_none(), EBADF)?;
        let start = start.map_or(Some(StreamId(0, 0)), |id| moved(*id, inset)).ok_or(EDOM)?;
        let end = end.map_or(Some(StreamId::MAX), |id| moved(*id, -inset)).ok_or(EDOM)?;
        let walk =
            Walk { bounds: Some((start, end)), is_reverse: flags & REVERSE != 0, entry: None };
        key.iterator.replace(Some(Box::new(walk)));
        Ok(())
    })
}

extern "C" fn StreamIteratorStop(key: Option<&OpenedKey>) -> c_int {
    status(|| existing(key, Kind::Stream, false)?.iterator.take().map(drop).ok_or(EBADF))
}

extern "C" fn StreamIteratorNextID(
    key: Option<&OpenedKey>,
    id: Out<'_, StreamId>,
    fields: Out<'_, c_long>,
) -> c_int {
    status(|| {
        with_walk(key, |key, walk| {
            walk.entry = None;
            let (start, end) = walk.bounds.ok_or(ENOENT)?;
            let (name, from, to) =
                if walk.is_reverse { ("XREVRANGE", end, start) } else { ("XRANGE", start, end) };
            let mut reply = key.edit(name, &[&from.text(), &to.text(), b"COUNT", b"1"])?;
            let mut entry = reply.items.pop().ok_or(ENOENT)?.items;
            let (pairs, found) =
                (entry.pop().ok_or(ENOENT)?.items, StreamId::parse(entry[0].text()).ok_or(ENOENT)?);
            walk.bounds = if walk.is_reverse {
                Some(start).zip(moved(found, -1))
            } else {
                moved(found, 1).zip(Some(end))
            };
            put(id, found);
            put(fields, pairs.len() as c_long / 2);
            walk.entry = Some((found, pairs.into_iter()));
            Ok(())
        })
    })
}

extern "C" fn StreamIteratorNextField(
    key: Option<&OpenedKey>,
    name: Out<'_, Str>,
    value: Out<'_, Str>,
) -> c_int {
    status(|| {
        with_walk(key, |key, walk| {
            let (_, rest) = walk.entry.as_mut().ok_or(ENOENT)?;
            for out in [name, value] {
                let text = rest.next().ok_or(ENOENT)?;
                out.map(|out| out.write(key.string(text.text())));
            }
            Ok(())
        })
    })
}

extern "C" fn StreamIteratorDelete(key: Option<&OpenedKey>) -> c_int {
    status(|| {
        with_walk(key, |key, walk| {
            require(key.is_writable(), EBADF)?;
            delete(key, walk.entry.take().ok_or(ENOENT)?.0)
        })
    })
}

fn trim(key: Option<&OpenedKey>, flags: c_int, by: &[u8], threshold: Option<Vec<u8>>) -> i64 {
    let trimmed = attempt(|| {
        let threshold = threshold.filter(|_| flags & !APPROXIMATE == 0).ok_or(EINVAL)?;
        let exactness = if flags == APPROXIMATE { b"~" } else { b"=" };
        Ok(existing(key, Kind::Stream, true)?
            .edit("XTRIM", &[by, exactness, &threshold])?
            .integer())
    });
    trimmed.unwrap_or(-1)
}

extern "C" fn StreamTrimByLength(key: Option<&OpenedKey>, flags: c_int, len: i64) -> i64 {
    trim(key, flags, b"MAXLEN", (len >= 0).then(|| decimal(len)))
}

extern "C" fn StreamTrimByID(key: Option<&OpenedKey>, flags: c_int, id: Option<&StreamId>) -> i64 {
    trim(key, flags, b"MINID", id.map(|id| id.text()))
}

exports![
    StreamAdd,
    StreamDelete,
    StreamIteratorStart,
    StreamIteratorStop,
    StreamIteratorNextID,
    StreamIteratorNextField,
    StreamIteratorDelete,
    StreamTrimByLength,
    StreamTrimByID,
];
