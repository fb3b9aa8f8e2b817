//! `bit`: operations on signed 32-bit integers.

use crate::lua::{Lua, Raised, Returns, native};

pub fn push(lua: Lua<'_>) {
    lua.push_table(0, 12);
    lua.define(&[
        ("tobit", native(|lua| unary(lua, |bits| bits))),
        ("bnot", native(|lua| unary(lua, |bits| !bits))),
        ("bswap", native(|lua| unary(lua, u32::swap_bytes))),
        ("band", native(|lua| fold(lua, |left, right| left & right))),
        ("bor", native(|lua| fold(lua, |left, right| left | right))),
        ("bxor", native(|lua| fold(lua, |left, right| left ^ right))),
        ("lshift", native(|lua| shift(lua, u32::wrapping_shl))),
        ("rshift", native(|lua| shift(lua, u32::wrapping_shr))),
        ("arshift", native(|lua| shift(lua, |bits, by| (bits as i32).wrapping_shr(by) as u32))),
        ("rol", native(|lua| shift(lua, u32::rotate_left))),
        ("ror", native(|lua| shift(lua, u32::rotate_right))),
        ("tohex", native(tohex)),
    ]);
}

/// The argument, rounded to even, modulo 2^32.
fn bits(lua: Lua<'_>, position: i32) -> Result<u32, Raised> {
    // Adding this leaves the integer in the low bits of the mantissa, in two's complement.
    const ALIGNER: f64 = (3u64 << 51) as f64;
    Ok((lua.number_argument(position)? + ALIGNER).to_bits() as u32)
}

fn give(lua: Lua<'_>, bits: u32) -> Returns {
    lua.push_number(bits as i32);
    Ok(1)
}

fn unary(lua: Lua<'_>, operate: impl Fn(u32) -> u32) -> Returns {
    give(lua, operate(bits(lua, 1)?))
}

fn shift(lua: Lua<'_>, operate: impl Fn(u32, u32) -> u32) -> Returns {
    give(lua, operate(bits(lua, 1)?, bits(lua, 2)?))
}

fn fold(lua: Lua<'_>, operate: impl Fn(u32, u32) -> u32) -> Returns {
    let mut result = bits(lua, 1)?;
    for position in (2..=lua.top()).rev() {
        result = operate(result, bits(lua, position)?);
    }
    give(lua, result)
}

/// A negative width asks for upper case.
fn tohex(lua: Lua<'_>) -> Returns {
    let (number, width) = (bits(lua, 1)?, if lua.top() < 2 { 8 } else { bits(lua, 2)? as i32 });
    let digits = if width < 0 { format!("{number:08X}") } else { format!("{number:08x}") };
    lua.push_bytes(&digits[8 - width.unsigned_abs().min(8) as usize..]);
    Ok(1)
}
