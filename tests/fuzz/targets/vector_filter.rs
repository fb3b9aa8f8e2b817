//! VSIM's FILTER: the input is an expression and, after a line feed, an element's attributes.
//!
//! An expression means the same in parentheses, and its negation accepts the element only if it
//! does not. Neither accepts one that lacks a field.

#![no_main]

use minium_vectors::filter::{Filter, SyntaxError};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let cut = input.iter().position(|&byte| byte == b'\n').unwrap_or(input.len());
    let (text, attributes) = input.split_at(cut);
    let mut filter = match Filter::parse(text) {
        Ok(filter) => filter,
        Err(SyntaxError(at)) => return assert!(at == 0 || at < text.len()),
    };
    let accepts = filter.accepts(attributes);
    filter.take_work().expect("so short an input is within the limits");
    let within = |before: &str, after: &str| {
        let text = [before.as_bytes(), text, after.as_bytes()].concat();
        Filter::parse(&text).expect("a whole expression can be an operand").accepts(attributes)
    };
    let (negated, has_fields) = (within("!(", ")"), within("(", ") or 1"));
    assert_eq!(within("(", ")"), accepts);
    assert_eq!((accepts || negated, accepts && negated), (has_fields, false));
});
