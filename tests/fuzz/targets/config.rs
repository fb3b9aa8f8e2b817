//! Any text is read as a configuration or refused, and so is what CONFIG GET then shows.

#![no_main]

use minium_base::config::{Change, Config, DIRECTIVES};
use std::sync::LazyLock;

static DEFAULTS: LazyLock<Config> = LazyLock::new(Config::default);
/// Too deep for an `include`, so that no file of this machine is read.
const DEPTH: usize = 1000;

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let mut config = DEFAULTS.clone();
    if config.read_text(text, "input", DEPTH).is_err() {
        return;
    }
    for directive in DIRECTIVES.iter().filter(|directive| directive.change == Change::Anytime) {
        let value = directive.value(&config);
        if value != directive.value(&DEFAULTS) {
            _ = DEFAULTS.with(&[[directive.name().as_bytes(), &value]], true);
        }
    }
});
