//! A counter with a ceiling, as a data type. It loads into Redis, Valkey and minium.

use redis_module::alloc::RedisAlloc;
use redis_module::native_types::RedisType;
use redis_module::{raw, redis_module, Context, NextArg, RedisError, RedisResult, RedisString};
use std::ffi::{c_int, c_void};

static COUNTER: RedisType = RedisType::new(
    "bounded-1",
    0,
    raw::RedisModuleTypeMethods {
        version: raw::REDISMODULE_TYPE_METHOD_VERSION as u64,
        rdb_load: Some(load),
        rdb_save: Some(save),
        free: Some(free),
        // SAFETY: every other field is a number, or a callback that may be absent.
        ..unsafe { std::mem::zeroed() }
    },
);

unsafe extern "C" fn load(file: *mut raw::RedisModuleIO, _version: c_int) -> *mut c_void {
    raw::load_signed(file).map_or(std::ptr::null_mut(), |count| Box::into_raw(count.into()).cast())
}

unsafe extern "C" fn save(file: *mut raw::RedisModuleIO, count: *mut c_void) {
    raw::save_signed(file, *count.cast::<i64>());
}

unsafe extern "C" fn free(count: *mut c_void) {
    drop(Box::from_raw(count.cast::<i64>()));
}

/// `COUNTER.TAKE key ceiling` adds one and replies with the count, or fails at the ceiling.
fn take(context: &Context, words: Vec<RedisString>) -> RedisResult {
    let mut words = words.into_iter().skip(1);
    let (name, ceiling) = (words.next_arg()?, words.next_i64()?);
    words.done()?;
    let key = context.open_key_writable(&name);
    let stored = key.get_value::<i64>(&COUNTER)?;
    let count = stored.as_deref().copied().unwrap_or(0);
    if count >= ceiling {
        return Err(RedisError::Str("ERR the counter is at its ceiling"));
    }
    match stored {
        Some(stored) => *stored += 1,
        None => key.set_value(&COUNTER, 1i64)?,
    }
    context.replicate_verbatim();
    Ok((count + 1).into())
}

redis_module! {
    name: "counter",
    version: 1,
    allocator: (RedisAlloc, RedisAlloc),
    data_types: [COUNTER],
    commands: [
        ["counter.take", take, "write deny-oom fast", 1, 1, 1, "write fast"],
    ],
}
