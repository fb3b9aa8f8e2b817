//! XNACK, which hands pending entries back to their group for any consumer to claim.

use super::{ids, no_key_or_group, quoted};
use crate::engine::prelude::*;
use minium_types::value::stream::{Delivery, Stream};

pub const COMMANDS: &[Command] = &[Command::new("xnack", -7, "write fast @stream", xnack)
    .keys(&[KeySpec::at(1, "RW update")])
    .usage(
        "<key> <group> (SILENT | FAIL | FATAL) IDS (<numids:int> <id>...) [RETRYCOUNT \
         <count:int>] [FORCE]",
    )
    .about("8.8.0", "Takes pending entries from their consumers, to be claimed at once.")];

/// What becomes of an entry's count of deliveries.
#[derive(Clone, Copy)]
enum Count {
    Lowered,
    Kept,
    Set(u64),
}

struct Options<'a> {
    count: Count,
    /// Also release an entry that is not pending.
    force: bool,
    ids: &'a [&'a [u8]],
}

impl<'a> Options<'a> {
    fn parse(mode: &[u8], mut words: &'a [&'a [u8]]) -> Result<Self, Error> {
        const BAD_COUNT: Error = Error::Fixed("ERR numids must be a positive integer");
        const TOO_FEW: Error = Error::Fixed("ERR number of IDs doesn't match numids");
        const BAD_RETRIES: Error = Error::Fixed("ERR Invalid RETRYCOUNT value, must be >= 0");
        let count = match mode {
            _ if mode.is("silent") => Count::Lowered,
            _ if mode.is("fail") => Count::Kept,
            _ if mode.is("fatal") => Count::Set(Delivery::MAX_COUNT),
            _ => return Err(Error::Fixed("ERR mode must be SILENT, FAIL, or FATAL")),
        };
        let mut options = Self { count, force: false, ids: &[] };
        while let Some(word) = words.split_off_first() {
            match words {
                _ if word.is("force") => options.force = true,
                [count, rest @ ..] if word.is("ids") => {
                    words = rest;
                    options.ids =
                        words.split_off(..count.at_least(1, BAD_COUNT)?).ok_or(TOO_FEW)?;
                }
                [count, rest @ ..] if word.is("retrycount") => {
                    words = rest;
                    options.count = Count::Set(count.integer()?.try_into().or(Err(BAD_RETRIES))?);
                }
                _ => {
                    let start = b"ERR Unrecognized XNACK option '";
                    return Err(Error::joined(&[start, quoted(word), b"'"]));
                }
            }
        }
        if options.ids.is_empty() {
            return Err(Error::Fixed("ERR syntax error, expected IDS keyword"));
        }
        Ok(options)
    }
}

fn xnack(db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (key, missing) = (args.key(1), || no_key_or_group(args[1], args[2], ""));
    let stream = db.get_mut::<Stream>(key)?.ok_or_else(missing)?;
    stream.allow_released();
    let (group, log) = stream.group_mut(args[2]).ok_or_else(missing)?;
    let (options, mut released) = (Options::parse(args[3], args.from(4))?, 0);
    for id in ids::all_exact(options.ids)? {
        let earlier = match group.pending().get(&id) {
            Some(delivery) => delivery.count,
            None if options.force && log.get(id).is_some() => 0,
            None => continue,
        };
        let count = match options.count {
            Count::Lowered => earlier.saturating_sub(1),
            Count::Kept => earlier,
            Count::Set(count) => count,
        };
        group.assign(id, Delivery::released(count));
        released += 1;
    }
    if released > 0 {
        // It wakes readers that wait with CLAIM.
        db.changed(key, Event::BOOKKEEPING);
    }
    reply.count(released);
    Ok(())
}
