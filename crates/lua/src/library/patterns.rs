//! The functions of `string` that take a pattern.

use crate::buffer::Buffer;
use crate::formats::before_nul;
use crate::formats::pattern::{Capture, Fault, Matcher};
use crate::lua::{Lua, Raised, Returns, Type, native, upvalue};
use std::ops::Range;

/// Adds them to the table on top.
pub fn define(lua: Lua<'_>) {
    lua.define(&[
        ("find", native(find)),
        ("match", native(first_match)),
        ("gmatch", native(gmatch)),
        ("gfind", native(gmatch)),
        ("gsub", native(gsub)),
    ]);
}

struct Search<'a, P> {
    lua: Lua<'a>,
    matcher: Matcher<'a, P>,
    is_anchored: bool,
}

fn unanchored<'a>(
    lua: Lua<'a>,
    subject: &'a [u8],
    pattern: &'a [u8],
) -> Search<'a, impl FnMut() -> bool> {
    let matcher = Matcher::new(subject, pattern, move || lua.poll().is_ok());
    Search { lua, matcher, is_anchored: false }
}

fn search<'a>(
    lua: Lua<'a>,
    subject: &'a [u8],
    pattern: &'a [u8],
) -> Search<'a, impl FnMut() -> bool> {
    let after_anchor = pattern.strip_prefix(b"^");
    let search = unanchored(lua, subject, after_anchor.unwrap_or(pattern));
    Search { is_anchored: after_anchor.is_some(), ..search }
}

impl<'a, P: FnMut() -> bool> Search<'a, P> {
    fn raise(&self, fault: Fault) -> Raised {
        match fault {
            Fault::Malformed(complaint) => self.lua.raise(complaint),
            Fault::Interrupted => Raised,
        }
    }

    fn next(&mut self, from: usize) -> Result<Option<Range<usize>>, Raised> {
        let starts = from..if self.is_anchored { from + 1 } else { usize::MAX };
        self.matcher.find(starts).map_err(|fault| self.raise(fault))
    }

    fn capture(&self, index: usize, whole: &Range<usize>) -> Result<Capture<'a>, Raised> {
        self.matcher.capture(index, whole).map_err(|fault| self.raise(fault))
    }

    fn push_captures(&self, count: usize, whole: &Range<usize>) -> Returns {
        if !self.lua.reserve(count as i32 + 2) {
            return Err(self.lua.raise("stack overflow (too many captures)"));
        }
        for index in 0..count {
            match self.capture(index, whole)? {
                Capture::Text(text) => self.lua.push_bytes(text),
                Capture::Position(position) => self.lua.push_number(position as f64),
            }
        }
        Ok(count as i32)
    }

    fn push_captures_or_whole(&self, whole: &Range<usize>) -> Returns {
        self.push_captures(self.matcher.captures().max(1), whole)
    }

    /// Appends `template`, with `%0` as `matched` and the other digits as its captures.
    fn expand(
        &self,
        mut template: &[u8],
        (matched, whole): (&[u8], &Range<usize>),
        text: &mut Buffer<'_>,
    ) -> Result<(), Raised> {
        while let Some(escape) = memchr::memchr(b'%', template) {
            text.extend(&template[..escape])?;
            match template.get(escape + 1).copied().unwrap_or(0) {
                b'0' => text.extend(matched)?,
                digit @ b'1'..=b'9' => match self.capture(usize::from(digit - b'1'), whole)? {
                    Capture::Text(capture) => text.extend(capture)?,
                    Capture::Position(at) => {
                        text.extend(itoa::Buffer::new().format(at).as_bytes())?
                    }
                },
                other => text.extend(&[other])?,
            }
            template = template.get(escape + 2..).unwrap_or_default();
        }
        text.extend(template)?;
        Ok(())
    }
}

/// The subject, the pattern and the offset at which to start.
fn arguments(lua: Lua<'_>) -> Result<(&[u8], &[u8], usize), Raised> {
    let (subject, pattern) = (lua.bytes_argument(1)?, lua.bytes_argument(2)?);
    let (position, len) = (lua.integer_argument_or(3, 1)?, subject.len() as i64);
    let from = if position < 0 { len + position } else { position - 1 };
    Ok((subject, pattern, from.clamp(0, len) as usize))
}

