//! ACL, and the checks that hold a request to its user's rules.

mod log;
mod users;

use crate::acl;
use crate::engine::Client;
use crate::engine::permission;
use crate::engine::prelude::*;
use crate::engine::table::{self, quotable};

const OPEN: &str = "noscript loading stale";
const ADMIN: &str = "admin noscript loading stale";
const ALL_NODES: &str = "request_policy:all_nodes response_policy:all_succeeded";

pub const COMMANDS: &[&[Command]] = &[&[Command::container(
    "acl",
    &[
        Command::on_client("acl|cat", -2, OPEN, cat)
            .usage("[<category>]")
            .about("6.0.0", "Lists the categories, or the commands in one."),
        Command::on_server("acl|deluser", -3, ADMIN, users::deluser)
            .tips(ALL_NODES)
            .usage("<username>...")
            .about("6.0.0", "Deletes users, and closes their connections."),
        Command::on_server("acl|dryrun", -4, ADMIN, dryrun)
            .secrets(|_, at| at >= 2)
            .usage("<username> <command> [<arg>]...")
            .about("7.0.0", "Tells whether a user may run a command, without running it."),
        Command::on_client("acl|genpass", -2, OPEN, genpass)
            .usage("[<bits:int>]")
            .about("6.0.0", "Makes up a password, of 256 bits or as many as given."),
        Command::on_server("acl|getuser", 3, ADMIN, users::getuser)
            .usage("<username>")
            .about("6.0.0", "Describes a user."),
        Command::on_server("acl|list", 2, ADMIN, users::list)
            .about("6.0.0", "Lists every user's rules, as a file of users has them."),
        Command::on_server("acl|load", 2, ADMIN, users::load)
            .about("6.0.0", "Replaces every user with those in the aclfile."),
        Command::on_server("acl|log", -2, ADMIN, log::log)
            .usage("[<count:int> | RESET]")
            .about("6.0.0", "Lists the latest refusals, or forgets them with RESET."),
        Command::on_server("acl|save", 2, ADMIN, users::save)
            .tips(ALL_NODES)
            .about("6.0.0", "Writes every user to the aclfile."),
        Command::on_server("acl|setuser", -3, ADMIN, users::setuser)
            .tips(ALL_NODES)
            .secrets(|_, at| at >= 2)
            .usage("<username> [<rule>]...")
            .about("6.0.0", "Applies rules to a user, who is made if there is none."),
        Command::on_server("acl|users", 2, ADMIN, users::names)
            .about("6.0.0", "Lists the users' names."),
        Command::on_client("acl|whoami", 2, OPEN, whoami)
            .about("6.0.0", "Tells this connection's user."),
        Command::help("acl|help", "loading stale", "6.0.0"),
    ],
)
.with(&[Property::OnSentinel])
.about("6.0.0", "Manages users and their permissions.")]];

fn whoami(client: &mut Client<'_>, _: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.bulk(&client.session.login().user().name);
    Ok(())
}

fn cat(_: &mut Client<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let catalogue = table::catalogue();
    let names: Vec<_> = match args.from(2) {
        [] => catalogue.categories.iter().map(|&(name, _)| name).collect(),
        [name] => {
            let unknown = || Error::joined(&[b"ERR Unknown category '", quotable(name, 128), b"'"]);
            let bit = catalogue.category(name).ok_or_else(unknown)?;
            let members = catalogue.commands.iter().filter(|entry| entry.categories & bit != 0);
            members.map(|entry| entry.name).collect()
        }
        _ => return Err(Error::subcommand_syntax(args)),
    };
    reply.bulks(&names);
    Ok(())
}

fn genpass(_: &mut Client<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let bits = match args.from(2) {
        [] => 256,
        [bits] => bits.integer()?,
        _ => return Err(Error::subcommand_syntax(args)),
    };
    if !(1..=4096).contains(&bits) {
        return Err(Error::Fixed(
            "ERR ACL GENPASS argument must be the number of bits for the output password, \
             a positive number up to 4096",
        ));
    }
    let password = acl::random_hex((bits as usize).div_ceil(4));
    reply.text(&password.ok_or(Error::Fixed("ERR The system gave no random bytes"))?);
    Ok(())
}

fn dryrun(
    client: &mut Client<'_>,
    _: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let missing = |kind: &[u8], name| {
        Error::joined(&[b"ERR ", kind, b" '", quotable(name, usize::MAX), b"' not found"])
    };
    let user = client.host.users().get(args[2]).ok_or_else(|| missing(b"User", args[2]))?;
    let words = args.from(3);
    let command = table::resolve(words).map_err(|_| missing(b"Command", words[0]))?;
    if !command.accepts(words.len()) {
        return Err(format!("ERR wrong number of arguments for '{}' command", command.name).into());
    }
    match permission::check(&user, client.session.db, command, words) {
        Ok(()) => reply.ok(),
        Err(denial) => reply.bulk(&denial.in_full(&user, command, words)),
    }
    Ok(())
}
