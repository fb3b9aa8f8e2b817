//! Connections that this server opens. A `Channel` is for a thread that may block on it.

use super::{Stream, tls};
use minium_base::config::Config;
use socket2::{Domain, Socket, Type};
use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

pub struct Channel {
    pub socket: TcpStream,
    tls: Option<rustls::ClientConnection>,
}

/// An unconnected socket for `address`, on `bind-source-addr` if that is set.
pub fn socket_for(address: SocketAddr, config: &Config) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if !config.bind_source_addr.is_empty() {
        let source: IpAddr = config.bind_source_addr.parse().map_err(io::Error::other)?;
        socket.bind(&SocketAddr::new(source, 0).into())?;
    }
    super::listener::tune_tcp(&socket, config.tcp_keepalive as u64)?;
    Ok(socket)
}

/// Begins to connect, without blocking. The socket is writable once that has succeeded or failed.
pub fn begin(address: SocketAddr, config: &Config) -> io::Result<Socket> {
    let socket = socket_for(address, config)?;
    socket.set_nonblocking(true)?;
    match socket.connect(&address.into()) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        _ => Ok(socket),
    }
}

impl Channel {
    /// `timeout` is for connecting, and then for each read and each write.
    pub fn open(
        (host, port): (&str, u16),
        uses_tls: bool,
        config: &Config,
        timeout: Duration,
    ) -> io::Result<Self> {
        let mut outcome = Err(io::ErrorKind::AddrNotAvailable.into());
        for address in (host, port).to_socket_addrs()? {
            outcome = socket_for(address, config).and_then(|socket| {
                socket.connect_timeout(&address.into(), timeout).map(|()| socket)
            });
            if outcome.is_ok() {
                break;
            }
        }
        let mut socket = TcpStream::from(outcome?);
        socket.set_read_timeout(Some(timeout))?;
        socket.set_write_timeout(Some(timeout))?;
        let mut tls = None;
        if uses_tls {
            let settings =
                tls::client_settings(config).map_err(|it| io::Error::other(it.to_string()))?;
            tls.insert(tls::connect(settings, host)?).complete_io(&mut socket)?;
        }
        Ok(Self { socket, tls })
    }

    /// For a thread that will poll it instead.
    pub fn into_stream(self) -> io::Result<Stream> {
        self.socket.set_nonblocking(true)?;
        Ok(Stream { socket: self.socket.into(), tls: self.tls.map(|it| Box::new(it.into())) })
    }
}

impl Read for Channel {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(session) => rustls::Stream::new(session, &mut self.socket).read(buffer),
            None => self.socket.read(buffer),
        }
    }
}

impl Write for Channel {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(session) => rustls::Stream::new(session, &mut self.socket).write(bytes),
            None => self.socket.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match &mut self.tls {
            Some(session) => rustls::Stream::new(session, &mut self.socket).flush(),
            None => Ok(()),
        }
    }
}
