//! A blocking RESP2 client of another server.

use minium_base::config::Config;
use minium_base::resp::Reply;
use minium_net::dial::Channel;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(60);
const LONGEST_LINE: u64 = 64 << 10;
const DEEPEST_ARRAY: usize = 16;
/// How many keys are asked for, and asked about, at once.
const PAGE: &[u8] = b"200";

#[derive(PartialEq)]
pub enum Value {
    Null,
    Error(String),
    /// A string or a number.
    Text(Vec<u8>),
    Array(Vec<Value>),
}

impl Value {
    pub fn bytes(&self) -> &[u8] {
        if let Self::Text(bytes) = self { bytes } else { b"" }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.bytes()).into()
    }

    pub fn items(&self) -> &[Self] {
        if let Self::Array(items) = self { items } else { &[] }
    }

    /// Of an array of names and values.
    pub fn field(&self, name: &str) -> &Self {
        let mut pairs = self.items().as_chunks().0.iter();
        pairs.find(|[it, _]| it.bytes() == name.as_bytes()).map_or(&Self::Null, |[_, value]| value)
    }
}

pub struct Remote {
    /// Its host and port.
    name: String,
    channel: BufReader<Channel>,
}

impl Remote {
    /// `address` is `[redis[s]://][user@]host:port`. A password would show in `ps` there, so it comes
    /// from the environment's `variable`.
    pub fn open(address: &str, variable: &str, config: &Config) -> io::Result<Self> {
        let (scheme, rest) = address.split_once("://").unwrap_or(("redis", address));
        let (user, name) = rest.rsplit_once('@').unwrap_or(("", rest));
        let place = name
            .rsplit_once(':')
            .and_then(|(host, port)| Some((host.trim_matches(['[', ']']), port.parse().ok()?)));
        let is_valid = ["redis", "rediss"].contains(&scheme) && !user.contains(':');
        let place = place.filter(|_| is_valid).ok_or_else(|| {
            io::Error::other(format!(
                "an address is [redis[s]://][user@]host:port, with any password in {variable}"
            ))
        })?;
        let channel = Channel::open(place, scheme == "rediss", config, TIMEOUT);
        let channel = channel.map_err(|error| io::Error::other(format!("{name}: {error}")))?;
        let mut remote = Self { name: name.into(), channel: BufReader::new(channel) };
        let password = std::env::var_os(variable);
        if password.is_some() || !user.is_empty() {
            let user = Some(user.as_bytes()).filter(|user| !user.is_empty());
            let password = password.unwrap_or_default();
            let words =
                Vec::from_iter([&b"AUTH"[..]].into_iter().chain(user).chain([password.as_bytes()]));
            // The error may quote the password.
            if let Value::Error(_) = remote.try_call(&words)? {
                return Err(
                    remote.failure(format!("it refuses the user, or the password in {variable}"))
                );
            }
        }
        remote.call(&[b"PING"])?;
        // So that eviction does not take every key for used, and that a cluster's replica answers.
        remote.try_call(&[b"CLIENT", b"NO-TOUCH", b"ON"])?;
        remote.try_call(&[b"READONLY"])?;
        Ok(remote)
    }

    pub fn failure(&self, cause: impl ToString) -> io::Error {
        io::Error::other(format!(
            "{}: {}",
            self.name,
            cause.to_string().replace(char::is_control, " ")
        ))
    }

    pub fn send<'a, W: AsRef<[&'a [u8]]>>(
        &mut self,
        requests: impl IntoIterator<Item = W>,
    ) -> io::Result<()> {
        let mut out = Reply::new(false);
        requests.into_iter().for_each(|words| out.bulks(words.as_ref()));
        let channel = self.channel.get_mut();
        channel.write_all(&out.bytes).and_then(|()| channel.flush()).map_err(|it| self.failure(it))
    }

    pub fn try_read(&mut self) -> io::Result<Value> {
        read_value(&mut self.channel, 0).map_err(|error| self.failure(error))
    }

    /// An error reply is a failure.
    pub fn read(&mut self) -> io::Result<Value> {
        match self.try_read()? {
            Value::Error(text) => Err(self.failure(text)),
            value => Ok(value),
        }
    }

    pub fn try_call(&mut self, words: &[&[u8]]) -> io::Result<Value> {
        self.send([words]).and_then(|()| self.try_read())
    }

    pub fn call(&mut self, words: &[&[u8]]) -> io::Result<Value> {
        self.send([words]).and_then(|()| self.read())
    }

    /// The names and values in a section of INFO.
    pub fn info(&mut self, section: &str) -> io::Result<Vec<(String, String)>> {
        let text = self.call(&[b"INFO", section.as_bytes()])?.text();
        let fields = text.lines().filter_map(|line| line.split_once(':'));
        Ok(fields.map(|(name, value)| (name.into(), value.into())).collect())
    }

    pub fn info_field(&mut self, section: &str, name: &str) -> io::Result<Option<String>> {
        Ok(self.info(section)?.into_iter().find(|(it, _)| it == name).map(|(_, value)| value))
    }

    /// Those that have keys.
    pub fn databases(&mut self) -> io::Result<Vec<usize>> {
        let lines = self.info("keyspace")?;
        Ok(lines.iter().filter_map(|(name, _)| name.strip_prefix("db")?.parse().ok()).collect())
    }

    /// Says whether it has that database.
    pub fn select(&mut self, db: usize) -> io::Result<bool> {
        Ok(!matches!(self.try_call(&[b"SELECT", db.to_string().as_bytes()])?, Value::Error(_)))
    }

    /// Shows `visit` every key of a database, a page at a time, and now and then a key twice.
    pub fn scan(
        &mut self,
        db: usize,
        mut visit: impl FnMut(&mut Self, &[&[u8]]) -> io::Result<()>,
    ) -> io::Result<()> {
        self.call(&[b"SELECT", db.to_string().as_bytes()])?;
        let mut cursor = b"0".to_vec();
        loop {
            let page = self.call(&[b"SCAN", &cursor, b"COUNT", PAGE])?;
            let [next, keys] = page.items() else {
                return Err(self.failure("SCAN's reply is malformed"));
            };
            visit(self, &Vec::from_iter(keys.items().iter().map(Value::bytes)))?;
            cursor = next.bytes().into();
            if cursor == b"0" {
                return Ok(());
            }
        }
    }
}

fn read_value(input: &mut impl BufRead, depth: usize) -> io::Result<Value> {
    let malformed = || io::Error::other("it hung up, or does not speak RESP");
    let mut line = Vec::new();
    input.take(LONGEST_LINE).read_until(b'\n', &mut line)?;
    let (kind, rest) =
        line.strip_suffix(b"\r\n").and_then(<[u8]>::split_first).ok_or_else(malformed)?;
    Ok(match (kind, minium_base::integer::parse(rest)) {
        (b'+' | b':', _) => Value::Text(rest.into()),
        (b'-', _) => Value::Error(String::from_utf8_lossy(rest).into()),
        (b'$' | b'*', Some(-1)) => Value::Null,
        (b'$', Some(len @ 0..)) => {
            let mut bytes = Vec::new();
            input.take(len as u64).read_to_end(&mut bytes)?;
            input.read_exact(&mut [0; 2])?;
            Value::Text(bytes)
        }
        (b'*', Some(len @ 0..)) if depth < DEEPEST_ARRAY => {
            Value::Array((0..len).map(|_| read_value(input, depth + 1)).collect::<Result<_, _>>()?)
        }
        _ => return Err(malformed()),
    })
}
