//! Scanning a database, or one key. A page is gathered before any callback sees it.

use super::call_replies::CallReply;
use super::keys::{OpenedKey, READ};
use crate::context::Context;
use crate::ffi::{Errno, Handle, Opaque, attempt, exports, require};
use crate::scope::with_server;
use crate::string::{Held, Str};
use minium_base::resp::Reply;
use minium_types::value::Kind;
use std::cell::RefCell;
use std::ffi::c_int;

/// `None` once it is done.
type Cursor = RefCell<Option<Vec<u8>>>;

/// Says whether there is more.
fn page(
    cursor: &Cursor,
    fetch: impl FnOnce(&[u8]) -> Result<CallReply, Errno>,
    visit: impl FnOnce(&[CallReply]),
) -> c_int {
    let has_more = attempt(|| {
        let reply = fetch(cursor.borrow().as_ref().ok_or(libc::ENOENT)?)?;
        require(reply.items.len() == 2, libc::EINVAL)?;
        let next = Some(reply.items[0].text().to_vec()).filter(|next| next != b"0");
        visit(&reply.items[1].items);
        cursor.replace(next);
        Ok(cursor.borrow().is_some())
    });
    has_more.unwrap_or(false).into()
}

extern "C" fn ScanCursorCreate() -> Handle<Cursor> {
    Handle::new(Some(b"0".into()).into())
}

extern "C" fn ScanCursorRestart(cursor: &Cursor) {
    cursor.replace(Some(b"0".into()));
}

extern "C" fn ScanCursorDestroy(cursor: Handle<Cursor>) {
    cursor.free();
}

extern "C" fn Scan(
    context: &Context<'_>,
    cursor: &Cursor,
    visit: extern "C" fn(&Context<'_>, Str, &OpenedKey, Opaque),
    data: Opaque,
) -> c_int {
    let fetch = |cursor: &[u8]| {
        let (words, mut reply) = ([b"SCAN", cursor, b"COUNT", b"1"], Reply::new(false));
        with_server(|server| server.edit(context.db.get(), &words, &mut reply))
            .ok_or(libc::ENOTSUP)?;
        Ok(CallReply::new(reply.bytes, None))
    };
    page(cursor, fetch, |names| {
        for key in names.iter().map(|name| OpenedKey::new(context, Held::new(name.text()), READ)) {
            visit(context, key.name.0, &key, data);
        }
    })
}

extern "C" fn ScanKey(
    key: Option<&OpenedKey>,
    cursor: &Cursor,
    visit: extern "C" fn(Option<&OpenedKey>, Str, Option<Str>, Opaque),
    data: Opaque,
) -> c_int {
    let kind = key.and_then(OpenedKey::kind);
    let fetch = |cursor: &[u8]| match (key, kind) {
        (Some(key), Some(Kind::Hash)) => key.edit("HSCAN", &[cursor]),
        (Some(key), Some(Kind::Set)) => key.edit("SSCAN", &[cursor]),
        (Some(key), Some(Kind::SortedSet)) => key.edit("ZSCAN", &[cursor]),
        _ => Err(libc::EINVAL),
    };
    page(cursor, fetch, |items| {
        for element in items.chunks(if kind == Some(Kind::Set) { 1 } else { 2 }) {
            let (name, value) =
                (Held::new(element[0].text()), element.get(1).map(|it| Held::new(it.text())));
            visit(key, name.0, value.as_ref().map(|value| value.0), data);
        }
    })
}

exports![ScanCursorCreate, ScanCursorRestart, ScanCursorDestroy, Scan, ScanKey];
