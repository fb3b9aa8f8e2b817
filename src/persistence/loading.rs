//! Chooses what to load at start-up, and puts it in place.

use super::rewrite::Rewriter;
use super::{replay, saving};
use crate::engine::replication::Position;
use crate::engine::{BackgroundHost, modules};
use minium_base::config::Config;
use minium_base::{file, log};
use minium_keyspace::Shard;
use minium_keyspace::journal::Targets;
use minium_modules::Loading;
use minium_storage::aof::{Manifest, Provenance};
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::Instant;

/// Any doubt, such as a link to nowhere, is left for the load to report.
fn is_present(path: &Path) -> bool {
    !path.symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
}

/// Builds the tables apart from the cores, which meanwhile answer -LOADING, and then swaps them in.
/// `take_role` is called just before that, with the snapshot's place in its replication history.
pub fn load(
    host: &dyn BackgroundHost,
    take_role: impl FnOnce(Option<(String, Position)>),
) -> Result<Rewriter<'_>, String> {
    let (config, persistence, start) =
        (host.config(), &host.server_state().persistence, Instant::now());
    let new_shard = |at| Shard::new(at, config.databases, &host.server_state().keyspace);
    let mut shards = Vec::from_iter((0..config.shards).map(new_shard));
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
    if !paths.is_empty() {
        modules::tell_of_load(host, Loading::AppendOnlyFile);
    }
    replay::load(host, &paths, &mut shards)?;
    let (snapshot, mut has_log) = (minium_storage::snapshot_path(&config), !paths.is_empty());
    let lock = locked.as_ref().and_then(|locked| locked.lock.as_ref());
    if let Some(lock) = lock.filter(|_| has_log && snapshot.is_file()) {
        let is_empty = count_keys(&shards) == 0
            && host.server_state().scripting.functions.libraries().is_empty();
        match lock.provenance(&snapshot) {
            Provenance::Known => {}
            Provenance::Restored if is_empty => (manifest, has_log) = (None, false),
            _ => keep_unloaded(&snapshot, &config)?,
        }
    }

    let mut position = None;
    if let Some(manifest) = &mut manifest {
        resume_journal(host, manifest).map_err(unwritable)?;
        manifest.remove_unlisted();
    } else if !has_log && is_present(&snapshot) {
        modules::tell_of_load(host, Loading::Snapshot);
        let loaded = persistence.load(&mut shards, &config, host.now(), false, false)?;
        saving::install_libraries(host.server_state(), &loaded.libraries, false)
            .map_err(|cause| format!("Could not load {}{cause}", config.dbfilename))?;
        position = Position::from_notes(&loaded.notes);
    } else if !config.appendonly {
        take_role(None);
        modules::tell_of_load(host, Loading::Ended);
        return Ok(Rewriter::new(host));
    }

    let keys = count_keys(&shards);
    let is_journaled = manifest.is_some();
    take_role(position);
    host.hold_every_shard(move |_, db| {
        db.shards_mut().iter_mut().zip(shards).for_each(|(shard, loaded)| shard.adopt(*loaded));
        db.set_journaled(Targets::FILE, is_journaled);
    });
    modules::tell_of_load(host, Loading::Ended);
    let seconds = start.elapsed().as_secs_f64();
    log::notice(format_args!("DB loaded from disk: {keys} keys in {seconds:.3} seconds"));

    persistence.aof.files().live = manifest;
    let mut rewriter = Rewriter::new(host);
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

/// Goes on appending to the manifest's last file.
pub fn resume_journal(host: &dyn BackgroundHost, manifest: &mut Manifest) -> io::Result<()> {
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
    // If it was killed as a rewrite began, that includes the increment before, and the manifest's name.
    for part in &manifest.increments {
        File::open(manifest.path_of(part))?.sync_data()?;
    }
    manifest.path().parent().map_or(Ok(()), file::sync_directory)?;
    let (aof, len) = (&host.server_state().persistence.aof, file.metadata()?.len());
    aof.log.open(file, len);
    aof.go_live(manifest);
    aof.set_ordering(true);
    Ok(())
}
