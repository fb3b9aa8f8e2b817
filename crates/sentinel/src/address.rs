//! Where a server or another sentinel is.

use minium_base::words::is_plain_name;
use std::net::IpAddr;

#[derive(Clone, Debug)]
pub struct Address {
    /// As it was given: a name, or the text of `ip`.
    pub host: String,
    /// `None` for a name that has not been resolved.
    pub ip: Option<IpAddr>,
    pub port: u16,
}

impl Address {
    /// `None` unless the host can stand as it is in a hello, in INFO and in the file.
    pub fn new(host: &str, port: u16) -> Option<Self> {
        let is_valid = port != 0 && is_host(host);
        is_valid.then(|| Self { host: host.into(), ip: host.parse().ok(), port })
    }

    pub fn has_name(&self) -> bool {
        self.host.parse::<IpAddr>().is_err()
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.port == other.port
            && (self.ip.is_some() && self.ip == other.ip
                || self.host.eq_ignore_ascii_case(&other.host))
    }
}

pub fn is_host(text: &str) -> bool {
    !text.is_empty() && is_plain_name(text.as_bytes())
}

/// `host:port`, with brackets round an IPv6 address.
pub fn join(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}
