//! A search area with straight edges on the map of longitude and latitude.

use super::{Bands, LATITUDE, LONGITUDE, Point, RADIANS_PER_DEGREE, cells, level_for, radians};
use arrayvec::ArrayVec;
use std::ops::Range;

pub struct Polygon {
    vertices: Vec<Point>,
    /// Where the mean of the vertices lies on the sphere. Distances are counted from here.
    centre: Point,
    south_west: Point,
    north_east: Point,
}

impl Polygon {
    /// There is at least one vertex. The last is joined to the first.
    pub fn new(vertices: Vec<Point>) -> Self {
        let mut sum = [0f64; 3];
        for vertex in &vertices {
            let (east, north) = (radians(vertex.longitude), radians(vertex.latitude));
            sum[0] += north.cos() * east.cos();
            sum[1] += north.cos() * east.sin();
            sum[2] += north.sin();
        }
        let [x, y, z] = sum;
        let centre = Point {
            longitude: y.atan2(x) / RADIANS_PER_DEGREE,
            latitude: z.atan2((x * x + y * y).sqrt()) / RADIANS_PER_DEGREE,
        };
        let corner = |pick: fn(f64, f64) -> f64| {
            vertices.iter().fold(vertices[0], |corner, vertex| Point {
                longitude: pick(corner.longitude, vertex.longitude),
                latitude: pick(corner.latitude, vertex.latitude),
            })
        };
        Self { centre, south_west: corner(f64::min), north_east: corner(f64::max), vertices }
    }

    /// How many metres `point` is from the centre, if it is inside.
    pub fn metres_to(&self, point: Point) -> Option<f64> {
        let Point { longitude: x, latitude: y } = point;
        if y < self.south_west.latitude || y > self.north_east.latitude {
            return None;
        }
        // A ray to the east crosses an odd number of edges.
        let (mut is_inside, mut previous) = (false, *self.vertices.last()?);
        for &vertex in &self.vertices {
            if (vertex.latitude > y) != (previous.latitude > y) {
                let run = (previous.longitude - vertex.longitude) * (y - vertex.latitude);
                is_inside ^= x < run / (previous.latitude - vertex.latitude) + vertex.longitude;
            }
            previous = vertex;
        }
        is_inside.then(|| self.centre.metres_to(point))
    }

    /// The ranges of scores in which the places inside are found.
    pub fn score_ranges(&self) -> ArrayVec<Range<f64>, 9> {
        let Self { south_west: low, north_east: high, .. } = *self;
        // On the sphere, the centre can lie outside the vertices' box, or off the map.
        let within =
            |degrees: f64, least: f64, most: f64| degrees.clamp(least, most.next_down().max(least));
        let centre = Point {
            longitude: within(self.centre.longitude, low.longitude, high.longitude),
            latitude: within(self.centre.latitude, low.latitude, high.latitude),
        };
        let run = (centre.longitude - low.longitude).max(high.longitude - centre.longitude);
        let rise = (centre.latitude - low.latitude).max(high.latitude - centre.latitude);
        let corners = [
            low,
            high,
            Point { latitude: high.latitude, ..low },
            Point { latitude: low.latitude, ..high },
        ];
        let reach = corners.into_iter().map(|corner| centre.metres_to(corner)).fold(0.0, f64::max);
        let mut level = level_for(reach, centre);
        loop {
            let columns = Bands::new(LONGITUDE, centre.longitude, run, level);
            let rows = Bands::new(LATITUDE, centre.latitude, rise, level);
            if level == 1 || !(columns.fall_short || rows.fall_short) {
                return cells(&columns, &rows, level);
            }
            level -= 1;
        }
    }
}
