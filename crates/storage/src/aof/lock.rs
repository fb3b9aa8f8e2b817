//! The file beside a manifest that keeps a second server away from the log.
//!
//! It also notes which snapshot the server last knew, so that a start can tell a restored backup,
//! which may be the only copy, from the server's own.

use minium_base::{file, file_lock};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

/// Notes are padded to this, so that one replaces another in place, even on a full disk.
const NOTE_LEN: usize = 80;

pub struct Lock {
    file: File,
    path: PathBuf,
}

/// Where the snapshot beside a log came from.
#[derive(PartialEq)]
pub enum Provenance {
    /// The server wrote it, or has seen it before.
    Known,
    /// It was put there since the server last ran.
    Restored,
    /// The log was written by another program, or is a copy.
    Unknown,
}

impl Lock {
    pub(super) fn take(path: PathBuf) -> io::Result<Self> {
        file_lock::acquire(&path).map(|file| Self { file, path })
    }

    /// `file` is from `share`, in the process that this one replaces.
    pub(super) fn inherit(file: File, path: PathBuf) -> Option<Self> {
        file::is_at(&file, &path).then(|| Self { file, path })
    }

    /// The lock holds until both handles are closed.
    pub fn share(&self) -> io::Result<File> {
        self.file.try_clone()
    }

    pub(super) fn is_at(&self, path: &Path) -> bool {
        file::is_at(&self.file, path)
    }

    /// The inode shows whether the note was made here, or came with a copy of the directory.
    fn signature(&self) -> String {
        format!("{} ", self.file.metadata().map_or(0, |about| about.ino()))
    }

    fn note_for(&self, snapshot: &Path) -> String {
        let identity = snapshot.metadata().map_or("none".into(), |about| {
            format!("{} {}.{:09}", about.len(), about.mtime(), about.mtime_nsec())
        });
        format!("{:1$}\n", self.signature() + &identity, NOTE_LEN - 1)
    }

    pub fn note_snapshot(&self, snapshot: &Path) {
        let written = self.file.write_all_at(self.note_for(snapshot).as_bytes(), 0);
        if written.and_then(|()| self.file.sync_data()).is_err() {
            // With no note, the next start only keeps a spare copy of the snapshot.
            _ = self.file.set_len(0);
        }
    }

    pub fn provenance(&self, snapshot: &Path) -> Provenance {
        let mut note = [0; NOTE_LEN];
        let is_read = self.file.read_exact_at(&mut note, 0).is_ok();
        if !is_read || !note.starts_with(self.signature().as_bytes()) {
            Provenance::Unknown
        } else if note == self.note_for(snapshot).as_bytes() {
            Provenance::Known
        } else {
            Provenance::Restored
        }
    }
}

impl Drop for Lock {
    /// A start that failed leaves the directory as it found it.
    fn drop(&mut self) {
        if self.is_at(&self.path) && self.file.metadata().is_ok_and(|about| about.len() == 0) {
            _ = fs::remove_file(&self.path);
        }
    }
}
