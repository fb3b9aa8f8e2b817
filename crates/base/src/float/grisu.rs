//! The decimal digits of a double, by Loitsch's Grisu2.
//!
//! Its digits always read back exactly, but are not always the fewest or the nearest that would.
//! Redis prints these digits, so a library that finds better ones would give different replies.

use std::sync::LazyLock;

use rustc_apfloat::Float;
use rustc_apfloat::ieee::X87DoubleExtended;

/// `10^decimal`, as `significand * 2^binary`.
struct Power {
    significand: u64,
    binary: i32,
    decimal: i32,
}

/// Every eighth power of ten that a double can need, in ascending order.
static POWERS: LazyLock<[Power; 87]> = LazyLock::new(|| {
    std::array::from_fn(|index| {
        let decimal = index as i32 * 8 - 348;
        let rounded: X87DoubleExtended = format!("1e{decimal}").parse().expect("a power of ten");
        Power { significand: rounded.to_bits() as u64, binary: rounded.ilogb() - 63, decimal }
    })
});

/// `(digits, scale)` such that `digits * 10^scale` reads back as the positive, finite `value`.
pub fn digits(value: f64) -> (u64, i32) {
    let (biased, fraction) = ((value.to_bits() >> 52) as i32, value.to_bits() & ((1 << 52) - 1));
    let significand = fraction | u64::from(biased != 0) << 52;

    // The value and the midpoints to its neighbours, shifted to fill 64 bits. Below a power of two
    // the neighbour is half as far away.
    let shift = significand.leading_zeros();
    let (exact, half_step) = (significand << shift, 1 << (shift - 1));
    let below = exact - if fraction == 0 { half_step / 2 } else { half_step };
    let above = exact + half_step;

    // The least power of ten that leaves at most 60 bits after the binary point.
    let exponent = biased.max(1) - 1075 - shift as i32;
    let point_with = |power: &Power| -(exponent + power.binary + 64);
    let power = &POWERS[POWERS.partition_point(|power| point_with(power) > 60)];
    let scaled = |n| ((u128::from(n) * u128::from(power.significand) + (1 << 63)) >> 64) as u64;

    // The interval is narrowed by the error that scaling may have added.
    let top = scaled(above) - 1;
    let interval = Interval { top, width: top - scaled(below) - 1, to_value: top - scaled(exact) };
    let (digits, scale) = interval.shortest(point_with(power) as u32);
    (digits, scale - power.decimal)
}

/// The fixed-point numbers that read back as the value, measured down from the greatest.
struct Interval {
    top: u64,
    width: u64,
    to_value: u64,
}

impl Interval {
    /// The shortest prefix of `top`'s digits that stays in the interval, and its scale.
    fn shortest(mut self, point: u32) -> (u64, i32) {
        let one = 1 << point;
        let (mut digits, mut rest) = (self.top >> point, self.top & (one - 1));
        let mut scale = 0;
        if rest <= self.width {
            let mut unit = one;
            while digits >= 10 && rest + digits % 10 * unit <= self.width {
                rest += digits % 10 * unit;
                (digits, unit, scale) = (digits / 10, unit * 10, scale + 1);
            }
            return (self.nearest(digits, rest, unit), scale);
        }
        while rest >= self.width {
            (rest, self.width, self.to_value) = (rest * 10, self.width * 10, self.to_value * 10);
            (digits, rest, scale) = (digits * 10 + (rest >> point), rest & (one - 1), scale - 1);
        }
        (self.nearest(digits, rest, one), scale)
    }

    /// Lowers `digits`, which lie `rest` below the top, while that brings them nearer the value.
    fn nearest(&self, mut digits: u64, mut rest: u64, unit: u64) -> u64 {
        while rest < self.to_value
            && self.width - rest >= unit
            && (rest + unit).abs_diff(self.to_value) < self.to_value - rest
        {
            (digits, rest) = (digits - 1, rest + unit);
        }
        digits
    }
}
