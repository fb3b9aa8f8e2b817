//! TLS 1.2 and 1.3, by rustls.
//!
//! A connection's handshake runs on a thread of [`Handshakes`], and its core gets it only when that
//! is over. From then on the core's driver passes its bytes through [`Links`]. Neither cares which
//! end of the connection this server is.

mod credentials;
mod handshakes;
mod links;
mod names;
mod peers;
mod policy;
mod resumption;
mod settings;
mod suites;
mod trust;

pub use handshakes::Handshakes;
pub(super) use links::{Link, Links};
pub use names::client_names;
pub use rustls::{ClientConfig as ClientSettings, Connection as Session, ServerConfig as Settings};
pub use settings::{Fault, client_settings, server_settings};

/// The session of a connection that this server has accepted.
pub fn accept(settings: std::sync::Arc<Settings>) -> std::io::Result<Session> {
    rustls::ServerConnection::new(settings).map(Session::Server).map_err(std::io::Error::other)
}

/// The session of a connection that this server opens to `host`.
pub fn connect(
    settings: std::sync::Arc<rustls::ClientConfig>,
    host: &str,
) -> std::io::Result<rustls::ClientConnection> {
    let name = host.to_owned().try_into().map_err(std::io::Error::other)?;
    rustls::ClientConnection::new(settings, name).map_err(std::io::Error::other)
}
