//! SLOWLOG, and COMMANDLOG, which also shows large requests and replies.

use crate::engine::Client;
use crate::engine::prelude::*;
use crate::engine::stats::command_log::CommandLog;

const ADMIN: &str = "admin loading stale";
const GET_TIPS: &str = "request_policy:all_nodes nondeterministic_output";
const LEN_TIPS: &str = "request_policy:all_nodes response_policy:agg_sum nondeterministic_output";
const RESET_TIPS: &str = "request_policy:all_nodes response_policy:all_succeeded";
const KINDS: &str = "(SLOW | LARGE-REQUEST | LARGE-REPLY)";

pub const COMMANDS: &[Command] = &[
    Command::container(
        "slowlog",
        &[
            Command::on_server("slowlog|get", -2, ADMIN, get_slow)
                .tips(GET_TIPS)
                .usage("[<count:int>]")
                .about("2.2.12", "Lists the latest slow commands: 10 unless told, or all for -1."),
            Command::on_server("slowlog|len", 2, ADMIN, len)
                .tips(LEN_TIPS)
                .about("2.2.12", "Counts the entries of the slow log."),
            Command::on_server("slowlog|reset", 2, ADMIN, reset)
                .tips(RESET_TIPS)
                .about("2.2.12", "Empties the slow log."),
            Command::help("slowlog|help", "loading stale", "6.2.0"),
        ],
    )
    .about("2.2.12", "Shows the commands that took long."),
    Command::container(
        "commandlog",
        &[
            Command::on_server("commandlog|get", 4, ADMIN, get)
                .tips(GET_TIPS)
                .usage("<count:int> (SLOW | LARGE-REQUEST | LARGE-REPLY)")
                .about("8.1.0", "Lists the latest entries of a log, or all for -1."),
            Command::on_server("commandlog|len", 3, ADMIN, len)
                .tips(LEN_TIPS)
                .usage(KINDS)
                .about("8.1.0", "Counts the entries of a log."),
            Command::on_server("commandlog|reset", 3, ADMIN, reset)
                .tips(RESET_TIPS)
                .usage(KINDS)
                .about("8.1.0", "Empties a log."),
            Command::help("commandlog|help", "loading stale", "8.1.0"),
        ],
    )
    .about("8.1.0", "Shows the commands that were slow, or had a large request or reply."),
];

/// SLOWLOG names no kind.
fn log_of<'a>(client: &Client<'a>, kind: Option<&&[u8]>) -> Result<&'a CommandLog, Error> {
    let server_state = client.host.server_state();
    match kind {
        None => Ok(&server_state.slow_log.log),
        Some(kind) if kind.is("slow") => Ok(&server_state.slow_log.log),
        Some(kind) if kind.is("large-request") => Ok(&server_state.large_requests),
        Some(kind) if kind.is("large-reply") => Ok(&server_state.large_replies),
        Some(_) => Err(Error::Fixed(
            "ERR type should be one of the following: slow, large-request, large-reply",
        )),
    }
}

fn parse_count(word: &[u8]) -> Result<usize, Error> {
    match word {
        b"-1" => Ok(usize::MAX),
        _ => word.at_least(0, Error::Fixed("ERR count should be greater than or equal to -1")),
    }
}

fn get_slow(
    client: &mut Client<'_>,
    _: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let most = match args.from(2) {
        [] => 10,
        [count] => parse_count(count)?,
        _ => return Err(Error::subcommand_syntax(args)),
    };
    write_entries(log_of(client, None)?, most, reply);
    Ok(())
}

fn get(
    client: &mut Client<'_>,
    _: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let most = parse_count(args[2])?;
    write_entries(log_of(client, args.get(3))?, most, reply);
    Ok(())
}

fn write_entries(log: &CommandLog, most: usize, reply: &mut Reply) {
    log.with_entries(|entries| {
        reply.array(entries.len().min(most));
        for entry in entries.iter().take(most) {
            reply.array(6);
            for number in [entry.id, entry.unix_second, entry.amount] {
                reply.integer(number as i64);
            }
            reply.bulks(&entry.words);
            reply.text(&entry.client_address);
            reply.text(&entry.client_name);
        }
    });
}

fn len(
    client: &mut Client<'_>,
    _: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    reply.count(log_of(client, args.get(2))?.with_entries(|entries| entries.len()));
    Ok(())
}

fn reset(
    client: &mut Client<'_>,
    _: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    log_of(client, args.get(2))?.with_entries(std::mem::take);
    reply.ok();
    Ok(())
}
