//! `cjson`: Lua values to and from JSON.

use super::{ARRAY_MARK, positions};
use crate::budget::Charge;
use crate::buffer::Buffer;
use crate::context::{JSON_DEFAULTS, MAX_BUFFER_KEPT};
use crate::formats::{before_nul, json, numbers};
use crate::lua::{Lua, Native, Raised, Returns, Type, native, upvalue};
use std::sync::atomic::Ordering::Relaxed;

/// The global `cjson` keeps its settings in the context. An instance from `cjson.new` keeps its own
/// in a table, the upvalue of its functions.
#[derive(Clone, Copy)]
enum Setting {
    SparseConvert,
    SparseRatio,
    SparseSafe,
    EncodeDepth,
    DecodeDepth,
    Precision,
    KeepBuffer,
    EncodeInvalid,
    DecodeInvalid,
    MarkArrays,
}

/// The values of a setting that is a switch. Only `EncodeInvalid` has the third.
const CHOICES: [&str; 3] = ["off", "on", "null"];

/// No number is written longer.
const MAX_NUMBER_LEN: usize = 32;

impl Setting {
    fn get(self, lua: Lua<'_>) -> i32 {
        if lua.type_of(upvalue(1)) != Type::Table {
            return lua.context().json.0[self as usize].load(Relaxed);
        }
        lua.push_element(upvalue(1), self as i32);
        let value = lua.number(-1);
        lua.pop(1);
        value.map_or(JSON_DEFAULTS[self as usize], |value| value as i32)
    }

    fn set(self, lua: Lua<'_>, value: i32) {
        if lua.type_of(upvalue(1)) != Type::Table {
            return lua.context().json.0[self as usize].store(value, Relaxed);
        }
        lua.push_number(value);
        lua.set_element(upvalue(1), self as i32);
    }

    /// Takes a new value from the argument at `position`, if there is one, and pushes the value.
    fn exchange(self, lua: Lua<'_>, position: i32) -> Result<(), Raised> {
        let (least, most) = match self {
            Self::SparseConvert | Self::KeepBuffer | Self::DecodeInvalid | Self::MarkArrays => {
                return self.exchange_choice(lua, position, &CHOICES[..2]);
            }
            Self::EncodeInvalid => return self.exchange_choice(lua, position, &CHOICES),
            Self::SparseRatio | Self::SparseSafe => (0, i32::MAX),
            Self::EncodeDepth | Self::DecodeDepth => (1, i32::MAX),
            Self::Precision => (1, 14),
        };
        if !lua.is_omitted(position) {
            let value = lua.integer_argument(position)? as i32;
            if !(least..=most).contains(&value) {
                let complaint = format!("expected integer between {least} and {most}");
                return Err(lua.bad_argument(1, &complaint));
            }
            self.set(lua, value);
        }
        lua.push_number(self.get(lua));
        Ok(())
    }

    fn exchange_choice(self, lua: Lua<'_>, position: i32, choices: &[&str]) -> Result<(), Raised> {
        if lua.type_of(position) == Type::Boolean {
            self.set(lua, lua.is_true(position).into());
        } else if !lua.is_omitted(position) {
            let name = String::from_utf8_lossy(before_nul(lua.bytes_argument(position)?));
            let choice = choices.iter().position(|choice| *choice == name);
            let unknown = || lua.bad_argument(position, &format!("invalid option '{name}'"));
            self.set(lua, choice.ok_or_else(unknown)? as i32);
        }
        match self.get(lua) {
            switch @ 0..=1 => lua.push_boolean(switch == 1),
            choice => lua.push_bytes(choices[choice as usize]),
        }
        Ok(())
    }
}

fn configure(lua: Lua<'_>, settings: &[Setting]) -> Returns {
    let count = settings.len() as i32;
    if lua.top() > count {
        return Err(lua.bad_argument(count + 1, "found too many arguments"));
    }
    lua.set_top(count);
    (1..).zip(settings).try_for_each(|(position, setting)| setting.exchange(lua, position))?;
    Ok(count)
}

pub fn push(lua: Lua<'_>) {
    lua.push_nil();
    instantiate(lua);
}

fn new(lua: Lua<'_>) -> Returns {
    lua.push_table(0, 0);
    instantiate(lua);
    Ok(1)
}

/// Replaces the value on top, which is where settings are kept, with the library.
fn instantiate(lua: Lua<'_>) {
    use Setting::*;
    let functions: [(&str, Native); _] = [
        ("encode", native(encode)),
        ("decode", native(decode)),
        ("new", native(new)),
        ("encode_max_depth", native(|lua| configure(lua, &[EncodeDepth]))),
        ("decode_max_depth", native(|lua| configure(lua, &[DecodeDepth]))),
        ("encode_number_precision", native(|lua| configure(lua, &[Precision]))),
        ("encode_keep_buffer", native(|lua| configure(lua, &[KeepBuffer]))),
        ("encode_invalid_numbers", native(|lua| configure(lua, &[EncodeInvalid]))),
        ("decode_invalid_numbers", native(|lua| configure(lua, &[DecodeInvalid]))),
        ("decode_array_with_array_mt", native(|lua| configure(lua, &[MarkArrays]))),
        (
            "encode_sparse_array",
            native(|lua| configure(lua, &[SparseConvert, SparseRatio, SparseSafe])),
        ),
    ];
    lua.push_table(0, functions.len() as u8 + 3);
    for (name, function) in functions {
        lua.push_copy(-2);
        lua.push_closure(function, 1);
        lua.set_field(-2, name);
    }
    lua.push_null();
    lua.set_field(-2, "null");
    lua.define_text("_NAME", "cjson");
    lua.define_text("_VERSION", "2.1.0");
    lua.replace(-2);
}

