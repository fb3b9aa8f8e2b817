//! INFO's lines about scripts and functions.

use super::Report;

pub fn memory(report: &mut Report<'_>) {
    let scripting = &report.server_state.scripting;
    let (scripts, functions) = (scripting.cache.usage(), scripting.functions.usage());
    report.bytes("used_memory_lua", scripts.heap_bytes);
    report.field("used_memory_vm_eval", scripts.heap_bytes);
    report.field("used_memory_scripts_eval", scripts.cache_bytes);
    report.field("number_of_cached_scripts", scripts.scripts);
    report.field("number_of_functions", functions.functions);
    report.field("number_of_libraries", functions.libraries);
    report.field("used_memory_vm_functions", functions.heap_bytes);
    report.bytes("used_memory_vm_total", scripts.heap_bytes + functions.heap_bytes);
    report.field("used_memory_functions", functions.catalogue_bytes);
    report.bytes("used_memory_scripts", scripts.cache_bytes + functions.catalogue_bytes);
}

pub fn stats(report: &mut Report<'_>) {
    report.field("evicted_scripts", report.server_state.scripting.cache.usage().evictions);
}
