//! How one thread writes and syncs the log: through glommio, or else with plain system calls.

use super::pieces::Pieces;
use crate::executor;
use crate::panics::{Fallback, with_fallback};
use glommio_ng::LocalExecutor;
use glommio_ng::io::{BufferedFile, OpenOptions};
use minium_base::log;
use rustix::io::Errno;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::{Arc, Weak};

/// glommio keeps the buffer that it is given, so it gets a copy, of at most this much at a time.
const BLOCK: usize = 1 << 20;

/// The default one makes plain calls.
#[derive(Default)]
pub struct Device {
    /// Until the first file, so that a server without a log has no rings for one.
    unstarted: Option<Fallback>,
    ring: Option<Box<Ring>>,
}

struct Ring {
    executor: LocalExecutor,
    fallback: Fallback,
    file: Weak<File>,
    /// A second handle on `file`, if one could be opened.
    handle: Option<BufferedFile>,
}

impl Ring {
    fn start(fallback: Fallback) -> Option<Box<Self>> {
        let executor = executor::start(&fallback)
            .inspect_err(|error| log::notice(format_args!("Logging without io_uring: {error}")))
            .ok()?;
        Some(Box::new(Self { executor, fallback, file: Weak::new(), handle: None }))
    }

    fn run<T>(&self, future: impl Future<Output = T>) -> T {
        with_fallback(&self.fallback, || self.executor.run(future))
    }

    fn switch_to(&mut self, file: Option<&Arc<File>>) {
        if let Some(old) = self.handle.take() {
            _ = self.run(old.close());
        }
        self.file = file.map_or(Weak::new(), Arc::downgrade);
        self.handle = file.and_then(|file| {
            // By descriptor, since the name can change.
            let path = format!("/proc/self/fd/{}", file.as_raw_fd());
            self.run(OpenOptions::new().write(true).buffered_open(path)).ok()
        });
    }
}

impl Device {
    /// If glommio panics, the thread goes on in `fallback`, which must first call `Log::recover`.
    pub fn through_glommio(fallback: Fallback) -> Self {
        Self { unstarted: Some(fallback), ring: None }
    }

    /// Gets ready for the log's file, and lets go of the last one.
    pub(super) fn follow(&mut self, file: Option<&Arc<File>>) {
        if let Some(fallback) = self.unstarted.take_if(|_| file.is_some()) {
            self.ring = Ring::start(fallback);
        }
        let is_stale = |ring: &&mut Box<Ring>| match file {
            Some(file) => ring.file.as_ptr() != Arc::as_ptr(file),
            None => ring.handle.is_some(),
        };
        if let Some(ring) = self.ring.as_mut().filter(is_stale) {
            ring.switch_to(file);
        }
    }

    fn open(&mut self, file: &Arc<File>) -> Option<(&Ring, &BufferedFile)> {
        self.follow(Some(file));
        let ring = self.ring.as_deref()?;
        Some((ring, ring.handle.as_ref()?))
    }

    pub(super) fn write(
        &mut self,
        file: &Arc<File>,
        pieces: &Pieces,
        offset: u64,
    ) -> io::Result<()> {
        let is_done = self.open(file).is_some_and(|(ring, handle)| {
            pieces.blocks(BLOCK).zip((offset..).step_by(BLOCK)).all(|(block, offset)| {
                let len = block.len();
                ring.run(handle.write_at(block, offset)).is_ok_and(|written| written == len)
            })
        });
        // The plain write goes over the same bytes, and meets any error that is real.
        if is_done { Ok(()) } else { pieces.write_at(file, offset) }
    }

    pub(super) fn sync(&mut self, file: &Arc<File>) -> io::Result<()> {
        let Some((ring, handle)) = self.open(file) else { return file.sync_data() };
        let Err(error) = ring.run(handle.fdatasync()) else { return Ok(()) };
        match error.raw_os_error().map(Errno::from_raw_os_error) {
            // The kernel had no thread for it. After any other error, a second try would prove nothing.
            Some(Errno::CANCELED | Errno::AGAIN | Errno::INTR) => file.sync_data(),
            Some(code) => Err(code.into()),
            None => Err(error.into()),
        }
    }
}
