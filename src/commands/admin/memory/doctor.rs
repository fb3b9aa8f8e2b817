//! MEMORY DOCTOR's findings.

use super::Figures;
use minium_base::config::{Config, Victims};

/// Ratios mean little in a server smaller than this, and so does less waste.
const MIN_NOTABLE: usize = 10 << 20;
const LARGE_CLIENT: usize = 200 << 10;

pub fn report(figures: &Figures, connections: usize, config: &Config) -> String {
    let Figures { used, peak, waste, clients, .. } = *figures;
    let megabytes = |bytes: usize| format!("{:.1} MB", bytes as f64 / f64::from(1 << 20));
    let mut findings = Vec::new();
    if config.maxmemory > 0
        && used > config.maxmemory / 10 * 9
        && config.maxmemory_policy.victims == Victims::None
    {
        findings.push(format!(
            "Nearly full: {} is used, maxmemory is {}, and the policy is noeviction, so writes are \
             refused at the limit. Raise maxmemory, or choose a maxmemory-policy that evicts.",
            megabytes(used),
            megabytes(config.maxmemory),
        ));
    }
    if waste > MIN_NOTABLE.max(used / 10 * 4) {
        let remedy = if config.activedefrag {
            "activedefrag is on, and starts at the active-defrag-* thresholds."
        } else {
            "MEMORY PURGE compacts once, and 'activedefrag yes' does so whenever it is needed."
        };
        findings.push(format!(
            "High fragmentation: {} is resident and unused, beside {} in use. {remedy}",
            megabytes(waste),
            megabytes(used),
        ));
    }
    if peak > (used + MIN_NOTABLE).max(used / 2 * 3) {
        findings.push(format!(
            "Peak memory: the server once used {}, and now uses {}. Plan for the peak, or set \
             maxmemory.",
            megabytes(peak),
            megabytes(used),
        ));
    }
    if clients > MIN_NOTABLE.max(connections * LARGE_CLIENT) {
        findings.push(format!(
            "Big client buffers: {connections} connections hold {}. CLIENT LIST shows which, and \
             maxmemory-clients sets a limit.",
            megabytes(clients),
        ));
    }
    match &findings[..] {
        [] if used < MIN_NOTABLE => "This server uses too little memory to judge.\n".into(),
        [] => "No memory problem was found.\n".into(),
        _ => findings.iter().map(|finding| format!(" * {finding}\n")).collect(),
    }
}
