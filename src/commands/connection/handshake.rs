//! Opening, probing and ending a conversation.

use super::clients::checked_name;
use crate::acl::{Context, DEFAULT_USER, INTERNAL_USER, Login, Reason, Refusal};
use crate::cluster::commands::log_in_as_node;
use crate::commands::keys::{database_index, refuse_if_one_database};
use crate::engine::permission::record_refusal;
use crate::engine::prelude::*;
use crate::engine::secrets::follows;
use crate::engine::server_state::REDIS_VERSION;
use crate::engine::table::quotable;
use crate::engine::{Client, command_timer, modules};
use minium_modules::authentication::{self, Verdict};

const UNRESTRICTED: &str = "noscript loading stale fast no_auth allow_busy @connection";

pub const COMMANDS: &[Command] = &[
    Command::on_client("ping", -1, "fast @connection", ping)
        .tips("request_policy:all_shards response_policy:all_succeeded")
        .with(&[
            Property::ChecksDisk,
            Property::AllowedWhileSubscribed,
            Property::Repeatable,
            Property::OnSentinel,
        ])
        .usage("[<message>]")
        .about("1.0.0", "Checks that the server answers."),
    Command::on_client("echo", 2, "loading stale fast @connection", echo)
        .with(&[Property::Repeatable])
        .usage("<message>")
        .about("1.0.0", "Sends its argument back."),
    Command::on_client("select", 2, "loading stale fast @connection", select)
        .with(&[Property::Replayed, Property::SelectsDatabase])
        .named_databases(|_| vec![1])
        .usage("<index:int>")
        .about("1.0.0", "Picks the database that this connection uses."),
    Command::on_client("hello", -1, UNRESTRICTED, hello)
        .with(&[Property::ChangesUser, Property::ChoosesProtocol, Property::OnSentinel])
        .secrets(|words, at| follows(words, at, "auth", 2))
        .usage("[<protover:int> [AUTH (<username> <password>)] [SETNAME <clientname>]]")
        .about("6.0.0", "Picks a protocol, and describes the server."),
    Command::on_client("auth", -2, UNRESTRICTED, auth)
        .with(&[Property::ChangesUser, Property::OnSentinel])
        .secrets(|_, _| true)
        .usage("[<username>] <password>")
        .about("1.0.0", "Logs in."),
    Command::on_client("quit", -1, UNRESTRICTED, quit)
        .with(&[Property::NotQueued, Property::AllowedWhileSubscribed, Property::OnSentinel])
        .about("1.0.0", "Closes this connection."),
    Command::on_client("reset", 1, UNRESTRICTED, reset)
        .with(&[
            Property::NotQueued,
            Property::AllowedWhileSubscribed,
            Property::AlwaysReplies,
            Property::ChangesUser,
        ])
        .about("6.2.0", "Makes this connection as new."),
];

fn ping(client: &mut Client<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    match args.from(1) {
        [] | [_] if client.session.is_subscribed && !reply.resp3 => {
            reply.bulks(&[b"pong", args.get(1).copied().unwrap_or_default()])
        }
        [] => reply.raw(b"+PONG\r\n"),
        [message] => reply.bulk(message),
        _ => return Err(Error::Arity),
    }
    Ok(())
}

fn echo(_: &mut Client<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.bulk(args[1]);
    Ok(())
}

fn select(client: &mut Client<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    if args[1].integer()? != 0 {
        refuse_if_one_database("SELECT", client.config)?;
    }
    client.session.select(database_index(args[1], client.config)?);
    reply.ok();
    Ok(())
}

