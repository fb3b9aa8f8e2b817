//! CLUSTER SLOT-STATS.
//!
//! Memory is not followed as keys change. The command waits while the `slots` thread adds it up, a
//! slice at a time.

use super::{membership, parse_slot, refusal};
use crate::engine::membership::Chore;
use crate::engine::prelude::*;
use crate::engine::{BackgroundHost, Client, Host, command_timer};
use minium_base::config::Config;
use minium_base::slots::{SLOTS, Slot, SlotSet};
use minium_keyspace::waiters::{Wait, Waiter};
use minium_keyspace::{SlotWalk, Table};
use std::ops::RangeInclusive;
use std::sync::Arc;

const METRICS: [&str; 5] =
    ["key-count", "memory-bytes", "cpu-usec", "network-bytes-in", "network-bytes-out"];
const MEMORY: usize = 1;
const KEYS_PER_SLICE: usize = 2000;

#[derive(Clone)]
struct Query {
    range: RangeInclusive<Slot>,
    /// An index into `METRICS`.
    order_by: Option<usize>,
    is_ascending: bool,
    limit: usize,
    shown: [bool; METRICS.len()],
}

/// A slot, and a figure for each metric.
type Row = (Slot, [u64; METRICS.len()]);

impl Query {
    fn parse(words: &[&[u8]], config: &Config) -> Result<Self, Error> {
        let on = config.cluster_slot_stats_enabled;
        let (range, shown) =
            (0..=SLOTS as Slot - 1, [true, on.memory, on.cpu, on.network, on.network]);
        let mut query = Self { range, order_by: None, is_ascending: false, limit: SLOTS, shown };
        match &words[2..] {
            [filter, first, last] if filter.is("slotsrange") => {
                let (first, last) = (parse_slot(first)?, parse_slot(last)?);
                if first > last {
                    return Err(refusal(format!(
                        "Start slot number {first} is greater than end slot number {last}"
                    )));
                }
                query.range = first..=last;
            }
            [filter, metric, options @ ..] if filter.is("orderby") => {
                let found = (0..METRICS.len()).find(|&at| shown[at] && metric.is(METRICS[at]));
                let unknown = Error::Fixed("ERR Unrecognized sort metric for ORDERBY.");
                query.order_by = Some(found.ok_or(unknown)?);
                query.parse_options(options)?;
            }
            _ => return Err(Error::subcommand_syntax(words)),
        }
        Ok(query)
    }

    fn parse_options(&mut self, mut words: &[&[u8]]) -> Outcome {
        let (mut limit, mut is_ascending) = (None, None);
        while let Some(word) = words.split_off_first() {
            let is_repeated = if word.is("limit")
                && let Some(count) = words.split_off_first()
            {
                let outside =
                    "ERR Limit has to lie in between 1 and 16384 (maximum number of slots).";
                let count = count.integer_in(1..=SLOTS as i64).or(Err(Error::Fixed(outside)))?;
                limit.replace(count as usize).is_some()
            } else if word.is("asc") || word.is("desc") {
                is_ascending.replace(word.is("asc")).is_some()
            } else {
                return Err(Error::SYNTAX);
            };
            if is_repeated {
                return Err(Error::Fixed("ERR Multiple filters of the same type are disallowed."));
            }
        }
        (self.limit, self.is_ascending) = (limit.unwrap_or(16), is_ascending.unwrap_or(false));
        Ok(())
    }

    /// In order of slot, with no figure for memory. Any that cannot be in the reply are left out.
    fn rows(&self, host: &dyn Host, db: &AllShards<'_>) -> Vec<Row> {
        let (Some(membership), Some(map)) = (&host.server_state().cluster, db.slot_map()) else {
            return Vec::new();
        };
        let mut keys = vec![0; SLOTS];
        let counts = db.all_tables().flat_map(Table::slots_in_use);
        counts.for_each(|(slot, count)| keys[usize::from(slot)] += count as u64);
        let row = |slot: Slot| {
            let (keys, usage) = (keys[usize::from(slot)], membership.slot_usage.of(slot));
            (slot, [keys, 0, usage.nanos / 1000, usage.bytes_in, usage.bytes_out])
        };
        let mut rows = Vec::from_iter(self.range.clone().filter(|&it| map.serves(it)).map(row));
        if self.order_by != Some(MEMORY) {
            self.choose(&mut rows);
            rows.sort_unstable();
        }
        rows
    }

