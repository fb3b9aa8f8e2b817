//! Streams: their nodes as listpacks, then their counters, then their groups.
//!
//! ```text
//! node    | live | deleted | count | name ... | 0 | entry ...
//! entry   | flags | ms | seq | value ...              | elements |     with the node's names
//!         | flags | ms | seq | count | name value ... | elements |     with its own
//! ```
//!
//! `ms` and `seq` are each the difference from the node's ID, which is stored before it.

use super::input::within;
use super::listpack::{self, Builder};
use super::{Fault, Input, Output, Result, Text, ensure, tag};
use crate::encoding::stream_node::Node;
use crate::value::stream::{Delivery, Group, Id, Limits, Log, MAX_BYTES, Progress, Stream};
use crate::value::stream::{Producers, Retention};
use minium_base::config::Config;
use std::collections::BTreeMap;

const DELETED: i64 = 1;
const SHARES_NAMES: i64 = 2;
const UNKNOWN_ENTRIES_READ: u64 = u64::MAX;
const NEVER_ACTIVE: i64 = -1;
/// Entries that share names take longer to read than their bytes suggest. Redis's default node
/// limits keep that within a hundred times.
const MAX_EXPANSION: usize = 4096;
const BAD_NODE: Fault = Fault::Damaged("a stream node is damaged");

/// The oldest layout that holds all of it.
#[inline]
pub fn tag_of(stream: &Stream) -> u8 {
    if stream.has_released() {
        tag::STREAM_5
    } else if stream.producers().is_some_and(Producers::is_worth_storing) {
        tag::STREAM_4
    } else {
        tag::STREAM_3
    }
}

pub fn encode(out: &mut Output, stream: &Stream) {
    let mut pack = Builder::default();
    out.count(stream.log().filled_node_count());
    stream.log().nodes().for_each(|node| encode_node(out, node, &mut pack));
    encode_rest(out, stream, usize::MAX);
}

pub fn encode_node(out: &mut Output, node: &Node, pack: &mut Builder) {
    let (base, names) = (node.first_id(), Vec::from_iter(node.names()));
    pack.start();
    [node.len(), 0, names.len()].into_iter().for_each(|count| pack.integer(count as i64));
    names.iter().for_each(|name| pack.string(name));
    pack.integer(0);
    for entry in node.entries_from(Id::ZERO) {
        let (fields, shares_names) = (entry.fields().len() as i64, entry.shares_names());
        pack.integer(if shares_names { SHARES_NAMES } else { 0 });
        pack.integer(entry.id.ms.wrapping_sub(base.ms) as i64);
        pack.integer(entry.id.seq.wrapping_sub(base.seq) as i64);
        if !shares_names {
            pack.integer(fields);
        }
        for (name, value) in entry.fields() {
            if !shares_names {
                pack.string(name);
            }
            pack.string(value);
        }
        pack.integer(if shares_names { fields + 3 } else { 2 * fields + 4 });
    }
    out.count(16);
    out.raw_id(base);
    out.string(pack.finish());
}

pub fn encode_pending(out: &mut Output, id: Id, delivery: Option<&Delivery>) {
    out.raw_id(id);
    if let Some(delivery) = delivery {
        out.raw(&delivery.time.to_le_bytes());
        out.length(delivery.count);
    }
}

/// Where `encode_rest` has left out the pending entries of a group, or of one of its consumers.
pub struct Gap {
    pub offset: usize,
    pub group: Box<[u8]>,
    pub consumer: Option<Box<[u8]>>,
}

/// Writes all that follows the nodes, but for any list of more than `max_pending` entries.
pub fn encode_rest(out: &mut Output, stream: &Stream, max_pending: usize) -> Vec<Gap> {
    let (log, tag, mut gaps) = (stream.log(), tag_of(stream), Vec::new());
    out.count(log.len());
    [log.last_id, log.first_id(), log.max_deleted_id].into_iter().for_each(|id| out.id(id));
    out.length(log.entries_added);
    out.count(stream.groups().len());
    for (name, group) in stream.groups() {
        out.string(name);
        out.id(group.progress.last_id);
        out.length(group.progress.entries_read.unwrap_or(UNKNOWN_ENTRIES_READ));
        out.count(group.pending().len());
        if group.pending().len() > max_pending {
            gaps.push(Gap { offset: out.bytes.len(), group: name.into(), consumer: None });
        } else {
            group.pending().iter().for_each(|(&id, it)| encode_pending(out, id, Some(it)));
        }
        out.count(group.consumers().len());
        for consumer in group.consumers() {
            out.string(consumer.name());
            out.raw(&consumer.seen_time.to_le_bytes());
            out.raw(&consumer.active_time.unwrap_or(NEVER_ACTIVE).to_le_bytes());
            out.count(consumer.pending().len());
            if consumer.pending().len() > max_pending {
                let consumer = Some(consumer.name().into());
                gaps.push(Gap { offset: out.bytes.len(), group: name.into(), consumer });
            } else {
                consumer.pending().iter().for_each(|&id| encode_pending(out, id, None));
            }
        }
        if tag >= tag::STREAM_5 {
            out.count(group.released_count());
            group.released().into_iter().for_each(|(id, _)| out.raw_id(id));
        }
    }
    if tag >= tag::STREAM_4 {
        encode_producers(out, stream.producers().unwrap_or(&Producers::new(Retention::USUAL)));
    }
    gaps
}

