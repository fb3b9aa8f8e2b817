//! Whether the data that modules can reach is all there.
//!
//! A load builds its tables apart from the shards. A timer or a module's thread that ran meanwhile
//! would miss keys that the module has already been shown, so both wait.

use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::time::Duration;

#[derive(Clone, Copy)]
pub enum Stage {
    Serving,
    /// The modules of the settings are being loaded, and the data is next.
    Starting,
    Loading,
}

static STAGE: AtomicU8 = AtomicU8::new(Stage::Serving as u8);

impl Stage {
    pub fn begin(self) {
        STAGE.store(self as u8, SeqCst);
    }

    #[inline]
    pub fn is_now(self) -> bool {
        STAGE.load(SeqCst) == self as u8
    }
}

pub fn wait_for_data() {
    while !Stage::Serving.is_now() {
        std::thread::sleep(Duration::from_millis(5));
    }
}
