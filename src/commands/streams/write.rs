//! Adding and deleting entries.

use super::delete::{XDEL, parse_references};
use super::ids::{self, NewId};
use super::limit_from;
use super::producers::Message;
use crate::engine::prelude::*;
use arrayvec::ArrayString;
use minium_base::UnixMs;
use minium_keyspace::aof_rewrite::id_text;
use minium_types::value::stream::{Id, Keep, Limits, MAX_BYTES, References, Stream, Trim, Trimmed};
use minium_types::value::{Collection, Value};

pub const COMMANDS: &[Command] = &[
    Command::new("xadd", -5, "write denyoom fast @stream", xadd)
        .keys(&[KeySpec::at(1, "RW update")])
        .prefetch(prefetch_tail)
        .tips("nondeterministic_output")
        .journaled(Journaled::ByHandler)
        .usage(
            "<key> [NOMKSTREAM] [KEEPREF | DELREF | ACKED] [IDMPAUTO <pid> | IDMP (<pid> <iid>)] \
             [(MAXLEN | MINID) [= | ~] <threshold> [LIMIT \
             <count:int>]] (* | <id>) (<field> <value>)...",
        )
        .about("5.0.0", "Adds an entry at the end of a stream, and can trim its start."),
    Command::new("xtrim", -4, "write @stream", xtrim)
        .keys(&[KeySpec::at(1, "RW delete")])
        .tips("nondeterministic_output")
        .journaled(Journaled::ByHandler)
        .usage("<key> ((MAXLEN | MINID) [= | ~] <threshold> [LIMIT <count:int>] [KEEPREF | DELREF | ACKED])")
        .about("5.0.0", "Drops a stream's oldest entries, down to a length or up to an ID."),
    Command::new("xdel", -3, "write fast @stream", xdel)
        .keys(&[KeySpec::at(1, "RW delete")])
        .usage("<key> <id>...")
        .about("5.0.0", "Drops entries from a stream by ID."),
    Command::new("xsetid", -3, "write denyoom fast @stream", xsetid)
        .keys(&[KeySpec::at(1, "RW update")])
        .usage(
            "<key> <last-id> [ENTRIESADDED <entries-added:int>] [MAXDELETEDID \
             <max-deleted-id>]",
        )
        .about("5.0.0", "Overwrites a stream's last ID and its counters."),
];

/// Two 64-bit numbers and a dash.
const MAX_ID_LEN: usize = 41;
const XADD: Event = Event(Class::Stream, "xadd");
const XTRIM: Event = Event(Class::Stream, "xtrim");

fn prefetch_tail(value: &Value, _: &[&[u8]], round: u8) {
    if let Some(stream) = Stream::of(value) {
        stream.prefetch(round);
    }
}

/// The options that XADD and XTRIM share.
#[derive(Default)]
struct TrimOptions {
    keep: Option<Keep>,
    is_approximate: bool,
    limit: Option<i64>,
    references: Option<References>,
}

