//! XREAD and XREADGROUP, which follow several streams and can wait for them.

use super::ids::{self, Ids};
use super::reply_id_and_fields;
use super::{Visit, group_mut, limit_from, no_key_or_group, reply_each, reply_entry};
use crate::engine::args::deadline_after_millis;
use crate::engine::prelude::*;
use minium_base::{UnixMs, integer};
use minium_keyspace::waiters::{Wait, Waiter};
use minium_types::value::Kind;
use minium_types::value::stream::{Delivery, Entry, Group, Id, Log, Stream};
use std::ops::Range;

pub const COMMANDS: &[Command] = &[
    Command::new("xread", -4, "readonly blocking @stream", |db, args, reply| {
        read(db, args, reply, false)
    })
    .keys(&[KeySpec::half_after("STREAMS", 1, "RO access")])
    .find_keys_with(find_keys)
    .usage("[COUNT <count:int>] [BLOCK <milliseconds:int>] STREAMS (<key>... <id>...)")
    .about("5.0.0", "Reads what follows an ID in each of several streams, and can wait for it."),
    Command::new("xreadgroup", -7, "write blocking @stream", |db, args, reply| {
        read(db, args, reply, true)
    })
    .keys(&[KeySpec::half_after("STREAMS", 4, "RO access")])
    .find_keys_with(find_keys)
    .journaled(Journaled::ByHandler)
    .waits_on_if(has_read_all)
    .usage(
        "GROUP (<group> <consumer>) [COUNT <count:int>] [BLOCK \
             <milliseconds:int>] [CLAIM <min-idle-time:int>] [NOACK] STREAMS (<key>... <id>...)",
    )
    .about("5.0.0", "Hands a consumer its group's next entries, or its own pending ones."),
];

/// What `>` stands for: the entries that the group has yet to read.
const UNDELIVERED: Id = Id::MAX;

/// Steps over options, since a group or a consumer may itself be called STREAMS.
fn find_keys(words: &[&[u8]], visit: &mut dyn FnMut(usize)) {
    let mut position = 1;
    while let Some(option) = words.get(position) {
        position += 1;
        if option.is("streams") {
            return (position..position + (words.len() - position) / 2).for_each(visit);
        } else if option.is("group") {
            position += 2;
        } else if option.is("count") || option.is("block") || option.is("claim") {
            position += 1;
        }
    }
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    group: &'a [u8],
    consumer: &'a [u8],
}

struct Options<'a> {
    reader: Option<Reader<'a>>,
    count: usize,
    expects_ack: bool,
    /// CLAIM: pending entries that have been idle for this long come before new ones.
    min_idle: Option<i64>,
    blocks: bool,
    deadline: Option<UnixMs>,
    /// The positions of the keys. As many IDs follow them.
    keys: Range<usize>,
}

impl<'a> Options<'a> {
    fn parse(args: &Args<'a>, is_grouped: bool, now: UnixMs) -> Result<Self, Error> {
        let only_grouped = |option: &str| {
            let text = "option is only supported by XREADGROUP. You called XREAD instead.";
            if is_grouped { Ok(()) } else { Err(format!("ERR The {option} {text}")) }
        };
        let (mut reader, mut count, mut expects_ack) = (None, usize::MAX, true);
        let (mut blocks, mut deadline, mut min_idle) = (false, None, None);
        let mut words = args.from(1);
        let streams = loop {
            words = match words {
                [option, rest @ ..] if option.is("streams") && !rest.is_empty() => break rest,
                [option, value, rest @ ..] if option.is("count") => {
                    count = limit_from(value.integer()?);
                    rest
                }
                [option, millis, rest @ ..] if option.is("block") => {
                    let millis = integer::parse(millis)
                        .ok_or(Error::Fixed("ERR timeout is not an integer or out of range"))?;
                    (blocks, deadline) = (true, deadline_after_millis(millis, now)?);
                    rest
                }
                [option, millis, rest @ ..] if option.is("claim") => {
                    only_grouped("CLAIM")?;
                    min_idle = Some(parse_min_idle(millis)?);
                    rest
                }
                [option, group, consumer, rest @ ..] if option.is("group") => {
                    only_grouped("GROUP")?;
                    reader = Some(Reader { group, consumer });
                    rest
                }
                [option, rest @ ..] if option.is("noack") => {
                    only_grouped("NOACK")?;
                    expects_ack = false;
                    rest
                }
                _ => return Err(Error::SYNTAX),
            };
        };
        if !streams.len().is_multiple_of(2) {
            let (name, id) =
                if is_grouped { ("xreadgroup", "ID or '>'") } else { ("xread", "ID, '+', or '$'") };
            let rule = format!("for each stream key an {id} must be specified.");
            return Err(format!("ERR Unbalanced '{name}' list of streams: {rule}").into());
        } else if is_grouped && reader.is_none() {
            return Err(Error::Fixed("ERR Missing GROUP option for XREADGROUP"));
        }
        let keys = args.len() - streams.len()..args.len() - streams.len() / 2;
        Ok(Self { reader, count, expects_ack, min_idle, blocks, deadline, keys })
    }
}

