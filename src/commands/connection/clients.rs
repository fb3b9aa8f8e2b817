//! CLIENT: naming, listing and ending connections.

use super::{modes, tracking};
use crate::engine::client_info::Role;
use crate::engine::client_list::{describe, is_subscribed};
use crate::engine::prelude::*;
use crate::engine::table::quotable;
use crate::engine::{Client, ClientInfo, Host, blocking};
use minium_base::UnixMs;
use minium_keyspace::waiters::Waiter;
use std::sync::Arc;

const OWN: &str = "noscript loading stale @connection";
const ADMIN: &str = "admin noscript loading stale @connection";
const ALL_NODES: &str = "request_policy:all_nodes response_policy:all_succeeded";

pub const COMMANDS: &[Command] = &[Command::container(
    "client",
    &[
        Command::on_client("client|id", 2, OWN, id).about("5.0.0", "Tells this connection's id."),
        Command::on_client("client|getname", 2, OWN, getname)
            .about("2.6.9", "Tells this connection's name."),
        Command::on_client("client|setname", 3, OWN, setname)
            .tips(ALL_NODES)
            .usage("<connection-name>")
            .about("2.6.9", "Names this connection."),
        Command::on_client("client|setinfo", 4, OWN, setinfo)
            .tips(ALL_NODES)
            .usage("(LIB-NAME <libname> | LIB-VER <libver>)")
            .about("7.2.0", "Records the name or version of the client library."),
        Command::on_server("client|info", 2, OWN, info)
            .tips("nondeterministic_output")
            .about("6.2.0", "Describes this connection."),
        Command::on_server("client|list", -2, ADMIN, list)
            .tips("nondeterministic_output")
            .usage("[TYPE (NORMAL | MASTER | REPLICA | PUBSUB)] [ID <client-id:int>...]")
            .about("2.4.0", "Describes each connection."),
        Command::on_server("client|kill", -3, ADMIN, kill)
            .usage(
                "(<ip:port> | ([ID <client-id:int>] | [TYPE (NORMAL | MASTER | SLAVE | \
             REPLICA | PUBSUB)] | [USER <username>] | [ADDR <ip:port>] | [LADDR \
             <ip:port>] | [SKIPME (YES | NO)] | [MAXAGE <maxage:int>])...)",
            )
            .about("2.4.0", "Closes the connections that match."),
        Command::on_server("client|unblock", -3, ADMIN, unblock)
            .usage("<client-id:int> [TIMEOUT | ERROR]")
            .about("5.0.0", "Ends another connection's wait."),
        modes::REPLY,
        modes::NO_EVICT,
        modes::NO_TOUCH,
        modes::PAUSE,
        modes::UNPAUSE,
        tracking::TRACKING,
        tracking::CACHING,
        tracking::GETREDIR,
        tracking::TRACKINGINFO,
        Command::help("client|help", "loading stale @connection", "5.0.0"),
    ],
)
.with(&[Property::KeepsCachingChoice])
.about("2.4.0", "Manages connections.")];

/// Text that can stand in CLIENT LIST, whose fields spaces separate.
fn printable(word: &[u8]) -> Option<String> {
    word.iter().all(u8::is_ascii_graphic).then(|| String::from_utf8_lossy(word).into())
}

pub fn checked_name(word: &[u8]) -> Result<String, Error> {
    printable(word).ok_or(Error::Fixed(
        "ERR Client names cannot contain spaces, newlines or special characters.",
    ))
}

fn id(client: &mut Client<'_>, _: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.integer(client.session.client_info.owner.id as i64);
    Ok(())
}

fn getname(client: &mut Client<'_>, _: &Args<'_>, reply: &mut Reply) -> Outcome {
    let profile = client.session.client_info.profile.lock().unwrap();
    reply.bulk_or_null(Some(profile.name.as_bytes()).filter(|name| !name.is_empty()));
    Ok(())
}

fn setname(client: &mut Client<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    client.session.client_info.profile.lock().unwrap().name = checked_name(args[2])?;
    reply.ok();
    Ok(())
}

fn setinfo(client: &mut Client<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (profile, attribute) =
        (&mut *client.session.client_info.profile.lock().unwrap(), quotable(args[2], usize::MAX));
    let field = match &args[2].to_ascii_lowercase()[..] {
        b"lib-name" => &mut profile.library_name,
        b"lib-ver" => &mut profile.library_version,
        _ => return Err(Error::joined(&[b"ERR Unrecognized option '", attribute, b"'"])),
    };
    let complaint = b" cannot contain spaces, newlines or special characters.";
    *field = printable(args[3]).ok_or_else(|| Error::joined(&[b"ERR ", attribute, complaint]))?;
    reply.ok();
    Ok(())
}

fn info(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    _: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    client.session.client_info.set_last_active(db.now());
    reply.verbatim(describe(&client.session.client_info, client.host, db.now()).as_bytes());
    Ok(())
}

fn all_clients(client: &Client<'_>) -> Vec<Arc<ClientInfo>> {
    client.host.server_state().clients.lock().unwrap().values().cloned().collect()
}