fn encode_producers(out: &mut Output, producers: &Producers) {
    let Retention { seconds, records } = producers.retention();
    [seconds, records].into_iter().for_each(|number| out.length(number.into()));
    out.count(producers.producer_count());
    for (name, records) in producers.iter() {
        out.string(name);
        out.count(records.len());
        for (message, id) in records {
            out.string(message);
            out.id(id);
        }
    }
    out.length(producers.added);
    out.length(producers.duplicates);
}

pub fn decode(input: &mut Input<'_>, tag: u8, config: &Config) -> Result<Stream> {
    let mut stream = Stream::default();
    let log = stream.log_mut();
    for _ in 0..input.count()? {
        let base = within(&input.string()?, Input::raw_id)?;
        decode_node(log, base, &input.string()?)?;
    }
    let (len, last_id) = (input.length()?, input.id()?);
    ensure(len == log.len() as u64, "a stream's length differs from its entries'")?;
    ensure(last_id >= log.last_id, "a stream has an entry past its last ID")?;
    log.last_id = last_id;
    if tag >= tag::STREAM_2 {
        input.id()?;
        (log.max_deleted_id, log.entries_added) = (input.id()?, input.length()?);
    }
    for _ in 0..input.count()? {
        let (name, last_id) = (input.string()?, input.id()?);
        let entries_read = if tag >= tag::STREAM_2 {
            Some(input.length()?).filter(|&read| read != UNKNOWN_ENTRIES_READ)
        } else {
            Progress::estimate(last_id, stream.log())
        };
        let group = stream.create_group(&name, Progress { last_id, entries_read });
        decode_group(input, tag, group.ok_or(Fault::Damaged("a stream has a group twice"))?)?;
    }
    if stream.groups().any(|(_, group)| group.released_count() > 0) {
        stream.allow_released();
    }
    if tag >= tag::STREAM_4 {
        // Redis 8 writes this part for every stream, and most have nothing in it.
        let producers = decode_producers(input, config)?;
        *stream.producers_mut() =
            (producers.is_worth_storing() || producers.added > 0).then(|| producers.into());
    }
    Ok(stream)
}

fn decode_producers(input: &mut Input<'_>, config: &Config) -> Result<Producers> {
    let [seconds, records] = [Retention::SECONDS, Retention::RECORDS].map(|bounds| {
        let number = u32::try_from(input.length()?).ok().filter(|number| bounds.contains(number));
        number.ok_or(Fault::Damaged("a stream's limits on its producers are out of range"))
    });
    let mut producers = Producers::new(Retention { seconds: seconds?, records: records? });
    producers.is_configured = producers.retention() != Retention::default_in(config);
    for _ in 0..input.count()? {
        let name = input.string()?;
        for _ in 0..input.count()? {
            let (message, id) = (input.string()?, input.id()?);
            ensure(producers.find(&name, &message).is_none(), "a producer has a message twice")?;
            producers.insert(&name, &message, id, 0);
        }
    }
    (producers.added, producers.duplicates) = (input.length()?, input.length()?);
    Ok(producers)
}

