//! The threads that keep the data on disk.
//!
//! | Thread | Work |
//! |---|---|
//! | `storage` | Writes snapshots. It never waits for a core, so a core may wait for it |
//! | `persistence_thread` | Loads at start-up, and then applies the save rules and runs rewrites |
//! | `journal` | Syncs the append-only file, and lets out the replies that waited for that |

use super::rewrite::Rewriter;
use super::{replay, saving};
use crate::cluster::bus;
use crate::engine::Host;
use crate::engine::replication::Position;
use crate::engine::restrictions::Restrictions;
use crate::engine::stats::Counter;
use crate::replication;
use crate::worker::shared::Shared;
use minium_base::config::Config;
use minium_base::memory::Account;
use minium_base::{file, log};
use minium_keyspace::Shard;
use minium_keyspace::journal::Targets;
use minium_lua::functions;
use minium_storage::Disk;
use minium_storage::aof::{Manifest, Provenance};
use socket2::Socket;
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread::{self, Builder};
use std::time::{Duration, Instant};

const RULE_INTERVAL: Duration = Duration::from_millis(200);
const SYNC_INTERVAL: Duration = Duration::from_secs(1);
/// Clients are left in the listening queue for this long, so that a short load shows no -LOADING.
const QUIET_LOAD: Duration = Duration::from_millis(500);

type Work = Box<dyn FnOnce(&Arc<Shared>) + Send>;

/// Tells whether loading has failed.
pub struct Storage(mpsc::Receiver<String>);

impl Storage {
    /// Call it before any client is accepted.
    pub fn start(
        shared: &Arc<Shared>,
        bus_listeners: Option<Vec<Socket>>,
        on_ready: fn(),
    ) -> io::Result<Self> {
        let named = |name: &str| Builder::new().name(name.into());
        let spawn = |thread: Builder, work: Work| {
            let shared = Arc::clone(shared);
            thread.spawn(move || work(&shared))
        };
        set_loading(&**shared, true);
        spawn(named("storage"), Box::new(|shared| write_snapshots(shared)))?;
        spawn(named("journal"), Box::new(|shared| sync_journal(shared)))?;
        let ((failures, failure), (loaded, wait)) = (mpsc::channel(), mpsc::channel::<()>());
        let keep = move |shared: &Arc<Shared>| match load(shared).and_then(|rewriter| {
            let joined = bus_listeners.map_or(Ok(()), |listeners| bus::start(shared, listeners));
            let started = joined.and_then(|()| replication::start(shared));
            started.map(|()| rewriter).map_err(|error| format!("Could not start: {error}"))
        }) {
            Ok(rewriter) => {
                set_loading(&**shared, false);
                on_ready();
                drop(loaded);
                keep(shared, rewriter);
            }
            Err(cause) => {
                _ = failures.send(cause);
                shared.shut_down();
            }
        };
        // Replay runs scripts.
        let persistence_thread =
            spawn(named("keeper").stack_size(minium_lua::STACK_BYTES), Box::new(keep))?;
        shared
            .server_state
            .persistence
            .persistence_thread
            .get_or_init(|| persistence_thread.thread().clone());
        _ = wait.recv_timeout(QUIET_LOAD);
        Ok(Self(failure))
    }

    /// Call it when the cores have stopped.
    pub fn finish(self, shared: &Shared) -> Result<(), String> {
        shared.server_state.persistence.cancel();
        let saved = bus::finish(shared);
        shared.server_state.persistence.aof.log.catch_up(true);
        self.0.try_recv().ok().or(shared.failure.get().cloned()).map_or(saved, Err)
    }
}

impl Shared {
    pub fn restrict_writes(&self) {
        self.server_state.restrictions.set(Restrictions::DISK_FAILED, true);
    }
}

pub fn set_loading(host: &dyn Host, is_loading: bool) {
    host.server_state().persistence.set_loading(is_loading);
    host.server_state().restrictions.set(Restrictions::LOADING, is_loading);
}

/// Any doubt, such as a link to nowhere, is left for the load to report.
fn is_present(path: &Path) -> bool {
    !path.symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
}

