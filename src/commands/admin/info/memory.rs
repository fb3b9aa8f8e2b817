//! INFO's memory section.

use super::Report;
use crate::base::memory;
use crate::keyspace::reclaim;

pub fn section(report: &mut Report<'_>) {
    let (used, resident, (pending, freed)) =
        (memory::used(), memory::resident(), reclaim::counts());
    report.bytes("used_memory", used);
    report.bytes("used_memory_rss", resident);
    report.bytes("maxmemory", report.config.maxmemory);
    report.field("maxmemory_policy", report.config.maxmemory_policy);
    report.field("mem_fragmentation_ratio", format_args!("{:.2}", resident as f64 / used as f64));
    report.field("mem_allocator", "mimalloc");
    report.field("lazyfree_pending_objects", pending);
    report.field("lazyfreed_objects", freed);
}
