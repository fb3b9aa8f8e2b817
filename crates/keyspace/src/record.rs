//! A key, its value and its deadline, packed into one allocation.
//!
//! ```text
//! 0         1        4                                                    size - 8
//! +---------+--------+- - - - - -+-----+- - - -+--------------+-----+- - - - - +
//! | key_len | access | key_len   | key | shape | string bytes | pad | deadline |
//! | u8      | u24    | u64       |     | u16   | or a `Value` |     | i64, ms  |
//! +---------+--------+- - - - - -+-----+- - - -+--------------+-----+- - - - - +
//!                  if key_len is 255   unless plain                   if EXPIRES
//!
//! 63            48 47                  2    1         0
//! | mark, or shape | address             | PLAIN | FROM_HEAP |      the `Record` in the table
//! ```
//!
//! `shape` holds the string's length in 11 bits, and flags. A longer string is `LONG`: its length is
//! in units of 8 bytes, and its last byte says how many are padding. A `Value` is aligned to 8, and
//! its length includes the gap before it, so its record's size is a multiple of 8 too. A GET compares
//! the key, checks the deadline and copies the string, and one prefetch covers all three. Keys that
//! never expire pay nothing for a deadline; the price is that a record moves when it gains or
//! loses one.
//!
//! The 16-bit `mark` is for expiry. A *plain* record, a packed string with no deadline, has no use for
//! it, and keeps its shape there.
//!
//! Invariant: the key's length and the shape alone determine the allocation's size.

use super::slab::{self, Slab};
use minium_base::{UnixMs, bytes, integer, memory, prefetch};
use minium_types::value::{Collection, Kind, Value};
use std::cell::Cell;
use std::ptr::NonNull;
use std::slice;

const LENGTH: u16 = (1 << 11) - 1;
pub const LONGEST_SHORT: usize = LENGTH as usize;
/// The longest string that is packed into its record.
pub const LONGEST_PACKED: usize = LONGEST_SHORT * 8 - 1;
const EXPIRES: u16 = 1 << 11;
const HOLDS_VALUE: u16 = 1 << 12;
/// The string was stored as text, so OBJECT ENCODING does not call it an integer.
const TEXT: u16 = 1 << 13;
/// Its table's `NewerForms` counts it. Only a string can be text, so the bit is free.
const COUNTED: u16 = HOLDS_VALUE | TEXT;
const LONG: u16 = 1 << 14;
/// The snapshot that is under way has dealt with the key.
const SAVED: u16 = 1 << 15;

const HEADER: usize = 4;
const SHAPE_BYTES: usize = size_of::<u16>();
const LONG_KEY: u8 = 255;
const ADDRESS_BITS: u32 = 48;
const PLAIN: usize = 2;
/// The bits of a `Record` that the slab returned.
const ALLOCATION: usize = ((1 << ADDRESS_BITS) - 1) & !PLAIN;

const _: () = assert!(slab::STEP > PLAIN | slab::FROM_HEAP);

/// A command asked a key for a type that it does not hold.
#[derive(Debug)]
pub struct WrongType;

/// What goes into a new record.
pub enum Content<'a> {
    /// At most `LONGEST_PACKED` bytes.
    Packed {
        bytes: &'a [u8],
        is_text: bool,
    },
    Value(Value),
}

/// The owner of a record. It has no `Drop`: only its table, which has the slab, can `free` it.
pub struct Record(Cell<NonNull<u8>>);

// SAFETY: a `Record` alone owns its bytes and its `Value`, which is `Send`.
unsafe impl Send for Record {}

const _: () = {
    const fn is_send<T: Send>() {}
    is_send::<Value>();
};

#[inline(always)]
fn content_len(shape: u16) -> usize {
    let length = usize::from(shape & LENGTH);
    if shape & LONG == 0 { length } else { length * 8 }
}

#[inline(always)]
fn is_plain(shape: u16) -> bool {
    shape & (EXPIRES | HOLDS_VALUE) == 0
}

#[inline(always)]
fn content_start(key_end: usize, shape: u16) -> usize {
    key_end + if is_plain(shape) { 0 } else { SHAPE_BYTES }
}

