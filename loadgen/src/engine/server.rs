//! A server under test: how to reach it, and how much CPU it has used.

use std::io;
use std::net::ToSocketAddrs;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use socket2::{SockAddr, Socket, Type};

use super::address::Address;
use super::cluster::SlotMap;
use super::connection::Connection;
use super::cpu;
use super::tls::Tls;
use crate::frame::scalars;

/// What every connection does before the load starts.
#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Connection")]
pub struct Session {
    /// Password for AUTH
    #[arg(short = 'a', long, allow_hyphen_values = true)]
    pub password: Option<String>,

    /// User for AUTH
    #[arg(long, requires = "password")]
    pub user: Option<String>,

    /// Database to SELECT
    #[arg(long, value_name = "N")]
    pub dbnum: Option<u32>,

    /// Speak RESP3
    #[arg(short = '3', long)]
    pub resp3: bool,

    /// Send each request to the node of a cluster that has its key, and follow redirections
    #[arg(long)]
    pub cluster: bool,
}

#[derive(Clone)]
pub struct Server {
    pub name: String,
    pub address: Address,
    pub session: Session,
    pub tls: Option<Tls>,
    /// How long it may stay silent before a connection is given up.
    pub timeout: Duration,
    /// Its process, if it runs on this machine.
    pub pid: Option<i32>,
}

impl Server {
    /// Opens a connection that the server has accepted and is ready to serve.
    pub fn connect_to(&self, address: &Address) -> Result<Connection> {
        let mut connection = self.reconnect_to(address)?;
        // Every round connects anew. Left in TIME-WAIT, hundreds of rounds would use up the ports.
        connection.socket.set_linger(Some(Duration::ZERO))?;
        // Any other error, such as an ACL that forbids PING, still shows that it is listening.
        const REFUSALS: [&str; 4] = ["NOAUTH", "DENIED", "LOADING", "ERR max number of clients"];
        let served = connection.ask(&["PING"]).and_then(|reply| match reply {
            Err(error) if REFUSALS.iter().any(|start| error.starts_with(start)) => bail!(error),
            _ => Ok(connection),
        });
        served.with_context(|| format!("cannot start a session with {address}"))
    }

    /// Opens a connection, and sends no more on it than the session needs.
    pub fn reconnect_to(&self, address: &Address) -> Result<Connection> {
        let unreachable = || format!("cannot connect to {address}");
        let candidates = match address {
            Address::Tcp { host, port } => (host.as_str(), *port)
                .to_socket_addrs()
                .map(|all| all.map(SockAddr::from).collect()),
            Address::Unix(path) => SockAddr::unix(path).map(|address| vec![address]),
        };
        let candidates: Vec<_> = candidates.with_context(unreachable)?;
        let nowhere = Err(io::ErrorKind::AddrNotAvailable.into());
        let socket =
            candidates.iter().fold(nowhere, |so_far, next| so_far.or_else(|_| self.open(next)));
        let mut connection = Connection {
            socket: socket.with_context(unreachable)?,
            tls: self.tls.as_ref().map(|tls| tls.session(address.host())).transpose()?,
            timeout: self.timeout,
        };
        connection
            .finish_handshake()
            .with_context(|| format!("cannot start TLS with {address}"))?;
        self.greet(&mut connection)
            .with_context(|| format!("cannot start a session with {address}"))?;
        Ok(connection)
    }

    fn open(&self, address: &SockAddr) -> io::Result<Socket> {
        let socket = Socket::new(address.domain(), Type::STREAM, None)?;
        socket.connect_timeout(address, self.timeout)?;
        socket.set_read_timeout(Some(self.timeout))?;
        socket.set_write_timeout(Some(self.timeout))?;
        if !address.is_unix() {
            socket.set_tcp_nodelay(true)?;
        }
        Ok(socket)
    }