fn log_in(client: &mut Client<'_>, command: &[u8], [name, password]: [&[u8]; 2]) -> Outcome {
    let client_info = &client.session.client_info;
    let unjudged = Error::Fixed("BUSY A module must judge this login, and the server is busy.");
    let (verdict, nanos) =
        authentication::verdict(client_info.owner.id, [name, password]).ok_or(unjudged)?;
    command_timer::add_time(command, nanos);
    let login = match verdict {
        Verdict::Accepted => Some(client_info.login.lock().unwrap().clone()),
        Verdict::Refused(Some(cause)) => return Err(Error::joined(&[b"ERR ", &cause])),
        Verdict::Refused(None) => None,
        Verdict::Abstained => Login::with_password(client.host.users(), name, password)
            .inspect(|_| authentication::end_login(client_info.owner.id)),
    };
    let Some(login) = login else {
        let refusal = Refusal::new(Reason::Auth, Context::TopLevel, command, name);
        record_refusal(client.host, &client.session.client_info, refusal);
        return Err(Error::Fixed("WRONGPASS invalid username-password pair or user is disabled."));
    };
    client.session.set_login(login);
    Ok(())
}

fn auth(client: &mut Client<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let credentials = match *args.from(1) {
        [_] if client.host.users().default_user().takes_any_password() => {
            return Err(Error::Fixed(
                "ERR AUTH <password> called without any password configured for the default user. \
                 Are you sure your configuration is correct?",
            ));
        }
        [password] => [DEFAULT_USER, password],
        [INTERNAL_USER, secret] => return log_in_as_node(client, secret).map(|()| reply.ok()),
        [name, password] => [name, password],
        _ => return Err(Error::SYNTAX),
    };
    log_in(client, args[0], credentials).map(|()| reply.ok())
}

fn hello(client: &mut Client<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let resp3 = match args.get(1).map(|version| version.integer()) {
        None => client.session.resp3,
        Some(Ok(version @ (2 | 3))) => version == 3,
        Some(Ok(_)) => return Err(Error::Fixed("NOPROTO unsupported protocol version")),
        Some(Err(_)) => {
            return Err(Error::Fixed("ERR Protocol version is not an integer or out of range"));
        }
    };
    let (mut credentials, mut name, mut words) = (None, None, args.get(2..).unwrap_or_default());
    while let [option, rest @ ..] = words {
        words = match rest {
            [user, password, rest @ ..] if option.is("auth") => {
                credentials = Some([*user, *password]);
                rest
            }
            [chosen, rest @ ..] if option.is("setname") => {
                name = Some(checked_name(chosen)?);
                rest
            }
            _ => {
                return Err(Error::joined(&[
                    b"ERR Syntax error in HELLO option '",
                    quotable(option, usize::MAX),
                    b"'",
                ]));
            }
        };
    }
    credentials.map(|credentials| log_in(client, args[0], credentials)).transpose()?;
    if client.session.must_authenticate() {
        return Err(Error::Fixed(
            "NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO \
             <proto> AUTH <user> <pass> option can be used to authenticate the client and select the \
             RESP protocol version at the same time",
        ));
    }
    if let Some(name) = name {
        client.session.client_info.profile.lock().unwrap().name = name;
    }
    client.session.set_protocol(resp3);
    reply.resp3 = resp3;
    let (zone, has_role) = (&client.config.availability_zone, !client.config.is_sentinel());
    reply.map(6 + usize::from(has_role) + usize::from(!zone.is_empty()));
    ["server", "redis", "version", REDIS_VERSION, "proto"]
        .into_iter()
        .for_each(|text| reply.text(text));
    reply.count(2 + usize::from(resp3));
    reply.text("id");
    reply.integer(client.session.client_info.owner.id as i64);
    let role = if client.host.server_state().mode().is_replica() { "replica" } else { "master" };
    ["mode", client.config.server_mode()].into_iter().for_each(|text| reply.text(text));
    ["role", role].into_iter().filter(|_| has_role).for_each(|text| reply.text(text));
    reply.text("modules");
    modules::list::write(false, reply);
    if !zone.is_empty() {
        ["availability_zone", zone].into_iter().for_each(|text| reply.text(text));
    }
    Ok(())
}

fn quit(client: &mut Client<'_>, _: &Args<'_>, reply: &mut Reply) -> Outcome {
    client.session.is_closing = true;
    reply.ok();
    Ok(())
}

fn reset(client: &mut Client<'_>, _: &Args<'_>, reply: &mut Reply) -> Outcome {
    client.session.reset(client.host);
    client.session.client_info.profile.lock().unwrap().name.clear();
    reply.simple("RESET");
    Ok(())
}
