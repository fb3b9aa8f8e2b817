//! Keeps two servers from using the same files.

use crate::file::{is_at, writing};
use crate::log;
use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::Path;

/// Makes the file if need be, and locks it until the handle is dropped.
pub fn acquire(path: &Path) -> io::Result<File> {
    let file = writing().read(true).open(path)?;
    match file.try_lock() {
        // Its last holder may have removed it meanwhile.
        Ok(()) if is_at(&file, path) => Ok(file),
        Ok(()) | Err(TryLockError::WouldBlock) => {
            Err(io::Error::new(ErrorKind::WouldBlock, "another server is using it"))
        }
        Err(TryLockError::Error(error)) => {
            let path = path.display();
            log::warning(format_args!("Going on without a lock on {path}: {error}"));
            Ok(file)
        }
    }
}
