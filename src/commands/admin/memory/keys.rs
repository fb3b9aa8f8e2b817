//! MEMORY BIGKEYS and PREFIXES: which of the selected database's keys take the memory.

use crate::engine::Client;
use crate::engine::prelude::*;
use hashbrown::HashMap;
use minium_keyspace::{Record, census};
use minium_types::value::type_name;
use std::cmp::Reverse;

/// A key's bucket and control byte in its table.
const INDEX_BYTES: usize = 9;

pub fn usage(record: &Record) -> usize {
    record.footprint() + INDEX_BYTES
}

struct Options<'a> {
    count: usize,
    samples: usize,
    delimiter: &'a [u8],
    depth: usize,
}

impl<'a> Options<'a> {
    fn parse(words: &[&'a [u8]], has_prefixes: bool) -> Result<Self, Error> {
        let mut options = Self { count: 10, samples: 8192, delimiter: b":", depth: 1 };
        let max_count = if has_prefixes { i64::MAX } else { census::MAX_BIG_KEYS as i64 };
        let (pairs, []) = words.as_chunks() else { return Err(Error::SYNTAX) };
        for [name, value] in pairs {
            if name.is("count") {
                options.count = value.integer_in(1..=max_count)? as usize;
            } else if name.is("samples") {
                let samples = value.integer_in(0..=i64::MAX)? as usize;
                options.samples = if samples == 0 { usize::MAX } else { samples };
            } else if has_prefixes && name.is("depth") {
                options.depth = value.integer_in(1..=i64::MAX)? as usize;
            } else if has_prefixes && name.is("delimiter") && !value.is_empty() {
                options.delimiter = value;
            } else {
                return Err(Error::SYNTAX);
            }
        }
        Ok(options)
    }

    /// Up to the end of the delimiter at `depth`, or of the last if there are fewer.
    fn prefix_of<'k>(&self, key: &'k [u8]) -> &'k [u8] {
        // A search first reads the whole delimiter.
        if key.len() < self.delimiter.len() {
            return &[];
        }
        let last = memchr::memmem::find_iter(key, self.delimiter).take(self.depth).last();
        &key[..last.map_or(0, |start| start + self.delimiter.len())]
    }

    /// Leaves the first `count`, in order.
    fn keep_first<T, K: Ord>(&self, items: &mut Vec<T>, order: impl Fn(&T) -> K) {
        if items.len() > self.count {
            items.select_nth_unstable_by_key(self.count, &order);
            items.truncate(self.count);
        }
        items.sort_unstable_by_key(order);
    }
}

/// Like `census::visit`, for the keys that the client could read.
fn visit_readable<'a>(
    client: &Client<'_>,
    db: &'a Db<'_>,
    samples: usize,
    mut visit: impl FnMut(&'a Record, f64),
) {
    let user = client.session.restricted_user();
    census::visit(db.tables(), samples, |record, weight| {
        let is_allowed = user.as_ref().is_none_or(|user| user.may_read(db.index(), record.key()));
        if is_allowed && !record.has_expired(db.now()) && !db.is_hidden(record.key()) {
            visit(record, weight);
        }
    });
}

pub fn biggest(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let (options, mut found) = (Options::parse(args.from(2), false)?, Vec::new());
    visit_readable(client, db, options.samples, |record, _| {
        found.push((usage(record), record));
        if found.len() == 8 * census::MAX_BIG_KEYS {
            options.keep_first(&mut found, |&(bytes, _)| Reverse(bytes));
        }
    });
    options.keep_first(&mut found, |&(bytes, _)| Reverse(bytes));
    reply.array(found.len());
    for (bytes, record) in found {
        reply.map(3);
        reply.text("key");
        reply.bulk(record.key());
        reply.text("type");
        reply.text(type_name(record.value()));
        reply.text("bytes");
        reply.count(bytes);
    }
    Ok(())
}

pub fn by_prefix(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let (options, mut totals) = (Options::parse(args.from(2), true)?, HashMap::new());
    visit_readable(client, db, options.samples, |record, weight| {
        let (keys, bytes) = totals.entry(options.prefix_of(record.key())).or_insert((0.0, 0.0));
        *keys += weight;
        *bytes += weight * usage(record) as f64;
    });
    let round = |figure: f64| figure.round() as usize;
    let rows =
        totals.into_iter().map(|(prefix, (keys, bytes))| (prefix, round(keys), round(bytes)));
    let mut rows = Vec::from_iter(rows);
    options.keep_first(&mut rows, |&(prefix, _, bytes)| (Reverse(bytes), prefix));
    reply.array(rows.len());
    for (prefix, keys, bytes) in rows {
        reply.map(3);
        reply.text("prefix");
        reply.bulk(prefix);
        reply.text("keys");
        reply.count(keys);
        reply.text("bytes");
        reply.count(bytes);
    }
    Ok(())
}
