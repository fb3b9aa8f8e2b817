//! The configuration file, which is also where a sentinel keeps what it has learned.

use crate::engine::Host;
use crate::engine::sentinel::now;
use minium_base::config::{Config, rewrite_sentinel_lines};
use minium_sentinel::Sentinel;
use rustix::fs::{Access, access};
use std::path::Path;

pub fn is_executable(path: &str) -> bool {
    Path::new(path).is_file() && access(path, Access::EXEC_OK).is_ok()
}

/// Makes the state machine from the file's lines. It writes nothing.
pub fn prepare(config: &mut Config) -> Result<Sentinel, String> {
    let path = config.file.as_deref().ok_or(
        "A sentinel needs a configuration file, in which it also saves its state: \
         minium --sentinel sentinel.conf",
    )?;
    let port = match config.tls_port {
        tls_port @ 1.. if config.tls_replication || config.port == 0 => tls_port,
        _ => config.port,
    };
    let mut sentinel =
        Sentinel::new(&minium_base::random_id(), port, &config.requirepass, fastrand::u64(..));
    sentinel.load(config.source.sentinel.as_deref().unwrap_or_default(), &is_executable)?;
    // Each save makes a new file beside the old one.
    let real = path.canonicalize().map_err(|error| format!("{}: {error}", path.display()))?;
    for path in real.ancestors().take(2) {
        access(path, Access::WRITE_OK).map_err(|error| {
            format!(
                "A sentinel saves its state in its file, but cannot write {}: {error}",
                path.display()
            )
        })?;
    }
    // A file that began as a server's may still have these. A sentinel has no data.
    config.overrule(|config| {
        (config.appendonly, config.cluster_enabled) = (false, false);
        config.replicaof.clear();
    });
    Ok(sentinel)
}

fn path_of(config: &Config) -> &Path {
    config.file.as_deref().expect("a sentinel starts only with a file")
}

/// Writes the `sentinel` lines, and syncs them.
pub fn save(host: &dyn Host, sentinel: &mut Sentinel) -> Result<(), String> {
    let (config, started_at) = (host.config(), now());
    let path = path_of(&config);
    if !path.exists() {
        save_directives(host)?;
    }
    rewrite_sentinel_lines(path, sentinel.to_lines())
        .map_err(|error| format!("Could not save {}: {error}", path.display()))?;
    sentinel.saved(now() - started_at);
    Ok(())
}

/// Writes the other directives and the users, as CONFIG REWRITE does for a server. Call it with the
/// state machine locked.
pub fn save_directives(host: &dyn Host) -> Result<(), String> {
    let config = host.config();
    let path = path_of(&config);
    let rewritten = config.rewrite(path, |saved| host.users().lines_for(saved));
    rewritten.map_err(|cause| format!("Could not save {}: {cause}", path.display()))
}
