//! The matcher, which backtracks only to the latest star, agrees with one that tries everything.

#![no_main]

use minium_base::glob::matches;

/// The length of the element that starts `pattern`.
fn element_len(pattern: &[u8]) -> usize {
    let mut len = match pattern {
        [b'\\', _, ..] => return 2,
        [b'[', b'^', ..] => 2,
        [b'[', ..] => 1,
        _ => return 1,
    };
    loop {
        len += match &pattern[len..] {
            [] => return len,
            [b']', ..] => return len + 1,
            [b'\\', _, ..] => 2,
            [_, b'-', _, ..] => 3,
            _ => 1,
        };
    }
}

fn matches_exhaustively(mut pattern: &[u8], text: &[u8]) -> bool {
    // Whether the elements so far match the text up to each position.
    let mut reached = vec![false; text.len() + 1];
    reached[0] = true;
    while !pattern.is_empty() {
        let element = pattern.split_off(..element_len(pattern)).expect("an element");
        if element == b"*" {
            (1..reached.len()).for_each(|end| reached[end] |= reached[end - 1]);
        } else {
            for end in (0..reached.len()).rev() {
                reached[end] = end > 0 && reached[end - 1] && matches(element, &text[end - 1..end]);
            }
        }
    }
    reached[text.len()]
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [cut, rest @ ..] = input else { return };
    let (pattern, text) = rest.split_at(usize::from(*cut).min(rest.len()));
    let expected =
        if text.is_empty() { pattern.is_empty() } else { matches_exhaustively(pattern, text) };
    assert_eq!(matches(pattern, text), expected);
});
