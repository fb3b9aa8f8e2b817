//! The words of GEOSEARCH, GEORADIUS and their relatives.

use super::{parse_point, parse_unit, point_of};
use crate::engine::prelude::*;
use arrayvec::ArrayVec;
use minium_base::float;
use minium_types::encoding::geohash::{Area, Point, Polygon, Shape};
use minium_types::value::sorted_set::SortedSet;
use std::ops::Range;

#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    Radius { may_store: bool },
    RadiusByMember { may_store: bool },
    Search,
    SearchStore,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    NearestFirst,
    FarthestFirst,
}

#[derive(Default)]
pub struct Options {
    pub with_distance: bool,
    pub with_hash: bool,
    pub with_point: bool,
    pub order: Option<Order>,
    pub count: Option<usize>,
    /// The search stops as soon as it has `count` places.
    pub any: bool,
    /// The position of the key that the result is stored under.
    pub target: Option<usize>,
    pub stores_distance: bool,
}

impl Options {
    /// How many facts a reply gives about each place, besides its name.
    pub fn extras(&self) -> usize {
        usize::from(self.with_distance) + usize::from(self.with_hash) + usize::from(self.with_point)
    }
}

pub enum Region {
    Around(Area),
    Within(Polygon),
}

impl Region {
    /// The metres in the unit that distances are given in.
    pub fn unit(&self) -> f64 {
        match self {
            Self::Around(area) => area.unit,
            Self::Within(_) => 1.0,
        }
    }

    pub fn score_ranges(&self) -> ArrayVec<Range<f64>, 9> {
        match self {
            Self::Around(area) => area.score_ranges(),
            Self::Within(polygon) => polygon.score_ranges(),
        }
    }

    /// How many metres `point` is from the centre, if it is inside.
    #[inline]
    pub fn metres_to(&self, point: Point) -> Option<f64> {
        match self {
            Self::Around(area) => area.metres_to(point),
            Self::Within(polygon) => polygon.metres_to(point),
        }
    }
}

/// A shape, and the metres in its unit.
type Extent = (Shape, f64);

/// Reads a search of `set`. If there is no set, the area means nothing.
pub fn parse(
    args: &Args<'_>,
    syntax: Syntax,
    set: Option<&SortedSet>,
) -> Result<(Region, Options), Error> {
    let locate = |member| match set {
        Some(_) => {
            point_of(set, member).ok_or(Error::Fixed("ERR could not decode requested zset member"))
        }
        None => Ok(Point::default()),
    };
    let mut options = Options::default();
    let (mut point, mut member, mut circle, mut rectangle) = (None, None, None, None);
    let (mut words, may_store) = match syntax {
        Syntax::Radius { may_store } => {
            point = Some(parse_point(args[2], args[3])?);
            circle = Some(parse_circle(args[4], args[5])?);
            (args.from(6), may_store)
        }
        Syntax::RadiusByMember { may_store } => {
            member = Some(locate(args[2])?);
            // Without a set, Redis does not check the radius.
            circle = Some(match set {
                Some(_) => parse_circle(args[3], args[4])?,
                None => (Shape::Circle { radius: 0.0 }, 1.0),
            });
            (args.from(5), may_store)
        }
        Syntax::Search => (args.from(2), false),
        Syntax::SearchStore => {
            options.target = Some(1);
            (args.from(3), false)
        }
    };
    let mut polygon = None;
    let is_search = matches!(syntax, Syntax::Search | Syntax::SearchStore);
    while let [word, rest @ ..] = words {
        words = rest;
        match rest {
            _ if word.is("withdist") => options.with_distance = true,
            _ if word.is("withhash") => options.with_hash = true,
            _ if word.is("withcoord") => options.with_point = true,
            _ if word.is("any") => options.any = true,
            _ if word.is("asc") => options.order = Some(Order::NearestFirst),
            _ if word.is("desc") => options.order = Some(Order::FarthestFirst),
            [count, rest @ ..] if word.is("count") => {
                count.integer()?;
                options.count = Some(count.at_least(1, Error::Fixed("ERR COUNT must be > 0"))?);
                words = rest;
            }
            [_, rest @ ..] if may_store && names_target(word) => {
                options.target = Some(args.len() - words.len());
                (options.stores_distance, words) = (word.is("storedist"), rest);
            }
            _ if word.is("storedist") && syntax == Syntax::SearchStore => {
                options.stores_distance = true;
            }
            _ if !is_search => return Err(Error::SYNTAX),
            [count, rest @ ..]
                if word.is("bypolygon")
                    && point.or(member).is_none()
                    && circle.or(rectangle).is_none() =>
            {
                words = rest;
                polygon = Some(parse_polygon(count, &mut words)?);
            }
            _ if polygon.is_some() => return Err(Error::SYNTAX),
            [name, rest @ ..] if word.is("frommember") && point.is_none() => {
                (member, words) = (Some(locate(name)?), rest);
            }
            [longitude, latitude, rest @ ..] if word.is("fromlonlat") && member.is_none() => {
                (point, words) = (Some(parse_point(longitude, latitude)?), rest);
            }
            [radius, unit, rest @ ..] if word.is("byradius") && rectangle.is_none() => {
                (circle, words) = (Some(parse_circle(radius, unit)?), rest);
            }
            [width, height, unit, rest @ ..] if word.is("bybox") && circle.is_none() => {
                (rectangle, words) = (Some(parse_box(width, height, unit)?), rest);
            }
            _ => return Err(Error::SYNTAX),
        }
    }

    if options.target.is_some() && options.extras() > 0 {
        let what = if is_search { "GEOSEARCHSTORE" } else { "STORE option in GEORADIUS" };
        let text = "is not compatible with WITHDIST, WITHHASH and WITHCOORD options";
        return Err(format!("ERR {what} {text}").into());
    }
    let needs = |choices: &[u8]| {
        Error::joined(&[b"ERR exactly one of ", choices, b" can be specified for ", args[0]])
    };
    let region = match polygon {
        Some(polygon) => Region::Within(polygon),
        None => {
            let centre = point.or(member).ok_or_else(|| needs(b"FROMMEMBER or FROMLONLAT"))?;
            let (shape, unit) = circle.or(rectangle).ok_or_else(|| needs(b"BYRADIUS and BYBOX"))?;
            Region::Around(Area { centre, shape, unit })
        }
    };
    match (options.any, options.count) {
        (true, None) => return Err(Error::Fixed("ERR the ANY argument requires COUNT argument")),
        (false, Some(_)) => options.order = options.order.or(Some(Order::NearestFirst)),
        _ => {}
    }
    Ok((region, options))
}

