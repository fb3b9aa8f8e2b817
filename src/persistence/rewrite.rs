//! Turns the append-only file on and off, and rewrites it. Each step leaves files that load.

use super::saving;
use crate::engine::BackgroundHost;
use minium_base::config::Config;
use minium_base::log;
use minium_storage::aof::{Manifest, Part};
use std::fs::File;
use std::io::{self, ErrorKind::Interrupted};

pub struct Rewriter<'a> {
    host: &'a dyn BackgroundHost,
    /// The increment that the log is writing to. It is not listed until there is a base for it.
    current: Option<Part>,
}

impl<'a> Rewriter<'a> {
    pub fn new(host: &'a dyn BackgroundHost) -> Self {
        let files = host.server_state().persistence.aof.files();
        let current = files.live.as_ref().and_then(|live| live.increments.last().cloned());
        Self { host, current }
    }

    /// Does whatever the settings, the log's growth or BGREWRITEAOF call for.
    pub fn catch_up(&mut self, config: &Config) {
        let (host, persistence) = (self.host, &self.host.server_state().persistence);
        let is_outdated = persistence.aof.state().is_outdated;
        if (is_outdated || !config.appendonly) && persistence.aof.is_ordering() {
            self.close();
        }
        persistence.aof.state().is_outdated &= !is_outdated;
        if !persistence.aof.is_rewrite_due(config, host.now()) || !persistence.may_begin() {
            return;
        }
        let started_at = host.now();
        match &mut *persistence.aof.state() {
            state if state.is_reserved => return,
            state => state.rewrite_started_at = Some(started_at),
        }
        let outcome = self.rewrite(config);
        let state = &mut persistence.aof.state();
        state.rewrite_started_at = None;
        match outcome {
            // A snapshot or a move got in its way, so it is still due.
            Err(error) if error.kind() == Interrupted => return,
            Err(error) => {
                log::warning(format_args!("Could not rewrite the append-only file: {error}"));
                state.failures_in_a_row += 1;
            }
            Ok(()) => {
                log::notice(format_args!("Background AOF rewrite finished successfully"));
                state.failures_in_a_row = 0;
            }
        }
        (state.is_requested, state.last_attempt) = (false, host.now());
        state.last_duration = Some(state.last_attempt - started_at);
        state.rewrites += 1;
    }

    /// Writes a new base. With `appendonly`, the writes after its instant go to a new increment.
    pub fn rewrite(&mut self, config: &Config) -> io::Result<()> {
        let aof = &self.host.server_state().persistence.aof;
        let mut files = aof.files();
        let mut manifest = match files.live.clone() {
            // Its directory may have been removed, and the lock with it.
            Some(mut live) => files.lock(&mut live).map(|()| live),
            None => files.open(config),
        }
        .map_err(io::Error::other)?;
        let next = config.appendonly.then(|| self.add_increment(&mut manifest, &mut files.live));
        let (moves, dir) = (files.moves, config.dir.clone());
        drop(files);
        let increment = next.transpose()?.map(|(part, file)| {
            self.prepare(file);
            part
        });
        let base = manifest.next_base(config.aof_use_rdb_preamble);
        let (path, is_rdb) = (manifest.path_of(&base), config.aof_use_rdb_preamble);
        let predecessor = manifest.predecessor(manifest.base.as_ref());
        let rotates_aof = increment.is_some();
        let outcome = self.host.hold_every_shard(move |host, db| {
            let (aof, config) = (&host.server_state().persistence.aof, host.config());
            // The new increment is already listed after files that hold other data.
            let is_outdated = aof.state().is_outdated;
            if is_outdated || aof.files().moves != moves || config.dir != dir {
                return None;
            }
            let outcome = saving::begin_base(host, db, path, predecessor, is_rdb);
            if outcome.is_some() && rotates_aof {
                db.rotate_aof(true);
            }
            outcome
        });
        let outcome = outcome.ok_or(Interrupted)?;
        let has_rotated = !rotates_aof || aof.log.wait_for_rotation();
        if has_rotated {
            self.leave_increment(&manifest, increment.clone());
        }
        let outcome = outcome.recv().expect("the storage thread reports");
        let mut files = aof.files();
        // With no files to move, CONFIG SET has only taken the new directory's lock.
        let is_left = files.live.is_none() && files.is_claimed_elsewhere(&manifest);
        if files.moves != moves || is_left {
            let unlisted = increment.iter().filter(|part| !manifest.increments.contains(part));
            unlisted
                .chain([&base])
                .for_each(|part| _ = std::fs::remove_file(manifest.path_of(part)));
            return Err(Interrupted.into());
        }
        outcome?;
        if !has_rotated {
            _ = std::fs::remove_file(manifest.path_of(&base));
            return Err(io::Error::other("the old file could not be completed"));
        }

        let old = manifest.parts().filter(|&old| Some(old) != increment.as_ref()).cloned();
        manifest.history.extend(Vec::from_iter(old));
        (manifest.base, manifest.increments) = (Some(base), Vec::from_iter(increment));
        manifest.write()?;
        manifest.remove_unlisted();
        if rotates_aof {
            aof.go_live(&manifest);
            aof.log.trust_again();
            files.live = Some(manifest);
        }
        Ok(())
    }

    /// Makes the next increment, and lists it at once if there are `live` files.
    fn add_increment(
        &self,
        manifest: &mut Manifest,
        live: &mut Option<Manifest>,
    ) -> io::Result<(Part, File)> {
        let current = self.current.as_ref().map_or(0, |current| current.sequence);
        if live.is_some() {
            // One that an earlier try listed and never used is made again.
            manifest.increments.retain(|part| part.sequence <= current);
        }
        let (part, file) = manifest.create_increment(current)?;
        if let Some(live) = live {
            manifest.increments.push(part.clone());
            manifest.write()?;
            live.clone_from(manifest);
        }
        Ok((part, file))
    }

    /// Gets the log ready to turn to `file`.
    fn prepare(&self, file: File) {
        let aof = &self.host.server_state().persistence.aof;
        if !aof.is_ordering() {
            aof.set_ordering(true);
            self.host.worker_barrier();
        }
        // The less there is to sync at the rotation, the shorter writers wait for it.
        aof.log.catch_up();
        aof.log.prepare_rotation(Some(file));
    }

    /// The log has left its increment. One that was never listed is of no use any more.
    fn leave_increment(&mut self, manifest: &Manifest, next: Option<Part>) {
        let left = std::mem::replace(&mut self.current, next);
        if let Some(orphan) = left.filter(|left| !manifest.increments.contains(left)) {
            _ = std::fs::remove_file(manifest.path_of(&orphan));
        }
    }

    fn close(&mut self) {
        let aof = &self.host.server_state().persistence.aof;
        aof.log.prepare_rotation(None);
        self.host.hold_every_shard(|_, db| db.rotate_aof(false));
        aof.log.wait_for_rotation();
        aof.set_ordering(false);
        aof.state().is_live = false;
        (aof.files().live, self.current) = (None, None);
    }
}