fn decode_node(log: &mut Log, base: Id, bytes: &[u8]) -> Result<()> {
    fn take<'a, 'b>(rest: &mut &'a [Text<'b>], count: i64) -> Result<&'a [Text<'b>]> {
        rest.split_off(..usize::try_from(count).map_err(|_| BAD_NODE)?).ok_or(BAD_NODE)
    }
    let number = |rest: &mut &[Text<'_>]| take(rest, 1)?[0].integer();
    let elements = listpack::elements(bytes)?;
    let rest = &mut &elements[..];
    let (live, _deleted, name_count) = (number(rest)?, number(rest)?, number(rest)?);
    let names = take(rest, name_count)?;
    number(rest)?;
    let (len_before, mut words) = (log.len(), Vec::<&[u8]>::new());
    let mut allowance = bytes.len() * MAX_EXPANSION;
    while !rest.is_empty() {
        let (flags, ms, seq) = (number(rest)?, number(rest)?, number(rest)?);
        let id = Id { ms: base.ms.wrapping_add_signed(ms), seq: base.seq.wrapping_add_signed(seq) };
        words.clear();
        if flags & SHARES_NAMES == 0 {
            let fields = number(rest)?;
            words.extend(take(rest, fields.saturating_mul(2))?.iter().map(|word| &**word));
        } else {
            let fields = names.iter().zip(take(rest, name_count)?);
            words.extend(fields.flat_map(|(name, value)| [&**name, &**value]));
        }
        number(rest)?;
        if flags & DELETED != 0 {
            continue;
        }
        let size: usize = words.iter().map(|word| word.len()).sum();
        allowance = allowance.checked_sub(size).filter(|_| size <= MAX_BYTES).ok_or(BAD_NODE)?;
        ensure(id > log.last_id, "a stream's IDs do not rise")?;
        ensure(!words.is_empty(), "a stream entry has no fields")?;
        if log.len() == len_before {
            log.start_node(id, &Vec::from_iter(names.iter().flat_map(|name| [&**name, b""])));
        }
        log.push(id, &words, Limits { bytes: 0, entries: 0 });
    }
    if (log.len() - len_before) as i64 == live { Ok(()) } else { Err(BAD_NODE) }
}

/// Times are kept in a range where the present less any of them cannot overflow.
fn time(input: &mut Input<'_>) -> Result<i64> {
    input.signed(8).map(|time| time.max(NEVER_ACTIVE))
}

fn decode_group(input: &mut Input<'_>, tag: u8, group: &mut Group) -> Result<()> {
    let mut unowned = BTreeMap::new();
    for _ in 0..input.count()? {
        let earlier = unowned.insert(input.raw_id()?, (time(input)?, input.length()?));
        ensure(earlier.is_none(), "a group has a pending entry twice")?;
    }
    let mut assign = |input: &mut Input<'_>, group: &mut Group, consumer| {
        let id = input.raw_id()?;
        let unknown = Fault::Damaged("a consumer has an entry that is not pending in its group");
        let (time, count) = unowned.remove(&id).ok_or(unknown)?;
        let owned = |consumer| Delivery::to(consumer, time, count);
        group.assign(id, Option::map_or(consumer, Delivery::released(count), owned));
        Ok(())
    };
    for _ in 0..input.count()? {
        let (name, seen_time) = (input.string()?, time(input)?);
        let active_time = if tag >= tag::STREAM_3 { time(input)? } else { seen_time };
        let (consumer, is_new) = group.find_or_create_consumer(&name, seen_time);
        ensure(is_new, "a group has a consumer twice")?;
        group[consumer].active_time = Some(active_time).filter(|&time| time != NEVER_ACTIVE);
        (0..input.count()?).try_for_each(|_| assign(input, group, Some(consumer)))?;
    }
    for _ in 0..if tag >= tag::STREAM_5 { input.count()? } else { 0 } {
        assign(input, group, None)?;
    }
    ensure(unowned.is_empty(), "a pending entry has no consumer")
}

fn skip_producers(input: &mut Input<'_>, tag: u8) -> Result<()> {
    if tag >= tag::STREAM_4 {
        lengths(input, 2)?;
        input.skip_each(|input| {
            input.skip_string()?;
            input.skip_each(|input| input.skip_string().and(input.id()))
        })?;
        lengths(input, 2)?;
    }
    Ok(())
}

fn lengths(input: &mut Input<'_>, count: usize) -> Result<()> {
    (0..count).try_for_each(|_| input.length().map(drop))
}

pub fn skip(input: &mut Input<'_>, tag: u8) -> Result<()> {
    input.skip_each(Input::skip_pair)?;
    lengths(input, if tag >= tag::STREAM_2 { 8 } else { 3 })?;
    input.skip_each(|input| {
        input.skip_string()?;
        lengths(input, if tag >= tag::STREAM_2 { 3 } else { 2 })?;
        input.skip_each(|input| input.take(24).and(input.length()))?;
        input.skip_each(|input| {
            input.skip_string()?;
            input.take(if tag >= tag::STREAM_3 { 16 } else { 8 })?;
            input.skip_each(Input::raw_id)
        })?;
        if tag >= tag::STREAM_5 { input.skip_each(Input::raw_id) } else { Ok(()) }
    })?;
    skip_producers(input, tag)
}
