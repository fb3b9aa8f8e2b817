//! HOTKEYS: which keys take the most time and the most bytes.

use crate::engine::Client;
use crate::engine::hot_keys::{HeavyHitters, Settings, ShardCounts, Tracking};
use crate::engine::prelude::*;
use minium_base::cpu_time::CpuTime;
use minium_base::slots::{SLOTS, Slot, SlotMap, SlotSet};
use std::ops::RangeInclusive;

const FLAGS: &str = "admin noscript";
const TIPS: &str = "request_policy:special";

pub const COMMANDS: &[Command] = &[Command::container(
    "hotkeys",
    &[
        Command::on_server("hotkeys|start", -2, FLAGS, start)
            .tips(TIPS)
            .usage(
                "METRICS (<count:int> [CPU] [NET]) [COUNT <k:int>] [DURATION <seconds:int>] \
                 [SAMPLE <ratio:int>] [SLOTS (<count:int> <slot:int>...)]",
            )
            .about("8.6.0", "Starts to find the keys that take the most time or bytes."),
        Command::on_server("hotkeys|stop", 2, FLAGS, stop)
            .tips(TIPS)
            .about("8.6.0", "Stops tracking, and keeps what was found."),
        Command::on_server("hotkeys|get", 2, FLAGS, get)
            .tips("nondeterministic_output request_policy:special response_policy:special")
            .about("8.6.0", "Names the hottest keys that the user may read."),
        Command::on_server("hotkeys|reset", 2, FLAGS, reset)
            .tips(TIPS)
            .about("8.6.0", "Forgets what a tracking that has stopped found."),
        Command::help("hotkeys|help", "loading stale", "8.6.1"),
    ],
)
.about("8.6.0", "Finds hot keys.")];

fn bounded(word: &[u8], bounds: RangeInclusive<i64>, error: &'static str) -> Result<i64, Error> {
    word.integer().ok().filter(|number| bounds.contains(number)).ok_or(Error::Fixed(error))
}

/// Returns the words that follow.
fn parse_metrics<'a, 'w>(
    words: &'a [&'w [u8]],
    settings: &mut Settings,
) -> Result<&'a [&'w [u8]], Error> {
    let (count, rest) = match words {
        [keyword, count, rest @ ..] if keyword.is("metrics") => (count, rest),
        _ => return Err(Error::Fixed("ERR METRICS parameter is required")),
    };
    let count = bounded(count, 1..=2, "ERR METRICS count must be > 0 and <= 2")? as usize;
    let mismatch = "ERR METRICS count does not match number of metric types provided";
    let (names, rest) = rest.split_at_checked(count).ok_or(Error::Fixed(mismatch))?;
    let is_named = |metric: &str| match names.iter().filter(|name| name.is(metric)).count() {
        2.. => Err(Error::from(format!("ERR METRICS {metric} defined more than once!"))),
        times => Ok(times == 1),
    };
    (settings.tracks_time, settings.tracks_bytes) = (is_named("CPU")?, is_named("NET")?);
    if !settings.tracks_time && !settings.tracks_bytes {
        return Err(Error::Fixed("ERR METRICS no valid metrics passed. Supported: CPU|NET"));
    }
    Ok(rest)
}

fn parse_slots(words: &[&[u8]], map: &SlotMap) -> Result<SlotSet, Error> {
    let mut slots = SlotSet::default();
    for word in words {
        let slot = bounded(word, 0..=SLOTS as i64 - 1, "ERR Invalid or out of range slot")? as Slot;
        if !map.serves(slot) {
            return Err(format!("ERR slot {slot} not handled by this node").into());
        }
        slots.insert(slot);
    }
    Some(slots)
        .filter(|it| it.len() == words.len())
        .ok_or(Error::Fixed("ERR duplicate slot number"))
}

fn parse(words: &[&[u8]], map: Option<&SlotMap>) -> Result<Settings, Error> {
    let (tracks_time, tracks_bytes, duration_ms, slots) = Default::default();
    let mut settings =
        Settings { tracks_time, tracks_bytes, count: 10, duration_ms, sample_ratio: 1, slots };
    let mut words = parse_metrics(words, &mut settings)?;
    while let [option, value, rest @ ..] = words {
        words = rest;
        if option.is("count") {
            settings.count = bounded(value, 1..=64, "ERR COUNT must be between 1 and 64")? as usize;
        } else if option.is("duration") {
            let error = "ERR DURATION must be between 1 and 1000000";
            settings.duration_ms = Some(bounded(value, 1..=1_000_000, error)? * 1000);
        } else if option.is("sample") {
            let error = "ERR SAMPLE ratio must be positive";
            settings.sample_ratio = bounded(value, 1..=i32::MAX.into(), error)? as u32;
        } else if option.is("slots") {
            let error = "ERR SLOTS parameter cannot be used in non-cluster mode";
            let map = map.ok_or(Error::Fixed(error))?;
            if settings.slots.is_some() {
                return Err(Error::Fixed("ERR SLOTS parameter already specified"));
            }
            let error = "ERR SLOTS count must be between 1 and 16384";
            let slots = words.split_off(..bounded(value, 1..=SLOTS as i64, error)? as usize);
            let slots = slots.ok_or(Error::Fixed("ERR not enough slot numbers provided"))?;
            settings.slots = Some(parse_slots(slots, map)?);
        } else {
            return Err(Error::SYNTAX);
        }
    }
    if words.is_empty() { Ok(settings) } else { Err(Error::SYNTAX) }
}

