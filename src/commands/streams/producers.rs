//! Idempotent producers: XADD's IDMP options, and the commands that manage what they record.

use super::ids::{self, NewId};
use crate::engine::prelude::*;
use minium_base::UnixMs;
use minium_base::config::Config;
use minium_keyspace::aof_rewrite::id_text;
use minium_types::value::stream::{Id, Producers, Retention, Stream};
use smallvec::SmallVec;
use twox_hash::XxHash3_128;

pub const COMMANDS: &[Command] = &[
    Command::new("xcfgset", -2, "write fast @stream", xcfgset)
        .keys(&[KeySpec::at(1, "RW update")])
        .usage("<key> [IDMP-DURATION <idmp-duration:int>] [IDMP-MAXSIZE <idmp-maxsize:int>]")
        .about("8.6.0", "Sets how long a stream knows a retry, and for how many messages."),
    Command::new("xidmprecord", 5, "write denyoom fast @stream", xidmprecord)
        .keys(&[KeySpec::at(1, "RW update")])
        .usage("<key> <pid> <iid> <stream-id>")
        .about("8.6.2", "Records which entry a producer's message became. Logs use it."),
];

/// How much expiry each new record pays for. A replica has no other.
const EXPIRY_STEPS: usize = 4;

/// A producer's message, as XADD's options give it.
#[derive(Clone, Copy)]
pub struct Message<'a> {
    producer: &'a [u8],
    /// `None` if its fields identify it.
    name: Option<&'a [u8]>,
}

impl<'a> Message<'a> {
    /// Reads IDMP or IDMPAUTO, if `words` starts with one, and returns the words after it.
    #[inline]
    pub fn take(
        words: &'a [&'a [u8]],
        message: &mut Option<Self>,
    ) -> Result<Option<&'a [&'a [u8]]>, Error> {
        let (option, producer, name, rest) = match words {
            [option, producer, rest @ ..] if option.is("idmpauto") => {
                ("IDMPAUTO", *producer, None, rest)
            }
            [option, producer, name, rest @ ..] if option.is("idmp") => {
                ("IDMP", *producer, Some(*name), rest)
            }
            _ => return Ok(None),
        };
        let empty = |what| format!("ERR syntax error, {option} requires a non-empty {what} ID");
        if message.replace(Self { producer, name }).is_some() {
            Err(Error::Fixed("ERR syntax error, IDMP/IDMPAUTO specified multiple times"))
        } else if producer.is_empty() {
            Err(empty("producer").into())
        } else if name.is_some_and(<[u8]>::is_empty) {
            Err(empty("idempotent").into())
        } else {
            Ok(Some(rest))
        }
    }

    pub fn identify(self, fields: &[&[u8]]) -> Identified<'a> {
        let name =
            self.name.map_or_else(|| content_hash(fields).to_le_bytes()[..].into(), Into::into);
        Identified { producer: self.producer, name }
    }
}

/// The same in any order of the fields. It is stored, so it must equal Redis's.
fn content_hash(fields: &[&[u8]]) -> u128 {
    let (mut sums, mut xor, mut pair) = ([0u64; 2], 0, SmallVec::<[u8; 256]>::new());
    for [name, value] in fields.as_chunks().0 {
        pair.clear();
        for part in [*name, &(name.len() as u64).to_le_bytes(), value] {
            pair.extend_from_slice(part);
        }
        let hash = XxHash3_128::oneshot(&pair);
        sums = [sums[0].wrapping_add(hash as u64), sums[1].wrapping_add((hash >> 64) as u64)];
        xor ^= hash;
    }
    let low = sums[0] ^ ((xor >> 64) as u64).rotate_left(1);
    let high = sums[1] ^ (xor as u64).rotate_left(1);
    u128::from(high) << 64 | u128::from(low)
}

pub struct Identified<'a> {
    producer: &'a [u8],
    name: SmallVec<[u8; 48]>,
}

