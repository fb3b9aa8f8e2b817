//! The commands that only a sentinel has, or has in a form of its own.

mod changes;
mod reports;

pub use reports::info_text;

use super::file;
use crate::engine::prelude::*;
use crate::engine::sentinel::SentinelState;
use crate::engine::table::{Channels, ClientHandler};
use crate::engine::{Client, Host};
use minium_base::log;
use minium_sentinel::Sentinel;
use minium_sentinel::wire::{HELLO_CHANNEL, is_id};

const fn subcommand(name: &'static str, arity: i32, run: ClientHandler) -> Command {
    Command::on_client(name, arity, "admin", run)
}

const fn alias(name: &'static str, mut command: Command) -> Command {
    command.name = name;
    command
}

const ADDRESS: Command = subcommand("sentinel|get-master-addr-by-name", 3, reports::address)
    .usage("<master-name>")
    .about("2.8.4", "Tells the host and port of a primary.");
const OPINION: Command = subcommand("sentinel|is-master-down-by-addr", 6, opinion)
    .usage("<ip> <port:int> <current-epoch:int> <runid>")
    .about("2.8.4", "Tells another sentinel whether a primary is down, and may give it a vote.");
const PRIMARY: Command = subcommand("sentinel|master", 3, reports::primary)
    .usage("<master-name>")
    .about("2.8.4", "Describes a primary.");
const PRIMARIES: Command =
    subcommand("sentinel|masters", 2, reports::primaries).about("2.8.4", "Describes each primary.");
const REPLICAS: Command = subcommand("sentinel|replicas", 3, reports::replicas)
    .usage("<master-name>")
    .about("5.0.0", "Describes a primary's replicas.");

const SUBCOMMANDS: &[Command] = &[
    subcommand("sentinel|ckquorum", 3, reports::check_quorum)
        .usage("<master-name>")
        .about("2.8.4", "Tells whether enough sentinels answer for a failover."),
    Command::on_server("sentinel|config", -4, "admin", changes::config)
        .secrets(|_, at| at >= 4)
        .usage("(SET (<parameter> <value>)... | GET <parameter>...)")
        .about("6.2.0", "Reads or changes the settings of the whole sentinel."),
    subcommand("sentinel|debug", -2, changes::debug)
        .usage("[<parameter> <value>]...")
        .about("7.0.0", "Reads or changes the protocol's periods, for tests."),
    subcommand("sentinel|failover", -3, changes::failover)
        .usage("<master-name> [COORDINATED | FORCE]")
        .about("2.8.4", "Replaces a primary with a replica, once that has caught up."),
    subcommand("sentinel|flushconfig", 2, changes::flush_config)
        .about("2.8.4", "Saves the state, the settings and the users in the file."),
    ADDRESS,
    alias("sentinel|get-primary-addr-by-name", ADDRESS)
        .about("8.0.0", "Valkey's name for GET-MASTER-ADDR-BY-NAME."),
    subcommand("sentinel|info-cache", -2, reports::info_cache)
        .usage("[<master-name>]...")
        .about("3.2.0", "Gives the last INFO of primaries and their replicas."),
    OPINION,
    alias("sentinel|is-primary-down-by-addr", OPINION)
        .about("8.0.0", "Valkey's name for IS-MASTER-DOWN-BY-ADDR."),
    PRIMARY,
    PRIMARIES,
    subcommand("sentinel|monitor", 6, changes::monitor)
        .usage("<name> <ip> <port:int> <quorum:int>")
        .about("2.8.4", "Starts watching a primary."),
    subcommand("sentinel|myid", 2, reports::id).about("6.2.0", "Tells this sentinel's id."),
    subcommand("sentinel|pending-scripts", 2, reports::pending_scripts)
        .about("2.8.4", "Lists the scripts that are running or waiting."),
    alias("sentinel|primaries", PRIMARIES).about("8.0.0", "Valkey's name for MASTERS."),
    alias("sentinel|primary", PRIMARY).about("8.0.0", "Valkey's name for MASTER."),
    subcommand("sentinel|remove", 3, changes::remove)
        .usage("<master-name>")
        .about("2.8.4", "Stops watching a primary."),
    REPLICAS,
    subcommand("sentinel|reset", 3, changes::reset)
        .usage("<pattern:pattern>")
        .about("2.8.4", "Forgets the replicas and sentinels of the primaries that match."),
    subcommand("sentinel|sentinels", 3, reports::sentinels)
        .usage("<master-name>")
        .about("2.8.4", "Describes the other sentinels that watch a primary."),
    subcommand("sentinel|set", -5, changes::set)
        .secrets(|_, at| at >= 4)
        .usage("<master-name> (<option> <value>)...")
        .about("2.8.4", "Changes a primary's options, all or none."),
    subcommand("sentinel|simulate-failure", -3, changes::simulate_failure)
        .usage("(CRASH-AFTER-ELECTION | CRASH-AFTER-PROMOTION | HELP)...")
        .about("3.2.0", "Makes this sentinel exit in the middle of its next failover."),
    alias("sentinel|slaves", REPLICAS).about("2.8.0", "The old name of REPLICAS."),
    Command::help("sentinel|help", "loading stale", "6.2.0"),
];

