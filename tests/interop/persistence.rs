//! Data goes from stock Redis to minium and back.

use crate::differential::{self, Family};
use crate::support::data::{self, Contents, run};
use crate::support::{Client, Server};
use crate::{bitmaps, geo, hashes, hyperloglog, lists, sets, sorted_sets, streams, strings};

const FAMILIES: &[&Family] = &[
    &bitmaps::FAMILY,
    &geo::FAMILY,
    &hashes::FAMILY,
    &hyperloglog::FAMILY,
    &lists::FAMILY,
    &sets::FAMILY,
    &sorted_sets::FAMILY,
    &streams::FAMILY,
    &strings::FAMILY,
];

/// Writes the sample and random data, and returns what a failure should print.
fn fill(client: &mut Client) -> String {
    let seed = differential::seed();
    differential::fill(client, FAMILIES, seed);
    data::write_sample(client, 20_000);
    data::write_field_deadlines(client, 20_000);
    format!("MINIUM_SEED={seed}")
}

/// Redis is told to check all that it is given.
fn strict_redis() -> Server {
    let redis = Server::redis();
    run(&mut redis.connect(), "CONFIG SET sanitize-dump-payload yes");
    redis
}

#[test]
fn every_type_goes_both_ways_by_dump() {
    let minium = || Server::with_shards(4);
    for servers in
        [[strict_redis(), minium(), strict_redis()], [minium(), strict_redis(), minium()]]
    {
        let [mut first, mut second, mut third] = servers.each_ref().map(Server::connect);
        let context = fill(&mut first);
        first.pipeline(&["SELECT 9", "FLUSHDB", "SELECT 0"]);
        let expected = Contents::of(&mut first);
        data::copy_by_dump(&mut first, &mut second);
        Contents::of(&mut second).assert_equals(&expected, &context);
        data::copy_by_dump(&mut second, &mut third);
        Contents::of(&mut third).assert_equals(&expected, &context);
    }
}
