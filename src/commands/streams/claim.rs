//! Pending entries: listing them, acknowledging them, and passing them to another consumer.

use super::ids::{self, Ids};
use super::{Visit, group_mut, no_key_or_group, quoted, reply_each, reply_entry};
use crate::engine::prelude::*;
use minium_base::{UnixMs, integer};
use minium_types::value::stream::{Delivery, Group, Id, Log, Stream};

pub const COMMANDS: &[Command] = &[
    Command::new("xack", -4, "write fast @stream", xack)
        .keys(&[KeySpec::at(1, "RW update")])
        .usage("<key> <group> <id>...")
        .about("5.0.0", "Marks a group's pending entries as dealt with."),
    Command::new("xpending", -3, "readonly @stream", xpending)
        .keys(&[KeySpec::at(1, "RO access")])
        .tips("nondeterministic_output")
        .usage(
            "<key> <group> [[IDLE <min-idle-time:int>] <start> <end> <count:int> \
             [<consumer>]]",
        )
        .about("5.0.0", "Sums up or lists the entries that a group has yet to acknowledge."),
    Command::new("xclaim", -6, "write fast @stream", xclaim)
        .keys(&[KeySpec::at(1, "RW update")])
        .tips("nondeterministic_output")
        .journaled(Journaled::ByHandler)
        .usage(
            "<key> <group> <consumer> <min-idle-time> <id>... [IDLE <ms:int>] [TIME \
             <unix-time-milliseconds:time>] [RETRYCOUNT <count:int>] [FORCE] [JUSTID] \
             [LASTID <lastid>]",
        )
        .about("5.0.0", "Passes the named pending entries to a consumer."),
    Command::new("xautoclaim", -6, "write fast @stream", xautoclaim)
        .keys(&[KeySpec::at(1, "RW delete")])
        .tips("nondeterministic_output")
        .journaled(Journaled::ByHandler)
        .usage(
            "<key> <group> <consumer> <min-idle-time> <start> [COUNT <count:int>] \
             [JUSTID]",
        )
        .about("6.2.0", "Scans for idle pending entries, and passes them to a consumer."),
];

/// How many pending entries XAUTOCLAIM may look at for each one that it is asked for.
const LOOKS_PER_CLAIM: usize = 10;
const MAX_AUTOCLAIMS: usize = i64::MAX as usize / size_of::<Id>();

fn missing_group(args: &Args<'_>) -> Error {
    no_key_or_group(args[1], args[2], "")
}

fn has_idled(delivery: &Delivery, least: i64, now: UnixMs) -> bool {
    delivery.idle_from(least) <= now
}

fn xack(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let key = args.key(1);
    let acknowledged = match group_mut(db, key, args[2])? {
        Some((group, _)) => {
            ids::all_exact(args.from(3))?.into_iter().filter(|&id| group.acknowledge(id)).count()
        }
        None => 0,
    };
    if acknowledged > 0 {
        db.changed_without_waking(key, Event::BOOKKEEPING);
    }
    reply.count(acknowledged);
    Ok(())
}

fn named_group<'a>(db: &'a Db<'_>, args: &Args<'_>) -> Result<&'a Group, Error> {
    let stream = db.get::<Stream>(args.key(1))?;
    stream.and_then(|stream| stream.group(args[2])).ok_or_else(|| missing_group(args))
}

