//! Replies to Lua values, and Lua values to replies.

use super::budget::Charge;
use super::formats::{before_nul, numbers};
use super::interface::Failure;
use super::lua::{Lua, Raised, Type};
use minium_base::integer;
use minium_base::resp::Reply;

/// Marks the table of an error that a command gave.
const FROM_COMMAND: &str = "ignore_error_stats_update";
/// A table that contains itself twice would reach the stack's limit along endless paths.
const MAX_OVERFLOWS: usize = 16;

/// Pushes the value of the reply at the start of `resp`, and returns the rest. `None` if the reply
/// is cut short, as one past the output limit may be.
pub fn push_reply<'a>(lua: Lua<'_>, resp: &'a [u8], resp3: bool) -> Option<&'a [u8]> {
    let end = resp.iter().position(|&byte| byte == b'\r')?;
    let (kind, line, mut rest) = (resp[0], resp.get(1..end)?, resp.get(end + 2..)?);
    match kind {
        b':' => lua.push_number(integer::parse(line).map_or_else(|| number(line), |n| n as f64)),
        b'+' => lua.push_wrapped("ok", line),
        b'-' => {
            lua.push_wrapped("err", line);
            lua.push_boolean(true);
            lua.set_field(-2, FROM_COMMAND);
        }
        b'_' => lua.push_nil(),
        b'#' => lua.push_boolean(line == b"t"),
        b'(' => lua.push_wrapped("big_number", line),
        b',' => {
            lua.push_number(number(line));
            wrap(lua, "double");
        }
        _ => match (kind, usize::try_from(integer::parse(line)?)) {
            (_, Err(_)) => lua.push_boolean(false),
            (b'$', Ok(len)) => lua.push_bytes(&rest.split_off(..len + 2)?[..len]),
            (b'=', Ok(len)) => {
                let string = rest.split_off(..len + 2)?;
                lua.push_wrapped("string", string.get("txt:".len()..len)?);
                lua.push_bytes(&string[.."txt".len()]);
                lua.set_field(-2, "format");
                wrap(lua, "verbatim_string");
            }
            (_, Ok(len)) => return push_aggregate(lua, kind, len, rest, resp3),
        },
    }
    Some(rest)
}

fn number(text: &[u8]) -> f64 {
    numbers::read(text).map_or(0.0, |(number, _)| number)
}

fn push_aggregate<'a>(
    lua: Lua<'_>,
    kind: u8,
    len: usize,
    mut rest: &'a [u8],
    resp3: bool,
) -> Option<&'a [u8]> {
    if len > rest.len() || !lua.reserve(8) || lua.is_exhausted() {
        return None;
    }
    if kind == b'*' {
        // A RESP3 null leaves a hole, and what `#` makes of holes depends on how the table grew.
        lua.push_table(if resp3 { 0 } else { len }, 0);
        for position in 1..=len {
            rest = push_reply(lua, rest, resp3)?;
            lua.add_element(-2, position as i32);
        }
        return Some(rest);
    }
    lua.push_table(0, 0);
    for _ in 0..len {
        rest = push_reply(lua, rest, resp3)?;
        match kind {
            b'~' => lua.push_boolean(true),
            _ => rest = push_reply(lua, rest, resp3)?,
        }
        if lua.is_omitted(-2) { lua.pop(2) } else { lua.add(-3) }
    }
    if kind == b'|' {
        // Scripts do not see attributes.
        lua.pop(1);
        return push_reply(lua, rest, resp3);
    }
    wrap(lua, if kind == b'~' { "set" } else { "map" });
    Some(rest)
}

/// Replaces the value on top with `{[field] = value}`.
fn wrap(lua: Lua<'_>, field: &str) {
    lua.push_table(0, 1);
    lua.insert(-2);
    lua.set_field(-2, field);
}

pub fn trim_line_breaks(mut text: &[u8]) -> &[u8] {
    while let [b'\r' | b'\n', rest @ ..] | [rest @ .., b'\r' | b'\n'] = text {
        text = rest;
    }
    text
}

/// A field of the table on top, if it is a string.
fn text_field<'a>(lua: Lua<'a>, name: &str) -> Option<&'a [u8]> {
    let text = if lua.push_field(-1, name) == Type::String { lua.bytes(-1) } else { None };
    lua.pop(1);
    text
}

/// The error that the table on top stands for, if it does.
pub fn failure(lua: Lua<'_>) -> Option<Failure> {
    let text = trim_line_breaks(before_nul(text_field(lua, "err")?)).to_vec();
    let is_from_command = lua.push_field(-1, FROM_COMMAND) == Type::Boolean && lua.is_true(-1);
    lua.pop(1);
    Some(Failure { text, is_from_command })
}

/// Writes the value on top, and pops it.
#[inline]
pub fn write_result(lua: Lua<'_>, reply: &mut Reply) -> Result<(), Raised> {
    Writer { lua, start: reply.bytes.len(), reply, charge: Charge::for_buffer(), overflows: 0 }
        .value()
}

