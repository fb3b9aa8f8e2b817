//! `--check-config`: what start-up would refuse, found without writing a file or taking a port.

use super::{enter_dir, install_commands};
use crate::cluster::setup;
use crate::sentinel;
use crate::worker::front_end;
use minium_base::config::Config;
use minium_base::file;
use minium_cluster::Cluster;
use minium_net::listener;
use rustix::fs::{Access, access};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

/// Returns warnings, or else the cause for which a server would not start.
pub fn check(config: &Config) -> Result<Vec<String>, String> {
    install_commands(config);
    enter_dir(config)?;
    front_end::load_access_control(config)?;
    crate::engine::modules::check(config)?;
    listener::check(config)?;
    if config.is_sentinel() {
        sentinel::prepare(&mut config.clone())?;
    } else if config.cluster_enabled {
        setup::check_settings(config)?;
        check_nodes_file(config)?;
    }
    let writable = |directive: &str, path: &str, is_used: bool| match may_write(Path::new(path)) {
        Err(error) if is_used && !path.is_empty() => {
            Err(format!("{directive}: cannot write {path}: {error}"))
        }
        _ => Ok(()),
    };
    writable("logfile", &config.logfile, true)?;
    writable("unixsocket", &config.unixsocket, true)?;
    writable("takeover-socket", &config.takeover_socket, true)?;
    writable("cluster-config-file", &config.cluster_config_file, config.cluster_enabled)?;
    writable("appenddirname", &config.appenddirname, config.appendonly)?;
    if Path::new(&config.logfile).is_dir() {
        return Err(format!("logfile: {} is a directory", config.logfile));
    }
    let mut warnings = config.warnings();
    warnings.extend(
        writable("dir", &config.dir, !config.save.is_empty() && !config.is_sentinel()).err(),
    );
    warnings.extend(writable("pidfile", &config.pidfile, true).err());
    Ok(warnings)
}

/// Whether this user may write to `path`, or else create it.
fn may_write(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    Ok(match (access(&path, Access::WRITE_OK), path.parent()) {
        (Err(rustix::io::Errno::NOENT), Some(parent)) => access(parent, Access::WRITE_OK),
        (outcome, _) => outcome,
    }?)
}

fn check_nodes_file(config: &Config) -> Result<(), String> {
    let read = match file::read_text(&config.cluster_config_file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error.to_string()),
        Ok(text) => Cluster::new(Arc::new(config.clone()), 0, 0)
            .read_file(&String::from_utf8_lossy(&text))
            .map_err(|cause| cause.to_string()),
    };
    read.map_err(|cause| format!("Could not use {}: {cause}", config.cluster_config_file))
}
