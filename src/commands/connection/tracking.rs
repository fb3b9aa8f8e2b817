//! Client-side caching: CLIENT TRACKING and its companions.

use crate::engine::Client;
use crate::engine::prelude::*;
use crate::engine::session::{Tracking, TrackingMode};
use crate::engine::table::quotable;
use crate::pubsub::Tracker;
use minium_keyspace::waiters::ClientHandle;
use std::collections::BTreeSet;
use std::ops::Bound::{Included, Unbounded};
use std::sync::atomic::Ordering::Relaxed;

const OWN: &str = "noscript loading stale @connection";

pub const TRACKING: Command = Command::on_server("client|tracking", -3, OWN, tracking)
    .usage(
        "(ON | OFF) [REDIRECT <client-id:int>] [PREFIX <prefix>]... [BCAST] \
             [OPTIN] [OPTOUT] [NOLOOP]",
    )
    .about("6.0.0", "Asks to be told when keys that this connection caches change.");
pub const CACHING: Command = Command::on_client("client|caching", 3, OWN, caching)
    .usage("(YES | NO)")
    .about("6.0.0", "Says whether the next command's keys will be cached.");
pub const GETREDIR: Command = Command::on_client("client|getredir", 2, OWN, getredir)
    .about("6.0.0", "Tells which connection gets this one's invalidations.");
pub const TRACKINGINFO: Command = Command::on_server("client|trackinginfo", 2, OWN, trackinginfo)
    .about("6.2.0", "Describes this connection's tracking.");

#[derive(Default)]
struct Options<'a> {
    redirect: Option<ClientHandle>,
    prefixes: Vec<&'a [u8]>,
    bcast: bool,
    optin: bool,
    optout: bool,
    noloop: bool,
}

impl<'a> Options<'a> {
    fn parse(client: &Client<'_>, words: &[&'a [u8]]) -> Result<Self, Error> {
        let (mut options, mut words) = (Self::default(), words.iter());
        while let Some(word) = words.next() {
            match &word.to_ascii_lowercase()[..] {
                b"redirect" => {
                    let id = words.next().ok_or(Error::SYNTAX)?;
                    if options.redirect.is_some() {
                        return Err(Error::Fixed(
                            "ERR A client can only redirect to a single other client",
                        ));
                    }
                    let clients = client.host.server_state().clients.lock().unwrap();
                    let client_info = clients.get(&(id.integer()? as u64));
                    let missing =
                        Error::Fixed("ERR The client ID you want redirect to does not exist");
                    options.redirect = Some(client_info.ok_or(missing)?.owner);
                }
                b"prefix" => options.prefixes.push(words.next().ok_or(Error::SYNTAX)?),
                b"bcast" => options.bcast = true,
                b"optin" => options.optin = true,
                b"optout" => options.optout = true,
                b"noloop" => options.noloop = true,
                _ => return Err(Error::SYNTAX),
            }
        }
        Ok(options)
    }

    fn mode(&self, current: Option<TrackingMode>) -> Result<TrackingMode, Error> {
        use TrackingMode::{Broadcast, OptIn, OptOut, Reads};
        let switching = |what: &str| {
            let advice = "disabling tracking for this client, and then re-enabling it with a different mode.";
            Err(format!("ERR You can't switch {what} before {advice}").into())
        };
        match (self.bcast, self.optin, self.optout, current) {
            (false, ..) if !self.prefixes.is_empty() => {
                Err(Error::Fixed("ERR PREFIX option requires BCAST mode to be enabled"))
            }
            (bcast, _, _, Some(mode)) if bcast != (mode == Broadcast) => {
                switching("BCAST mode on/off")
            }
            (true, false, false, _) => Ok(Broadcast),
            (true, ..) => Err(Error::Fixed("ERR OPTIN and OPTOUT are not compatible with BCAST")),
            (_, true, true, _) => {
                Err(Error::Fixed("ERR You can't specify both OPTIN mode and OPTOUT mode"))
            }
            (_, true, _, Some(OptOut)) | (_, _, true, Some(OptIn)) => {
                switching("OPTIN/OPTOUT mode")
            }
            (_, true, ..) => Ok(OptIn),
            (_, _, true, _) => Ok(OptOut),
            _ => Ok(Reads),
        }
    }
}

/// One of `others` that starts with `prefix`, or that `prefix` starts with.
fn overlapping<'a>(prefix: &[u8], others: &'a BTreeSet<Box<[u8]>>) -> Option<&'a [u8]> {
    let before = others.range::<[u8], _>((Unbounded, Included(prefix))).next_back();
    let after = others.range::<[u8], _>((Included(prefix), Unbounded)).next();
    let before = before.filter(|other| prefix.starts_with(other));
    before.or(after.filter(|other| other.starts_with(prefix))).map(|other| &**other)
}