struct Writer<'a> {
    lua: Lua<'a>,
    reply: &'a mut Reply,
    start: usize,
    charge: Charge,
    overflows: usize,
}

impl Writer<'_> {
    /// Counts what has been written, and `more`, towards the memory limit.
    #[inline]
    fn hold(&self, more: usize) -> Result<(), Raised> {
        self.lua.hold(&self.charge, self.reply.bytes.len() - self.start + more)
    }

    fn value(&mut self) -> Result<(), Raised> {
        let lua = self.lua;
        match lua.type_of(-1) {
            Type::String => {
                let string = lua.bytes(-1).unwrap_or_default();
                self.hold(string.len())?;
                self.reply.bulk(string);
            }
            Type::Number => self.reply.integer(numbers::truncate(lua.number(-1).unwrap_or(0.0))),
            Type::Boolean if lua.context().reply.borrow().resp3 => {
                self.reply.boolean(lua.is_true(-1));
            }
            Type::Boolean if lua.is_true(-1) => self.reply.flag(true),
            Type::Table if lua.reserve(6) => self.table()?,
            Type::Table => {
                self.overflows += 1;
                self.reply.error(b"ERR reached lua stack limit");
            }
            _ => self.reply.null(),
        }
        self.hold(0)?;
        if self.overflows > MAX_OVERFLOWS {
            return Err(lua.raise_reply("ERR The script's reply is too large"));
        }
        lua.pop(1);
        Ok(())
    }

    fn table(&mut self) -> Result<(), Raised> {
        let lua = self.lua;
        lua.spend(50)?;
        if self.scalar() {
            return Ok(());
        }
        for field in ["map", "set"] {
            let is_present = lua.push_field(-1, field) == Type::Table;
            if is_present {
                self.collection(field == "map")?;
            }
            lua.pop(1);
            if is_present {
                return Ok(());
            }
        }
        self.array()
    }

    /// Writes the table on top, if it stands for a reply that is not an aggregate.
    fn scalar(&mut self) -> bool {
        let (lua, reply) = (self.lua, &mut *self.reply);
        if let Some(failure) = failure(lua) {
            reply.error(&failure.text);
        } else if let Some(status) = text_field(lua, "ok") {
            write_line(b'+', before_nul(status), reply);
        } else if let Some(number) = double_field(lua) {
            reply.double(number);
        } else if let Some(digits) = text_field(lua, "big_number") {
            if reply.resp3 {
                write_line(b'(', digits, reply);
            } else {
                reply.bulk(&on_one_line(digits).collect::<Vec<_>>());
            }
        } else if let Some((format, text)) = verbatim_field(lua) {
            reply.verbatim(text);
            if reply.resp3 {
                let start = reply.bytes.len() - "txt:\r\n".len() - text.len();
                let padded = before_nul(format).iter().chain(b"   ");
                reply.bytes[start..start + 3]
                    .iter_mut()
                    .zip(padded)
                    .for_each(|(to, from)| *to = *from);
            }
        } else {
            return false;
        }
        true
    }

    fn collection(&mut self, is_map: bool) -> Result<(), Raised> {
        let (lua, start, mut len) = (self.lua, self.reply.mark(), 0);
        lua.push_nil();
        while lua.next(-2) {
            lua.push_copy(-2);
            self.value()?;
            if is_map {
                self.value()?
            } else {
                lua.pop(1)
            }
            len += 1;
        }
        self.reply.insert_at(start, |reply| if is_map { reply.map(len) } else { reply.set(len) });
        Ok(())
    }

    /// An array ends at its first nil.
    fn array(&mut self) -> Result<(), Raised> {
        let (lua, mut len) = (self.lua, 0);
        loop {
            lua.push_element(-1, len + 1);
            let is_end = lua.is_omitted(-1);
            lua.pop(1);
            if is_end {
                break;
            }
            len += 1;
        }
        self.reply.array(len as usize);
        (1..=len).try_for_each(|position| {
            lua.push_element(-1, position);
            self.value()
        })
    }
}

fn double_field(lua: Lua<'_>) -> Option<f64> {
    let number = if lua.push_field(-1, "double") == Type::Number { lua.number(-1) } else { None };
    lua.pop(1);
    number
}

fn verbatim_field(lua: Lua<'_>) -> Option<(&[u8], &[u8])> {
    let is_table = lua.push_field(-1, "verbatim_string") == Type::Table;
    let fields = is_table.then(|| text_field(lua, "format").zip(text_field(lua, "string")));
    lua.pop(1);
    fields.flatten()
}

fn on_one_line(text: &[u8]) -> impl Iterator<Item = u8> {
    text.iter().map(|&byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte })
}

fn write_line(kind: u8, text: &[u8], reply: &mut Reply) {
    reply.bytes.push(kind);
    reply.bytes.extend(on_one_line(text));
    reply.raw(b"\r\n");
}
