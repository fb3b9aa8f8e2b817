//! INFO's sections about the process and its cores.

use super::{Figure, Report, joined};
use crate::engine::server_state::REDIS_VERSION;
use crate::engine::stats::Counter;
use crate::engine::stats::rates::Rate;
use minium_base::cpu_time::CpuTime;
use minium_base::float::decimal::TwoPlaces;
use minium_keyspace::Table;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

static EXECUTABLE: LazyLock<Option<PathBuf>> = LazyLock::new(|| std::env::current_exe().ok());

pub fn server(report: &mut Report<'_>) {
    let (system, now) = (rustix::system::uname(), report.db.now());
    let uptime = (now - report.server_state.started_at) / 1000;
    report.field("redis_version", REDIS_VERSION);
    // As Redis reports a build that records no commit.
    report.field("redis_git_sha1", "00000000");
    report.field("redis_git_dirty", 0);
    report.field("minium_version", env!("CARGO_PKG_VERSION"));
    report.field("redis_mode", report.config.server_mode());
    let os = [system.sysname(), system.release(), system.machine()];
    report.field("os", os.map(|part| part.to_string_lossy()).join(" "));
    report.field("arch_bits", usize::BITS);
    report.field("multiplexing_api", report.server_state.cores[0].io_driver.get().unwrap_or(&""));
    report.field("process_id", std::process::id());
    let supervisor = std::env::var_os("NOTIFY_SOCKET").map_or("no", |_| "systemd");
    report.field("process_supervised", supervisor);
    report.field("run_id", &report.server_state.run_id);
    let (port, tls_port) = (report.config.port, report.config.tls_port);
    report.field("tcp_port", if port == 0 { tls_port } else { port });
    report.field("server_time_usec", now * 1000);
    report.field("uptime_in_seconds", uptime);
    report.field("uptime_in_days", uptime / 86_400);
    report.field("configured_hz", report.config.hz);
    report.field("lru_clock", now / 1000 % (1 << 24));
    report.path("executable", EXECUTABLE.as_deref());
    report.path("config_file", report.config.file.as_deref());
    report.path("availability_zone", Some(report.config.availability_zone.as_ref()));
}

pub fn cpu(report: &mut Report<'_>) {
    let times = [("", CpuTime::of_the_process()), ("_children", CpuTime::of_its_children())];
    for (suffix, CpuTime { system, user }) in times {
        for (mode, time) in [("sys", system), ("user", user)] {
            report.field(joined!("used_cpu_", mode, suffix), time);
        }
    }
}

pub fn shards(report: &mut Report<'_>) {
    report.field("shards", report.config.shards);
    report.field("active_cores", report.server_state.active_cores());
    for (name, counter) in [
        ("total_regroupings", Counter::Regroupings),
        ("total_connections_moved", Counter::ConnectionsMoved),
        ("multicore_batches", Counter::Batches),
        ("multicore_remote_parts", Counter::RemoteParts),
        ("multicore_sections", Counter::Sections),
        ("multicore_reserved_groups", Counter::ReservedGroups),
        ("multicore_reserved_nsec", Counter::ReservedNanos),
    ] {
        report.field(name, report.server_state.total(counter));
    }
    for (shard, core) in report.db.shards().iter().zip(&report.server_state.cores) {
        let keys: usize = shard.tables.iter().map(Table::len).sum();
        let memory: usize = shard.tables.iter().map(Table::packed_bytes).sum();
        let (clients, commands) = (core.connections.load(Relaxed), core.get(Counter::Commands));
        let pace = core.per_second(Rate::Commands).round() as u64;
        let load = TwoPlaces(core.per_second(Rate::CpuNanos) / 1e9);
        let cpu = Duration::from_nanos(core.cpu_nanos());
        let driver = core.io_driver.get().unwrap_or(&"");
        let longest_turn = core.longest_turn_nanos.load(Relaxed) / 1000;
        let figures: [(&str, &dyn Figure); _] = [
            (":keys=", &keys),
            (",memory=", &memory),
            (",clients=", &clients),
            (",commands=", &commands),
            (",ops_per_sec=", &pace),
            (",cpu=", &cpu),
            (",load=", &load),
            (",io_driver=", driver),
            (",longest_turn_usec=", &longest_turn),
        ];
        joined!("shard", shard.index).write(&mut report.text);
        for (label, figure) in figures {
            report.text.push_str(label);
            figure.write(&mut report.text);
        }
        report.text.push_str("\r\n");
    }
}
