//! A library to preload into the server, which notes under `$SYNCED` what a power cut would leave.
//!
//! `sizes` gets a line with a file's inode and size each time that it is synced. When a directory
//! is synced, its files are linked into a numbered directory, which fixes their names. No sync ends
//! while there is a file called `stalled`.

#[path = "../storage/ring_calls.rs"]
mod ring_calls;

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

static SYNCING: Mutex<()> = Mutex::new(());

fn note(fd: i32) -> std::io::Result<()> {
    let (root, path) = (PathBuf::from(env!("SYNCED")), format!("/proc/self/fd/{fd}"));
    // One sync at a time, or an earlier size could be noted after a later one.
    let _syncing = SYNCING.lock().unwrap();
    let about = fs::metadata(&path)?;
    // What is written while the disk is at work is not covered.
    std::thread::sleep(Duration::from_micros(300));
    while root.join("stalled").exists() {
        std::thread::sleep(Duration::from_millis(10));
    }
    if about.is_file() {
        let mut sizes = File::options().append(true).create(true).open(root.join("sizes"))?;
        sizes.write_all(format!("{} {}\n", about.ino(), about.len()).as_bytes())
    } else if fs::read_link(&path)?.ends_with("appendonlydir") {
        let draft = root.join("draft");
        // A process that was killed may have left a draft, and listings of its own.
        _ = fs::remove_dir_all(&draft);
        fs::create_dir(&draft)?;
        for entry in fs::read_dir(&path)?.flatten() {
            // It may have just been renamed or removed.
            _ = fs::hard_link(entry.path(), draft.join(entry.file_name()));
        }
        let count = fs::read_dir(&root)?.count();
        fs::rename(draft, root.join(format!("listing-{count:06}")))
    } else {
        Ok(())
    }
}

#[unsafe(no_mangle)]
extern "C" fn fsync(fd: i32) -> i32 {
    note(fd).expect("the test's own directory");
    0
}

#[unsafe(no_mangle)]
extern "C" fn fdatasync(fd: i32) -> i32 {
    fsync(fd)
}

fn allows_write() -> bool {
    true
}

fn allows_ring(_: bool) -> bool {
    true
}
