//! Any format unpacks any data or is an error, and never reads past the data's end.

#![no_main]

#[allow(dead_code, reason = "the other targets compare values")]
mod stack;

use minium_lua::formats::layout::{Fields, Kind, decode};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [cut, start, rest @ ..] = input else { return };
    let (format, data) = rest.split_at(usize::from(*cut).min(rest.len()));
    let start = usize::from(*start).min(data.len());
    if let Ok(end) = decode(format, data, start, &mut stack::Stack::default()) {
        assert!((start..=data.len()).contains(&end));
    }

    let number = data.first_chunk().map_or(0.0, |&bits| f64::from_be_bytes(bits));
    let (mut fields, mut packed) = (Fields::new(format), Vec::new());
    while let Ok(Some(field)) = fields.next(packed.len()) {
        if matches!(field.kind, Kind::Signed | Kind::Unsigned | Kind::Float) {
            let before = packed.len();
            field.write_number(number, &mut packed);
            assert_eq!(packed.len(), before + field.size);
        }
    }
});