#[inline(always)]
fn value_start(key_end: usize) -> usize {
    (key_end + SHAPE_BYTES).next_multiple_of(8)
}

#[inline(always)]
fn size_for(key_end: usize, shape: u16) -> usize {
    let content_end = (content_start(key_end, shape) + content_len(shape)).max(slab::SMALLEST);
    content_end.next_multiple_of(slab::STEP) + if shape & EXPIRES == 0 { 0 } else { 8 }
}

#[inline(always)]
fn shape_for(key_end: usize, content: &Content<'_>, deadline: Option<UnixMs>) -> u16 {
    let shape = match content {
        Content::Packed { bytes, is_text } if bytes.len() <= LONGEST_SHORT => {
            bytes.len() as u16 | if *is_text { TEXT } else { 0 }
        }
        Content::Packed { bytes, .. } => {
            assert!(bytes.len() <= LONGEST_PACKED);
            (bytes.len() / 8 + 1) as u16 | LONG
        }
        Content::Value(_) => {
            (value_start(key_end) + size_of::<Value>() - key_end - SHAPE_BYTES) as u16 | HOLDS_VALUE
        }
    };
    shape | if deadline.is_some() { EXPIRES } else { 0 }
}

impl Record {
    #[inline]
    pub(crate) fn new(
        slab: &mut Slab,
        key: &[u8],
        content: Content<'_>,
        deadline: Option<UnixMs>,
        access: u32,
    ) -> Self {
        let is_long = key.len() >= usize::from(LONG_KEY);
        let key_start = if is_long { HEADER + 8 } else { HEADER };
        let key_end = key_start + key.len();
        let shape = shape_for(key_end, &content, deadline);
        let start = slab.allocate(size_for(key_end, shape));
        assert!(start.addr().get() >> ADDRESS_BITS == 0);
        let mut record = Self(Cell::new(start));
        let start = record.start();
        // SAFETY: the allocation has the size that this key and shape need.
        unsafe {
            let key_len = if is_long { LONG_KEY } else { key.len() as u8 };
            start.cast::<u32>().write((u32::from(key_len) | access << 8).to_le());
            if is_long {
                start.add(HEADER).cast::<usize>().write_unaligned(key.len());
            }
            bytes::copy_to(key, start.add(key_start));
            record.fill(key_end, shape, content, deadline);
        }
        record
    }

    /// # Safety
    /// The allocation has the size for `key_end` and `shape`, which is that of the other arguments.
    #[inline(always)]
    unsafe fn fill(
        &mut self,
        key_end: usize,
        shape: u16,
        content: Content<'_>,
        deadline: Option<UnixMs>,
    ) {
        let start = self.start();
        if is_plain(shape) {
            self.set_tags(PLAIN, shape);
        } else {
            self.set_tags(0, self.mark());
        }
        // SAFETY: by the contract, every write is inside the allocation, which is aligned for its
        // content.
        unsafe {
            if !is_plain(shape) {
                start.add(key_end).cast::<u16>().write_unaligned(shape);
            }
            match content {
                Content::Packed { bytes, .. } => {
                    let string = start.add(content_start(key_end, shape));
                    bytes::copy_to(bytes, string);
                    if bytes.len() > LONGEST_SHORT {
                        let padded = content_len(shape);
                        string.add(padded - 1).write((padded - bytes.len()) as u8);
                    }
                }
                Content::Value(value) => {
                    start.add(value_start(key_end)).cast::<Value>().write(value)
                }
            }
            if let Some(deadline) = deadline {
                start.add(size_for(key_end, shape) - 8).cast::<UnixMs>().write_unaligned(deadline);
            }
        }
    }

    /// Replaces one packed string with another, if the record's size stays the same.
    #[inline(always)]
    pub(crate) fn overwrite(
        &mut self,
        bytes: &[u8],
        is_text: bool,
        deadline: Option<UnixMs>,
    ) -> bool {
        let content = Content::Packed { bytes, is_text };
        let key_end = self.key_range().end;
        let (old, new) = (self.shape(), shape_for(key_end, &content, deadline));
        let fits = old & HOLDS_VALUE == 0 && size_for(key_end, old) == size_for(key_end, new);
        if fits {
            // SAFETY: the size was just checked, and there is no `Value` to drop.
            unsafe { self.fill(key_end, new, content, deadline) };
        }
        fits
    }

