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
        let texts = Vec::from_iter(weights.map(|weight| weight.map(collated)));
        let shared = shared_prefix_len(texts.iter().flatten().copied());
        let words = texts.iter().map(|text| text.map_or(0, |text| leading_word(&text[shared..])));
        return Ok(pick(words.zip(0..).collect(), elements, options, |left, right| {
            left.0.cmp(&right.0).then_with(|| texts[left.1].cmp(&texts[right.1]))
        }));
    }
    let mut entries = Vec::with_capacity(elements.len());
    for (weight, index) in weights.zip(0..) {
        let not_a_number = Error::Fixed("ERR One or more scores can't be converted into double");
        entries.push((weight.map_or(Some(0.0), score).ok_or(not_a_number)?, index));
    }
    Ok(pick(entries, elements, options, |left, right| {
        left.0.total_cmp(&right.0).then_with(|| elements[left.1].cmp(elements[right.1]))
    }))
}

fn shared_prefix_len<'a>(mut texts: impl Iterator<Item = &'a [u8]>) -> usize {
    let first = texts.next().unwrap_or_default();
    texts.fold(first.len(), |len, text| {
        first[..len].iter().zip(text).take_while(|(a, b)| a == b).count()
    })
}

/// The first eight bytes, as a number that settles most comparisons without a look at the text.
fn leading_word(text: &[u8]) -> u64 {
    text.iter()
        .zip((0..8).rev())
        .fold(0, |word, (&byte, place)| word | u64::from(byte) << (8 * place))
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