/// Builds the tables apart from the cores, which meanwhile answer -LOADING, and then swaps them in.
fn load(shared: &Shared) -> Result<Rewriter<'_>, String> {
    let (config, persistence, start) =
        (shared.config(), &shared.server_state.persistence, Instant::now());
    let mut shards = Vec::from_iter((0..config.shards).map(|at| Shard::new(at, config.databases)));
    let locked = config.appendonly.then(|| persistence.aof.files().open(&config)).transpose()?;
    let mut manifest = locked.clone().filter(|manifest| manifest.parts().next().is_some());
    let single_file = Some(Path::new(&config.dir).join(&config.appendfilename));
    let single_file =
        single_file.filter(|it| config.appendonly && manifest.is_none() && is_present(it));
    let unwritable = |error| format!("Could not open the append-only file for writing: {error}");

    let paths = match &manifest {
        Some(manifest) => Vec::from_iter(manifest.parts().map(|part| manifest.path_of(part))),
        None => Vec::from_iter(single_file.clone()),
    };
    replay::load(shared, &paths, &mut shards)?;
    let (snapshot, mut has_log) = (minium_storage::snapshot_path(&config), !paths.is_empty());
    let lock = locked.as_ref().and_then(|locked| locked.lock.as_ref());
    if let Some(lock) = lock.filter(|_| has_log && snapshot.is_file()) {
        let is_empty = count_keys(&shards) == 0 && functions::libraries().is_empty();
        match lock.provenance(&snapshot) {
            Provenance::Known => {}
            Provenance::Restored if is_empty => (manifest, has_log) = (None, false),
            _ => keep_unloaded(&snapshot, &config)?,
        }
    }

    let mut position = None;
    if let Some(manifest) = &mut manifest {
        resume_journal(shared, manifest).map_err(unwritable)?;
    } else if !has_log && is_present(&snapshot) {
        let loaded = persistence.load(&mut shards, &config, shared.now(), false, false)?;
        saving::install_libraries(&loaded.libraries, false)
            .map_err(|cause| format!("Could not load {}{cause}", config.dbfilename))?;
        position = Position::from_notes(&loaded.notes);
    } else if !config.appendonly {
        replication::resume(shared, None);
        return Ok(Rewriter::new(shared));
    }

    let keys = count_keys(&shards);
    let is_journaled = manifest.is_some();
    replication::resume(shared, position);
    shared.hold_every_shard(move |_, db| {
        db.shards_mut().iter_mut().zip(shards).for_each(|(shard, loaded)| shard.adopt(*loaded));
        db.set_journaled(Targets::FILE, is_journaled);
    });
    let seconds = start.elapsed().as_secs_f64();
    log::notice(format_args!("DB loaded from disk: {keys} keys in {seconds:.3} seconds"));

    persistence.aof.files().live = manifest;
    let mut rewriter = Rewriter::new(shared);
    if config.appendonly && !is_journaled {
        rewriter.rewrite(&config).map_err(unwritable)?;
        // If it stays, it is still never read again, now that there is a manifest.
        _ = single_file.map(fs::remove_file);
    }
    locked.inspect(|locked| persistence.aof.files().claim(locked, &config));
    Ok(rewriter)
}

fn count_keys(shards: &[Box<Shard>]) -> usize {
    shards.iter().flat_map(|shard| &shard.tables).map(|table| table.len()).sum()
}

/// The log wins over a snapshot, but this one may be a backup that the next save would destroy.
fn keep_unloaded(snapshot: &Path, config: &Config) -> Result<(), String> {
    let name = |number: u32| snapshot.with_added_extension(format!("unloaded-{number}"));
    let spare = (1..).map(name).find(|path| !is_present(path)).expect("a free name");
    let (from, to, directory) = (snapshot.display(), spare.display(), &config.appenddirname);
    fs::hard_link(snapshot, &spare)
        .or_else(|_| fs::rename(snapshot, &spare))
        .and_then(|()| file::sync_directory(Path::new(&config.dir)))
        .map_err(|error| format!("Could not keep {from} as {to}: {error}"))?;
    log::warning(format_args!(
        "{from} was not loaded, since the append-only file comes first, and is kept as {to}. To \
         restore it, stop the server, move {directory} away, and see that it is {from} again"
    ));
    Ok(())
}

fn resume_journal(shared: &Shared, manifest: &mut Manifest) -> io::Result<()> {
    let file = match manifest.increments.last() {
        Some(last) => File::options().write(true).open(manifest.path_of(last))?,
        None => {
            let (part, file) = manifest.create_increment(0)?;
            manifest.increments.push(part);
            manifest.write()?;
            file
        }
    };
    // What a killed process wrote may not be on the disk yet, and clients are about to read it.
    file.sync_data()?;
    let (aof, len) = (&shared.server_state.persistence.aof, file.metadata()?.len());
    aof.log.open(file, len);
    aof.go_live(manifest);
    aof.set_ordering(true);
    Ok(())
}

fn is_save_due(host: &dyn Host, config: &Config) -> bool {
    let server_state = host.server_state();
    server_state.persistence.is_due(config, server_state.total(Counter::Changes), host.now())
}

fn keep(shared: &Shared, mut rewriter: Rewriter<'_>) {
    while !shared.is_stopping() {
        let config = shared.config();
        if is_save_due(shared, &config) {
            shared.hold_every_shard(|host, db| {
                is_save_due(host, &host.config()) && saving::save_in_background(host, db)
            });
        }
        rewriter.catch_up(&config);
        thread::park_timeout(RULE_INTERVAL);
    }
}

fn write_snapshots(shared: &Shared) {
    let _account = Account::Snapshot.enter();
    let disk = Disk::new(&shared.config());
    loop {
        shared.server_state.persistence.write_next(
            &disk,
            || shared.now(),
            || shared.restrict_writes(),
        );
    }
}

fn sync_journal(shared: &Shared) {
    let _account = Account::Journal.enter();
    let (persistence, mut last_sync) = (&shared.server_state.persistence, Instant::now());
    let (log, restrictions) = (&persistence.aof.log, &shared.server_state.restrictions);
    loop {
        let is_asked = log.wait_for_request(RULE_INTERVAL);
        let is_due = last_sync.elapsed() + RULE_INTERVAL > SYNC_INTERVAL
            && persistence.sync_policy(&shared.config()) != "no";
        if is_asked || is_due {
            last_sync = Instant::now();
        }
        log.catch_up(is_asked || is_due);
        if log.has_failed() {
            shared.restrict_writes();
        } else if restrictions.get().has(Restrictions::DISK_FAILED) && !persistence.has_failed() {
            // A failure is noted before it restricts, so the second look misses none.
            restrictions.set(Restrictions::DISK_FAILED, false);
            if log.has_failed() || persistence.has_failed() {
                shared.restrict_writes();
            }
        }
        shared.sequencer.release(log, |core, message| shared.post(core, message));
    }
}