impl TrimOptions {
    /// Reads one option, if `words` starts with one, and returns the words after it.
    #[inline(always)]
    fn take<'a>(&mut self, words: &'a [&'a [u8]]) -> Result<Option<&'a [&'a [u8]]>, Error> {
        if let ([option, rest @ ..], None) = (words, self.references)
            && let Some(references) = parse_references(option)
        {
            self.references = Some(references);
            return Ok(Some(rest));
        }
        let [option, value, rest @ ..] = words else { return Ok(None) };
        let is_maxlen = option.is("maxlen");
        if is_maxlen || option.is("minid") {
            if self.keep.is_some() {
                return Err(Error::Fixed(
                    "ERR syntax error, MAXLEN and MINID options at the same time are not compatible",
                ));
            }
            let (threshold, rest) = match (*value, rest) {
                (b"~" | b"=", [threshold, rest @ ..]) => (threshold, rest),
                _ => (value, rest),
            };
            self.is_approximate = matches!(*value, b"~");
            self.keep = Some(if is_maxlen {
                let len = usize::try_from(threshold.integer()?);
                Keep::Newest(
                    len.map_err(|_| Error::Fixed("ERR The MAXLEN argument must be >= 0."))?,
                )
            } else {
                Keep::From(ids::exact(threshold)?)
            });
            Ok(Some(rest))
        } else if option.is("limit") {
            match value.integer()? {
                ..0 => return Err(Error::Fixed("ERR The LIMIT argument must be >= 0.")),
                limit => self.limit = Some(limit),
            }
            Ok(Some(rest))
        } else {
            Ok(None)
        }
    }

    #[inline(always)]
    fn trim(&self, db: &Db<'_>) -> Result<Trim, Error> {
        match (self.limit, self.is_approximate) {
            (Some(1..), _) if self.keep.is_none() => Err(Error::Fixed(
                "ERR syntax error, LIMIT cannot be used without specifying a trimming strategy",
            )),
            // Redis leaves the LIMIT in when it records what `~` came to.
            (Some(_), false) if !db.is_replaying() => Err(Error::Fixed(
                "ERR syntax error, LIMIT cannot be used without the special ~ option",
            )),
            (Some(limit), true) => Ok(Trim::Nodes { most: limit_from(limit) }),
            (None, true) => Ok(Trim::Nodes {
                most: match db.config().stream_node_max_entries {
                    0 => 10_000,
                    entries => 100 * entries.min(10_000),
                },
            }),
            (_, false) => Ok(Trim::Exact),
        }
    }

    #[inline(always)]
    fn apply(&self, stream: &mut Stream, trim: Trim) -> Trimmed {
        let references = self.references.unwrap_or_default();
        self.keep.map(|keep| stream.trim(keep, trim, references)).unwrap_or_default()
    }
}

fn xadd(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (mut options, mut creates, mut words) = (TrimOptions::default(), true, args.from(2));
    let mut message = None;
    let (new_id, words) = loop {
        words = match words {
            [] => break (NewId::Automatic, words),
            [b"*", rest @ ..] => break (NewId::Automatic, rest),
            _ if let Some(rest) = options.take(words)? => rest,
            [option, rest @ ..] if option.is("nomkstream") => {
                creates = false;
                rest
            }
            _ if let Some(rest) = Message::take(words, &mut message)? => rest,
            [id, rest @ ..] => {
                let id = NewId::parse(id)?;
                // A log has the ID that the first try got.
                if message.is_some() && !db.is_replaying() {
                    return Err(Error::Fixed(
                        "ERR syntax error, IDMP/IDMPAUTO can be used only with auto-generated IDs",
                    ));
                }
                break (id, rest);
            }
        };
    };
    let (key, config, now) = (args.key(1), db.config(), db.wall_clock());
    let trim = options.trim(db)?;
    if words.is_empty() || !words.len().is_multiple_of(2) {
        return Err(Error::Arity);
    } else if new_id == NewId::Exact(Id::ZERO) {
        return Err(Error::Fixed("ERR The ID specified in XADD must be greater than 0-0"));
    }

    let (message, is_replaying) = (message.map(|it| it.identify(words)), db.is_replaying());
    let mut slot = db.slot(key);
    let last_id = match slot.get_mut::<Stream>()? {
        Some(stream) => {
            let replayed = is_replaying.then_some(new_id);
            if let Some(id) = message.as_ref().and_then(|it| it.first_try(stream, replayed, now)) {
                ids::reply(reply, id);
                return Ok(());
            }
            stream.log().last_id
        }
        None if creates => Id::ZERO,
        None => {
            reply.null();
            return Ok(());
        }
    };
    let id = id_after(last_id, new_id, now)?;
    if words.iter().map(|word| word.len()).sum::<usize>() > MAX_BYTES {
        return Err(Error::Fixed("ERR Elements are too large to be stored"));
    }

    if !slot.exists() {
        slot.set(Stream::default(), None);
    }
    let stream = slot.get_mut::<Stream>()?.expect("it exists");
    let limits =
        Limits { bytes: config.stream_node_max_bytes, entries: config.stream_node_max_entries };
    stream.log_mut().push(id, words, limits);
    let trimmed = options.apply(stream, trim);
    if let Some(message) = &message {
        if message.remember(stream, id, (config, now)) {
            slot.reschedule();
        }
        db.changed(key, XADD);
    } else {
        db.changed_in_same_form(key, XADD);
    }
    if trimmed.count > 0 {
        db.changed_without_waking(key, XTRIM);
    }
    if db.effects.journal.is_on() {
        let references = options.references.unwrap_or_default();
        let trims_plainly =
            trimmed.count > 0 && references == References::Keep && message.is_none();
        record_xadd(db, key, id, trims_plainly, words);
        // Not as XADD IDMP, which a replica would skip if it had yet to forget an earlier try.
        message.inspect(|message| message.record(db, key, id));
        if trimmed.count > 0 && !trims_plainly {
            record_trim(db, key, references, trimmed);
        }
    }
    ids::reply(reply, id);
    Ok(())
}

#[inline(always)]
fn id_after(last_id: Id, new_id: NewId, now: UnixMs) -> Result<Id, Error> {
    let Some(next) = last_id.next() else {
        return Err(Error::Fixed(
            "ERR The stream has exhausted the last possible ID, unable to add more items",
        ));
    };
    match new_id {
        NewId::Automatic => Ok(next.max(Id { ms: now as u64, seq: 0 })),
        NewId::Within(ms) if ms >= next.ms => Ok(next.max(Id { ms, seq: 0 })),
        NewId::Exact(id) if id >= next => Ok(id),
        _ => Err(Error::Fixed(
            "ERR The ID specified in XADD is equal or smaller than the target stream top item",
        )),
    }
}

fn xtrim(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (mut options, mut words) = (TrimOptions::default(), args.from(2));
    while !words.is_empty() {
        words = options.take(words)?.ok_or(Error::SYNTAX)?;
    }
    if options.keep.is_none() && options.limit == Some(0) {
        return Err(Error::Fixed(
            "ERR syntax error, XTRIM must be called with a trimming strategy",
        ));
    }
    let (key, trim) = (args.key(1), options.trim(db)?);
    let stream = db.get_mut::<Stream>(key)?;
    let trimmed = stream.map(|stream| options.apply(stream, trim)).unwrap_or_default();
    if trimmed.count > 0 {
        db.changed_without_waking(key, XTRIM);
        if db.effects.journal.is_on() {
            record_trim(db, key, options.references.unwrap_or_default(), trimmed);
        }
    }
    reply.count(trimmed.count);
    Ok(())
}

fn xdel(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let key = args.key(1);
    let deleted = match db.get_mut::<Stream>(key)? {
        Some(stream) => {
            let ids = ids::all_exact(args.from(2))?;
            ids.into_iter().filter(|&id| stream.log_mut().remove(id)).count()
        }
        None => 0,
    };
    if deleted > 0 {
        db.changed_without_waking(key, XDEL);
    }
    reply.count(deleted);
    Ok(())
}

fn xsetid(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let too_small = |what: &str, than: &str| {
        Err(format!("ERR The {what} specified in XSETID is smaller than {than}").into())
    };
    let (key, id) = (args.key(1), ids::exact(args[2])?);
    let (mut entries_added, mut max_deleted_id) = (None, Id::ZERO);
    for option in args.from(3).chunks(2) {
        match option {
            [name, count] if name.is("entriesadded") => match count.integer()? {
                ..0 => return Err(Error::Fixed("ERR entries_added must be positive")),
                count => entries_added = Some(count as u64),
            },
            [name, word] if name.is("maxdeletedid") => {
                max_deleted_id = ids::exact(word)?;
                if id < max_deleted_id {
                    return too_small("ID", "the provided max_deleted_entry_id");
                }
            }
            _ => return Err(Error::SYNTAX),
        }
    }

    let log = db.get_mut::<Stream>(key)?.ok_or(Error::NO_SUCH_KEY)?.log_mut();
    if id < log.max_deleted_id {
        return too_small("ID", "current max_deleted_entry_id");
    } else if log.last().is_some_and(|last| id < last.id) {
        return too_small("ID", "the target stream top item");
    } else if entries_added.is_some_and(|added| added < log.len() as u64) {
        return too_small("entries_added", "the target stream length");
    }
    log.last_id = id;
    log.entries_added = entries_added.unwrap_or(log.entries_added);
    if max_deleted_id != Id::ZERO {
        log.max_deleted_id = max_deleted_id;
    }
    db.changed_without_waking(key, Event(Class::StreamState, "xsetid"));
    reply.ok();
    Ok(())
}

fn record_xadd(db: &mut Db<'_>, key: Key<'_>, id: Id, trims: bool, fields: &[&[u8]]) {
    let mut digits = itoa::Buffer::new();
    let mut text = ArrayString::<MAX_ID_LEN>::new();
    text.push_str(digits.format(id.ms));
    text.push('-');
    text.push_str(digits.format(id.seq));
    if trims {
        let len = digits.format(stored_len(db, key)).as_bytes();
        db.record(&[b"XADD", key.bytes, b"MAXLEN", len, text.as_bytes()], fields);
    } else {
        db.record(&[b"XADD", key.bytes, text.as_bytes()], fields);
    }
}

fn record_trim(db: &mut Db<'_>, key: Key<'_>, references: References, trimmed: Trimmed) {
    let mut digits = itoa::Buffer::new();
    let len = digits.format(stored_len(db, key)).as_bytes();
    let mut record = |rest: &[&[u8]]| db.record(&[b"XTRIM", key.bytes], rest);
    match (references, trimmed.last_id.next()) {
        (References::Keep, _) => record(&[b"MAXLEN", len]),
        (References::Delete, _) => record(&[b"DELREF", b"MAXLEN", len]),
        // Where entries are spared, how far a length reaches depends on the nodes too.
        (References::Respect, Some(least)) => record(&[b"ACKED", b"MINID", &id_text(least)]),
        (References::Respect, None) => record(&[b"ACKED", b"MAXLEN", b"0"]),
    }
}

/// How much `~` trims depends on where nodes end, so the length that it came to is recorded.
fn stored_len(db: &Db<'_>, key: Key<'_>) -> usize {
    let stream = db.stored(key).and_then(|record| record.collection::<Stream>().ok());
    stream.map_or(0, |stream| stream.log().len())
}
