//! A replica's full sync. Its old data is served, and kept, until the whole snapshot has come.
//!
//! The snapshot is either loaded as it arrives, beside the old data, or put in a file first. Then the
//! old data is freed before the file is loaded, so that the two are never in memory together.

use super::transfer::Transfer;
use super::wire::{self, Reader, Wire, is_unusable, outdated, unusable};
use crate::engine::durability::set_loading;
use crate::engine::replication::link::Stage;
use crate::engine::replication::{History, Position};
use crate::engine::{BackgroundHost, Host, modules};
use minium_base::config::Config;
use minium_base::{file, log};
use minium_keyspace::journal::Targets;
use minium_keyspace::{AllShards, Shard};
use minium_lua::functions::{self, Policy};
use minium_modules::Loading;
use minium_storage::{Failure, Loaded, Loader};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use tempfile::NamedTempFile;

const FREEING_POLL: Duration = Duration::from_millis(1);

type Shards = Vec<Box<Shard>>;

/// The data is then at `offset` of the history `id`.
pub fn snapshot(
    host: &Arc<dyn BackgroundHost>,
    reader: &mut Reader<'_>,
    id: String,
    offset: u64,
) -> io::Result<Position> {
    let outcome = receive(host, reader, id, offset);
    modules::tell_of_load(&**host, if outcome.is_ok() { Loading::Ended } else { Loading::Failed });
    outcome
}

fn receive(
    host: &Arc<dyn BackgroundHost>,
    reader: &mut Reader<'_>,
    id: String,
    offset: u64,
) -> io::Result<Position> {
    let sync = FullSync { host, epoch: reader.get_ref().epoch, config: host.config(), id, offset };
    let mut state = host.server_state().replication.state_in(sync.epoch).ok_or_else(outdated)?;
    (state.link.stage, state.link.transfer) = (Stage::Syncing, (0, None));
    drop(state);
    let (config, mut transfer) = (&sync.config, Transfer::open(reader)?);
    let is_empty = host.hold_every_shard(|_, db| {
        db.shards().iter().flat_map(|shard| &shard.tables).all(|table| table.is_empty())
    });
    // A module has one set of indexes, which cannot follow two copies of the data.
    let may_overlap = config.repl_diskless_load == "swapdb" && !minium_modules::has_types();
    let loads_on_arrival = is_empty || may_overlap;
    if loads_on_arrival {
        modules::tell_of_load(&**host, Loading::FromPrimary);
    }
    let is_diskless = loads_on_arrival && config.repl_diskless_load != "disabled";
    let is_persistent = config.appendonly || !config.save.is_empty();
    let keeps_file = !is_diskless && (is_persistent || !config.rdb_del_sync_files);
    if keeps_file || !loads_on_arrival {
        let predecessor = minium_storage::snapshot_path(config);
        let create = |path: &Path| {
            file::open_successor(file::writing().read(true).create_new(true), path, &predecessor)
        };
        transfer.copy =
            Some(tempfile::Builder::new().prefix("temp-").make_in(&config.dir, create)?);
    }

    let mut shards = sync.new_shards();
    let loaded = match loads_on_arrival {
        true => sync.loader().load(&mut transfer, &mut shards),
        false => sync.loader().check(&mut transfer),
    };
    let loaded = loaded.map_err(refusal)?;
    io::copy(&mut transfer, &mut io::sink())?;
    let copy = transfer.copy;
    copy.iter().filter(|_| keeps_file).try_for_each(|copy| copy.as_file().sync_all())?;
    let keep = |copy: Option<NamedTempFile>| {
        let path = minium_storage::snapshot_path(config);
        match copy.filter(|_| keeps_file).map(|copy| copy.persist(path)) {
            Some(Ok(_)) => host.server_state().persistence.aof.files().note_snapshot(config),
            Some(Err(error)) => {
                log::warning(format_args!("Could not keep the primary's snapshot: {error}"))
            }
            None => {}
        }
    };
    let Some(file) = copy.as_ref().filter(|_| !loads_on_arrival) else {
        return sync.swap_in(shards, loaded).inspect(|_| keep(copy));
    };
    sync.begin_loading(file.as_file())?;
    let outcome = sync.replace_from(file.as_file(), loaded.libraries, reader.get_mut());
    let outcome = outcome.inspect(|_| keep(copy));
    set_loading(&**host, false);
    outcome
}

fn refusal(failure: Failure) -> io::Error {
    let cause = format!("the primary's snapshot could not be loaded, {failure}");
    if failure.may_pass { io::Error::other(cause) } else { unusable(cause) }
}

fn install_libraries(host: &dyn Host, sources: &[Vec<u8>]) -> io::Result<()> {
    host.server_state().scripting.functions.load(sources, Policy::Flush).map(drop).map_err(
        |failure| {
            let cause = format!("a library fails: {}", failure.text.escape_ascii());
            if functions::may_pass(&failure) { io::Error::other(cause) } else { unusable(cause) }
        },
    )
}

/// The append-only file keeps the old data, whole, until a rewrite has replaced it.
fn replace_data(host: &dyn Host, db: &mut AllShards<'_>, shards: Shards) {
    let persistence = &host.server_state().persistence;
    persistence.cancel();
    db.set_journaled(Targets::FILE, false);
    persistence.aof.state().is_outdated = true;
    persistence.state().is_emptied = false;
    persistence.wake_persistence_thread();
    db.replace_data(shards);
}

