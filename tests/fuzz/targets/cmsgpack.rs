//! Any bytes start with one MessagePack value or are an error, and strings and numbers survive packing.

#![no_main]

mod stack;

use minium_lua::formats::msgpack::{decode, write_number, write_string};
use stack::{Stack, Value};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut stack = Stack::default();
    if let Ok(rest) = decode(bytes, &mut stack) {
        assert!(rest.len() < bytes.len() && stack.values.len() == 1);
    }

    let number = bytes.first_chunk().map(|&bits| f64::from_be_bytes(bits));
    let number = number.filter(|number| !number.is_nan()).unwrap_or_default();
    let (mut packed, mut stack) = (Vec::new(), Stack::default());
    write_string(bytes, &mut packed);
    write_number(number, &mut packed);
    let rest = decode(&packed, &mut stack).and_then(|rest| decode(rest, &mut stack));
    assert_eq!(rest, Ok(&[][..]));
    assert_eq!(stack.values, [Value::String(bytes.into()), Value::Number(number)]);
});
