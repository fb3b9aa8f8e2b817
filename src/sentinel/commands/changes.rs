//! The subcommands that change something. Each saves the file before it replies.

use super::{state, with_machine};
use crate::engine::Client;
use crate::engine::prelude::*;
use crate::sentinel::{file, resolver};
use minium_base::{config, glob, log};
use minium_sentinel::{Address, Cause, Crashes, Rejection, Sentinel};
use std::borrow::Cow;

/// The one directive of the server's that SENTINEL CONFIG reaches.
const LOG_LEVEL: &str = "loglevel";
const CRASH_POINTS: [&str; 2] = ["crash-after-election", "crash-after-promotion"];

fn text(word: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(word)
}

/// If it cannot be saved, the change is in effect all the same, and is saved when it can be.
fn change<T>(
    client: &Client<'_>,
    edit: impl FnOnce(&mut Sentinel) -> Result<T, String>,
) -> Result<T, Error> {
    with_machine(client, |sentinel| {
        let result = edit(sentinel)?;
        let saved = file::save(client.host, sentinel);
        saved.and_then(|()| file::save_directives(client.host)).map_err(|cause| {
            log::warning(format_args!("{cause}"));
            Error::Fixed("ERR Failed to save config file. Check server logs.")
        })?;
        Ok(result)
    })
}

pub fn flush_config(client: &mut Client<'_>, _: &Args<'_>, reply: &mut Reply) -> Outcome {
    change(client, |_| Ok(())).map(|()| reply.ok())
}

pub fn monitor(client: &mut Client<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    const BAD_HOST: Error = Error::Fixed("ERR Invalid IP address or hostname specified");
    let quorum = args[5].integer().or(Err(Error::Fixed("ERR Invalid quorum")))?;
    let port = args[4].integer().or(Err(Error::Fixed("ERR Invalid port")))?;
    if quorum < 1 {
        return Err(Error::Fixed("ERR Quorum must be 1 or greater."));
    }
    let port = u16::try_from(port).ok().filter(|&port| port != 0);
    let port = port.ok_or(Error::Fixed("ERR Invalid port number."))?;
    let mut address = Address::new(&text(args[3]), port).ok_or(BAD_HOST)?;
    if address.ip.is_none() && state(client.host).lock().settings().resolves_names {
        address.ip = resolver::resolve(&address.host);
    }
    address.ip.ok_or(BAD_HOST)?;
    change(client, |sentinel| sentinel.monitor(args[2], address, quorum as usize))
        .map(|()| reply.ok())
}

pub fn remove(client: &mut Client<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    change(client, |sentinel| sentinel.remove(args[2])).map(|()| reply.ok())
}

pub fn reset(client: &mut Client<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    change(client, |sentinel| Ok(sentinel.reset(args[2]))).map(|count| reply.count(count))
}

pub fn set(client: &mut Client<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    change(client, |sentinel| sentinel.set(args[2], args.from(3), &file::is_executable))
        .map(|()| reply.ok())
}

pub fn failover(client: &mut Client<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let cause = match args.from(3) {
        [] => Cause::Request,
        [option] if option.is("coordinated") => Cause::Coordinated,
        [option] if option.is("force") => Cause::Forced,
        [_] => return Err(Error::Fixed("ERR Unknown failover option specified")),
        _ => return Err(Error::Arity),
    };
    with_machine(client, |sentinel| sentinel.fail_over(args[2], cause))?;
    log::notice(format_args!("A client asked for a failover of {}", text(args[2])));
    reply.ok();
    Ok(())
}

pub fn config(
    client: &mut Client<'_>,
    _: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    match args.from(2) {
        [verb, patterns @ ..] if verb.is("get") => get_settings(client, patterns, reply),
        [verb, words @ ..] if verb.is("set") && words.len() >= 2 => {
            set_settings(client, words)?;
            reply.ok();
        }
        _ => {
            return Err(Error::Fixed(
                "ERR Only SENTINEL CONFIG GET <param> [<param> <param> ...] / SET <param> <value> \
                 [<param> <value> ...] are supported.",
            ));
        }
    }
    Ok(())
}

