//! One core's TLS connections, between its transport, which moves records, and its clients.

use super::Session;
use crate::outbox::{Outbox, Spares};
use crate::{Event, Token, Transport};
use minium_base::bulk::Bulk;
use minium_base::log;
use minium_base::token_map::TokenMap;
use std::io::{self, BufRead, ErrorKind, Write};

/// Output is encrypted only this far ahead of the socket, so a large reply is spread over turns.
const WINDOW: usize = 256 << 10;

pub struct Link {
    session: Box<Session>,
    /// Not yet encrypted.
    outbox: Outbox,
    is_sending: bool,
    /// Why it can encrypt no more: it was sent a bad record, or has worn out its key.
    failure: Option<io::Error>,
}

#[derive(Default)]
pub struct Links {
    by_token: TokenMap<Link>,
    /// Those with something to encrypt.
    sending: Vec<Token>,
    /// Those with something to report that no further record will bring out.
    unreported: Vec<Token>,
    spares: Spares,
    decrypted: Vec<u8>,
}

impl Links {
    /// Its session may already hold a request.
    pub fn attach(&mut self, token: Token, link: Box<Link>) {
        self.sending.extend(link.is_sending.then_some(token));
        self.unreported.push(token);
        self.by_token.insert(token, link);
    }

    pub fn detach(&mut self, token: Token) -> Box<Link> {
        self.sending.retain(|&other| other != token);
        self.unreported.retain(|&other| other != token);
        self.by_token.remove(token)
    }

    #[inline]
    pub fn has(&self, token: Token) -> bool {
        self.by_token.get(token).is_some()
    }

    /// Returns the record that tells the peer that nothing was cut off, if nothing was.
    pub fn remove(&mut self, token: Token) -> Vec<u8> {
        let (mut link, mut farewell) = (self.detach(token), Vec::new());
        if link.outbox.len() == 0 {
            link.session.send_close_notify();
            link.write_records(&mut farewell);
        }
        farewell
    }

    #[inline]
    pub fn unsent(&self, token: Token) -> usize {
        self.by_token.get(token).map_or(0, |link| link.outbox.len())
    }

    pub fn take_session(&mut self, token: Token) -> Box<Session> {
        self.detach(token).session
    }

    pub fn output(&mut self, token: Token) -> &mut Vec<u8> {
        let (outbox, spares) = self.start_sending(token);
        outbox.back(spares)
    }

    pub fn lend(&mut self, token: Token, bulk: Bulk) {
        self.start_sending(token).0.lend(bulk);
    }

    fn start_sending(&mut self, token: Token) -> (&mut Outbox, &mut Spares) {
        let link = &mut self.by_token[token];
        if !std::mem::replace(&mut link.is_sending, true) {
            self.sending.push(token);
        }
        (&mut link.outbox, &mut self.spares)
    }

    pub fn spare_bytes(&self) -> usize {
        self.spares.bytes()
    }

    pub fn release_spares(&mut self) {
        self.spares = Spares::default();
        self.by_token.shrink();
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        self.sending.is_empty() && self.unreported.is_empty()
    }

    /// As the transport's `flush`, with whatever output there is room for encrypted first.
    pub fn flush(&mut self, transport: &mut dyn Transport) -> bool {
        self.sending.retain(|&token| {
            let link = &mut self.by_token[token];
            if transport.unsent(token) < WINDOW {
                link.failure = link.encrypt(transport.output(token), &mut self.spares).err();
                self.unreported.extend(link.failure.is_some().then_some(token));
            }
            link.is_sending = link.outbox.len() > 0 && link.failure.is_none();
            link.is_sending
        });
        transport.flush()
            || !self.unreported.is_empty()
            || self.sending.iter().any(|&token| transport.unsent(token) < WINDOW)
    }

    #[inline]
    pub fn next_unreported(&mut self) -> Option<Token> {
        self.unreported.pop()
    }

    /// What `records` mean for the client. They may hold no whole record, and so no bytes.
    pub fn receive(&mut self, token: Token, records: &[u8]) -> Event<'_> {
        let link = &mut self.by_token[token];
        self.decrypted.clear();
        match link.decrypt(records, &mut self.decrypted) {
            Ok(Flow::Ended) if self.decrypted.is_empty() => return Event::Ended(token),
            Ok(Flow::Ended) => self.unreported.push(token),
            Ok(Flow::Open) => {}
            Err(error) => {
                log::verbose(format_args!("Closed a TLS connection: {error}"));
                return Event::Failed(token);
            }
        }
        if link.session.wants_write() {
            self.output(token);
        }
        Event::Received(token, &self.decrypted)
    }
}

enum Flow {
    Open,
    Ended,
}

impl Link {
    pub fn new(mut session: Box<Session>) -> Box<Self> {
        session.set_buffer_limit(None);
        Box::new(Self { session, outbox: Outbox::default(), is_sending: false, failure: None })
    }

    fn decrypt(&mut self, mut records: &[u8], decrypted: &mut Vec<u8>) -> io::Result<Flow> {
        self.failure.take().map_or(Ok(()), Err)?;
        loop {
            let mut reader = self.session.reader();
            match reader.fill_buf() {
                Ok([]) => return Ok(Flow::Ended),
                Ok(bytes) => {
                    let len = bytes.len();
                    decrypted.extend_from_slice(bytes);
                    reader.consume(len);
                }
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                Err(_) if records.is_empty() => return Ok(Flow::Open),
                Err(_) => {
                    self.session.read_tls(&mut records)?;
                    self.session.process_new_packets().map_err(io::Error::other)?;
                }
            }
        }
    }

    fn encrypt(&mut self, records: &mut Vec<u8>, spares: &mut Spares) -> io::Result<()> {
        let front = self.outbox.front();
        let len = self.session.writer().write(&front[..front.len().min(WINDOW)])?;
        self.outbox.advance(len, spares);
        self.write_records(records);
        Ok(())
    }

    fn write_records(&mut self, records: &mut Vec<u8>) {
        while self.session.wants_write() {
            self.session.write_tls(records).expect("a vector takes any write");
        }
    }
}
