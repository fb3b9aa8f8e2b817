//! INFO's persistence section.

use super::Report;
use crate::commands::status::Counter;

pub fn section(report: &mut Report<'_>) {
    report.field("loading", 0);
    report.field("rdb_changes_since_last_save", report.status.total(Counter::Changes));
    report.field("rdb_bgsave_in_progress", 0);
    report.field("aof_enabled", 0);
    report.field("aof_rewrite_in_progress", 0);
}
