//! A RESP server that records what it is sent, and answers as a test tells it to.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub type Request = Vec<String>;

/// Is given a request and the number before it. No reply closes the connection.
type Answer = dyn Fn(&Request, usize) -> Option<String> + Send;

struct State {
    answer: Box<Answer>,
    requests: Vec<Request>,
}

pub struct Mock {
    /// As `compare --server` takes it.
    pub address: String,
    state: Arc<Mutex<State>>,
}

/// A reply of the type that Redis would send.
pub fn usual(request: &Request) -> Option<String> {
    let reply = match request[0].as_str() {
        "GET" | "LPOP" | "RPOP" | "SPOP" | "XADD" => "$3\r\nabc\r\n",
        "INCR" | "LPUSH" | "RPUSH" | "SADD" | "HSET" | "ZADD" => ":1\r\n",
        "LRANGE" | "ZPOPMIN" => "*2\r\n$1\r\na\r\n$1\r\n1\r\n",
        _ => "+OK\r\n",
    };
    Some(reply.into())
}

impl Mock {
    pub fn usual() -> Self {
        Self::answering(|request, _| usual(request))
    }

    /// Takes at least this long over each request.
    pub fn slow(delay: Duration) -> Self {
        Self::answering(move |request, _| {
            std::thread::sleep(delay);
            usual(request)
        })
    }

    /// One request is answered at a time, so an answer that sleeps pauses the whole server.
    pub fn answering(answer: impl Fn(&Request, usize) -> Option<String> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        Self::start(port.to_string(), Box::new(answer), move || {
            let (stream, _) = listener.accept().unwrap();
            stream.set_nodelay(true).unwrap();
            stream
        })
    }

    pub fn on_unix_socket(path: &Path) -> Self {
        let listener = UnixListener::bind(path).unwrap();
        let answer = Box::new(|request: &Request, _| usual(request));
        Self::start(path.display().to_string(), answer, move || listener.accept().unwrap().0)
    }

    fn start<S: Read + Write + Send + 'static>(
        address: String,
        answer: Box<Answer>,
        accept: impl Fn() -> S + Send + 'static,
    ) -> Self {
        let state = Arc::new(Mutex::new(State { answer, requests: Vec::new() }));
        let shared = state.clone();
        std::thread::spawn(move || {
            loop {
                let (stream, state) = (accept(), shared.clone());
                std::thread::spawn(move || serve(BufReader::new(stream), &state));
            }
        });
        Self { address, state }
    }

    /// The flag that aims the generator here.
    pub fn flag(&self) -> String {
        format!("{} {}", if self.address.contains('/') { "-s" } else { "-p" }, self.address)
    }

    /// What has been sent since the last call, apart from PING and INFO.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.state.lock().unwrap().requests)
    }
}

fn serve(mut stream: BufReader<impl Read + Write>, state: &Mutex<State>) -> Option<()> {
    loop {
        let request = read_request(&mut stream)?;
        let reply = match request[0].as_str() {
            "PING" => "+PONG\r\n".into(),
            "INFO" => "-ERR unknown command\r\n".into(),
            _ => {
                let State { answer, requests } = &mut *state.lock().unwrap();
                let reply = answer(&request, requests.len());
                requests.push(request);
                reply?
            }
        };
        stream.get_mut().write_all(reply.as_bytes()).ok()?;
    }
}

fn read_request(stream: &mut impl BufRead) -> Option<Request> {
    let line = stream.lines().next()?.ok()?;
    let Some(count) = line.strip_prefix('*') else { return Some(vec![line]) };
    let read_word = |_| {
        let length: usize = stream.lines().next()?.ok()?.strip_prefix('$')?.parse().ok()?;
        let mut word = vec![0; length + 2];
        stream.read_exact(&mut word).ok()?;
        Some(String::from_utf8(word).ok()?.strip_suffix("\r\n")?.to_owned())
    };
    (0..count.parse::<usize>().ok()?).map(read_word).collect()
}
