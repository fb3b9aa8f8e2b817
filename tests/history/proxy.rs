//! A link on loopback that can stop carrying bytes, as a network does.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};

pub struct Proxy {
    pub port: u16,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    thawed: Condvar,
}

#[derive(Default)]
struct State {
    target: Option<u16>,
    is_frozen: bool,
    is_dropped: bool,
    /// Both ends of each connection, for as long as it is being served.
    streams: Vec<std::sync::Weak<TcpStream>>,
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn pump(&self, mut from: &TcpStream, mut to: &TcpStream) {
        let mut buffer = [0; 16 << 10];
        loop {
            let length = from.read(&mut buffer).unwrap_or(0);
            drop(self.thawed.wait_while(self.state(), |state| state.is_frozen));
            if length == 0 || to.write_all(&buffer[..length]).is_err() {
                return [from, to].iter().for_each(|stream| _ = stream.shutdown(Shutdown::Both));
            }
        }
    }

    fn serve(self: &Arc<Self>, near: TcpStream) -> Option<()> {
        let target = self.state().target?;
        let ends = [near, TcpStream::connect((Ipv4Addr::LOCALHOST, target)).ok()?].map(Arc::new);
        let streams = &mut self.state().streams;
        streams.retain(|stream| stream.strong_count() > 0);
        for [from, to] in [[0, 1], [1, 0]].map(|way| way.map(|end| ends[end].clone())) {
            let shared = self.clone();
            streams.push(Arc::downgrade(&from));
            _ = from.set_nodelay(true);
            std::thread::spawn(move || shared.pump(&from, &to));
        }
        Some(())
    }
}

impl Proxy {
    /// It has a port before it has a target, so that the target can announce that port.
    pub fn new() -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let own = Self { port: listener.local_addr().unwrap().port(), shared: Arc::default() };
        let shared = own.shared.clone();
        std::thread::spawn(move || {
            let streams = listener.incoming().take_while(|_| !shared.state().is_dropped);
            streams.flatten().for_each(|stream| _ = shared.serve(stream));
        });
        own
    }

    pub fn lead_to(&self, port: u16) {
        self.shared.state().target = Some(port);
    }

    /// Holds back bytes in both directions, and the news that either end has closed.
    pub fn freeze(&self) {
        self.shared.state().is_frozen = true;
    }

    /// What was held back arrives late, or else is lost with its connections.
    pub fn thaw(&self, delivers: bool) {
        let mut state = self.shared.state();
        let streams = state.streams.iter().filter(|_| !delivers).filter_map(|it| it.upgrade());
        streams.for_each(|stream| _ = stream.shutdown(Shutdown::Both));
        state.is_frozen = false;
        self.shared.thawed.notify_all();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.state().is_dropped = true;
        self.thaw(false);
        // That wakes the thread which accepts.
        _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
    }
}
