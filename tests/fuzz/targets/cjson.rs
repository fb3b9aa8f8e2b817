//! Any text is one JSON value or an error, and any string survives being written as JSON.

#![no_main]

mod stack;

use minium_lua::formats::json::{Options, decode, write_string};
use stack::{Stack, Value};

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let allows_invalid_numbers = text.len().is_multiple_of(2);
    let options = Options { deepest: 1000, allows_invalid_numbers, marks_arrays: false };
    let mut stack = Stack::default();
    if decode(text, options, &mut stack).is_ok() {
        assert_eq!(stack.values.len(), 1);
    }

    let (mut written, mut stack) = (Vec::new(), Stack::default());
    write_string(text, &mut written);
    decode(&written, options, &mut stack).expect("what was written can be read");
    assert_eq!(stack.values, [Value::String(text.into())]);
});
