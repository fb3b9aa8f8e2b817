//! Sends the same random commands to minium and to stock Redis, and compares every reply and the
//! data. `MINIUM_SEED` picks other commands, and `MINIUM_COMMANDS` sets the length of each of its rounds.

mod command;
mod pair;
mod picker;

pub use command::{Args, Command, blank, sort_groups};
pub use pair::Pair;
pub use picker::Picker;

pub use crate::command;
use crate::support::number_from_environment;
pub use crate::support::seed;
use crate::support::{Client, Peer, Value, encode};

/// Whose replies are the right ones.
pub const REFERENCE: Peer = Peer::Redis8;

/// How far apart, in milliseconds, the two servers may run one command.
pub const CLOCK_TOLERANCE_MS: u64 = 60_000;

/// Directives and their values, for CONFIG SET.
pub type Settings = &'static [(&'static str, &'static str)];

/// A family of commands.
pub struct Family {
    /// The prefix of its keys. Families that work on one type may share it.
    pub prefix: &'static str,
    /// Each of these gets rounds of its own, after those on the default configuration.
    pub settings: &'static [Settings],
    pub generate: fn(&Picker) -> Command,
}

pub fn commands_per_round() -> u64 {
    number_from_environment("MINIUM_COMMANDS").unwrap_or(2500)
}

/// Runs a round in RESP2 and one in RESP3 under each of the families' settings.
pub fn run(families: &[&Family]) {
    run_against(REFERENCE, families);
}

/// Like [`run`], for commands that only another peer has.
pub fn run_against(peer: Peer, families: &[&Family]) {
    let seed = seed();
    let prefixes = families.iter().map(|family| family.prefix).chain(["string"]);
    let pick = Picker::new(seed, prefixes.collect());
    let mut configurations = vec![Vec::new()];
    for index in 0..families.iter().map(|family| family.settings.len()).max().unwrap_or(0) {
        let settings = families.iter().filter_map(|family| family.settings.get(index));
        configurations.push(settings.flat_map(|settings| settings.iter().copied()).collect());
    }
    for settings in &configurations {
        for protocol in [2, 3] {
            run_round(&mut Pair::against(peer, seed, protocol, settings), families, &pick);
        }
    }
}

/// Sends one server a round of random commands, for the sake of the data that they leave. It
/// leaves out those whose effects `reader` could not take over.
pub fn fill(client: &mut Client, families: &[&Family], seed: u64, reader: Peer) {
    let prefixes = families.iter().map(|family| family.prefix).chain(["string"]);
    let pick = Picker::new(seed, prefixes.collect());
    let is_left_out = |command: &Command| match reader {
        Peer::Redis8 => false,
        Peer::Redis7 => command.is_newer,
        Peer::Valkey => command.is_newer || troubles_valkey(command),
    };
    let commands = (0..commands_per_round()).map(|_| next_command(pick.one_of(families), &pick));
    let requests =
        Vec::from_iter(commands.filter(|it| !is_left_out(it)).map(|it| encode(&it.args)));
    for pipeline in requests.chunks(16) {
        client.send_raw(pipeline.concat());
        pipeline.iter().for_each(|_| drop(client.read()));
    }
}

/// It reads no float in hexadecimal, has later deadlines for fields than Redis, and takes HSETEX's
/// key for an option if it is named like one.
fn troubles_valkey(Command { args, .. }: &Command) -> bool {
    let is_option = |key: &Vec<u8>| {
        ["fnx", "fxx", "fields"].iter().any(|it| key.eq_ignore_ascii_case(it.as_bytes()))
    };
    args.iter().any(|arg| arg.starts_with(b"0x") || arg == b"70368744177664")
        || args.get(1).is_some_and(is_option)
}

/// Compares what other clients hear of each command: notifications of every class, and which keys
/// it invalidates, which are also those whose WATCH it breaks.
pub fn run_overheard(families: &[&Family]) {
    let seed = seed();
    let prefixes = families.iter().map(|family| family.prefix).chain(["string"]);
    let pick = Picker::new(seed, prefixes.collect());
    let mut pair = Pair::start(seed, 2, &[("notify-keyspace-events", "EAnmocSTIV")]);
    let mut bystanders = pair.bystanders();
    for client in &mut bystanders {
        client.pipeline(&["CLIENT TRACKING ON BCAST", "PSUBSCRIBE *"]);
    }
    for _ in 0..2 * commands_per_round() {
        let commands = with_sequels(next_command(pick.one_of(families), &pick));
        // The sequels of a random write do different things on the two servers.
        let has_sequels = commands.len() > 1;
        pair.compare(commands, |arg| pick.is_key(arg));
        let heard = bystanders.each_mut().map(overheard);
        let events = || heard.iter().flat_map(|(events, _)| events);
        let has_expiry = events().any(|event| event[0].text().ends_with("expired"));
        let only_misses = events().all(|event| event[0].text().ends_with("keymiss"));
        let is_failed_lookup = pair.last_reply().is_error() && only_misses;
        if !has_sequels && !has_expiry && !is_failed_lookup {
            pair.compare_aftermath(heard, |arg| pick.is_key(arg));
        }
    }
}

/// The events, and the invalidated keys, that have reached a client.
fn overheard(client: &mut Client) -> (Vec<Vec<Value>>, Vec<Value>) {
    let (mut events, mut stale) = (Vec::new(), Vec::new());
    client.send(&["PING"]);
    while let Value::Push(push) = client.read() {
        match &push[..] {
            [_, _, message @ ..] if !message.is_empty() => events.push(message.to_vec()),
            [_, Value::Array(keys)] => stale.extend_from_slice(keys),
            flush => stale.extend_from_slice(flush),
        }
    }
    stale.sort();
    (events, stale)
}

fn with_sequels(first: Command) -> Vec<Command> {
    let mut commands = vec![first];
    while let Some(next) = commands.last_mut().and_then(|last| last.next.take()) {
        commands.push(*next);
    }
    commands
}

fn run_round(pair: &mut Pair, families: &[&Family], pick: &Picker) {
    let mut sent = 0;
    while sent < commands_per_round() {
        let mut pipeline = Vec::new();
        for _ in 0..pick.one_of(&[1, 1, 2, 5, 16, 40, 150]) {
            pipeline.extend(with_sequels(next_command(pick.one_of(families), pick)));
        }
        sent += pipeline.len() as u64;
        // A transaction that a malformed command aborts shows little, and most long ones have one.
        if pipeline.len() < 20 && pick.percent(20) {
            pair.compare_transaction(pipeline, |arg| pick.is_key(arg));
        } else {
            pair.compare(pipeline, |arg| pick.is_key(arg));
        }
        if pick.percent(10) {
            pair.compare_data();
        }
    }
    pair.compare_data();
}

pub fn next_command(family: &Family, pick: &Picker) -> Command {
    pick.home.set(family.prefix);
    // Every family meets missing keys, wrong types, deadlines and copies.
    match pick.below(200) {
        0 => return command!["DEL", pick.key()],
        1 => return command!["SET", pick.key_of("string"), pick.value()],
        2 => return command!["PEXPIREAT", pick.key(), pick.deadline_ms()],
        3 => return command!["COPY", pick.key_of(family.prefix), pick.key(), "REPLACE"],
        _ => {}
    }
    let mut command = (family.generate)(pick);
    if !command.verbatim && pick.percent(6) {
        pick.mutate(&mut command);
        // Redis refuses this, and Valkey does not.
        if matches!(&command.args[..], [name, _, _] if name == b"BITCOUNT") {
            command.args.pop();
        }
    }
    command
}
