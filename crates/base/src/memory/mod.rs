//! How much memory is in use, what for, and how much of the process is resident.

mod accounts;
mod allocator;
pub mod budget;

pub use accounts::{Account, Usage, peak};
pub use allocator::{TAG_BYTES, count_as_data, take_has_freed_large};

use crate::integer;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::{LazyLock, OnceLock};

/// mimalloc packs allocations up to this size into shared pages.
pub const LARGEST_SMALL: usize = 14 << 10;
/// mimalloc gives a larger allocation pages of its own, and frees them with it.
const LARGEST_POOLED: usize = 512 << 10;
const PAGE: usize = 4096;

/// What was in use, and resident, when the server had started and held nothing.
static AT_START: OnceLock<(Usage, usize)> = OnceLock::new();

/// The bytes that an allocation of `size` really takes, once it is rounded up to a size class.
#[inline]
pub const fn footprint(size: usize) -> usize {
    let step = match size {
        0..=8 => 8,
        9..=128 => 16,
        129..=LARGEST_SMALL => 1 << ((size - 1).ilog2() - 2),
        _ if size > 16 * PAGE && size <= LARGEST_POOLED => 1 << ((size - 1).ilog2() - 3),
        _ => PAGE,
    };
    (size + step - 1) & !(step - 1)
}

/// The bytes in use by the whole process.
pub fn used() -> usize {
    Usage::measure().used()
}

pub fn at_start() -> Usage {
    AT_START.get().map_or_else(Usage::default, |&(usage, _)| usage)
}

pub fn note_start() {
    AT_START.get_or_init(|| (Usage::measure(), resident_data()));
}

pub fn waste() -> usize {
    waste_at(resident_data())
}

/// How much more resident memory has grown since the start than allocated memory has.
pub fn waste_at(resident_data: usize) -> usize {
    let (used_then, resident_then) = AT_START.get().copied().unwrap_or_default();
    (resident_data + used_then.total()).saturating_sub(Usage::measure().total() + resident_then)
}

pub fn of_the_machine() -> usize {
    static BYTES: LazyLock<usize> = LazyLock::new(|| {
        let system = rustix::system::sysinfo();
        system.totalram as usize * system.mem_unit as usize
    });
    *BYTES
}

/// Moves one allocation of `bytes` to fresh memory, and returns how many that copied. mimalloc fills
/// its pages one at a time, so moving everything packs it into fewer. Larger blocks share no page.
pub fn relocate<T: Clone>(bytes: usize, owner: &mut T) -> usize {
    if bytes > LARGEST_SMALL {
        return 0;
    }
    *owner = owner.clone();
    bytes
}

/// The bytes of the process that are in RAM, or 0 where /proc is not mounted.
pub fn resident() -> usize {
    resident_and_data().0
}

/// `resident`, without the program's own files.
pub fn resident_data() -> usize {
    resident_and_data().1
}

/// `resident` and `resident_data`, from one reading.
pub fn resident_and_data() -> (usize, usize) {
    // Opening it costs several times what reading it does. It is first used after detaching.
    static STATM: LazyLock<Option<File>> = LazyLock::new(|| File::open("/proc/self/statm").ok());
    let mut text = [0; 160];
    let len = STATM.as_ref().and_then(|file| file.read_at(&mut text, 0).ok()).unwrap_or(0);
    let bytes = |field| {
        let pages = text[..len].split(|&byte| byte == b' ').nth(field).and_then(integer::parse);
        pages.unwrap_or(0) as usize * rustix::param::page_size()
    };
    (bytes(1), bytes(1).saturating_sub(bytes(2)))
}
