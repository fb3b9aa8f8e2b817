//! `math.random` on POSIX's 48-bit generator, so that a seed gives the numbers that it gives in Redis.

use crate::lua::{Lua, Returns};

const MULTIPLIER: u64 = 0x5_deec_e66d;
const INCREMENT: u64 = 0xb;
const LOW_BITS_OF_SEED: u64 = 0x330e;

pub fn seed(lua: Lua<'_>) -> Returns {
    let seed = lua.integer_argument(1)? as u32;
    lua.context().random.set(u64::from(seed) << 16 | LOW_BITS_OF_SEED);
    Ok(0)
}

pub fn random(lua: Lua<'_>) -> Returns {
    let state = &lua.context().random;
    state.set(state.get().wrapping_mul(MULTIPLIER).wrapping_add(INCREMENT) & ((1 << 48) - 1));
    let fraction = f64::from((state.get() >> 17) as i32 % i32::MAX) / f64::from(i32::MAX);
    let bound = |position| lua.integer_argument(position).map(|bound| f64::from(bound as i32));
    let (least, most) = match lua.top() {
        0 => {
            lua.push_number(fraction);
            return Ok(1);
        }
        1 => (1.0, bound(1)?),
        2 => (bound(1)?, bound(2)?),
        _ => return Err(lua.raise("wrong number of arguments")),
    };
    if least > most {
        return Err(lua.bad_argument(lua.top(), "interval is empty"));
    }
    lua.push_number((fraction * (most - least + 1.0)).floor() + least);
    Ok(1)
}