fn parse_min_idle(word: &[u8]) -> Result<i64, Error> {
    match integer::parse(word) {
        None => Err(Error::Fixed("ERR min-idle-time is not an integer or out of range")),
        Some(..0) => Err(Error::Fixed("ERR min-idle-time must be a positive integer")),
        Some(millis) => Ok(millis),
    }
}

fn read(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply, is_grouped: bool) -> Outcome {
    let mut options = Options::parse(args, is_grouped, db.now())?;
    let keys = options.keys.clone();
    let mut after = Ids::new();
    for position in keys.clone() {
        let (key, word) = (args.key(position), args[position + keys.len()]);
        let stream = db.get::<Stream>(key)?;
        after.push(match options.reader {
            None => start_for_anyone(word, stream.map(Stream::log))?,
            Some(reader) if stream.is_some_and(|it| it.group(reader.group).is_some()) => {
                start_for_group(word)?
            }
            Some(reader) => return Err(missing_group(key, reader)),
        });
    }

    let (start, mut served) = (reply.mark(), 0);
    for (position, &after) in keys.clone().zip(&after) {
        let (key, section) = (args.key(position), reply.mark());
        if !reply.resp3 {
            reply.array(2);
        }
        reply.bulk(key.bytes);
        // As in Redis, CLAIM does not apply from the first stream whose history is read.
        options.min_idle.take_if(|_| after != UNDELIVERED);
        let has_answer = match options.reader {
            Some(reader) => read_for_group(db, key, reader, after, &options, reply)?,
            None => db.get::<Stream>(key)?.zip(after.next()).is_some_and(|(stream, least)| {
                let entries = stream.log().range(least, Id::MAX).take(options.count);
                reply_each(reply, entries, reply_entry) > 0
            }),
        };
        if has_answer { served += 1 } else { reply.rewind(section) }
    }

    if served > 0 {
        reply.insert_at(start, |it| if it.resp3 { it.map(served) } else { it.array(served) });
    } else if options.blocks {
        if let (Some(reader), Some(min_idle)) = (options.reader, options.min_idle) {
            keys.clone().try_for_each(|at| await_idle_entry(db, args.key(at), reader, min_idle))?;
        }
        // `$` means the end of the stream as it is now, not as it will be after the wait.
        let rewrites = (keys.end..).zip(after).filter(|&(position, _)| args[position] == b"$");
        let rewrites = rewrites.map(|(at, id)| (at, format!("{}-{}", id.ms, id.seq).into()));
        let rewrites = rewrites.collect();
        let wait = Wait::new(keys, Kind::Stream, options.deadline);
        return Err(Wait { minds_loss: is_grouped, rewrites, ..wait }.into());
    } else {
        reply.null_array();
    }
    Ok(())
}

/// Every blocked consumer of a group hears of a new entry, and all but the first find it gone.
fn has_read_all(db: &mut Db<'_>, key: Key<'_>, waiter: &Waiter) -> bool {
    let (words, keys, now) = (&waiter.words, &waiter.wait.keys, db.wall_clock());
    // GROUP is the first option then, and CLAIM is not given.
    let is_plain = |at: usize| !words[at].is("group") && !words[at].is("claim");
    if keys.len() > 1 || !words[1].is("group") || !(4..keys.start).all(is_plain) {
        return false;
    }
    let Ok(Some((group, log))) = group_mut(db, key, &words[2]) else { return false };
    let consumer = group.find_consumer(&words[3]).filter(|_| group.progress.last_id >= log.last_id);
    consumer.map(|consumer| group[consumer].seen_time = now).is_some()
}

/// Has a reader that is about to block run again when there may be an entry to claim.
fn await_idle_entry(db: &mut Db<'_>, key: Key<'_>, reader: Reader<'_>, min_idle: i64) -> Outcome {
    /// Alarms are rounded up to this, so that those of many streams ring together.
    const STEP_MS: i64 = 16;
    let (now, index) = (db.now(), db.index());
    let Some((group, log)) = db.get_mut::<Stream>(key)?.and_then(|it| it.group_mut(reader.group))
    else {
        return Ok(());
    };
    // Entries that become pending meanwhile wake nobody, so it also looks now and then.
    let look = now + min_idle.clamp(100, 1000);
    let oldest = group.by_age().find(|&(id, _)| log.get(id).is_some());
    let time = oldest.map_or(look, |(_, delivery)| delivery.idle_from(min_idle).clamp(now, look));
    db.waiters_of(key).set_alarm(index, key.bytes, (time / STEP_MS + 1) * STEP_MS);
    Ok(())
}