fn start(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let profiling = &client.host.server_state().profiling;
    if profiling.active_tracking(db.now()).is_some() {
        return Err(Error::Fixed("ERR hotkey tracking session already in progress"));
    }
    let settings = parse(args.from(2), db.slot_map().map(|map| &**map))?;
    profiling.set_tracking(Some(Tracking::start(settings, client.config.shards, db.now())));
    reply.ok();
    Ok(())
}

fn stop(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    _: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    match client.host.server_state().profiling.active_tracking(db.now()) {
        Some(tracking) => {
            tracking.stop(db.now());
            reply.ok();
        }
        None => reply.null(),
    }
    Ok(())
}

fn reset(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    _: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let profiling = &client.host.server_state().profiling;
    if profiling.active_tracking(db.now()).is_some() {
        return Err(Error::Fixed("ERR hotkey tracking session in progress, stop tracking first"));
    }
    profiling.set_tracking(None);
    reply.ok();
    Ok(())
}

fn write_slots(chosen: Option<&SlotSet>, db: &Db<'_>, reply: &mut Reply) {
    let ranges = chosen.map(SlotSet::ranges).unwrap_or_else(|| {
        let mut own = SlotSet::default();
        let is_own = |&slot: &Slot| db.slot_map().is_none_or(|map| map.serves(slot));
        (0..SLOTS as Slot).filter(is_own).for_each(|slot| own.insert(slot));
        own.ranges()
    });
    reply.array(ranges.len());
    for range in ranges {
        let ends = &[*range.start(), *range.end()][..range.len().min(2)];
        reply.array(ends.len());
        ends.iter().for_each(|&slot| reply.count(slot.into()));
    }
}

/// Names and values, with `None` for those that these settings leave out.
fn figures(tracking: &Tracking, db: &Db<'_>) -> [(&'static str, Option<u64>); 11] {
    let Settings { tracks_time, tracks_bytes, sample_ratio, ref slots, .. } = tracking.settings;
    let (totals, cpu, at_start) =
        (tracking.totals(), CpuTime::of_the_process(), &tracking.cpu_at_start);
    let if_chosen = |figure| slots.as_ref().map(|_| figure);
    let if_sampled = |figure| if_chosen(figure).filter(|_| sample_ratio > 1);
    let [user, system] = [(cpu.user, at_start.user), (cpu.system, at_start.system)]
        .map(|(now, then)| tracks_time.then(|| now.saturating_sub(then).as_millis() as u64));
    [
        ("sampled-commands-selected-slots-us", if_sampled(totals.sampled.nanos / 1000)),
        ("all-commands-selected-slots-us", if_chosen(totals.in_slots.nanos / 1000)),
        ("all-commands-all-slots-us", Some(totals.all.nanos / 1000)),
        ("net-bytes-sampled-commands-selected-slots", if_sampled(totals.sampled.bytes)),
        ("net-bytes-all-commands-selected-slots", if_chosen(totals.in_slots.bytes)),
        ("net-bytes-all-commands-all-slots", Some(totals.all.bytes)),
        ("collection-start-time-unix-ms", Some(tracking.started_at as u64)),
        ("collection-duration-ms", Some(tracking.duration_ms(db.now()) as u64)),
        ("total-cpu-time-user-ms", user),
        ("total-cpu-time-sys-ms", system),
        ("total-net-bytes", tracks_bytes.then_some(totals.sampled.bytes)),
    ]
}

fn get(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    _: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let Some(tracking) = client.host.server_state().profiling.tracking() else {
        reply.null();
        return Ok(());
    };
    let (settings, user) = (&tracking.settings, client.session.restricted_user());
    let figures = figures(&tracking, db).into_iter();
    let figures = Vec::from_iter(figures.filter_map(|(name, figure)| Some((name, figure?))));
    let lists = usize::from(settings.tracks_time) + usize::from(settings.tracks_bytes);
    reply.array(1);
    reply.map(3 + figures.len() + lists);
    reply.text("tracking-active");
    reply.flag(tracking.is_active(db.now()));
    reply.text("sample-ratio");
    reply.integer(settings.sample_ratio.into());
    reply.text("selected-slots");
    write_slots(settings.slots.as_ref(), db, reply);
    for (name, figure) in figures {
        reply.text(name);
        reply.integer(figure as i64);
    }
    let mut write_list = |title, unit, metric: fn(&ShardCounts) -> &HeavyHitters| {
        let hottest =
            tracking.hottest(metric, |db, key| user.as_ref().is_none_or(|it| it.may_read(db, key)));
        reply.text(title);
        reply.array(2 * hottest.len());
        for (name, weight) in hottest {
            reply.bulk(&name);
            reply.integer(weight.div_ceil(unit) as i64);
        }
    };
    if settings.tracks_time {
        write_list("by-cpu-time-us", 1000, |counts| &counts.by_time);
    }
    if settings.tracks_bytes {
        write_list("by-net-bytes", 1, |counts| &counts.by_bytes);
    }
    Ok(())
}
