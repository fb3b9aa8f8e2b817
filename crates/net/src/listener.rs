//! Listening sockets, for TCP over IPv4 and IPv6 and for Unix sockets.

use minium_base::config::Config;
use minium_base::{log, process};
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use slab::Slab;
use socket2::{Domain, SockAddr, Socket, TcpKeepalive, Type};
use std::fs::{self, Permissions};
use std::io;
use std::mem::MaybeUninit;
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::sync::Mutex;
use std::time::Duration;

const NOWHERE: &str =
    "Nothing to listen on: see the port, tls-port, bind and unixsocket directives";
const NO_BUS_PORT: &str = "The port is over 55535, so cluster-port must be set";

/// Where the server listens.
#[derive(Clone, PartialEq)]
enum Place {
    /// `host` is as `bind` has it: after a hyphen, it need not be an address of this machine.
    Tcp {
        host: String,
        port: u16,
        is_tls: bool,
    },
    Unix,
}

fn places(config: &Config) -> Vec<Place> {
    let ports = [(config.port, false), (config.tls_port, true)];
    let on_each_host = |(port, is_tls)| {
        config.bind.iter().map(move |host| Place::Tcp { host: host.clone(), port, is_tls })
    };
    let tcp = ports.into_iter().filter(|&(port, _)| port != 0).flat_map(on_each_host);
    tcp.chain((!config.unixsocket.is_empty()).then_some(Place::Unix)).collect()
}

/// Listening sockets from the process that this one replaces, to be used in place of new ones.
#[derive(Default)]
pub struct Inherited(pub Vec<Socket>);

impl Inherited {
    fn take(&mut self, place: &Place, config: &Config) -> Option<Socket> {
        let is_there = |address: SockAddr| match place {
            Place::Tcp { host, port, .. } => {
                let host = host.strip_prefix('-').unwrap_or(host);
                resolve(host, *port).is_ok_and(|wanted| address.as_socket() == Some(wanted))
            }
            Place::Unix => address.as_pathname().is_some_and(|path| {
                matches!((fs::canonicalize(path), fs::canonicalize(&config.unixsocket)),
                    (Ok(old), Ok(new)) if old == new)
            }),
        };
        let position = self.0.iter().position(|socket| socket.local_addr().is_ok_and(is_there))?;
        Some(self.0.swap_remove(position))
    }
}

/// The listening sockets. As a descriptor, it is readable while a connection waits.
pub struct Listeners {
    epoll: OwnedFd,
    open: Mutex<Slab<(Place, Socket)>>,
}

impl AsFd for Listeners {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

impl Listeners {
    pub fn open(config: &Config, inherited: &mut Inherited) -> Result<Self, String> {
        let epoll = epoll::create(CreateFlags::CLOEXEC);
        let epoll = epoll.map_err(|error| format!("Could not watch for connections: {error}"))?;
        let listeners = Self { epoll, open: Mutex::default() };
        listeners.follow_with(config, inherited)?;
        if listeners.open.lock().unwrap().is_empty() {
            return Err(NOWHERE.into());
        }
        Ok(listeners)
    }

    /// Listens where `config` says, and nowhere else. Sockets that it still names stay open.
    pub fn follow(&self, config: &Config) -> Result<(), String> {
        self.follow_with(config, &mut Inherited::default())
    }

    fn follow_with(&self, config: &Config, inherited: &mut Inherited) -> Result<(), String> {
        let (wanted, open) = (places(config), &mut *self.open.lock().unwrap());
        // Closing a socket would leave it watched for as long as another process has it too.
        open.retain(|_, (place, socket)| {
            wanted.contains(place) || {
                _ = epoll::delete(&self.epoll, &*socket);
                false
            }
        });
        for place in wanted {
            if open.iter().all(|(_, (other, _))| *other != place)
                && let Some(socket) = open_at(&place, config, inherited)?
            {
                let key = EventData::new_u64(open.vacant_key() as u64);
                epoll::add(&self.epoll, &socket, key, EventFlags::IN)
                    .map_err(|error| format!("Could not watch for connections: {error}"))?;
                open.insert((place, socket));
            }
        }
        // Connections inherit these options, which saves each of them five system calls.
        let mut tcp = open.iter().filter(|(_, (place, _))| *place != Place::Unix);
        tcp.try_for_each(|(_, (_, socket))| tune_tcp(socket, config.tcp_keepalive as u64))
            .map_err(|error| format!("Could not set the options of connections: {error}"))
    }

