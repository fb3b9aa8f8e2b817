//! A place on Earth as a 52-bit score, such that nearby places mostly have nearby scores.
//!
//! ```text
//! bit 51                              0
//!     | x25 y25 | x24 y24 | ... | x0 y0 |      x: column of longitude, y: row of latitude
//! ```
//!
//! Each pair of bits halves the map both ways, so a prefix names a cell, and a cell's places are one
//! range of scores. A search reads the cell of its centre and up to eight around it.
//!
//! Clients see scores, the last digits of positions, and the order of unsorted results. The grid, the
//! order of floating-point operations and the choice of cells therefore all agree with Redis's.

mod polygon;

pub use polygon::Polygon;

use arrayvec::ArrayVec;
use std::ops::Range;

const FINEST_LEVEL: u32 = 26;
const EARTH_RADIUS_METRES: f64 = 6_372_797.560_856;
const HALF_MAP_WIDTH_METRES: f64 = 20_037_726.37;
const RADIANS_PER_DEGREE: f64 = std::f64::consts::PI / 180.0;

/// The degrees from `-limit` to `limit`, which a level cuts into `2^level` bands.
#[derive(Clone, Copy)]
struct Axis {
    limit: f64,
}

const LONGITUDE: Axis = Axis { limit: 180.0 };
/// Scores cover only the latitudes of a Web Mercator map.
const LATITUDE: Axis = Axis { limit: 85.051_128_78 };
const POLE_TO_POLE: Axis = Axis { limit: 90.0 };

impl Axis {
    /// The upper limit itself falls in one band past the last.
    fn band(self, degrees: f64, level: u32) -> u32 {
        ((degrees + self.limit) / (2.0 * self.limit) * f64::from(1 << level)) as u32
    }

    fn edges(self, band: u32, level: u32) -> Range<f64> {
        let edge = |band| f64::from(band) / f64::from(1 << level) * (2.0 * self.limit) - self.limit;
        edge(band)..edge(band.wrapping_add(1))
    }

    fn middle(self, band: u32) -> f64 {
        let edges = self.edges(band, FINEST_LEVEL);
        ((edges.start + edges.end) / 2.0).clamp(-self.limit, self.limit)
    }
}

/// The masks that keep runs of 32, 16, 8, 4, 2 and 1 bits, with gaps as long between them.
const RUNS: [u64; 6] = {
    let (mut masks, mut index) = ([0; 6], 0);
    while index < 6 {
        masks[index] = u64::MAX / ((1 << (32 >> index)) + 1);
        index += 1;
    }
    masks
};

fn interleave(column: u32, row: u32) -> u64 {
    let spread =
        |band: u32| (1..6).fold(u64::from(band), |bits, at| (bits | bits << (32 >> at)) & RUNS[at]);
    spread(column) << 1 | spread(row)
}

fn even_bits(bits: u64) -> u32 {
    (0..5).rev().fold(bits & RUNS[5], |bits, at| (bits | bits >> (16 >> at)) & RUNS[at]) as u32
}

/// Degrees east and north, within the map.
#[derive(Clone, Copy, Debug, Default)]
pub struct Point {
    pub longitude: f64,
    pub latitude: f64,
}

impl Point {
    pub fn new(longitude: f64, latitude: f64) -> Option<Self> {
        (longitude.abs() <= LONGITUDE.limit && latitude.abs() <= LATITUDE.limit)
            .then_some(Self { longitude, latitude })
    }

    /// The middle of the score's cell. ZADD can store any score, and each reads as some place.
    #[inline]
    pub fn from_score(score: f64) -> Self {
        // Scores out of range convert as they do in C on x86-64.
        let bits = match score {
            ..0.0 => score as i64 as u64,
            _ if score >= u64::MAX as f64 => 0,
            _ => score as u64,
        };
        let (column, row) = (even_bits(bits >> 1), even_bits(bits));
        Self { longitude: LONGITUDE.middle(column), latitude: LATITUDE.middle(row) }
    }

    fn bits(self, latitudes: Axis) -> u64 {
        let column = LONGITUDE.band(self.longitude, FINEST_LEVEL);
        interleave(column, latitudes.band(self.latitude, FINEST_LEVEL))
    }

