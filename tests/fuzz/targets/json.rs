//! Text is refused, or gives a document in proportion to it whose own text reads as the same document.

#![no_main]

use minium_json::text::write_minified;
use minium_json::{Document, Parsed, Precision};
use minium_types::module::ModuleValue;

fn text_of(document: &Document) -> Vec<u8> {
    let mut text = Vec::new();
    write_minified(&mut text, document.root());
    text
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [choices, text @ ..] = input else { return };
    // Repeats make a document that is too large to stay packed.
    let repeated;
    let text = match choices & 0x38 {
        0 => {
            repeated =
                [b"[", &vec![text; 1 + 9000 / (1 + text.len())].join(&b',')[..], b"]"].concat();
            &repeated
        }
        _ => text,
    };
    let precision = Precision::NAMES.get(usize::from(choices & 7)).map(|named| named.1);
    let mut parsed = Parsed::default();
    if parsed.read(text, precision).is_ok() {
        let (document, minified) = (parsed.to_document(), text_of(&parsed.to_document()));
        assert!(document.heap_bytes() <= 1024 + 8 * text.len());
        assert!(str::from_utf8(&minified).is_ok());
        assert_eq!(text_of(&Parsed::new(&minified).expect("its own text").to_document()), minified);
    }
});
