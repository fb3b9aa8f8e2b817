//! A library to preload into the server. A call fails while a file of some name is in its directory.

mod ring_calls;

use std::ffi::{CStr, c_char};
use std::path::Path;

const EIO: i32 = 5;
const EAGAIN: i32 = 11;
const EACCES: i32 = 13;
const EINVAL: i32 = 22;

unsafe extern "C" {
    fn dlsym(handle: isize, name: *const c_char) -> usize;
    fn __errno_location() -> *mut i32;
}

/// Calls the C library's own function.
macro_rules! real {
    ($name:literal, $($argument:ident: $kind:ty),* => $result:ty) => {
        // SAFETY: -1 is RTLD_NEXT, and the types are those that the function is declared with.
        unsafe {
            let real: extern "C" fn($($kind),*) -> $result = std::mem::transmute(dlsym(-1, $name.as_ptr()));
            real($($argument),*)
        }
    };
}

fn fails(fault: &str, error: i32) -> bool {
    let fails = Path::new(fault).exists();
    if fails {
        // SAFETY: it points to this thread's errno.
        unsafe { *__errno_location() = error };
    }
    fails
}

#[unsafe(no_mangle)]
extern "C" fn fsync(fd: i32) -> i32 {
    if Path::new(&format!("/proc/self/fd/{fd}")).is_dir() && fails("no-directory-sync", EINVAL) {
        return -1;
    }
    real!(c"fsync", fd: i32 => i32)
}

/// A second file tells the test that a call has come.
fn stall(switch: &str) {
    while Path::new(switch).exists() {
        _ = std::fs::write(format!("{switch}-reached"), "");
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
}

#[unsafe(no_mangle)]
extern "C" fn fdatasync(fd: i32) -> i32 {
    stall("stalled-sync");
    if Path::new("slow-sync").exists() {
        std::thread::sleep(std::time::Duration::from_millis(200));
    }
    if fails("failed-sync", EIO) { -1 } else { real!(c"fdatasync", fd: i32 => i32) }
}

fn allows_write() -> bool {
    stall("stalled-write");
    !fails("failed-write", EIO)
}

/// Whether a ring may be set up, or else `is_entered` for a write or a sync of the log.
fn allows_ring(is_entered: bool) -> bool {
    let switch = if is_entered { "failed-ring" } else { "no-rings" };
    if Path::new(switch).exists() {
        _ = std::fs::write(format!("{switch}-reached"), "");
    }
    !fails(switch, EACCES)
}

#[unsafe(no_mangle)]
extern "C" fn pwrite64(fd: i32, bytes: usize, len: usize, offset: i64) -> isize {
    if !allows_write() {
        return -1;
    }
    real!(c"pwrite64", fd: i32, bytes: usize, len: usize, offset: i64 => isize)
}

#[unsafe(no_mangle)]
extern "C" fn pthread_create(id: usize, options: usize, start: usize, input: usize) -> i32 {
    let name = std::fs::read_to_string("/proc/thread-self/comm").unwrap_or_default();
    if fails("no-threads", EAGAIN) || fails(&format!("no-threads-for-{}", name.trim()), EAGAIN) {
        return EAGAIN;
    }
    real!(c"pthread_create", id: usize, options: usize, start: usize, input: usize => i32)
}

#[unsafe(no_mangle)]
extern "C" fn statfs64(path: usize, out: usize) -> i32 {
    if fails("no-statfs", EACCES) { -1 } else { real!(c"statfs64", path: usize, out: usize => i32) }
}

#[unsafe(no_mangle)]
extern "C" fn realpath(path: *const c_char, out: usize) -> usize {
    // SAFETY: the caller passes a C string.
    let is_device = unsafe { CStr::from_ptr(path) }.to_bytes().starts_with(b"/sys/dev/block");
    if is_device && fails("no-sysfs", EACCES) {
        return 0;
    }
    real!(c"realpath", path: *const c_char, out: usize => usize)
}