fn overlap(prefix: &[u8], which: &str, other: &[u8]) -> Error {
    let [prefix, other] = [prefix, other].map(|text| quotable(text, usize::MAX));
    let rule = b"'. Prefixes for a single client must not overlap.";
    Error::joined(&[
        b"ERR Prefix '",
        prefix,
        b"' overlaps with ",
        which.as_bytes(),
        b" prefix '",
        other,
        rule,
    ])
}

fn checked_prefixes(
    asked: &[&[u8]],
    current: Option<&Tracker>,
) -> Result<BTreeSet<Box<[u8]>>, Error> {
    let mut prefixes = BTreeSet::new();
    for &prefix in asked {
        if let Some(other) = current.and_then(|tracker| overlapping(prefix, &tracker.prefixes)) {
            return Err(overlap(prefix, "an existing", other));
        }
        if let Some(earlier) = overlapping(prefix, &prefixes) {
            return Err(overlap(earlier, "another provided", prefix));
        }
        prefixes.insert(prefix.into());
    }
    Ok(prefixes)
}

fn tracking(
    client: &mut Client<'_>,
    _: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let options = Options::parse(client, args.from(3))?;
    let (owner, subscriptions) = (client.session.client_info.owner, client.host.subscriptions());
    if args[2].is("on") {
        let current = client.session.tracking;
        let mode = options.mode(current.map(|tracking| tracking.mode))?;
        let mut prefixes =
            checked_prefixes(&options.prefixes, subscriptions.trackers().get(owner.id))?;
        if options.bcast && prefixes.is_empty() {
            prefixes.insert(Box::default());
        }
        let (redirect, skips_own) = (options.redirect, options.noloop);
        let tracker = Tracker { owner, redirect, skips_own, prefixes, is_cut_off: false.into() };
        subscriptions.edit_trackers(|trackers| trackers.start(tracker));
        let is_exception = current.is_some_and(|tracking| tracking.is_exception);
        client.session.tracking = Some(Tracking { mode, is_exception });
    } else if args[2].is("off") {
        subscriptions.edit_trackers(|trackers| trackers.stop(owner.id));
        client.session.tracking = None;
    } else {
        return Err(Error::SYNTAX);
    }
    reply.ok();
    Ok(())
}

fn caching(client: &mut Client<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let tracking = client.session.tracking.as_mut().ok_or(Error::Fixed(
        "ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode enabled",
    ))?;
    let (answer, mode, name) = match &args[2].to_ascii_lowercase()[..] {
        b"yes" => ("YES", TrackingMode::OptIn, "OPTIN"),
        b"no" => ("NO", TrackingMode::OptOut, "OPTOUT"),
        _ => return Err(Error::SYNTAX),
    };
    if tracking.mode != mode {
        let rule = "is only valid when tracking is enabled in";
        return Err(format!("ERR CLIENT CACHING {answer} {rule} {name} mode.").into());
    }
    tracking.is_exception = true;
    reply.ok();
    Ok(())
}

/// -1 without tracking, and 0 without redirection.
pub fn redirect_id(tracker: Option<&Tracker>) -> i64 {
    tracker.map_or(-1, |tracker| tracker.redirect.map_or(0, |target| target.id as i64))
}

fn getredir(client: &mut Client<'_>, _: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.integer(redirect_id(
        client.host.subscriptions().trackers().get(client.session.client_info.owner.id),
    ));
    Ok(())
}

fn trackinginfo(
    client: &mut Client<'_>,
    _: &mut AllShards<'_>,
    _: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let trackers = client.host.subscriptions().trackers();
    let (tracker, tracking) =
        (trackers.get(client.session.client_info.owner.id), client.session.tracking);
    let is = |mode| tracking.is_some_and(|tracking| tracking.mode == mode);
    let is_exception = tracking.is_some_and(|tracking| tracking.is_exception);
    let flags = [
        ("on", tracking.is_some()),
        ("off", tracking.is_none()),
        ("bcast", is(TrackingMode::Broadcast)),
        ("optin", is(TrackingMode::OptIn)),
        ("caching-yes", is(TrackingMode::OptIn) && is_exception),
        ("optout", is(TrackingMode::OptOut)),
        ("caching-no", is(TrackingMode::OptOut) && is_exception),
        ("noloop", tracker.is_some_and(|tracker| tracker.skips_own)),
        ("broken_redirect", tracker.is_some_and(|tracker| tracker.is_cut_off.load(Relaxed))),
    ];
    let flags = flags.iter().filter(|(_, holds)| *holds);
    reply.map(3);
    reply.text("flags");
    reply.set(flags.clone().count());
    flags.for_each(|(name, _)| reply.text(name));
    reply.text("redirect");
    reply.integer(redirect_id(tracker));
    reply.text("prefixes");
    reply.bulks(&tracker.iter().flat_map(|tracker| &tracker.prefixes).collect::<Vec<_>>());
    Ok(())
}
