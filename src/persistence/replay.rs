//! Loads an append-only file: its RDB base, and then its commands, both on all cores.

use super::plan::Planner;
use super::replayers::{Replayers, Shards};
use super::saving;
use crate::engine::BackgroundHost;
use crate::engine::table::Naming;
use minium_base::config::Config;
use minium_base::log;
use minium_storage::aof::{self, Ending};
use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

/// Loads `paths` in order into `shards`. Only the last that has anything in it may be cut off.
pub fn load(
    host: &dyn BackgroundHost,
    paths: &[PathBuf],
    shards: &mut Shards,
) -> Result<(), String> {
    if paths.is_empty() {
        return Ok(());
    }
    let mut config = Config::clone(&host.config());
    // The limits may have been looser when the commands first ran.
    (config.maxmemory, config.proto_max_bulk_len) = (0, config.proto_max_bulk_len.max(4 << 30));
    std::thread::scope(|scope| {
        load_files(host, &config, paths, &mut Replayers::start(scope, (host, &config), shards))
    })
}

fn load_files(
    host: &dyn BackgroundHost,
    config: &Config,
    paths: &[PathBuf],
    replayers: &mut Replayers<'_>,
) -> Result<(), String> {
    let failure = |path: &Path, cause| format!("Could not load {}{cause}", path.display());
    let size =
        |path: &PathBuf| path.metadata().map_err(|error| failure(path, format!(": {error}")));
    let sizes = paths.iter().map(|path| size(path).map(|about| about.len()));
    let sizes = sizes.collect::<Result<Vec<_>, _>>()?;
    host.server_state().persistence.state().load_size = sizes.iter().sum();
    let naming = &mut Naming::Own;
    for (index, path) in paths.iter().enumerate() {
        let ending = load_file(host, config, path, replayers, sizes[..index].iter().sum(), naming);
        let Ending::CutOff(whole) = ending.map_err(|cause| failure(path, cause))? else { continue };
        let cut_off =
            |why| failure(path, format!(", at offset {whole}: unexpected end of file, {why}"));
        if sizes[index + 1..].iter().any(|&size| size > 0) {
            return Err(cut_off("and later files go on from there"));
        } else if !config.aof_load_truncated {
            return Err(cut_off("and aof-load-truncated is no"));
        }
        let file = File::options().write(true).open(path);
        let outcome = file.and_then(|file| file.set_len(whole).and_then(|()| file.sync_all()));
        outcome.map_err(|error| failure(path, format!(": {error}")))?;
        let (path, lost) = (path.display(), sizes[index].saturating_sub(whole));
        log::warning(format_args!(
            "Removed {lost} bytes of an unfinished write from the end of {path}"
        ));
    }
    Ok(())
}

/// An error follows the file's name. `done` is the size of the files before it.
fn load_file(
    host: &dyn BackgroundHost,
    config: &Config,
    path: &Path,
    replayers: &mut Replayers<'_>,
    done: u64,
    naming: &mut Naming,
) -> Result<Ending, String> {
    let unreadable = |error: std::io::Error| format!(": {error}");
    let mut file = BufReader::new(File::open(path).map_err(unreadable)?);
    let mut start = 0;
    // A snapshot's name starts with REDIS or VALKEY, and a command with an asterisk.
    if matches!(file.fill_buf().map_err(unreadable)?, [b'R' | b'V', ..]) {
        let loaded = host.server_state().persistence.load_base(
            &mut file,
            replayers.shards(),
            config,
            host.now(),
        )?;
        saving::install_libraries(host.server_state(), &loaded.libraries, false)?;
        *naming = if loaded.is_miniums { Naming::Own } else { Naming::New };
        start = file.seek(SeekFrom::Start(loaded.len)).map_err(unreadable)?;
    } else if path.extension().is_some_and(|extension| extension == "rdb") {
        return Err(", at offset 0: it is not an RDB file".into());
    }

    let mut planner = Planner::for_file(config, *naming);
    let outcome = aof::read_in_chunks(file, start, |buffer, offset| {
        host.server_state().persistence.loaded_bytes.store(done + offset, Relaxed);
        let (plan, damage) = planner.take(buffer);
        plan.map_or(Ok(()), |plan| replayers.run(plan, offset))?;
        damage.map_or(Ok(()), |(at, cause)| Err((offset + at, cause)))
    });
    // What was still running comes earlier in the file.
    replayers.finish().and(outcome).map_err(|(at, cause)| format!(", at offset {at}: {cause}"))
}