fn keep_of_type(clients_info: &mut Vec<Arc<ClientInfo>>, name: &[u8], host: &dyn Host) -> Outcome {
    let is = |client_info: &ClientInfo, role| client_info.profile.lock().unwrap().role == role;
    match &name.to_ascii_lowercase()[..] {
        b"normal" => clients_info.retain(|client_info| {
            is(client_info, Role::Client) && !is_subscribed(client_info, host)
        }),
        b"pubsub" => clients_info.retain(|client_info| is_subscribed(client_info, host)),
        b"master" => clients_info.retain(|client_info| is(client_info, Role::Primary)),
        b"replica" | b"slave" => clients_info.retain(|client_info| is(client_info, Role::Replica)),
        _ => {
            return Err(Error::joined(&[
                b"ERR Unknown client type '",
                quotable(name, usize::MAX),
                b"'",
            ]));
        }
    }
    Ok(())
}

fn list(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    client.session.client_info.set_last_active(db.now());
    let mut clients_info = all_clients(client);
    match args.from(2) {
        [] => {}
        [option, name] if option.is("type") => keep_of_type(&mut clients_info, name, client.host)?,
        [option, ids @ ..] if option.is("id") && !ids.is_empty() => {
            let clients = client.host.server_state().clients.lock().unwrap();
            clients_info.clear();
            for id in ids {
                let id = id.integer().map_err(|_| Error::Fixed("ERR Invalid client ID"))?;
                clients_info.extend(clients.get(&(id as u64)).cloned());
            }
        }
        _ => return Err(Error::SYNTAX),
    }
    reply.verbatim(
        clients_info
            .iter()
            .map(|client_info| describe(client_info, client.host, db.now()))
            .collect::<String>()
            .as_bytes(),
    );
    Ok(())
}

fn kill(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let (mut clients_info, own_id) = (all_clients(client), client.session.client_info.owner.id);
    if let [address] = args.from(2) {
        clients_info.retain(|client_info| client_info.origin.address.as_bytes() == *address);
        clients_info.first().ok_or(Error::Fixed("ERR No such client"))?;
        reply.ok();
    } else {
        if keep_matching(&mut clients_info, args.from(2), client.host, db.now())? {
            clients_info.retain(|client_info| client_info.owner.id != own_id);
        }
        reply.count(clients_info.len());
    }
    for client_info in clients_info {
        if client_info.owner.id == own_id {
            client.session.is_closing = true
        } else {
            client.host.disconnect(client_info.owner)
        }
    }
    Ok(())
}

/// Applies CLIENT KILL's filters, and returns whether the caller is to be spared.
fn keep_matching(
    clients_info: &mut Vec<Arc<ClientInfo>>,
    filters: &[&[u8]],
    host: &dyn Host,
    now: UnixMs,
) -> Result<bool, Error> {
    let mut spares_caller = true;
    for filter in filters.chunks(2) {
        let [name, value] = *filter else { return Err(Error::SYNTAX) };
        match &name.to_ascii_lowercase()[..] {
            b"id" => {
                let id =
                    value.at_least(1, Error::Fixed("ERR client-id should be greater than 0"))?;
                clients_info.retain(|client_info| client_info.owner.id == id as u64);
            }
            b"maxage" => {
                let age = value
                    .integer()
                    .map_err(|_| Error::Fixed("ERR maxage is not an integer or out of range"))?;
                if age <= 0 {
                    return Err(Error::Fixed("ERR maxage should be greater than 0"));
                }
                clients_info
                    .retain(|client_info| (now - client_info.origin.connected_at) / 1000 >= age);
            }
            b"type" => keep_of_type(clients_info, value, host)?,
            b"addr" => {
                clients_info.retain(|client_info| client_info.origin.address.as_bytes() == value)
            }
            b"laddr" => clients_info
                .retain(|client_info| client_info.origin.local_address.as_bytes() == value),
            b"user" if host.users().get(value).is_some() => {
                clients_info
                    .retain(|client_info| *client_info.login.lock().unwrap().user().name == *value);
            }
            b"user" => {
                return Err(Error::joined(&[
                    b"ERR No such user '",
                    quotable(value, usize::MAX),
                    b"'",
                ]));
            }
            b"skipme" if value.is("yes") || value.is("no") => spares_caller = value.is("yes"),
            _ => return Err(Error::SYNTAX),
        }
    }
    Ok(spares_caller)
}

fn unblock(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let is_error = match args.from(3) {
        [] => false,
        [reason] if reason.is("timeout") || reason.is("error") => reason.is("error"),
        [_] => return Err(Error::Fixed("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR")),
        _ => return Err(Error::subcommand_syntax(args)),
    };
    let waiter = client.host.server_state().keyspace.blocked.of_client(args[2].integer()? as u64);
    let error = is_error.then_some(Error::Fixed("UNBLOCKED client unblocked via CLIENT UNBLOCK"));
    // A SHUTDOWN has no reply to time out with.
    let has_timeout = |it: &Arc<Waiter>| Command::of(it).may_block();
    let waiter = waiter.filter(has_timeout);
    reply.flag(waiter.is_some_and(|waiter| blocking::interrupt(client.host, db, &waiter, error)));
    Ok(())
}
