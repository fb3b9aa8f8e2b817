//! MEMORY CURVE: what more or less memory would do to the hit ratio.

use crate::engine::Client;
use crate::engine::prelude::*;
use minium_keyspace::miss_curve::PERCENTS;

pub fn curve(
    client: &mut Client<'_>,
    _: &mut AllShards<'_>,
    _: &Args<'_>,
    reply: &mut Reply,
) -> Outcome {
    let curve = client.host.server_state().profiling.miss_curve();
    if curve.sample_bits().is_none() {
        return Err(Error::Fixed("ERR The curve needs maxmemory, and miss-ratio-curve yes"));
    }
    let points = Vec::from_iter(curve.hit_ratios().into_iter().flatten().zip(PERCENTS));
    reply.array(points.len());
    for (ratio, percent) in points {
        let bytes = client.config.maxmemory as u128 * percent as u128 / 100;
        reply.map(3);
        reply.text("percent");
        reply.count(percent);
        reply.text("maxmemory");
        reply.integer(bytes.try_into().unwrap_or(i64::MAX));
        reply.text("hit-ratio");
        reply.double((ratio * 1e4).round() / 1e4);
    }
    Ok(())
}
