//! Reading, changing, saving and loading users.

use crate::acl::{Cause, DEFAULT_USER, Selector, User};
use crate::engine::prelude::*;
use crate::engine::table::quotable;
use crate::engine::{Client, unsaved};
use minium_base::{file, log};
use std::path::Path;

/// The most rules in one ACL SETUSER, since every shard waits while they are applied.
const MAX_RULES: usize = 10_000;

/// Has every connection follow the new rules before this one gets its reply.
fn spread_change(client: &mut Client<'_>) {
    match client.session.login().renewed(client.host.users()) {
        Some(login) => client.session.set_login(login),
        None => client.session.is_closing = true,
    }
    client.host.spread_new_rules();
    client.session.awaits_every_core = true;
}

pub fn setuser(
    client: &mut Client<'_>,
    _: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    User::check_name(args[2]).map_err(|cause| format!("ERR {cause}"))?;
    if args.from(3).len() > MAX_RULES {
        return Err(format!("ERR ACL SETUSER takes at most {MAX_RULES} rules at once").into());
    }
    client.host.users().change(args[2], args.from(3), client.config).map_err(|bad| {
        let (rule, cause) = (quotable(&bad.rule, usize::MAX), bad.cause.text().as_bytes());
        Error::joined(&match bad.cause {
            Cause::UnmatchedParenthesis => [&b"ERR "[..], cause, b" starting at '", rule, b"'."],
            _ => [&b"ERR "[..], b"Error in ACL SETUSER modifier '", rule, b"': ", cause],
        })
    })?;
    spread_change(client);
    reply.ok();
    Ok(())
}

pub fn deluser(
    client: &mut Client<'_>,
    _: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    if args.from(2).contains(&DEFAULT_USER) {
        return Err(Error::Fixed("ERR The 'default' user cannot be removed"));
    }
    reply.count(args.from(2).iter().filter(|name| client.host.users().delete(name)).count());
    spread_change(client);
    Ok(())
}

pub fn getuser(
    client: &mut Client<'_>,
    _: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let Some(user) = client.host.users().get(args[2]) else {
        reply.null();
        return Ok(());
    };
    let extra = |selector: &Selector| usize::from(!selector.databases.are_all());
    reply.map(6 + user.selectors().next().map_or(0, extra));
    reply.text("flags");
    reply.set(user.flags().len());
    user.flags().into_iter().for_each(|flag| reply.text(flag));
    reply.text("passwords");
    reply.bulks(&user.password_hashes());
    user.selectors().take(1).for_each(|root| write_selector(root, reply));
    reply.text("selectors");
    reply.array(user.selectors().count() - 1);
    for selector in user.selectors().skip(1) {
        reply.map(3 + extra(selector));
        write_selector(selector, reply);
    }
    Ok(())
}

fn write_selector(Selector { commands, keys, channels, databases }: &Selector, reply: &mut Reply) {
    for (name, rules) in [
        ("commands", commands.describe()),
        ("keys", keys.describe()),
        ("channels", channels.describe()),
    ] {
        reply.text(name);
        reply.bulk(&rules.join(&b' '));
    }
    if let Some(rule) = databases.describe() {
        reply.text("databases");
        reply.bulk(if rule.starts_with(b"db=") { &rule } else { b"" });
    }
}

pub fn names(
    client: &mut Client<'_>,
    _: &mut AllShards<'_>,
    _: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    reply.bulks(&client.host.users().all().iter().map(|user| &user.name).collect::<Vec<_>>());
    Ok(())
}

fn lines(client: &Client<'_>) -> Vec<Vec<u8>> {
    client.host.users().all().iter().map(|user| user.describe().join(&b' ')).collect()
}

pub fn list(
    client: &mut Client<'_>,
    _: &mut AllShards<'_>,
    _: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    reply.bulks(&lines(client));
    Ok(())
}

fn aclfile<'a>(client: &Client<'a>) -> Result<&'a Path, Error> {
    match &*client.config.aclfile {
        "" => Err(Error::Fixed(
            "ERR This Redis instance is not configured to use an ACL file. You may want to specify \
             users via the ACL SETUSER command and then issue a CONFIG REWRITE (assuming you have a \
             Redis configuration file set) in order to store users in the Redis configuration.",
        )),
        path => Ok(Path::new(path)),
    }
}

pub fn save(
    client: &mut Client<'_>,
    _: &mut AllShards<'_>,
    _: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let (path, content) = (aclfile(client)?, [lines(client).join(&b'\n'), b"\n".into()].concat());
    file::replace(path, &content).map_err(|error| {
        let failure = format!("error trying to save the ACLs to {}: {error}", path.display());
        log::warning(format_args!("There was an {failure}"));
        format!("ERR There was an {failure}")
    })?;
    unsaved::note_saved(client.host, unsaved::is_user);
    reply.ok();
    Ok(())
}

pub fn load(
    client: &mut Client<'_>,
    _: &mut AllShards<'_>,
    _: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    aclfile(client)?;
    let loaded = client.host.users().load(client.config);
    loaded.map_err(|cause| format!("ERR {cause}. No change was made to the running rules"))?;
    unsaved::note_saved(client.host, unsaved::is_user);
    spread_change(client);
    reply.ok();
    Ok(())
}
