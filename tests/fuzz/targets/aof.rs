//! Cutting an append-only file where the reader says leaves a whole one with the same commands.

#![no_main]

use minium_base::config::Config;
use minium_storage::aof::{Ending, Manifest, read_commands};
use std::sync::LazyLock;

static CONFIG: LazyLock<Config> = LazyLock::new(Config::default);

fn read(file: &[u8]) -> (Option<Ending>, Vec<u64>) {
    let mut offsets = Vec::new();
    let ending = read_commands(file, 0, |words, offset| {
        assert!(!words.is_empty());
        offsets.push(offset);
        Ok(())
    });
    (ending.ok(), offsets)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let (Some(Ending::CutOff(whole)), offsets) = read(input) {
        assert_eq!(read(&input[..whole as usize]), (Some(Ending::Whole), offsets));
    }
    let mut manifest = Manifest::empty(&CONFIG);
    if manifest.parse(input).is_ok() {
        let directory = manifest.path().with_file_name("");
        assert!(
            manifest.parts().all(|part| manifest.path_of(part).with_file_name("") == directory)
        );
    }
});