fn missing_group(key: Key<'_>, reader: Reader<'_>) -> Error {
    no_key_or_group(key.bytes, reader.group, " in XREADGROUP with GROUP option")
}

/// The ID after which XREAD reads.
fn start_for_anyone(word: &[u8], log: Option<&Log>) -> Result<Id, Error> {
    match word {
        b"$" => Ok(log.map_or(Id::ZERO, |log| log.last_id)),
        b"+" => Ok(log.and_then(|log| log.last()?.id.previous()).unwrap_or_default()),
        b">" => Err(Error::Fixed(
            "ERR The > ID can be specified only when calling XREADGROUP using the GROUP <group> \
             <consumer> option.",
        )),
        _ => ids::exact(word),
    }
}

/// The ID after which XREADGROUP reads a consumer's pending entries, or `UNDELIVERED`.
fn start_for_group(word: &[u8]) -> Result<Id, Error> {
    match *word {
        [b'>'] => Ok(UNDELIVERED),
        [symbol @ (b'$' | b'+')] => Err(format!(
            "ERR The {0} ID is meaningless in the context of XREADGROUP: you want to read the \
             history of this consumer by specifying a proper ID, or use the > ID to get new \
             messages. The {0} ID would just return an empty result set.",
            char::from(symbol)
        )
        .into()),
        _ => ids::exact(word),
    }
}

/// Writes an array of entries, and says whether it belongs in the reply.
fn read_for_group(
    db: &mut Db<'_>,
    key: Key<'_>,
    reader: Reader<'_>,
    after: Id,
    options: &Options<'_>,
    reply: &mut Reply,
) -> Result<bool, Error> {
    let now = db.wall_clock();
    let (group, log) =
        group_mut(db, key, reader.group)?.ok_or_else(|| missing_group(key, reader))?;
    let mut visit = Visit::begin(group, reader.consumer, now);
    if let Some(least) = after.next() {
        let pending = group[visit.consumer].pending().range(least..);
        let pending: Ids = pending.take(options.count).copied().collect();
        reply.array(pending.len());
        for id in pending {
            visit.touched.extend(deliver_again(group, log, id, now, reply).then_some(id));
        }
    } else if let Some(min_idle) = options.min_idle {
        let start = reply.mark();
        claim_idle(group, log, &mut visit, (min_idle, options.count, now), reply);
        let entries = group.deliver(log, options.expects_ack.then_some(visit.consumer), now);
        let mut len = visit.touched.len();
        for entry in entries.take(options.count - len) {
            reply_with_history(reply, entry, 0, 0);
            (len, visit.has_advanced) = (len + 1, true);
        }
        reply.insert_at(start, |reply| reply.array(len));
    } else {
        let entries = group.deliver(log, options.expects_ack.then_some(visit.consumer), now);
        visit.has_advanced = reply_each(reply, entries.take(options.count), reply_entry) > 0;
    }
    let has_answer = visit.has_advanced || !visit.touched.is_empty() || after != UNDELIVERED;
    visit.end(db, key, reader.group);
    Ok(has_answer)
}

/// Passes up to `count` idle entries to the visiting consumer, and writes them.
fn claim_idle(
    group: &mut Group,
    log: &Log,
    visit: &mut Visit,
    (min_idle, count, now): (i64, usize, UnixMs),
    reply: &mut Reply,
) {
    let idle = group.by_age().take_while(|(_, delivery)| delivery.idle_from(min_idle) <= now);
    for (entry, earlier) in idle.filter_map(|(id, it)| Some((log.get(id)?, it))).take(count) {
        visit.touched.push(entry.id);
        reply_with_history(reply, entry, now.saturating_sub(earlier.time).max(0), earlier.count);
    }
    for &id in &visit.touched {
        group.assign(id, Delivery::to(visit.consumer, now, group.pending()[&id].next_count()));
        group[visit.consumer].active_time = Some(now);
    }
}

fn reply_with_history(reply: &mut Reply, entry: Entry<'_>, idle: i64, deliveries: u64) {
    reply.array(4);
    reply_id_and_fields(reply, entry);
    reply.integer(idle);
    reply.integer(deliveries as i64);
}

/// Writes a pending entry, and says whether it still exists. If not, only its ID is left.
fn deliver_again(group: &mut Group, log: &Log, id: Id, now: UnixMs, reply: &mut Reply) -> bool {
    let Some(entry) = log.get(id) else {
        reply.array(2);
        ids::reply(reply, id);
        reply.null_array();
        return false;
    };
    let mut delivery = group.pending()[&id];
    (delivery.time, delivery.count) = (now, delivery.next_count());
    group.assign(id, delivery);
    reply_entry(reply, entry);
    true
}
