//! Which files the log is in, the locks on them, and their move to another `dir`.

use super::{Lock, Log, Manifest};
use crate::disk::snapshot_path;
use minium_base::config::Config;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

/// CONFIG SET takes this while it holds every shard, so whoever has it must not wait for a core.
#[derive(Default)]
pub struct Files {
    /// The files, while every write is appended to them.
    pub live: Option<Manifest>,
    /// Counts the moves, each of which makes a rewrite start again.
    pub moves: u64,
    /// Held for as long as `appendonly` is on, from before there are any files.
    claim: Option<Arc<Lock>>,
    /// The manifest that the claim is for.
    claimed_path: Option<PathBuf>,
    /// A process cannot take one lock twice, so its holders share it.
    locks: Vec<Weak<Lock>>,
}

impl Files {
    /// Locks the log that `config` names, for as long as the manifest or a clone of it lives.
    pub fn open(&mut self, config: &Config) -> Result<Manifest, String> {
        let mut manifest = Manifest::empty(config);
        self.lock(&mut manifest)?;
        manifest.read()?;
        Ok(manifest)
    }

    /// `open`, with a lock from `Lock::share`.
    pub fn inherit(&mut self, config: &Config, lock: File) -> Result<Manifest, String> {
        let lock = Lock::inherit(lock, Manifest::empty(config).lock_path());
        let lock = Arc::new(lock.ok_or("its append-only file is not the one that is named here")?);
        self.locks.push(Arc::downgrade(&lock));
        self.open(config)
    }

    /// Makes the directory if need be.
    pub fn lock(&mut self, manifest: &mut Manifest) -> Result<(), String> {
        self.locks.retain(|lock| lock.strong_count() > 0);
        let path = manifest.lock_path();
        manifest.lock = self.locks.iter().filter_map(Weak::upgrade).find(|lock| lock.is_at(&path));
        if manifest.lock.is_none() {
            let taken = manifest.create_directory().and_then(|()| Lock::take(path.clone()));
            let failure = |error| format!("Could not lock {}: {error}", path.display());
            let lock = manifest.lock.insert(Arc::new(taken.map_err(failure)?));
            self.locks.push(Arc::downgrade(lock));
        }
        Ok(())
    }

    /// Keeps the manifest's lock until `appendonly` or `dir` changes.
    pub fn claim(&mut self, manifest: &Manifest, config: &Config) {
        self.claim.clone_from(&manifest.lock);
        self.claimed_path = Some(manifest.path());
        self.note_snapshot(config);
    }

    pub fn is_claimed_elsewhere(&self, manifest: &Manifest) -> bool {
        self.claimed_path.as_ref().is_some_and(|path| *path != manifest.path())
    }

    /// The snapshot that `config` names is the server's own.
    pub fn note_snapshot(&self, config: &Config) {
        self.claim.iter().for_each(|lock| lock.note_snapshot(&snapshot_path(config)));
    }

    /// Puts the log where `config` wants it. If that fails, it goes on where it was.
    pub(super) fn follow(&mut self, config: &Config, log: &Log) -> Result<(), String> {
        if !config.appendonly {
            (self.claim, self.claimed_path) = (None, None);
            return Ok(());
        }
        let mut target = Manifest::empty(config);
        self.lock(&mut target)?;
        if let Some(live) = self.live.as_mut().filter(|live| live.path() != target.path()) {
            let is_same = |lock: &Arc<Lock>| lock.is_at(&target.lock_path());
            let moved = live.listed_in(&target);
            if !live.lock.as_ref().is_some_and(is_same) {
                target.read()?;
                log.switch_to_copies(|| live.copy_over(&target)).map_err(|error: io::Error| {
                    format!("Could not move the append-only file: {error}")
                })?;
            }
            *live = moved;
            self.moves += 1;
        }
        self.claim(&target, config);
        Ok(())
    }
}