    pub fn score(self) -> f64 {
        self.bits(LATITUDE) as f64
    }

    /// The standard geohash, to ten characters, and then a `0`.
    pub fn text(self) -> [u8; 11] {
        const DIGITS: &[u8; 32] = b"0123456789bcdefghjkmnpqrstuvwxyz";
        let bits = self.bits(POLE_TO_POLE);
        std::array::from_fn(|at| match at {
            10 => b'0',
            _ => DIGITS[(bits >> (47 - 5 * at)) as usize % 32],
        })
    }

    /// The haversine distance, on a sphere.
    pub fn metres_to(self, other: Self) -> f64 {
        let half_sine = |from: f64, to: f64| ((radians(to) - radians(from)) / 2.0).sin();
        let across = half_sine(self.longitude, other.longitude);
        if across == 0.0 {
            return self.metres_to_parallel_of(other);
        }
        let along = half_sine(self.latitude, other.latitude);
        let narrowing = radians(self.latitude).cos() * radians(other.latitude).cos();
        2.0 * EARTH_RADIUS_METRES * (along * along + narrowing * across * across).sqrt().asin()
    }

    fn metres_to_parallel_of(self, other: Self) -> f64 {
        EARTH_RADIUS_METRES * (radians(other.latitude) - radians(self.latitude)).abs()
    }
}

fn radians(degrees: f64) -> f64 {
    degrees * RADIANS_PER_DEGREE
}

/// No size is negative or NaN.
#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Circle { radius: f64 },
    Box { width: f64, height: f64 },
}

/// What a search covers.
#[derive(Clone, Copy, Debug)]
pub struct Area {
    pub centre: Point,
    pub shape: Shape,
    /// The metres in one unit of the shape's sizes.
    pub unit: f64,
}

impl Area {
    /// How many metres `point` is from the centre, if it is inside.
    #[inline]
    pub fn metres_to(&self, point: Point) -> Option<f64> {
        let (centre, (half_width, half_height)) = (self.centre, self.half_sizes());
        let northing = centre.metres_to_parallel_of(point);
        match self.shape {
            // This spares most misses the trigonometry. The margin is far above any rounding.
            Shape::Circle { .. } if northing > half_height + 1.0 => None,
            Shape::Circle { .. } => Some(centre.metres_to(point)).filter(|&far| far <= half_width),
            Shape::Box { .. } => {
                let abreast = Point { longitude: centre.longitude, ..point };
                (northing <= half_height && point.metres_to(abreast) <= half_width)
                    .then(|| centre.metres_to(point))
            }
        }
    }

    fn half_sizes(&self) -> (f64, f64) {
        match self.shape {
            Shape::Circle { radius } => (radius * self.unit, radius * self.unit),
            Shape::Box { width, height } => (width / 2.0 * self.unit, height / 2.0 * self.unit),
        }
    }

    /// The finest level whose cells are likely to be as large as the area.
    fn likely_level(&self) -> u32 {
        let reach = match self.shape {
            Shape::Circle { radius } => radius,
            Shape::Box { width, height } => (width * width + height * height).sqrt() / 2.0,
        } * self.unit;
        level_for(reach, self.centre)
    }

    /// The ranges of scores in which the places inside are found.
    pub fn score_ranges(&self) -> ArrayVec<Range<f64>, 9> {
        let (Point { longitude, latitude }, (half_width, half_height)) =
            (self.centre, self.half_sizes());
        let rise = half_height / EARTH_RADIUS_METRES / RADIANS_PER_DEGREE;
        let poleward_edge = if latitude < 0.0 { latitude - rise } else { latitude + rise };
        let run =
            half_width / EARTH_RADIUS_METRES / radians(poleward_edge).cos() / RADIANS_PER_DEGREE;
        let bands_at = |level| {
            (
                Bands::new(LONGITUDE, longitude, run, level),
                Bands::new(LATITUDE, latitude, rise, level),
            )
        };

        let mut level = self.likely_level();
        let (mut columns, mut rows) = bands_at(level);
        if level > 1 && (columns.fall_short || rows.fall_short) {
            level -= 1;
            (columns, rows) = bands_at(level);
        }

        cells(&columns, &rows, level)
    }
}

