//! The checks behind PFSELFTEST, which exercise the vector code that this processor runs.

use super::{EMPTY, HyperLogLog, REGISTERS, Registers, dense};
use fastrand::Rng;

/// Takes a few milliseconds, since a core serves nobody meanwhile. The error says what failed.
pub fn self_test(seed: u64) -> Result<(), String> {
    let mut random = Rng::with_seed(seed);
    check_packing(&mut random)?;
    check_estimates(&mut random)
}

fn check_packing(random: &mut Rng) -> Result<(), String> {
    let ranks: [u8; REGISTERS] = std::array::from_fn(|_| random.u8(..64));
    let (mut singly, mut at_once) = ([0; dense::BYTES], [0; dense::BYTES]);
    for (index, &rank) in ranks.iter().enumerate() {
        dense::raise(&mut singly, index, rank);
    }
    dense::pack(&ranks, &mut at_once);
    let mut unpacked = Registers::default();
    dense::merge(&singly, &mut unpacked.ranks);
    if singly == at_once && unpacked.ranks == ranks {
        Ok(())
    } else {
        Err("registers do not read back as they were written".into())
    }
}

fn check_estimates(random: &mut Rng) -> Result<(), String> {
    const SPARSE_LIMIT: usize = 3000;
    /// Six standard errors.
    const TOLERANCE: f64 = 6.0 * 0.0081;
    let (mut first, mut second) = (EMPTY.to_vec(), EMPTY.to_vec());
    let (mut born_sparse, mut born_dense) = (HyperLogLog(&mut first), HyperLogLog(&mut second));
    let corrupt = |_| "a sparse string became corrupt".to_owned();
    born_dense.make_dense().map_err(corrupt)?;
    let mut added = 0;
    for total in [1, 10, 100, 1000, 10_000, 100_000] {
        for _ in added..total {
            let element = random.u64(..).to_le_bytes();
            born_sparse.add(&[&element], SPARSE_LIMIT).map_err(corrupt)?;
            born_dense.add(&[&element], SPARSE_LIMIT).map_err(corrupt)?;
        }
        added = total;
        let estimate = born_dense.estimate().map_err(corrupt)?;
        if born_sparse.estimate().map_err(corrupt)? != estimate {
            return Err(format!("the two encodings disagree after {total} elements"));
        }
        if total <= 1000 && born_sparse.is_dense() {
            return Err(format!("{total} elements did not stay sparse"));
        }
        if (estimate - total).abs() as f64 > 1.0 + total as f64 * TOLERANCE {
            return Err(format!("{total} elements were estimated as {estimate}"));
        }
    }
    Ok(())
}
