//! How a vector is held: scaled to unit length, and then as floats, bytes or bits.
//!
//! ```text
//! f32    | component f32 LE ... |
//! int8   | component i8 ...     | range f32 LE |      a component of 127 stands for the range
//! bin    | word u64 LE ...      |                     a bit is set for a positive component
//! ```
//!
//! The components are those that Redis stores for the same input, to the last bit.

use crate::simd::{self, ByteProduct};

pub const MAX_DIMENSIONS: usize = 1 << 16;

/// What reaching a vector costs, as the number of bytes that could be compared instead.
const FETCH_COST: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Quantization {
    Float = 0,
    Byte = 1,
    Bit = 2,
}

impl Quantization {
    pub const ALL: [Self; 3] = [Self::Float, Self::Byte, Self::Bit];

    pub fn name(self) -> &'static str {
        ["f32", "int8", "bin"][self as usize]
    }
}

#[derive(Clone, Copy)]
pub struct Codec {
    quantization: Quantization,
    dimensions: usize,
    byte_product: ByteProduct,
}

impl Codec {
    pub fn new(quantization: Quantization, dimensions: usize) -> Self {
        let byte_product = simd::byte_products().next().expect("the plain one runs anywhere");
        Self { quantization, dimensions, byte_product }
    }

    /// The bytes of a code's components.
    pub fn components_len(&self) -> usize {
        match self.quantization {
            Quantization::Float => 4 * self.dimensions,
            Quantization::Byte => self.dimensions,
            Quantization::Bit => 8 * self.dimensions.div_ceil(64),
        }
    }

    pub fn code_len(&self) -> usize {
        self.components_len() + if self.quantization == Quantization::Byte { 4 } else { 0 }
    }

    /// Of one distance. Work is counted in such bytes, of which a core does some ten million in a
    /// millisecond.
    pub fn cost(&self) -> usize {
        self.code_len() + FETCH_COST
    }

    /// A code's components, and its range if it has one.
    pub fn split<'a>(&self, code: &'a [u8]) -> (&'a [u8], Option<f32>) {
        let (components, range) = code.split_at(self.components_len());
        (components, range.try_into().ok().map(f32::from_le_bytes))
    }

    /// The inverse of `split`.
    pub fn join(&self, mut components: Vec<u8>, range: f32) -> Vec<u8> {
        if self.quantization == Quantization::Byte {
            components.extend(range.to_le_bytes());
        }
        components
    }

    /// A vector's code, and the length that it had.
    pub fn encode(&self, mut vector: Vec<f32>) -> (Vec<u8>, f32) {
        let norm = length(&vector);
        vector.iter_mut().for_each(|component| *component /= norm);
        let mut code = Vec::with_capacity(self.code_len());
        match self.quantization {
            Quantization::Float => code.extend(vector.iter().flat_map(|it| it.to_le_bytes())),
            Quantization::Byte => {
                let range = vector.iter().fold(0.0, |range, it| it.abs().max(range));
                let scale = 127.0 / range;
                code.extend(vector.iter().map(|it| rounded(it * scale) as u8));
                code.extend(range.to_le_bytes());
            }
            Quantization::Bit => code.extend(vector.chunks(64).flat_map(|word| {
                word.iter().rfold(0, |bits, &it| bits << 1 | u64::from(it > 0.0)).to_le_bytes()
            })),
        }
        (code, norm)
    }

    /// About the vector that was encoded. Bits give only signs.
    pub fn decode(&self, code: &[u8], norm: f32) -> Vec<f32> {
        match self.split(code) {
            (bytes, Some(range)) => {
                bytes.iter().map(|&byte| f32::from(byte as i8) * range / 127.0 * norm).collect()
            }
            (floats, None) if self.quantization == Quantization::Float => {
                floats.as_chunks().0.iter().map(|&it| f32::from_le_bytes(it) * norm).collect()
            }
            (bits, None) => (0..self.dimensions)
                .map(|at| if bits[at / 8] >> (at % 8) & 1 == 1 { 1.0 } else { -1.0 })
                .collect(),
        }
    }

    /// From 0 for the same direction to 2 for the opposite. Without a direction, it is 1.
    #[inline(always)]
    pub fn distance(&self, a: &[u8], b: &[u8]) -> f32 {
        let distance = match self.quantization {
            Quantization::Float => 1.0 - simd::float_product(a, b),
            Quantization::Byte => {
                let (a, a_range) = a.split_last_chunk().expect("a range");
                let (b, b_range) = b.split_last_chunk().expect("a range");
                let step = |range: &[u8; 4]| f32::from_le_bytes(*range) / 127.0;
                1.0 - (self.byte_product)(a, b) as f32 * (step(a_range) * step(b_range))
            }
            Quantization::Bit => simd::differing_bits(a, b) as f32 * 2.0 / self.dimensions as f32,
        };
        if distance.is_nan() { 1.0 } else { distance.clamp(0.0, 2.0) }
    }
}

/// 1 for a vector of zeros. The squares are summed four at a time, which decides the rounding.
fn length(vector: &[f32]) -> f32 {
    let (fours, rest) = vector.as_chunks::<4>();
    let fours = fours.iter().map(|[a, b, c, d]| a * a + b * b + c * c + d * d);
    let sum = fours.chain(rest.iter().map(|it| it * it)).fold(0.0, |sum, term| sum + term);
    if sum == 0.0 { 1.0 } else { f32::sqrt(sum) }
}

/// Halves go away from zero, as with `f32::round`, which is a call into the C library.
#[inline(always)]
fn rounded(number: f32) -> i8 {
    (number + 0.5f32.next_down().copysign(number)) as i8
}