fn names_target(word: &[u8]) -> bool {
    word.is("store") || word.is("storedist")
}

/// The keys of a command whose options start at `OPTIONS`. Key specs would find only the first
/// STORE, and it is the last that counts.
pub fn find_keys<const OPTIONS: usize>(words: &[&[u8]], visit: &mut dyn FnMut(usize)) {
    visit(1);
    let mut position = OPTIONS;
    while position + 1 < words.len() {
        if names_target(words[position]) {
            position += 1;
            visit(position);
        }
        position += 1;
    }
}

fn parse_circle(radius: &[u8], unit: &[u8]) -> Result<Extent, Error> {
    let radius = float::parse(radius).ok_or(Error::Fixed("ERR need numeric radius"))?;
    if radius < 0.0 {
        return Err(Error::Fixed("ERR radius cannot be negative"));
    }
    Ok((Shape::Circle { radius }, parse_unit(unit)?))
}

fn parse_box(width: &[u8], height: &[u8], unit: &[u8]) -> Result<Extent, Error> {
    let width = float::parse(width).ok_or(Error::Fixed("ERR need numeric width"))?;
    let height = float::parse(height).ok_or(Error::Fixed("ERR need numeric height"))?;
    if width < 0.0 || height < 0.0 {
        return Err(Error::Fixed("ERR height or width cannot be negative"));
    }
    Ok((Shape::Box { width, height }, parse_unit(unit)?))
}

/// Takes the vertices from the front of `words`.
fn parse_polygon(count: &[u8], words: &mut &[&[u8]]) -> Result<Polygon, Error> {
    let count = count.integer().or(Err(Error::Fixed("ERR invalid number of vertices")))?;
    let coordinates = (usize::try_from(count).ok().filter(|&count| count >= 3))
        .and_then(|count| words.split_off(..count.saturating_mul(2)))
        .ok_or(Error::Fixed("ERR GEOSEARCH BYPOLYGON must have at least 3 vertices"))?;
    let vertices = coordinates.as_chunks().0.iter().map(|[east, north]| parse_point(east, north));
    Ok(Polygon::new(vertices.collect::<Result<_, _>>()?))
}
