//! Makes this server a cluster node at start-up.

use super::{decisions, succession};
use crate::acl::random_hex;
use crate::engine::membership::{Membership, NodesFile};
use minium_base::config::Config;
use minium_base::{UnixMs, file, log};
use minium_cluster::wire::SECRET_LEN;
use std::fs::File;
use std::io::ErrorKind;
use std::sync::Arc;

/// Call it before either of the two below.
pub fn fit_settings(config: &mut Config) -> Result<(), String> {
    check_settings(config)?;
    config.overrule(|config| config.databases = config.cluster_databases);
    Ok(())
}

/// From the process that this one is to replace, which until then is the one to write `nodes.conf`.
pub fn inherit(
    config: &Config,
    now: UnixMs,
    (state, lock): (String, File),
) -> Result<Membership, String> {
    let nodes_file = NodesFile::inherit(config, lock)?;
    let cluster = succession::read(Arc::new(config.clone()), now, &state)?;
    log::notice(format_args!("This is to be the cluster node {}", cluster.myself().id));
    Ok(Membership::new(cluster, nodes_file))
}

/// Reads `nodes.conf`, and puts the node's role into `config`.
pub fn prepare(config: &mut Config, now: UnixMs) -> Result<Membership, String> {
    let nodes_file = NodesFile::lock(config)?;
    let path = nodes_file.path.clone();
    let failure =
        |cause: &dyn ToString| format!("Could not use {}: {}", path.display(), cause.to_string());
    let text = match file::read_text(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        read => read.map_err(|error| failure(&error))?,
    };
    let mut cluster = succession::blank(Arc::new(config.clone()), now);
    cluster.read_file(&String::from_utf8_lossy(&text)).map_err(|cause| failure(&cause))?;
    let secret = random_hex(SECRET_LEN).and_then(|digits| digits.as_bytes().try_into().ok());
    cluster.offer_secret(secret.ok_or("Could not draw the cluster's secret")?);
    log::notice(format_args!("This is the cluster node {}", cluster.myself().id));
    config.replicaof = decisions::primary_address(&cluster)
        .map_or(Vec::new(), |(host, port)| vec![host, port.to_string()]);
    let membership = Membership::new(cluster, nodes_file);
    membership.save().map_err(|error| failure(&error))?;
    Ok(membership)
}

pub fn check_settings(config: &Config) -> Result<(), String> {
    if config.is_replica() {
        return Err("replicaof is not allowed with cluster-enabled: use CLUSTER REPLICATE".into());
    }
    Ok(())
}
