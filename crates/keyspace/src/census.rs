//! What a database's keys are like, in a time that does not depend on how many there are.

pub use crate::table::big_keys::MAX_KEPT as MAX_BIG_KEYS;

use crate::{Record, Table};

/// Visits the keys that are noted as big, and about `samples` of the others, or all if there are no more.
/// Each comes with the number of keys that it stands for.
pub fn visit<'a>(
    tables: impl Iterator<Item = &'a Table> + Clone,
    samples: usize,
    mut visit: impl FnMut(&'a Record, f64),
) {
    let keys: usize = tables.clone().map(Table::len).sum();
    for table in tables.filter(|table| !table.is_empty()) {
        let others = table.len() - table.big_records().map(|record| visit(record, 1.0)).count();
        let share = (samples as u128 * table.len() as u128).div_ceil(keys as u128);
        let count = share.min(others as u128) as usize;
        // The order is that of a keyed hash, so the first few are a fair sample.
        let sample = table.records().iter().filter(|record| !table.is_noted_as_big(record));
        sample.take(count).for_each(|record| visit(record, others as f64 / count as f64));
    }
}