    /// A quicker `overwrite`, for one short string with no deadline in place of another.
    #[inline(always)]
    pub(crate) fn overwrite_plain(&mut self, bytes: &[u8], is_text: bool) -> bool {
        if !self.is_plain() || self.high_bits() & LONG != 0 || bytes.len() > LONGEST_SHORT {
            return false;
        }
        let key_end = self.key_range().end;
        let steps = |len: usize| (key_end + len - 1) / slab::STEP;
        let fits = steps(usize::from(self.high_bits() & LENGTH)) == steps(bytes.len());
        if fits {
            self.set_tags(PLAIN, bytes.len() as u16 | if is_text { TEXT } else { 0 });
            // SAFETY: the string starts after the key, and the record's size is the same.
            unsafe { bytes::copy_to(bytes, self.start().add(key_end)) };
        }
        fits
    }

    /// Lengthens a long packed string, if its allocation has the room.
    pub(crate) fn append(&mut self, tail: &[u8]) -> bool {
        let (old, key_end) = (self.shape(), self.key_range().end);
        if old & LONG == 0 || !self.is_plain() {
            return false;
        }
        let old_len = content_len(old) - usize::from(self.last_byte());
        let len = old_len + tail.len();
        let new = old & !LENGTH | (len.min(LONGEST_PACKED) / 8 + 1) as u16;
        let sizes = [old, new].map(|shape| size_for(key_end, shape));
        let fits = len <= LONGEST_PACKED && slab::may_resize(self.allocation(), sizes);
        if fits {
            self.set_tags(PLAIN, new);
            // SAFETY: the allocation holds the new size, and is freed alike with either.
            unsafe {
                let (string, padded) = (self.start().add(key_end), content_len(new));
                bytes::copy_to(tail, string.add(old_len));
                string.add(padded - 1).write((padded - len) as u8);
            }
        }
        fits
    }

    /// Changes the deadline of a record that has one, and says whether it did.
    pub(crate) fn overwrite_deadline(&mut self, deadline: UnixMs) -> bool {
        let expires = self.shape() & EXPIRES != 0;
        if expires {
            // SAFETY: a record that expires ends with its deadline.
            unsafe { self.start().add(self.size() - 8).cast::<UnixMs>().write_unaligned(deadline) };
        }
        expires
    }

    /// Frees the record, and hands back its `Value` if it had one.
    ///
    /// # Safety
    /// The record was made with `slab`.
    #[inline]
    pub(crate) unsafe fn free(self, slab: &mut Slab) -> Option<Value> {
        // SAFETY: the value is read once, as `self` is consumed; the header gives the size.
        unsafe {
            let value = self.value_address().map(|value| value.read());
            slab.free(self.allocation(), self.size());
            value
        }
    }

    #[inline(always)]
    fn start(&self) -> *mut u8 {
        self.0.get().as_ptr().map_addr(|address| address & ALLOCATION & !slab::FROM_HEAP)
    }

    /// What the slab returned.
    #[inline(always)]
    fn allocation(&self) -> NonNull<u8> {
        // SAFETY: that was not null, and only the tags are taken off.
        unsafe { NonNull::new_unchecked(self.0.get().as_ptr().map_addr(|bits| bits & ALLOCATION)) }
    }

    /// Moves a record that shares a page of the heap to fresh memory, and returns its size if so.
    ///
    /// # Safety
    /// The record was made with `slab`.
    pub(crate) unsafe fn relocate(&mut self, slab: &mut Slab) -> Option<usize> {
        let (old, from, size) = (self.allocation(), self.start(), self.size());
        (slab::is_from_heap(old) && size <= memory::LARGEST_SMALL).then(|| {
            // SAFETY: both have `size` bytes, and nothing reads the new one before it is filled.
            unsafe {
                self.follow(slab.allocate(size));
                self.start().copy_from_nonoverlapping(from, size);
                slab.free(old, size);
            }
            size
        })
    }

