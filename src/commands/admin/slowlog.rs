//! SLOWLOG.

use crate::engine::Client;
use crate::engine::prelude::*;

const ADMIN: &str = "admin loading stale";

pub const COMMANDS: &[Command] = &[Command::container(
    "slowlog",
    &[
        Command::on_server("slowlog|get", -2, ADMIN, get)
            .tips("request_policy:all_nodes nondeterministic_output")
            .usage("[<count:int>]")
            .about("2.2.12", "Lists the latest slow commands: 10 unless told, or all for -1."),
        Command::on_server("slowlog|len", 2, ADMIN, len)
            .tips("request_policy:all_nodes response_policy:agg_sum nondeterministic_output")
            .about("2.2.12", "Counts the entries of the slow log."),
        Command::on_server("slowlog|reset", 2, ADMIN, reset)
            .tips("request_policy:all_nodes response_policy:all_succeeded")
            .about("2.2.12", "Empties the slow log."),
        Command::help("slowlog|help", "loading stale", "6.2.0"),
    ],
)
.about("2.2.12", "Shows the commands that took long.")];

fn get(
    client: &mut Client<'_>,
    _: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let most = match args.from(2) {
        [] => 10,
        [b"-1"] => usize::MAX,
        [count] => {
            count.at_least(0, Error::Fixed("ERR count should be greater than or equal to -1"))?
        }
        _ => return Err(Error::subcommand_syntax(args)),
    };
    client.host.server_state().slow_log.with_entries(|entries| {
        reply.array(entries.len().min(most));
        for entry in entries.iter().take(most) {
            reply.array(6);
            for number in [entry.id, entry.unix_second, entry.micros] {
                reply.integer(number as i64);
            }
            reply.bulks(&entry.words);
            reply.text(&entry.client_address);
            reply.text(&entry.client_name);
        }
    });
    Ok(())
}

fn len(client: &mut Client<'_>, _: &mut AllShards<'_>, _: &Args<'_>, reply: &mut Reply) -> Outcome {
    reply.count(client.host.server_state().slow_log.with_entries(|entries| entries.len()));
    Ok(())
}

fn reset(
    client: &mut Client<'_>,
    _: &mut AllShards<'_>,
    _: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    client.host.server_state().slow_log.with_entries(std::mem::take);
    reply.ok();
    Ok(())
}