pub const COMMANDS: &[&[Command]] = &[&[
    Command::container("sentinel", SUBCOMMANDS).about("2.8.4", "Asks and instructs a sentinel."),
    Command::on_client("publish", 3, "pubsub loading stale fast", publish)
        .channels(Channels::First)
        .usage("<channel> <message>")
        .about("2.0.0", "Takes another sentinel's hello."),
    Command::on_client("role", 1, "noscript loading stale fast @admin @dangerous", reports::role)
        .about("2.8.12", "Tells that this is a sentinel, and names its primaries."),
]];

fn state(host: &dyn Host) -> &SentinelState {
    host.server_state().sentinel.get().expect("only a sentinel has these commands")
}

/// Runs `work` on the state machine, and has the sentinel's thread see to whatever that left.
fn with_machine<T>(client: &Client<'_>, work: impl FnOnce(&mut Sentinel) -> T) -> T {
    let state = state(client.host);
    let sentinel = &mut *state.lock();
    let result = work(sentinel);
    if sentinel.has_actions() || sentinel.must_save() {
        state.wake();
    }
    result
}

fn publish(client: &mut Client<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    if args[1] != HELLO_CHANNEL.as_bytes() {
        return Err(Error::Fixed("ERR Only HELLO messages are accepted by Sentinel instances."));
    }
    with_machine(client, |sentinel| sentinel.take_hello(&String::from_utf8_lossy(args[2])));
    reply.integer(1);
    Ok(())
}

fn opinion(client: &mut Client<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let (host, candidate) = (String::from_utf8_lossy(args[2]), String::from_utf8_lossy(args[5]));
    let primary = (&*host, args[3].integer()?.try_into().unwrap_or(0));
    let (epoch, wants_vote) = (args[4].integer()?.max(0) as u64, candidate != "*");
    if wants_vote && !is_id(&candidate) {
        return Err(Error::Fixed("ERR Invalid Sentinel id"));
    }
    let opinion = with_machine(client, |sentinel| {
        if wants_vote {
            sentinel.consider_vote(primary, epoch, &candidate);
        }
        if wants_vote
            && sentinel.must_save()
            && let Err(cause) = file::save(client.host, sentinel)
        {
            log::warning(format_args!("{cause}. The vote is withheld."));
        }
        sentinel.opinion(primary, wants_vote)
    });
    reply.array(3);
    reply.flag(opinion.is_down);
    reply.text(opinion.leader.as_deref().unwrap_or("*"));
    reply.integer(opinion.epoch as i64);
    Ok(())
}
