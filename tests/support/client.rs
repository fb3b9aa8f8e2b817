//! A blocking client that fails the test, rather than hang, when a reply does not come.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::time::Duration;

use socket2::{SockAddr, Socket, Type};

use super::{Bytes, PATIENCE, Value};

/// A command as a RESP array.
pub fn encode(args: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut bytes = format!("*{}\r\n", args.len()).into_bytes();
    for arg in args.iter().map(AsRef::as_ref) {
        bytes.extend_from_slice(format!("${}\r\n", arg.len()).as_bytes());
        bytes.extend_from_slice(arg);
        bytes.extend_from_slice(b"\r\n");
    }
    bytes
}

/// A line's words are split at spaces, and the word `""` stands for an empty argument.
fn encode_line(line: &str) -> Vec<u8> {
    let words = line.split_ascii_whitespace().map(|word| if word == "\"\"" { "" } else { word });
    encode(&words.collect::<Vec<_>>())
}

pub struct Client {
    socket: BufReader<Socket>,
}

impl Client {
    /// Connects to a TCP address, or to a Unix socket's.
    pub fn connect(address: impl Into<SockAddr>) -> io::Result<Self> {
        let address = address.into();
        let socket = Socket::new(address.domain(), Type::STREAM, None)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        socket.connect(&address)?;
        if !address.is_unix() {
            socket.set_tcp_nodelay(true)?;
        }
        Ok(Self { socket: BufReader::new(socket) })
    }

    /// A second handle on the connection, so that one thread can send while another reads.
    pub fn sender(&self) -> Self {
        Self { socket: BufReader::new(self.socket.get_ref().try_clone().expect("a descriptor")) }
    }

    /// Sends `lines` as one pipeline of RESP arrays, in one write.
    #[track_caller]
    pub fn send(&mut self, lines: &[impl AsRef<str>]) {
        let commands: Vec<_> = lines.iter().map(|line| encode_line(line.as_ref())).collect();
        self.send_raw(commands.concat());
    }

    #[track_caller]
    pub fn send_raw(&mut self, bytes: impl AsRef<[u8]>) {
        self.try_send_raw(bytes).expect("the server should take the request");
    }

    pub fn try_send_raw(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.socket.get_mut().write_all(bytes.as_ref())
    }

    /// Half-closes the connection.
    pub fn finish_sending(&mut self) {
        self.socket.get_ref().shutdown(Shutdown::Write).expect("an open connection");
    }

    #[track_caller]
    pub fn read(&mut self) -> Value {
        self.try_read().expect("the server should reply")
    }

    pub fn try_read(&mut self) -> io::Result<Value> {
        Value::read(&mut self.socket)
    }

    #[track_caller]
    pub fn call(&mut self, line: &str) -> Value {
        self.send(&[line]);
        self.read()
    }

    /// Calls a command whose arguments may hold spaces or any other bytes.
    #[track_caller]
    pub fn call_args(&mut self, args: &[impl AsRef<[u8]>]) -> Value {
        self.send_raw(encode(args));
        self.read()
    }

    /// Sends `lines` as one pipeline and reads a reply to each.
    #[track_caller]
    pub fn pipeline(&mut self, lines: &[impl AsRef<str>]) -> Vec<Value> {
        self.send(lines);
        lines.iter().map(|_| self.read()).collect()
    }

    /// Asserts that exactly these bytes come next.
    #[track_caller]
    pub fn expect(&mut self, expected: impl AsRef<[u8]>) {
        self.expect_because(expected.as_ref(), "the reply");
    }

    /// Sends `line` and asserts the exact bytes of its reply.
    #[track_caller]
    pub fn check(&mut self, line: &str, expected: impl AsRef<[u8]>) {
        self.send(&[line]);
        self.expect_because(expected.as_ref(), line);
    }

    /// Stops at the first wrong byte, so that a reply that is too short fails at once.
    #[track_caller]
    fn expect_because(&mut self, expected: &[u8], context: &str) {
        let mut matched = 0;
        while matched < expected.len() {
            let rest = &expected[matched..];
            let arrived = self.socket.fill_buf();
            let len = arrived.as_ref().map_or(0, |bytes| bytes.len().min(rest.len()));
            match arrived {
                Ok(bytes) if len > 0 && bytes[..len] == rest[..len] => self.socket.consume(len),
                other => panic!(
                    "{context}: after {matched} bytes expected {:?}, got {:?}",
                    Bytes(rest.to_vec()),
                    other.map(|bytes| Bytes(bytes.to_vec())),
                ),
            }
            matched += len;
        }
    }

    /// Asserts that nothing arrives for a moment, as when a command blocks.
    #[track_caller]
    pub fn expect_silence(&mut self) {
        self.socket.get_ref().set_read_timeout(Some(Duration::from_millis(50))).unwrap();
        match self.socket.fill_buf() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            other => panic!("expected silence, got {:?}", other.map(|b| Bytes(b.to_vec()))),
        }
        self.socket.get_ref().set_read_timeout(Some(PATIENCE)).unwrap();
    }

    /// Everything that arrives until the server closes the connection.
    #[track_caller]
    pub fn read_until_closed(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        if let Err(error) = self.socket.read_to_end(&mut bytes) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset, "the server should hang up");
        }
        bytes
    }

    /// Asserts that the server closes the connection with nothing more to say.
    #[track_caller]
    pub fn expect_closed(&mut self) {
        assert_eq!(Bytes(self.read_until_closed()), Bytes(Vec::new()));
    }

    /// The value of one field of INFO.
    #[track_caller]
    pub fn info(&mut self, field: &str) -> String {
        let info = self.call("INFO everything");
        match info.text().lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')) {
            Some(value) => value.to_owned(),
            None => panic!("INFO has no {field}"),
        }
    }
}
