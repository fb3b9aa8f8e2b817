//! Lets a preloaded library see the writes and syncs that the log's threads submit to io_uring.
//!
//! The library's own `fdatasync` is called in place of each sync, and its `allows_write` before each
//! write. A refused one is given a bad descriptor.

use std::cell::Cell;

const IO_URING_SETUP: i64 = 425;
const IO_URING_ENTER: i64 = 426;
const OFFSET_OF_ENTRIES: i64 = 0x1000_0000;
const NOP: u8 = 0;
const FSYNC: u8 = 3;
const WRITE: u8 = 23;

/// `io_uring_sqe`.
#[repr(C)]
struct Entry {
    opcode: u8,
    flags: [u8; 3],
    fd: i32,
    arguments: [u64; 3],
    user_data: u64,
    rest: [u64; 3],
}

#[derive(Clone, Copy)]
struct Ring {
    fd: i32,
    entries: *mut Entry,
    len: usize,
    /// How many entries have been looked at, and how many the kernel has taken.
    seen: usize,
    taken: usize,
}

thread_local! {
    static RINGS: [Cell<Option<Ring>>; 8] = const { [const { Cell::new(None) }; 8] };
}

unsafe extern "C" {
    fn dlsym(handle: isize, name: *const std::ffi::c_char) -> usize;
}

type Syscall = extern "C" fn(i64, i64, i64, i64, i64, i64, i64) -> i64;

#[unsafe(no_mangle)]
extern "C" fn mmap(at: usize, len: usize, mode: i32, flags: i32, fd: i32, offset: i64) -> usize {
    type Mmap = extern "C" fn(usize, usize, i32, i32, i32, i64) -> usize;
    // SAFETY: -1 is RTLD_NEXT, and the type is the one that the function is declared with.
    let real: Mmap = unsafe { std::mem::transmute(dlsym(-1, c"mmap".as_ptr())) };
    let address = real(at, len, mode, flags, fd, offset);
    let name = || std::fs::read_to_string("/proc/thread-self/comm").unwrap();
    if offset == OFFSET_OF_ENTRIES && address != usize::MAX && name().starts_with("journal") {
        let (entries, len) = (address as *mut Entry, len / size_of::<Entry>());
        let ring = Some(Ring { fd, entries, len, seen: 0, taken: 0 });
        // A ring that was only a probe has left its descriptor to a later one.
        let is_free = |slot: &&Cell<Option<Ring>>| slot.get().is_none_or(|old| old.fd == fd);
        RINGS.with(|rings| rings.iter().find(is_free).unwrap().set(ring));
    }
    address
}

#[unsafe(no_mangle)]
extern "C" fn syscall(number: i64, a: i64, b: i64, c: i64, d: i64, e: i64, f: i64) -> i64 {
    thread_local!(static REAL: Cell<usize> = const { Cell::new(0) });
    if REAL.get() == 0 {
        // SAFETY: -1 is RTLD_NEXT.
        REAL.set(unsafe { dlsym(-1, c"syscall".as_ptr()) });
    }
    // SAFETY: Linux passes these arguments alike whether or not a function is variadic.
    let real: Syscall = unsafe { std::mem::transmute(REAL.get()) };
    if number == IO_URING_SETUP && !super::allows_ring(false) {
        return -1;
    }
    RINGS.with(|rings| {
        let is_entered = |ring: Ring| number == IO_URING_ENTER && ring.fd == a as i32;
        let Some(slot) = rings.iter().find(|it| it.get().is_some_and(is_entered)) else {
            return real(number, a, b, c, d, e, f);
        };
        let mut ring = slot.get().unwrap();
        let mut has_work = false;
        while ring.seen < ring.taken + b as u32 as usize {
            // SAFETY: it is mapped, and the kernel reads it only in the call below.
            has_work |= intercept(unsafe { &mut *ring.entries.add(ring.seen % ring.len) });
            ring.seen += 1;
        }
        let is_allowed = !has_work || super::allows_ring(true);
        let result = if is_allowed { real(number, a, b, c, d, e, f) } else { -1 };
        slot.set(Some(Ring { taken: ring.taken + result.max(0) as usize, ..ring }));
        pause_if_asked();
        result
    })
}

/// With a file called `descheduled`, each thread loses the processor after its first few calls.
fn pause_if_asked() {
    thread_local!(static CALLS: Cell<usize> = const { Cell::new(0) });
    if CALLS.replace(CALLS.get() + 1) < 8 && std::path::Path::new("descheduled").exists() {
        std::thread::sleep(std::time::Duration::from_millis(120));
    }
}

/// Says whether it was a write or a sync of a file.
fn intercept(entry: &mut Entry) -> bool {
    // glommio also writes counts of eight bytes to an eventfd.
    let is_file_write = entry.opcode == WRITE && entry.arguments[2] as u32 != 8;
    if entry.opcode == FSYNC {
        match super::fdatasync(entry.fd) {
            0 => (entry.opcode, entry.arguments) = (NOP, [0; 3]),
            _ => entry.fd = -1,
        }
        return true;
    }
    if is_file_write && !super::allows_write() {
        entry.fd = -1;
    }
    is_file_write
}
