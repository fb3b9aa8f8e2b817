//! A library to preload into the server. A call fails while a file of some name is in its directory.

use std::ffi::{CStr, c_char, c_void};
use std::path::Path;

const EAGAIN: i32 = 11;
const EACCES: i32 = 13;
const EINVAL: i32 = 22;

unsafe extern "C" {
    fn dlsym(handle: isize, name: *const c_char) -> *const c_void;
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

#[unsafe(no_mangle)]
extern "C" fn fdatasync(fd: i32) -> i32 {
    while Path::new("stalled-sync").exists() {
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    real!(c"fdatasync", fd: i32 => i32)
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