fn get_settings(client: &Client<'_>, patterns: &[&[u8]], reply: &mut Reply) {
    let level =
        config::find(LOG_LEVEL.as_bytes()).expect("it is in the table").value(client.config);
    let mut unseen = Vec::from(state(client.host).lock().settings().values());
    unseen.push((LOG_LEVEL, level));
    let mut found = Vec::new();
    for pattern in patterns {
        let matches = |name: &str| glob::matches_ignoring_case(pattern, name.as_bytes());
        found.extend(unseen.extract_if(.., |(name, _)| matches(name)));
    }
    reply.map(found.len());
    for (name, value) in found {
        reply.text(name);
        reply.bulk(&value);
    }
}

/// Makes all the changes, or none.
fn set_settings(client: &Client<'_>, words: &[&[u8]]) -> Outcome {
    let mut settings = state(client.host).lock().settings().clone();
    let (mut config, mut seen) = (None, Vec::new());
    for pair in words.chunks(2) {
        let (spelled, name) = (text(pair[0]), text(pair[0]).to_ascii_lowercase());
        if name != LOG_LEVEL && settings.values().iter().all(|(known, _)| *known != name) {
            return Err(format!("ERR Invalid argument '{spelled}' to SENTINEL CONFIG SET").into());
        } else if seen.contains(&name) {
            return Err(format!("ERR Duplicate argument '{spelled}' to SENTINEL CONFIG SET").into());
        }
        let value =
            *pair.get(1).ok_or_else(|| format!("ERR Missing argument '{spelled}' value"))?;
        let is_valid = if name == LOG_LEVEL {
            config = client.config.with(&[[pair[0], value]], false).ok();
            config.is_some()
        } else {
            settings.set(&name, value).is_ok()
        };
        if !is_valid {
            let value = text(value);
            return Err(
                format!("ERR Invalid value '{value}' to SENTINEL CONFIG SET '{spelled}'").into()
            );
        }
        seen.push(name);
    }
    config.map_or(Ok(()), |config| client.host.reconfigure(config))?;
    change(client, |sentinel| {
        sentinel.change_settings(settings);
        Ok(())
    })
}

pub fn debug(client: &mut Client<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let mut sentinel = state(client.host).lock();
    let mut timings = sentinel.timings().clone();
    if args.len() == 2 {
        reply.map(timings.values().len());
        for (name, millis) in timings.values() {
            reply.text(name);
            reply.bulk_integer(millis);
        }
        return Ok(());
    }
    for pair in args.from(2).chunks(2) {
        let (name, value) = (text(pair[0]), pair.get(1).copied());
        let outcome = value.map_or(Err(Rejection::Unknown), |value| timings.set(pair[0], value));
        outcome.map_err(|rejection| match rejection {
            Rejection::Unknown => {
                format!("ERR Unknown option or number of arguments for SENTINEL DEBUG '{name}'")
            }
            _ => format!("ERR Invalid argument '{}' for SENTINEL DEBUG '{name}'", text(pair[1])),
        })?;
    }
    *sentinel.timings() = timings;
    reply.ok();
    Ok(())
}

pub fn simulate_failure(client: &mut Client<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let has = |option: &str| args.from(2).iter().any(|word| word.is(option));
    let is_known = |word: &&[u8]| CRASH_POINTS.iter().any(|point| word.is(point));
    let [after_election, after_promotion] = CRASH_POINTS.map(|point| has(point) && !has("help"));
    if has("help") {
        reply.bulks(&CRASH_POINTS);
    } else if args.from(2).iter().all(is_known) {
        reply.ok();
    } else {
        return Err(Error::Fixed("ERR Unknown failure simulation specified"));
    }
    state(client.host).lock().simulate(Crashes { after_election, after_promotion });
    Ok(())
}
