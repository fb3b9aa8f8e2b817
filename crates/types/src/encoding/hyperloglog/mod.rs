//! HyperLogLog: an estimate of how many distinct elements were added, to a standard error of 0.81%.
//!
//! It is an ordinary string, with the same bytes as Redis's.
//!
//! ```text
//! 0        4           5        8                  16
//! +--------+-----------+--------+------------------+-----------------+
//! | "HYLL" | 0: dense  | unused | cached estimate  | 16384 registers |
//! |        | 1: sparse |        | u64 LE           |                 |
//! +--------+-----------+--------+------------------+-----------------+
//!                                 stale if its top bit is set
//! ```
//!
//! Fourteen bits of an element's hash choose a register, and the position of the lowest set bit
//! among the other fifty is its rank. A register holds the highest rank that it has met.
//!
//! Clients can write any bytes to a string, so nothing past the header is trusted.

mod dense;
mod estimate;
mod self_test;
#[cfg(target_arch = "x86_64")]
mod simd;
mod sparse;
#[cfg(test)]
mod tests;

pub use self_test::self_test;

use super::murmur;
use estimate::Histogram;
use sparse::Bookmark;

const INDEX_BITS: u32 = 14;
const REGISTERS: usize = 1 << INDEX_BITS;
const HIGHEST_RANK: usize = 64 - INDEX_BITS as usize + 1;
const HASH_SEED: u64 = 0xadc8_3b19;

const ENCODING: usize = 4;
const DENSE: u8 = 0;
const SPARSE: u8 = 1;
const CACHE: usize = 8;
const HEADER: usize = 16;
const STALE: u8 = 0x80;

/// A HyperLogLog of nothing.
pub const EMPTY: &[u8] = b"HYLL\x01\0\0\0\0\0\0\0\0\0\0\x80\x7f\xff";

/// The runs of a sparse string do not add up to the number of registers.
#[derive(Debug, PartialEq, Eq)]
pub struct Corrupt;

/// A string, borrowed or owned, that has a sound header.
pub struct HyperLogLog<S>(S);

impl<S: AsRef<[u8]>> HyperLogLog<S> {
    #[inline(always)]
    pub fn new(string: S) -> Option<Self> {
        let is_sound = match string.as_ref().split_first_chunk::<HEADER>()? {
            ([b'H', b'Y', b'L', b'L', DENSE, ..], body) => body.len() == dense::BYTES,
            ([b'H', b'Y', b'L', b'L', SPARSE, ..], _) => true,
            _ => false,
        };
        is_sound.then_some(Self(string))
    }

    #[inline(always)]
    pub fn is_dense(&self) -> bool {
        self.0.as_ref()[ENCODING] == DENSE
    }

    fn body(&self) -> &[u8] {
        &self.0.as_ref()[HEADER..]
    }

    pub fn cached_estimate(&self) -> Option<i64> {
        let cache = i64::from_le_bytes(*self.0.as_ref()[CACHE..].first_chunk()?);
        (cache >= 0).then_some(cache)
    }

    /// Estimates afresh, whatever the cache says.
    pub fn estimate(&self) -> Result<i64, Corrupt> {
        if self.is_dense() {
            let mut registers = Registers::default();
            registers.merge(self)?;
            return Ok(registers.estimate());
        }
        let mut histogram = Histogram::default();
        sparse::count_ranks(self.body(), |rank, len| histogram.add(rank, len))?;
        Ok(histogram.estimate())
    }

    pub fn registers(&self) -> Result<Registers, Corrupt> {
        let mut registers = Registers::default();
        registers.merge(self)?;
        Ok(registers)
    }

    /// The runs of a sparse string, as PFDEBUG DECODE prints them.
    pub fn describe_runs(&self) -> Option<String> {
        (!self.is_dense()).then(|| sparse::describe(self.body()))
    }
}

/// A sparse string turns dense rather than grow past `sparse_limit` bytes.
impl HyperLogLog<&mut Vec<u8>> {
    /// Says whether any register changed. After an error, none has.
    #[inline(always)]
    pub fn add(&mut self, elements: &[&[u8]], sparse_limit: usize) -> Result<bool, Corrupt> {
        if !self.is_dense() {
            return self.add_to_sparse(elements, sparse_limit);
        }
        let mut changed = false;
        for element in elements {
            let (index, rank) = locate(element);
            changed |= dense::raise(&mut self.0[HEADER..], index, rank);
        }
        if changed {
            self.mark_stale();
        }
        Ok(changed)
    }

