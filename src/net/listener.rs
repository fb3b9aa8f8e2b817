//! Listening sockets, for TCP over IPv4 and IPv6 and for Unix sockets.

use crate::base::log;
use crate::config::Config;
use socket2::{Domain, SockAddr, Socket, TcpKeepalive, Type};
use std::fs::{self, Permissions};
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::time::Duration;

/// Opens every socket that `config` asks for.
pub fn open_all(config: &Config) -> Result<Vec<Socket>, String> {
    let backlog = i32::try_from(config.tcp_backlog).unwrap_or(i32::MAX);
    let mut listeners = Vec::new();
    for written in config.bind.iter().filter(|_| config.port != 0) {
        let host = written.strip_prefix('-').unwrap_or(written);
        match open_tcp(host, config.port, backlog) {
            Ok(listener) => listeners.push(listener),
            Err(error) => {
                let failure = format!("Could not listen on {host}:{}: {error}", config.port);
                let is_optional =
                    host != written && error.raw_os_error() == Some(libc::EADDRNOTAVAIL);
                if !is_optional && error.raw_os_error() != Some(libc::EAFNOSUPPORT) {
                    return Err(failure);
                }
                log::warning(format_args!("{failure}"));
            }
        }
    }
    if !config.unixsocket.is_empty() {
        let listener = open_unix(&config.unixsocket, config.unixsocketperm, backlog);
        listeners.push(
            listener
                .map_err(|error| format!("Could not listen on {}: {error}", config.unixsocket))?,
        );
    }
    if listeners.is_empty() {
        return Err("Nothing to listen on: see the port, bind and unixsocket directives".into());
    }
    Ok(listeners)
}

fn open_tcp(host: &str, port: u16, backlog: i32) -> io::Result<Socket> {
    let host = match host {
        "*" => "0.0.0.0",
        "::*" => "::",
        host => host,
    };
    let mut addresses = (host, port).to_socket_addrs()?;
    let address = addresses
        .find(|address| address.is_ipv6() == host.contains(':'))
        .ok_or(io::ErrorKind::AddrNotAvailable)?;
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.bind(&address.into())?;
    socket.listen(backlog)?;
    Ok(socket)
}

fn open_unix(path: &str, mode: u32, backlog: i32) -> io::Result<Socket> {
    if fs::symlink_metadata(path).is_ok_and(|stale| stale.file_type().is_socket()) {
        fs::remove_file(path)?;
    }
    let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    socket.bind(&SockAddr::unix(path)?)?;
    if mode != 0 {
        fs::set_permissions(path, Permissions::from_mode(mode))?;
    }
    socket.listen(backlog)?;
    Ok(socket)
}

/// A new connection. The addresses are `None` for a Unix socket.
pub struct Accepted {
    pub socket: Socket,
    pub peer: Option<SocketAddr>,
    pub local: Option<SocketAddr>,
}

pub fn accept(listener: &Socket) -> io::Result<Accepted> {
    let (socket, peer) = listener.accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC)?;
    let (peer, local) = (peer.as_socket(), socket.local_addr()?.as_socket());
    Ok(Accepted { socket, peer, local })
}

pub fn tune_tcp(socket: &Socket, keepalive_seconds: u64) -> io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    if keepalive_seconds == 0 {
        return Ok(());
    }
    // The kernel takes no longer time than this.
    let idle = Duration::from_secs(keepalive_seconds.min(32_767));
    let interval = (idle / 3).max(Duration::from_secs(1));
    socket.set_tcp_keepalive(
        &TcpKeepalive::new().with_time(idle).with_interval(interval).with_retries(3),
    )
}
