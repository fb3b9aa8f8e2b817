//! CLIENT: naming, listing and ending connections.

use super::filters::Filters;
use super::{modes, tracking};
use crate::engine::client_list::describe;
use crate::engine::prelude::*;
use crate::engine::table::quotable;
use crate::engine::{Client, ClientInfo, blocking};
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
            .usage(
                "[TYPE (NORMAL | MASTER | REPLICA | PUBSUB)] [ID <client-id:int>...] [USER <username>] \
                 [ADDR <ip:port>] [LADDR <ip:port>] [SKIPME (YES | NO)] [MAXAGE <maxage:int>] \
                 [NAME <name>] [IDLE <idle:int>] [FLAGS <flags>] [LIB-NAME <lib-name>] \
                 [LIB-VER <lib-ver>] [DB <db:int>] [CAPA <capa>] [IP <ip>] \
                 [NOT-TYPE (NORMAL | MASTER | REPLICA | PUBSUB)] [NOT-ID <not-client-id:int>...] \
                 [NOT-USER <not-username>] [NOT-ADDR <ip:port>] [NOT-LADDR <ip:port>] \
                 [NOT-NAME <not-name>] [NOT-FLAGS <not-flags>] [NOT-LIB-NAME <not-lib-name>] \
                 [NOT-LIB-VER <not-lib-ver>] [NOT-DB <not-db:int>] [NOT-CAPA <not-capa>] \
                 [NOT-IP <not-ip>]",
            )
            .about("2.4.0", "Describes each connection."),
        Command::on_server("client|kill", -3, ADMIN, kill)
            .usage(
                "(<ip:port> | ([ID <client-id:int>...] | \
                 [TYPE (NORMAL | MASTER | PRIMARY | SLAVE | REPLICA | PUBSUB)] | [USER <username>] | \
                 [ADDR <ip:port>] | [LADDR <ip:port>] | [SKIPME (YES | NO)] | [MAXAGE <maxage:int>] | \
                 [NAME <name>] | [IDLE <idle:int>] | [FLAGS <flags>] | [LIB-NAME <lib-name>] | \
                 [LIB-VER <lib-ver>] | [DB <db:int>] | [CAPA <capa>] | [IP <ip>] | \
                 [NOT-TYPE (NORMAL | MASTER | PRIMARY | SLAVE | REPLICA | PUBSUB)] | \
                 [NOT-ID <not-client-id:int>...] | [NOT-USER <not-username>] | [NOT-ADDR <ip:port>] | \
                 [NOT-LADDR <ip:port>] | [NOT-NAME <not-name>] | [NOT-FLAGS <not-flags>] | \
                 [NOT-LIB-NAME <not-lib-name>] | [NOT-LIB-VER <not-lib-ver>] | [NOT-DB <not-db:int>] | \
                 [NOT-CAPA <not-capa>] | [NOT-IP <not-ip>])...)",
            )
            .about("2.4.0", "Closes the connections that match."),
        Command::on_server("client|unblock", -3, ADMIN, unblock)
            .usage("<client-id:int> [TIMEOUT | ERROR]")
            .about("5.0.0", "Ends another connection's wait."),
        modes::REPLY,
        modes::NO_EVICT,
        modes::NO_TOUCH,
        modes::CAPA,
        modes::IMPORT_SOURCE,
        modes::PAUSE,
        modes::UNPAUSE,
        tracking::TRACKING,
        tracking::CACHING,
        tracking::GETREDIR,
        tracking::TRACKINGINFO,
        Command::help("client|help", "loading stale @connection", "5.0.0"),
    ],
)
.with(&[Property::KeepsCachingChoice, Property::OnSentinel])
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

/// `skips_caller` holds unless SKIPME says otherwise.
fn matching(
    client: &Client<'_>,
    words: &[&[u8]],
    skips_caller: bool,
    now: UnixMs,
) -> Result<Vec<Arc<ClientInfo>>, Error> {
    let filters = Filters::parse(words, client, now)?;
    let skipped =
        filters.skips_caller.unwrap_or(skips_caller).then_some(client.session.client_info.owner.id);
    let mut found =
        Vec::from_iter(client.host.server_state().clients.lock().unwrap().values().cloned());
    found.retain(|client_info| Some(client_info.owner.id) != skipped && filters.pass(client_info));
    Ok(found)
}

/// As against IDs that further filters follow, which take two words or more.
fn is_list_of_ids(words: &[&[u8]]) -> bool {
    let numbers = words.iter().take_while(|word| word.integer().is_ok()).count();
    !words.is_empty() && (numbers == 0 || words.len() - numbers < 2)
}

fn list(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    client.session.client_info.set_last_active(db.now());
    let clients_info = match args.from(2) {
        // These come in the order that they are asked for.
        [option, ids @ ..] if option.is("id") && is_list_of_ids(ids) => {
            let (clients, mut found) =
                (client.host.server_state().clients.lock().unwrap(), Vec::new());
            for id in ids {
                let id = id.integer().map_err(|_| Error::Fixed("ERR Invalid client ID"))?;
                found.extend(clients.get(&(id as u64)).cloned());
            }
            found
        }
        filters => matching(client, filters, false, db.now())?,
    };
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
    let own_id = client.session.client_info.owner.id;
    let clients_info = if let [address] = args.from(2) {
        let found = matching(client, &[b"addr", address], false, db.now())?;
        found.first().ok_or(Error::Fixed("ERR No such client"))?;
        reply.ok();
        found
    } else {
        matching(client, args.from(2), true, db.now()).inspect(|found| reply.count(found.len()))?
    };
    for client_info in clients_info {
        if client_info.owner.id == own_id {
            client.session.is_closing = true
        } else {
            client.host.disconnect(client_info.owner)
        }
    }
    Ok(())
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
    if let Some(module) = waiter.as_ref().and_then(|waiter| waiter.wait.module.as_ref()) {
        let may_end = minium_modules::blocks::can_time_out(module.block);
        match &waiter {
            Some(waiter) if may_end && is_error => {
                _ = blocking::interrupt(client.host, db, waiter, error)
            }
            _ if may_end => minium_modules::blocks::time_out_now(module.block),
            _ => {}
        }
        reply.flag(may_end);
        return Ok(());
    }
    // A SHUTDOWN has no reply to time out with.
    let has_timeout = |it: &Arc<Waiter>| Command::of(it).may_block();
    let waiter = waiter.filter(has_timeout);
    reply.flag(waiter.is_some_and(|waiter| blocking::interrupt(client.host, db, &waiter, error)));
    Ok(())
}
