//! The geo commands, which keep places in a sorted set with their geohashes as scores.

mod places;
mod query;
mod search;

use crate::engine::prelude::*;
use arrayvec::ArrayVec;
use minium_types::encoding::geohash::Point;
use minium_types::value::sorted_set::SortedSet;

pub const COMMANDS: &[&[Command]] = &[places::COMMANDS, search::COMMANDS];

const READ: &[KeySpec] = &[KeySpec::at(1, "RO access")];

fn parse_point(longitude: &[u8], latitude: &[u8]) -> Result<Point, Error> {
    let (longitude, latitude) = (longitude.float()?, latitude.float()?);
    Point::new(longitude, latitude).ok_or_else(|| {
        format!("ERR invalid longitude,latitude pair {longitude:.6},{latitude:.6}").into()
    })
}

/// The metres in the unit that `word` names.
fn parse_unit(word: &[u8]) -> Result<f64, Error> {
    let units = [("m", 1.0), ("km", 1000.0), ("ft", 0.3048), ("mi", 1609.34)];
    (units.into_iter().find(|(name, _)| word.is(name)).map(|(_, metres)| metres))
        .ok_or(Error::Fixed("ERR unsupported unit provided. please use M, KM, FT, MI"))
}

fn point_of(set: Option<&SortedSet>, member: &[u8]) -> Option<Point> {
    set?.score(member).map(Point::from_score)
}

fn write_point(point: Point, reply: &mut Reply) {
    reply.array(2);
    reply.double(point.longitude);
    reply.double(point.latitude);
}

/// A string with four decimal places, in both protocols.
fn write_distance(distance: f64, reply: &mut Reply) {
    let scaled = (distance * 10_000.0).round_ties_even() as u64;
    let mut text = ArrayVec::<u8, 24>::new();
    text.extend(itoa::Buffer::new().format(scaled / 10_000).bytes());
    text.push(b'.');
    text.extend([1000, 100, 10, 1].map(|unit| b'0' + (scaled / unit % 10) as u8));
    reply.bulk(&text);
}
