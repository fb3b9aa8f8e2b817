//! A path is refused or followed within its budget, alike by the quick way and by the compiled one.
//! An update through it leaves a sound document, which is unchanged if the update failed.

#![no_main]

use minium_json::path::{self, Path};
use minium_json::text::write_minified;
use minium_json::{Arithmetic, Budget, Document, Json, Parsed, Presence};
use std::sync::LazyLock;

static DOCUMENTS: LazyLock<[Document; 2]> = LazyLock::new(|| {
    let small = r#"{"a":[1,2.5,"x",[true,{"a":null}]],"b":{"a":"^x","c":[[],{}]},"d e":-7}"#;
    let long = "long ".repeat(12);
    let members = Vec::from_iter((0..70).map(|number| format!(r#""{number}":"{long}""#)));
    let large = format!(r#"{{"a":[{}],"b":{{{}}}}}"#, [small; 80].join(","), members.join(","));
    [small, &large].map(|text| Parsed::new(text.as_bytes()).expect("JSON").to_document())
});

fn text_of(json: Json<'_>) -> Vec<u8> {
    let mut text = Vec::new();
    write_minified(&mut text, json);
    text
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [choices, path @ ..] = input else { return };
    let (original, budget) = (&DOCUMENTS[usize::from(choices >> 5 == 0)], || Budget::of(100_000));
    let matches = Path::new(path).and_then(|path| path.select(original.root(), &mut budget()));
    if let Some(json) = path::find_plain(original.root(), path) {
        let texts = matches.map(|all| Vec::from_iter(all.into_iter().map(text_of)));
        assert_eq!(texts, Ok(vec![text_of(json)]));
    }
    let (mut document, budget) = (original.clone(), &mut budget());
    let value = Parsed::new(br#"{"a":null,"b":{"z":[1]}}"#).expect("JSON");
    let outcome = match choices & 15 {
        0 => document.set(path, &value, Presence::Any, budget).map(drop),
        1 => document.set(path, &value, Presence::Absent, budget).map(drop),
        2 => document.merge(path, &value, budget).map(drop),
        3 if !path::is_root(path) => document.remove(path, budget).map(drop),
        4 => document.clear(path, budget).map(drop),
        5 => document.calculate(path, Arithmetic::Power, b"40", budget).map(drop),
        6 => document.toggle(path, budget).map(drop),
        7 => document.append_to_strings(path, br#""more""#, budget).map(drop),
        8 => document.insert(path, Some(-1), &[value], budget).map(drop),
        9 => document.pop(path, 1, budget).map(drop),
        10 => document.trim(path, [1, -2], budget).map(drop),
        _ => return,
    };
    let text = text_of(document.root());
    assert_eq!(text_of(Parsed::new(&text).expect("its own text").json()), text);
    assert!(outcome.is_ok() || text == text_of(original.root()));
});