impl Identified<'_> {
    /// The entry that the message already became, if this is a retry.
    ///
    /// In a replay, that is for the primary to say, whatever has been forgotten here: Redis passes
    /// a retry on with `*` or with the old ID, and a first try with the new one.
    pub fn first_try(
        &self,
        stream: &mut Stream,
        replayed: Option<NewId>,
        now: UnixMs,
    ) -> Option<Id> {
        let last_id = stream.log().last_id;
        let producers = stream.producers_mut().as_mut();
        let known = producers.and_then(|producers| {
            producers.expire(now, EXPIRY_STEPS);
            producers.find(self.producer, &self.name)
        });
        let first = match replayed {
            None => known?,
            Some(NewId::Exact(id)) if id > last_id => return None,
            Some(_) => known.unwrap_or(last_id),
        };
        if let Some(producers) = stream.producers_mut() {
            producers.duplicates = producers.duplicates.wrapping_add(1);
        }
        Some(first)
    }

    /// Says whether the key must then be rescheduled for expiry.
    pub fn remember(&self, stream: &mut Stream, id: Id, (config, now): (&Config, UnixMs)) -> bool {
        let new = || Producers::new(Retention::default_in(config)).into();
        let producers = stream.producers_mut().get_or_insert_with(new);
        producers.expire(now, EXPIRY_STEPS);
        let deadline = producers.next_deadline();
        producers.insert(self.producer, &self.name, id, now);
        producers.next_deadline() != deadline
    }

    pub fn record(&self, db: &mut Db<'_>, key: Key<'_>, id: Id) {
        db.record(&[b"XIDMPRECORD", key.bytes, self.producer, &self.name, &id_text(id)], &[]);
    }
}

fn xidmprecord(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (key, id) = (args.key(1), ids::exact(args[4])?);
    let (config, now, is_replaying) = (db.config(), db.wall_clock(), db.is_replaying());
    if args[2].is_empty() {
        return Err(Error::Fixed("ERR producer ID must be non-empty"));
    } else if args[3].is_empty() {
        return Err(Error::Fixed("ERR idempotent ID must be non-empty"));
    }
    let mut slot = db.slot(key);
    let stream = slot.get_mut::<Stream>()?.ok_or(Error::NO_SUCH_KEY)?;
    let known = stream.producers().and_then(|producers| producers.find(args[2], args[3]));
    // A log may name a deleted entry, or a message that the primary had since forgotten.
    if !is_replaying && stream.log().get(id).is_none() {
        return Err(Error::Fixed("ERR No such message in stream"));
    } else if !is_replaying && known.is_some_and(|known| known != id) {
        return Err(Error::Fixed(
            "ERR IID already exists for this producer with a different stream ID",
        ));
    }
    if known != Some(id) {
        let message = Identified { producer: args[2], name: args[3].into() };
        if message.remember(stream, id, (config, now)) {
            slot.reschedule();
        }
        db.changed_without_waking(key, Event::BOOKKEEPING);
    }
    reply.ok();
    Ok(())
}

fn xcfgset(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (key, config) = (args.key(1), db.config());
    let stream = db.get_mut::<Stream>(key)?.ok_or(Error::NO_SUCH_KEY)?;
    let (mut seconds, mut records) = (None, None);
    for option in args.from(2).chunks(2) {
        let (name, setting, bounds, unit) = match option {
            [name, _] if name.is("idmp-duration") => {
                ("IDMP-DURATION", &mut seconds, Retention::SECONDS, "seconds")
            }
            [name, _] if name.is("idmp-maxsize") => {
                ("IDMP-MAXSIZE", &mut records, Retention::RECORDS, "entries")
            }
            _ => return Err(Error::SYNTAX),
        };
        if setting.is_some() {
            return Err(format!("ERR {name} specified multiple times").into());
        }
        *setting = u32::try_from(option[1].integer()?).ok().filter(|it| bounds.contains(it));
        if setting.is_none() {
            let (least, most) = bounds.into_inner();
            return Err(format!("ERR {name} must be between {least} and {most} {unit}").into());
        }
    }
    if seconds.or(records).is_none() {
        return Err(Error::Fixed("ERR At least one parameter must be specified"));
    }
    reply.ok();
    let old = stream.producers().map_or(Retention::default_in(config), Producers::retention);
    let new = Retention {
        seconds: seconds.unwrap_or(old.seconds),
        records: records.unwrap_or(old.records),
    };
    if new == old {
        return Ok(());
    }
    // A change forgets every record.
    let mut producers = Box::new(Producers::new(new));
    producers.is_configured = new != Retention::default_in(config);
    if let Some(earlier) = stream.producers() {
        (producers.added, producers.duplicates) = (earlier.added, earlier.duplicates);
    }
    if let Some(earlier) = stream.producers_mut().replace(producers) {
        db.keyspace().reclaimer.free_part(earlier.allocations(), earlier);
    }
    db.changed_without_waking(key, Event::BOOKKEEPING);
    Ok(())
}
