//! Compares a server with its copy, key by key, while the server takes writes.
//!
//! A key that seems to differ is read again: on the source, on the copy once that has caught up, and
//! on the source once more. It differs only if the source has stood still meanwhile.

use super::Findings;
use super::fingerprint::{self, Fingerprint};
use super::remote::{Remote, Value};
use minium_base::config::Config;
use minium_base::words::quote;
use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, Instant};

/// How often a key that keeps changing is tried.
const ROUNDS: usize = 10;
const LONGEST_LAG: Duration = Duration::from_secs(60);

struct Comparison<'a, 'f> {
    config: &'a Config,
    findings: &'a mut Findings<'f>,
    has_deadlines: bool,
    db: usize,
    /// Those of this database that have been named, as a scan may come to a key twice.
    named: BTreeSet<Vec<u8>>,
}

pub fn run(
    [mut source, mut copy]: [Remote; 2],
    config: &Config,
    findings: &mut Findings<'_>,
) -> io::Result<()> {
    let [own, other] = [&mut source, &mut copy].map(|it| it.info_field("server", "run_id"));
    if own?.is_some_and(|own| other.is_ok_and(|other| other == Some(own))) {
        return Err(copy.failure("it is the source itself"));
    }
    catch_up(&mut source, &mut copy)?;
    let description = source.try_call(&[b"COMMAND", b"INFO", b"pexpiretime"])?;
    let has_deadlines = description.items() != [Value::Null];
    if !has_deadlines {
        findings.note("note", "the source has no PEXPIRETIME, so deadlines are not compared")?;
    }
    libraries(&mut source, &mut copy, findings)?;
    let mut compared = 0;
    for db in BTreeSet::from_iter([source.databases()?, copy.databases()?].concat()) {
        if !(source.select(db)? && copy.select(db)?) {
            findings.problem("database", format_args!("only one of the two has db {db}"))?;
            continue;
        }
        let mut it = Comparison { config, findings, has_deadlines, db, named: BTreeSet::new() };
        source.scan(db, |source, keys| {
            compared += keys.len();
            let (ours, theirs) = (it.read(source, keys)?, it.read(&mut copy, keys)?);
            let pairs = keys.iter().zip(ours.iter().zip(&theirs));
            let suspects = pairs.filter(|(_, (our, their))| our != their).map(|(&key, _)| key);
            it.settle(source, &mut copy, suspects.collect())
        })?;
        copy.scan(db, |copy, keys| {
            source.send(keys.iter().map(|&key| [b"EXISTS", key]))?;
            let mut suspects = Vec::new();
            for &key in keys {
                suspects.extend((source.read()?.bytes() == b"0").then_some(key));
            }
            it.settle(&mut source, copy, suspects)
        })?;
    }
    findings.note("keys compared", compared)
}

impl Comparison<'_, '_> {
    fn read(&self, remote: &mut Remote, keys: &[&[u8]]) -> io::Result<Vec<Option<Fingerprint>>> {
        let names = &[&b"DUMP"[..], b"PEXPIRETIME"][..1 + usize::from(self.has_deadlines)];
        remote.send(keys.iter().flat_map(|&key| names.iter().map(move |&name| [name, key])))?;
        let read = |_| {
            let payload = remote.read()?;
            let deadline =
                if self.has_deadlines { remote.read()?.bytes().into() } else { Vec::new() };
            let content = || fingerprint::of_payload(payload.bytes(), self.config);
            Ok((payload != Value::Null).then(|| Fingerprint { content: content(), deadline }))
        };
        keys.iter().map(read).collect()
    }

    /// Names those of `suspects` that do differ.
    fn settle(
        &mut self,
        source: &mut Remote,
        copy: &mut Remote,
        mut suspects: Vec<&[u8]>,
    ) -> io::Result<()> {
        suspects.retain(|key| !self.named.contains(*key));
        let mut verdicts = Vec::new();
        // A key may also change and change back, so it must differ in two rounds.
        for round in 0..ROUNDS {
            if suspects.is_empty() {
                break;
            }
            let before = self.read(source, &suspects)?;
            catch_up(source, copy)?;
            let (copied, after) = (self.read(copy, &suspects)?, self.read(source, &suspects)?);
            let mut readings = before.iter().zip(&copied).zip(&after);
            suspects.retain(|&key| {
                let ((before, copied), after) = readings.next().expect("one for each key");
                let is_equal = copied == before || copied == after;
                let is_settled = !is_equal && before == after && round > 0;
                verdicts.extend(is_settled.then(|| (key, difference(before, copied))));
                !is_equal && !is_settled
            });
        }
        for (key, verdict) in verdicts {
            self.findings
                .problem("key", format_args!("{} in db {} {verdict}", quote(key), self.db))?;
            self.named.insert(key.into());
        }
        for key in suspects {
            let text =
                format_args!("{} in db {} changes too often to be compared", quote(key), self.db);
            self.findings.note("note", text)?;
            self.named.insert(key.into());
        }
        Ok(())
    }
}

fn difference(source: &Option<Fingerprint>, copy: &Option<Fingerprint>) -> &'static str {
    match (source, copy) {
        (None, _) => "is only on the copy",
        (_, None) => "is missing from the copy",
        (Some(source), Some(copy)) if source.content == copy.content => "has another deadline",
        _ => "has another value",
    }
}

/// If the copy follows the source, waits until it has every write that the source has by now.
fn catch_up(source: &mut Remote, copy: &mut Remote) -> io::Result<()> {
    let position = |remote: &mut Remote| -> io::Result<_> {
        let fields = remote.info("replication")?;
        let field = |name| fields.iter().find(|(it, _)| it == name).map(|(_, value)| value.clone());
        // Every key that is written from then on would be named, and the cause lost among them.
        if let Some(cause) = field("master_link_error") {
            return Err(remote.failure(format!("it has stopped following its primary: {cause}")));
        }
        let offset = field("master_repl_offset").and_then(|offset| offset.parse::<u64>().ok());
        Ok((
            field("master_replid"),
            offset,
            field("master_link_status").is_some_and(|it| it == "up"),
        ))
    };
    let ((id, wanted, _), start) = (position(source)?, Instant::now());
    loop {
        let (own_id, offset, is_following) = position(copy)?;
        if !is_following || own_id != id || offset >= wanted {
            return Ok(());
        }
        if start.elapsed() > LONGEST_LAG {
            return Err(copy.failure("it is over a minute behind the source"));
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn libraries(
    source: &mut Remote,
    copy: &mut Remote,
    findings: &mut Findings<'_>,
) -> io::Result<()> {
    let [ours, theirs] = [source, copy].map(|remote| {
        match remote.try_call(&[b"FUNCTION", b"LIST", b"WITHCODE"])? {
            // Redis 6 has none.
            Value::Error(error) if !error.starts_with("ERR unknown command") => {
                Err(remote.failure(error))
            }
            list => {
                let entry = |it: &Value| {
                    (it.field("library_name").text(), it.field("library_code").bytes().to_vec())
                };
                Ok(BTreeSet::from_iter(list.items().iter().map(entry)))
            }
        }
    });
    let (ours, theirs) = (ours?, theirs?);
    let names = BTreeSet::from_iter(ours.symmetric_difference(&theirs).map(|(name, _)| name));
    names
        .into_iter()
        .try_for_each(|name| findings.problem("library", format_args!("{name} differs")))
}
