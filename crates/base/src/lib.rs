//! Small pieces that every layer uses.

pub mod blocks;
pub mod bulk;
pub mod bytes;
pub mod collation;
pub mod config;
pub mod cpu_time;
pub mod file;
pub mod file_lock;
pub mod float;
pub mod glob;
pub mod hash;
pub mod heap;
pub mod hex;
pub mod integer;
pub mod latency_monitor;
pub mod log;
pub mod memory;
pub mod process;
pub mod resp;
pub mod sanitizer;
pub mod scheduling;
pub mod sha1;
pub mod slots;
pub mod stopwatch;
mod targets;
pub mod time_in_state;
pub mod title;
pub mod token_map;
pub mod vectorise;
pub mod words;

pub use targets::Targets;

/// The version of Redis whose behaviour minium has. Clients gate features on it.
pub const REDIS_VERSION: &str = "8.8.0";
/// The version of Valkey whose own commands and formats minium has.
pub const VALKEY_VERSION: &str = "9.1.0";

/// Milliseconds since the Unix epoch.
pub type UnixMs = i64;

/// Asks the processor to start loading the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults and has no effect that a program can observe.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch(address.cast(), _MM_HINT_T0);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly));
    }
}

/// Forty hexadecimal digits, as in the id of a run, a history or a node.
pub fn random_id() -> String {
    let bytes: [u8; 20] = ring::rand::generate(&ring::rand::SystemRandom::new())
        .expect("the kernel has random bytes")
        .expose();
    hex::encode(&bytes)
}
