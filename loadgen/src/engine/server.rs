//! A server under test: how to reach it, and how much CPU it has used.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::ToSocketAddrs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use socket2::{SockAddr, Socket, Type};

use super::cpu;
use crate::reply::{Expect, Replies, Scanner};
use crate::workload::plain_request;

#[derive(Clone, Debug, PartialEq)]
pub enum Address {
    Tcp { host: String, port: u16 },
    Unix(PathBuf),
}

impl std::fmt::Display for Address {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(out, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(out, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(out),
        }
    }
}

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
}

#[derive(Clone)]
pub struct Server {
    pub name: String,
    pub address: Address,
    pub session: Session,
    /// How long it may stay silent before a connection is given up.
    pub timeout: Duration,
    /// Its process, if it runs on this machine.
    pub pid: Option<i32>,
}

impl Server {
    /// Opens connections that the server has accepted and is ready to serve.
    pub fn connect(&self, count: usize) -> Result<Vec<Socket>> {
        let unreachable = || format!("cannot connect to {}", self.address);
        let candidates = match &self.address {
            Address::Tcp { host, port } => (host.as_str(), *port)
                .to_socket_addrs()
                .map(|all| all.map(SockAddr::from).collect()),
            Address::Unix(path) => SockAddr::unix(path).map(|address| vec![address]),
        };
        let candidates: Vec<_> = candidates.with_context(unreachable)?;
        let connect = |_| {
            let nowhere = Err(io::ErrorKind::AddrNotAvailable.into());
            let socket =
                candidates.iter().fold(nowhere, |so_far, next| so_far.or_else(|_| self.open(next)));
            let socket = socket.with_context(unreachable)?;
            self.greet(&socket)
                .with_context(|| format!("cannot start a session with {}", self.address))?;
            Ok(socket)
        };
        (0..count).map(connect).collect()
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

    fn greet(&self, socket: &Socket) -> Result<()> {
        let Session { password, user, dbnum, resp3 } = &self.session;
        let insist = |words: &[&str]| match self.ask(socket, words)? {
            Some(error) => bail!("{} was refused: {error}", words[0]),
            None => Ok(()),
        };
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
        // Any other error, such as an ACL that forbids PING, still shows that it is listening.
        const REFUSALS: [&str; 4] = ["NOAUTH", "DENIED", "LOADING", "ERR max number of clients"];
        match self.ask(socket, &["PING"])? {
            Some(error) if REFUSALS.iter().any(|start| error.starts_with(start)) => bail!(error),
            _ => Ok(()),
        }
    }

    /// Runs one command, and returns its error, if that is its reply.
    fn ask(&self, mut socket: &Socket, words: &[&str]) -> Result<Option<String>> {
        match socket.write_all(&plain_request(words)) {
            // A server that has turned us away may have left its reason to be read.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
            sent => sent?,
        }
        let (mut scanner, mut replies, mut buffer) =
            (Scanner::default(), Replies::default(), [0; 1024]);
        scanner.expected.push(Expect::Any);
        while scanner.outstanding() > 0 {
            let length = socket.read(&mut buffer).map_err(|error| match error.kind() {
                io::ErrorKind::WouldBlock => anyhow!(super::silence(self.timeout)),
                _ => error.into(),
            })?;
            if length == 0 {
                bail!(super::HUNG_UP);
            }
            scanner.feed(&buffer[..length], &mut replies)?;
        }
        Ok(replies.first_error)
    }

    /// A meter of the server's CPU time, from now. Its process is asked if known, and else INFO.
    pub fn cpu_meter(&self) -> Result<CpuMeter> {
        let source = match self.pid {
            Some(pid) => {
                cpu::of_process(pid)
                    .with_context(|| format!("cannot read the CPU time of process {pid}"))?;
                Some(CpuSource::Process(pid))
            }
            None => self.connect(1).ok().and_then(|mut sockets| sockets.pop()).map(CpuSource::Info),
        };
        Ok(CpuMeter(source.and_then(|source| Some((source.read()?, source)))))
    }
}

/// Reads nothing from a server that does not tell its CPU time.
pub struct CpuMeter(Option<(Duration, CpuSource)>);

impl CpuMeter {
    pub fn used(&self) -> Option<Duration> {
        let (start, source) = self.0.as_ref()?;
        source.read()?.checked_sub(*start)
    }
}

enum CpuSource {
    Process(i32),
    Info(Socket),
}

impl CpuSource {
    fn read(&self) -> Option<Duration> {
        match self {
            Self::Process(pid) => cpu::of_process(*pid).ok(),
            Self::Info(socket) => cpu_from_info(socket),
        }
    }
}

fn cpu_from_info(mut socket: &Socket) -> Option<Duration> {
    socket.write_all(&plain_request(&["INFO", "cpu"])).ok()?;
    let (mut reader, mut header, mut text) =
        (BufReader::new(socket.take(1 << 20)), String::new(), String::new());
    reader.read_line(&mut header).ok()?;
    let length: u32 = header.strip_prefix(['$', '='])?.trim_end().parse().ok()?;
    reader.take(u64::from(length) + 2).read_to_string(&mut text).ok()?;
    let seconds =
        |field| text.lines().find_map(|line| line.strip_prefix(field)?.parse::<f64>().ok());
    Duration::try_from_secs_f64(seconds("used_cpu_sys:")? + seconds("used_cpu_user:")?).ok()
}