    fn choose(&self, rows: &mut Vec<Row>) {
        if let Some(at) = self.order_by {
            rows.sort_by_key(|(_, row)| if self.is_ascending { row[at] } else { !row[at] });
            rows.truncate(self.limit);
        }
    }

    fn write(&self, mut rows: Vec<Row>, reply: &mut Reply) {
        self.choose(&mut rows);
        let shown = (0..METRICS.len()).filter(|&at| self.shown[at]);
        reply.array(rows.len());
        for (slot, figures) in rows {
            reply.array(2);
            reply.count(slot.into());
            reply.map(shown.clone().count());
            for at in shown.clone() {
                reply.text(METRICS[at]);
                reply.count(figures[at] as usize);
            }
        }
    }
}

struct MemoryCount {
    rows: Vec<Row>,
    walk: SlotWalk,
}

impl MemoryCount {
    fn new(rows: Vec<Row>) -> Self {
        Self { walk: SlotWalk::new(&SlotSet::from_iter(rows.iter().map(|row| row.0))), rows }
    }

    fn advance(mut self, db: &AllShards<'_>) -> Self {
        self.walk.advance(db, KEYS_PER_SLICE, |slot, _, record| {
            let at = self.rows.partition_point(|row| row.0 < slot);
            self.rows[at].1[MEMORY] += record.footprint() as u64;
        });
        self
    }
}

pub fn slot_stats(
    client: &mut Client<'_>,
    db: &mut AllShards<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    membership(client)?;
    let query = Query::parse(args, client.config)?;
    let may_wait = !db.effects.is_nested && !client.host.server_state().persistence.is_loading();
    if query.shown[MEMORY] && may_wait {
        return Err(Wait::without_keys(None).into());
    }
    let mut count = MemoryCount::new(query.rows(client.host, db));
    while query.shown[MEMORY] && !count.walk.is_done() {
        count = count.advance(db);
    }
    query.write(count.rows, reply);
    Ok(())
}

pub fn begin_wait(host: &dyn Host, waiter: &Arc<Waiter>) {
    let membership = host.server_state().cluster.as_ref().expect("it has come so far");
    membership.add_chore(Chore::CountMemory(Arc::clone(waiter)));
}

pub fn count_memory(host: &dyn BackgroundHost, waiter: &Waiter) {
    let (command, mut reply) = (Command::of(waiter), Reply::new(waiter.call_mode.resp3));
    let words = Vec::from_iter(waiter.words.iter());
    // The settings may have changed since it was first parsed.
    match Query::parse(&words, &host.config()) {
        Ok(query) => query.write(rows_in_slices(host, &query, waiter), &mut reply),
        Err(error) => error.report(command, &mut reply),
    }
    command_timer::record(command, 0, &words, (host.server_state(), waiter.owner.id));
    command_timer::flush();
    if let Some(claim) = waiter.claim() {
        claim.serve(reply.bytes, &host.server_state().keyspace.blocked);
        host.tell_served(waiter.owner);
    }
}

/// It gives up if the client has gone.
fn rows_in_slices(host: &dyn BackgroundHost, query: &Query, waiter: &Waiter) -> Vec<Row> {
    let query = query.clone();
    let mut count = MemoryCount::new(host.hold_every_shard(move |host, db| query.rows(host, db)));
    while !count.walk.is_done() && waiter.claim().is_some() {
        count = host.hold_every_shard(move |_, db| count.advance(db));
    }
    count.rows
}
