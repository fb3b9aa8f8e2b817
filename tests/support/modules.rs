//! The module `sample`, of `tests/fixtures/module.c`.

use super::Launch;
use std::process::Command;
use std::sync::LazyLock;

/// Where it has been built.
pub static PATH: LazyLock<String> = LazyLock::new(|| {
    let path = format!("{}/sample-module.so", env!("CARGO_TARGET_TMPDIR"));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/module.c");
    // Another test program may be using the old one.
    let draft = format!("{path}.{}", std::process::id());
    let built =
        Command::new("cc").args(["-shared", "-fPIC", "-pthread", source, "-o", &draft]).status();
    assert!(built.expect("a C compiler").success());
    std::fs::rename(draft, &path).unwrap();
    path
});

impl Launch {
    pub fn with_module(self) -> Self {
        self.flags(&["--loadmodule", &PATH])
    }
}
