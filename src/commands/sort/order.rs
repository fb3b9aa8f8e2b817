//! Puts elements in order of their weights, sorting only as much as LIMIT needs.

use super::before_nul;
use super::options::Options;
use super::pattern::Pattern;
use crate::engine::prelude::*;
use minium_base::float;
use std::cmp::Ordering;

/// The part of the sorted `elements` that LIMIT picks. Every weight is checked, picked or not.
pub fn sorted<'a>(
    db: &Db<'_>,
    elements: &[&'a [u8]],
    options: &Options<'_>,
) -> Result<Vec<&'a [u8]>, Error> {
    let by = options.by.unwrap_or(Pattern::Element);
    let weights = elements.iter().map(|element| by.look_up(db, element));
    // What is stored must be the same on a replica, whatever its locale.
    let locale = db.config().locale_collate.locale.as_ref().filter(|_| options.target.is_none());
    if let Some(locale) = locale.filter(|_| options.alpha) {
        let entries = weights.map(|weight| weight.map(|it| locale.sort_key(it))).zip(0..).collect();
        return Ok(pick(entries, elements, options, |left, right| left.0.cmp(&right.0)));
    }
    if options.alpha {
        let collated = if options.target.is_some() { |text| text } else { before_nul };
        let entries = weights.map(|weight| weight.map(collated)).zip(0..).collect();
        return Ok(pick(entries, elements, options, |left, right| left.0.cmp(&right.0)));
    }
    let entries: Option<Vec<_>> = (weights.zip(0..))
        .map(|(weight, index)| Some((weight.map_or(Some(0.0), score)?, index)))
        .collect();
    let entries =
        entries.ok_or(Error::Fixed("ERR One or more scores can't be converted into double"))?;
    Ok(pick(entries, elements, options, |left, right| {
        left.0.total_cmp(&right.0).then_with(|| elements[left.1].cmp(elements[right.1]))
    }))
}

/// A weight, and the index of its element.
type Entry<W> = (W, usize);

/// Entries that `compare` finds equal keep their order, in either direction.
fn pick<'a, W>(
    mut entries: Vec<Entry<W>>,
    elements: &[&'a [u8]],
    options: &Options<'_>,
    compare: impl Fn(&Entry<W>, &Entry<W>) -> Ordering,
) -> Vec<&'a [u8]> {
    let order = |left: &Entry<W>, right: &Entry<W>| {
        let ascending = compare(left, right);
        if options.descending { ascending.reverse() } else { ascending }.then(left.1.cmp(&right.1))
    };
    let window = options.window(entries.len());
    if window.end < entries.len() {
        entries.select_nth_unstable_by(window.end, order);
        entries.truncate(window.end);
    }
    if window.start > 0 {
        entries.select_nth_unstable_by(window.start - 1, order);
    }
    let picked = &mut entries[window];
    picked.sort_unstable_by(order);
    picked.iter().map(|entry| elements[entry.1]).collect()
}

fn score(weight: &[u8]) -> Option<f64> {
    // Adding zero turns -0 into 0, which a total order would otherwise tell apart.
    float::parse(weight).map(|score| score + 0.0)
}