fn no_match(lua: Lua<'_>) -> Returns {
    lua.push_nil();
    Ok(1)
}

fn find(lua: Lua<'_>) -> Returns {
    let (subject, pattern, from) = arguments(lua)?;
    let push_bounds = |whole: &Range<usize>| {
        lua.push_number(whole.start as f64 + 1.0);
        lua.push_number(whole.end as f64);
    };
    if lua.is_true(4) || !before_nul(pattern).iter().any(|byte| b"^$*+?.([%-".contains(byte)) {
        let Some(offset) = memchr::memmem::find(&subject[from..], pattern) else {
            return no_match(lua);
        };
        push_bounds(&(from + offset..from + offset + pattern.len()));
        return Ok(2);
    }
    let mut search = search(lua, subject, pattern);
    let Some(whole) = search.next(from)? else { return no_match(lua) };
    push_bounds(&whole);
    Ok(2 + search.push_captures(search.matcher.captures(), &whole)?)
}

fn first_match(lua: Lua<'_>) -> Returns {
    let (subject, pattern, from) = arguments(lua)?;
    let mut search = search(lua, subject, pattern);
    search.next(from)?.map_or_else(|| no_match(lua), |whole| search.push_captures_or_whole(&whole))
}

fn gmatch(lua: Lua<'_>) -> Returns {
    /// Its upvalues are the subject, the pattern and the offset at which to go on.
    fn step(lua: Lua<'_>) -> Returns {
        let (subject, pattern) = (lua.bytes_argument(upvalue(1))?, lua.bytes_argument(upvalue(2))?);
        let mut search = unanchored(lua, subject, pattern);
        let Some(whole) = search.next(lua.integer_argument(upvalue(3))? as usize)? else {
            return Ok(0);
        };
        lua.push_number(whole.end.max(whole.start + 1) as f64);
        lua.replace(upvalue(3));
        search.push_captures_or_whole(&whole)
    }
    lua.bytes_argument(1)?;
    lua.bytes_argument(2)?;
    lua.set_top(2);
    lua.push_number(0);
    lua.push_closure(native(step), 3);
    Ok(1)
}

fn gsub(lua: Lua<'_>) -> Returns {
    let (subject, pattern) = (lua.bytes_argument(1)?, lua.bytes_argument(2)?);
    let most = lua.integer_argument_or(4, subject.len() as i64 + 1)? as i32;
    let (template, kind) = (lua.bytes(3), lua.type_of(3));
    if !matches!(kind, Type::String | Type::Function | Type::Table) {
        return Err(lua.bad_argument(3, "string/function/table expected"));
    }
    let mut search = search(lua, subject, pattern);
    let most = if search.is_anchored { most.min(1) } else { most };
    let text = &mut lua.buffer();
    let (mut count, mut copied, mut from) = (0, 0, 0);
    while count < most
        && let Some(whole) = search.next(from)?
    {
        let matched = &subject[whole.clone()];
        text.extend(&subject[copied..whole.start])?;
        if let Some(template) = template {
            search.expand(template, (matched, &whole), text)?;
        } else {
            lua.push_copy(3);
            if kind == Type::Function {
                lua.call(search.push_captures_or_whole(&whole)?, 1, 0)?;
            } else {
                search.push_captures(1, &whole)?;
                lua.index()?;
            }
            text.extend(if lua.is_true(-1) { replacement(lua)? } else { matched })?;
            lua.pop(1);
        }
        lua.spend(10)?;
        (count, copied, from) = (count + 1, whole.end, whole.end.max(whole.start + 1));
    }
    text.extend(&subject[copied..])?;
    lua.push_bytes(&**text);
    lua.push_number(count);
    Ok(2)
}

fn replacement(lua: Lua<'_>) -> Result<&[u8], Raised> {
    let complaint = || format!("invalid replacement value (a {})", lua.type_of(-1).name());
    lua.bytes(-1).ok_or_else(|| lua.raise(complaint()))
}
