//! What `ps` shows of the process.
//!
//! The kernel reads that from the strings that it laid out at `exec`: the arguments, and right after
//! them the environment. A title that overwrites the arguments' last NUL may run on into the latter.

use crate::config::Config;
use std::ffi::{CStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::sync::Mutex;

unsafe extern "C" {
    static program_invocation_name: *mut c_char;
    static environ: *mut *mut c_char;
}

pub struct Title {
    program: String,
    area: Mutex<Area>,
}

struct Area {
    bytes: &'static mut [u8],
    /// How much of it the arguments, or the longest title so far, took.
    used: usize,
}

impl Title {
    /// Shows `public_arguments` after the program's name, in place of those that were given.
    ///
    /// # Safety
    /// It is called once, while the process has one thread. `std::env::args` is not used afterwards.
    pub unsafe fn take_over(public_arguments: &[Vec<u8>]) -> Self {
        let program = std::env::args_os().next().unwrap_or_default();
        // SAFETY: the contract is the same.
        let mut area = unsafe { Area::claim() };
        let mut shown = [&[program.as_bytes().to_vec()], public_arguments].concat().join(&0);
        shown.truncate(area.used.saturating_sub(1));
        area.write(&shown);
        Self { program: program.to_string_lossy().into(), area: Mutex::new(area) }
    }

    pub fn follow(&self, config: &Config) {
        if config.set_proc_title {
            self.area.lock().unwrap().write(config.process_title(&self.program).as_bytes());
        }
    }
}

impl Area {
    /// # Safety
    /// As for `Title::take_over`.
    unsafe fn claim() -> Self {
        // SAFETY: the C library points at the first argument, and each string that matches is
        // followed by another. Nothing points at a variable's old string once it has been copied.
        unsafe {
            let (start, mut len) = (program_invocation_name, 0);
            for argument in std::env::args_os() {
                if CStr::from_ptr(start.add(len)).to_bytes() != argument.as_bytes() {
                    break;
                }
                len += argument.len() + 1;
            }
            let (used, mut variable) = (len, environ);
            while !variable.is_null() && *variable == start.add(len) {
                let copy = CStr::from_ptr(*variable).to_owned();
                len += copy.count_bytes() + 1;
                *variable = copy.into_raw();
                variable = variable.add(1);
            }
            Self { bytes: std::slice::from_raw_parts_mut(start.cast(), len), used }
        }
    }

    /// Text that does not fit is cut short.
    fn write(&mut self, text: &[u8]) {
        let len = text.len().min(self.bytes.len().saturating_sub(1));
        self.used = self.used.max(len + 1).min(self.bytes.len());
        self.bytes[..len].copy_from_slice(&text[..len]);
        self.bytes[len..self.used].fill(0);
    }
}
