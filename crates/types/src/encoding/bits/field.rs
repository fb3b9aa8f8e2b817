//! Integers of any width at any bit offset, most significant bit first.

use std::ops::RangeInclusive;

#[derive(Clone, Copy)]
pub struct Field {
    pub offset: usize,
    /// From 1 to 64 bits if signed, and to 63 if not, so that every value is an `i64`.
    pub width: u32,
    pub signed: bool,
}

/// What becomes of a number that its field cannot hold.
#[derive(Clone, Copy)]
pub enum Overflow {
    Wrap,
    Saturate,
    Fail,
}

impl Field {
    /// The length of the shortest string that holds the whole field.
    pub fn end(self) -> usize {
        (self.offset + self.width as usize).div_ceil(8)
    }

    pub fn bounds(self) -> RangeInclusive<i64> {
        let most = i64::MAX >> (63 + u32::from(self.signed) - self.width);
        if self.signed { !most..=most } else { 0..=most }
    }

    /// The value that stands for `number` in this field.
    pub fn fit(self, number: i128, overflow: Overflow) -> Option<i64> {
        let (least, most) = self.bounds().into_inner();
        let nearest = number.clamp(least.into(), most.into());
        match overflow {
            Overflow::Wrap => Some(self.value_of(number as u64)),
            Overflow::Fail if nearest != number => None,
            _ => Some(nearest as i64),
        }
    }

    pub fn read(self, bytes: &[u8]) -> i64 {
        self.value_of((self.window(bytes) >> self.shift()) as u64)
    }

    /// Stores the low bits of `value`. The field must be inside `bytes`.
    pub fn write(self, bytes: &mut [u8], value: i64) {
        let mask = ((1 << self.width) - 1) << self.shift();
        let window = self.window(bytes) & !mask | (value as u128) << self.shift() & mask;
        let target = &mut bytes[self.offset / 8..self.end()];
        target.copy_from_slice(&window.to_be_bytes()[..target.len()]);
    }

    /// The sixteen bytes from the field's first, as one number.
    fn window(self, bytes: &[u8]) -> u128 {
        let bytes = bytes.get(self.offset / 8..).unwrap_or_default();
        u128::from_be_bytes(bytes.first_chunk().copied().unwrap_or_else(|| {
            let mut padded = [0; 16];
            padded[..bytes.len()].copy_from_slice(bytes);
            padded
        }))
    }

    /// How many bits of the window follow the field.
    fn shift(self) -> u32 {
        128 - self.width - (self.offset % 8) as u32
    }

    fn value_of(self, low_bits: u64) -> i64 {
        let spare = 64 - self.width;
        let high_bits = low_bits << spare;
        if self.signed { high_bits as i64 >> spare } else { (high_bits >> spare) as i64 }
    }
}