fn expect_one_argument(lua: Lua<'_>) -> Result<(), Raised> {
    if lua.top() == 1 { Ok(()) } else { Err(lua.bad_argument(1, "expected 1 argument")) }
}

fn decode(mut lua: Lua<'_>) -> Returns {
    expect_one_argument(lua)?;
    let text = lua.bytes_argument(1)?;
    lua.spend(text.len())?;
    let options = json::Options {
        deepest: Setting::DecodeDepth.get(lua) as usize,
        allows_invalid_numbers: Setting::DecodeInvalid.get(lua) != 0,
        marks_arrays: Setting::MarkArrays.get(lua) != 0,
    };
    // A string with escapes is put together outside the heap.
    let charge = Charge::for_buffer();
    if text.len() > MAX_BUFFER_KEPT && memchr::memchr(b'\\', text).is_some() {
        lua.hold(&charge, text.len())?;
    }
    json::decode(text, options, &mut lua).map_err(|complaint| lua.raise(complaint))?;
    Ok(1)
}

fn encode(lua: Lua<'_>) -> Returns {
    expect_one_argument(lua)?;
    let (deepest, precision) = (Setting::EncodeDepth.get(lua), Setting::Precision.get(lua));
    let mut encoder = Encoder { lua, text: lua.buffer(), deepest, precision };
    encoder.value(0)?;
    lua.push_bytes(&*encoder.text);
    Ok(1)
}

struct Encoder<'a> {
    lua: Lua<'a>,
    text: Buffer<'a>,
    deepest: i32,
    precision: i32,
}

impl Encoder<'_> {
    fn refuse(&self, kind: Type, reason: &str) -> Raised {
        self.lua.raise(format!("Cannot serialise {}: {reason}", kind.name()))
    }

    /// Writes the value on top, and pops it.
    fn value(&mut self, depth: i32) -> Result<(), Raised> {
        let lua = self.lua;
        match lua.type_of(-1) {
            Type::String => self.string(-1)?,
            Type::Number => self.number(-1)?,
            Type::Boolean if lua.is_true(-1) => self.text.extend(b"true")?,
            Type::Boolean => self.text.extend(b"false")?,
            Type::Nil | Type::Null => self.text.extend(b"null")?,
            Type::Table => self.table(depth + 1)?,
            other => return Err(self.refuse(other, "type not supported")),
        }
        lua.pop(1);
        Ok(())
    }

    fn string(&mut self, index: i32) -> Result<(), Raised> {
        let string = self.lua.bytes(index).unwrap_or_default();
        json::write_string(string, self.text.room(json::max_written_len(string))?);
        Ok(())
    }

    fn number(&mut self, index: i32) -> Result<(), Raised> {
        let number = self.lua.number(index).unwrap_or_default();
        if number.is_finite() {
            numbers::write(number, self.precision, self.text.room(MAX_NUMBER_LEN)?);
            return Ok(());
        }
        match CHOICES[Setting::EncodeInvalid.get(self.lua) as usize] {
            "off" => return Err(self.refuse(Type::Number, "must not be NaN or Inf")),
            "null" => self.text.extend(b"null")?,
            _ if number.is_nan() => self.text.extend(b"nan")?,
            _ => numbers::write(number, self.precision, self.text.room(MAX_NUMBER_LEN)?),
        }
        Ok(())
    }

    fn table(&mut self, depth: i32) -> Result<(), Raised> {
        let lua = self.lua;
        if depth > self.deepest || !lua.reserve(3) {
            return Err(lua.raise(format!("Cannot serialise, excessive nesting ({depth})")));
        }
        let start = self.text.len();
        match positions(lua) {
            _ if lua.has_metatable(-1) && self.is_marked() => self.array(lua.len(-1), depth)?,
            Some((_, 0)) | None => self.object(depth)?,
            Some((count, len)) if !self.is_too_sparse(count, len) => self.array(len, depth)?,
            Some(_) if Setting::SparseConvert.get(lua) != 0 => self.object(depth)?,
            Some(_) => return Err(self.refuse(Type::Table, "excessively sparse array")),
        }
        lua.spend(self.text.len() - start)
    }

    #[cold]
    fn is_marked(&self) -> bool {
        self.lua.push_metatable(-1);
        self.lua.push_field(-1, ARRAY_MARK);
        let is_marked = self.lua.is_true(-1);
        self.lua.pop(2);
        is_marked
    }

    fn is_too_sparse(&self, count: usize, len: usize) -> bool {
        let setting = |setting: Setting| setting.get(self.lua) as usize;
        len > count && len > setting(Setting::SparseSafe) && {
            let ratio = setting(Setting::SparseRatio);
            ratio > 0 && len > count * ratio
        }
    }

    fn array(&mut self, len: usize, depth: i32) -> Result<(), Raised> {
        self.text.extend(b"[")?;
        for position in 1..=len {
            if position > 1 {
                self.text.extend(b",")?;
            }
            self.lua.push_element(-1, position as i32);
            self.value(depth)?;
        }
        self.text.extend(b"]")?;
        Ok(())
    }

    fn object(&mut self, depth: i32) -> Result<(), Raised> {
        self.text.extend(b"{")?;
        let start = self.text.len();
        self.lua.push_nil();
        while self.lua.next(-2) {
            if self.text.len() > start {
                self.text.extend(b",")?;
            }
            match self.lua.type_of(-2) {
                Type::String => self.string(-2)?,
                Type::Number => {
                    self.text.extend(b"\"")?;
                    self.number(-2)?;
                    self.text.extend(b"\"")?;
                }
                other => return Err(self.refuse(other, "table key must be a number or string")),
            }
            self.text.extend(b":")?;
            self.value(depth)?;
        }
        self.text.extend(b"}")?;
        Ok(())
    }
}
