//! CLUSTERSCAN: walks a whole cluster's keys, slot by slot.
//!
//! A cursor is `fingerprint-{tag}-position`. The tag is in the slot that comes next, so a client sends
//! it to that slot's node as it would a key. The position means something only to the process whose
//! fingerprint it has. Any other starts the slot again.

use crate::cluster::commands::{DISABLED, parse_slot};
use crate::commands::scan::{ScanOptions, Scanned};
use crate::engine::Caller;
use crate::engine::prelude::*;
use minium_base::slots::{SLOTS, Slot, hash_tag, slot_of, tag_for};
use minium_types::value::type_name;

/// How many tables one call looks into, however few keys it finds.
const MAX_LOOKS: usize = 16384;

pub const CLUSTER_SCAN: &[Command] =
    &[Command::on_host("clusterscan", -2, "readonly @keyspace", cluster_scan)
        .keys(&[KeySpec::at(1, "not_key")])
        .route(Route::Everywhere)
        .tips("nondeterministic_output request_policy:special response_policy:special")
        .usage(
            "<cursor> [MATCH <match-pattern:pattern>] [COUNT <count:int>] [TYPE <type>] \
             [SLOT <slot:int>]",
        )
        .about("9.1.0", "Walks the keys of a whole cluster, a few at a time.")];

/// The slot, and a shard's index above 32 bits of position in that shard's keys of the slot.
type Place = (Slot, u64);

fn parse_cursor(word: &[u8], fingerprint: &str) -> Option<Place> {
    let (maker, rest) = str::from_utf8(word).ok()?.split_once("-{")?;
    let position = rest.rsplit_once("}-")?.1.parse().ok()?;
    Some((slot_of(word), if maker == fingerprint { position } else { 0 }))
}

/// The slot of every key that a pattern matches, if its hash tag fixes that.
fn slot_of_pattern(pattern: &[u8]) -> Option<Slot> {
    let plain = pattern.split(|byte| b"*?[\\".contains(byte)).next()?;
    hash_tag(plain).map(slot_of)
}

fn cluster_scan(
    caller: &mut Caller<'_>,
    db: &mut Db<'_>,
    args: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let map = db.slot_map().ok_or(DISABLED)?;
    let (mut chosen, mut pattern, mut others) = (None, None, Vec::new());
    for option in args.from(2).chunks(2) {
        match option {
            [name, slot] if name.is("slot") && chosen.is_none() => chosen = Some(parse_slot(slot)?),
            _ => others.extend(option),
        }
        pattern = option.get(1).filter(|_| option[0].is("match")).or(pattern);
    }
    let options = ScanOptions::parse(&others, Scanned::Keys)?;
    let (fingerprint, matched) =
        (&caller.host().server_state().run_id[..6], pattern.and_then(|it| slot_of_pattern(it)));
    let (only, mut keys) = (chosen.or(matched), Vec::new());
    let cursor = (args[1] != b"0").then(|| parse_cursor(args[1], fingerprint));
    let next = match cursor.map(|it| it.ok_or(Error::Fixed("ERR Invalid cursor"))).transpose()? {
        Some((slot, _)) if chosen.is_some_and(|chosen| chosen != slot) => {
            return Err(Error::Fixed("ERR Cursor slot mismatch with SLOT argument"));
        }
        _ if matched.is_some() && matched != only => None,
        None => Some((only.unwrap_or(0), 0)),
        Some((slot, _)) if only.is_some_and(|only| only != slot) => only.map(|only| (only, 0)),
        Some(mut place) => {
            let (mut seen, mut looks, shards) = (0, 0, db.shards());
            loop {
                let (slot, shard) = (place.0, (place.1 >> 32) as usize);
                if usize::from(slot) == SLOTS || only.is_some_and(|only| only != slot) {
                    break None;
                } else if shard >= shards.len() {
                    place = (slot + 1, 0);
                    continue;
                } else if seen >= options.count || looks == MAX_LOOKS || !map.serves(slot) {
                    break Some(place);
                }
                let (table, wanted) = (&shards[shard].tables[db.index()], options.count - seen);
                let position = table.scan_slot((slot, place.1 as u32), wanted, |record| {
                    seen += 1;
                    let has_type =
                        options.type_name.is_none_or(|name| name.is(type_name(record.value())));
                    if options.admits(record.key()) && db.is_live(record) && has_type {
                        keys.push(record.key());
                    }
                });
                looks += 1;
                place.1 = ((shard + usize::from(position == 0)) as u64) << 32 | u64::from(position);
            }
        }
    };
    reply.array(2);
    reply.text(&next.map_or("0".into(), |(slot, position)| {
        let maker = if position == 0 { "0" } else { fingerprint };
        format!("{maker}-{{{}}}-{position}", tag_for(slot).escape_ascii())
    }));
    reply.bulks(&keys);
    Ok(())
}
