//! Reads recorded traffic: the output of MONITOR, a trace in the format of Twitter's cache traces,
//! or a key on each line. The first line that is no comment tells which.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::requests::{push_bulk, push_header};
use super::routing::{self, is_among};

/// They would change the connection, wait for other clients, or act on the server and not its data.
const LEFT_OUT: &str = "ASKING AUTH CLIENT HELLO MONITOR QUIT READONLY READWRITE RESET SELECT \
    UNWATCH WATCH BLMOVE BLMPOP BLPOP BRPOP BRPOPLPUSH BZMPOP BZPOPMAX BZPOPMIN WAIT WAITAOF ACL \
    BGREWRITEAOF BGSAVE CLUSTER CONFIG DEBUG FAILOVER FLUSHALL FLUSHDB MIGRATE MODULE PSYNC \
    REPLCONF REPLICAOF SAVE SHUTDOWN SLAVEOF SYNC";

#[derive(Default)]
pub struct Recording {
    name: String,
    /// Each entry's key, or its whole request.
    bytes: Vec<u8>,
    entries: Vec<Entry>,
    pub largest_value: u32,
    pub left_out: u64,
}

pub struct Entry {
    /// In `bytes`, where the next one starts.
    end: usize,
    pub action: Action,
    pub slot: Option<u16>,
    pub is_lookup: bool,
}

#[derive(Clone, Copy)]
pub enum Action {
    Send { replies: u32, database: u32 },
    Get,
    GetOrSet,
    Set { size: u32, ttl: u32, option: Option<[u8; 2]> },
    Append { size: u32 },
    Delete,
}

#[derive(Clone, Copy)]
enum Format {
    Monitor,
    Trace,
    Keys,
}

type Words = Vec<Vec<u8>>;

impl Recording {
    pub fn read(path: &Path) -> Result<Self> {
        let unreadable = || format!("cannot read {}", path.display());
        let file = BufReader::new(File::open(path).with_context(unreadable)?);
        let name = path.file_name().unwrap_or_default().display().to_string();
        let mut recording = Self { name, ..Self::default() };
        let (mut format, mut transactions) = (None, HashMap::new());
        for (index, line) in file.split(b'\n').enumerate() {
            let line = line.with_context(unreadable)?;
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
            // redis-cli starts a capture with MONITOR's own reply, and a trace may name its columns.
            let is_heading =
                line.ends_with(b"OK") && line.len() <= 3 || line.starts_with(b"timestamp,");
            // With no space, it may be a key such as `#rust`.
            let is_comment = line == b"#" || line.starts_with(b"# ") || line.starts_with(b"#\t");
            if line.contains(&b'\r') && !line.contains(&0) {
                bail!("{}, line {}: lines must end in LF or CRLF", path.display(), index + 1);
            }
            if line.is_empty() || is_comment || (format.is_none() && is_heading) {
                continue;
            }
            let added = match *format.get_or_insert_with(|| Format::of(line)) {
                _ if line.contains(&0) => Err(anyhow::anyhow!("expected text, in UTF-8 or ASCII")),
                Format::Monitor => recording.add_command(line, &mut transactions),
                Format::Trace => recording.add_operation(line),
                Format::Keys if monitor_fields(line).is_some() || trace_fields(line).is_some() => {
                    Err(anyhow::anyhow!("expected a key, as the file starts with one"))
                }
                Format::Keys => {
                    recording.add_key(line, Action::GetOrSet);
                    Ok(())
                }
            };
            added.with_context(|| format!("{}, line {}", path.display(), index + 1))?;
        }
        recording.left_out += transactions.values().map(|open| open.len() as u64).sum::<u64>();
        ensure!(recording.len() > 0, "{} has nothing to replay", path.display());
        Ok(recording)
    }

