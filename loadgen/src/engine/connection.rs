//! A connection while it is used one request at a time, before a driver takes it over.

use std::io::{self, ErrorKind, Read, Write};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use rustls::{ClientConnection, Stream};
use socket2::Socket;

use crate::frame::{Framer, scalars};
use crate::workload::plain_request;

pub struct Connection {
    pub socket: Socket,
    pub tls: Option<Box<ClientConnection>>,
    pub timeout: Duration,
}

impl Connection {
    pub fn finish_handshake(&mut self) -> Result<()> {
        while let Some(tls) = self.tls.as_mut().filter(|tls| tls.is_handshaking()) {
            tls.complete_io(&mut self.socket).map_err(|error| explain(error, self.timeout))?;
        }
        Ok(())
    }

    pub fn ask(&mut self, words: &[impl AsRef<str>]) -> Result<Result<Vec<u8>, String>> {
        self.exchange(&plain_request(words), 1)
    }

    /// Gives the bytes of the replies, or the text of the first that is an error.
    pub fn exchange(&mut self, request: &[u8], replies: usize) -> Result<Result<Vec<u8>, String>> {
        let sent = match &mut self.tls {
            Some(tls) => Stream::new(&mut **tls, &mut self.socket).write_all(request),
            None => self.socket.write_all(request),
        };
        match sent {
            // A server that has turned us away may have left its reason to be read.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
            sent => sent?,
        }
        let (mut bytes, mut framer, mut framed, mut count) = (Vec::new(), Framer::default(), 0, 0);
        while count < replies || framed < bytes.len() {
            match framer.next(&bytes[framed..])? {
                Some(_) if matches!(bytes[framed], b'-' | b'!') => {
                    let text = scalars(&bytes[framed..]).next().unwrap_or_default();
                    return Ok(Err(super::excerpt(text)));
                }
                Some(frame) => (framed, count) = (framed + frame.len, count + 1),
                None => self.read_more(&mut bytes)?,
            }
        }
        Ok(Ok(bytes))
    }

    fn read_more(&mut self, bytes: &mut Vec<u8>) -> Result<()> {
        let mut buffer = [0; 4096];
        let read = match &mut self.tls {
            Some(tls) => Stream::new(&mut **tls, &mut self.socket).read(&mut buffer),
            None => self.socket.read(&mut buffer),
        };
        let length = read.map_err(|error| explain(error, self.timeout))?;
        ensure!(length > 0, super::HUNG_UP);
        bytes.extend_from_slice(&buffer[..length]);
        Ok(())
    }
}

fn explain(error: io::Error, timeout: Duration) -> anyhow::Error {
    match error.kind() {
        ErrorKind::WouldBlock => anyhow!(super::silence(timeout)),
        ErrorKind::UnexpectedEof => anyhow!(super::HUNG_UP),
        _ => error.into(),
    }
}
