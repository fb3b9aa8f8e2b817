//! Remembers across a restart that FAILOVER made this server the primary.
//!
//! Its file or its flags still name the old primary. Following that again would leave both servers
//! replicas, or replace the data with whatever the retired one has by then.

use super::mode::Mode;
use minium_base::config::Config;
use minium_base::{file, log};
use minium_storage::aof::Manifest;
use minium_storage::snapshot_path;
use std::io::ErrorKind::NotFound;
use std::path::PathBuf;

fn path(config: &Config) -> PathBuf {
    snapshot_path(config).with_added_extension("promoted")
}

/// The ports keep it from applying to another server in the same directory.
fn text(config: &Config, retired: &str) -> String {
    format!("port {} {} took over from {retired}\n", config.port, config.tls_port)
}

/// At start-up, sets aside a `replicaof` that names the server which this one took over from,
/// and returns it.
pub fn recall(config: &mut Config) -> Result<Option<String>, String> {
    let (path, named) = (path(config), config.replicaof.join(" "));
    let noted = match file::read_text(&path) {
        Err(error) if error.kind() == NotFound => return Ok(None),
        read => read.map_err(|error| format!("Could not read {}: {error}", path.display()))?,
    };
    let noted = String::from_utf8_lossy(&noted);
    if !noted.starts_with(text(config, "").trim_end()) {
        return Ok(None);
    }
    // A primary that came back empty would have its replicas copy that.
    let has_data = snapshot_path(config).exists() || Manifest::empty(config).path().exists();
    if has_data && noted.trim_end().eq_ignore_ascii_case(text(config, &named).trim_end()) {
        log::warning(format_args!(
            "Staying a primary despite 'replicaof {named}', since FAILOVER made this server take \
             over from that one. Remove the setting; or, to follow it again, send REPLICAOF."
        ));
        config.replicaof.clear();
        Ok(Some(named))
    } else {
        forget(config);
        Ok(None)
    }
}

/// Keeps the file in step with the role, and with the settings that say where it is.
pub fn record(old: (&Config, &Mode), new: (&Config, &Mode)) {
    let note = |(config, mode): (&Config, &Mode)| {
        Some((path(config), text(config, mode.retired_primary.as_ref()?)))
    };
    let (before, after) = (note(old), note(new));
    if before == after {
        return;
    }
    if let Some((path, text)) = &after
        && let Err(error) = file::replace_after(path, path, text.as_bytes())
    {
        log::warning(format_args!(
            "Could not write {}: {error}. Remove 'replicaof' from the settings before any restart.",
            path.display()
        ));
    }
    if before.is_some_and(|(left, _)| after.is_none_or(|(path, _)| path != left)) {
        forget(old.0);
    }
}

fn forget(config: &Config) {
    let path = path(config);
    if let Some(error) = std::fs::remove_file(&path).err().filter(|it| it.kind() != NotFound) {
        log::warning(format_args!("Could not remove {}: {error}", path.display()));
    }
}
