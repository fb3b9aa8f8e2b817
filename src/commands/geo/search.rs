//! Finding the places in a circle, a box or a polygon.

use super::query::{self, Options, Order, Region, Syntax, find_keys};
use super::{READ, write_distance, write_point};
use crate::commands::sorted_sets::store;
use crate::engine::prelude::*;
use minium_types::encoding::geohash::Point;
use minium_types::value::sorted_set::SortedSet;

const fn source_and_targets(options: usize) -> [KeySpec; 3] {
    let store = KeySpec::after("STORE", options, "OW update");
    [READ[0], store, KeySpec::after("STOREDIST", options, "OW update")]
}

pub const COMMANDS: &[Command] = &[
    Command::new("geosearch", -7, "readonly @geo", |db, args, reply| {
        search(db, args, Syntax::Search, reply)
    })
    .keys(READ)
    .usage(
        "<key> [FROMMEMBER <member> | FROMLONLAT (<longitude:float> \
             <latitude:float>)] ((BYRADIUS <radius:float> (M | KM | FT | MI)) | \
             (BYBOX <width:float> <height:float> (M | KM | FT | MI)) | (BYPOLYGON \
             <num-vertices:int> (<longitude:float> <latitude:float>)...)) [ASC | DESC] \
             [COUNT <count:int> [ANY]] [WITHCOORD] [WITHDIST] [WITHHASH]",
    )
    .about("6.2.0", "Lists the places in a circle, a box or a polygon."),
    Command::new("geosearchstore", -8, "write denyoom @geo", |db, args, reply| {
        search(db, args, Syntax::SearchStore, reply)
    })
    .keys(&[KeySpec::at(1, "OW update"), KeySpec::at(2, "RO access")])
    .usage(
        "<destination:key> <source:key2> [FROMMEMBER <member> | FROMLONLAT \
             (<longitude:float> <latitude:float>)] ((BYRADIUS <radius:float> (M | KM \
             | FT | MI)) | (BYBOX <width:float> <height:float> (M | KM | FT | MI)) | (BYPOLYGON \
             <num-vertices:int> (<longitude:float> <latitude:float>)...)) \
             [ASC | DESC] [COUNT <count:int> [ANY]] [STOREDIST]",
    )
    .about("6.2.0", "Saves the places in a circle, a box or a polygon."),
    Command::new("georadius", -6, "write denyoom @geo", |db, args, reply| {
        search(db, args, Syntax::Radius { may_store: true }, reply)
    })
    .keys(&source_and_targets(6))
    .find_keys_with(find_keys::<6>)
    .usage(
        "<key> <longitude:float> <latitude:float> <radius:float> (M | KM | FT | \
             MI) [WITHCOORD] [WITHDIST] [WITHHASH] [COUNT <count:int> [ANY]] [ASC | \
             DESC] [STORE <key:key2> | STOREDIST <key:key3>]",
    )
    .about("3.2.0", "Lists or saves the places near a point."),
    Command::new("georadius_ro", -6, "readonly @geo", |db, args, reply| {
        search(db, args, Syntax::Radius { may_store: false }, reply)
    })
    .keys(READ)
    .usage(
        "<key> <longitude:float> <latitude:float> <radius:float> (M | KM | FT | \
             MI) [WITHCOORD] [WITHDIST] [WITHHASH] [COUNT <count:int> [ANY]] [ASC | \
             DESC]",
    )
    .about("3.2.10", "Lists the places near a point."),
    Command::new("georadiusbymember", -5, "write denyoom @geo", |db, args, reply| {
        search(db, args, Syntax::RadiusByMember { may_store: true }, reply)
    })
    .keys(&source_and_targets(5))
    .find_keys_with(find_keys::<5>)
    .usage(
        "<key> <member> <radius:float> (M | KM | FT | MI) [WITHCOORD] [WITHDIST] \
             [WITHHASH] [COUNT <count:int> [ANY]] [ASC | DESC] [STORE <key:key2> | \
             STOREDIST <key:key3>]",
    )
    .about("3.2.0", "Lists or saves the places near a named one."),
    Command::new("georadiusbymember_ro", -5, "readonly @geo", |db, args, reply| {
        search(db, args, Syntax::RadiusByMember { may_store: false }, reply)
    })
    .keys(READ)
    .usage(
        "<key> <member> <radius:float> (M | KM | FT | MI) [WITHCOORD] [WITHDIST] \
             [WITHHASH] [COUNT <count:int> [ANY]] [ASC | DESC]",
    )
    .about("3.2.10", "Lists the places near a named one."),
];

struct Found<'a> {
    name: &'a [u8],
    score: f64,
    metres: f64,
    /// How many were found before it, which settles ties.
    position: usize,
}

fn find<'a>(set: &'a SortedSet, area: &Region, options: &Options) -> Vec<Found<'a>> {
    let count = options.count.unwrap_or(usize::MAX);
    let mut found = Vec::from_iter(
        (area.score_ranges().into_iter())
            .flat_map(|scores| set.range(set.ranks_by_score(scores)))
            .filter_map(|entry| Some((entry, area.metres_to(Point::from_score(entry.1))?)))
            .take(if options.any { count } else { usize::MAX })
            .enumerate()
            .map(|(position, ((name, score), metres))| Found { name, score, metres, position }),
    );
    if let Some(order) = options.order {
        let compare = |left: &Found<'_>, right: &Found<'_>| {
            let nearer = left.metres.total_cmp(&right.metres);
            if order == Order::NearestFirst { nearer } else { nearer.reverse() }
                .then(left.position.cmp(&right.position))
        };
        if count < found.len() {
            found.select_nth_unstable_by(count, compare);
            found.truncate(count);
        }
        found.sort_unstable_by(compare);
    }
    found
}

fn search(db: &mut Db<'_>, args: &Args<'_>, syntax: Syntax, reply: &mut Reply) -> Outcome {
    let (source, event) = match syntax {
        Syntax::SearchStore => (2, "geosearchstore"),
        _ => (1, "georadiusstore"),
    };
    let set = db.get(args.key(source))?;
    let (area, options) = query::parse(args, syntax, set)?;
    let found = set.map(|set| find(set, &area, &options)).unwrap_or_default();
    match options.target {
        Some(target) => {
            let entries = found.into_iter().map(|Found { name, score, metres, .. }| {
                (name, if options.stores_distance { metres / area.unit() } else { score })
            });
            let result = SortedSet::from_entries(entries.collect(), db.config());
            store(db, args.key(target), result, Event(Class::SortedSet, event), reply);
        }
        None => {
            reply.array(found.len());
            found.iter().for_each(|place| write_place(place, area.unit(), &options, reply));
        }
    }
    Ok(())
}

fn write_place(place: &Found<'_>, unit: f64, options: &Options, reply: &mut Reply) {
    if options.extras() > 0 {
        reply.array(1 + options.extras());
    }
    reply.bulk(place.name);
    if options.with_distance {
        write_distance(place.metres / unit, reply);
    }
    if options.with_hash {
        reply.integer(place.score as i64);
    }
    if options.with_point {
        write_point(Point::from_score(place.score), reply);
    }
}
