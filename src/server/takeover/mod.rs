//! A new process replaces the running one, and keeps its data, its sockets and its replication history.
//!
//! ```text
//! old                                   new
//!      <-- Hello --                     the version of this protocol
//!      -- Offer -->                     the role, unsaved settings, and the listening sockets
//!      <-- Ready --                     its workers have started
//!      -- Snapshot..., Start -->        while the old one serves
//!      -- Script... -->                 here, and again before the end
//!      -- Past..., Stream... -->        the backlog, and then the writes since the snapshot
//!      -- Replicas -->                  before each stretch: how far back they may resume
//!      -- Mark -->  <-- Mark --         again and again, until little is left
//! pauses
//!      -- Stream..., End -->            the history, the cluster's state, the append-only file's lock
//!      <-- Taken --                     the hand-over
//! exits                                 accepts
//! ```
//!
//! Exactly one of them goes on, and the kernel decides which. The new one serves only if its write of
//! `Taken` succeeds. The old one resumes only after it has shut its end for reading, which makes any later
//! write fail, and has found no `Taken` among what came before.

mod giver;
mod room;
mod scripts;
mod settings;
mod taker;
mod terms;
mod wire;

pub use giver::Giver;
pub use taker::Predecessor;

use minium_base::config::Config;
use minium_base::process::Starting;
use minium_net::listener::Inherited;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};

/// What a starting process has of the one before it, and for the one after.
#[derive(Default)]
pub struct Arrival {
    pub predecessor: Option<Predecessor>,
    /// At `takeover-socket`.
    pub listener: Option<UnixListener>,
    pub inherited: Inherited,
    pub daemon: Option<Starting>,
}

impl Arrival {
    /// Call it before any thread starts.
    pub fn prepare(config: &mut Config) -> Result<Self, String> {
        if !config.source.takes_over {
            return Ok(Self { listener: listen(config)?, ..Self::default() });
        } else if config.is_sentinel() {
            return Err("--take-over is not for a sentinel".into());
        } else if config.takeover_socket.is_empty() {
            return Err("--take-over needs the running server's takeover-socket".into());
        }
        // The old process must see the id that stays.
        let daemon = config.daemonize.then(Starting::detach).transpose();
        let daemon = daemon.map_err(|error| format!("Could not detach: {error}"))?;
        // To systemd it is the service still, with no pid file, and CONFIG REWRITE must not say otherwise.
        config.daemonize &= std::env::var_os("NOTIFY_SOCKET").is_none();
        let (predecessor, listener, inherited) = Predecessor::connect(config)?;
        Ok(Self { predecessor: Some(predecessor), listener: Some(listener), inherited, daemon })
    }
}

/// Where a successor is to call, if the settings name a place.
fn listen(config: &Config) -> Result<Option<UnixListener>, String> {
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
