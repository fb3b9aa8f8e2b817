//! SORT's words, read in one way for routing and for running.

use super::pattern::Pattern;
use crate::engine::prelude::*;
use minium_base::slots::{hash_tag, slot_of};
use std::ops::Range;

enum Clause<'a> {
    Descending(bool),
    Alpha,
    Limit(&'a [u8], &'a [u8]),
    /// The position of the key.
    Store(usize),
    By(&'a [u8]),
    Get(&'a [u8]),
    Unknown,
}

fn clauses<'a>(words: &[&'a [u8]]) -> impl Iterator<Item = Clause<'a>> {
    let mut at = 2;
    std::iter::from_fn(move || {
        let (clause, len) = match *words.get(at..)? {
            [] => return None,
            [word, ..] if word.is("asc") => (Clause::Descending(false), 1),
            [word, ..] if word.is("desc") => (Clause::Descending(true), 1),
            [word, ..] if word.is("alpha") => (Clause::Alpha, 1),
            [word, offset, count, ..] if word.is("limit") => (Clause::Limit(offset, count), 3),
            [word, _, ..] if word.is("store") => (Clause::Store(at + 1), 2),
            [word, pattern, ..] if word.is("by") => (Clause::By(pattern), 2),
            [word, pattern, ..] if word.is("get") => (Clause::Get(pattern), 2),
            _ => (Clause::Unknown, 1),
        };
        at += len;
        Some(clause)
    })
}

/// The sorted key, and that of the last STORE.
pub fn find_keys(words: &[&[u8]], visit: &mut dyn FnMut(usize)) {
    visit(1);
    let stores = clauses(words).filter_map(|clause| match clause {
        Clause::Store(position) => Some(position),
        _ => None,
    });
    stores.last().into_iter().for_each(visit);
}

/// Whether a pattern makes keys out of the data, which may then be on any shard.
pub fn reads_other_keys(words: &[&[u8]]) -> bool {
    clauses(words).any(|clause| match clause {
        Clause::By(text) | Clause::Get(text) => matches!(Pattern::parse(text), Pattern::Key { .. }),
        _ => false,
    })
}

/// The refusal of the first option that takes the right to read every key.
pub fn pattern_refusal(words: &[&[u8]]) -> Option<Error> {
    let option = clauses(words).find_map(|clause| match clause {
        Clause::By(text) => matches!(Pattern::parse(text), Pattern::Key { .. }).then_some("BY"),
        Clause::Get(_) => Some("GET"),
        _ => None,
    })?;
    Some(format!("ERR {option} option of SORT denied due to insufficient ACL permissions.").into())
}

/// In a cluster, a pattern needs the sorted key's hash tag, before its `*`.
pub fn check_slots(words: &[&[u8]]) -> Outcome {
    let strays = |text: &[u8]| {
        let fixed = text.split(|&byte| byte == b'*').next().unwrap_or_default();
        let is_tagged = hash_tag(fixed).is_some() && slot_of(fixed) == slot_of(words[1]);
        matches!(Pattern::parse(text), Pattern::Key { .. }) && !is_tagged
    };
    let option = clauses(words).find_map(|clause| match clause {
        Clause::By(text) if strays(text) => Some("BY"),
        Clause::Get(text) if strays(text) => Some("GET"),
        _ => None,
    });
    let cause = "denied in Cluster mode when keys formed by the pattern may be in different slots.";
    option.map_or(Ok(()), |option| Err(format!("ERR {option} option of SORT {cause}").into()))
}

#[derive(Default)]
pub struct Options<'a> {
    pub descending: bool,
    pub alpha: bool,
    /// Some BY had no `*`, which turns sorting off whatever the others say.
    pub unsorted: bool,
    pub by: Option<Pattern<'a>>,
    pub gets: Vec<Pattern<'a>>,
    pub target: Option<Key<'a>>,
    offset: usize,
    count: Option<usize>,
}

impl<'a> Options<'a> {
    pub fn parse(args: &Args<'a>, may_store: bool) -> Result<Self, Error> {
        let mut options = Self::default();
        for clause in clauses(args) {
            match clause {
                Clause::Descending(descending) => options.descending = descending,
                Clause::Alpha => options.alpha = true,
                Clause::Limit(offset, count) => {
                    options.offset = offset.integer()?.try_into().unwrap_or(0);
                    options.count = count.integer()?.try_into().ok();
                }
                Clause::Store(position) if may_store => options.target = Some(args.key(position)),
                Clause::By(text) => match Pattern::parse(text) {
                    pattern @ Pattern::Key { .. } => options.by = Some(pattern),
                    _ => options.unsorted = true,
                },
                Clause::Get(text) => options.gets.push(Pattern::parse(text)),
                Clause::Store(_) | Clause::Unknown => return Err(Error::SYNTAX),
            }
        }
        if options.gets.is_empty() {
            options.gets.push(Pattern::Element);
        }
        Ok(options)
    }

    /// The ranks that LIMIT picks from `len` elements.
    pub fn window(&self, len: usize) -> Range<usize> {
        let start = self.offset.min(len);
        start..start + self.count.unwrap_or(len).min(len - start)
    }
}
