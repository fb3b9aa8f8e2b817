//! Looks host names up, each on a thread of its own, since the system's resolver blocks.

use crate::engine::BackgroundHost;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::Arc;

/// Takes an IPv4 address if there is one, so that every sentinel is likely to take the same.
pub fn resolve(name: &str) -> Option<IpAddr> {
    (name, 0).to_socket_addrs().ok()?.map(|address| address.ip()).min_by_key(IpAddr::is_ipv6)
}

/// Tells the state machine the answer when it has come.
pub fn resolve_in_background(host: &Arc<dyn BackgroundHost>, name: &str) {
    let answer = |host: &dyn BackgroundHost, name: &str, ip| {
        host.server_state().sentinel.get().inspect(|state| state.lock().resolved(name, ip));
    };
    let (own_host, own_name) = (Arc::clone(host), name.to_owned());
    let look_up = move || answer(&*own_host, &own_name, resolve(&own_name));
    if std::thread::Builder::new().name("resolver".into()).spawn(look_up).is_err() {
        answer(&**host, name, None);
    }
}
