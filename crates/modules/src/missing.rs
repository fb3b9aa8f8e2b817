//! Stands in for the functions that minium lacks, so that no module calls through a null pointer.
//! A stand-in returns 0 and notes its name, which then fails the load or the command.

use crate::ffi::{Opaque, set_errno};
use minium_base::log;
use std::cell::Cell;
use std::ffi::c_void;
use std::sync::Mutex;

/// The name of each stand-in that is in use, and whether the log has been told of it.
static NAMES: Mutex<Vec<(&str, bool)>> = Mutex::new(Vec::new());

thread_local! {
    static LAST_CALLED: Cell<Option<&'static str>> = const { Cell::new(None) };
}

/// Runs a module's code, and also gives the last function that it called in vain.
#[inline]
pub fn watch<T>(code: impl FnOnce() -> T) -> (T, Option<&'static str>) {
    let outer = LAST_CALLED.take();
    (code(), LAST_CALLED.replace(outer))
}

extern "C" fn stand_in<const ROW: usize, const COLUMN: usize>() -> usize {
    note(ROW * 16 + COLUMN)
}

#[inline(never)]
fn note(index: usize) -> usize {
    let (own, is_logged) = &mut NAMES.lock().unwrap()[index];
    let name = if index < STAND_INS.len() - 1 { *own } else { "a function" };
    if !std::mem::replace(is_logged, true) {
        log::warning(format_args!("A module called {name}, which minium lacks"));
    }
    LAST_CALLED.set(Some(name));
    set_errno(libc::ENOTSUP);
    0
}

macro_rules! stand_ins {
    ($($row:literal)*) => { [$(stand_ins!($row: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)),*] };
    ($row:literal: $($column:literal)*) => { [$(Opaque(stand_in::<$row, $column> as *mut c_void)),*] };
}

/// The last is shared by all the names that come too late for one of their own.
static STAND_INS: &[Opaque] = stand_ins!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15).as_flattened();

pub fn stand_in_for(name: String) -> Opaque {
    let names = &mut *NAMES.lock().unwrap();
    let index = names.iter().position(|(own, _)| *own == name).unwrap_or(names.len());
    if index == names.len() {
        names.push((name.leak(), false));
    }
    STAND_INS[index.min(STAND_INS.len() - 1)]
}
