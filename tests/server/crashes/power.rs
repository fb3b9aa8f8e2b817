//! Power cuts, for a server whose syncs go to `simulated_disk.rs`.

use crate::support::{Launch, Server};
use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use tempfile::TempDir;

pub struct SimulatedDisk(TempDir);

impl SimulatedDisk {
    pub fn new() -> Self {
        let (scratch, source) = (TempDir::new().unwrap(), "tests/server/crashes/simulated_disk.rs");
        let (library, synced) = (scratch.path().join("disk.so"), scratch.path().join("synced"));
        fs::create_dir(&synced).unwrap();
        let mut rustc = Command::new("rustc");
        rustc.args(["--edition=2024", "--crate-type=cdylib", source, "-o"]).arg(&library);
        assert!(rustc.env("SYNCED", &synced).status().expect("rustc on PATH").success());
        Self(scratch)
    }

    pub fn under(&self, launch: Launch) -> Launch {
        launch.under(&["env", &format!("LD_PRELOAD={}", self.0.path().join("disk.so").display())])
    }

    /// No sync ends from now on, so that a reply which did not wait for one has time to go out.
    pub fn stall(&self) {
        fs::write(self.0.path().join("synced/stalled"), "").unwrap();
    }

    /// The server must have been killed.
    pub fn cut_power(&self, server: &Server) {
        _ = fs::remove_file(self.0.path().join("synced/stalled"));
        keep_what_was_synced(&self.0.path().join("synced"), &server.dir().join("appendonlydir"));
    }
}

/// Puts `directory` back as it was when last synced, with each file cut to its last synced size.
fn keep_what_was_synced(synced: &Path, directory: &Path) {
    let pair = |line: &str| {
        let (inode, size) = line.split_once(' ').expect("two numbers");
        (inode.parse().unwrap(), size.parse().unwrap())
    };
    let sizes: HashMap<u64, u64> =
        fs::read_to_string(synced.join("sizes")).unwrap().lines().map(pair).collect();
    let paths = |of: &Path| fs::read_dir(of).unwrap().map(|entry| entry.unwrap().path());
    let is_listing = |path: &std::path::PathBuf| path.is_dir() && !path.ends_with("draft");
    let listing = paths(synced).filter(is_listing).max().expect("a synced directory");
    fs::remove_dir_all(directory).unwrap();
    fs::rename(listing, directory).unwrap();
    paths(synced).filter(|path| path.is_dir()).for_each(|path| fs::remove_dir_all(path).unwrap());

    // What is left is on the disk, and is the next cut's starting point.
    let (mut kept, start) = (String::new(), synced.join("listing-000000"));
    fs::create_dir(&start).unwrap();
    for path in paths(directory) {
        let about = path.metadata().unwrap();
        let size = sizes.get(&about.ino()).map_or(0, |&size| size.min(about.len()));
        File::options().write(true).open(&path).unwrap().set_len(size).unwrap();
        fs::hard_link(&path, start.join(path.file_name().unwrap())).unwrap();
        kept += &format!("{} {size}\n", about.ino());
    }
    fs::write(synced.join("sizes"), kept).unwrap();
}
