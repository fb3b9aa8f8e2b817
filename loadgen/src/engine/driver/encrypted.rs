//! TLS on top of another driver.

use std::io::{self, BufRead, ErrorKind, Write};
use std::time::Duration;

use rustls::ClientConnection;

use super::Driver;
use crate::engine::connection::Connection;

pub struct Encrypted<D> {
    inner: D,
    sessions: Vec<Session>,
    failed_sends: Vec<(usize, io::Error)>,
}

struct Session {
    tls: Box<ClientConnection>,
    plain: Vec<u8>,
}

impl<D: Driver> Encrypted<D> {
    /// There is a session for each of the driver's connections, with its handshake done.
    pub fn new(inner: D, sessions: impl Iterator<Item = Box<ClientConnection>>) -> Self {
        let sessions = sessions.map(|tls| Session { tls, plain: Vec::new() }).collect();
        Self { inner, sessions, failed_sends: Vec::new() }
    }
}

impl Session {
    fn encrypt(&mut self, output: &mut Vec<u8>) -> io::Result<()> {
        output.clear();
        self.tls.writer().write_all(&self.plain)?;
        while self.tls.wants_write() {
            self.tls.write_tls(output)?;
        }
        Ok(())
    }

    fn decrypt(&mut self, mut input: &[u8], mut receive: impl FnMut(&[u8])) -> io::Result<()> {
        while !input.is_empty() {
            if self.tls.read_tls(&mut input)? == 0 {
                break;
            }
            self.tls.process_new_packets().map_err(io::Error::other)?;
            let mut reader = self.tls.reader();
            loop {
                let plain = match reader.fill_buf() {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    plain => plain?,
                };
                receive(plain);
                match plain.len() {
                    0 => return Ok(()),
                    length => reader.consume(length),
                }
            }
        }
        Ok(())
    }
}

impl<D: Driver> Driver for Encrypted<D> {
    fn output(&mut self, connection: usize) -> Option<&mut Vec<u8>> {
        self.inner.output(connection).map(|_| &mut self.sessions[connection].plain)
    }

    fn send(&mut self, connection: usize) {
        let output = self.inner.output(connection).expect("a connection sends one batch at a time");
        match self.sessions[connection].encrypt(output) {
            Ok(()) => self.inner.send(connection),
            Err(error) => self.failed_sends.push((connection, error)),
        }
    }

    fn wait(&mut self, timeout: Duration) -> io::Result<()> {
        self.inner.wait(if self.failed_sends.is_empty() { timeout } else { Duration::ZERO })
    }

    fn drain(&mut self, mut receive: impl FnMut(usize, io::Result<&[u8]>)) {
        self.failed_sends.drain(..).for_each(|(index, error)| receive(index, Err(error)));
        self.inner.drain(|index, input| match input {
            Ok(input @ [_, ..]) => {
                let outcome =
                    self.sessions[index].decrypt(input, |plain| receive(index, Ok(plain)));
                outcome.unwrap_or_else(|error| receive(index, Err(error)));
            }
            end => receive(index, end),
        });
    }

    fn open(&mut self, index: usize, mut connection: Connection) -> io::Result<()> {
        let tls = connection.tls.take().expect("all of a server's connections have TLS");
        self.inner.open(index, connection)?;
        super::place(&mut self.sessions, index, Session { tls, plain: Vec::new() });
        Ok(())
    }

    fn close(&mut self, connection: usize) {
        self.inner.close(connection);
    }
}
