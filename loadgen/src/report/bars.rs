//! An SVG chart of rates as bars, with their confidence intervals.

use super::chart::{INK, color, polyline, text};
use crate::stats::Estimate;
use crate::units::grouped;

pub struct Bar {
    pub name: String,
    pub value: f64,
    pub interval: Option<Estimate>,
}

const LEFT: f64 = 84.0;
const WIDTH: f64 = 640.0;
const TOP: f64 = 64.0;
const PITCH: f64 = 52.0;

pub fn to_svg(title: &str, bars: &[Bar]) -> String {
    // Few and noisy rounds give an interval that would leave no room for the bars.
    let reach = |bar: &Bar| bar.interval.map_or(bar.value, |it| it.high.min(2.0 * bar.value));
    let widest = bars.iter().map(reach).fold(1.0, f64::max);
    let x = |value: f64| LEFT + WIDTH * value.min(widest) / widest;
    let (width, height) = (WIDTH + 2.0 * LEFT, TOP + PITCH * bars.len() as f64);
    let mut svg = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13" fill="{INK}" role="img">"#
        ),
        text((LEFT, 32.0), r##"font-size="17" font-weight="bold" fill="#111""##, title),
    ];
    for (index, Bar { name, value, interval }) in bars.iter().enumerate() {
        let level = TOP + PITCH * index as f64;
        let figure = interval.map_or(grouped(*value), |it| it.show(grouped));
        svg.push(text((LEFT, level), "", &format!("{name}: {figure}")));
        let (middle, fill) =
            (level + 17.0, format!(r#"stroke="{}" stroke-width="20""#, color(index)));
        svg.push(polyline(&[(LEFT, middle), (x(*value), middle)], &fill));
        if let Some([low, high]) = interval.map(|it| [it.low, it.high].map(x)) {
            let cap = |x| [(x, middle), (x, middle - 6.0), (x, middle + 6.0), (x, middle)];
            svg.push(polyline(
                &[cap(low), cap(high)].concat(),
                r##"stroke="#111" stroke-width="1.5""##,
            ));
        }
    }
    svg.join("\n") + "\n</svg>\n"
}