    fn greet(&self, connection: &mut Connection) -> Result<()> {
        let Session { password, user, dbnum, resp3, .. } = &self.session;
        let mut insist = |words: &[&str]| insist(connection, words).map(drop);
        match (user, password) {
            (Some(user), Some(password)) => insist(&["AUTH", user, password])?,
            (None, Some(password)) => insist(&["AUTH", password])?,
            (_, None) => {}
        }
        if *resp3 {
            insist(&["HELLO", "3"])?;
        }
        if let Some(db) = dbnum {
            insist(&["SELECT", &db.to_string()])?;
        }
        Ok(())
    }

    /// Outside a cluster, the server has every slot.
    pub fn slot_map(&self) -> Result<SlotMap> {
        if !self.session.cluster {
            return Ok(SlotMap::of_one(self.address.clone()));
        }
        let reply = insist(&mut self.connect_to(&self.address)?, &["CLUSTER", "SLOTS"])?;
        SlotMap::from_reply(&reply, &self.address)
            .with_context(|| format!("{} names no nodes that serve slots", self.address))
    }

    /// Runs the commands on every node. Those with a key take effect only on the one that has it.
    pub fn set_up(&self, commands: &[Vec<String>]) -> Result<()> {
        for node in self.slot_map()?.nodes.iter().filter(|_| !commands.is_empty()) {
            let mut connection = self.connect_to(node)?;
            for words in commands {
                match connection.ask(words)? {
                    Err(error) if !(self.session.cluster && error.starts_with("MOVED")) => {
                        bail!("the setup's {} was refused by {node}: {error}", words[0])
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// Shows that the server can be reached, and gives the versions that it tells of.
    pub fn identify(&self) -> Result<Option<String>> {
        let info = info(&mut self.connect_to(&self.address)?, "server").unwrap_or_default();
        let fields = info.lines().filter_map(|line| line.split_once("_version:"));
        let versions = fields.filter(|(name, _)| *name != "gcc");
        let versions = Vec::from_iter(versions.map(|(name, version)| format!("{name} {version}")));
        Ok((!versions.is_empty()).then(|| super::excerpt(versions.join(", ").as_bytes())))
    }

    /// A meter of the server's CPU time, from now. Its process is asked if known, and else INFO.
    pub fn cpu_meter(&self) -> Result<CpuMeter> {
        let source = match self.pid {
            Some(pid) => {
                cpu::of_process(pid)
                    .with_context(|| format!("cannot read the CPU time of process {pid}"))?;
                Some(CpuSource::Process(pid))
            }
            None => {
                let connect =
                    |map: SlotMap| map.nodes.iter().map(|it| self.connect_to(it)).collect();
                self.slot_map().and_then(connect).ok().map(CpuSource::Info)
            }
        };
        Ok(CpuMeter(source.and_then(|mut source| Some((source.read()?, source)))))
    }
}

fn insist(connection: &mut Connection, words: &[&str]) -> Result<Vec<u8>> {
    connection.ask(words)?.map_err(|error| anyhow!("{} was refused: {error}", words[0]))
}

fn info(connection: &mut Connection, section: &str) -> Option<String> {
    let reply = insist(connection, &["INFO", section]).ok()?;
    Some(String::from_utf8_lossy(scalars(&reply).next()?).into_owned())
}

/// Reads nothing from a server that does not tell its CPU time.
pub struct CpuMeter(Option<(Duration, CpuSource)>);

impl CpuMeter {
    pub fn used(self) -> Option<Duration> {
        let (start, mut source) = self.0?;
        source.read()?.checked_sub(start)
    }
}

enum CpuSource {
    Process(i32),
    /// A connection to each node.
    Info(Vec<Connection>),
}

impl CpuSource {
    fn read(&mut self) -> Option<Duration> {
        match self {
            Self::Process(pid) => cpu::of_process(*pid).ok(),
            Self::Info(nodes) => {
                let seconds: Option<f64> = nodes.iter_mut().map(cpu_seconds).sum();
                Duration::try_from_secs_f64(seconds?).ok()
            }
        }
    }
}

fn cpu_seconds(connection: &mut Connection) -> Option<f64> {
    let text = info(connection, "cpu")?;
    let seconds =
        |field| text.lines().find_map(|line| line.strip_prefix(field)?.parse::<f64>().ok());
    Some(seconds("used_cpu_sys:")? + seconds("used_cpu_user:")?)
}