    pub fn len(&self) -> u64 {
        self.entries.len() as u64
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn describe(&self) -> String {
        format!("the {} entries of {}", self.len(), self.name)
    }

    pub fn entry(&self, index: usize) -> (&[u8], &Entry) {
        let start = index.checked_sub(1).map_or(0, |before| self.entries[before].end);
        (&self.bytes[start..self.entries[index].end], &self.entries[index])
    }

    fn add_key(&mut self, key: &[u8], action: Action) {
        self.bytes.extend_from_slice(key);
        let is_lookup = matches!(action, Action::Get | Action::GetOrSet);
        let slot = Some(routing::slot_of(key));
        self.entries.push(Entry { end: self.bytes.len(), action, slot, is_lookup });
    }

    fn add_operation(&mut self, line: &[u8]) -> Result<()> {
        let (key, size, operation, ttl) = trace_fields(line).context(
            "expected a timestamp, a key, its size, the value's size, a client, an operation and a TTL",
        )?;
        ensure!(size <= 512 << 20, "a value has at most 512 MiB");
        let set = |option| Action::Set { size, ttl, option };
        let action = match &*operation.to_ascii_lowercase() {
            b"get" | b"gets" => Action::Get,
            // A trace does not say which values are numbers, so a counter's change is a store.
            b"set" | b"cas" | b"incr" | b"decr" => set(None),
            b"add" => set(Some(*b"NX")),
            b"replace" => set(Some(*b"XX")),
            b"append" | b"prepend" => Action::Append { size },
            b"delete" => Action::Delete,
            _ => bail!("unknown operation '{}'", operation.escape_ascii()),
        };
        self.largest_value = self.largest_value.max(size);
        self.add_key(key, action);
        Ok(())
    }

    /// `transactions` has what each client has sent since its MULTI.
    fn add_command(
        &mut self,
        line: &[u8],
        transactions: &mut HashMap<Vec<u8>, Vec<Words>>,
    ) -> Result<()> {
        let (database, client, words) =
            monitor_fields(line).context("expected a line of MONITOR")?;
        let name = &words[0][..];
        let blocks =
            is_among("XREAD XREADGROUP", name) && words.iter().any(|it| is_among("BLOCK", it));
        let is_left_out =
            is_among(LEFT_OUT, name) || routing::is_about_subscriptions(name) || blocks;
        let is_end = is_among("EXEC DISCARD", name);
        match transactions.get_mut(client) {
            // The script that ran it runs it again.
            _ if client == b"lua" => {}
            _ if is_left_out => self.left_out += 1,
            _ if is_among("MULTI", name) => _ = transactions.insert(client.to_vec(), vec![words]),
            Some(commands) => {
                commands.push(words);
                if is_end {
                    self.add_request(&transactions.remove(client).unwrap_or_default(), database);
                }
            }
            None if is_end => self.left_out += 1,
            None => self.add_request(&[words], database),
        }
        Ok(())
    }

    fn add_request(&mut self, commands: &[Words], database: u32) {
        for words in commands {
            push_header(&mut self.bytes, b'*', words.len());
            words.iter().for_each(|word| push_bulk(&mut self.bytes, word));
        }
        let key = commands.iter().find_map(|words| Some(&words[routing::key_index(words)?]));
        self.entries.push(Entry {
            end: self.bytes.len(),
            action: Action::Send { replies: commands.len() as u32, database },
            slot: key.map(|key| routing::slot_of(key)),
            is_lookup: is_among("GET GETEX HGET HGETALL", &commands[0][0]),
        });
    }
}

impl Format {
    fn of(line: &[u8]) -> Self {
        let has = |text: &[u8]| line.windows(text.len()).any(|window| window == text);
        match line.iter().filter(|&&byte| byte == b',').count() {
            _ if has(b" [") && has(b"] \"") => Self::Monitor,
            6.. => Self::Trace,
            _ => Self::Keys,
        }
    }
}

fn number(text: &[u8]) -> Option<u32> {
    str::from_utf8(text).ok()?.trim().parse().ok()
}

fn split_at<'a>(text: &'a [u8], separator: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let at = text.windows(separator.len()).position(|window| window == separator)?;
    Some((&text[..at], &text[at + separator.len()..]))
}

/// The key, the value's size, the operation and the TTL. Keys may hold commas.
fn trace_fields(line: &[u8]) -> Option<(&[u8], u32, &[u8], u32)> {
    let fields = Vec::from_iter(split_at(line, b",")?.1.rsplitn(6, |&byte| byte == b','));
    let [ttl, operation, _, size, _, key] = fields[..] else { return None };
    Some((key, number(size)?, operation.trim_ascii(), number(ttl)?))
}

/// The database, the client and the command of `1.5 [0 127.0.0.1:5000] "GET" "key"`.
fn monitor_fields(line: &[u8]) -> Option<(u32, &[u8], Words)> {
    let (origin, quoted) = split_at(split_at(line, b" [")?.1, b"] \"")?;
    let (database, client) = split_at(origin, b" ")?;
    let (mut words, mut word, mut rest) = (Vec::new(), Vec::new(), quoted);
    loop {
        let (byte, len) = match rest {
            b"\"" | [b'"', b' ', b'"', ..] => {
                words.push(std::mem::take(&mut word));
                match rest.get(3..) {
                    Some(next) => rest = next,
                    None => return Some((number(database)?, client, words)),
                }
                continue;
            }
            [b'\\', b'x', high, low, ..] => {
                (u8::from_str_radix(str::from_utf8(&[*high, *low]).ok()?, 16).ok()?, 4)
            }
            [b'\\', letter, ..] => {
                let control = b"abtn..r".iter().position(|known| known == letter && *known != b'.');
                (control.map_or(*letter, |place| 7 + place as u8), 2)
            }
            [] | [b'"', ..] => return None,
            [byte, ..] => (*byte, 1),
        };
        word.push(byte);
        rest = &rest[len..];
    }
}
