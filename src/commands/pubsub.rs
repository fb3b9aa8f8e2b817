//! Pub/Sub: channels, patterns and sharded channels.

use crate::engine::prelude::*;
use crate::engine::table::Channels;
use crate::engine::{Caller, Client};
use crate::pubsub::Scope::{self, Channel, Pattern, Sharded};
use minium_base::glob;
use minium_cluster::wire::Publication;

const SUBSCRIBES: &str = "pubsub noscript loading stale";
const PUBLISHES: &str = "pubsub loading stale fast";
const ASKS: &str = "pubsub loading stale";
/// The confirmations are pushes, which are never dropped.
const CONFIRMS: &[Property] = &[Property::AllowedWhileSubscribed, Property::AlwaysReplies];
const SHARDED_CHANNELS: &[KeySpec] = &[KeySpec::range(1, -1, 1, "not_key")];

pub const COMMANDS: &[&[Command]] = &[&[
    Command::on_server("subscribe", -2, SUBSCRIBES, |client, _, args, reply| {
        subscribe(client, Channel, args, reply)
    })
    .with(CONFIRMS)
    .with(&[Property::StartsStream])
    .channels(Channels::All)
    .usage("<channel>...")
    .with(&[Property::OnSentinel])
    .about("2.0.0", "Listens to channels."),
    Command::on_server("psubscribe", -2, SUBSCRIBES, |client, _, args, reply| {
        subscribe(client, Pattern, args, reply)
    })
    .with(CONFIRMS)
    .with(&[Property::StartsStream])
    .channels(Channels::Patterns)
    .usage("<pattern:pattern>...")
    .with(&[Property::OnSentinel])
    .about("2.0.0", "Listens to the channels that match patterns."),
    Command::on_server("ssubscribe", -2, SUBSCRIBES, |client, db, args, reply| {
        if db.effects.is_nested {
            return Err(Error::Fixed("ERR SSUBSCRIBE isn't allowed for a DENY BLOCKING client"));
        }
        subscribe(client, Sharded, args, reply)
    })
    .keys(SHARDED_CHANNELS)
    .with(CONFIRMS)
    .channels(Channels::All)
    .usage("<shardchannel>...")
    .about("7.0.0", "Listens to sharded channels."),
    Command::on_server("unsubscribe", -1, SUBSCRIBES, |client, _, args, reply| {
        unsubscribe(client, Channel, args, reply)
    })
    .with(CONFIRMS)
    .usage("[<channel>]...")
    .with(&[Property::OnSentinel])
    .about("2.0.0", "Stops listening to channels."),
    Command::on_server("punsubscribe", -1, SUBSCRIBES, |client, _, args, reply| {
        unsubscribe(client, Pattern, args, reply)
    })
    .with(CONFIRMS)
    .usage("[<pattern:pattern>]...")
    .with(&[Property::OnSentinel])
    .about("2.0.0", "Stops listening to patterns."),
    Command::on_server("sunsubscribe", -1, SUBSCRIBES, |client, _, args, reply| {
        unsubscribe(client, Sharded, args, reply)
    })
    .keys(SHARDED_CHANNELS)
    .with(CONFIRMS)
    .usage("[<shardchannel>]...")
    .about("7.0.0", "Stops listening to sharded channels."),
    Command::on_host("publish", 3, PUBLISHES, |caller, db, args, reply| {
        publish(caller, db, Channel, args, reply)
    })
    .with(&[Property::MayReplicate])
    .channels(Channels::First)
    .usage("<channel> <message>")
    .about("2.0.0", "Sends a message to a channel's subscribers."),
    Command::on_host("spublish", 3, PUBLISHES, |caller, db, args, reply| {
        publish(caller, db, Sharded, args, reply)
    })
    .keys(&[KeySpec::at(1, "not_key")])
    .with(&[Property::MayReplicate])
    .channels(Channels::First)
    .usage("<shardchannel> <message>")
    .about("7.0.0", "Sends a message to a sharded channel's subscribers."),
    Command::container(
        "pubsub",
        &[
            Command::on_host("pubsub|channels", -2, ASKS, |caller, _, args, reply| {
                channels(caller, Channel, args, reply)
            })
            .usage("[<pattern:pattern>]")
            .about("2.8.0", "Lists the channels that have subscribers."),
            Command::on_host("pubsub|shardchannels", -2, ASKS, |caller, _, args, reply| {
                channels(caller, Sharded, args, reply)
            })
            .usage("[<pattern:pattern>]")
            .about("7.0.0", "Lists the sharded channels that have subscribers."),
            Command::on_host("pubsub|numsub", -2, ASKS, |caller, _, args, reply| {
                numsub(caller, Channel, args, reply)
            })
            .usage("[<channel>]...")
            .about("2.8.0", "Counts the subscribers of channels."),
            Command::on_host("pubsub|shardnumsub", -2, ASKS, |caller, _, args, reply| {
                numsub(caller, Sharded, args, reply)
            })
            .usage("[<shardchannel>]...")
            .about("7.0.0", "Counts the subscribers of sharded channels."),
            Command::on_host("pubsub|numpat", 2, ASKS, numpat)
                .about("2.8.0", "Counts the patterns that have subscribers."),
            Command::help("pubsub|help", "loading stale", "6.2.0"),
        ],
    )
    .about("2.8.0", "Describes the subscriptions of all clients."),
]];

