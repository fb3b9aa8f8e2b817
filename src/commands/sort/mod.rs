//! SORT and SORT_RO.

mod options;
mod order;
mod pattern;

use super::lists::storable;
use crate::engine::prelude::*;
use minium_base::bytes;
use minium_base::config::Config;
use minium_keyspace::Record;
use minium_types::value::Value;
use minium_types::value::list::{Builder, Limit, List};
use minium_types::value::set::{Element, Set};
use minium_types::value::sorted_set::SortedSet;
use options::Options;

use std::ops::Range;

pub const COMMANDS: &[&[Command]] = &[&[
    Command::new(
        "sort",
        -2,
        "write denyoom @set @sortedset @list @dangerous",
        |db, args, reply| sort(db, args, true, reply),
    )
    .keys(&[
        KeySpec::at(1, "RO access"),
        KeySpec::unknown("RO access"),
        KeySpec::unknown("OW update"),
    ])
    .find_keys_with(options::find_keys)
    .route(Route::EverywhereIf(options::reads_other_keys))
    .reads_any_key(options::pattern_refusal)
    .journaled(Journaled::After(record_stored))
    .usage(
        "<key> [BY <pattern:pattern2>] [LIMIT (<offset:int> <count:int>)] [GET \
             <pattern:pattern2>]... [ASC | DESC] [ALPHA] [STORE <destination:key3>]",
    )
    .about("1.0.0", "Orders a list, set or sorted set, and lists or saves the result."),
    Command::new("sort_ro", -2, "readonly @set @sortedset @list @dangerous", |db, args, reply| {
        sort(db, args, false, reply)
    })
    .keys(&[KeySpec::at(1, "RO access"), KeySpec::unknown("RO access")])
    .route(Route::EverywhereIf(options::reads_other_keys))
    .reads_any_key(options::pattern_refusal)
    .usage(
        "<key> [BY <pattern:pattern2>] [LIMIT (<offset:int> <count:int>)] [GET \
             <pattern:pattern2>]... [ASC | DESC] [ALPHA]",
    )
    .about("7.0.0", "Orders a list, set or sorted set, and cannot save the result."),
]];

#[derive(Clone, Copy)]
enum Source<'a> {
    Missing,
    List(&'a List),
    Set(&'a Set),
    SortedSet(&'a SortedSet),
}

impl<'a> Source<'a> {
    fn of(record: Option<&'a Record>) -> Result<Self, Error> {
        match record.map(Record::value) {
            None => Ok(Self::Missing),
            Some(Some(Value::List(list))) => Ok(Self::List(list)),
            Some(Some(Value::Set(set))) => Ok(Self::Set(set)),
            Some(Some(Value::SortedSet(set))) => Ok(Self::SortedSet(set)),
            Some(_) => Err(Error::WRONG_TYPE),
        }
    }

    fn len(self) -> usize {
        match self {
            Self::Missing => 0,
            Self::List(list) => list.len(),
            Self::Set(set) => set.len(),
            Self::SortedSet(set) => set.len(),
        }
    }

    /// The elements at `ranks` in the collection's own order. Those that it cannot lend, such as an
    /// intset's, go into `copies`.
    fn elements(self, ranks: Range<usize>, copies: &'a mut Vec<u8>) -> Vec<&'a [u8]> {
        match self {
            Self::Missing => Vec::new(),
            Self::List(list) => list.collect(ranks, copies),
            Self::SortedSet(set) => set.range(ranks).map(|(member, _)| member).collect(),
            Self::Set(set) => {
                let mut elements = Vec::with_capacity(ranks.len());
                for member in set.iter().skip(ranks.start).take(ranks.len()) {
                    match member {
                        Element::Text(text) => elements.push(text),
                        number => number.spell(|text| bytes::append(copies, [text, b" "])),
                    }
                }
                elements.extend(copies.split(|&byte| byte == b' ').filter(|text| !text.is_empty()));
                elements
            }
        }
    }
}

fn sort(db: &mut Db<'_>, args: &Args<'_>, may_store: bool, reply: &mut Reply) -> Outcome {
    let mut options = Options::parse(args, may_store)?;
    if db.config().cluster_enabled {
        options::check_slots(args)?;
    }
    let source = Source::of(db.read(args.key(1)))?;
    if options.unsorted && matches!(source, Source::Set(_)) {
        // A set has no order of its own to reverse, and what is stored must not depend on chance.
        if options.target.is_some() || db.is_in_script {
            (options.unsorted, options.alpha, options.by) = (false, true, None);
        } else {
            options.descending = false;
        }
    }

    let (len, mut copies) = (source.len(), Vec::new());
    let window = options.window(len);
    let elements = if !options.unsorted {
        order::sorted(db, &source.elements(0..len, &mut copies), &options)?
    } else if options.descending {
        let mut elements = source.elements(len - window.end..len - window.start, &mut copies);
        elements.reverse();
        elements
    } else {
        source.elements(window, &mut copies)
    };

    let results = (elements.iter())
        .flat_map(|element| options.gets.iter().map(|pattern| pattern.look_up(db, element)));
    let Some(target) = options.target else {
        reply.array(elements.len() * options.gets.len());
        results.for_each(|result| reply.bulk_or_null(result));
        return Ok(());
    };
    let list = list_of(results.map(Option::unwrap_or_default), db.config())?;
    reply.count(list.len());
    if list.is_empty() {
        db.delete(target);
    } else {
        db.slot(target).set(list, None);
        db.replaced(target, Event(Class::List, "sortstore"));
    }
    Ok(())
}

fn list_of<'a>(elements: impl Iterator<Item = &'a [u8]>, config: &Config) -> Result<List, Error> {
    let mut list = Builder::new(Limit::of(config), 0);
    for element in elements {
        list.push(storable(element)?);
    }
    Ok(list.finish())
}

/// Redis reads patterns, weights and the texts that it collates as C strings.
fn before_nul(text: &[u8]) -> &[u8] {
    &text[..memchr::memchr(0, text).unwrap_or(text.len())]
}

/// The order of equal elements may follow a table's, which differs from one process to the next.
fn record_stored(db: &mut Db<'_>, command: &Command, words: &[&[u8]]) {
    let mut target = words[1];
    command.for_each_key(words, |position| target = words[position]);
    db.record(&[b"DEL", target], &[]);
    db.record_from(Key::new(target), |record, write| {
        let list: &List = record.collection().expect("it was just stored");
        write(&[&[b"RPUSH", target], &list.collect(0..list.len(), &mut Vec::new())[..]].concat());
    });
}
