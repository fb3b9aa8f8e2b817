//! Sends the same random commands to minium and to stock Redis, and compares every reply and the
//! data. `MINIUM_SEED` replays a run, and `MINIUM_COMMANDS` sets the length of each of its rounds.

mod command;
mod pair;
mod picker;

pub use command::{Args, Command, blank, sort_groups};
pub use pair::Pair;
pub use picker::Picker;

pub use crate::command;
use crate::support::Client;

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

fn number_from_environment(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

pub fn seed() -> u64 {
    number_from_environment("MINIUM_SEED").unwrap_or_else(|| fastrand::u64(..))
}

pub fn commands_per_round() -> u64 {
    number_from_environment("MINIUM_COMMANDS").unwrap_or(5000)
}

/// Runs a round in RESP2 and one in RESP3 under each of the families' settings.
pub fn run(families: &[&Family]) {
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
            run_round(&mut Pair::start(seed, protocol, settings), families, &pick);
        }
    }
}

/// Sends one server a round of random commands, for the sake of the data that they leave.
pub fn fill(client: &mut Client, families: &[&Family], seed: u64) {
    let prefixes = families.iter().map(|family| family.prefix).chain(["string"]);
    let pick = Picker::new(seed, prefixes.collect());
    for _ in 0..commands_per_round() {
        client.call_args(&next_command(pick.one_of(families), &pick).args);
    }
}

fn run_round(pair: &mut Pair, families: &[&Family], pick: &Picker) {
    let mut sent = 0;
    while sent < commands_per_round() {
        let mut pipeline = Vec::new();
        for _ in 0..pick.one_of(&[1, 1, 2, 5, 16, 40, 150]) {
            let mut next = Some(next_command(pick.one_of(families), pick));
            while let Some(mut command) = next {
                next = command.next.take().map(|command| *command);
                pipeline.push(command);
            }
        }
        sent += pipeline.len() as u64;
        pair.compare(pipeline, |arg| pick.is_key(arg));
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
    }
    command
}