    /// Sixteen bits that can be read without touching the record. Expiry owns their meaning.
    #[inline(always)]
    pub(crate) fn mark(&self) -> u16 {
        if self.is_plain() { 0 } else { self.high_bits() }
    }

    /// A plain record's stays 0.
    #[inline(always)]
    pub(crate) fn set_mark(&mut self, mark: u16) {
        if !self.is_plain() {
            self.set_tags(0, mark);
        }
    }

    #[inline(always)]
    fn is_plain(&self) -> bool {
        self.0.get().addr().get() & PLAIN != 0
    }

    #[inline(always)]
    fn high_bits(&self) -> u16 {
        (self.0.get().addr().get() >> ADDRESS_BITS) as u16
    }

    /// `plain` is `PLAIN` or 0.
    #[inline(always)]
    fn set_tags(&self, plain: usize, high_bits: u16) {
        let tags = plain | usize::from(high_bits) << ADDRESS_BITS;
        self.0.set(self.allocation().map_addr(|address| address | tags));
    }

    /// Starts loading the record's first 64 bytes, which may lie on two cache lines.
    #[inline(always)]
    pub fn prefetch(&self) {
        prefetch(self.start());
        prefetch(self.start().wrapping_add(56));
    }

    #[inline(always)]
    fn shape(&self) -> u16 {
        if self.is_plain() {
            return self.high_bits();
        }
        // SAFETY: a record that is not plain has its shape after its key.
        unsafe { self.start().add(self.key_range().end).cast::<u16>().read_unaligned() }
    }

    #[inline(always)]
    fn key_range(&self) -> std::ops::Range<usize> {
        // SAFETY: the header is always there, and the long length is there when it says so.
        unsafe {
            match self.start().read() {
                LONG_KEY => {
                    HEADER + 8
                        ..HEADER + 8 + self.start().add(HEADER).cast::<usize>().read_unaligned()
                }
                len => HEADER..HEADER + usize::from(len),
            }
        }
    }

    #[inline(always)]
    fn size(&self) -> usize {
        size_for(self.key_range().end, self.shape())
    }

    #[inline(always)]
    pub fn key(&self) -> &[u8] {
        let range = self.key_range();
        // SAFETY: `new` wrote the key there.
        unsafe { slice::from_raw_parts(self.start().add(range.start), range.end - range.start) }
    }

    #[inline(always)]
    pub fn deadline(&self) -> Option<UnixMs> {
        if self.is_plain() || self.shape() & EXPIRES == 0 {
            return None;
        }
        // SAFETY: a record that expires ends with its deadline.
        Some(unsafe { self.start().add(self.size() - 8).cast::<UnixMs>().read_unaligned() })
    }

    #[inline(always)]
    pub fn has_expired(&self, now: UnixMs) -> bool {
        self.deadline().is_some_and(|deadline| deadline < now)
    }

    #[inline(always)]
    fn value_address(&self) -> Option<*mut Value> {
        let address = || self.start().wrapping_add(value_start(self.key_range().end)).cast();
        (!self.is_plain() && self.shape() & HOLDS_VALUE != 0).then(address)
    }

    /// `None` for a packed string.
    #[inline(always)]
    pub fn value(&self) -> Option<&Value> {
        // SAFETY: `fill` wrote a `Value` there, which lives as long as the record.
        self.value_address().map(|value| unsafe { &*value })
    }

    #[inline(always)]
    pub(crate) fn value_mut(&mut self) -> Option<&mut Value> {
        // SAFETY: as in `value`, and `self` is borrowed exclusively.
        self.value_address().map(|value| unsafe { &mut *value })
    }

    #[inline(always)]
    pub fn string(&self) -> Result<&[u8], WrongType> {
        // SAFETY: `fill` wrote that many bytes there.
        let packed = |len| unsafe { slice::from_raw_parts(self.content(), len) };
        if self.shape() & (HOLDS_VALUE | LONG) == 0 {
            return Ok(packed(usize::from(self.shape() & LENGTH)));
        }
        std::hint::cold_path();
        match self.value() {
            Some(value) => value.string().ok_or(WrongType),
            None => {
                let padded = content_len(self.shape());
                Ok(packed(padded - usize::from(self.last_byte())))
            }
        }
    }