    /// Second handles on the sockets, for another process.
    pub fn share(&self) -> io::Result<Vec<Socket>> {
        self.open.lock().unwrap().iter().map(|(_, (_, socket))| socket.try_clone()).collect()
    }

    /// While they are paused, connections wait in the kernel's queue.
    pub fn set_paused(&self, is_paused: bool) {
        let flags = if is_paused { EventFlags::empty() } else { EventFlags::IN };
        for (key, (_, socket)) in self.open.lock().unwrap().iter() {
            let changed = epoll::modify(&self.epoll, socket, EventData::new_u64(key as u64), flags);
            changed.expect("every open socket is watched");
        }
    }

    pub fn close(&self) {
        self.open.lock().unwrap().clear();
    }

    /// Takes one waiting connection. Listeners that have some take turns.
    pub fn accept(&self) -> io::Result<Accepted> {
        let (open, mut event) = (self.open.lock().unwrap(), [MaybeUninit::uninit()]);
        let (ready, _) = epoll::wait(&self.epoll, &mut event, Some(&Default::default()))?;
        let ready = ready.first().and_then(|event| open.get({ event.data }.u64() as usize));
        let (place, listener) = ready.ok_or(io::ErrorKind::WouldBlock)?;
        let (socket, peer) = listener.accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC)?;
        let (peer, local) = (peer.as_socket(), socket.local_addr()?.as_socket());
        Ok(Accepted {
            socket,
            peer,
            local,
            is_tls: matches!(place, Place::Tcp { is_tls: true, .. }),
        })
    }
}

pub fn open_for_metrics(config: &Config, inherited: &mut Inherited) -> Result<Vec<Socket>, String> {
    open_each(&config.metrics_bind, config.metrics_port, config, inherited)
}

pub fn open_for_bus(config: &Config, inherited: &mut Inherited) -> Result<Vec<Socket>, String> {
    let port = config.bus_port().ok_or(NO_BUS_PORT)?;
    open_each(&config.bind, port, config, inherited)
}

/// Whether the addresses are this machine's. Ports are left alone: a running server may have them.
pub fn check(config: &Config) -> Result<(), String> {
    if places(config).is_empty() {
        return Err(NOWHERE.into());
    }
    if config.cluster_enabled {
        config.bus_port().ok_or(NO_BUS_PORT)?;
    }
    if !config.unixsocket.is_empty() {
        socket_group(config).map_err(|error| error.to_string())?;
    }
    let lists = [
        ("bind", &config.bind, config.port != 0 || config.tls_port != 0),
        ("metrics-bind", &config.metrics_bind, config.metrics_port != 0),
    ];
    for (directive, hosts, _) in lists.into_iter().filter(|&(.., is_used)| is_used) {
        for written in hosts {
            let host = written.strip_prefix('-').unwrap_or(written);
            if let Some(error) = bind_tcp(host, 0).err().filter(|it| !may_lack(written, it)) {
                return Err(format!("{directive}: cannot listen on {host}: {error}"));
            }
        }
    }
    Ok(())
}

fn may_lack(written_host: &str, error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::EAFNOSUPPORT)
        || written_host.starts_with('-') && error.raw_os_error() == Some(libc::EADDRNOTAVAIL)
}

fn open_each(
    hosts: &[String],
    port: u16,
    config: &Config,
    inherited: &mut Inherited,
) -> Result<Vec<Socket>, String> {
    let places = hosts.iter().filter(|_| port != 0).map(|host| Place::Tcp {
        host: host.clone(),
        port,
        is_tls: false,
    });
    places.filter_map(|place| open_at(&place, config, inherited).transpose()).collect()
}

