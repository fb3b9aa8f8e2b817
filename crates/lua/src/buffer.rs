//! Memory that natives fill on a script's behalf, within the limit that the heaps have.

use super::budget::Charge;
use super::context::{MAX_BUFFER_KEPT, recycle};
use super::interface::MAX_STRING;
use super::lua::{Lua, NO_MEMORY, Raised};
use minium_base::memory::Account;
use std::ops::Deref;

impl<'a> Lua<'a> {
    /// Has `charge` cover `bytes`, or raises an error. Small amounts are not counted.
    #[inline]
    pub fn hold(self, charge: &Charge, bytes: usize) -> Result<(), Raised> {
        if bytes <= charge.bytes().max(MAX_BUFFER_KEPT) {
            Ok(())
        } else {
            self.hold_more(charge, bytes)
        }
    }

    #[cold]
    fn hold_more(self, charge: &Charge, bytes: usize) -> Result<(), Raised> {
        let bytes = bytes.saturating_add(MAX_BUFFER_KEPT);
        if !charge.try_raise(bytes) {
            self.collect_all();
            if !charge.try_raise(bytes) {
                return Err(self.raise_bare(NO_MEMORY));
            }
        }
        Ok(())
    }

    /// An empty buffer.
    #[inline]
    pub fn buffer(self) -> Buffer<'a> {
        let bytes = self.context().spare_buffer.take();
        Buffer { lua: self, bytes, charge: Charge::for_buffer() }
    }
}

pub struct Buffer<'a> {
    lua: Lua<'a>,
    bytes: Vec<u8>,
    charge: Charge,
}

impl Buffer<'_> {
    /// The bytes, for a caller that appends at most `more`.
    #[inline]
    pub fn room(&mut self, more: usize) -> Result<&mut Vec<u8>, Raised> {
        if self.bytes.capacity() - self.bytes.len() < more {
            self.grow(more)?;
        }
        Ok(&mut self.bytes)
    }

    #[inline]
    pub fn extend(&mut self, bytes: &[u8]) -> Result<(), Raised> {
        self.room(bytes.len()).map(|room| minium_base::bytes::append(room, [bytes]))
    }

    #[cold]
    fn grow(&mut self, more: usize) -> Result<(), Raised> {
        let (old, needed) = (self.bytes.capacity(), self.bytes.len().saturating_add(more));
        if needed > MAX_STRING {
            return Err(self.lua.raise_bare(NO_MEMORY));
        }
        let new = needed.max(old + old / 2).max(256);
        // Both exist while the bytes move.
        self.lua.hold(&self.charge, old + new)?;
        let _account = Account::Scripts.enter();
        self.bytes.reserve_exact(new - self.bytes.len());
        if self.charge.bytes() > 0 {
            self.charge.set(new);
        }
        Ok(())
    }
}

impl Deref for Buffer<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Buffer<'_> {
    #[inline]
    fn drop(&mut self) {
        recycle(&mut self.bytes);
        self.lua.context().spare_buffer.set(std::mem::take(&mut self.bytes));
    }
}
