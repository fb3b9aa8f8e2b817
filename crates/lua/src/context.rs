//! What an interpreter's natives share.

use super::header::Flags;
use minium_base::resp::Reply;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::sync::{Arc, OnceLock};

/// The most bytes that a buffer keeps between uses.
pub const MAX_BUFFER_KEPT: usize = 64 << 10;
/// In the order of `cjson::Setting`.
pub const JSON_DEFAULTS: [i32; 10] = [0, 2, 10, 1000, 1000, 14, 1, 0, 1, 0];

#[derive(Default)]
pub struct Context {
    /// Where `redis.call` has its reply written. Its protocol is the one set by `redis.setresp`.
    pub reply: RefCell<Reply>,
    pub spare_buffer: Cell<Vec<u8>>,
    /// The error with which the script has been stopped.
    pub stopped: Cell<Option<&'static str>>,
    /// Where the error that ends the script was raised, as `source:line`.
    pub error_site: Cell<Option<Vec<u8>>>,
    pub work: Cell<usize>,
    pub has_tuned_collector: Cell<bool>,
    pub random: Cell<u64>,
    pub json: Arc<JsonSettings>,
    /// `Some` while a library is being loaded.
    pub registrations: RefCell<Option<Registrations>>,
}

impl Context {
    pub fn new(json: Arc<JsonSettings>) -> Self {
        Self { json, random: fastrand::u64(..).into(), ..Self::default() }
    }
}

#[inline]
pub fn recycle(buffer: &mut Vec<u8>) {
    buffer.clear();
    buffer.shrink_to(MAX_BUFFER_KEPT);
}

/// The settings of the global `cjson`, which outlast a script and so are the same on every core.
pub struct JsonSettings(pub [AtomicI32; JSON_DEFAULTS.len()]);

impl Default for JsonSettings {
    fn default() -> Self {
        Self(JSON_DEFAULTS.map(AtomicI32::new))
    }
}

/// The functions of the library that is being loaded, by name in lower case.
pub struct Registrations {
    pub functions: BTreeMap<String, Arc<Function>>,
    pub slot: i32,
    pub origin: Arc<Origin>,
    /// Of their names and descriptions.
    pub text_bytes: usize,
}

pub struct Function {
    pub name: String,
    pub description: Option<Vec<u8>>,
    pub flags: Flags,
    pub(crate) library_slot: i32,
    pub(crate) position: i32,
    pub(crate) origin: Arc<Origin>,
}

/// The library that a function comes from.
pub struct Origin {
    pub source: Arc<[u8]>,
    pub code_start: usize,
    pub json: Arc<JsonSettings>,
    /// Until it is deleted or replaced.
    pub is_loaded: AtomicBool,
    pub traits: OnceLock<Traits>,
    pub may_wait: OnceLock<bool>,
}

/// What a library's source shows of all its functions.
#[derive(Clone, Copy)]
pub struct Traits {
    /// They touch only the keys that they are given, and keep nothing between calls.
    pub is_confined: bool,
    pub may_loop: bool,
}
