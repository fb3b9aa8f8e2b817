//! Stands in for the functions that minium lacks, so that no module calls through a null pointer.
//! A stand-in returns 0 and notes its name, which then fails the load or the command.

use crate::context::{HAS_MISSED, MISSING};
use crate::ffi::{Opaque, set_errno};
use minium_base::log;
use std::ffi::c_void;
use std::sync::Mutex;

/// The name of each stand-in that is in use.
static NAMES: Mutex<Vec<String>> = Mutex::new(Vec::new());

extern "C" fn stand_in<const ROW: usize, const COLUMN: usize>() -> usize {
    note(ROW * 16 + COLUMN)
}

#[inline(never)]
fn note(index: usize) -> usize {
    let name = NAMES.lock().unwrap().get(index).cloned().filter(|_| index < STAND_INS.len() - 1);
    let name = name.unwrap_or_else(|| "a function".into());
    log::warning(format_args!("A module called {name}, which minium lacks"));
    *MISSING.lock().unwrap() = Some(name);
    HAS_MISSED.set(true);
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
    let index = names.iter().position(|own| *own == name).unwrap_or(names.len());
    if index == names.len() {
        names.push(name);
    }
    STAND_INS[index.min(STAND_INS.len() - 1)]
}
