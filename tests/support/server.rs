//! A server process with a loopback port and a directory of its own.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
use socket2::{Domain, Socket, Type};
use tempfile::TempDir;

use super::{Client, Peer, eventually};

const LOG: &str = "output.log";
const CONFIG: &str = "test.conf";

/// How to start a server. It runs in its own directory, where relative paths lead.
pub struct Launch {
    program: String,
    wrapper: Vec<String>,
    config: Option<Vec<u8>>,
    bind: &'static [&'static str],
    flags: Vec<String>,
    files: Vec<(PathBuf, Vec<u8>)>,
}

impl Launch {
    pub fn minium(shards: usize) -> Self {
        let launch = Self::of(env!("CARGO_BIN_EXE_minium"));
        launch.flags(&["--shards", &shards.to_string(), "--core-packing", "shuffle"])
    }

    /// Redis 7.4. [`Peer`] has the others.
    pub fn redis() -> Self {
        Peer::Redis7.launch()
    }

    pub fn of(program: impl Into<String>) -> Self {
        Self {
            program: program.into(),
            wrapper: Vec::new(),
            config: None,
            bind: &["127.0.0.1"],
            flags: Vec::new(),
            files: Vec::new(),
        }
    }

    pub fn flags(mut self, flags: &[&str]) -> Self {
        self.flags.extend(flags.iter().map(|flag| flag.to_string()));
        self
    }

    /// Gives the server a configuration file with this content.
    pub fn config(mut self, content: impl AsRef<[u8]>) -> Self {
        self.config = Some(content.as_ref().to_vec());
        self
    }

    /// Puts a file in the server's directory before it starts.
    pub fn file(mut self, path: impl Into<PathBuf>, content: impl AsRef<[u8]>) -> Self {
        self.files.push((path.into(), content.as_ref().to_vec()));
        self
    }

    /// Puts a copy of each file in `source` in a directory of the same name.
    pub fn directory(self, source: &Path) -> Self {
        let name = Path::new(source.file_name().expect("a name"));
        fs::read_dir(source).expect("a directory").flatten().fold(self, |launch, entry| {
            launch.file(name.join(entry.file_name()), fs::read(entry.path()).expect("a file"))
        })
    }

    pub fn also_on_ipv6(mut self) -> Self {
        self.bind = &["127.0.0.1", "::1"];
        self
    }

    /// Runs the server under a soft and hard limit, given as the shell's `ulimit` takes it.
    pub fn ulimit(self, limit: &str) -> Self {
        self.under(&["sh", "-c", &format!("ulimit {limit} && exec \"$0\" \"$@\"")])
    }

    /// Runs the server as the last arguments of another command.
    pub fn under(mut self, command: &[&str]) -> Self {
        self.wrapper = command.iter().map(|word| word.to_string()).collect();
        self
    }

    /// Starts the server and waits until it answers.
    #[track_caller]
    pub fn start(self) -> Server {
        let mut server = self.spawn();
        server.wait_until_ready();
        server
    }

    /// For a Sentinel, which has no QUIT.
    pub fn start_bare(self) -> Server {
        let server = self.spawn();
        eventually("it listens", || server.try_connect().is_ok());
        server
    }

    /// Asserts that start-up fails, and returns what the server printed.
    #[track_caller]
    pub fn refusal(self) -> String {
        let mut server = self.spawn();
        assert_eq!(server.wait_for_exit().code(), Some(1));
        server.log()
    }

    /// Starts the process without waiting for anything.
    pub fn spawn(self) -> Server {
        let dir = TempDir::new().expect("a temporary directory");
        let (reservation, port) = reserve_port();
        let log = File::options().append(true).create(true).open(dir.path().join(LOG));
        let log = log.expect("a log file");
        for (path, content) in self.files {
            let path = dir.path().join(path);
            fs::create_dir_all(path.parent().expect("a directory")).expect("a directory");
            fs::write(path, content).expect("a file");
        }
        let mut words = self.wrapper.iter().map(String::as_str).chain([&*self.program]);
        let mut command = Command::new(words.next().expect("a program"));
        command.args(words).env("LC_ALL", "C");
        if let Some(content) = self.config {
            fs::write(dir.path().join(CONFIG), content).expect("a configuration file");
            command.arg(CONFIG);
        }
        command.args(["--port", &port.to_string(), "--bind"]).args(self.bind);
        command.arg("--dir").arg(dir.path()).args(self.flags).current_dir(dir.path());
        command.stdin(Stdio::null()).stdout(log.try_clone().expect("a descriptor")).stderr(log);
        let child = command.spawn().unwrap_or_else(|e| panic!("cannot run {}: {e}", self.program));
        Server { child, command, port, dir, _reservation: reservation }
    }
}

/// A socket that is bound but does not listen keeps the kernel from giving its port to anyone
/// else, while SO_REUSEADDR still lets the server listen there. So parallel tests cannot collide.
pub fn reserve_port() -> (Socket, u16) {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).expect("a socket");
    socket.set_reuse_address(true).expect("SO_REUSEADDR");
    socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).expect("a free port");
    let port = socket.local_addr().ok().and_then(|a| a.as_socket()).expect("an address").port();
    (socket, port)
}

/// A running server. Dropping it kills the process, and shows its log if the test has failed.
pub struct Server {
    child: Child,
    command: Command,
    port: u16,
    dir: TempDir,
    _reservation: Socket,
}

impl Server {
    #[track_caller]
    pub fn with_shards(shards: usize) -> Self {
        Launch::minium(shards).start()
    }

    #[track_caller]
    pub fn with_flags(shards: usize, flags: &[&str]) -> Self {
        Launch::minium(shards).flags(flags).start()
    }