/// The finest level whose cells are likely to span `reach` metres.
fn level_for(reach: f64, centre: Point) -> u32 {
    let doublings =
        (0..32).take_while(|&times| reach * 2f64.powi(times) < HALF_MAP_WIDTH_METRES).count();
    // Cells narrow towards the poles.
    let latitude = centre.latitude.abs();
    let coarsening = 1 + u32::from(latitude > 66.0) + u32::from(latitude > 80.0);
    (doublings as u32).saturating_sub(coarsening).clamp(1, FINEST_LEVEL)
}

/// The scores of the cells where the bands cross.
fn cells(columns: &Bands, rows: &Bands, level: u32) -> ArrayVec<Range<f64>, 9> {
    const AROUND: [(usize, usize); 9] =
        [(1, 1), (1, 2), (1, 0), (2, 1), (0, 1), (2, 2), (0, 2), (2, 0), (0, 0)];
    let first_score = |cell: u64| (cell << (2 * (FINEST_LEVEL - level))) as f64;
    let mut ranges = ArrayVec::new();
    for (column, row) in AROUND {
        if let (Some(column), Some(row)) = (columns.needed[column], rows.needed[row]) {
            let cell = interleave(column, row);
            let range = first_score(cell)..first_score(cell + 1);
            // On the coarsest grid, the neighbours on both sides are one cell.
            if !ranges.contains(&range) {
                ranges.push(range);
            }
        }
    }
    ranges
}

/// The three bands around a search's centre on one axis, which wraps around.
struct Bands {
    /// The one below, the centre's own, and the one above, less any that the search does not reach.
    needed: [Option<u32>; 3],
    /// Whether the search reaches beyond them.
    fall_short: bool,
}

impl Bands {
    fn new(axis: Axis, centre: f64, reach: f64, level: u32) -> Self {
        let (least, most, own) = (centre - reach, centre + reach, axis.band(centre, level));
        let [below, above] = [-1, 1].map(|side| own.wrapping_add_signed(side) % (1 << level));
        let edges = |band| axis.edges(band, level);
        let unless = |is_spared: bool, band| (level == 1 || !is_spared).then_some(band);
        Self {
            needed: [
                unless(edges(own).start < least, below),
                Some(own),
                unless(edges(own).end > most, above),
            ],
            fall_short: edges(below).start > least || edges(above).end < most,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bits_interleave_as_they_would_one_at_a_time() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let (column, row) = (random.u32(..), random.u32(..));
            let pair = |at: u32| u64::from((column >> at & 1) << 1 | row >> at & 1) << (2 * at);
            let bits = interleave(column, row);
            assert_eq!(bits, (0..32).map(pair).sum());
            assert_eq!((even_bits(bits >> 1), even_bits(bits)), (column, row));
        }
    }

    #[test]
    fn a_search_reads_each_place_inside_it_once() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut around = |middle: f64, spread: f64| middle + (random.f64() * 2.0 - 1.0) * spread;
        let mut found = 0;
        for _ in 0..1000 {
            let centre = Point::new(around(0.0, 180.0), around(0.0, 70.0)).unwrap();
            let size = 10f64.powf(around(3.0, 2.5));
            let boxed = Shape::Box { width: around(size, size), height: around(size, size) };
            for shape in [Shape::Circle { radius: size }, boxed] {
                let area = Area { centre, shape, unit: 1.0 };
                let ranges = area.score_ranges();
                for _ in 0..30 {
                    let east = around(centre.longitude + 540.0, size / 6e4) % 360.0 - 180.0;
                    let given = Point::new(east, around(centre.latitude, size / 1e5)).unwrap();
                    let (score, stored) = (given.score(), Point::from_score(given.score()));
                    assert!(given.metres_to(stored) < 0.4, "{given:?}");
                    if area.metres_to(stored).is_some() {
                        let reads = ranges.iter().filter(|range| range.contains(&score)).count();
                        assert_eq!(reads, 1, "{stored:?} in {area:?}");
                        found += 1;
                    }
                }
            }
        }
        assert!(found > 10_000);
    }
}
