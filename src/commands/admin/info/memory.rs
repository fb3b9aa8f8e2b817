//! INFO's memory section, and its counts of eviction and defragmentation.

use super::{Report, joined};
use crate::commands::admin::memory::Figures;
use crate::commands::admin::memory::{counts, times_in_state};
use minium_base::float::decimal::TwoPlaces;
use minium_base::memory::{self, Account, budget};
use std::sync::atomic::Ordering::Relaxed;

pub fn section(report: &mut Report<'_>) {
    let figures = Figures::measure(report.db, report.server_state);
    report.bytes("used_memory", figures.used);
    report.bytes("used_memory_rss", figures.resident);
    report.bytes("used_memory_peak", figures.peak);
    report.field("used_memory_peak_perc", joined!(TwoPlaces(figures.peak_percent()), "%"));
    report.field("used_memory_overhead", figures.overhead());
    report.field("used_memory_startup", figures.at_start);
    report.field("used_memory_dataset", figures.dataset());
    report.field("used_memory_dataset_perc", joined!(TwoPlaces(figures.dataset_percent()), "%"));
    report.field("allocator_allocated", figures.accounts.total());
    report.field("allocator_active", figures.active());
    report.field("allocator_resident", figures.resident_data);
    report.bytes("total_system_memory", memory::of_the_machine());
    report.bytes("maxmemory", report.config.maxmemory);
    report.field("maxmemory_policy", format_args!("{}", report.config.maxmemory_policy));
    let names = ["allocator_frag", "allocator_rss", "rss_overhead", "mem_fragmentation"];
    for (name, (ratio, bytes)) in names.into_iter().zip(figures.steps()) {
        report.field(joined!(name, "_ratio"), TwoPlaces(ratio));
        report.field(joined!(name, "_bytes"), bytes);
    }
    for account in Account::ALL {
        report.field(joined!("mem_account_", account.name()), figures.accounts[account]);
    }
    report.field("mem_working_budget", budget::size());
    let keyspace = &report.server_state.keyspace;
    let counted = keyspace.memory_limit.counted(&figures.accounts);
    report.field("mem_not_counted_for_evict", figures.used.saturating_sub(counted));
    let links =
        report.server_state.cluster.as_ref().map(|membership| membership.links.lock().unwrap());
    report.field(
        "mem_cluster_links",
        links.map_or(0, |links| links.values().map(|link| link.capacity).sum()),
    );
    // No table is ever held twice to rehash it.
    report.field("mem_overhead_db_hashtable_rehashing", 0);
    report.field("mem_clients_normal", figures.clients);
    report.field("mem_allocator", "mimalloc");
    report.field("active_defrag_running", keyspace.defrag.compacting_percent());
    let (pending, freed) = keyspace.reclaimer.counts();
    report.field("lazyfree_pending_objects", pending);
    report.field("lazyfreed_objects", freed);
    super::replication::memory(report, figures.accounts[Account::Journal]);
}

pub fn stats(report: &mut Report<'_>) {
    report.field("evicted_clients", report.server_state.client_totals.evicted.load(Relaxed));
    for (name, count) in counts(&report.server_state.keyspace) {
        report.field(name, count.load(Relaxed));
    }
    for (name, time_in_state) in times_in_state(&report.server_state.keyspace) {
        let (current, total) = time_in_state.read();
        report.field(joined!("total_", name, "_time"), total.as_millis());
        report.field(joined!("current_", name, "_time"), current.as_millis());
    }
}
