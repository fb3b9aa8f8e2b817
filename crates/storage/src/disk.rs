//! A new file that is written from start to end, and takes its name only once it is safely on disk.
//!
//! It is written through glommio with direct I/O, so that a save does not push everything else out
//! of the page cache. Where io_uring or `O_DIRECT` is refused, it is a plain file.

use super::direct::DirectIo;
use minium_base::config::{Config, IoDriver};
use minium_base::{file, log};
use std::cell::OnceCell;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// How long to wait after a save or a rewrite has failed.
pub(crate) const RETRY_DELAY_MS: u64 = 5000;

pub fn snapshot_path(config: &Config) -> PathBuf {
    Path::new(&config.dir).join(&config.dbfilename)
}

/// A multiple of any device's block size.
const BLOCK: usize = 2 << 20;
/// How much of a plain file may be unsynced, so that the last sync is not a long one.
const SYNC_INTERVAL: u64 = 4 << 20;

/// The storage thread's means of direct I/O. It costs nothing until a file outgrows one block.
pub struct Disk {
    may_use_io_uring: bool,
    direct: OnceCell<DirectIo>,
}

impl Disk {
    pub fn new(config: &Config) -> Self {
        Self { may_use_io_uring: config.io_driver != IoDriver::Epoll, direct: OnceCell::new() }
    }

    /// If there is no thread for it, the next file tries again.
    fn direct(&self) -> Option<&DirectIo> {
        if self.may_use_io_uring && self.direct.get().is_none() {
            match DirectIo::start() {
                Ok(direct) => _ = self.direct.set(direct),
                Err(error) => log::notice(format_args!("Saving without direct I/O: {error}")),
            }
        }
        self.direct.get()
    }
}

pub struct Draft<'a> {
    disk: &'a Disk,
    /// Empty once the file has its real name.
    path: PathBuf,
    file: File,
    /// A second handle, opened for the first whole block.
    direct: OnceCell<Option<&'a DirectIo>>,
    syncs_as_it_goes: bool,
    block: Arc<Vec<u8>>,
    written: u64,
}

impl<'a> Draft<'a> {
    /// It gets the owner and mode of `predecessor`.
    pub fn create(
        disk: &'a Disk,
        path: PathBuf,
        predecessor: &Path,
        syncs_as_it_goes: bool,
    ) -> io::Result<Self> {
        let (file, direct) = (file::create_successor(&path, predecessor)?, OnceCell::new());
        Ok(Self { disk, path, file, direct, syncs_as_it_goes, block: Arc::default(), written: 0 })
    }

    fn write_block(&mut self) -> io::Result<()> {
        let open = || self.disk.direct().filter(|direct| direct.open(&self.file));
        let done = self
            .direct
            .get_or_init(open)
            .map_or(0, |direct| direct.write(&self.block, self.written));
        // The plain write takes whatever is left, and meets any error that is real.
        self.file.write_all_at(&self.block[done..], self.written + done as u64)?;
        self.written += BLOCK as u64;
        Arc::make_mut(&mut self.block).clear();
        if done < BLOCK && self.syncs_as_it_goes && self.written.is_multiple_of(SYNC_INTERVAL) {
            self.file.sync_data()?;
        }
        Ok(())
    }

    /// Overwrites the first bytes with `opening`, syncs the file and renames it to `path`.
    pub fn publish(mut self, opening: &[u8], path: &Path) -> io::Result<()> {
        self.file.write_all_at(&self.block, self.written)?;
        self.file.write_all_at(opening, 0)?;
        self.file.sync_all()?;
        fs::rename(&self.path, path)?;
        self.path.clear();
        file::sync_directory(path.parent().expect("a path inside a directory"))
    }
}

impl Write for Draft<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = bytes.len().min(BLOCK - self.block.len());
        Arc::make_mut(&mut self.block).extend_from_slice(&bytes[..taken]);
        if self.block.len() == BLOCK {
            self.write_block()?;
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        self.direct.take().flatten().inspect(|direct| direct.close());
        // Nothing more can be done about a failure.
        if !self.path.as_os_str().is_empty() {
            _ = fs::remove_file(&self.path);
        }
    }
}
