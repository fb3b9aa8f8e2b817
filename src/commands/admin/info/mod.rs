//! INFO. Every figure is measured; one that minium does not measure is left out.

mod memory;
mod persistence;

use crate::commands::Client;
use crate::commands::prelude::*;
use crate::commands::status::{Counter, REDIS_VERSION, Status};
use crate::config::Config;
use crate::keyspace::{Table, waiters};
use std::fmt::{Display, Write};
use std::sync::atomic::Ordering::Relaxed;

pub const COMMANDS: &[Command] =
    &[Command::on_server("info", -1, "loading stale @dangerous", info)
        .tips("nondeterministic_output request_policy:all_shards response_policy:special")
        .about("1.0.0", "Reports the server's state and counts.")];

type Section = fn(&mut Report<'_>);

const SECTIONS: &[(&str, Section)] = &[
    ("Server", server),
    ("Clients", clients),
    ("Memory", memory::section),
    ("Persistence", persistence::section),
    ("Stats", stats),
    ("Replication", replication),
    ("CPU", cpu),
    ("Modules", |_| {}),
    ("Shards", shards),
    ("Cluster", |report| report.field("cluster_enabled", 0)),
    ("Keyspace", keyspace),
];

struct Report<'a> {
    text: String,
    status: &'a Status,
    config: &'a Config,
    db: &'a Db<'a>,
}

impl Report<'_> {
    fn field(&mut self, name: impl Display, value: impl Display) {
        write!(self.text, "{name}:{value}\r\n").expect("a string takes any text");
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
        let human = match bytes.checked_ilog(1024).unwrap_or(0).min(5) {
            0 => format!("{bytes}B"),
            power => format!(
                "{:.2}{}",
                bytes as f64 / 1024f64.powi(power as i32),
                &"KMGTP"[power as usize - 1..][..1]
            ),
        };
        self.field(format_args!("{name}_human"), human);
    }
}

fn info(client: &mut Client<'_>, db: &mut Db<'_>, args: &Args<'_>, reply: &mut Reply) -> Outcome {
    let is_asked = |name: &str| args.from(1).iter().any(|word| word.is(name));
    let wants_all = args.len() == 1 || ["default", "all", "everything"].into_iter().any(is_asked);
    let mut report =
        Report { text: String::new(), status: client.host.status(), config: client.config, db };
    for (title, section) in SECTIONS.iter().filter(|(title, _)| wants_all || is_asked(title)) {
        let gap = if report.text.is_empty() { "" } else { "\r\n" };
        report.text.extend([gap, "# ", title, "\r\n"]);
        section(&mut report);
    }
    reply.verbatim(report.text.as_bytes());
    Ok(())
}

fn server(report: &mut Report<'_>) {
    let (system, uptime) =
        (rustix::system::uname(), (report.db.now() - report.status.started_at) / 1000);
    report.field("redis_version", REDIS_VERSION);
    report.field("minium_version", env!("CARGO_PKG_VERSION"));
    report.field("redis_mode", "standalone");
    report.field(
        "os",
        [system.sysname(), system.release(), system.machine()]
            .map(|part| part.to_string_lossy())
            .join(" "),
    );
    report.field("arch_bits", usize::BITS);
    report.field("multiplexing_api", report.status.cores[0].io_driver.get().unwrap_or(&""));
    report.field("process_id", std::process::id());
    report.field("run_id", &report.status.run_id);
    report.field("tcp_port", report.config.port);
    report.field("server_time_usec", report.db.now() * 1000);
    report.field("uptime_in_seconds", uptime);
    report.field("uptime_in_days", uptime / 86_400);
    report.path("executable", std::env::current_exe().ok().as_deref());
    report.path("config_file", report.config.file.as_deref());
}

fn clients(report: &mut Report<'_>) {
    report.field("connected_clients", report.status.connections());
    report.field("maxclients", report.config.maxclients);
    report.field("blocked_clients", waiters::count());
    report.field("total_blocking_keys", waiters::count_keys(|_| true));
    report.field("total_blocking_keys_on_nokey", waiters::count_keys(|wait| wait.minds_loss));
}

fn stats(report: &mut Report<'_>) {
    for (name, counter) in [
        ("total_connections_received", Counter::ConnectionsReceived),
        ("total_commands_processed", Counter::Commands),
        ("total_net_input_bytes", Counter::BytesIn),
        ("total_net_output_bytes", Counter::BytesOut),
        ("rejected_connections", Counter::ConnectionsRejected),
        ("expired_subkeys", Counter::ExpiredFields),
        ("expired_keys", Counter::ExpiredKeys),
        ("keyspace_hits", Counter::Hits),
        ("keyspace_misses", Counter::Misses),
        ("total_error_replies", Counter::Errors),
        ("client_query_buffer_limit_disconnections", Counter::QueryLimitDisconnections),
        ("client_output_buffer_limit_disconnections", Counter::OutputLimitDisconnections),
    ] {
        report.field(name, report.status.total(counter));
    }
}

fn replication(report: &mut Report<'_>) {
    report.field("role", "master");
    report.field("connected_slaves", 0);
}

fn cpu(report: &mut Report<'_>) {
    // SAFETY: all zeros is a valid `rusage`, which the call fills in.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage
    };
    for (name, time) in [("used_cpu_sys", usage.ru_stime), ("used_cpu_user", usage.ru_utime)] {
        report.field(name, format_args!("{}.{:06}", time.tv_sec, time.tv_usec));
    }
}

fn shards(report: &mut Report<'_>) {
    report.field("shards", report.config.shards);
    for (shard, core) in report.db.shards().iter().zip(&report.status.cores) {
        let keys: usize = shard.tables.iter().map(Table::len).sum();
        let (clients, commands) = (core.connections.load(Relaxed), core.get(Counter::Commands));
        let driver = core.io_driver.get().unwrap_or(&"");
        report.field(
            format_args!("shard{}", shard.index),
            format_args!("keys={keys},clients={clients},commands={commands},io_driver={driver}"),
        );
    }
}

fn keyspace(report: &mut Report<'_>) {
    for index in 0..report.config.databases {
        let tables = report.db.shards().iter().map(|shard| &shard.tables[index]);
        let keys: usize = tables.clone().map(Table::len).sum();
        let (expires, sum) =
            tables.map(Table::deadlines).fold((0, 0), |all, one| (all.0 + one.0, all.1 + one.1));
        let mean_ttl = sum
            .checked_div(expires as i128)
            .map_or(0, |mean| (mean - i128::from(report.db.now())).max(0));
        if keys > 0 {
            report.field(
                format_args!("db{index}"),
                format_args!("keys={keys},expires={expires},avg_ttl={mean_ttl}"),
            );
        }
    }
}