/// `None` if the place is one that this machine lacks, and may lack.
fn open_at(
    place: &Place,
    config: &Config,
    inherited: &mut Inherited,
) -> Result<Option<Socket>, String> {
    let backlog = i32::try_from(config.tcp_backlog).unwrap_or(i32::MAX);
    if let Some(socket) = inherited.take(place, config) {
        let guarded = if *place == Place::Unix { set_access(config) } else { Ok(()) };
        let adjusted = guarded.and_then(|()| socket.listen(backlog)).map(|()| Some(socket));
        return adjusted.map_err(|error| format!("Could not adjust an inherited socket: {error}"));
    }
    let Place::Tcp { host: written, port, .. } = place else {
        let path = &config.unixsocket;
        let opened = open_unix(config, backlog);
        return opened.map(Some).map_err(|error| format!("Could not listen on {path}: {error}"));
    };
    let host = written.strip_prefix('-').unwrap_or(written);
    let listen = |socket: Socket| socket.listen(backlog).map(|()| Some(socket));
    bind_tcp(host, *port).and_then(listen).or_else(|error| {
        let failure = format!("Could not listen on {host}:{port}: {error}");
        if !may_lack(written, &error) {
            return Err(failure);
        }
        log::warning(format_args!("{failure}"));
        Ok(None)
    })
}

fn resolve(host: &str, port: u16) -> io::Result<SocketAddr> {
    let host = match host {
        "*" => "0.0.0.0",
        "::*" => "::",
        host => host,
    };
    let mut addresses = (host, port).to_socket_addrs()?;
    let address = addresses.find(|address| address.is_ipv6() == host.contains(':'));
    Ok(address.ok_or(io::ErrorKind::AddrNotAvailable)?)
}

fn bind_tcp(host: &str, port: u16) -> io::Result<Socket> {
    let address = resolve(host, port)?;
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.bind(&address.into())?;
    Ok(socket)
}

fn socket_group(config: &Config) -> io::Result<Option<u32>> {
    let name = Some(&config.unixsocketgroup).filter(|name| !name.is_empty());
    let group = name.map(|name| process::group_id(name)).transpose();
    group.map_err(|error| io::Error::other(format!("unixsocketgroup: {error}")))
}

fn open_unix(config: &Config, backlog: i32) -> io::Result<Socket> {
    let path = &config.unixsocket;
    socket_group(config)?;
    if fs::symlink_metadata(path).is_ok_and(|stale| stale.file_type().is_socket()) {
        fs::remove_file(path)?;
    }
    let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    socket.bind(&SockAddr::unix(path)?)?;
    set_access(config)?;
    socket.listen(backlog)?;
    Ok(socket)
}

/// Gives the Unix socket its group and its mode.
fn set_access(config: &Config) -> io::Result<()> {
    let (path, mode, group) = (&config.unixsocket, config.unixsocketperm, socket_group(config)?);
    if group.is_some() {
        std::os::unix::fs::chown(path, None, group)?;
    }
    if mode != 0 {
        fs::set_permissions(path, Permissions::from_mode(mode))?;
    }
    Ok(())
}

/// A new connection. The addresses are `None` for a Unix socket.
pub struct Accepted {
    pub socket: Socket,
    pub peer: Option<SocketAddr>,
    pub local: Option<SocketAddr>,
    pub is_tls: bool,
}

pub fn tune_tcp(socket: &Socket, keepalive_seconds: u64) -> io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    if keepalive_seconds == 0 {
        return socket.set_keepalive(false);
    }
    // The kernel takes no longer time than this.
    let idle = Duration::from_secs(keepalive_seconds.min(32_767));
    let interval = (idle / 3).max(Duration::from_secs(1));
    socket.set_tcp_keepalive(
        &TcpKeepalive::new().with_time(idle).with_interval(interval).with_retries(3),
    )
}
