//! An SVG line chart with latency on a logarithmic vertical axis.

use super::escape_xml;
use crate::units::round_micros;

pub struct Chart {
    pub title: String,
    pub subtitle: String,
    pub x_title: &'static str,
    /// Rising from zero; the last is the right edge.
    pub x_ticks: Vec<(f64, String)>,
    pub lines: Vec<Line>,
    pub legend: Vec<(Key, String)>,
}

pub struct Line {
    pub color: usize,
    pub dashed: bool,
    pub markers: bool,
    pub points: Vec<Point>,
}

pub struct Point {
    pub x: f64,
    pub us: f64,
    pub hollow: bool,
}

#[derive(Clone, Copy)]
pub enum Key {
    Color(usize),
    Solid,
    Dashed,
    Hollow,
}

const LEFT: f64 = 84.0;
const RIGHT: f64 = 724.0;
const TOP: f64 = 76.0;
const BOTTOM: f64 = 436.0;
pub const INK: &str = "#444";

impl Chart {
    pub fn to_svg(&self) -> String {
        let y_ticks = self.latency_ticks();
        let (lowest, highest) = (y_ticks[0], y_ticks[y_ticks.len() - 1]);
        let widest = self.x_ticks.last().map_or(1.0, |tick| tick.0);
        let x = |value: f64| LEFT + (RIGHT - LEFT) * value / widest;
        let y = |us: f64| {
            BOTTOM - (BOTTOM - TOP) * (us.max(lowest) / lowest).ln() / (highest / lowest).ln()
        };

        let longest = self.legend.iter().map(|(_, name)| name.chars().count()).max().unwrap_or(0);
        let width =
            (RIGHT + 76.0 + 7.5 * longest as f64).max(LEFT + 10.0 * self.title.len() as f64).ceil();
        let height = (BOTTOM + 60.0).max(TOP + 22.0 * self.legend.len() as f64 + 20.0);
        let mut svg = vec![
            format!(
                r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13" fill="{INK}" role="img">"#
            ),
            format!("<title>{}</title>", escape_xml(&self.title)),
            r#"<rect width="100%" height="100%" fill="white"/>"#.into(),
            text((LEFT, 32.0), r##"font-size="17" font-weight="bold" fill="#111""##, &self.title),
            text((LEFT, 54.0), "", &self.subtitle),
            text(((LEFT + RIGHT) / 2.0, BOTTOM + 44.0), r#"text-anchor="middle""#, self.x_title),
            text(
                (-(TOP + BOTTOM) / 2.0, 20.0),
                r#"text-anchor="middle" transform="rotate(-90)""#,
                "Latency",
            ),
        ];
        let grid = r##"stroke="#e2e2e2""##;
        for &us in &y_ticks {
            svg.push(polyline(&[(LEFT, y(us)), (RIGHT, y(us))], grid));
            svg.push(text((LEFT - 8.0, y(us) + 4.0), r#"text-anchor="end""#, &round_micros(us)));
        }
        for (value, label) in &self.x_ticks {
            svg.push(polyline(&[(x(*value), TOP), (x(*value), BOTTOM)], grid));
            svg.push(text((x(*value), BOTTOM + 20.0), r#"text-anchor="middle""#, label));
        }
        for line in &self.lines {
            let points: Vec<_> =
                line.points.iter().map(|point| (x(point.x), y(point.us))).collect();
            svg.push(polyline(&points, &stroke(&color(line.color), line.dashed)));
            let markers = points.iter().zip(&line.points).filter(|_| line.markers);
            svg.extend(markers.map(|(&at, point)| marker(at, &color(line.color), point.hollow)));
        }
        for (row, (key, name)) in self.legend.iter().enumerate() {
            let level = TOP + 8.0 + 22.0 * row as f64;
            let sample = [(RIGHT + 22.0, level), (RIGHT + 48.0, level)];
            svg.push(match *key {
                Key::Color(index) => {
                    polyline(&sample, &format!(r#"stroke="{}" stroke-width="6""#, color(index)))
                }
                Key::Solid => polyline(&sample, &stroke(INK, false)),
                Key::Dashed => polyline(&sample, &stroke(INK, true)),
                Key::Hollow => marker((RIGHT + 35.0, level), INK, true),
            });
            svg.push(text((RIGHT + 56.0, level + 4.0), "", name));
        }
        svg.join("\n") + "\n</svg>\n"
    }

    /// At least two round latencies that enclose every point.
    fn latency_ticks(&self) -> Vec<f64> {
        let values =
            || self.lines.iter().flat_map(|line| &line.points).map(|point| point.us.max(1.0));
        let highest = values().fold(1.0, f64::max);
        let lowest = values().fold(highest, f64::min);
        let steps: &[f64] = if highest / lowest > 2000.0 { &[1.0] } else { &[1.0, 2.0, 5.0] };
        let round: Vec<_> = (0..=12)
            .flat_map(|power| steps.iter().map(move |step| step * 10f64.powi(power)))
            .collect();
        let first = round.partition_point(|&tick| tick <= lowest) - 1;
        round[first..=round.partition_point(|&tick| tick <= highest)].to_vec()
    }
}

/// The first six can be told apart with any common colour blindness.
pub fn color(index: usize) -> String {
    const PALETTE: [&str; 6] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"];
    let spread = || format!("hsl({}, 60%, {}%)", index * 137 % 360, 25 + index % 3 * 15);
    PALETTE.get(index).map_or_else(spread, |&color| color.into())
}

fn stroke(color: &str, dashed: bool) -> String {
    let style = if dashed {
        r#"stroke-width="1.5" stroke-dasharray="5 4""#
    } else {
        r#"stroke-width="2.2""#
    };
    format!(r#"stroke="{color}" {style}"#)
}

pub fn polyline(points: &[(f64, f64)], attributes: &str) -> String {
    let points: Vec<_> = points.iter().map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
    format!(
        r#"<polyline points="{}" fill="none" stroke-linejoin="round" {attributes}/>"#,
        points.join(" ")
    )
}

fn marker((x, y): (f64, f64), color: &str, hollow: bool) -> String {
    let (radius, fill) = if hollow { (4, "white") } else { (3, color) };
    format!(
        r#"<circle cx="{x:.1}" cy="{y:.1}" r="{radius}" fill="{fill}" stroke="{color}" stroke-width="1.5"/>"#
    )
}

pub fn text((x, y): (f64, f64), attributes: &str, content: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" {attributes}>{}</text>"#, escape_xml(content))
}
