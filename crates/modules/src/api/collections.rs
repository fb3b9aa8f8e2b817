//! Lists, hashes and sorted sets, through an open key. Most of the work is their commands'.

use super::call_replies::CallReply;
use super::keys::{OpenedKey, ValueLength};
use super::variadic::{Arguments, next_pointer};
use crate::ffi::{Array, ERR, Errno, OK, Opaque, Out, Text, attempt, exports, ok_if, put};
use crate::ffi::{require, set_errno, status};
use crate::string::Str;
use minium_base::float;
use minium_types::value::Kind;
use minium_types::value::list::{Limit, List};
use std::ffi::{c_int, c_long};

/// The key, if it is empty or of that kind, and is open for what `writes` says.
pub fn usable(key: Option<&OpenedKey>, kind: Kind, writes: bool) -> Result<&OpenedKey, Errno> {
    let key = key.ok_or(libc::EINVAL)?;
    require(key.kind().is_none_or(|own| own == kind), libc::ENOTSUP)?;
    require(!writes || key.is_writable(), libc::EBADF).map(|()| key)
}

/// Like `usable`, and it must exist.
pub fn existing(key: Option<&OpenedKey>, kind: Kind, writes: bool) -> Result<&OpenedKey, Errno> {
    require(key.is_none_or(|key| key.kind().is_some()), libc::ENOTSUP)?;
    usable(key, kind, writes)
}

pub fn decimal(number: impl ToString) -> Vec<u8> {
    number.to_string().into()
}

/// From the start.
fn list_position(key: &OpenedKey, index: c_long, spare: usize) -> Result<usize, Errno> {
    let len = (ValueLength(Some(key)) + spare) as c_long;
    require((-len..len).contains(&index), libc::EDOM).map(|()| index.rem_euclid(len) as usize)
}

extern "C" fn ListPush(key: Option<&OpenedKey>, end: c_int, element: Option<Str>) -> c_int {
    status(|| {
        let name = ["LPUSH", "RPUSH"].get(end as usize).ok_or(libc::EINVAL)?;
        usable(key, Kind::List, true)?.edit(name, &[&element.ok_or(libc::EINVAL)?]).map(drop)
    })
}

extern "C" fn ListPop(key: Option<&OpenedKey>, end: c_int) -> Option<Str> {
    attempt(|| {
        let key = existing(key, Kind::List, true)?;
        Ok(key.string(key.edit(if end == 0 { "LPOP" } else { "RPOP" }, &[])?.text()))
    })
}

extern "C" fn ListGet(key: Option<&OpenedKey>, index: c_long) -> Option<Str> {
    attempt(|| {
        let key = existing(key, Kind::List, false)?;
        Ok(key.string(key.edit("LINDEX", &[&decimal(list_position(key, index, 0)?)])?.text()))
    })
}

extern "C" fn ListSet(key: Option<&OpenedKey>, index: c_long, element: Option<Str>) -> c_int {
    status(|| {
        let (element, key) = (element.ok_or(libc::EINVAL)?, existing(key, Kind::List, true)?);
        key.edit("LSET", &[&decimal(list_position(key, index, 0)?), &element]).map(drop)
    })
}

extern "C" fn ListInsert(key: Option<&OpenedKey>, index: c_long, element: Option<Str>) -> c_int {
    status(|| {
        let (element, key) = (element.ok_or(libc::EINVAL)?, usable(key, Kind::List, true)?);
        match list_position(key, index, 1)? {
            0 => key.edit("LPUSH", &[&element]).map(drop),
            at if at == ValueLength(Some(key)) => key.edit("RPUSH", &[&element]).map(drop),
            at => {
                let inserted = key.change(|db, key| {
                    let limit = Limit::of(db.config());
                    db.get_mut::<List>(key).ok()?.map(|list| list.insert(at, &element, limit))
                });
                inserted.flatten().ok_or(libc::ENOTSUP)
            }
        }
    })
}

extern "C" fn ListDelete(key: Option<&OpenedKey>, index: c_long) -> c_int {
    status(|| {
        let key = existing(key, Kind::List, true)?;
        // A list removes only by value, so the element is given one that no other has.
        let (at, mark) = (list_position(key, index, 0)?, minium_base::random_id());
        let from: &[u8] = if at <= ValueLength(Some(key)) / 2 { b"1" } else { b"-1" };
        key.edit("LSET", &[&decimal(at), mark.as_bytes()])?;
        key.edit("LREM", &[from, mark.as_bytes()]).map(drop)
    })
}

const HASH_IF_ABSENT: c_int = 1 << 0;
const HASH_IF_PRESENT: c_int = 1 << 1;
const HASH_C_FIELDS: c_int = 1 << 2;
const HASH_EXISTS: c_int = 1 << 3;
const HASH_COUNT_ALL: c_int = 1 << 4;
const HASH_DEADLINE: c_int = 1 << 5;

