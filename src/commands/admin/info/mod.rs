//! INFO. Every figure is measured; one that minium does not measure is left out.

mod activity;
mod commands;
mod figure;
mod keys;
mod memory;
mod persistence;
mod process;
mod replication;
mod scripts;

use crate::cluster;
use crate::engine::prelude::*;
use crate::engine::server_state::ServerState;
use crate::engine::{Client, Host, modules};
use figure::{Figure, joined};
use minium_base::config::Config;
use minium_base::float::decimal::TwoPlaces;
use minium_keyspace::Table;

pub const COMMANDS: &[Command] =
    &[Command::on_server("info", -1, "loading stale @dangerous", info)
        .tips("nondeterministic_output request_policy:all_shards response_policy:special")
        .usage("[<section>]...")
        .with(&[Property::OnSentinel])
        .about("1.0.0", "Reports the server's state and counts.")];

type Section = fn(&mut Report<'_>);

const SECTIONS: &[(&str, Section)] = &[
    ("Server", process::server),
    ("Clients", activity::clients),
    ("Memory", |report| {
        memory::section(report);
        scripts::memory(report);
    }),
    ("Persistence", persistence::section),
    ("Stats", |report| {
        activity::stats(report);
        replication::stats(report);
        scripts::stats(report);
        keys::miss_curve(report);
    }),
    ("Replication", replication::section),
    ("CPU", process::cpu),
    ("Hotkeys", keys::hot_keys),
    ("Modules", |report| report.text += &modules::list::summary()),
    ("Shards", process::shards),
    ("Commandstats", commands::calls),
    ("Errorstats", commands::errors),
    ("Latencystats", commands::percentiles),
    ("Cluster", |report| report.field("cluster_enabled", u8::from(report.config.cluster_enabled))),
    ("Cluster Info", cluster_info),
    ("Keyspace", keyspace),
    ("Keysizes", keys::sizes),
];

/// A sentinel has these in their place.
const SENTINEL_SECTIONS: &[(&str, Section)] = &[
    ("Server", process::server),
    ("Clients", activity::clients),
    ("Stats", activity::stats),
    ("CPU", process::cpu),
    ("Sentinel", |report| report.text += &crate::sentinel::info_text(report.server_state)),
];

/// Sections that are given only when asked for.
const LONG: [&str; 4] = ["Commandstats", "Latencystats", "Cluster Info", "Keysizes"];

/// Room for the default sections.
const USUAL_LEN: usize = 8 << 10;

struct Report<'a> {
    text: String,
    host: &'a dyn Host,
    server_state: &'a ServerState,
    config: &'a Config,
    db: &'a Db<'a>,
}

impl Report<'_> {
    fn field(&mut self, name: impl Figure, value: impl Figure) {
        name.write(&mut self.text);
        self.text.push(':');
        value.write(&mut self.text);
        self.text.push_str("\r\n");
    }

    /// For text that a user chose, which must not start a line of its own.
    fn path(&mut self, name: &str, path: Option<&std::path::Path>) {
        self.field(
            name,
            path.unwrap_or("".as_ref()).to_string_lossy().replace(char::is_control, " "),
        );
    }

    fn bytes(&mut self, name: &str, bytes: usize) {
        self.field(name, bytes);
        let name = joined!(name, "_human");
        match bytes.checked_ilog(1024).unwrap_or(0).min(5) as usize {
            0 => self.field(name, joined!(bytes, "B")),
            power => {
                let units = TwoPlaces(bytes as f64 / (1u64 << (10 * power)) as f64);
                self.field(name, joined!(units, &"KMGTP"[power - 1..][..1]));
            }
        }
    }
}

fn info(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    reply.verbatim(info_text(client.host, db, args.from(1)).as_bytes());
    Ok(())
}

/// The sections that `names` ask for.
pub fn info_text(host: &dyn Host, db: &mut AllShards<'_>, names: &[&[u8]]) -> String {
    let is_named = |name: &str| names.iter().any(|word| word.is(&name.replace(' ', "_")));
    let (wants_all, wants_default) =
        (is_named("all") || is_named("everything"), names.is_empty() || is_named("default"));
    let is_wanted = |title| wants_all || is_named(title) || wants_default && !LONG.contains(&title);
    let (server_state, config) = (host.server_state(), &*host.config());
    server_state.cores[0].absorb(&mut db.effects.tally);
    let mut report =
        Report { text: String::with_capacity(USUAL_LEN), host, server_state, config, db };
    let sections = if config.is_sentinel() { SENTINEL_SECTIONS } else { SECTIONS };
    for (title, section) in sections.iter().filter(|(title, _)| is_wanted(title)) {
        let gap = if report.text.is_empty() { "" } else { "\r\n" };
        report.text.extend([gap, "# ", title, "\r\n"]);
        section(&mut report);
    }
    let mut text = report.text;
    if !minium_modules::loaded().is_empty() && !names.is_empty() {
        let is_wanted =
            |title: &str| is_named(title) || is_named("everything") || is_named("modules");
        modules::apart(host, db, || minium_modules::info::sections(&is_wanted, &mut text));
    }
    text
}

fn cluster_info(report: &mut Report<'_>) {
    let membership = report.server_state.cluster.as_ref();
    report.text.extend(membership.map(|it| cluster::commands::info_text(it, report.host)));
}

fn keyspace(report: &mut Report<'_>) {
    for index in 0..report.config.databases {
        let tables = report.db.shards().iter().map(|shard| &shard.tables[index]);
        let keys: usize = tables.clone().map(Table::len).sum();
        let hashes: usize = tables.clone().map(Table::hashes_with_deadlines).sum();
        let (expires, sum) =
            tables.map(Table::deadlines).fold((0, 0), |all, one| (all.0 + one.0, all.1 + one.1));
        let mean_ttl = sum
            .checked_div(expires as i128)
            .map_or(0, |mean| (mean - i128::from(report.db.now())).max(0));
        if keys > 0 {
            report.field(
                format_args!("db{index}"),
                format_args!("keys={keys},expires={expires},avg_ttl={mean_ttl},subexpiry={hashes}"),
            );
        }
    }
}
