//! Numbers such as `-19.99`. Their digits and their power of ten are both exact as integers, so one
//! division rounds them as it should.

const MAX_DIGITS: usize = 19;

const POWERS_OF_TEN: [u64; MAX_DIGITS + 1] = {
    let (mut powers, mut index) = ([1; MAX_DIGITS + 1], 1);
    while index < powers.len() {
        powers[index] = powers[index - 1] * 10;
        index += 1;
    }
    powers
};

#[derive(Clone, Copy)]
pub struct ShortDecimal {
    pub(super) is_negative: bool,
    pub(super) digits: u64,
    places: u8,
}

impl ShortDecimal {
    /// Takes an optional minus and up to 19 digits, with or without a point after the first.
    #[inline(always)]
    pub fn parse(text: &[u8]) -> Option<Self> {
        let unsigned = text.strip_prefix(b"-").unwrap_or(text);
        if !(1..=MAX_DIGITS + 1).contains(&unsigned.len()) {
            return None;
        }
        let (mut digits, mut point) = (0u64, 0);
        for (index, &byte) in unsigned.iter().enumerate() {
            match byte {
                b'0'..=b'9' => digits = digits.wrapping_mul(10).wrapping_add((byte - b'0').into()),
                b'.' if point == 0 && index > 0 => point = index,
                _ => return None,
            }
        }
        let places = if point == 0 { 0 } else { (unsigned.len() - point - 1) as u8 };
        let is_negative = unsigned.len() < text.len();
        (point > 0 || unsigned.len() <= MAX_DIGITS).then_some(Self { is_negative, digits, places })
    }

    /// Whether it has so few digits that it has a double to itself.
    #[inline]
    pub fn is_distinct_as_double(self) -> bool {
        self.digits < POWERS_OF_TEN[15]
    }

    /// Whether `format` surely writes its double with these very digits and places.
    #[inline]
    pub fn is_shortest_form(self) -> bool {
        // Grisu2 misses only a decimal that lies next to the midpoint of two doubles.
        let beyond_double = |bits: u128| bits as u32 & 0x7FF;
        let is_clear = |bits| beyond_double(bits).abs_diff(0x400) > 32;
        self.is_distinct_as_double()
            && (1..7).contains(&self.places)
            && !self.digits.is_multiple_of(10)
            && super::normal::quotient(self.digits, self.divisor()).is_some_and(is_clear)
    }

    #[inline]
    pub(super) fn divisor(self) -> u64 {
        POWERS_OF_TEN[usize::from(self.places)]
    }

    /// The nearest double, unless there are too many digits for one.
    #[inline]
    pub fn to_double(self) -> Option<f64> {
        let magnitude = self.digits as i64 as f64 / self.divisor() as i64 as f64;
        (self.digits < 1 << 53).then_some(if self.is_negative { -magnitude } else { magnitude })
    }

    /// The double that is this very number, if there is one.
    #[inline(always)]
    pub fn to_exact_double(self) -> Option<f64> {
        let is_exact =
            self.places == 0 || self.digits.is_multiple_of(self.divisor() >> self.places);
        self.to_double().filter(|_| is_exact)
    }
}

#[cfg(test)]
mod tests {
    use super::super::Extended;
    use super::*;
    use rustc_apfloat::Float;

    #[test]
    fn a_shortest_form_is_what_its_double_is_written_as() {
        let (mut random, mut shortest) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..200_000 {
            let (bound, places) = (POWERS_OF_TEN[random.usize(..12)], random.usize(1..8));
            let (whole, fraction) = (random.u64(..bound), random.u64(..POWERS_OF_TEN[places]));
            let text = format!("{whole}.{fraction:0places$}");
            if ShortDecimal::parse(text.as_bytes()).unwrap().is_shortest_form() {
                assert_eq!(*super::super::format(text.parse().unwrap()), *text.as_bytes());
                shortest += 1;
            }
        }
        assert!(shortest > 100_000, "{shortest}");
    }

    #[test]
    fn short_decimals_round_as_they_do_when_read_in_full() {
        let (mut random, mut exact) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..10_000 {
            let mut text = String::from_iter((0..random.u8(1..22)).map(|_| random.digit(10)));
            let fits = text.len() <= MAX_DIGITS;
            if random.u8(..4) > 0 {
                text.insert(random.usize(1..=text.len()), '.');
            }
            text.insert_str(0, if random.bool() { "-" } else { "" });
            let short = ShortDecimal::parse(text.as_bytes());
            assert_eq!(short.is_some(), fits, "{text}");
            let Some(short) = short else { continue };
            let full = Extended(text.parse().unwrap());
            assert_eq!(Extended::from(short).0.to_bits(), full.0.to_bits(), "{text}");
            assert!(short.to_double().is_none_or(|double| Ok(double) == text.parse()), "{text}");
            if let Some(double) = short.to_exact_double() {
                assert_eq!(Extended::from(double), full, "{text}");
                exact += 1;
            }
        }
        assert!(exact > 1000, "{exact}");
    }
}