struct FullSync<'a> {
    host: &'a Arc<dyn BackgroundHost>,
    epoch: u64,
    config: Arc<Config>,
    id: String,
    offset: u64,
}

impl FullSync<'_> {
    fn new_shards(&self) -> Shards {
        let keyspace = &self.host.server_state().keyspace;
        (0..self.config.shards).map(|at| Shard::new(at, self.config.databases, keyspace)).collect()
    }

    fn loader(&self) -> Loader<'_> {
        let (now, bytes_read) =
            (self.host.now(), &self.host.server_state().persistence.loaded_bytes);
        Loader { config: &self.config, now, keeps_expired: true, merges: false, bytes_read }
    }

    /// Puts `shards` in place of the data. It fails if the role has changed, but still does that
    /// much if the old data has gone.
    fn swap_in(&self, shards: Shards, loaded: Loaded) -> io::Result<Position> {
        let db = Position::from_notes(&loaded.notes).map_or(0, |(_, position)| position.db);
        let position = Position { offset: self.offset, db: db.min(self.config.databases - 1) };
        let (epoch, id, (report, outcome)) = (self.epoch, self.id.clone(), mpsc::channel());
        self.host.hold_in_turn(move |host, db| {
            let server_state = host.server_state();
            let is_emptied = server_state.persistence.state().is_emptied;
            if server_state.replication.epoch() != epoch {
                // A link of a later role waits for the loading to end.
                if is_emptied {
                    replace_data(host, db, shards);
                }
                return None;
            }
            if !is_emptied && let Err(error) = install_libraries(host, &loaded.libraries) {
                _ = report.send(Err(error));
                return None;
            }
            replace_data(host, db, shards);
            let state = &mut server_state.replication.state();
            (state.history, state.applied) = (History { id, former: None }, Some(position));
            state.is_streaming = true;
            state.link.forget_marks();
            _ = report.send(Ok(()));
            Some(move |host: &dyn Host| {
                host.server_state().replication.state().restart_stream(position.offset, true)
            })
        });
        outcome.try_recv().unwrap_or_else(|_| Err(outdated()))?;
        log::notice(format_args!("Loaded {} keys from the primary", loaded.keys));
        Ok(position)
    }

    /// Returns once every request that may yet run was told -LOADING, or needs no data.
    fn begin_loading(&self, file: &File) -> io::Result<()> {
        let (server_state, size) = (self.host.server_state(), file.metadata()?.len());
        let mut state = server_state.persistence.state();
        (state.load_started_at, state.load_size) = (self.host.now(), size);
        drop(state);
        let role = server_state.replication.state_in(self.epoch).ok_or_else(outdated)?;
        set_loading(&**self.host, true);
        drop(role);
        self.host.worker_barrier();
        Ok(())
    }

    fn replace_from(
        &self,
        file: &File,
        libraries: Vec<Vec<u8>>,
        wire: &mut Wire<'_>,
    ) -> io::Result<Position> {
        self.drop_old_data(libraries)?;
        while self.host.server_state().keyspace.reclaimer.counts().0 > 0 {
            wire.keep_alive();
            std::thread::sleep(FREEING_POLL);
        }
        modules::tell_of_load(&**self.host, Loading::FromPrimary);
        let started = Instant::now();
        loop {
            let (mut shards, mut source) = (self.new_shards(), KeptAlive { file, wire });
            let loaded = source
                .file
                .rewind()
                .and_then(|()| self.loader().load(&mut source, &mut shards).map_err(refusal));
            let may_retry = started.elapsed().as_secs() < self.config.repl_timeout as u64;
            match loaded {
                Ok(loaded) => return self.swap_in(shards, loaded),
                // The file is all that the replica has now, and the primary may be gone.
                Err(error) if may_retry && !is_unusable(&error) => {
                    log::warning(format_args!("Trying again, as {error}"));
                    wire.keep_alive();
                    std::thread::sleep(wire::RETRY_DELAY);
                }
                Err(error) => {
                    let nothing = self.new_shards();
                    self.host.hold_every_shard(|host, db| replace_data(host, db, nothing));
                    return Err(error);
                }
            }
        }
    }

    /// The libraries come first, so that the old data outlasts one that fails.
    fn drop_old_data(&self, libraries: Vec<Vec<u8>>) -> io::Result<()> {
        let (epoch, nothing, (report, outcome)) = (self.epoch, self.new_shards(), mpsc::channel());
        self.host.hold_in_turn(move |host, db| {
            let server_state = host.server_state();
            if server_state.replication.epoch() != epoch {
                return None;
            }
            if let Err(error) = install_libraries(host, &libraries) {
                _ = report.send(Err(error));
                return None;
            }
            server_state.persistence.abandon(db);
            server_state.persistence.state().is_emptied = true;
            modules::around_flush(host, db, |db| {
                db.all_shards().expect("they are held").replace_data(nothing)
            });
            let state = &mut server_state.replication.state();
            (state.history, state.applied, state.is_streaming) = (History::default(), None, false);
            _ = report.send(Ok(()));
            Some(|host: &dyn Host| host.server_state().replication.state().restart_stream(0, false))
        });
        outcome.try_recv().unwrap_or_else(|_| Err(outdated()))
    }
}

/// A file that may take longer to load than the primary waits for a silent replica.
struct KeptAlive<'a, 'w> {
    file: &'a File,
    wire: &'a mut Wire<'w>,
}

impl Read for KeptAlive<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.wire.keep_alive();
        self.file.read(buffer)
    }
}