    /// Redis 7.4. [`Peer`] has the others.
    #[track_caller]
    pub fn redis() -> Self {
        Peer::Redis7.start()
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// What the server has written to its standard output and error.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir().join(LOG)).unwrap_or_default()).into_owned()
    }

    pub fn try_connect(&self) -> std::io::Result<Client> {
        Client::connect(SocketAddr::from((Ipv4Addr::LOCALHOST, self.port)))
    }

    #[track_caller]
    pub fn connect(&self) -> Client {
        self.try_connect().expect("the server should accept a connection")
    }

    #[track_caller]
    pub fn connect_resp3(&self) -> Client {
        let mut client = self.connect();
        assert_eq!(client.call("HELLO 3").field("proto").integer(), 3);
        client
    }

    /// Waits for the server to hang up, so that the probe does not linger among its clients.
    pub fn answers(&self) -> bool {
        self.try_connect().is_ok_and(|mut client| {
            client.try_send_raw("QUIT\r\n").is_ok() && client.read_until_closed() == b"+OK\r\n"
        })
    }

    #[track_caller]
    fn wait_until_ready(&mut self) {
        eventually("the server answers", || {
            let status = self.child.try_wait().expect("a child process");
            assert_eq!(status, None, "the server stopped during start-up");
            self.answers()
        });
        // Asking would show in the statistics, so only a server that has files to load is asked.
        let has = |name| self.dir().join(name).exists();
        if ["dump.rdb", "appendonlydir", "appendonly.aof"].into_iter().any(has) {
            let mut client = self.connect();
            eventually("the server has loaded", || {
                !client.call("PING").text().starts_with("LOADING")
            });
        }
    }

    /// Ends the process with SIGKILL, if it is still there.
    pub fn crash(&mut self) {
        // Both fail only if the process has already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Starts a new process on the same port and directory, without waiting for anything.
    pub fn crash_and_respawn(&mut self) {
        self.crash();
        self.child = self.command.spawn().expect("it has run before");
    }

    #[track_caller]
    pub fn crash_and_restart(&mut self) {
        self.crash_and_respawn();
        self.wait_until_ready();
    }

    /// Starts a second process with `--take-over` and more flags, which writes to the same log.
    pub fn spawn_successor(&self, flags: &[&str]) -> Successor {
        let log = || File::options().append(true).open(self.dir().join(LOG)).expect("a log file");
        let mut command = Command::new(self.command.get_program());
        command
            .args(self.command.get_args())
            .arg("--take-over")
            .args(flags)
            .current_dir(self.dir());
        Successor(command.stdin(Stdio::null()).stdout(log()).stderr(log()).spawn().expect("minium"))
    }

    /// Waits for the process to hand over, and goes on with the one that has replaced it.
    #[track_caller]
    pub fn pass_to(&mut self, mut successor: Successor) {
        eventually("the old process exits", || {
            assert_eq!(successor.0.try_wait().expect("a child"), None, "the new one has failed");
            self.has_exited()
        });
        assert!(self.wait_for_exit().success());
        std::mem::swap(&mut self.child, &mut successor.0);
    }

    pub fn has_exited(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(Some(_)))
    }

    /// Makes every later start that of minium, with the same port, directory, file and flags.
    pub fn switch_to_minium(&mut self, shards: usize) {
        self.switch_to(env!("CARGO_BIN_EXE_minium"), &["--shards", &shards.to_string()]);
    }

    /// Likewise for another program, with more flags and less those that only minium has.
    pub fn switch_to(&mut self, program: &str, flags: &[&str]) {
        let mut args = Vec::from_iter(self.command.get_args());
        for own in ["--shards", "--core-packing"] {
            if let Some(at) = args.iter().position(|&arg| arg == own) {
                args.drain(at..at + 2);
            }
        }
        let log = || File::options().append(true).open(self.dir().join(LOG)).expect("a log file");
        let mut command = Command::new(program);
        command.args(args).args(flags).current_dir(self.dir());
        command.stdin(Stdio::null()).stdout(log()).stderr(log());
        self.command = command;
    }

    /// Sets a soft limit of the running process, and returns the old one.
    pub fn set_limit(&self, resource: Resource, soft: Option<u64>) -> Option<u64> {
        let pid = Pid::from_raw(self.pid() as i32);
        let limit = Rlimit { current: soft, maximum: getrlimit(resource).maximum };
        prlimit(pid, resource, limit).expect("a limit can be lowered and raised again").current
    }

    pub fn signal(&self, signal: libc::c_int) {
        // SAFETY: `kill` takes no pointers.
        assert_eq!(unsafe { libc::kill(self.pid() as libc::pid_t, signal) }, 0);
        if signal == libc::SIGSTOP {
            // Each thread goes on until it is next scheduled.
            let is_stopped = |task: fs::DirEntry| {
                fs::read_to_string(task.path().join("stat")).is_ok_and(|it| it.contains(") T "))
            };
            let tasks = || fs::read_dir(format!("/proc/{}/task", self.pid())).expect("a process");
            eventually("it has stopped", || tasks().flatten().all(is_stopped));
        }
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        eventually("the server exits", || matches!(self.child.try_wait(), Ok(Some(_))));
        self.child.wait().expect("a child process")
    }
}

/// A process that is taking over. Dropping it kills it.
pub struct Successor(pub Child);

impl Drop for Successor {
    fn drop(&mut self) {
        // Both fail only if the process has already gone.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.crash();
        if std::thread::panicking() {
            eprintln!("--- {:?}\n{}", self.command, self.log());
        }
    }
}