fn xpending(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (min_idle, words) = match args.from(3) {
        [] => {
            summarize_pending(named_group(db, args)?, reply);
            return Ok(());
        }
        words if !(3..=6).contains(&words.len()) => return Err(Error::SYNTAX),
        [option, millis, rest @ ..] if option.is("idle") => (millis.integer()?, rest),
        words => (0, words),
    };
    let [start, end, count, consumer @ ..] = words else { return Err(Error::SYNTAX) };
    let count = count.integer()?.max(0) as usize;
    let (least, most) = (ids::interval_start(start)?, ids::interval_end(end)?);

    let (group, now) = (named_group(db, args)?, db.now());
    let pending: &mut dyn Iterator<Item = (&Id, &Delivery)> = match consumer.first() {
        None => &mut group.pending().range(least..),
        Some(name) => match group.find_consumer(name) {
            Some(consumer) => &mut group.pending_of(&group[consumer], least),
            None => &mut std::iter::empty(),
        },
    };
    let pending = pending.take_while(|&(&id, _)| id <= most);
    let idle = pending.filter(|(_, delivery)| has_idled(delivery, min_idle, now));
    reply_each(reply, idle.take(count), |reply, (&id, delivery)| {
        reply.array(4);
        ids::reply(reply, id);
        reply.bulk(group.owner_of(delivery));
        reply.integer(delivery.consumer.map_or(-1, |_| now.saturating_sub(delivery.time).max(0)));
        reply.integer(delivery.count as i64);
    });
    Ok(())
}

fn summarize_pending(group: &Group, reply: &mut Reply) {
    let pending = group.pending();
    reply.array(4);
    reply.count(pending.len());
    for end in [pending.first_key_value(), pending.last_key_value()] {
        match end {
            Some((&id, _)) => ids::reply(reply, id),
            None => reply.null(),
        }
    }
    if pending.is_empty() {
        return reply.null_array();
    }
    let owners = group.consumers().filter(|consumer| !consumer.pending().is_empty());
    reply_each(reply, owners, |reply, consumer| {
        reply.array(2);
        reply.bulk(consumer.name());
        reply.bulk_integer(consumer.pending().len());
    });
}

/// The terms on which XCLAIM or XAUTOCLAIM takes entries.
#[derive(Default)]
struct Claim {
    now: UnixMs,
    min_idle: i64,
    just_id: bool,
    /// Also take an entry that is not pending.
    force: bool,
    delivery_time: Option<UnixMs>,
    delivery_count: Option<u64>,
}

#[derive(PartialEq)]
enum Verdict {
    Claimed,
    /// It was pending, but is no longer in the stream, and has now been forgotten.
    Vanished,
    Left,
}

impl Claim {
    fn new(min_idle: &[u8], command: &str, now: UnixMs) -> Result<Self, Error> {
        let min_idle = integer::parse(min_idle)
            .ok_or_else(|| format!("ERR Invalid min-idle-time argument for {command}"))?;
        Ok(Self { now, min_idle, ..Self::default() })
    }

    /// Reads XCLAIM's options, and returns its LASTID.
    fn read_options(&mut self, words: &[&[u8]]) -> Result<Id, Error> {
        let number = |word: &[u8], option: &str| {
            integer::parse(word)
                .ok_or_else(|| format!("ERR Invalid {option} option argument for XCLAIM"))
        };
        let (mut last_id, mut words) = (Id::ZERO, words.iter());
        while let Some(option) = words.next() {
            if option.is("force") {
                self.force = true;
                continue;
            } else if option.is("justid") {
                self.just_id = true;
                continue;
            }
            match words.next() {
                Some(word) if option.is("idle") => {
                    self.delivery_time = self.now.checked_sub(number(word, "IDLE")?);
                }
                Some(word) if option.is("time") => self.delivery_time = Some(number(word, "TIME")?),
                Some(word) if option.is("retrycount") => {
                    self.delivery_count = u64::try_from(number(word, "RETRYCOUNT")?).ok();
                }
                Some(word) if option.is("lastid") => last_id = ids::exact(word)?,
                _ => {
                    let option = quoted(option);
                    return Err(Error::joined(&[
                        b"ERR Unrecognized XCLAIM option '",
                        option,
                        b"'",
                    ]));
                }
            }
        }
        // A client's clock may differ from ours, so an impossible time is no error.
        self.delivery_time = self.delivery_time.filter(|time| (0..=self.now).contains(time));
        Ok(last_id)
    }

