//! A new process replaces the running one, and keeps its data, its sockets and its replication history.
//!
//! ```text
//! old                                   new
//!      <-- Hello --                     the version of this protocol
//!      -- Offer -->                     the role, and the listening sockets
//!      <-- Ready --                     its workers have started
//!      -- Snapshot..., Start -->        while the old one serves
//!      -- Past..., Stream... -->        the backlog, and then the writes since the snapshot
//!      -- Mark -->  <-- Mark --         again and again, until little is left
//! pauses
//!      -- Stream..., End -->            the history, and the append-only file's lock
//!      <-- Taken --                     the hand-over
//! exits                                 accepts
//! ```
//!
//! Exactly one of them goes on, and the kernel decides which. The new one serves only if its write of
//! `Taken` succeeds. The old one resumes only after it has shut its end for reading, which makes any later
//! write fail, and has found no `Taken` among what came before.

mod giver;
mod taker;
mod terms;
mod wire;

pub use giver::Giver;
pub use taker::Predecessor;

use minium_base::config::Config;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};

pub fn check(config: &Config) -> Result<(), String> {
    let cause = match (config.source.takes_over, config.takeover_socket.is_empty()) {
        (false, _) => return Ok(()),
        _ if config.cluster_enabled => "is not for a cluster's node: use CLUSTER FAILOVER",
        _ if config.is_sentinel() => "is not for a sentinel",
        (_, true) => "needs the running server's takeover-socket",
        _ => return Ok(()),
    };
    Err(format!("--take-over {cause}"))
}

/// Where a successor is to call, if the settings name a place.
pub fn listen(config: &Config) -> Result<Option<UnixListener>, String> {
    let path = &config.takeover_socket;
    let open = || {
        if UnixStream::connect(path).is_ok() {
            return Err(io::Error::other("another server has it; see --take-over"));
        }
        if fs::symlink_metadata(path).is_ok_and(|stale| stale.file_type().is_socket()) {
            fs::remove_file(path)?;
        }
        let listener = UnixListener::bind(path)?;
        fs::set_permissions(path, Permissions::from_mode(0o600)).map(|()| listener)
    };
    let opened = (!path.is_empty()).then(open).transpose();
    opened.map_err(|error| format!("Could not listen on takeover-socket {path}: {error}"))
}
