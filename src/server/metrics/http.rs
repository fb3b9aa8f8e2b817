//! As much HTTP as a scraper or a probe needs: one GET or HEAD on each connection.
//!
//! No socket is waited for, so a peer that stalls delays nobody else.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::Socket;
use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::time::{Duration, Instant};

/// A new connection past this many closes the oldest.
const MAX_CONNECTIONS: usize = 16;
const LONGEST_REQUEST: usize = 16 << 10;
const MAX_HEADERS: usize = 100;
const LIFETIME: Duration = Duration::from_secs(10);

pub struct Response {
    status: &'static str,
    content_type: &'static str,
    body: String,
}

impl Response {
    pub fn plain(status: &'static str, line: &str) -> Self {
        Self { status, content_type: "text/plain; charset=utf-8", body: format!("{line}\n") }
    }

    pub fn metrics(body: String) -> Self {
        Self { status: "200 OK", content_type: "text/plain; version=0.0.4; charset=utf-8", body }
    }

    fn into_bytes(self, with_body: bool) -> VecDeque<u8> {
        let Self { status, content_type, body } = self;
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\n\
             Allow: GET, HEAD\r\nConnection: close\r\n\r\n",
            body.len()
        );
        (head + if with_body { &body } else { "" }).into_bytes().into()
    }
}

enum Stage {
    Reading(Vec<u8>),
    Writing(VecDeque<u8>),
    /// Closing with input unread would reset the connection, and could lose the response.
    Lingering,
}

struct Connection {
    socket: Socket,
    opened: Instant,
    stage: Stage,
}

pub fn serve(listeners: &[Socket], mut respond: impl FnMut(&str) -> Response) {
    let mut connections = VecDeque::<Connection>::new();
    loop {
        wait(listeners, &connections);
        for listener in listeners {
            match listener.accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC) {
                Ok((socket, _)) => {
                    let stage = Stage::Reading(Vec::new());
                    connections.push_back(Connection { socket, opened: Instant::now(), stage });
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                // Out of descriptors, the listener stays readable.
                Err(_) => std::thread::sleep(Duration::from_millis(10)),
            }
        }
        connections.retain_mut(|connection| {
            let goes_on = connection.advance(&mut respond);
            goes_on.unwrap_or_else(|error| error.kind() == ErrorKind::WouldBlock)
                && connection.opened.elapsed() < LIFETIME
        });
        connections.drain(..connections.len().saturating_sub(MAX_CONNECTIONS));
    }
}

fn wait(listeners: &[Socket], connections: &VecDeque<Connection>) {
    let mut watched: Vec<_> =
        listeners.iter().map(|listener| PollFd::new(listener, PollFlags::IN)).collect();
    watched.extend(connections.iter().map(|connection| {
        let is_writing = matches!(connection.stage, Stage::Writing(_));
        PollFd::new(&connection.socket, if is_writing { PollFlags::OUT } else { PollFlags::IN })
    }));
    let timeout = connections.front().map(|_| Timespec { tv_sec: 1, tv_nsec: 0 });
    // If it is interrupted, the caller finds nothing ready and comes back.
    _ = poll(&mut watched, timeout.as_ref());
}

impl Connection {
    /// Takes one step, and says whether there are more to come.
    fn advance(&mut self, respond: &mut impl FnMut(&str) -> Response) -> io::Result<bool> {
        if let Stage::Writing(unsent) = &mut self.stage {
            let sent = self.socket.write(unsent.as_slices().0)?;
            unsent.drain(..sent);
            if unsent.is_empty() {
                self.socket.shutdown(Shutdown::Write)?;
                self.stage = Stage::Lingering;
            }
            return Ok(true);
        }
        let mut buffer = [0; 4096];
        let len = self.socket.read(&mut buffer)?;
        if let Stage::Reading(request) = &mut self.stage {
            request.extend_from_slice(&buffer[..len]);
            if let Some(response) = answer(request, respond) {
                self.stage = Stage::Writing(response);
            }
        }
        Ok(len > 0)
    }
}

/// `None` while the request is incomplete.
fn answer(bytes: &[u8], respond: &mut impl FnMut(&str) -> Response) -> Option<VecDeque<u8>> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let response = match request.parse(bytes) {
        _ if bytes.len() > LONGEST_REQUEST => {
            Response::plain("431 Request Header Fields Too Large", "the request is too long")
        }
        Err(error) => Response::plain("400 Bad Request", &error.to_string()),
        Ok(httparse::Status::Partial) => return None,
        Ok(_) if matches!(request.method?, "GET" | "HEAD") => {
            respond(request.path?.split('?').next()?)
        }
        Ok(_) => Response::plain("405 Method Not Allowed", "only GET and HEAD are served"),
    };
    Some(response.into_bytes(request.method != Some("HEAD")))
}
