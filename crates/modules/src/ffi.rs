//! The types that cross the C boundary.
//!
//! Invariant: a value of any of these types comes from a module, or is on its way to one, and the
//! interface's contract says how long it is valid. The rest of the crate relies on modules keeping
//! that contract, as Redis does, and so needs no `unsafe` to read an argument.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::ptr::{self, NonNull};

pub const OK: c_int = 0;
pub const ERR: c_int = 1;

/// A value for `errno`.
pub type Errno = c_int;

pub fn set_errno(code: Errno) {
    // SAFETY: the address is this thread's own.
    unsafe { *libc::__errno_location() = code };
}

/// Runs `work`, and leaves its failure in `errno`, or else 0.
pub fn attempt<T>(work: impl FnOnce() -> Result<T, Errno>) -> Option<T> {
    let outcome = work();
    set_errno(*outcome.as_ref().err().unwrap_or(&0));
    outcome.ok()
}

/// `attempt`, for a function that returns `OK` or `ERR`.
pub fn status(work: impl FnOnce() -> Result<(), Errno>) -> c_int {
    ok_if(attempt(work).is_some())
}

pub fn ok_if(has_succeeded: bool) -> c_int {
    c_int::from(!has_succeeded)
}

pub fn require(condition: bool, otherwise: Errno) -> Result<(), Errno> {
    if condition { Ok(()) } else { Err(otherwise) }
}

/// Where to leave a result, if it is wanted.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

pub fn put<T>(out: Out<'_, T>, value: T) {
    if let Some(out) = out {
        out.write(value);
    }
}

/// Up to its first NUL.
pub fn c_string(bytes: &[u8]) -> CString {
    let end = memchr::memchr(0, bytes).unwrap_or(bytes.len());
    CString::new(&bytes[..end]).expect("it has no NUL")
}

/// A module's own pointer, which is only ever handed back.
#[derive(Clone, Copy, PartialEq, Default)]
#[repr(transparent)]
pub struct Opaque(pub *mut c_void);

// SAFETY: it is never dereferenced here.
unsafe impl Send for Opaque {}
// SAFETY: likewise.
unsafe impl Sync for Opaque {}

impl Opaque {
    pub const NULL: Self = Self(ptr::null_mut());

    pub fn to<T>(value: &T) -> Self {
        Self(ptr::from_ref(value).cast_mut().cast())
    }

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }
}

/// An object that a module holds, from when it is made until the module frees it.
#[repr(transparent)]
pub struct Handle<T>(NonNull<T>);

// SAFETY: the contract has a module use an object from one thread at a time.
unsafe impl<T> Send for Handle<T> {}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T> Handle<T> {
    pub fn new(value: T) -> Self {
        Self(NonNull::from(Box::leak(Box::new(value))))
    }

    pub fn opaque(self) -> Opaque {
        Opaque(self.0.as_ptr().cast())
    }

    /// Only for what `opaque` gave, of this very type.
    pub fn recover(opaque: Opaque) -> Self {
        Self(NonNull::new(opaque.0.cast()).expect("it was a handle"))
    }

    /// Only for one from `new`, which is not used again.
    pub fn free(self) {
        // SAFETY: by the invariant.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

impl<T> Deref for Handle<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: by the invariant.
        unsafe { self.0.as_ref() }
    }
}

/// A C string, or null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Text(*const c_char);

impl Text {
    pub const NULL: Self = Self(ptr::null());

    pub fn of(text: &CStr) -> Self {
        Self(text.as_ptr())
    }

    pub fn at(address: Opaque) -> Self {
        Self(address.0.cast())
    }

    pub fn get<'a>(self) -> Option<&'a [u8]> {
        // SAFETY: by the invariant.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }

    /// Null reads as empty.
    pub fn bytes<'a>(self) -> &'a [u8] {
        self.get().unwrap_or_default()
    }

    pub fn string(self) -> String {
        String::from_utf8_lossy(self.bytes()).into()
    }
}

/// The start of an array whose length is given apart, or null.
#[repr(transparent)]
pub struct Array<T>(*const T);

pub type Buffer = Array<u8>;

impl<T> Clone for Array<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Array<T> {}

impl<T> Array<T> {
    pub const NULL: Self = Self(ptr::null());

    pub fn of(items: &[T]) -> Self {
        Self(items.as_ptr())
    }

    pub fn at(address: Opaque) -> Self {
        Self(address.0.cast())
    }

    pub fn opaque(self) -> Opaque {
        Opaque(self.0.cast_mut().cast())
    }

    /// For an array that the module may write to.
    pub fn of_mut(items: &mut [T]) -> Self {
        Self(items.as_mut_ptr())
    }

    /// Gives its length too.
    pub fn with_len(items: &[T], len: Out<'_, usize>) -> Self {
        put(len, items.len());
        Self::of(items)
    }

    pub fn take<'a>(self, len: impl TryInto<usize>) -> &'a [T] {
        match len.try_into() {
            // SAFETY: by the invariant, the length is the one that came with it.
            Ok(len) if !self.0.is_null() => unsafe { std::slice::from_raw_parts(self.0, len) },
            _ => &[],
        }
    }

    /// The items, which are `stride` bytes apart, before the first that `is_last`.
    pub fn until<'a>(self, stride: usize, is_last: impl Fn(&T) -> bool) -> Vec<&'a T> {
        // SAFETY: by the invariant, nothing is read beyond the item that ends the array.
        let item = |index| unsafe { self.0.byte_add(index * stride).as_ref() };
        (0..).map_while(|index| item(index).filter(|item| !is_last(item))).collect()
    }

    /// Only for one that the module gave to be filled.
    pub fn fill(self, len: usize, mut next: impl FnMut() -> T) {
        // SAFETY: by the invariant, it has room for that many.
        (0..len).for_each(|index| unsafe { self.0.cast_mut().add(index).write(next()) });
    }
}

/// Lists a file's part of the interface, by name.
macro_rules! exports {
    ($($name:ident),* $(,)?) => {
        pub const FUNCTIONS: &[(&str, $crate::ffi::Opaque)] =
            &[$((stringify!($name), $crate::ffi::Opaque($name as *mut std::ffi::c_void))),*];
    };
}

pub(crate) use exports;