    #[inline(always)]
    fn content(&self) -> *const u8 {
        let shape_bytes = if self.is_plain() { 0 } else { SHAPE_BYTES };
        self.start().wrapping_add(self.key_range().end + shape_bytes)
    }

    /// Of a long string's padding.
    fn last_byte(&self) -> u8 {
        // SAFETY: `fill` wrote it.
        unsafe { self.content().add(content_len(self.shape()) - 1).read() }
    }

    /// The 24 bits that say how the key has been used. `access` owns their meaning.
    #[inline(always)]
    pub(crate) fn access(&self) -> u32 {
        // SAFETY: these four bytes are header.
        u32::from_le(unsafe { self.start().cast::<u32>().read() }) >> 8
    }

    #[inline(always)]
    pub(crate) fn set_access(&self, access: u32) {
        // SAFETY: these four bytes are header, which is never lent out, and a record is not `Sync`.
        unsafe {
            let word = self.start().cast::<u32>();
            let key_len = u32::from(word.cast::<u8>().read());
            word.write((key_len | access << 8).to_le());
        }
    }

    /// The key of a record that the slab has moved, whose owner has yet to be found.
    ///
    /// # Safety
    /// A whole record is at `start`, and stays there while the key is borrowed.
    pub(crate) unsafe fn key_at<'a>(start: NonNull<u8>) -> &'a [u8] {
        let key = Self(Cell::new(start)).key_range();
        // SAFETY: by the contract.
        unsafe { slice::from_raw_parts(start.as_ptr().add(key.start), key.len()) }
    }

    /// Points it at another allocation, without reading the old one.
    ///
    /// # Safety
    /// The record's bytes are in `allocation` by the time that it is next used.
    pub(crate) unsafe fn follow(&mut self, allocation: NonNull<u8>) {
        let tags = self.0.get().addr().get() & !ALLOCATION;
        self.0.set(allocation.map_addr(|address| address | tags));
    }

    pub(crate) fn is_at(&self, start: NonNull<u8>) -> bool {
        self.start() == start.as_ptr()
    }

    #[inline(always)]
    pub fn collection<T: Collection>(&self) -> Result<&T, WrongType> {
        self.value().and_then(T::of).ok_or(WrongType)
    }

    #[inline(always)]
    pub(crate) fn is_saved(&self) -> bool {
        self.shape() & SAVED != 0
    }

    /// A record that is already so is not written to, so that its cache line stays clean.
    #[inline(always)]
    pub(crate) fn set_saved(&self, is_saved: bool) {
        if self.is_saved() == is_saved {
            return;
        }
        let shape = self.shape() ^ SAVED;
        if self.is_plain() {
            return self.set_tags(PLAIN, shape);
        }
        // SAFETY: the shape is there, it is never lent out, and a record is not `Sync`.
        unsafe { self.start().add(self.key_range().end).cast::<u16>().write_unaligned(shape) };
    }

    pub(crate) fn is_text(&self) -> bool {
        self.shape() & COUNTED == TEXT
    }

    #[inline(always)]
    pub(crate) fn is_counted(&self) -> bool {
        self.shape() & COUNTED == COUNTED
    }

    /// For a record that holds a `Value`.
    pub(crate) fn toggle_counted(&self) {
        let shape = self.shape() ^ TEXT;
        // SAFETY: as in `set_saved`. The flag has no bearing on the record's size.
        unsafe { self.start().add(self.key_range().end).cast::<u16>().write_unaligned(shape) };
    }

    pub fn kind(&self) -> Kind {
        self.value().map_or(Kind::String, Value::kind)
    }

    /// The name that OBJECT ENCODING gives.
    pub fn encoding(&self) -> &'static str {
        match (self.value(), self.string()) {
            (Some(value), _) => value.encoding(),
            (None, Ok(bytes)) if !self.is_text() && integer::parse(bytes).is_some() => "int",
            (None, Ok(bytes)) if bytes.len() <= 44 => "embstr",
            _ => "raw",
        }
    }

    /// The memory of the record and of all that it owns.
    pub fn footprint(&self) -> usize {
        slab::footprint(self.allocation(), self.size()) + self.value().map_or(0, Value::heap_bytes)
    }
}