    /// Writes the entry if it is claimed.
    fn attempt(
        &self,
        id: Id,
        group: &mut Group,
        log: &Log,
        visit: &mut Visit,
        reply: &mut Reply,
    ) -> Verdict {
        let Some(entry) = log.get(id) else {
            let was_pending = group.acknowledge(id);
            visit.touched.extend(was_pending.then_some(id));
            return if was_pending { Verdict::Vanished } else { Verdict::Left };
        };
        let earlier = match group.pending().get(&id) {
            Some(earlier) if has_idled(earlier, self.min_idle, self.now) => *earlier,
            None if self.force => Delivery::released(1),
            _ => return Verdict::Left,
        };
        let count = if self.just_id { earlier.count } else { earlier.next_count() };
        let count = self.delivery_count.unwrap_or(count);
        let time = self.delivery_time.unwrap_or(self.now);
        group.assign(id, Delivery::to(visit.consumer, time, count));
        group[visit.consumer].active_time = Some(self.now);
        visit.touched.push(id);
        if self.just_id {
            ids::reply(reply, id)
        } else {
            reply_entry(reply, entry)
        }
        Verdict::Claimed
    }
}

fn xclaim(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (key, now) = (args.key(1), db.wall_clock());
    let (group, log) = group_mut(db, key, args[2])?.ok_or_else(|| missing_group(args))?;
    let mut claim = Claim::new(args[4], "XCLAIM", now)?;
    let wanted: Ids = args.from(5).iter().map_while(|word| ids::exact(word).ok()).collect();
    let last_id = claim.read_options(args.from(5 + wanted.len()))?;

    let mut visit = Visit::begin(group, args[3], now);
    if last_id > group.progress.last_id {
        group.progress.last_id = last_id;
        visit.has_advanced = true;
    }
    let start = reply.mark();
    let verdicts = wanted.into_iter().map(|id| claim.attempt(id, group, log, &mut visit, reply));
    let claimed = verdicts.filter(|verdict| *verdict == Verdict::Claimed).count();
    reply.insert_at(start, |reply| reply.array(claimed));
    visit.end(db, key, args[2]);
    Ok(())
}

fn xautoclaim(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    const BAD_COUNT: Error = Error::Fixed("ERR COUNT must be > 0");
    let (key, now) = (args.key(1), db.wall_clock());
    let mut claim = Claim::new(args[4], "XAUTOCLAIM", now)?;
    let least = ids::interval_start(args[5])?;
    let (mut count, mut words) = (100, args.from(6).iter());
    while let Some(option) = words.next() {
        if option.is("justid") {
            claim.just_id = true;
        } else if option.is("count") {
            count = words.next().ok_or(Error::SYNTAX)?.at_least(1, BAD_COUNT)?;
            if count > MAX_AUTOCLAIMS {
                return Err(BAD_COUNT);
            }
        } else {
            return Err(Error::SYNTAX);
        }
    }

    let (group, log) = group_mut(db, key, args[2])?.ok_or_else(|| missing_group(args))?;
    let mut visit = Visit::begin(group, args[3], now);
    let pending_from =
        |group: &Group, id: Id| group.pending().range(id..).next().map(|(&id, _)| id);
    let (start, mut cursor) = (reply.mark(), pending_from(group, least));
    let (mut claimed, mut vanished) = (0, Ids::new());
    for _ in 0..count * LOOKS_PER_CLAIM {
        let Some(id) = cursor.filter(|_| claimed + vanished.len() < count) else { break };
        match claim.attempt(id, group, log, &mut visit, reply) {
            Verdict::Claimed => claimed += 1,
            Verdict::Vanished => vanished.push(id),
            Verdict::Left => {}
        }
        cursor = id.next().and_then(|next| pending_from(group, next));
    }
    reply.insert_at(start, |reply| {
        reply.array(3);
        ids::reply(reply, cursor.unwrap_or_default());
        reply.array(claimed);
    });
    reply_each(reply, vanished.into_iter(), ids::reply);
    visit.end(db, key, args[2]);
    Ok(())
}