/// One frame for each name, with how many subscriptions the client then has.
fn confirm(scope: Scope, verb: &str, name: Option<&[u8]>, counts: [usize; 3], reply: &mut Reply) {
    let [channels, patterns, sharded] = counts;
    reply.push(3);
    reply.text(&[["", "p", "s"][scope as usize], verb].concat());
    reply.bulk_or_null(name);
    reply.count(if scope == Sharded { sharded } else { channels + patterns });
}

fn subscribe(client: &mut Client<'_>, scope: Scope, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let owner = client.session.client_info.owner;
    client.host.subscriptions().edit_channels(|channels| {
        for name in args.from(1) {
            channels.subscribe(owner, scope, name);
            confirm(scope, "subscribe", Some(name), channels.counts_of(owner.id), reply);
        }
    });
    // A PUBLISH that set out while nobody listened has yet to draw its turn. It must have delivered
    // before this client can leave again.
    client.session.is_new_listener |= !client.session.is_subscribed;
    client.session.is_subscribed = true;
    Ok(())
}

fn unsubscribe(
    client: &mut Client<'_>,
    scope: Scope,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let owner = client.session.client_info.owner;
    client.session.is_subscribed = client.host.subscriptions().edit_channels(|channels| {
        let own = (args.len() == 1).then(|| channels.names_of(owner.id, scope).cloned());
        let own: Vec<_> = own.into_iter().flatten().collect();
        for name in args.from(1).iter().copied().chain(own.iter().map(|name| &**name)) {
            channels.unsubscribe(owner, scope, name);
            confirm(scope, "unsubscribe", Some(name), channels.counts_of(owner.id), reply);
        }
        if args.len() == 1 && own.is_empty() {
            confirm(scope, "unsubscribe", None, channels.counts_of(owner.id), reply);
        }
        channels.counts_of(owner.id) != [0; 3]
    });
    Ok(())
}

fn publish(
    caller: &mut Caller<'_>,
    db: &mut Db<'_>,
    scope: Scope,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    if let Some(membership) = &caller.host().server_state().cluster {
        let (is_sharded, channel, message) = (scope == Sharded, args[1].into(), args[2].into());
        let mut waiting = membership.publications.lock().unwrap();
        waiting.push(Publication { is_sharded, channel, message });
        if waiting.len() == 1 {
            caller.host().wake_bus();
        }
    } else {
        let name: &[u8] = if scope == Sharded { b"SPUBLISH" } else { b"PUBLISH" };
        db.record_for_replicas(&[name, args[1], args[2]]);
    }
    reply.count(caller.host().subscriptions().channels().publish(
        scope,
        args[1],
        args[2],
        caller.pushes,
    ));
    Ok(())
}

fn channels(caller: &mut Caller<'_>, scope: Scope, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    if args.len() > 3 {
        return Err(Error::subcommand_syntax(args));
    }
    let channels = caller.host().subscriptions().channels();
    let is_wanted = |name: &&[u8]| args.get(2).is_none_or(|pattern| glob::matches(pattern, name));
    reply.bulks(&channels.names(scope).filter(is_wanted).collect::<Vec<_>>());
    Ok(())
}

fn numsub(caller: &mut Caller<'_>, scope: Scope, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let channels = caller.host().subscriptions().channels();
    reply.array(2 * args.from(2).len());
    for name in args.from(2) {
        reply.bulk(name);
        reply.count(channels.count_subscribers(scope, name));
    }
    Ok(())
}

fn numpat(caller: &mut Caller<'_>, _: &mut Db<'_>, _: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.count(caller.host().subscriptions().channels().names(Pattern).len());
    Ok(())
}