/// Each field's name, and the pointer after it.
fn fields<'a>(flags: c_int, arguments: Arguments) -> impl Iterator<Item = (&'a [u8], Opaque)> {
    std::iter::from_fn(move || {
        let name = Some(next_pointer(arguments)).filter(|name| !name.is_null())?;
        let name = if flags & HASH_C_FIELDS != 0 {
            Text::at(name).bytes()
        } else {
            Str::recover(name).bytes()
        };
        Some((name, next_pointer(arguments)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn minium_hash_set(
    key: Option<&OpenedKey>,
    flags: c_int,
    arguments: Arguments,
) -> c_int {
    let count = attempt(|| {
        let known = HASH_IF_ABSENT | HASH_IF_PRESENT | HASH_C_FIELDS | HASH_COUNT_ALL;
        require(flags & !known == 0, libc::EINVAL)?;
        let (key, mut count) = (usable(key, Kind::Hash, true)?, 0);
        for (name, value) in fields(flags, arguments) {
            let exists = || key.edit("HEXISTS", &[name]).map(|reply| reply.integer() == 1);
            if flags & HASH_IF_ABSENT != 0 && exists()?
                || flags & HASH_IF_PRESENT != 0 && !exists()?
            {
                continue;
            }
            // The address 1 asks for it to be deleted.
            count += if value.0.addr() == 1 {
                key.edit("HDEL", &[name])?.integer()
            } else {
                let is_new = key.edit("HSET", &[name, &Str::recover(value)])?.integer() == 1;
                i64::from(!is_new || flags & HASH_COUNT_ALL != 0)
            };
        }
        Ok(count as c_int)
    });
    if count == Some(0) {
        set_errno(libc::ENOENT);
    }
    count.unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn minium_hash_get(
    key: Option<&OpenedKey>,
    flags: c_int,
    arguments: Arguments,
) -> c_int {
    if key.is_some_and(|key| key.kind().is_some_and(|kind| kind != Kind::Hash)) {
        return ERR;
    }
    for (name, out) in fields(flags, arguments) {
        let ask = |command, words: &[&[u8]]| key?.edit(command, words).ok();
        if flags & HASH_EXISTS != 0 {
            Array::at(out)
                .fill(1, || ask("HEXISTS", &[name]).map_or(0, |it| it.integer() as c_int));
        } else if flags & HASH_DEADLINE != 0 {
            let reply = ask("HPEXPIRETIME", &[b"FIELDS", b"1", name]);
            let deadline = reply.and_then(|it| it.items.first().map(CallReply::integer));
            Array::at(out).fill(1, || deadline.unwrap_or(-1).max(-1));
        } else {
            Array::at(out).fill(1, || Some(key?.string(ask("HGET", &[name])?.string()?)));
        }
    }
    OK
}

const ADDED: c_int = 1 << 2;
const UPDATED: c_int = 1 << 3;
const LEFT_ALONE: c_int = 1 << 4;

fn score_of(key: &OpenedKey, member: &[u8]) -> Option<f64> {
    float::parse(key.edit("ZSCORE", &[member]).ok()?.string()?)
}

/// Returns the member's score, unless it fails.
fn add_member(
    key: &OpenedKey,
    member: Str,
    score: impl Fn(f64) -> f64,
    flags: Option<&mut c_int>,
) -> Option<f64> {
    let mut none = 0;
    let (flags, old) = (flags.unwrap_or(&mut none), score_of(key, &member));
    let (asked, new) = (std::mem::take(flags), score(old.unwrap_or(0.0)));
    usable(Some(key), Kind::SortedSet, true).ok().filter(|_| !new.is_nan())?;
    let [if_present, if_absent, if_greater, if_less] =
        [0, 1, 5, 6].map(|bit| asked & 1 << bit != 0);
    let is_refused = |old| if_absent || if_greater && new <= old || if_less && new >= old;
    if old.map_or(if_present, is_refused) {
        *flags = LEFT_ALONE;
        return Some(old.unwrap_or(0.0));
    }
    key.edit("ZADD", &[&float::format(new), &member]).ok()?;
    *flags = old.map_or(ADDED, |old| if old == new { 0 } else { UPDATED });
    Some(new)
}

extern "C" fn ZsetAdd(
    key: &OpenedKey,
    score: f64,
    member: Str,
    flags: Option<&mut c_int>,
) -> c_int {
    ok_if(add_member(key, member, |_| score, flags).is_some())
}

extern "C" fn ZsetIncrby(
    key: &OpenedKey,
    step: f64,
    member: Str,
    flags: Option<&mut c_int>,
    score: Out<'_, f64>,
) -> c_int {
    ok_if(add_member(key, member, |old| old + step, flags).map(|new| put(score, new)).is_some())
}

extern "C" fn ZsetScore(key: Option<&OpenedKey>, member: Str, score: Out<'_, f64>) -> c_int {
    ok_if(key.and_then(|key| score_of(key, &member)).map(|found| put(score, found)).is_some())
}

extern "C" fn ZsetRem(key: Option<&OpenedKey>, member: Str, removed: Out<'_, c_int>) -> c_int {
    status(|| {
        let reply = usable(key, Kind::SortedSet, true)?.edit("ZREM", &[&member])?;
        put(removed, reply.integer() as c_int);
        Ok(())
    })
}

/// A walk over the members of a sorted set, by rank.
struct Range {
    ranks: std::ops::Range<i64>,
    rank: i64,
    has_ended: bool,
}

/// `count` is ZCOUNT or ZLEXCOUNT, and `top` the bound that is above every member.
fn begin_range(
    key: Option<&OpenedKey>,
    count: &str,
    [min, max, top]: [&[u8]; 3],
    is_last: bool,
) -> c_int {
    status(|| {
        let key = existing(key, Kind::SortedSet, false)?;
        key.iterator.take();
        let start = ValueLength(Some(key)) as i64 - key.edit(count, &[min, top])?.integer();
        let ranks = start..start + key.edit(count, &[min, max])?.integer();
        let rank = if is_last { ranks.end - 1 } else { start };
        key.iterator.replace(Some(Box::new(Range { has_ended: ranks.is_empty(), ranks, rank })));
        Ok(())
    })
}

fn by_score(key: Option<&OpenedKey>, bounds: [(f64, c_int); 2], is_last: bool) -> c_int {
    let spell =
        |(score, is_open)| [&b"("[..usize::from(is_open != 0)], &float::format(score)].concat();
    let [min, max] = bounds.map(spell);
    begin_range(key, "ZCOUNT", [&min, &max, b"+inf"], is_last)
}

fn with_range<T>(key: Option<&OpenedKey>, work: impl FnOnce(&mut Range) -> T) -> Option<T> {
    key?.iterator.borrow_mut().as_mut()?.downcast_mut().map(work)
}

fn step(key: Option<&OpenedKey>, by: i64) -> c_int {
    let has_moved = with_range(key, |range| {
        let may_move = range.ranks.contains(&(range.rank + by));
        range.has_ended |= !may_move;
        range.rank += if may_move { by } else { 0 };
        may_move
    });
    (has_moved == Some(true)).into()
}

extern "C" fn ZsetFirstInScoreRange(
    key: Option<&OpenedKey>,
    min: f64,
    max: f64,
    opens_min: c_int,
    opens_max: c_int,
) -> c_int {
    by_score(key, [(min, opens_min), (max, opens_max)], false)
}

extern "C" fn ZsetLastInScoreRange(
    key: Option<&OpenedKey>,
    min: f64,
    max: f64,
    opens_min: c_int,
    opens_max: c_int,
) -> c_int {
    by_score(key, [(min, opens_min), (max, opens_max)], true)
}

extern "C" fn ZsetFirstInLexRange(key: Option<&OpenedKey>, min: Str, max: Str) -> c_int {
    begin_range(key, "ZLEXCOUNT", [&min, &max, b"+"], false)
}

extern "C" fn ZsetLastInLexRange(key: Option<&OpenedKey>, min: Str, max: Str) -> c_int {
    begin_range(key, "ZLEXCOUNT", [&min, &max, b"+"], true)
}

extern "C" fn ZsetRangeCurrentElement(key: Option<&OpenedKey>, score: Out<'_, f64>) -> Option<Str> {
    let rank = decimal(with_range(key, |it| it.ranks.contains(&it.rank).then_some(it.rank))??);
    let reply = key?.edit("ZRANGE", &[&rank, &rank, b"WITHSCORES"]).ok()?;
    put(score, float::parse(reply.items.get(1)?.text())?);
    Some(key?.string(reply.items[0].text()))
}

extern "C" fn ZsetRangeNext(key: Option<&OpenedKey>) -> c_int {
    step(key, 1)
}

extern "C" fn ZsetRangePrev(key: Option<&OpenedKey>) -> c_int {
    step(key, -1)
}

extern "C" fn ZsetRangeEndReached(key: Option<&OpenedKey>) -> c_int {
    with_range(key, |range| range.has_ended).unwrap_or(true).into()
}

extern "C" fn ZsetRangeStop(key: Option<&OpenedKey>) {
    key.map(|key| key.iterator.take());
}

exports![
    ListPush,
    ListPop,
    ListGet,
    ListSet,
    ListInsert,
    ListDelete,
    ZsetAdd,
    ZsetIncrby,
    ZsetScore,
    ZsetRem,
    ZsetFirstInScoreRange,
    ZsetLastInScoreRange,
    ZsetFirstInLexRange,
    ZsetLastInLexRange,
    ZsetRangeCurrentElement,
    ZsetRangeNext,
    ZsetRangePrev,
    ZsetRangeEndReached,
    ZsetRangeStop,
];
