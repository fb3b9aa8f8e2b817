//! A new file that is written from start to end, and takes its name only once it is safely on disk.
//!
//! It is written through glommio with direct I/O, so that a save does not push everything else out
//! of the page cache. Where io_uring or `O_DIRECT` is refused, it is a plain file.

use crate::base::log;
use glommio_ng::io::{DmaFile, OpenOptions};
use glommio_ng::{LocalExecutor, LocalExecutorBuilder};
use std::cell::OnceCell;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// A multiple of any device's block size.
const BLOCK: usize = 2 << 20;
/// How much of a plain file may be unsynced, so that the last sync is not a long one.
const SYNC_INTERVAL: u64 = 4 << 20;

/// The storage thread's means of direct I/O. It costs nothing until a file outgrows one block.
#[derive(Default)]
pub struct Disk(OnceCell<Option<LocalExecutor>>);

impl Disk {
    fn executor(&self) -> Option<&LocalExecutor> {
        let start = || {
            let made = LocalExecutorBuilder::default().io_memory(0).ring_depth(8).make();
            made.inspect_err(|error| {
                log::notice(format_args!("Saving without direct I/O: {error}"))
            })
            .ok()
        };
        self.0.get_or_init(start).as_ref()
    }
}

pub struct Draft<'a> {
    disk: &'a Disk,
    /// Empty once the file has its real name.
    path: PathBuf,
    file: File,
    /// A second handle, opened for the first whole block.
    direct: OnceCell<Option<(&'a LocalExecutor, DmaFile)>>,
    syncs_as_it_goes: bool,
    block: Vec<u8>,
    written: u64,
}

impl<'a> Draft<'a> {
    pub fn create(disk: &'a Disk, path: PathBuf, syncs_as_it_goes: bool) -> io::Result<Self> {
        let (file, direct) = (File::create(&path)?, OnceCell::new());
        Ok(Self { disk, path, file, direct, syncs_as_it_goes, block: Vec::new(), written: 0 })
    }

    fn open_direct(&self) -> Option<(&'a LocalExecutor, DmaFile)> {
        // By descriptor, since glommio panics if the name is removed while it opens the file.
        let path = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        let executor = self.disk.executor()?;
        let file = executor.run(async { OpenOptions::new().write(true).dma_open(path).await });
        Some((executor, file.ok()?))
    }

    fn write_block(&mut self) -> io::Result<()> {
        let mut done = 0;
        if let Some((executor, file)) = self.direct.get_or_init(|| self.open_direct()) {
            let write = async {
                let mut buffer = file.alloc_dma_buffer(BLOCK);
                buffer.as_bytes_mut().copy_from_slice(&self.block);
                file.write_at(buffer, self.written).await
            };
            // The plain write below takes whatever is left, and meets any error that is real.
            done = executor.run(write).unwrap_or(0);
        }
        self.file.write_all_at(&self.block[done..], self.written + done as u64)?;
        self.written += BLOCK as u64;
        self.block.clear();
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
        File::open(path.parent().expect("a path inside a directory"))?.sync_all()
    }
}

impl Write for Draft<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = bytes.len().min(BLOCK - self.block.len());
        self.block.extend_from_slice(&bytes[..taken]);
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
        // Nothing more can be done about a failure of either.
        if let Some(Some((executor, file))) = self.direct.take() {
            _ = executor.run(file.close());
        }
        if !self.path.as_os_str().is_empty() {
            _ = fs::remove_file(&self.path);
        }
    }
}
