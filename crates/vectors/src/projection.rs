//! REDUCE: a matrix that maps vectors to fewer dimensions.
//!
//! The usual one is a corner of a Hadamard matrix, divided by the root of the input's size: a weight
//! is negative where its row and column have an odd number of set bits in common. It takes no memory.

use minium_base::vectorise::vectorise;
use std::sync::Arc;

/// In a new set's matrix. Each is applied to every vector, and is four bytes of the stored form.
pub const MAX_WEIGHTS: usize = 1 << 24;

/// Rows are summed this many at a time.
const LANES: usize = 16;

#[derive(Clone)]
pub struct Projection {
    pub inputs: usize,
    outputs: usize,
    /// Row by row, if they are not the usual ones. Early versions of Redis drew them at random.
    weights: Option<Arc<[f32]>>,
}

#[inline(always)]
fn sign(row: usize, column: usize) -> f32 {
    if (row & column).count_ones().is_multiple_of(2) { 1.0 } else { -1.0 }
}

impl Projection {
    pub fn new(inputs: usize, outputs: usize) -> Self {
        Self { inputs, outputs, weights: None }
    }

    /// From little-endian floats, if there is one for each weight.
    pub fn from_stored(inputs: usize, outputs: usize, bytes: &[u8]) -> Option<Self> {
        if bytes.len() != 4 * inputs * outputs {
            return None;
        }
        let mut projection = Self::new(inputs, outputs);
        let mut rows = bytes.chunks(4 * inputs).enumerate();
        if rows.any(|(index, row)| projection.stored_row(index) != row) {
            let weights = bytes.as_chunks().0.iter().map(|&it| f32::from_le_bytes(it));
            projection.weights = Some(weights.collect());
        }
        Some(projection)
    }

    pub fn stored_row(&self, row: usize) -> Vec<u8> {
        let scale = self.scale();
        let weight = |column| match &self.weights {
            Some(weights) => weights[row * self.inputs + column],
            None => sign(row, column) * scale,
        };
        (0..self.inputs).flat_map(|column| weight(column).to_le_bytes()).collect()
    }

    fn scale(&self) -> f32 {
        (self.inputs as f64).sqrt().recip() as f32
    }

    pub fn heap_bytes(&self) -> usize {
        self.weights.as_deref().map_or(0, size_of_val)
    }

    /// Each row is summed from left to right, which decides the rounding.
    pub fn apply(&self, input: &[f32]) -> Vec<f32> {
        let Some(weights) = &self.weights else { return self.apply_usual(input) };
        let sum = |row: &[f32]| row.iter().zip(input).fold(0.0, |sum, (a, b)| sum + a * b);
        weights.chunks(self.inputs).map(sum).collect()
    }

    /// A sign is that of its block of the matrix, times that of its place in the block.
    fn apply_usual(&self, input: &[f32]) -> Vec<f32> {
        use std::array::from_fn;
        let block: [[f32; LANES]; LANES] = from_fn(|column| from_fn(|row| sign(row, column)));
        let (scale, mut output) = (self.scale(), Vec::with_capacity(self.outputs + LANES));
        vectorise(
            #[inline(always)]
            || {
                for block_row in 0..self.outputs.div_ceil(LANES) {
                    let mut sums = [0.0; LANES];
                    for (block_column, components) in input.chunks(LANES).enumerate() {
                        let weight = sign(block_row, block_column) * scale;
                        for (component, signs) in components.iter().zip(&block) {
                            for lane in 0..LANES {
                                sums[lane] += signs[lane] * (weight * component);
                            }
                        }
                    }
                    output.extend(sums);
                }
            },
        );
        output.truncate(self.outputs);
        output
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_matrix_is_recognised_and_gives_what_its_weights_would() {
        let mut random = fastrand::Rng::with_seed(1);
        for (inputs, outputs) in [(1, 1), (3, 2), (50, 17), (300, 100)] {
            let usual = Projection::new(inputs, outputs);
            let mut stored = Vec::from_iter((0..outputs).flat_map(|row| usual.stored_row(row)));
            assert_eq!(Projection::from_stored(inputs, outputs, &stored).unwrap().heap_bytes(), 0);
            stored[0] ^= 1;
            let other = Projection::from_stored(inputs, outputs, &stored).unwrap();
            assert_eq!(other.stored_row(0), stored[..4 * inputs]);
            let input = Vec::from_iter((0..inputs).map(|_| random.f32() - 0.5));
            assert_eq!(usual.apply(&input)[1..], other.apply(&input)[1..]);
        }
    }
}
