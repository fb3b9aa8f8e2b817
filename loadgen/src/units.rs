//! Quantities as people type them and read them: `100k`, `1.5s`, `32-256`.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

/// A whole number from 1 to 10^12, which is as many keys as twelve digits can name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Count(pub u64);

impl FromStr for Count {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let exponent = match text.as_bytes().last() {
            Some(b'k' | b'K') => "e3",
            Some(b'm' | b'M') => "e6",
            _ => "",
        };
        let digits = &text[..text.len() - usize::from(!exponent.is_empty())];
        match format!("{digits}{exponent}").parse::<f64>() {
            Ok(n) if (1.0..=1e12).contains(&n) && n.fract() == 0.0 => Ok(Self(n as u64)),
            _ => Err("expected a whole number from 1 to 10^12, such as 500, 100k or 1.5M".into()),
        }
    }
}

/// A length of time up to a year. A bare number means seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Time(pub Duration);

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
        let time = match text.parse() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            Err(_) => humantime::parse_duration(text).ok(),
        };
        time.filter(|&time| time <= YEAR)
            .map(Self)
            .ok_or("expected a time up to a year, such as 500ms, 10s or 2m".into())
    }
}

/// One number, or an inclusive range to draw from evenly.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub min: u32,
    pub max: u32,
}

impl Span {
    pub const fn exactly(n: u32) -> Self {
        Self { min: n, max: n }
    }

    pub fn is_fixed(self) -> bool {
        self.min == self.max
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (min, max) = text.split_once('-').unwrap_or((text, text));
        match (min.trim().parse(), max.trim().parse()) {
            (Ok(min), Ok(max)) if min <= max => Ok(Self { min, max }),
            _ => Err("expected a whole number or a rising range, such as 64 or 32-256".into()),
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.is_fixed() {
            true => write!(out, "{}", self.min),
            false => write!(out, "{}-{}", self.min, self.max),
        }
    }
}

/// A rounded number with its thousands set apart: `1,234,567`.
pub fn grouped(n: f64) -> String {
    let mut text = format!("{n:.0}");
    for at in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(at, ',');
    }
    text
}

/// Three significant digits and a suffix: `250k`, `1.5M`.
pub fn compact(n: f64) -> String {
    let (number, suffix) = scaled(n, ["", "k", "M"]);
    format!("{}{suffix}", without_trailing_zeros(&number))
}

/// Microseconds, to three significant digits in the unit that suits them: `1.20 ms`.
pub fn micros(us: f64) -> String {
    let (number, unit) = scaled(us * 1e3, ["ns", "us", "ms", "s"]);
    format!("{number} {unit}")
}

/// Like [`micros`], for a figure that was chosen and not measured: `1 ms`.
pub fn round_micros(us: f64) -> String {
    let (number, unit) = scaled(us * 1e3, ["ns", "us", "ms", "s"]);
    format!("{} {unit}", without_trailing_zeros(&number))
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// Noisy rounds can put the end of an interval at a ratio whose digits mean nothing.
const LARGEST_RATIO: f64 = 1000.0;

pub fn ratio(ratio: f64) -> String {
    if ratio > LARGEST_RATIO { format!("over {LARGEST_RATIO}") } else { format!("{ratio:.2}") }
}

/// A ratio as the change that it means: `+4.2%`.
pub fn change(ratio: f64) -> String {
    match ratio > LARGEST_RATIO {
        true => format!("over {LARGEST_RATIO} times"),
        false => format!("{:+.1}%", (ratio - 1.0) * 100.0),
    }
}

fn scaled<const N: usize>(mut n: f64, units: [&str; N]) -> (String, &str) {
    let mut unit = 0;
    while n >= 999.5 && unit + 1 < N {
        n /= 1e3;
        unit += 1;
    }
    let decimals = usize::from(n < 99.95) + usize::from(n < 9.995);
    (format!("{n:.decimals$}"), units[unit])
}

fn without_trailing_zeros(number: &str) -> &str {
    match number.contains('.') {
        true => number.trim_end_matches('0').trim_end_matches('.'),
        false => number,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_take_suffixes_and_refuse_the_rest() {
        for (text, count) in [("7", 7), ("100k", 100_000), ("1.1M", 1_100_000), ("1e3", 1000)] {
            assert_eq!(text.parse(), Ok(Count(count)));
        }
        for text in ["", "k", "0", "-1", "1.5", "1,000", "nan", "inf", "2e12", "é"] {
            assert!(text.parse::<Count>().is_err(), "{text}");
        }
    }

    #[test]
    fn times_and_spans_parse() {
        assert_eq!("1.5".parse(), Ok(Time(Duration::from_millis(1500))));
        assert_eq!("250us".parse(), Ok(Time(Duration::from_micros(250))));
        assert!("-1".parse::<Time>().is_err() && "1e18".parse::<Time>().is_err());
        assert_eq!("3-9".parse(), Ok(Span { min: 3, max: 9 }));
        assert!("9-3".parse::<Span>().is_err());
    }

    #[test]
    fn figures_are_rounded_for_reading() {
        assert_eq!([0.0, 999.0, 1e3, 1234567.4].map(grouped), ["0", "999", "1,000", "1,234,567"]);
        assert_eq!([0.0, 100.0, 250e3, 1.5e6].map(compact), ["0", "100", "250k", "1.5M"]);
        assert_eq!(
            [0.13, 45.67, 999.7, 2e6].map(micros),
            ["130 ns", "45.7 us", "1.00 ms", "2.00 s"]
        );
        assert_eq!(round_micros(10_000.0), "10 ms");
        assert_eq!([1.042, 3e12].map(ratio), ["1.04", "over 1000"]);
        assert_eq!([1.042, 3e12].map(change), ["+4.2%", "over 1000 times"]);
    }
}