    #[inline(never)]
    fn add_to_sparse(&mut self, elements: &[&[u8]], sparse_limit: usize) -> Result<bool, Corrupt> {
        // As in Redis, damage is an error only once an element runs into it.
        let original = (elements.len() > 1).then(|| self.0.clone());
        let outcome = elements.iter().try_fold(false, |changed, element| {
            let (index, rank) = locate(element);
            Ok(changed | self.raise(index, rank, sparse_limit, &mut Bookmark::default())?)
        });
        match (&outcome, original) {
            (Ok(true), _) => self.mark_stale(),
            (Err(Corrupt), Some(original)) => *self.0 = original,
            _ => {}
        }
        outcome
    }

    fn raise(
        &mut self,
        index: usize,
        rank: u8,
        sparse_limit: usize,
        from: &mut Bookmark,
    ) -> Result<bool, Corrupt> {
        if !self.is_dense()
            && let Some(changed) = sparse::raise(self.0, index, rank, sparse_limit, from)?
        {
            return Ok(changed);
        }
        self.make_dense()?;
        Ok(dense::raise(&mut self.0[HEADER..], index, rank))
    }

    /// Takes on the registers of a union that this HyperLogLog is part of.
    pub fn assign(&mut self, union: &Registers, sparse_limit: usize) -> Result<(), Corrupt> {
        if union.has_dense_source {
            self.pack(union);
        } else {
            // The bytes of a sparse string depend on the order of its edits, so follow Redis's.
            let (mut own, bookmark) = (Registers::default(), &mut Bookmark::default());
            own.merge(self)?;
            let words = union.ranks.as_chunks().0.iter().zip(own.ranks.as_chunks().0);
            for (word, (new, old)) in words.enumerate() {
                let mut raised = u128::from_le_bytes(*new) ^ u128::from_le_bytes(*old);
                while raised != 0 {
                    let byte = raised.trailing_zeros() as usize / 8;
                    self.raise(word * new.len() + byte, new[byte], sparse_limit, bookmark)?;
                    raised &= !(0xff << (8 * byte));
                }
            }
        }
        self.mark_stale();
        Ok(())
    }

    /// Says whether the string was sparse.
    pub fn make_dense(&mut self) -> Result<bool, Corrupt> {
        let was_sparse = !self.is_dense();
        if was_sparse {
            self.pack(&self.registers()?);
        }
        Ok(was_sparse)
    }

    fn pack(&mut self, registers: &Registers) {
        self.0.reserve_exact((HEADER + dense::BYTES).saturating_sub(self.0.len()));
        self.0.resize(HEADER + dense::BYTES, 0);
        self.0[ENCODING] = DENSE;
        dense::pack(&registers.ranks, &mut self.0[HEADER..]);
    }

    pub fn refresh_cache(&mut self) -> Result<i64, Corrupt> {
        let estimate = self.estimate()?;
        self.0[CACHE..HEADER].copy_from_slice(&estimate.to_le_bytes());
        Ok(estimate)
    }

    #[inline(always)]
    fn mark_stale(&mut self) {
        self.0[HEADER - 1] |= STALE;
    }
}

/// An element's register and rank.
#[inline(always)]
fn locate(element: &[u8]) -> (usize, u8) {
    let hash = murmur::hash(element, HASH_SEED);
    let rank = (hash >> INDEX_BITS | 1 << (HIGHEST_RANK - 1)).trailing_zeros() + 1;
    (hash as usize % REGISTERS, rank as u8)
}

/// The union of any number of HyperLogLogs, with a byte for each register.
#[repr(C, align(64))]
pub struct Registers {
    ranks: [u8; REGISTERS],
    has_dense_source: bool,
}

impl Default for Registers {
    fn default() -> Self {
        Self { ranks: [0; REGISTERS], has_dense_source: false }
    }
}

impl Registers {
    pub fn ranks(&self) -> &[u8] {
        &self.ranks
    }

    pub fn merge(&mut self, source: &HyperLogLog<impl AsRef<[u8]>>) -> Result<(), Corrupt> {
        if source.is_dense() {
            self.has_dense_source = true;
            dense::merge(source.body(), &mut self.ranks);
            return Ok(());
        }
        sparse::walk(source.body(), |span, rank| {
            if rank > 0 {
                self.ranks[span].iter_mut().for_each(|highest| *highest = rank.max(*highest));
            }
        })
    }

    pub fn estimate(&self) -> i64 {
        Histogram::of(&self.ranks).estimate()
    }
}
